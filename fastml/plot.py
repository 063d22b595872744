"""Pictures of learned metrics. These need matplotlib, from the "plot" extra."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from fastml._auto.metric import AutoMetric
from fastml._data.parameters import COUNT
from fastml._data.scaling import dense
from fastml._typing import Array, Table

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.patches import Ellipse
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError("Plotting needs matplotlib: run `pip install matplotlib`.") from error

__all__ = ["convergence", "embedding", "equidistance", "importances"]

_MARKERS = "os^Dv"  # one for each round of the ten colours
_LEGEND_LIMIT = 20


def equidistance(
    metric: Any,
    X: Table,
    y: ArrayLike | None = None,
    *,
    points: Table | None = None,
    radius: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw, over two-feature data, curves of equal distance from some points.

    Each ellipse is short in the direction to which the metric is most sensitive. One that is
    endless, along a direction that the metric ignores, is cut short.

    Parameters
    ----------
    metric : fitted learner, MetricKNNClassifier or callable
        A learner with `metric_tensor`, or a function from points (m, 2) to tensors (m, 2, 2).
    X : array-like of shape (n, 2)
        The rows to show.
    y : array-like of shape (n,), optional
        Their classes.
    points : array-like of shape (m, 2), optional
        The ellipses' centres; by default, 25 rows that are spread over X.
    radius : float, optional
        The distance that every ellipse marks. By default each has its own, so that all are
        equally long and only their shapes differ.
    ax : matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib Axes
    """
    rows = np.asarray(dense(X), np.float64)
    if rows.ndim != 2 or rows.shape[1] != 2:
        raise ValueError(f"Ellipses need rows of two features, but X has shape {rows.shape}.")
    if points is None:
        chosen = _spread_out(rows, 25)
        points = X.iloc[chosen] if hasattr(X, "iloc") else rows[chosen]
    metric, points = _unwrapped(metric, points)
    tensors = getattr(metric, "metric_tensor", metric)(points)
    ax = ax or pyplot.subplots(layout="constrained")[1]
    _scatter(ax, rows, y)
    extent = np.ptp(rows, axis=0).max() or 1.0
    for centre, tensor in zip(np.asarray(points, np.float64), tensors, strict=True):
        values, vectors = np.linalg.eigh(tensor)
        if values[1] > 0:
            axes = 1 / np.sqrt(np.maximum(values, 1e-12 * values[1]))
            axes = np.minimum(axes * (radius or 0.06 * extent / axes[0]), extent)
            angle = np.degrees(np.arctan2(vectors[1, 0], vectors[0, 0]))
            ax.add_patch(Ellipse(centre, 2 * axes[0], 2 * axes[1], angle=angle, fill=False))
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
    return ax


def embedding(
    learner: Any, X: Table, y: ArrayLike | None = None, *, axes: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """Show rows before and after `transform`, each along its two principal axes.

    Parameters
    ----------
    learner : fitted learner or MetricKNNClassifier
        One with `transform`.
    X : array-like of shape (n, n_features)
        The rows.
    y : array-like of shape (n,), optional
        Their classes.
    axes : pair of matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    pair of matplotlib Axes
        The raw view and the learned one.
    """
    learner, X = _unwrapped(learner, X)
    if not hasattr(learner, "transform"):
        raise TypeError(f"{type(learner).__name__} has no transform. Try plot.equidistance.")
    spaces = {"Raw": _as_numbers(learner, X), type(learner).__name__: learner.transform(X)}
    if axes is None:
        axes = tuple(pyplot.subplots(1, 2, figsize=(9, 4), layout="constrained")[1])
    for ax, (title, rows) in zip(axes, spaces.items(), strict=True):
        width = np.shape(rows)[1]
        flat = PCA(2, random_state=0).fit_transform(rows) if width > 2 else dense(rows)
        flat = np.pad(np.asarray(flat, np.float64), ((0, 0), (0, max(0, 2 - width))))
        _scatter(ax, flat, y, legend=title == "Raw")
        ax.set(title=title, xticks=[], yticks=[])
    return axes


def convergence(learner: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a fitted learner's objective against the iteration.

    Parameters
    ----------
    learner : fitted learner or MetricKNNClassifier
        One with `objective_history_`.
    ax : matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib Axes
    """
    check_is_fitted(learner)
    learner = getattr(learner, "learner_", learner)
    if not hasattr(learner, "objective_history_"):
        raise TypeError(f"{type(learner).__name__} has no objective_history_ to plot.")
    history = learner.objective_history_
    ax = ax or pyplot.subplots(layout="constrained")[1]
    ax.plot(history, label=type(learner).__name__)
    steep = 0 < 20 * history.min() < history.max()
    ax.set(xlabel="iteration", ylabel="objective", yscale="log" if steep else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def importances(model: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw the share of each input column in a metric, the largest at the top.

    Parameters
    ----------
    model : fitted estimator
        One with `feature_importances_`: AutoMetric, a linear learner, or a classifier or
        regressor around one.
    top : int, default=20
        The most columns to show.
    ax : matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib Axes
    """
    check_is_fitted(model)
    COUNT.check("top", top)
    if not hasattr(model, "feature_importances_"):
        name = type(getattr(model, "learner_", model)).__name__
        raise TypeError(f"This {name} has no importances. AutoMetric and linear learners do.")
    shares = model.feature_importances_
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(len(shares))])
    shown = np.argsort(-shares, kind="stable")[:top][::-1]
    ax = ax or pyplot.subplots(layout="constrained", figsize=(6.4, 1.2 + 0.25 * len(shown)))[1]
    ax.barh(range(len(shown)), shares[shown])
    ax.set_yticks(range(len(shown)), [names[j] for j in shown], parse_math=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="Share in the metric", ymargin=0.02)
    return ax


def _unwrapped(model: Any, X: Table) -> tuple[Any, Table]:
    """A classifier's learner, with rows in the form that it was fitted to; or the model itself."""
    learner = getattr(model, "learner_", model)
    lost_names = hasattr(model, "feature_names_in_") and not hasattr(learner, "feature_names_in_")
    return learner, model._check_rows(X) if lost_names else X


def _as_numbers(learner: Any, X: Table) -> Table:
    """X itself or, if it has levels or gaps, the columns that AutoMetric makes of it."""
    if not hasattr(learner, "_reader_") or not isinstance(learner, AutoMetric):
        return X
    rows = learner._check_rows(X)
    has_levels = any(levels is not None for levels in learner._reader_.categories)
    return learner._map_.encoder.transform(rows) if has_levels or np.isnan(rows.sum()) else rows


def _scatter(ax: Axes, rows: Array, y: ArrayLike | None, legend: bool = True) -> None:
    classes, codes = np.unique(np.zeros(len(rows)) if y is None else y, return_inverse=True)
    if codes.shape != (len(rows),):
        raise ValueError(f"y must have shape ({len(rows)},), not {codes.shape}.")
    handles = [
        ax.scatter(
            rows[codes == c, 0],
            rows[codes == c, 1],
            s=12,
            color=f"C{c}",
            marker=_MARKERS[c // 10 % 5],
            alpha=0.7,
        )
        for c in range(len(classes))
    ]
    if legend and 1 < len(classes) <= _LEGEND_LIMIT:
        # Set afterwards, or a leading underscore would hide a label and dollars make it maths.
        texts = ax.legend(handles, ["?"] * len(handles), fontsize="small").get_texts()
        for text, label in zip(texts, classes, strict=True):
            text.set(text=str(label), parse_math=False)


def _spread_out(rows: Array, count: int) -> list[int]:
    """Rows chosen in turn, each the farthest from those before."""
    chosen: list[int] = []
    gaps = np.full(len(rows), np.inf)
    while len(chosen) < count and gaps.max() > 0:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(rows - rows[chosen[-1]], axis=1))
    return chosen

"""Pictures of learned metrics. These need matplotlib, from the "plot" extra."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from fastml._columns.cells import Columns
from fastml._columns.fitting import rough_reader
from fastml._columns.inference import Declared
from fastml._numerics.inputs import feature_names
from fastml._numerics.parameters import COUNT
from fastml._numerics.scaling import dense
from fastml._numerics.tables import as_frame, as_table, is_numeric, take_rows
from fastml._predict.auto.metric import AutoMetric
from fastml._predict.auto.scalings import compact, scalings
from fastml._tasks.labels import Labels
from fastml._tasks.reading import holds_real_values
from fastml._typing import Array, Table

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.axes import Axes
    from matplotlib.patches import Ellipse
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError("Plotting needs matplotlib: run `pip install matplotlib`.") from error

__all__ = ["convergence", "embedding", "equidistance", "explanation", "importances"]

_MARKERS = "os^Dv"  # one for each round of the ten colours
# Nine strong colours and then their pale forms, without the greys.
_COLOURS = [colormaps["tab20"](at) for pale in (0, 1) for at in range(pale, 20, 2) if at // 2 != 7]
_LEGEND_LIMIT, _MOST_PAIRS = 20, 50  # more could not be read
_UNLIKE_SPANS = 5  # the ratio beyond which each axis gets a scale of its own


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
    endless, along a direction that the metric ignores, is cut short. If one feature spans over
    five times as much as the other, each axis has a scale of its own.

    Parameters
    ----------
    metric : fitted learner, MetricKNNClassifier or callable
        A learner with `metric_tensor`, or a function from points (m, 2) to tensors (m, 2, 2).
    X : array-like of shape (n, 2)
        The rows to show.
    y : array-like of shape (n,), optional
        Their classes, or real values, which get a colour bar.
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
    table = as_table(X)
    if table.shape[1] != 2:
        raise ValueError(f"Ellipses need rows of two features, but X has shape {table.shape}.")
    rows, are_amounts = _coordinates(table), _are_amounts(metric, y)
    whole = np.flatnonzero(np.isfinite(rows).all(axis=1))
    if not len(whole):
        raise ValueError("Every row of X has a missing value, so none can be drawn.")
    spans = np.ptp(rows[whole], axis=0)
    share_a_unit = not 0 < _UNLIKE_SPANS * spans.min() < spans.max()
    spans = np.full(2, spans.max() or 1.0) if share_a_unit else spans
    if points is None:
        points = take_rows(table, whole[_spread_out(rows[whole] / spans, 25)])
    metric, points = _unwrapped(metric, points)
    tensors = getattr(metric, "metric_tensor", metric)(points)
    ax = ax or pyplot.subplots(layout="constrained")[1]
    _scatter(ax, rows, y, are_amounts)
    for centre, tensor in zip(_coordinates(as_table(points)), tensors, strict=True):
        values, vectors = np.linalg.eigh(tensor * np.outer(spans, spans))  # in the picture's units
        if values[1] > 0:
            axes = 1 / np.sqrt(np.maximum(values, 1e-12 * values[1]))
            axes = np.minimum(axes * (radius or 0.06 / axes[0]), 1)
            directions, lengths, _ = np.linalg.svd(spans[:, None] * vectors * axes)
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            ax.add_patch(Ellipse(centre, 2 * lengths[0], 2 * lengths[1], angle=angle, fill=False))
    if share_a_unit:
        ax.set_aspect("equal", adjustable="datalim")
    for axis, name in zip((ax.xaxis, ax.yaxis), feature_names(table), strict=False):
        axis.set_label_text(_short(name), parse_math=False)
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
        Their classes, or real values, which get a colour bar.
    axes : pair of matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    pair of matplotlib Axes
        The raw view and the learned one.
    """
    are_amounts = _are_amounts(learner, y)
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
        _scatter(ax, flat, y, are_amounts, has_key=(title == "Raw") != are_amounts)
        ax.set(title=title, xticks=[], yticks=[])
    return axes


def convergence(learner: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a fitted learner's objective against the iteration, with a line for each pass.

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
        instead = "Learners that iterate, such as LMNN and SBFIML, have one."
        if isinstance(learner, AutoMetric):
            instead = "It chooses among several metrics, whose scores `summary()` lists."
        raise TypeError(f"{type(learner).__name__} has no objective_history_ to plot. {instead}")
    passes = getattr(learner, "pass_histories_", [])
    passes = passes if len(passes) > 1 else [learner.objective_history_]
    history, first = np.concatenate(passes), 0
    ax = ax or pyplot.subplots(layout="constrained")[1]
    for number, values in enumerate(passes, 1):  # each has other targets, and so another objective
        label = type(learner).__name__ + f", pass {number}" * (len(passes) > 1)
        ax.plot(
            first + np.arange(len(values)), values, marker="o" * (len(values) == 1), label=label
        )
        first += len(values) - 1
    if len(history) == 1:
        ax.text(0.5, 0.7, "The fit kept its starting point", ha="center", transform=ax.transAxes)
    steep = 0 < 20 * history.min() < history.max()
    ax.set(xlabel="iteration", ylabel="objective", yscale="log" if steep else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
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
    return _bars(ax, shares, _names(model), top, "Share in the metric")


def explanation(model: Any, X: Table, Y: Table, *, top: int = 8, ax: Axes | None = None) -> Axes:
    """Draw each column's share of the distance from row i of X to row i of Y.

    One pair gets a bar for each column, named with its two cells. Several pairs get a bar each,
    which is divided among the columns.

    Parameters
    ----------
    model : fitted AutoMetric, MetricKNNClassifier or MetricKNNRegressor
        One with `explain`.
    X, Y : array-like, CSR matrix or data frame of shape (n, n_features)
        Rows, in the form that `fit` took; at most 50 pairs.
    top : int, default=8
        The most columns to name.
    ax : matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib Axes
    """
    COUNT.check("top", top)
    if not hasattr(model, "explain"):
        raise TypeError(
            f"{type(model).__name__} has no explain. AutoMetric has, and so have the classifier "
            "and the regressor, with any learner."
        )
    if (n := as_table(X).shape[0]) > _MOST_PAIRS:
        raise ValueError(f"A picture holds {_MOST_PAIRS} pairs, not {n:,}. Pass fewer rows.")
    shares, names = model.explain(X, Y), _names(model)
    means, title = shares.mean(axis=0), "Share of the distance"
    shown = np.argsort(-means, kind="stable")[: min(top, np.count_nonzero(means))]
    if n == 1:
        tables = as_table(X), as_table(Y)
        for at in shown:
            names[at] += ": {} → {}".format(*(_cell(table, at) for table in tables))
        ax = _bars(ax, means, names, len(shown), title)
    else:
        ax = _share_axes(ax, n, title)
        parts = [*shares[:, shown].T, np.delete(shares, shown, axis=1).sum(axis=1)]
        colours = [*islice(cycle(_COLOURS), len(shown)), "lightgrey"]
        bars = [
            ax.barh(range(n), part, left=end - part, color=colour)
            for part, end, colour in zip(parts, np.cumsum(parts, axis=0), colours, strict=True)
        ]
        labels = [names[at] for at in shown] + ["the others"] * bool(parts[-1].any())
        _legend(ax, bars[: len(labels)], labels, loc="upper left", bbox_to_anchor=(1, 1))
        ax.set(ylabel="Pair", yticks=range(n), xlim=(0, 1), ylim=(n - 0.5, -0.5))
    if not len(shown):
        ax.text(0.5, 0.5, "The distance is 0", ha="center", va="center", transform=ax.transAxes)
        ax.set_xlim(0, 1)
    return ax


def _names(model: Any) -> list[str]:
    numbered = (f"x{at}" for at in range(model.n_features_in_))
    return [_short(name) for name in getattr(model, "feature_names_in_", numbered)]


def _short(label: Any, longest: int = 30) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _cell(table: Table, at: int) -> str:
    """A column's first cell, briefly."""
    column, frame = Columns(table)[at], as_frame(table)
    if not column.filled:
        return "(missing)"
    cell, text = column.cells[0], column.texts[0]
    if frame is not None and getattr(frame[:, int(at)].dtype, "time_zone", None):
        text = str(frame[:, int(at)][0].replace(tzinfo=None))  # as its own clock shows it
    if isinstance(cell, float):  # a large amount keeps its cents
        text = f"{cell:.6g}" if abs(cell) < 1000 else f"{round(cell, 2):.14g}"
    return _short(text.removesuffix(" 00:00:00"), 20)


def _coordinates(table: Table) -> Array:
    """Columns of numbers or of booleans, with NaN where one is missing."""
    frame = as_frame(table)
    if frame is not None and all(k.is_numeric() or k == nw.Boolean for k in frame.schema.dtypes()):
        table = np.column_stack([each.cast(nw.Float64).to_numpy() for each in frame.iter_columns()])
    if not is_numeric(table):
        raise ValueError("Ellipses need two columns of numbers. For others, use plot.embedding.")
    return np.asarray(dense(table), np.float64)


def _share_axes(ax: Axes | None, n_bars: int, title: str) -> Axes:
    ax = (
        ax or pyplot.subplots(layout="constrained", figsize=(7.5, max(1.2 + 0.25 * n_bars, 2.4)))[1]
    )
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=title, ymargin=0.02)
    return ax


def _bars(ax: Axes | None, shares: Array, names: list[str], top: int, title: str) -> Axes:
    """The largest shares, from the top down."""
    shown = np.argsort(-shares, kind="stable")[:top][::-1]
    ax = _share_axes(ax, len(shown), title)
    ax.barh(range(len(shown)), shares[shown])
    ax.set_yticks(range(len(shown)), [names[at] for at in shown], parse_math=False)
    return ax


def _unwrapped(model: Any, X: Table) -> tuple[Any, Table]:
    """A classifier's learner, with rows in the form that it was fitted to; or the model itself."""
    learner = getattr(model, "learner_", model)
    lost_names = hasattr(model, "feature_names_in_") and not hasattr(learner, "feature_names_in_")
    return learner, model._check_rows(X) if lost_names else X


def _as_numbers(learner: Any, X: Table) -> Table:
    """X itself or, unless it is just numbers, the scaled columns that AutoMetric would make."""
    if isinstance(learner, AutoMetric):
        reader, rows = learner._reader_, learner._check_rows(X)
    else:
        reader, rows, *_ = rough_reader(as_table(X), Declared())
    if set(reader.types) <= {"number", "ignore"} and not np.isnan(rows.sum()):
        return rows
    rows = compact(rows, reader.categories)
    return next(iter(scalings(rows, reader.categories, False).values())).transform(rows)


def _are_amounts(model: Any, y: ArrayLike | None) -> bool:
    """Whether y calls for a scale of colours: by what it holds, or by what the model learned."""
    values = np.asarray(y)
    if values.dtype.kind not in "iuf":
        return False
    values, target = values[~np.isnan(values)], getattr(model, "target_", None)
    if isinstance(model, BaseEstimator) and (is_classifier(model) or target == "classes"):
        return bool((values % 1).any())
    learned_values = target == "values" or (
        isinstance(model, BaseEstimator) and is_regressor(model)
    )
    takes_values = Labels not in getattr(model, "learns_from", [Labels])
    are_many = len(np.unique(values)) > _LEGEND_LIMIT
    return learned_values or (takes_values and are_many) or holds_real_values(values)


def _scatter(
    ax: Axes, rows: Array, y: ArrayLike | None, are_amounts: bool, has_key: bool = True
) -> None:
    values = np.zeros(len(rows)) if y is None else np.asarray(y)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (len(rows),):
        raise ValueError(
            f"y must have shape ({len(rows)},), not {values.shape}. Of several targets, pass one."
        )
    if are_amounts:  # a few extreme values must not leave all the others one colour
        low, high = np.nanquantile(values, [0.01, 0.99])
        low, high = (low, high) if low < high else (np.nanmin(values), np.nanmax(values))
        dots = ax.scatter(rows[:, 0], rows[:, 1], s=12, c=values, vmin=low, vmax=high, alpha=0.8)
        if has_key:
            bar = ax.figure.colorbar(dots, ax=ax, extend="both")
            bar.set_label(_short(getattr(y, "name", None) or ""), parse_math=False)
        return
    labels = values.astype(str) if values.dtype == object else values  # None cannot be sorted
    classes, codes = np.unique(labels, return_inverse=True)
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
    if has_key and 1 < len(classes) <= _LEGEND_LIMIT:
        _legend(ax, handles, list(map(_short, classes)), ncols=1 + (len(classes) > 10))


def _legend(ax: Axes, handles: Sequence[Any], labels: list[str], **options: Any) -> None:
    # Set afterwards, or a leading underscore would hide a label and dollars make it maths.
    texts = ax.legend(handles, ["?"] * len(handles), fontsize="small", **options).get_texts()
    for text, label in zip(texts, labels, strict=True):
        text.set(text=label, parse_math=False)


def _spread_out(rows: Array, count: int) -> list[int]:
    """Rows chosen in turn, each the farthest from those before."""
    chosen: list[int] = []
    gaps = np.full(len(rows), np.inf)
    while len(chosen) < count and gaps.max() > 0:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(rows - rows[chosen[-1]], axis=1))
    return chosen

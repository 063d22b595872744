"""Comparing classifiers on the same splits."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.model_selection import RepeatedStratifiedKFold, check_cv
from sklearn.utils import column_or_1d, get_tags, indexable
from tqdm import tqdm

from fastml._data.checks import is_count
from fastml._data.parameters import COUNT, number, one_of
from fastml._evaluation.significance import mcnemar_test, paired_t_test
from fastml._runtime.jobs import distribute
from fastml._typing import Array, Seed, Table

TESTS = {"t": "paired t-test", "corrected_t": "corrected t-test", "mcnemar": "McNemar's test"}


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` measured. Printing it gives a table.

    Attributes
    ----------
    names : list of str
        The classifiers, in the order of every array's first axis.
    scores, seconds : ndarray of shape (n_classifiers, n_splits)
        The accuracy on each split, and the time taken to fit and predict.
    p_values : ndarray of shape (n_classifiers, n_classifiers)
        Each pair's two-sided p-value.
    test : str
        The test behind them.
    alpha : float
        The p-value under which a difference counts.
    """

    names: list[str]
    scores: Array
    seconds: Array
    p_values: Array
    test: str
    alpha: float

    @property
    def outcomes(self) -> Array:
        """At [i, j], 1 if i is significantly better than j, -1 if worse, and else 0."""
        means = self.scores.mean(axis=1)
        return np.sign(means[:, None] - means).astype(int) * (self.p_values < self.alpha)

    @property
    def points(self) -> Array:
        """The SBFIML paper's score: 1 for each win over another classifier, 0.5 for each tie."""
        return (len(self.names) - 1 + self.outcomes.sum(axis=1)) / 2

    def to_dict(self) -> dict[str, Any]:
        """Summarize as plain data for JSON. "p_value" and "outcome" are against the first."""
        verdicts = {1: "better", 0: "tie", -1: "worse"}
        methods = [
            {
                "name": name,
                "accuracy": float(self.scores[i].mean()),
                "std": float(self.scores[i].std()),
                "seconds": float(self.seconds[i].mean()),
                "p_value": float(self.p_values[i, 0]),
                "outcome": verdicts[self.outcomes[i, 0]],
                "points": float(self.points[i]),
                "scores": self.scores[i].tolist(),
            }
            for i, name in enumerate(self.names)
        ]
        return {
            "test": self.test,
            "alpha": self.alpha,
            "baseline": self.names[0],
            "methods": methods,
        }

    def __str__(self) -> str:
        width = max(map(len, ["method", *self.names]))
        lines = [f"{'method':<{width}}  accuracy  spread  seconds  points  against {self.names[0]}"]
        for i, row in enumerate(self.to_dict()["methods"]):
            verdict = f"  {row['outcome']} (p = {row['p_value']:.2g})" if i else ""
            lines.append(
                f"{row['name']:<{width}}  {row['accuracy']:8.2%}  {row['std']:6.2%}  "
                f"{row['seconds']:7.3f}  {row['points']:6.1f}{verdict}"
            )
        n_splits = self.scores.shape[1]
        splits = f"{n_splits} split{'s' * (n_splits > 1)}"
        footer = f"Means over {splits}; {TESTS[self.test]} at {self.alpha}."
        return "\n".join([*lines, footer])


def compare(
    estimators: Mapping[str, Any] | Sequence[Any],
    X: Table,
    y: ArrayLike,
    *,
    cv: Any = 10,
    n_repeats: int = 5,
    test: str = "auto",
    alpha: float = 0.05,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool = False,
) -> Comparison:
    """Score classifiers on the same splits, and test each pair for a difference.

    Parameters
    ----------
    estimators : mapping of names to classifiers, or a sequence of classifiers or of such pairs
        Any scikit-learn classifiers. Each is cloned for each split.
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Their classes.
    cv : int, splitter or iterable of splits, default=10
        A number of shuffled, stratified folds; or ``[(train, test)]`` for a fixed split.
    n_repeats : int, default=5
        How often to repeat a number of folds.
    test : {"auto", "t", "corrected_t", "mcnemar"}, default="auto"
        "t" is the paper's paired t-test, which overstates significance because the splits
        overlap; "corrected_t" allows for that. "mcnemar" needs each row to be tested at most
        once. "auto" is "mcnemar" for one split and "t" for more.
    alpha : float, default=0.05
        The p-value under which a difference counts.
    n_jobs : int, optional
        joblib's workers. Any backend works, Dask's included.
    random_state : int or RandomState, default=0
        Shuffles the folds. The classifiers keep their own seeds.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    Comparison
        With `names`, `scores`, `seconds`, `p_values`, `outcomes`, `points` and `to_dict()`.
    """
    named = _named(estimators)
    COUNT.check("n_repeats", n_repeats)
    one_of("auto", *TESTS).check("test", test)
    number(lambda value: 0 < value < 1, "between 0 and 1").check("alpha", alpha)
    if is_count(cv):
        cv = RepeatedStratifiedKFold(n_splits=cv, n_repeats=n_repeats, random_state=random_state)
    X, labels = indexable(X if hasattr(X, "shape") else np.asarray(X), column_or_1d(y))
    rows = np.arange(len(labels))
    splits = [(rows[train], rows[held]) for train, held in check_cv(cv).split(X, labels)]
    test = _choose_test(test, splits)

    calls = [(model, X, labels, split) for model in named.values() for split in splits]
    running = distribute(_fit_and_test, calls, n_jobs)
    results = list(tqdm(running, "fits", len(calls), leave=False, disable=not verbose))
    by_model = [results[at : at + len(splits)] for at in range(0, len(calls), len(splits))]
    scores = np.array([[right.mean() for right, _ in model] for model in by_model])
    seconds = np.array([[taken for _, taken in model] for model in by_model])
    pooled = [np.concatenate([right for right, _ in model]) for model in by_model]

    overlap = np.mean([len(held) / len(train) for train, held in splits]) * (test == "corrected_t")
    p_values = np.ones((len(named), len(named)))
    for i, j in combinations(range(len(named)), 2):
        p_values[i, j] = p_values[j, i] = (
            mcnemar_test(pooled[i], pooled[j])
            if test == "mcnemar"
            else paired_t_test(scores[i] - scores[j], float(overlap))
        )
    return Comparison(list(named), scores, seconds, p_values, test, float(alpha))


def _named(estimators: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for item in estimators.items() if isinstance(estimators, Mapping) else estimators:
        name, model = item if isinstance(item, tuple) else (type(item).__name__, item)
        if not (hasattr(model, "get_params") and is_classifier(model)):
            raise TypeError(f"{name} is not a classifier. Put a learner in MetricKNNClassifier.")
        named[f"{name} #{len(named) + 1}" if str(name) in named else str(name)] = model
    if not named:
        raise ValueError("estimators is empty: give at least one classifier.")
    return named


def _choose_test(test: str, splits: list[tuple[Array, Array]]) -> str:
    if not splits or not all(len(train) and len(held) for train, held in splits):
        raise ValueError("cv must give at least one split, with rows on both sides of each.")
    if test == "auto":
        return "t" if len(splits) > 1 else "mcnemar"
    if test == "mcnemar" and np.bincount(np.concatenate([held for _, held in splits])).max() > 1:
        raise ValueError(
            "McNemar's test needs each row to be tested at most once: use n_repeats=1."
        )
    if test != "mcnemar" and len(splits) < 2:
        raise ValueError('A t-test needs at least two splits. Use test="mcnemar" for one.')
    return test


def _fit_and_test(
    model: Any, X: Table, y: Array, split: tuple[Array, Array]
) -> tuple[Array, float]:
    """Which test rows are classified correctly, and the seconds that it took."""
    train, held = split
    by_position: Any = getattr(X, "iloc", X)
    parts = [by_position[rows] for rows in split]
    if get_tags(model).input_tags.pairwise:  # the columns are rows too
        parts = [getattr(part, "iloc", part)[:, train] for part in parts]
    began = time.perf_counter()
    predicted = clone(model).fit(parts[0], y[train]).predict(parts[1])
    return np.ravel(predicted) == y[held], time.perf_counter() - began

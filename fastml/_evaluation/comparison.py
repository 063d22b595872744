"""Comparing estimators on the same splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import is_regressor
from sklearn.utils import indexable
from tqdm import tqdm

from fastml._core.jobs import distribute
from fastml._evaluation.retrieval import RETRIEVAL_SCORES
from fastml._evaluation.searches import SearchScoring
from fastml._evaluation.trials import Scoring, Split, make_splits
from fastml._numerics.parameters import COUNT, number, one_of
from fastml._numerics.scaling import dense
from fastml._tasks.labels import as_column, row_weights
from fastml._tasks.reading import has_several_outputs
from fastml._tasks.relevance import RANKING_SCORES
from fastml._typing import Array, Seed, Table

TESTS = {"t": "paired t-test", "corrected_t": "corrected t-test", "mcnemar": "McNemar's test"}


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` measured. Printing it gives a table.

    Attributes
    ----------
    names : list of str
        The estimators, in the order of every array's first axis.
    scores, seconds : ndarray of shape (n_estimators, n_splits)
        The score on each split, and the time taken to fit and to score.
    p_values : ndarray of shape (n_estimators, n_estimators)
        Each pair's two-sided p-value.
    test : str
        The test behind them; "none", with p-values of NaN, if no test applies.
    alpha : float
        The p-value under which a difference counts.
    scoring : str
        The score's name. Higher is always better.
    """

    names: list[str]
    scores: Array
    seconds: Array
    p_values: Array
    test: str
    alpha: float
    scoring: str = "accuracy"

    @property
    def outcomes(self) -> Array:
        """At [i, j], 1 if i is significantly better than j, -1 if worse, and else 0."""
        means = self.scores.mean(axis=1)
        return np.sign(means[:, None] - means).astype(int) * (self.p_values < self.alpha)

    @property
    def points(self) -> Array:
        """The SBFIML paper's score: 1 for each win over another estimator, 0.5 for each tie."""
        return (len(self.names) - 1 + self.outcomes.sum(axis=1)) / 2

    def to_dict(self) -> dict[str, Any]:
        """Summarize as plain data for JSON.

        A method's mean is under "score". Its "p_value" and "outcome" are against the first method.
        """
        verdicts = {1: "better", 0: "tie", -1: "worse"}
        tested = self.test in TESTS
        methods = [
            {
                "name": name,
                "score": float(self.scores[i].mean()),
                "std": float(self.scores[i].std()),
                "seconds": float(self.seconds[i].mean()),
                "p_value": float(self.p_values[i, 0]) if tested else None,
                "outcome": verdicts[self.outcomes[i, 0]] if tested else "not tested",
                "points": float(self.points[i]),
                "scores": self.scores[i].tolist(),
            }
            for i, name in enumerate(self.names)
        ]
        return {
            "scoring": self.scoring,
            "test": self.test,
            "alpha": self.alpha,
            "baseline": self.names[0],
            "methods": methods,
        }

    def __str__(self) -> str:
        width = max(map(len, ["method", *self.names]))
        digits = max(8, len(self.scoring))
        form = ".2%" if self.scoring in ("accuracy", *RETRIEVAL_SCORES, *RANKING_SCORES) else ".4g"
        lines = [
            f"{'method':<{width}}  {self.scoring:>{digits}}  spread  seconds  points  "
            f"against {self.names[0]}"
        ]
        for i, row in enumerate(self.to_dict()["methods"]):
            p_value = "" if row["p_value"] is None else f" (p = {row['p_value']:.2g})"
            verdict = f"  {row['outcome']}{p_value}" if i else ""
            lines.append(
                f"{row['name']:<{width}}  {row['score']:{digits}{form}}  {row['std']:6{form}}  "
                f"{row['seconds']:7.3f}  {row['points']:6.1f}{verdict}"
            )
        n_splits = self.scores.shape[1]
        splits = f"{n_splits} split{'s' * (n_splits > 1)}"
        test = f"{TESTS[self.test]} at {self.alpha}" if self.test in TESTS else "a test needs more"
        return "\n".join([*lines, f"Means over {splits}; {test}."])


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
    scoring: Any = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    documents: Table | None = None,
) -> Comparison:
    """Score estimators on the same splits, and test each pair for a difference.

    Parameters
    ----------
    estimators : mapping of names to estimators, or a sequence of estimators or of such pairs
        Any scikit-learn classifiers, or regressors; for a retrieval score, transformers. Each
        is cloned for each split.
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        Their classes or flags, or real values for regressors.
    cv : int, splitter or iterable of splits, default=10
        A number of shuffled folds, stratified for classes unless there are groups; or
        ``[(train, test)]`` for a fixed split.
    n_repeats : int, default=5
        How often to repeat a number of folds.
    test : {"auto", "t", "corrected_t", "mcnemar"}, default="auto"
        "t" is the paper's paired t-test, which overstates significance because the splits
        overlap; "corrected_t" allows for that. "mcnemar" is for accuracy, and needs each row to
        be tested at most once. "auto" is "corrected_t" for several splits; for one, it is
        "mcnemar" or, with another score, no test.
    alpha : float, default=0.05
        The p-value under which a difference counts.
    n_jobs : int, optional
        joblib's workers. Any backend works, Dask's included.
    random_state : int or RandomState, default=0
        Shuffles the folds. The estimators keep their own seeds.
    verbose : bool, default=False
        Show a progress bar.
    scoring : str or callable, optional
        Any scikit-learn scorer; by default accuracy, or R² for regressors. With
        "precision_at_1", "r_precision" or "map_at_r", the held-out rows are transformed and
        search one another, as in `retrieval_scores`.
    groups : array-like of shape (n_samples,), optional
        Rows of one group stay on one side of each split, and a `fit` that takes `groups` gets
        them. ``groups=y`` holds out whole classes.
    sample_weight : array-like of shape (n_samples,), optional
        How many rows each counts for, in the fits and in the scores. Every estimator must take
        it, and it suits neither a retrieval score nor McNemar's test.
    documents : array-like of shape (n_documents, n_features), optional
        A corpus, of which X holds the queries and y their `relevance`, as in `ranking_scores`.
        The held-out queries search all of it, and `scoring` is "ndcg" (the default), "recall"
        or "mrr", of the first 10. A `SearchAdapter` learns from the other queries. So does a
        learner that takes `Pairs`, and it ranks by its distance. Any other transformer is fitted
        to the documents and ranks by inner product: ``Normalizer()`` is the cosine.

    Returns
    -------
    Comparison
        With `names`, `scores`, `seconds`, `p_values`, `outcomes`, `points` and `to_dict()`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.preprocessing import Normalizer
    >>> from fastml import LMNN, compare
    >>> metrics = {"cosine": Normalizer(), "learned": LMNN()}
    >>> found = compare(metrics, *load_wine(return_X_y=True), cv=3, scoring="map_at_r")
    >>> found.to_dict()["methods"][1]["outcome"]
    'better'
    """
    named = _named(estimators)
    COUNT.check("n_repeats", n_repeats)
    one_of("auto", *TESTS).check("test", test)
    number(lambda value: 0 < value < 1, "between 0 and 1").check("alpha", alpha)
    groups = None if groups is None else as_column(groups)
    if documents is None:
        measure = Scoring.of(scoring, named)
        targets = np.asarray(dense(y)) if has_several_outputs(y) else as_column(y)
    elif sample_weight is not None:
        raise ValueError("sample_weight does not apply to a search of documents: use grades.")
    else:
        measure, X, targets = SearchScoring.read(scoring, named, X, y, documents)
    X, targets, _ = indexable(_as_rows(X), targets, groups)
    stratify = targets.ndim == 1 and not any(map(is_regressor, named.values()))
    splits = make_splits(
        cv, X, targets, groups, n_repeats=n_repeats, stratify=stratify, seed=random_state
    )
    measure.check_classes(targets, splits, grouped=groups is not None)
    if sample_weight is not None:
        measure = measure.weighted(row_weights(sample_weight, len(targets)), named)
    test = _choose_test(test, splits, measure)

    calls = [(model, X, targets, groups, split) for model in named.values() for split in splits]
    running = distribute(measure.run, calls, n_jobs)
    trials = list(tqdm(running, "fits", len(calls), leave=False, disable=not verbose))
    by_model = [trials[at : at + len(splits)] for at in range(0, len(calls), len(splits))]
    scores = np.array([[trial.score for trial in model] for model in by_model])
    seconds = np.array([[trial.seconds for trial in model] for model in by_model])
    if not np.isfinite(scores).all():
        model, split = np.argwhere(~np.isfinite(scores))[0]
        raise ValueError(
            f"{list(named)[model]} has no finite {measure.name} on split {split}. "
            "Does the split hold out enough rows, and of every class?"
        )

    overlap = np.mean([len(held) / len(train) for train, held in splits]) * (test == "corrected_t")
    p_values = np.full((len(named), len(named)), 1.0 if test in TESTS else np.nan)
    for i, j in combinations(range(len(named)), 2):
        if test == "mcnemar":
            right = (np.concatenate([trial.right for trial in by_model[k]]) for k in (i, j))
            p_values[i, j] = p_values[j, i] = mcnemar_test(*right)
        elif test in TESTS:
            p_values[i, j] = p_values[j, i] = paired_t_test(scores[i] - scores[j], float(overlap))
    return Comparison(list(named), scores, seconds, p_values, test, float(alpha), measure.name)


def _as_rows(X: Table) -> Table:
    """Lists of equal length as an array. Other objects, such as texts, stay as they are."""
    if hasattr(X, "shape"):
        return X
    is_table = all(isinstance(row, list | tuple | np.ndarray) for row in X)
    return np.asarray(X) if is_table and len(set(map(len, X))) == 1 else list(X)


def _named(estimators: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for item in estimators.items() if isinstance(estimators, Mapping) else estimators:
        name, model = item if isinstance(item, tuple) else (type(item).__name__, item)
        if not hasattr(model, "get_params"):
            raise TypeError(f"{name} is not a classifier, a regressor or a transformer.")
        named[f"{name} #{len(named) + 1}" if str(name) in named else str(name)] = model
    if not named:
        raise ValueError("estimators is empty: give at least one.")
    return named


def _choose_test(test: str, splits: list[Split], measure: Scoring) -> str:
    if test == "auto":
        return "corrected_t" if len(splits) > 1 else "mcnemar" if measure.is_accuracy else "none"
    if test == "mcnemar" and not measure.is_accuracy:
        name = measure.name if measure.weights is None else f"a weighted {measure.name}"
        raise ValueError(f"McNemar's test is for accuracy, not for {name}.")
    if test == "mcnemar" and np.bincount(np.concatenate([held for _, held in splits])).max() > 1:
        raise ValueError(
            "McNemar's test needs each row to be tested at most once: use n_repeats=1."
        )
    if test != "mcnemar" and len(splits) < 2:
        raise ValueError('A t-test needs at least two splits. Use test="mcnemar" for one.')
    return test


def paired_t_test(differences: Array, test_to_train: float = 0.0) -> float:
    """The two-sided p-value for differences in score, one for each split.

    Splits share training rows, so the plain test understates the variance. Nadeau and Bengio's
    correction adds the ratio of test rows to training rows to its factor 1 / n.
    """
    n = len(differences)
    variance = differences.var(ddof=1) * (1 / n + test_to_train)
    if variance < 1e-30:
        return 1.0 if abs(differences.mean()) < 1e-12 else 0.0
    return float(2 * stats.t.sf(abs(differences.mean()) / np.sqrt(variance), n - 1))


def mcnemar_test(right: Array, other_right: Array) -> float:
    """The exact two-sided p-value, from the rows that just one of the two gets right."""
    wins, losses = int(np.sum(right & ~other_right)), int(np.sum(other_right & ~right))
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0

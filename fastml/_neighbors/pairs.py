"""Deciding whether two rows are the same thing."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._auto.metric import AutoMetric
from fastml._data import columns
from fastml._data.checks import as_floats, check_values, finite_result, is_count
from fastml._data.inputs import column_names
from fastml._data.parameters import BOOLEAN, NONE, Rule, number, one_of
from fastml._data.supervision import Labels
from fastml._data.tuples import Pairs, number_rows, on_named_rows
from fastml._data.turns import in_turn
from fastml._estimator import Estimator
from fastml._maps.stored import expect
from fastml._neighbors.learners import innermost, unfitted
from fastml._neighbors.thresholds import RATES, Thresholds, rate_rule
from fastml._runtime.memory import pieces
from fastml._runtime.notices import silenced
from fastml._runtime.threads import threads
from fastml._select.pair_folds import pair_folds
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Learner

_QUANTILES = 21
_CLEAR_AUC = 0.75
_CHANCE_AUC = 0.6  # under which a metric has hardly learned


class _Fit(NamedTuple):
    """A fitted learner, and distances like those that new pairs will have under it."""

    learner: Any
    distances: Array
    pairs: Pairs

    @property
    def auc(self) -> float:
        return roc_auc_score(self.pairs.similar, -self.distances, sample_weight=self.pairs.weights)


def _is_learner(value: Any) -> bool:
    return isinstance(value.estimator if isinstance(value, FrozenEstimator) else value, Learner)


def _by_position(learner: Any) -> Any:
    """A view of a fitted learner that does not miss its column names, which pairs cannot have."""
    inner: Any = innermost(learner)
    view = object.__new__(type(inner))
    vars(view).update(vars(inner))
    vars(view).pop("feature_names_in_", None)
    return view


def _taken(X: Any, rows: Array) -> Any:
    return X[rows] if sparse.issparse(X) else columns.take_rows(X, rows)


def _named(X: Any, pairs: Pairs) -> tuple[Any, Pairs]:
    """The rows that pairs of some weight name, of any kind of table, and those pairs."""
    rows, pairs = on_named_rows(np.arange(X.shape[0]), pairs)
    return X if len(rows) == X.shape[0] else _taken(X, rows), pairs


def _distances(learner: Any, X: Any, ends: Array) -> Array:
    """Between the listed rows, a piece at a time. The table is read once, as a whole."""
    learner = innermost(learner) if column_names(X) else _by_position(learner)
    rows, metric = learner._check_rows(X), learner._map_
    parts = []
    for piece in pieces(len(ends), 1 if sparse.issparse(rows) else rows.shape[1]):
        points = (learner._apply(metric.transform, rows[each]) for each in ends[piece].T)
        with np.errstate(over="ignore", invalid="ignore"):
            parts.append(finite_result(metric.paired(*points)))
    return np.concatenate(parts).astype(np.float64)


def _plain_distances(rows: Rows, ends: Array) -> Array:
    """Under a metric that has seen no pair: the sum of the gaps, each in its column's mean gap."""
    if sparse.issparse(rows):
        return np.ravel(abs(rows[ends[:, 0]] - rows[ends[:, 1]]).sum(axis=1))
    gaps = np.nan_to_num(abs(rows[ends[:, 0]] / 2 - rows[ends[:, 1]] / 2))
    usual = (gaps / len(gaps)).sum(axis=0)
    return (gaps / np.where(usual > 0, usual, 1)).sum(axis=1, dtype=np.float64)


def _folds(
    pairs: Pairs, n_rows: int, n_folds: int, rng: np.random.RandomState
) -> Iterator[tuple[Array, Array]]:
    """Masks of the pairs to fit on and to hold out, which share no row wherever that can be."""
    is_held = np.zeros(len(pairs), bool)
    for fitted, held in pair_folds(pairs, n_rows, n_folds, rng):
        is_held |= held
        yield fitted, held
    # If every pair of a kind shares a row with the rest, so will new ones. Hold out the pairs.
    numbers = np.unique(np.sort(pairs.indices, axis=1), axis=0, return_inverse=True)[1].ravel()
    for kind in (pairs.similar, ~pairs.similar):
        distinct = rng.permutation(np.unique(numbers[kind]))
        if len(distinct) > 1 and not is_held[kind].any():
            for some in np.array_split(distinct, min(n_folds, len(distinct))):
                held = kind & np.isin(numbers, some)
                yield ~held, held


def _reading_as(learner: Any, fitted: Any) -> Any:
    """The learner for a fold, whose few rows may not show what the whole table's did."""
    if not (isinstance(fitted, AutoMetric) and (blocks := fitted._reader_.blocks)):
        return learner
    shown = {
        parameter: getattr(fitted, parameter)
        or next(filter(None, (getattr(block, name, None) for block in blocks)), None)
        for parameter, name in (("decimal", "decimal"), ("date_order", "order"))
    }
    return clone(learner).set_params(column_types=fitted.column_types_, **shown)


def _translated(distances: Array, source: Array, target: Array) -> Array:
    """Distances on another scale, on which the quantiles of `source` are those of `target`."""
    levels = np.linspace(0, 1, _QUANTILES)
    knots, images = (np.append(0, np.quantile(sample, levels)) for sample in (source, target))
    return np.interp(distances, knots, images) * np.maximum(distances / (knots[-1] or 1), 1)


def _logistic(distances: Array, similar: Array, weights: Array) -> Array:
    """(a, b), for a match's chance of expit(a - b distance), with b never negative.

    Platt's targets stop short of 0 and 1, so pairs that separate still give a finite slope.
    """
    n_similar, n_other = similar.sum(), (~similar).sum()
    targets = np.where(similar, (n_similar + 1) / (n_similar + 2), 1 / (n_other + 2))
    unit = distances.max() or 1.0
    with in_turn():
        model = LogisticRegression(C=1e9, solver="newton-cholesky", tol=1e-8).fit(
            np.tile(distances / unit, 2)[:, None],
            np.repeat([1, 0], len(distances)),
            np.concatenate([targets, 1 - targets]) * np.tile(weights / weights.mean(), 2),
        )
    if not model.coef_[0, 0] < 0:
        return np.array([special.logit(np.average(targets, weights=weights)), 0.0])
    return np.array([model.intercept_[0], -model.coef_[0, 0] / unit])


class PairClassifier(ClassifierMixin, Estimator):
    """Learn a metric from pairs, then tell whether two rows match by their distance under it.

    The threshold and the probabilities come from pairs that the metric did not see. To search
    tables of names and addresses for their matches, see `RecordMatcher`.

    Parameters
    ----------
    learner : estimator, optional
        Any fastml learner that takes `Pairs`, or a fitted one in a ``FrozenEstimator``. The
        default is `AutoMetric`.
    threshold : {"accuracy", "f1"}, float or (str, float), default="accuracy"
        The score to maximize; or a distance; or a rate to keep, which is ``("precision", p)``,
        ``("recall", p)`` or ``("specificity", p)``.
    cv : int, default=5
        The folds. Rows that a chain of matches joins stay in one fold, and a pair that
        straddles two is not used while either is held out.
    random_state : int or RandomState, optional
        The seed of the folds, and of a learner that has none of its own. Without it, it is 0.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    learner_ : estimator
        The learner, fitted on all pairs.
    threshold_ : float
        The greatest distance under `learner_` at which `predict` says that two rows match.
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    match_label_ : object
        The one that means a match.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import PairClassifier
    >>> rng = np.random.default_rng(0)
    >>> X, y = rng.normal(size=(300, 2, 3)), np.arange(300) % 2 == 0
    >>> X[y, 1, 0] = X[y, 0, 0] + rng.normal(scale=0.01, size=150)  # matches share one column
    >>> PairClassifier().fit(X, y).predict([[[1, 0, 0], [1, 2, 2]], [[1, 0, 0], [2, 0, 0]]])
    array([ True, False])
    """

    _stored = {"logistic": "_logistic_", "first matches": "_first_matches_"}
    _first_matches_ = False  # whether the first of `classes_` means a match
    parameter_rules = {
        "learner": NONE | Rule(_is_learner, "a fastml learner"),
        "threshold": one_of("accuracy", "f1")
        | number(lambda value: value >= 0, "from 0")
        | rate_rule(*RATES),
        "cv": Rule(lambda value: is_count(value, least=2), "an integer from 2"),
    }
    learner: Any
    threshold: Any
    cv: int
    random_state: Seed

    def __init__(
        self,
        learner: Any = None,
        *,
        threshold: Any = "accuracy",
        cv: int = 5,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.input_tags.two_d_array = True, False
        tags.input_tags.sparse = tags.classifier_tags.multi_class = False
        return tags

    @property
    def match_label_(self) -> Any:
        """The label that means a match."""
        return self.classes_[int(not self._first_matches_)]

    def fit(self, X: Table, y: ArrayLike | Pairs) -> Self:
        """Learn the metric, the threshold and the probabilities.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features), or a table
            The pairs. Equal rows count as one row. If y is `Pairs`, X is the rows that it names,
            in any form that the learner takes: the default takes frames with text and gaps.
        y : array-like of shape (n_pairs,), or Pairs
            Two labels. That of the nearer pairs means a match.

        Returns
        -------
        self
        """
        earlier = getattr(self, "learner_", None)
        with self._fitting():
            rng = check_random_state(0 if self.random_state is None else self.random_state)
            learner = AutoMetric() if self.learner is None else clone(self.learner)
            rows, pairs = _named(*self._training_pairs(X, y, learner))
            if len(set(pairs.similar)) < 2:
                raise ValueError("A threshold needs both pairs that match and pairs that do not.")
            if (
                not isinstance(learner, FrozenEstimator)
                and getattr(learner, "random_state", 0) is None
            ):
                learner.set_params(random_state=rng.randint(2**31 - 1))
            start = earlier if type(earlier) is type(learner) else self.learner

            def fit_to(first_matches: bool) -> _Fit:
                turned = Pairs(pairs.indices, pairs.similar != first_matches, pairs.weights)
                # Only this fit may start warm: the folds must not know the pairs they hold out.
                fitted = unfitted(learner, start, {}).fit(rows, turned)
                return _Fit(fitted, *self._held_out(learner, fitted, rows, turned, rng))

            fits = cache(fit_to)
            is_labelled = not isinstance(y, Pairs)
            self._first_matches_ = is_labelled and self._is_first_nearer(rows, pairs, fits)
            self.learner_, distances, judged = fits(self._first_matches_)
            if not is_labelled and column_names(X):
                if isinstance(learner, FrozenEstimator):
                    learner._check_columns(X)
                else:
                    self.learner_._note_columns(X)
            self._logistic_ = _logistic(distances, judged.similar, judged.weights)
            self.threshold_ = self._cut(Thresholds(distances, judged.similar, judged.weights))
        return self

    def _training_pairs(self, X: Table, y: Any, learner: Any) -> tuple[Any, Pairs]:
        if isinstance(y, Pairs):
            if isinstance(innermost(learner), AutoMetric):  # which reads the cells itself
                self._note_columns(rows := columns.as_table(X))
            else:
                rows = self._check_training_rows(X)
            y.check_rows(rows.shape[0])
            self.classes_ = np.array([False, True])
            self.__dict__.pop("feature_names_in_", None)  # the learner checks them
            return rows, y
        formed = _check_pairs(X)
        labels = Labels.of(y, len(formed))
        if len(labels.classes) != 2:
            raise ValueError(
                f"y must have two labels, for a match and for none, but has {len(labels.classes)}."
            )
        self.classes_, self.n_features_in_ = labels.classes, formed.shape[2]
        rows, indices = number_rows(formed)
        return rows, Pairs(indices, labels.codes)

    def _is_first_nearer(self, X: Rows, pairs: Pairs, fits: Callable[[bool], _Fit]) -> bool:
        """Whether the first label is the match, given pairs that take it to be the second."""
        plain = roc_auc_score(pairs.similar, -_plain_distances(X, pairs.indices))
        if plain > _CLEAR_AUC:
            return False
        if isinstance(self.classes_[0], str | bytes):
            return bool(plain < 1 - _CLEAR_AUC or fits(True).auc > fits(False).auc)
        # True or 1 is a match by custom, even if the non-matches were mined to be near.
        return bool(fits(False).auc < _CHANCE_AUC and fits(True).auc > _CLEAR_AUC)

    def _held_out(
        self, learner: Any, whole: Any, X: Any, pairs: Pairs, rng: np.random.RandomState
    ) -> tuple[Array, Pairs]:
        """Distances like those that new pairs will have under the `whole` fit, and their pairs."""
        fitted_distances = _distances(whole, X, pairs.indices)
        if isinstance(learner, FrozenEstimator) or not learner.learns_from:
            return fitted_distances, pairs
        learner, distances, positions = _reading_as(learner, whole), [], [np.empty(0, int)]

        def note(found: Array, fitted: Array, held: Array) -> None:
            # Each fit has a scale of its own. The non-matches, which it hardly memorizes, show it.
            others = fitted & ~pairs.similar
            distances.append(_translated(found[held], found[others], fitted_distances[others]))
            positions.append(np.flatnonzero(held))

        for fitted, held in _folds(pairs, X.shape[0], self.cv, rng):
            with silenced():
                trial = clone(learner).fit(*_named(X, pairs.subset(fitted)))
                note(_distances(trial, X, pairs.indices), fitted, held)
        # No fit can spare the only pair of a kind. The plain metric has not seen it either.
        is_alone = ~np.isin(pairs.similar, pairs.similar[np.concatenate(positions)])
        if is_alone.any():
            rows = (whole if column_names(X) else _by_position(whole))._check_rows(X)
            note(_plain_distances(rows, pairs.indices), ~pairs.similar, is_alone)
        # A match is held out more often than a non-match. Give each kind back its weight.
        listed = np.concatenate(positions)
        weights, similar = pairs.weights[listed], pairs.similar[listed]
        shortfall = np.bincount(pairs.similar, pairs.weights) / np.bincount(similar, weights)
        weights = weights * shortfall[similar.astype(int)]
        return np.concatenate(distances), Pairs(pairs.indices[listed], similar, weights)

    def _cut(self, cuts: Thresholds) -> float:
        match self.threshold:
            case "accuracy":
                return cuts.most_accurate()
            case "f1":
                return cuts.best_f()
            case (rate, least):
                return cuts.keeping(rate, least)
        return float(self.threshold)

    def _measure(self, X: Table, indices: ArrayLike | None) -> Array:
        check_is_fitted(self)
        if indices is not None:
            table, pairs = columns.as_table(X), Pairs(indices, np.ones(np.shape(indices)[:1]))
            pairs.check_rows(table.shape[0])
            with threads(self.n_threads):
                return _distances(self.learner_, table, pairs.indices)
        formed = _check_pairs(X)
        if formed.shape[2] != self.n_features_in_:
            raise ValueError(
                f"X has {formed.shape[2]} features, but PairClassifier is expecting "
                f"{self.n_features_in_} features as input."
            )
        with threads(self.n_threads):
            learner = _by_position(self.learner_)
            return learner.paired_distances(formed[:, 0], formed[:, 1]).astype(np.float64)

    def decision_function(self, X: Table, indices: ArrayLike | None = None) -> Array:
        """Find how far each pair's distance is under the threshold.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features), or a table
            The pairs; or the rows that `indices` names.
        indices : array-like of int, shape (n_pairs, 2), optional
            Rows of X, by position.

        Returns
        -------
        ndarray of shape (n_pairs,)
            `threshold_` less the learned distance. From 0 up, the rows match. If the first of
            `classes_` means a match, the sign is turned, as scikit-learn's scorers expect.
        """
        distances = self._measure(X, indices)
        return distances - self.threshold_ if self._first_matches_ else self.threshold_ - distances

    def predict(self, X: Table, indices: ArrayLike | None = None) -> Array:
        """Tell which pairs match.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features), or a table
            The pairs; or the rows that `indices` names.
        indices : array-like of int, shape (n_pairs, 2), optional
            Rows of X, by position.

        Returns
        -------
        ndarray of shape (n_pairs,)
            Labels, as `fit` was given them.
        """
        matches = self._measure(X, indices) <= self.threshold_
        return self.classes_[(matches != self._first_matches_).astype(int)]

    def predict_proba(self, X: Table, indices: ArrayLike | None = None) -> Array:
        """Find each pair's chance of matching, were matches as common as in training.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features), or a table
            The pairs; or the rows that `indices` names.
        indices : array-like of int, shape (n_pairs, 2), optional
            Rows of X, by position.

        Returns
        -------
        ndarray of shape (n_pairs, 2)
            The chances of the two `classes_`. They do not depend on `threshold`.
        """
        distances = self._measure(X, indices)
        odds = self._logistic_[0] - self._logistic_[1] * distances
        return special.expit(np.outer(odds, [1, -1] if self._first_matches_ else [-1, 1]))

    def score(self, X: Table, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Find the share of some pairs that `predict` gets right.

        Parameters
        ----------
        X, y
            As for `fit`.
        sample_weight : array-like of shape (n_pairs,), optional
            Each pair's weight. By default, any that `Pairs` has.

        Returns
        -------
        float
            The accuracy.
        """
        if not isinstance(y, Pairs):
            return super().score(X, y, sample_weight)
        said = self.predict(X, y.indices) == self.match_label_
        weights = y.weights if sample_weight is None else np.asarray(sample_weight)
        return float(np.average(said == y.similar, weights=weights))

    def _check_state(self) -> None:
        if not _is_learner(self.learner_):
            raise ValueError("its learner is of the wrong kind")
        self.learner_._check_loaded()
        BOOLEAN.check("the order of its labels", self._first_matches_)
        expect("probabilities", self._logistic_, 2)
        number(lambda value: True, "that is finite").check("threshold_", self.threshold_)
        if self.learner_.n_features_in_ != self.n_features_in_ or self.classes_.shape != (2,):
            raise ValueError("its learner or its classes do not match it")


def _check_pairs(X: Table) -> Array:
    if columns.as_frame(X) is not None:
        raise ValueError(
            "X must have shape (n_pairs, 2, n_features). With a frame, name the pairs by their "
            "rows: fit(X, Pairs(indices, similar)) and predict(X, indices)."
        )
    formed = as_floats("X", X)
    if formed.ndim != 3 or formed.shape[1] != 2 or not formed.size:
        raise ValueError(f"X must have shape (n_pairs, 2, n_features), not {formed.shape}.")
    check_values("X", formed.reshape(len(formed), -1))
    return formed

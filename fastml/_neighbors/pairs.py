"""Deciding whether two rows are the same thing."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._auto.metric import AutoMetric
from fastml._data.checks import as_floats, check_values, is_count
from fastml._data.inputs import column_names
from fastml._data.parameters import FRACTION, NONE, Rule, number, one_of
from fastml._data.supervision import Labels
from fastml._data.tuples import Pairs, number_rows, on_named_rows
from fastml._data.turns import in_turn
from fastml._estimator import Estimator
from fastml._maps.stored import expect
from fastml._neighbors.learners import innermost, unfitted
from fastml._neighbors.thresholds import RATES, Thresholds
from fastml._runtime.memory import pieces
from fastml._runtime.notices import silenced, warn
from fastml._runtime.threads import threads
from fastml._select.pair_folds import pair_folds
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Learner

_QUANTILES = 21
_RATE = Rule(
    lambda value: (
        isinstance(value, tuple | list)
        and len(value) == 2
        and one_of(*RATES).accepts(value[0])
        and FRACTION.accepts(value[1])
    ),
    f"a rate to keep, such as ('precision', 0.99), among {', '.join(RATES)}",
)


def _is_learner(value: Any) -> bool:
    return isinstance(value.estimator if isinstance(value, FrozenEstimator) else value, Learner)


def _by_position(learner: Any) -> Any:
    """A view of a fitted learner that does not miss its column names, which pairs cannot have."""
    inner: Any = innermost(learner)
    view = object.__new__(type(inner))
    vars(view).update(vars(inner))
    vars(view).pop("feature_names_in_", None)
    return view


def _distances(learner: Any, X: Rows, ends: Array) -> Array:
    """Between the listed rows, a piece at a time."""
    learner = _by_position(learner)
    parts = [
        learner.paired_distances(X[ends[piece, 0]], X[ends[piece, 1]])
        for piece in pieces(len(ends), 1 if sparse.issparse(X) else X.shape[1])
    ]
    return np.concatenate(parts).astype(np.float64)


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

    The threshold and the probabilities come from pairs whose rows the metric did not see.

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
        The labels, sorted. The second means a match.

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

    _stored = {"logistic": "_logistic_"}
    parameter_rules = {
        "learner": NONE | Rule(_is_learner, "a fastml learner"),
        "threshold": one_of("accuracy", "f1") | number(lambda value: value >= 0, "from 0") | _RATE,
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

    def fit(self, X: Table, y: ArrayLike | Pairs) -> Self:
        """Learn the metric, the threshold and the probabilities.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features)
            The pairs. Equal rows count as one row. If y is `Pairs`, X is the rows that it names.
        y : array-like of shape (n_pairs,), or Pairs
            Two labels, of which the greater, such as True or 1, means a match.

        Returns
        -------
        self
        """
        earlier = getattr(self, "learner_", None)
        with self._fitting():
            rows, pairs = on_named_rows(*self._training_pairs(X, y))
            if len(set(pairs.similar)) < 2:
                raise ValueError("A threshold needs both pairs that match and pairs that do not.")
            rng = check_random_state(0 if self.random_state is None else self.random_state)
            learner = AutoMetric() if self.learner is None else clone(self.learner)
            if (
                not isinstance(learner, FrozenEstimator)
                and getattr(learner, "random_state", 0) is None
            ):
                learner.set_params(random_state=rng.randint(2**31 - 1))
            # Only this fit may start warm: the folds must not know the pairs that they hold out.
            start = earlier if type(earlier) is type(learner) else self.learner
            self.learner_ = unfitted(learner, start, {}).fit(rows, pairs)
            if isinstance(y, Pairs) and column_names(X):
                if isinstance(learner, FrozenEstimator):
                    learner._check_columns(X)
                else:
                    self.learner_._note_columns(X)
            distances, judged = self._held_out(learner, rows, pairs, rng)
            self._logistic_ = _logistic(distances, judged.similar, judged.weights)
            self.threshold_ = self._cut(Thresholds(distances, judged.similar, judged.weights))
        return self

    def _training_pairs(self, X: Table, y: Any) -> tuple[Rows, Pairs]:
        if isinstance(y, Pairs):
            rows = self._check_training_rows(X)
            y.check_rows(rows.shape[0])
            self.classes_ = np.array([False, True])
            self.__dict__.pop("feature_names_in_", None)  # pairs to predict have no names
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

    def _held_out(
        self, learner: Any, X: Rows, pairs: Pairs, rng: np.random.RandomState
    ) -> tuple[Array, Pairs]:
        """Distances like those that new pairs will have under `learner_`, and their pairs."""
        fitted_distances = _distances(self.learner_, X, pairs.indices)
        if isinstance(learner, FrozenEstimator) or not learner.learns_from:
            return fitted_distances, pairs
        distances, positions = [], []
        for fitted, held in pair_folds(pairs, X.shape[0], self.cv, rng):
            with silenced():
                trial = clone(learner).fit(*on_named_rows(X, pairs.subset(fitted)))
            found = _distances(trial, X, pairs.indices)
            # Each fit has a scale of its own. The non-matches, which it hardly memorizes, show it.
            others = fitted & ~pairs.similar
            distances.append(_translated(found[held], found[others], fitted_distances[others]))
            positions.append(np.flatnonzero(held))
        if not positions or len(set(pairs.similar[listed := np.concatenate(positions)])) < 2:
            warn(
                "Too few pairs share no row with the rest, so the threshold was set on pairs that "
                "the metric has seen, and may be too strict."
            )
            return fitted_distances, pairs
        # A match is held out more often than a non-match. Give each kind back its weight.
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

    def _measure(self, X: Table) -> Array:
        check_is_fitted(self)
        formed = _check_pairs(X)
        if formed.shape[2] != self.n_features_in_:
            raise ValueError(
                f"X has {formed.shape[2]} features, but PairClassifier is expecting "
                f"{self.n_features_in_} features as input."
            )
        with threads(self.n_threads):
            learner = _by_position(self.learner_)
            return learner.paired_distances(formed[:, 0], formed[:, 1]).astype(np.float64)

    def decision_function(self, X: Table) -> Array:
        """Find how far each pair's distance is under the threshold.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features)
            The pairs.

        Returns
        -------
        ndarray of shape (n_pairs,)
            `threshold_` less the learned distance. From 0 up, the rows match.
        """
        distances = self._measure(X)
        return self.threshold_ - distances

    def predict(self, X: Table) -> Array:
        """Tell which pairs match.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features)
            The pairs.

        Returns
        -------
        ndarray of shape (n_pairs,)
            Labels, as `fit` was given them.
        """
        matches = self.decision_function(X) >= 0
        return self.classes_[matches.astype(int)]

    def predict_proba(self, X: Table) -> Array:
        """Find each pair's chance of matching, were matches as common as in training.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features)
            The pairs.

        Returns
        -------
        ndarray of shape (n_pairs, 2)
            The chances of no match and of a match. They do not depend on `threshold`.
        """
        distances = self._measure(X)
        odds = self._logistic_[0] - self._logistic_[1] * distances
        return special.expit(np.column_stack([-odds, odds]))

    def _check_state(self) -> None:
        if not _is_learner(self.learner_):
            raise ValueError("its learner is of the wrong kind")
        self.learner_._check_loaded()
        expect("probabilities", self._logistic_, 2)
        number(lambda value: True, "that is finite").check("threshold_", self.threshold_)
        if self.learner_.n_features_in_ != self.n_features_in_ or self.classes_.shape != (2,):
            raise ValueError("its learner or its classes do not match it")


def _check_pairs(X: Table) -> Array:
    formed = as_floats("X", X)
    if formed.ndim != 3 or formed.shape[1] != 2 or not formed.size:
        raise ValueError(f"X must have shape (n_pairs, 2, n_features), not {formed.shape}.")
    check_values("X", formed.reshape(len(formed), -1))
    return formed

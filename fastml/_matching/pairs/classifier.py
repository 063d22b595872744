"""Deciding whether two rows are the same thing."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._core.threads import threads
from fastml._matching.pairs.distances import (
    by_position,
    held_out_distances,
    learned_distances,
    plain_distances,
    with_named_rows,
)
from fastml._methods.fitting.sampling import random_state_of
from fastml._model.estimator import Estimator
from fastml._model.stored import expect
from fastml._numerics import tables as columns
from fastml._numerics.checks import as_floats, check_values, is_count
from fastml._numerics.inputs import feature_names
from fastml._numerics.parameters import BOOLEAN, NONE, Rule, number, one_of
from fastml._numerics.turns import in_turn
from fastml._predict.auto.metric import AutoMetric
from fastml._predict.learners import innermost, unfitted, unfrozen
from fastml._tasks.labels import Labels
from fastml._tasks.thresholds import RATES, Thresholds, rate_rule
from fastml._tasks.tuples import Pairs, number_rows
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Learner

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
    return isinstance(unfrozen(value), Learner)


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
            in any form that the learner takes: the default takes frames with text and missing
            values.
        y : array-like of shape (n_pairs,), or Pairs
            Two labels. That of the nearer pairs means a match.

        Returns
        -------
        self
        """
        earlier = getattr(self, "learner_", None)
        with self._fitting():
            rng = random_state_of(self.random_state)
            learner = AutoMetric() if self.learner is None else clone(self.learner)
            rows, pairs = with_named_rows(*self._training_pairs(X, y, learner))
            if len(set(pairs.similar)) < 2:
                raise ValueError("A threshold needs both pairs that match and pairs that do not.")
            is_frozen = isinstance(learner, FrozenEstimator)
            if not is_frozen and getattr(learner, "random_state", 0) is None:
                learner.set_params(random_state=rng.randint(2**31 - 1))
            start = earlier if type(earlier) is type(learner) else self.learner

            def fit_to(first_matches: bool) -> _Fit:
                turned = Pairs(pairs.indices, pairs.similar != first_matches, pairs.weights)
                # Only this fit may start warm: the folds must not know the pairs they hold out.
                fitted = unfitted(learner, start, {}).fit(rows, turned)
                return _Fit(
                    fitted, *held_out_distances(learner, fitted, rows, turned, self.cv, rng)
                )

            fits = cache(fit_to)
            is_labelled = not isinstance(y, Pairs)
            self._first_matches_ = is_labelled and self._is_first_nearer(rows, pairs, fits)
            self.learner_, distances, judged = fits(self._first_matches_)
            if not is_labelled and feature_names(X):
                if is_frozen:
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
        plain = roc_auc_score(pairs.similar, -plain_distances(X, pairs.indices))
        if plain > _CLEAR_AUC:
            return False
        if isinstance(self.classes_[0], str | bytes):
            return bool(plain < 1 - _CLEAR_AUC or fits(True).auc > fits(False).auc)
        # True or 1 is a match by custom, even if the non-matches were mined to be near.
        return bool(fits(False).auc < _CHANCE_AUC and fits(True).auc > _CLEAR_AUC)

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
                return learned_distances(self.learner_, table, pairs.indices)
        formed = _check_pairs(X)
        if formed.shape[2] != self.n_features_in_:
            raise ValueError(
                f"X has {formed.shape[2]} features, but PairClassifier is expecting "
                f"{self.n_features_in_} features as input."
            )
        with threads(self.n_threads):
            learner = by_position(self.learner_)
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

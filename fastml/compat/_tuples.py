"""What metric-learn's learners from tuples share, and those that draw the tuples from classes."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from fastml._numerics.parameters import COUNT, NONE, number, one_of
from fastml._tasks.thresholds import Thresholds
from fastml._tasks.tuples import Pairs, draw_pairs, number_rows, on_named_rows
from fastml._typing import Array, Seed, Table
from fastml.compat.base_metric import MahalanobisMixin, Supervised

_KEPT_RATES = {"max_tpr": "specificity", "max_tnr": "recall"}


def _check_calibration(strategy: str = "accuracy", min_rate: Any = None, beta: Any = 1.0) -> None:
    one_of("accuracy", "f_beta", *_KEPT_RATES).check("strategy", strategy)
    if strategy in _KEPT_RATES:
        number(lambda rate: 0 <= rate <= 1, "from 0 to 1").check("min_rate", min_rate)
    if strategy == "f_beta" and not isinstance(beta, Real):
        raise ValueError(f"beta must be a real number, not {beta!r}.")


def _matches(y: ArrayLike, n_pairs: int) -> Array:
    labels = column_or_1d(y, warn=True)
    if len(labels) != n_pairs or not np.isin(labels, (-1, 1)).all():
        raise ValueError(f"y must hold 1 or -1 for each of the {n_pairs} pairs.")
    return labels == 1


class TupleClassifier(ClassifierMixin, MahalanobisMixin):
    """A learner from tuples, which also answers 1 or -1 for new ones."""

    classes_: ClassVar[Array] = np.array([-1, 1])
    _tuple_size: ClassVar[int]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.input_tags.two_d_array = True, False
        tags.target_tags.required = self._tuple_size == 2
        return tags

    def _training_tuples(self, tuples: ArrayLike) -> tuple[Array, Array]:
        """The distinct rows, in an order of their own, and the tuples as numbers of them."""
        self._set_preprocessor()
        rows, numbers = self._indexed_tuples(tuples, self._tuple_size)
        rows, distinct = number_rows(rows)
        self.n_features_in_ = rows.shape[1]
        return rows, distinct[numbers]


class PairLearner(TupleClassifier):
    """A learner from pairs. It calls a pair a match if its distance is at most `threshold_`."""

    _tuple_size = 2
    random_state: Seed

    def _learn(self, X: Array, pairs: Pairs, rng: np.random.RandomState, **options: Any) -> None:
        raise NotImplementedError

    def fit(self, pairs: ArrayLike, y: ArrayLike, calibration_params: Any = None) -> Self:
        """Learn from pairs (m, 2, n_features) labelled 1 or -1, and set the threshold on them."""
        return self._fit_pairs(pairs, y, calibration_params)

    def _fit_pairs(self, pairs: ArrayLike, y: ArrayLike, calibration: Any, **options: Any) -> Self:
        _check_calibration(**(calibration or {}))
        with self._fitting():
            rows, numbers = self._training_tuples(pairs)
            given = Pairs(numbers, _matches(y, len(numbers)))
            self._learn(rows, given, check_random_state(self.random_state), **options)
            return self.calibrate_threshold(pairs, y, **(calibration or {}))

    def decision_function(self, pairs: ArrayLike) -> Array:
        """Minus each pair's distance, as `pair_score` gives it."""
        return self.pair_score(pairs)

    def predict(self, pairs: ArrayLike) -> Array:
        """1 for each pair that matches, and -1 for the others."""
        distances = -self.decision_function(pairs)
        if not hasattr(self, "threshold_"):
            raise AttributeError(
                "There is no threshold_: call set_threshold or calibrate_threshold."
            )
        return np.where(distances <= self.threshold_, 1, -1)

    def score(self, pairs: ArrayLike, y: ArrayLike) -> float:
        """The area under the ROC curve."""
        return roc_auc_score(y, self.decision_function(pairs))

    def set_threshold(self, threshold: float) -> Self:
        """Set the greatest distance of a match."""
        check_is_fitted(self, "components_")
        try:
            self.threshold_ = float(threshold)
        except (TypeError, ValueError) as error:
            raise ValueError(f"threshold must be a real number, not {threshold!r}.") from error
        return self

    def calibrate_threshold(
        self,
        pairs_valid: ArrayLike,
        y_valid: ArrayLike,
        strategy: str = "accuracy",
        min_rate: Any = None,
        beta: float = 1.0,
    ) -> Self:
        """Set the threshold that is best on these pairs.

        `strategy` is "accuracy"; "f_beta"; "max_tpr", the most true positives with a true
        negative rate of at least `min_rate`; or "max_tnr", the reverse.
        """
        distances = -self.decision_function(pairs_valid)
        _check_calibration(strategy, min_rate, beta)
        cuts = Thresholds(distances, _matches(y_valid, len(distances)))
        if strategy in _KEPT_RATES:
            return self.set_threshold(cuts.keeping(_KEPT_RATES[strategy], min_rate))
        return self.set_threshold(
            cuts.best_f(beta) if strategy == "f_beta" else cuts.most_accurate()
        )


class TripletLearner(TupleClassifier):
    """A learner from triplets whose first row is nearer to the second than to the third."""

    _tuple_size = 3

    def decision_function(self, triplets: ArrayLike) -> Array:
        """How much nearer the first row is to the second than to the third."""
        return np.subtract(*self._distances(triplets, 3, (0, 2), (0, 1)))

    def predict(self, triplets: ArrayLike) -> Array:
        """1 for each triplet that is in order, and -1 for the others."""
        return np.where(self.decision_function(triplets) > 0, 1, -1)

    def score(self, triplets: ArrayLike) -> float:
        """The share of triplets that are in order."""
        return float(np.mean(self.predict(triplets) > 0))


class QuadrupletLearner(TupleClassifier):
    """A learner from quadruplets whose first two rows are nearer than their last two."""

    _tuple_size = 4

    def decision_function(self, quadruplets: ArrayLike) -> Array:
        """How much nearer the first two rows are than the last two."""
        return np.subtract(*self._distances(quadruplets, 4, (2, 3), (0, 1)))

    def predict(self, quadruplets: ArrayLike) -> Array:
        """1 for each quadruplet that is in order, -1 for one that is not, and 0 for a tie."""
        return np.sign(self.decision_function(quadruplets))

    def score(self, quadruplets: ArrayLike) -> float:
        """The share of quadruplets that are in order; a tie counts half."""
        return float(np.mean(self.predict(quadruplets) + 1) / 2)


class FromClasses(Supervised):
    """Draws tuples from classes, for the solver of the learner that it is named after."""

    n_constraints: int | None

    def _labelled(self, X: Table, y: ArrayLike) -> tuple[Array, Array]:
        """The rows whose label is not a negative number, and their classes numbered from 0."""
        rows, labels = self._training_rows(X, y)
        known = labels >= 0 if labels.dtype.kind in "if" else np.ones(len(labels), bool)
        return rows[known], np.unique(labels[known], return_inverse=True)[1]

    def _count(self, codes: Array) -> int:
        (COUNT | NONE).check("n_constraints", self.n_constraints)
        return self.n_constraints or 20 * (int(codes.max(initial=0)) + 1) ** 2


class PairTwin(FromClasses):
    """Draws pairs from classes."""

    random_state: Seed

    def _learn(self, X: Array, pairs: Pairs, rng: np.random.RandomState, **options: Any) -> None:
        raise NotImplementedError

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers, and their classes."""
        return self._fit_classes(X, y)

    def _fit_classes(self, X: Table, y: ArrayLike, **options: Any) -> Self:
        with self._fitting():
            (rows, codes), rng = self._labelled(X, y), check_random_state(self.random_state)
            pairs = draw_pairs(codes, self._count(codes), rng)
            self._learn(*on_named_rows(rows, pairs), rng, **options)
        return self

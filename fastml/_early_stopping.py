"""Choosing a named learner's penalty, iterations and passes on rows that it has not seen."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.extmath import randomized_svd

from fastml._data.checks import is_count
from fastml._data.parameters import BOOLEAN, Rule
from fastml._data.scaling import dense, scale_columns
from fastml._data.supervision import Labels
from fastml._data.training import TrainingSet
from fastml._maps.linear import LinearMap
from fastml._maps.map import Map
from fastml._maps.scaler import Scaler
from fastml._optimize import held_out
from fastml._optimize.held_out import Best, Judge, Scores, Split
from fastml._runtime.memory import require_memory
from fastml._runtime.notices import silenced
from fastml._sampling import arrange, draw_seed
from fastml._storage.state import is_fitted_name
from fastml._typing import Rows
from fastml.base import Learner

_MOST_REHEARSED = 12_000  # rows
_PENALTIES = (100.0, 10.0, 1.0, 0.1, 0.0)


class EarlyStopping(Learner):
    """An iterative learner of classes, with `early_stopping` and perhaps `penalty="auto"`.

    A candidate is a few parameters to override, so any learner with `max_iter` can mix this in.
    """

    parameter_rules: ClassVar[Mapping[str, Rule]] = {"early_stopping": BOOLEAN}
    early_stopping: bool

    def _plain_map(self, train: TrainingSet) -> Map:
        """No learning: the Euclidean distance, along a principal axis for each output."""
        (n, d), asked = train.X.shape, getattr(self, "n_components", 0)
        factors = Scaler.for_setting(train.X, getattr(self, "standardize", False)).factors
        k = min(asked if is_count(asked) else n, d)
        require_memory(3 * 8 * k * d, "The plain metric's components", "Lower n_components.")
        if k == d:
            return LinearMap(np.diag(factors))
        scaled = scale_columns(train.X.astype(np.float64), factors)
        centred = scaled if sparse.issparse(scaled) else scaled - dense(scaled).mean(axis=0)
        axes = randomized_svd(centred, min(k, n), n_iter=0 if k >= n else 4, random_state=0)[2]
        return LinearMap(np.pad(axes, ((0, k - len(axes)), (0, 0))) * factors)

    def _learn(self, X: Rows, y: Any) -> Map:
        picks_penalty = getattr(self, "penalty", None) == "auto"
        if not (self.early_stopping or picks_penalty):
            return self.learn_map(X, y)
        if not isinstance(y, Labels):
            raise ValueError('early_stopping and penalty="auto" need class labels to judge by.')
        seed = getattr(self, "random_state", None)
        most = None if get_tags(self).input_tags.pairwise else _MOST_REHEARSED
        with silenced():
            train = arrange(X, y, most, 0, seed)[0]
            plain = self._plain_map(train)
            chosen = _Rehearsal.of(self, train, y, draw_seed(seed)).choose(plain, picks_penalty)
        if chosen is None:
            self._record_no_fit()
            return plain
        final = copy.copy(self).set_params(**chosen)
        with silenced():  # stopping short is the point
            fitted = final.learn_map(X, y)
        self.__dict__.update(item for item in vars(final).items() if is_fitted_name(item[0]))
        self.converged_ = final.converged_ or "max_iter" in chosen
        if picks_penalty:
            self.penalty_ = chosen["penalty"]
        return fitted

    def _record_no_fit(self) -> None:
        for name in set(filter(is_fitted_name, vars(self))) - {
            "n_features_in_",
            "feature_names_in_",
        }:
            delattr(self, name)  # a warm start's
        self.objective_, self.objective_history_ = np.nan, np.empty(0)
        self.n_iter_, self.converged_ = 0, True
        if hasattr(self, "max_queries"):
            self.objective_error_ = 0.0
        if getattr(self, "penalty", None) == "auto":
            self.penalty_ = np.inf


@dataclass
class _Rehearsal:
    """A learner's fits to some of the rows, judged by the rest."""

    learner: Any
    train: TrainingSet
    labels: Labels
    splits: list[Split]

    @classmethod
    def of(cls, learner: Any, train: TrainingSet, labels: Labels, seed: int) -> "_Rehearsal":
        quiet = {"callback": None, "verbose": False, "warm_start": False, "random_state": seed}
        understudy = clone(learner)
        understudy.set_params(**{name: quiet[name] for name in quiet.keys() & vars(learner)})
        return cls(understudy, train, labels, held_out.folds(train.codes, seed))

    def choose(self, plain: Map, picks_penalty: bool) -> dict[str, Any] | None:
        """The parameters to override, or None if nothing beats the plain metric."""
        if not self.splits:
            return None
        scores = [self._judge(plain, self.train.X, split) for split in self.splits]
        best, learner = Best(held_out.pooled(scores)), self.learner
        penalty: dict[str, Any] = {}
        if picks_penalty:
            self._offer(best, ({"penalty": value} for value in _PENALTIES))
            penalty = dict(best.payload or {"penalty": 0.0})
        if learner.early_stopping:
            n_passes = getattr(learner, "n_passes", 1)
            first_pass = penalty | ({"n_passes": 1} if n_passes > 1 else {})
            doublings = 2 ** np.arange(int(learner.max_iter).bit_length() + 1)
            budgets = np.minimum(doublings, learner.max_iter).tolist()
            self._offer(best, (first_pass | {"max_iter": count} for count in budgets))
            self._offer(best, (penalty | {"n_passes": count} for count in range(2, n_passes + 1)))
        return best.payload

    def _offer(self, best: Best, candidates: Iterable[dict[str, Any]]) -> None:
        """Try candidates in turn, until they stop improving or more iterations change nothing."""
        best.idle, best.record = 0, -np.inf
        for overrides in candidates:
            fits = [self._fit(overrides, split) for split in self.splits]
            is_stuck = best.offer(held_out.pooled([scores for scores, _ in fits]), overrides)
            if is_stuck or ("max_iter" in overrides and all(converged for _, converged in fits)):
                return

    def _fit(self, overrides: dict[str, Any], split: Split) -> tuple[Scores, bool]:
        train, rows, learner = self.train, split.fitted, copy.copy(self.learner)
        X = train.X[:, train.origin[rows]] if get_tags(learner).input_tags.pairwise else train.X
        X = X if sparse.issparse(X) else np.ascontiguousarray(X)
        learner.set_params(**overrides)
        if is_count(getattr(learner, "n_anchors", None)):  # the count may need every row
            learner.n_anchors = min(learner.n_anchors, len(rows))
        y = Labels(self.labels.classes, train.codes[rows], train.weights[rows])
        return self._judge(learner.learn_map(X[rows], y), X, split), learner.converged_

    def _judge(self, fitted: Map, X: Rows, split: Split) -> Scores:
        judge = Judge(self.train.codes, split, self.train.weights)
        return judge(fitted.transform(X), fitted.index)

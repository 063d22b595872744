"""Choosing a named learner's penalty, iterations and passes on rows that it has not seen."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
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
from fastml._runtime.memory import require_memory
from fastml._runtime.notices import silenced
from fastml._sampling import arrange, draw_seed
from fastml._select.choice import select
from fastml._select.scores import Scores
from fastml._select.splits import Split
from fastml._storage.state import is_fitted_name
from fastml._supervision.targets import Classes
from fastml._supervision.task import Placement
from fastml._typing import Rows
from fastml.base import Learner

_MOST_TRIED = 12_000  # rows
_PENALTIES = (100.0, 10.0, 1.0, 0.1, 0.0)
_PATIENCE = 3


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
        most = None if get_tags(self).input_tags.pairwise else _MOST_TRIED
        with silenced():
            train = arrange(X, y, most, 0, seed)[0]
            plain = self._plain_map(train)
            chosen = _Trials(self, train, y, draw_seed(seed)).choose(plain, picks_penalty)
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
class _Trials:
    """A learner's fits to some of the rows, judged by the rest."""

    learner: Any
    train: TrainingSet
    labels: Labels
    seed: int

    def __post_init__(self) -> None:
        self.learner = quiet_clone(self.learner, self.seed)
        self.task = Classes.of(self.train.codes, self.train.weights)
        self.splits = self.task.splits(self.seed)
        self._scores: dict[str, tuple[Scores, bool]] = {}

    def choose(self, plain: Map, picks_penalty: bool) -> dict[str, Any] | None:
        """The parameters to override, or None if nothing beats the plain metric."""
        if not self.splits or not all(map(self._can_fit, self.splits)):
            return None
        points = plain.transform(self.train.X)
        plain_scores = self.task.score([Placement(split, points) for split in self.splits])
        tried: list[dict[str, Any] | None] = [None]

        def score(overrides: dict[str, Any] | None) -> Scores:
            return plain_scores if overrides is None else self._fit(overrides)[0]

        def follow(path: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
            tried.extend(select(chain([None], path), score, _PATIENCE).tried[1:])
            return select(tried, score).winner

        penalty: dict[str, Any] = {}
        if picks_penalty:
            penalty = follow({"penalty": value} for value in _PENALTIES) or {"penalty": 0.0}
        if self.learner.early_stopping:
            n_passes = getattr(self.learner, "n_passes", 1)
            follow(self._budgets(penalty | ({"n_passes": 1} if n_passes > 1 else {})))
            follow(penalty | {"n_passes": count} for count in range(2, n_passes + 1))
        return follow([])

    def _can_fit(self, split: Split) -> bool:
        return bool(np.bincount(self.train.codes[split.fitted]).max() > 1)

    def _budgets(self, overrides: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """1, 2, 4 and more iterations, until more would change nothing."""
        for power in range(int(self.learner.max_iter).bit_length() + 1):
            yield (budget := overrides | {"max_iter": min(2**power, self.learner.max_iter)})
            if self._fit(budget)[1]:
                return

    def _fit(self, overrides: dict[str, Any]) -> tuple[Scores, bool]:
        """The scores, and whether every fit converged."""
        if (key := repr(overrides)) not in self._scores:
            fits = [self._fit_split(overrides, split) for split in self.splits]
            placements, converged = zip(*fits, strict=True)
            self._scores[key] = self.task.score(placements), all(converged)
        return self._scores[key]

    def _fit_split(self, overrides: dict[str, Any], split: Split) -> tuple[Placement, bool]:
        train, rows, learner = self.train, split.fitted, copy.copy(self.learner)
        X = train.X[:, train.origin[rows]] if get_tags(learner).input_tags.pairwise else train.X
        X = X if sparse.issparse(X) else np.ascontiguousarray(X)
        learner.set_params(**overrides)
        if is_count(getattr(learner, "n_anchors", None)):  # the count may need every row
            learner.n_anchors = min(learner.n_anchors, len(rows))
        y = Labels(self.labels.classes, train.codes[rows], train.weights[rows])
        fitted = learner.learn_map(X[rows], y)
        return Placement(split, fitted.transform(X), indexer=fitted.index), learner.converged_


def quiet_clone(learner: Any, seed: int) -> Any:
    """A copy for trial fits: fresh, seeded and silent, in any nested estimator too."""
    quiet = {"callback": None, "verbose": False, "warm_start": False, "random_state": seed}
    trial = clone(learner)
    last_names = {name: name.rpartition("__")[2] for name in trial.get_params()}
    return trial.set_params(**{n: quiet[last] for n, last in last_names.items() if last in quiet})

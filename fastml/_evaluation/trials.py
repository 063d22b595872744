"""The splits of a comparison, and one estimator's score on one of them."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import GroupKFold, RepeatedKFold, RepeatedStratifiedKFold, check_cv
from sklearn.utils import check_random_state, get_tags

from fastml._evaluation.retrieval import RETRIEVAL_SCORES, scores_under
from fastml._matching.adapter.estimator import SearchAdapter
from fastml._numerics.checks import is_count
from fastml._numerics.search.index import index_of
from fastml._predict.learners import fit_arguments, innermost
from fastml._tasks.relevance import RANKING_SCORES
from fastml._typing import Array, Seed, Table

Split: TypeAlias = tuple[Array, Array]


class Trial(NamedTuple):
    """What one fit scored, and the time that it took to fit and to score."""

    score: float
    seconds: float
    right: Any  # for accuracy, whether each held-out row got its class


@dataclass(frozen=True)
class Scoring:
    """What to measure. Accuracy and the retrieval scores need no `scorer`."""

    name: str
    scorer: Any = None
    weights: Array | None = None  # of the rows, in the fits and in the score

    @classmethod
    def of(cls, scoring: Any, named: dict[str, Any]) -> Self:
        """What `compare` was asked for, once the estimators are known to suit it."""
        is_ranking = isinstance(scoring, str) and scoring in RANKING_SCORES
        if is_ranking or any(isinstance(model, SearchAdapter) for model in named.values()):
            raise ValueError("A search needs its corpus: pass documents.")
        if isinstance(scoring, str) and scoring in RETRIEVAL_SCORES:
            for name, model in named.items():
                if not hasattr(model, "transform"):
                    raise TypeError(f"{scoring} scores a transform, and {name} has none.")
            return cls(scoring)
        for name, model in named.items():
            if not (callable(scoring) or is_classifier(model) or is_regressor(model)):
                raise TypeError(
                    f"{name} is not a classifier or a regressor. Put a learner in "
                    'MetricKNNClassifier, or score its search with scoring="map_at_r".'
                )
        if len({is_regressor(model) for model in named.values()}) > 1:
            raise TypeError("Classifiers and regressors cannot be compared with one another.")
        if callable(scoring):
            return cls(getattr(scoring, "__name__", "score"), scoring)
        if scoring is None:
            scoring = "r2" if is_regressor(next(iter(named.values()))) else "accuracy"
        if not isinstance(scoring, str) or scoring not in get_scorer_names():
            raise ValueError(
                f"scoring must be a scorer, one of sklearn.metrics.get_scorer_names(), or one of "
                f"{', '.join(RETRIEVAL_SCORES)}; not {scoring!r}."
            )
        return cls(scoring, None if scoring == "accuracy" else get_scorer(scoring))

    def weighted(self, weights: Array, named: dict[str, Any]) -> Self:
        """With weights on the rows, unless the score or an estimator would ignore them."""
        if self.is_retrieval:
            raise ValueError(f"{self.name} cannot use sample_weight. Score predictions instead.")
        for name, model in named.items():
            if not fit_arguments(model, {"sample_weight": weights}):
                raise TypeError(f"The fit of {name} takes no sample_weight.")
        return replace(self, scorer=self.scorer or get_scorer("accuracy"), weights=weights)

    @property
    def is_accuracy(self) -> bool:
        """Whether each row is either right or wrong."""
        return self.scorer is None and self.name == "accuracy"

    @property
    def is_retrieval(self) -> bool:
        """Whether the held-out rows search one another."""
        return self.scorer is None and self.name in RETRIEVAL_SCORES

    def check_classes(self, y: Array, splits: list[Split], grouped: bool) -> None:
        """Refuse splits whose classes would fix the score whatever the estimator did."""
        if self.is_retrieval and any(len(np.unique(y[held])) < 2 for _, held in splits):
            raise ValueError("A split holds out only one class, so no search can miss. Lower cv.")
        if (
            self.name == "accuracy"
            and grouped
            and not any(np.isin(y[held], y[train]).any() for train, held in splits)
        ):
            raise ValueError(
                "These groups hold out whole classes, which no classifier can predict. "
                'Compare transformers, with scoring="map_at_r" or "precision_at_1".'
            )

    def run(self, model: Any, X: Table, y: Array, groups: Array | None, split: Split) -> Trial:
        """Fit a clone of the model to one side of a split, and score it on the other."""
        train, held = split
        by_position: Any = getattr(X, "iloc", X)
        parts: list[Any] = [
            [X[at] for at in rows] if isinstance(X, list) else by_position[rows] for rows in split
        ]
        if get_tags(model).input_tags.pairwise:  # the columns are rows too
            parts = [getattr(part, "iloc", part)[:, train] for part in parts]
        began, right = time.perf_counter(), None
        given = {}
        if groups is not None and (groups[train] != groups[train[0]]).any():
            given = fit_arguments(model, {"groups": groups[train]})
        weighing = {}
        if self.weights is not None:
            given |= fit_arguments(model, {"sample_weight": self.weights[train]})
            weighing = {"sample_weight": self.weights[held]}
        with config_context(enable_metadata_routing=False):
            fitted = clone(model).fit(parts[0], y[train], **given)
        if self.is_retrieval:
            index = index_of if (learner := innermost(fitted)) is None else learner._map_.index
            score = scores_under(index, fitted.transform(parts[1]), y[held])[self.name]
        elif self.is_accuracy:
            truth = y[held].reshape(len(held), -1)
            right = (np.reshape(fitted.predict(parts[1]), truth.shape) == truth).all(axis=1)
            score = right.mean()
        else:
            with config_context(enable_metadata_routing=False):
                score = self.scorer(fitted, parts[1], y[held], **weighing)
        return Trial(float(score), time.perf_counter() - began, right)


def make_splits(
    cv: Any, X: Table, y: Array, groups: Any, *, n_repeats: int, stratify: bool, seed: Seed
) -> list[Split]:
    """The row numbers on both sides of each split. No group is on both."""
    if not is_count(cv):
        splitters = [check_cv(cv)]
    elif groups is None:
        repeated = RepeatedStratifiedKFold if stratify else RepeatedKFold
        splitters = [repeated(n_splits=cv, n_repeats=n_repeats, random_state=seed)]
    else:
        rng = check_random_state(seed)
        splitters = [GroupKFold(cv, shuffle=True, random_state=rng)] * n_repeats
    rows, given = np.arange(y.shape[0]), () if groups is None else (groups,)
    splits = [
        (rows[train], rows[held])
        for splitter in splitters
        for train, held in splitter.split(X, y, *given)
    ]
    if not splits or not all(len(train) and len(held) for train, held in splits):
        raise ValueError("cv must give at least one split, with rows on both sides of each.")
    if given and any(np.isin(groups[held], groups[train]).any() for train, held in splits):
        raise ValueError(
            "cv puts a group on both sides of a split. Give a number of folds, or a splitter "
            "such as GroupKFold."
        )
    return splits

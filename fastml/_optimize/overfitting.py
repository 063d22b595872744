"""Warnings for the cases in which a paper's objective is known to do worse than no learning."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._data.training import TrainingSet
from fastml._runtime.notices import warn
from fastml._search.index import RowIndex, index_of, without
from fastml._select.scores import is_clear_gain
from fastml._typing import Array, Rows

_CURE = "Set early_stopping=True, which judges the fit on held-out rows."
_FEW_ROWS, _MANY_FEATURES = 10, 20
_MOST_QUERIES, _MOST_SPARSE_ROWS = 400, 5000
_VOTERS = 10


def warn_of_few_rows(learner: str, train: TrainingSet) -> None:
    """Warn if a map of these rows has the freedom to memorize them."""
    n_features, class_size = train.X.shape[1], int(np.median(np.bincount(train.codes)[train.codes]))
    if class_size <= _FEW_ROWS and n_features >= _MANY_FEATURES:
        warn(
            f"With about {class_size} rows a class and {n_features:,} features, {learner} can "
            f"memorize its rows, and do worse on new ones than no learning. {_CURE}"
        )


class Agreement(NamedTuple):
    """Whether each of some training rows has its own class for neighbour."""

    plain: Array  # its nearest row, with no learning
    plain_vote: Array  # the majority of its nearest few
    learned: Array  # its nearest row under the learned metric
    outvoted: Array  # whether over half of those few agree on another class

    @classmethod
    def of(cls, codes: Array, plain: Rows, points: Array, distance: str) -> "Agreement":
        """Measure it, unless the rows are too few to tell or too costly to search."""
        n = len(codes)
        if n <= 3 * _VOTERS or (sparse.issparse(plain) and n > _MOST_SPARSE_ROWS):
            right = np.ones(1, bool)
            return cls(right, right, right, ~right)
        queries = np.arange(0, n, 1 + n // _MOST_QUERIES)
        search = index_of(plain).query
        voters = codes[without(queries, *search(plain[queries], _VOTERS + 1))[1]]
        support = (voters[:, :, None] == voters[:, None]).sum(axis=2)
        winners = voters[np.arange(len(voters)), support.argmax(axis=1)]
        nearest = without(queries, *RowIndex(points, distance).query(points[queries], 2))[1]
        plain, vote, learned = (
            np.array([voters[:, 0], winners, codes[nearest[:, 0]]]) == codes[queries]
        )
        return cls(plain, vote, learned, ~vote & (2 * support.max(axis=1) > _VOTERS))

    @property
    def still_overlaps(self) -> bool:
        """Whether the classes overlap, and the fit could not mend even half of that."""
        before, after = 1 - self.plain.mean(), 1 - self.learned.mean()
        return bool(after > max(0.04, before / 2))

    @property
    def _has_fitted_noise(self) -> bool:
        # A wrong label sits alone among agreeing rows, so it misleads the nearest but no vote.
        is_noisy = self.outvoted.mean() > 0.15 and _leads(self.plain_vote, self.plain, by=0.1)
        return is_noisy and not _leads(self.plain_vote, self.learned, by=0.03)

    def warn_of_harm(self, learner: str) -> None:
        """Warn if the learned points have collapsed, or have fitted noisy labels."""
        if _leads(self.plain, self.learned, by=0.02):  # though training rows flatter a fit
            warn(
                f"Under {learner}'s metric, {self.learned.mean():.0%} of the training rows are "
                f"nearest to their own class, against {self.plain.mean():.0%} with no learning. "
                f"{_CURE}"
            )
        elif self._has_fitted_noise:
            warn(
                f"{self.outvoted.mean():.0%} of the labels disagree with their neighbours', "
                f"as noisy ones do, and {learner} has fitted them. {_CURE}"
            )


def _leads(first: Array, second: Array, by: float) -> bool:
    """Whether the first is clearly right more often, by this share."""
    return is_clear_gain(first.astype(float) - second - by, np.ones(len(first)))

"""Signs, on a fit's own rows, that it may serve new ones worse than no learning does.

They cost two small searches. A sign proves nothing: it only calls for a trial on held-out rows.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from fastml._numerics.search.index import Index, RowIndex, index_of, without
from fastml._tasks.selection import is_clear_gain
from fastml._typing import Array, Rows

_VOTERS, _QUERIES = 7, 400
_FEWEST_ROWS, _MOST_SPARSE_ROWS = 31, 5000
_ROWS_FOR_EACH_QUERY, _MOST_ROUNDS = 30, 5  # many rows can afford several rounds of queries
_SMALL_CLASS, _WIDE, _ROWS_FOR_EACH_FEATURE = 10, 20, 8
# Parameters for each row, from which a fit can follow noise, flatter nearest rows, and even votes.
_LITTLE_FREEDOM, _SOME_FREEDOM, _MUCH_FREEDOM = 0.01, 0.15, 0.5
_SLIGHT, _LARGE = 0.02, 0.1  # shares of the rows


def is_wide(n_rows: int, n_features: int) -> bool:
    """Whether a linear function of the features can follow much of the rows' noise."""
    return n_rows < _ROWS_FOR_EACH_FEATURE * n_features


def can_memorize(codes: Array, n_features: int) -> bool:
    """Whether the rows are so few that a fit's success on them would say nothing."""
    n, class_size = len(codes), np.median(np.bincount(codes)[codes])
    has_room = is_wide(n, n_features) or 4 * class_size < n_features
    return bool(
        (n_features >= _WIDE and has_room) or (class_size <= _SMALL_CLASS and n >= 2 * _FEWEST_ROWS)
    )


def leads(first: Array, second: Array, by: float = 0.0) -> bool:
    """Whether the first is clearly the greater on average, by this much."""
    return is_clear_gain(first - second - by, np.ones(len(first)))


class Votes(NamedTuple):
    """For each of some rows, what the few others near it say of its class."""

    nearest: Array  # 1 if the nearest is right, and else 0
    majority: Array  # the same, for their commonest class
    share: Array  # of those that are right

    @classmethod
    def of(
        cls, codes: Array, points: Rows, queries: Array, index: Callable[[Rows], Index] = index_of
    ) -> Self:
        """Search for some of the points among them all."""
        if not len(queries):
            return cls(*np.ones((3, 1)))
        voters = codes[without(queries, *index(points).query(points[queries], _VOTERS + 1))[1]]
        support = (voters[:, :, None] == voters[:, None]).sum(axis=2)
        right = (voters == codes[queries, None]).astype(float)
        majority = right[np.arange(len(right)), support.argmax(axis=1)]
        return cls(right[:, 0], majority, right.mean(axis=1))


def spaced_queries(X: Rows) -> Array:
    """A few hundred row numbers; none if the rows are too few to tell or too costly to search."""
    n = X.shape[0]
    is_unfit = n < _FEWEST_ROWS or (sparse.issparse(X) and n > _MOST_SPARSE_ROWS)
    return np.arange(0, 0 if is_unfit else n, 1 + n // _QUERIES)


class Agreement(NamedTuple):
    """Some training rows' votes, with no learning and under a learned metric."""

    plain: Votes
    learned: Votes
    n_rounds: int = 1

    @classmethod
    def of(cls, codes: Array, plain: Rows, points: Array, distance: str) -> Self:
        """Measure it, from all the rows' plain and learned points."""
        n_rounds = int(np.clip(len(codes) // (_ROWS_FOR_EACH_QUERY * _QUERIES), 1, _MOST_ROUNDS))
        queries = (spaced_queries(plain)[:, None] + np.arange(n_rounds)).ravel() % len(codes)
        learned = Votes.of(codes, points, queries, partial(RowIndex, distance=distance))
        return cls(Votes.of(codes, plain, queries), learned, n_rounds)

    @property
    def still_overlaps(self) -> bool:
        """Whether the classes overlap, and the fit could not mend even half of that."""
        before, after = (1 - each.nearest[:: self.n_rounds].mean() for each in self[:2])
        return bool(after > max(0.04, before / 2))

    @property
    def shows_twins(self) -> bool:
        """A few near copies of each row make the nearest right, though the vote is often wrong."""
        nearest, majority = (1 - each.mean() for each in self.plain[:2])
        return bool(majority > 2 * _SLIGHT and 4 * nearest < majority)

    @property
    def is_blind(self) -> bool:
        """Whether the nearest row is all but always right, as many near copies would make it."""
        return bool(1 - self.plain.nearest.mean() < _SLIGHT / 4)

    def is_noisy(self, by: float = _LARGE) -> bool:
        """A wrong label sits alone among agreeing rows, so it misleads the nearest but no vote."""
        return leads(self.plain.majority, self.plain.nearest, by)

    @property
    def _has_errors(self) -> bool:
        return bool(1 - self.plain.majority.mean() > _SLIGHT)

    def _has_gained(self, by: float = 0.0) -> bool:
        return leads(self.learned.majority, self.plain.majority, by)

    def is_too_coarse(self, freedom: float) -> bool:
        """Whether the plain errors are no noise, and a fit with little freedom has left them."""
        has_gained = self._has_gained(_SLIGHT / 2)
        return (
            freedom < _SOME_FREEDOM
            and self._has_errors
            and not (self.is_noisy(_SLIGHT) or has_gained)
        )

    def is_suspect(self, freedom: float, is_rigid: bool) -> bool:
        """Whether a fit with so many parameters for each row needs a trial.

        A rigid map is a linear one of many rows for each feature. It can move a row past a
        neighbour or two by memory, but cannot halve the errors among all of the nearest.
        """
        plain, learned = self[:2]
        if is_rigid and leads(2 * learned.share - 1, plain.share):
            return False
        if any(leads(*pair, by=_SLIGHT / 4) for pair in zip(plain, learned, strict=True)):
            return True  # it loses, though its own rows flatter it
        if freedom >= _LITTLE_FREEDOM and self.is_noisy() and not self._has_gained(_SLIGHT):
            return True
        if freedom < _SOME_FREEDOM or not self._has_errors:
            return False
        # A better metric helps the vote too. Memory helps the nearest row alone.
        gains = learned.nearest - plain.nearest, learned.majority - plain.majority
        if leads(gains[0], 2 * gains[1], by=_SLIGHT):
            return True
        has_fitted_noise = self.is_noisy(_SLIGHT) and not leads(
            plain.majority, learned.nearest, by=_SLIGHT
        )
        return freedom >= _MUCH_FREEDOM and (has_fitted_noise or not self._has_gained())

"""What every kind of supervision can do."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

from fastml._numerics.search.index import Index, index_of
from fastml._tasks.scores import Scores
from fastml._tasks.splits import Split
from fastml._typing import Array, Rows


class Placement(NamedTuple):
    """All rows' points, under a metric that was fitted without what the split holds out."""

    split: Split
    points: Rows
    queries: Array | None = None  # the held rows' points as new rows, where those differ
    indexer: Callable[[Rows], Index] = index_of


class Task:
    """What is known of some rows. Its splits divide its items, which are rows or pairs."""

    target: ClassVar[str]  # what a user calls it
    measure: ClassVar[str]  # what a user judges a metric by
    confidence: ClassVar[float | None] = None  # that a learned metric must reach, for `select`

    def __len__(self) -> int:
        """The items."""
        raise NotImplementedError

    def splits(self, seed: int, n_folds: int = 4, enough: int = 500) -> list[Split]:
        """As few of `n_folds` as hold out `enough` items; none if nothing can be spared."""
        raise NotImplementedError

    def pooled(self, splits: list[Split]) -> list[Split]:
        """As few splits as can judge the same items, under a metric that has seen no target."""
        return splits

    def subset(self, items: Array) -> tuple[Array, Self]:
        """The rows of some items, and what is known of those rows."""
        raise NotImplementedError

    def score(self, placements: Sequence[Placement]) -> Scores:
        """How well a metric serves the held-out items, in their rising order."""
        raise NotImplementedError

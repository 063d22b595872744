"""What every kind of supervision can do, and the score of a fit on what it did not see."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from fastml._numerics.search.index import Index, index_of
from fastml._tasks.selection import Scores
from fastml._tasks.splits import Split
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Rows

if TYPE_CHECKING:
    from fastml._tasks.classes import Classes
    from fastml._tasks.targets import Targets


class Placement(NamedTuple):
    """All rows' points, under a metric that was fitted without what the split holds out."""

    split: Split
    points: Rows
    queries: Array | None = None  # the held rows' points as new rows, where those differ
    indexer: Callable[[Rows], Index] = index_of
    predictions: Array | None = None  # of the held rows' targets, if the fit makes its own


class Task:
    """What is known of some rows. Its splits divide its items, which are rows, pairs or queries.

    A new kind of supervision implements `__len__`, `splits` and `score`, and `subset` if the
    default is to learn from it. A method asks it for the `known_targets`, `known_classes` or
    `known_pairs` to learn from, never for its type.
    """

    target: ClassVar[str]  # what a user calls it
    measure: ClassVar[str]  # what a user judges a metric by
    item: ClassVar[str] = "row"
    held_out_as: ClassVar[str] = ""  # in a summary, after the number of held-out items
    is_search: ClassVar[bool] = False  # whether a ranking is judged, and not a prediction
    needs_lengths: ClassVar[bool] = False  # whether points must not be scaled to length 1
    # For `select`: what a learned metric must reach, and whether the best of those then wins.
    confidence: ClassVar[float | None] = None
    equally_safe: ClassVar[bool] = False

    def __len__(self) -> int:
        """The items."""
        raise NotImplementedError

    def splits(self, seed: int, n_folds: int = 4, enough: int = 500) -> list[Split]:
        """As few of `n_folds` as hold out `enough` items; none if nothing can be spared."""
        raise NotImplementedError

    def subset(self, items: Array) -> tuple[Array, Self]:
        """The rows of some items, and what is known of those rows."""
        raise NotImplementedError

    def score(self, placements: Sequence[Placement]) -> Scores:
        """How well a metric serves the held-out items. Their order depends on the splits alone."""
        raise NotImplementedError

    @property
    def known_targets(self) -> "Targets | None":
        """The rows' targets, if the task is to predict them."""
        return None

    @property
    def known_classes(self) -> "Classes | None":
        """The rows' classes, if each has one."""
        return None

    @property
    def known_pairs(self) -> Pairs | None:
        """The pairs of rows that are known to match or not."""
        return None

    @property
    def unjudged_share(self) -> float:
        """The share of the items that no split can hold out."""
        return 0.0

    @property
    def lone_share_of_classes(self) -> float:
        """The share of the classes that no split can hold out."""
        return 0.0

    def describe(self) -> str:
        """What is known, for a summary."""
        return f"{len(self):,} {self.target}"

    def generalizing_to(self, generalize: str) -> "Task":
        """The task whose splits hold out "rows" or whole "classes", where it has the choice."""
        return self

    def judged_on(self, X: Rows, other_scalings: Iterable[Rows] = ()) -> "Task":
        """The task by which to choose a metric of these rows."""
        return self

    def shared_splits(self, seed: int, n_folds: int, most_all_held: int) -> list[Split]:
        """Splits that hold out the same items for any `n_folds`, so that their scores pair up.

        A task may hold out every item in turn, if it has at most `most_all_held`.
        """
        return self.splits(seed)

    def pooled(self, splits: list[Split]) -> list[Split]:
        """As few splits as can judge the same items, under a metric that has seen no target."""
        return splits


def cross_score(
    fit: Callable[..., Placement], task: Task, splits: Sequence[Split], *per_split: Iterable[Any]
) -> Scores:
    """The scores of the held-out items, each under the `fit(split)` that did not see it.

    As with `map`, `fit` also gets its split's entry of each of `per_split`: say, a map that a
    path of warm starts has fitted already. `select` takes the result as a candidate's score.
    """
    return task.score([fit(*each) for each in zip(splits, *per_split, strict=True)])

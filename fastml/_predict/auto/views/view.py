"""A kind of view, and its fits to one side of each split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from fastml._model.maps.chained import IdentityMap
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.sparse import FoldedMap
from fastml._numerics.axes import leading_axes
from fastml._tasks.splits import Split
from fastml._typing import Rows

T = TypeVar("T")
# Each variant by its name. One is only made when it is wanted.
Variants: TypeAlias = dict[str, Callable[[], Map]]

PLAIN = "plain"
MOST_ALL_HELD = 1500  # up to here, every row is held out in turn
# The plain metric's points of sparse rows are dense: 32 MB in float32, within these widths.
_FOLDED_CELLS, _FEWEST_FOLDED, _MOST_FOLDED = 2**23, 512, 4096


@dataclass
class ViewProblem:
    """Encoded rows, and what is known of them."""

    X: Rows
    task: Any
    seed: int
    whole: "ViewProblem | None" = None  # of which it is one side
    _shared: dict[Any, Any] = field(default_factory=dict)
    knee: float | None = None  # at which the encoder bent the columns
    levelled: Sequence[int] = ()  # columns that a line must not follow beyond their range

    def shared(self, measure: Callable[["ViewProblem"], T]) -> T:
        """What a function finds of it, found once for all who ask."""
        if measure not in self._shared:
            self._shared[measure] = measure(self)
        return self._shared[measure]

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are CSR."""
        return sparse.issparse(self.X)

    def splits(self, n_folds: int = 4) -> list[Split]:
        """The task's. Any number of folds holds out the same items."""
        if n_folds not in self._shared:
            self._shared[n_folds] = self.task.shared_splits(self.seed, n_folds, MOST_ALL_HELD)
        return self._shared[n_folds]

    def side(self, split: Split) -> "ViewProblem":
        """What a fit may see."""
        rows, task = self.task.subset(split.fitted)
        shared = self._shared.setdefault(split.fitted.tobytes(), {})
        return ViewProblem(self.X[rows], task, self.seed, self, shared)


@dataclass(eq=False)
class View:
    """For each split a map that did not see its held rows, and a way to the map of all rows."""

    name: str
    splits: list[Split]
    out_of_fold: list[Map]
    fit_all: Callable[[], Map]
    suits_kernel: bool = False

    @cached_property
    def final(self) -> Map:
        """The map to keep."""
        return self.fit_all().storable()


class ViewLearner(NamedTuple):
    """A way to learn views."""

    learn: Callable[[ViewProblem], Variants]
    suits: Callable[[ViewProblem], bool]
    # Whether its views are linear maps for a kernel. It then learns on halves, and averages them.
    projects: bool = False
    # For a problem on which it is slow, a quick form of it that tells whether to go on.
    sketch: Callable[[ViewProblem], "ViewLearner | None"] = lambda problem: None

    def views(self, problem: ViewProblem) -> Iterator[View]:
        """The variants that every split gives."""
        splits = problem.splits(2 if self.projects else 4)
        sides = [self.learn(problem.side(split)) for split in splits]
        for name in [name for name in sides[0] if all(name in side for side in sides)]:
            out_of_fold = [side[name]() for side in sides]

            def fit_all(name: str = name, out_of_fold: list[Map] = out_of_fold) -> Map:
                if problem.task.known_targets is not None and len(out_of_fold) == 1:
                    return out_of_fold[0]  # it lacks few rows, and the vote is fitted under it
                return _averaged(out_of_fold) if self.projects else self.learn(problem)[name]()

            yield View(name, splits, out_of_fold, fit_all, self.projects)


def _averaged(maps: list[Any]) -> LinearMap:
    """The map whose squared distances are the sums of these maps', each taken to one size."""
    stacked = np.vstack([each.components / np.linalg.norm(each.components) for each in maps])
    axes, squares = leading_axes(stacked, len(stacked))
    return LinearMap((axes * np.sqrt(squares)).T)


def plain_view(problem: ViewProblem) -> View:
    """No learning. Of sparse rows, the commonest columns keep outputs of their own."""
    n, d = problem.X.shape
    plain: Map = IdentityMap(d)
    if problem.is_sparse:
        if (pairs := problem.task.known_pairs) is not None:  # distractors must not narrow it
            n = len(np.unique(pairs.indices))
        width = int(np.clip(_FOLDED_CELLS // n, _FEWEST_FOLDED, _MOST_FOLDED))
        counts, rng = np.bincount(problem.X.indices, minlength=d), np.random.default_rng(0)
        ranks, own = np.argsort(np.argsort(-counts, kind="stable")), width // 4
        outputs = np.where(ranks < width, ranks, own + rng.permutation(d) % (width - own))
        plain = FoldedMap(outputs.astype(np.int64), rng.choice([-1.0, 1.0], d))
    splits = problem.task.pooled(problem.splits())
    return View(PLAIN, splits, [plain] * len(splits), lambda: plain)

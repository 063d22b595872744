"""Supervision by pairs, triplets and quadruplets of row numbers, and drawing them from labels."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.memory import require_memory
from fastml._numerics.checks import without_tensors
from fastml._typing import Array, Rows

MAX_TUPLES = 10**9  # each has up to two edges, whose numbers are 32-bit
_BYTES_A_MEMBER = 24  # a tuple's row number, its renumbered copy, and an edge's end


def require_room(count: int, size: int, advice: str = "Take a sample of them.") -> None:
    """Refuse more tuples of `size` rows than a fit can number, or hold in memory."""
    if count > MAX_TUPLES:
        raise ValueError(f"A fit takes at most {MAX_TUPLES:,} tuples, not {count:,}. {advice}")
    require_memory(_BYTES_A_MEMBER * size * count, f"A fit to {count:,} tuples", advice)


def _numbers(values: ArrayLike) -> Array:
    array = np.asarray(without_tensors(values))
    # A frame of pandas' nullable numbers comes as objects.
    return np.array(array.tolist()) if array.dtype == object else array


def _frozen(values: Array, dtype: type) -> Array:
    copy: Array = np.array(values, dtype, order="C")
    copy.flags.writeable = False
    return copy


def _checked_indices(name: str, values: ArrayLike, size: int) -> Array:
    indices = _numbers(values)
    if indices.ndim != 2 or indices.shape[1] != size or not len(indices):
        raise ValueError(
            f"{name} takes row numbers of X, in shape (m, {size}) with m at least 1; "
            f"the shape of indices is {indices.shape}."
        )
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{name} takes row numbers of X, which are integers, not {indices.dtype}.")
    require_room(*indices.shape)
    frozen = _frozen(indices, np.int64)
    if frozen.min() < 0:
        at, member = np.argwhere(frozen < 0)[0]
        raise ValueError(
            f"{name} names row {indices[at, member]} (see indices[{at}]), but rows count from 0."
        )
    return frozen


def _checked_weights(values: ArrayLike | None, count: int) -> Array:
    weights = np.ones(count) if values is None else _numbers(values)
    if weights.shape != (count,):
        raise ValueError(f"weights must have shape ({count},), not {weights.shape}.")
    if weights.dtype.kind not in "fiub":
        raise TypeError(f"weights must hold real numbers, not {weights.dtype}.")
    if len(faults := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(f"weights must be finite and non-negative (see weights[{faults[0]}]).")
    if not weights.any():
        raise ValueError("weights must not all be zero.")
    return _frozen(weights, np.float64)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Tuples:
    """Weighted tuples of row numbers. The arrays are read-only copies."""

    size: ClassVar[int]
    indices: Array
    weights: Array

    def __init__(self, indices: ArrayLike, weights: ArrayLike | None = None) -> None:
        object.__setattr__(
            self, "indices", _checked_indices(type(self).__name__, indices, self.size)
        )
        object.__setattr__(self, "weights", _checked_weights(weights, len(self)))

    def _arrays(self) -> tuple[Array, ...]:
        """The constructor's arguments."""
        return self.indices, self.weights

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"<{len(self)} {type(self).__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arrays()

    def subset(self, which: Array | slice) -> Self:
        """The tuples that a mask, a slice or an array of positions picks."""
        return type(self)(*(array[which] for array in self._arrays()))

    def check_rows(self, n_rows: int) -> None:
        """Raise ValueError unless every index is a row of an X with `n_rows` rows."""
        if self.indices.max() >= n_rows:
            at, member = np.argwhere(self.indices >= n_rows)[0]
            raise ValueError(
                f"{type(self).__name__} names row {self.indices[at, member]} (see indices[{at}]), "
                f"but X has {n_rows} rows."
            )


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Pairs(Tuples):
    """Pairs of rows that match or do not, to pass to `fit` in place of y.

    Parameters
    ----------
    indices : array-like of int, shape (m, 2)
        Row numbers of X, counted from 0.
    similar : array-like of shape (m,)
        True or 1 where the two rows match; False, 0 or -1 where they do not.
    weights : array-like of shape (m,), optional
        Non-negative. A weight of 2 counts as listing the pair twice. The default is 1.

    Examples
    --------
    >>> from fastml import Pairs
    >>> Pairs([[0, 1], [0, 2]], similar=[1, -1]).similar
    array([ True, False])
    """

    size: ClassVar[int] = 2
    similar: Array

    def __init__(
        self, indices: ArrayLike, similar: ArrayLike, weights: ArrayLike | None = None
    ) -> None:
        super().__init__(indices, weights)
        flags = np.asarray(similar)
        if flags.shape != (len(self),):
            raise ValueError(f"similar must have shape ({len(self)},), not {flags.shape}.")
        if flags.dtype.kind not in "fiubO" or not set(flags.tolist()) <= {1, 0, -1}:
            raise ValueError("similar must hold True or 1 for a match, and else False, 0 or -1.")
        if (flags == 0).any() and (flags == -1).any():
            raise ValueError("similar holds both 0 and -1: use one of them for 'no match'.")
        object.__setattr__(self, "similar", _frozen(flags == 1, bool))

    def _arrays(self) -> tuple[Array, ...]:
        return self.indices, self.similar, self.weights


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Triplets(Tuples):
    """Triplets in which the first row is nearer to the second than to the third.

    Parameters
    ----------
    indices : array-like of int, shape (m, 3)
        Row numbers of X, counted from 0.
    weights : array-like of shape (m,), optional
        Non-negative. A weight of 2 counts as listing the triplet twice. The default is 1.

    Examples
    --------
    >>> from fastml import Triplets
    >>> len(Triplets([[0, 1, 2], [3, 4, 0]]))
    2
    """

    size: ClassVar[int] = 3


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Quadruplets(Tuples):
    """Quadruplets in which the first two rows are nearer to each other than the last two.

    Parameters
    ----------
    indices : array-like of int, shape (m, 4)
        Row numbers of X, counted from 0.
    weights : array-like of shape (m,), optional
        Non-negative. A weight of 2 counts as listing the quadruplet twice. The default is 1.

    Examples
    --------
    >>> from fastml import Quadruplets
    >>> Quadruplets([[0, 1, 2, 3]], weights=[0.5]).weights
    array([0.5])
    """

    size: ClassVar[int] = 4


for _public in (Pairs, Triplets, Quadruplets):
    _public.__module__ = "fastml"  # the path that pickles name

AnyTuples = TypeVar("AnyTuples", bound=Tuples)


def on_named_rows(X: Rows, tuples: AnyTuples) -> tuple[Rows, AnyTuples]:
    """The rows that tuples of some weight name, and those tuples, renumbered to suit."""
    if not tuples.weights.all():
        tuples = tuples.subset(tuples.weights > 0)
    named = np.bincount(tuples.indices.ravel(), minlength=X.shape[0]) > 0
    if named.all():
        return X, tuples
    renumbered = (np.cumsum(named) - 1)[tuples.indices]
    return X[np.flatnonzero(named)], type(tuples)(renumbered, *tuples._arrays()[1:])


def draw_partners(codes: Array, count: int, *, same: bool, rng: np.random.RandomState) -> Array:
    """Distinct pairs of rows, (count, 2), drawn evenly from those of one class or of two.

    If there are no more than `count` such pairs, all are returned.
    """
    order = np.argsort(codes, kind="stable")
    class_end = np.searchsorted(codes[order], codes[order], side="right")
    # In class order, a row's later partners are a range, so the pairs can be numbered.
    first = np.arange(1, len(codes) + 1) if same else class_end
    n_partners = (class_end if same else len(codes)) - first
    ends = np.cumsum(n_partners, dtype=np.int64)
    total = int(n_partners.sum(dtype=np.int64))
    require_room(min(count, total), 2, "Lower n_constraints.")
    # A Generator draws without replacement in memory that follows the count, not the total.
    generator = np.random.default_rng(rng.randint(2**31 - 1))
    numbers = generator.choice(total, min(count, total), replace=False)
    row = np.searchsorted(ends, numbers, side="right")
    partner = first[row] + numbers - (ends[row] - n_partners[row])
    return np.column_stack([order[row], order[partner]])


def _draw_both_kinds(codes: Array, count: int, rng: np.random.RandomState) -> tuple[Array, Array]:
    near = draw_partners(codes, count, same=True, rng=rng)
    far = draw_partners(codes, count, same=False, rng=rng)
    if not len(near):
        raise ValueError("No class has two rows, so no two rows are known to match.")
    if not len(far):
        raise ValueError("y has one class, so no two rows are known to differ.")
    return near, far


def draw_pairs(codes: Array, count: int, rng: np.random.RandomState) -> Pairs:
    """Up to `count` random pairs within classes, then as many between them."""
    near, far = _draw_both_kinds(codes, count, rng)
    return Pairs(np.vstack([near, far]), np.arange(len(near) + len(far)) < len(near))


def draw_quadruplets(codes: Array, count: int, rng: np.random.RandomState) -> Quadruplets:
    """Up to `count` random pairs within classes, each set against a pair between them."""
    near, far = _draw_both_kinds(codes, count, rng)
    shape = (max(len(near), len(far)), 2)
    return Quadruplets(np.hstack([np.resize(near, shape), np.resize(far, shape)]))


def neighbor_triplets(targets: Array, impostors: Array) -> Triplets:
    """Each row with each of its targets and each of its impostors; -1 marks a gap in either."""
    require_room(targets.size * impostors.shape[1], 3, "Lower n_neighbors or n_impostors.")
    row, target, impostor = np.nonzero((targets[:, :, None] >= 0) & (impostors[:, None, :] >= 0))
    if not len(row):
        raise ValueError("Triplets need two rows of one class, and a row of another.")
    return Triplets(np.column_stack([row, targets[row, target], impostors[row, impostor]]))


def as_quadruplets(tuples: Tuples, rng: np.random.RandomState) -> Quadruplets:
    """Any tuples, as comparisons. Each pair is set against a random one of the other kind."""
    if not isinstance(tuples, Pairs):
        members = [0, 1, 0, 2] if tuples.size == 3 else [0, 1, 2, 3]
        return Quadruplets(tuples.indices[:, members], tuples.weights)
    kinds = [
        np.flatnonzero(kind & (tuples.weights > 0)) for kind in (tuples.similar, ~tuples.similar)
    ]
    if not all(map(len, kinds)):
        raise ValueError("To compare pairs, some must match and some must not.")
    near, far = (np.resize(rng.permutation(kind), max(map(len, kinds))) for kind in kinds)
    weights = tuples.weights[near] * tuples.weights[far]
    return Quadruplets(np.hstack([tuples.indices[near], tuples.indices[far]]), weights)


def number_rows(formed: Array) -> tuple[Array, Array]:
    """The distinct rows of a float array (..., d), and each one's number among them (...)."""
    rows = np.add(formed.reshape(-1, formed.shape[-1]), 0, order="C")  # -0.0 becomes 0.0
    order = np.argsort(rows.view(np.dtype((np.void, rows[0].nbytes))).ravel())  # by their bytes
    rows, numbers = rows[order], np.empty_like(order)
    first = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    numbers[order] = np.cumsum(first) - 1
    return rows[first], numbers.reshape(formed.shape[:-1])

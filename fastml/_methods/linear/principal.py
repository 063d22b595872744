"""Rows along their principal axes, in which the identity is still the plain metric."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces, require_memory
from fastml._model.maps.cosine import CosineMap, to_unit_length
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._numerics.axes import all_axes, leading_axes
from fastml._numerics.basis import Basis
from fastml._numerics.products import embed
from fastml._numerics.scaling import (
    column_moments,
    dense,
    power_of_two,
    scale_columns,
    squared_norms,
    with_canonical_signs,
)
from fastml._numerics.scatter import leading
from fastml._typing import Array, Rows

# Columns that get a square map, whose axes cost the cube of their number.
_WIDEST_DENSE, _WIDEST_SPARSE = 4096, 1024
_LONGEST_SPAN = 2048  # wider rows are learned in their span, if they are this few
_WIDE_OUTPUTS = 256  # or else with this many outputs, unless the user says
_MOST_FOR_AXES = 20_000  # rows: five for each column of the widest square map


def thinned(X: Rows, most: int) -> Rows:
    """A copy of evenly spaced rows."""
    return X[np.arange(0, X.shape[0], -(-X.shape[0] // most))]


def typical_length(centred: Array) -> float:
    """A length that a few far rows do not change."""
    sizes = squared_norms(centred)
    return float(np.sqrt(np.median(sizes) or sizes.mean() or 1))


def is_narrow(X: Rows) -> bool:
    """Whether a square map of these columns is affordable."""
    return X.shape[1] <= (_WIDEST_SPARSE if sparse.issparse(X) else _WIDEST_DENSE)


def has_equal_lengths(X: Rows) -> bool:
    """Whether the rows were scaled to one length, as embeddings and TF-IDF usually are."""
    sample = thinned(X, 1000).astype(np.float64)
    sample /= abs(sample).max() or 1
    low, high = np.sqrt(np.quantile(squared_norms(sample), [0.05, 0.95]))
    # Beside the rows' spread, since a large offset makes any lengths look alike.
    return bool(high - low < 0.02 * np.linalg.norm(column_moments(sample)[1]))


@dataclass(kw_only=True)
class Principal(Basis):
    """A basis in which a typical row has length 1.

    A map A of them starts from `origin`, which keeps the leading ones. Rows that are both many
    and wide, and those of a stream, keep their own columns: `axes` is None, and `origin` has them.
    """

    origin: Array
    square: bool = False  # whether a map keeps, unchanged, what lies outside the axes

    @classmethod
    def of(
        cls,
        X: Rows,
        n_components: int | None,
        *,
        standardize: bool = False,
        stream: bool = False,
        most_axes: int = _LONGEST_SPAN,
    ) -> Self:
        """Find the axes, for a map with `n_components` outputs or else as many as can be had.

        `most_axes` bounds those of rows that are too wide for a square map.
        """
        n, d = X.shape
        if n_components is not None and n_components > d:
            raise ValueError(
                f"n_components={n_components} is more than the {d} features. Lower it."
            )
        narrow = is_narrow(X)
        rotated = not stream and (narrow or n <= min(most_axes, _LONGEST_SPAN))
        rank = min(n, d)
        wide_outputs = min(rank, most_axes, _WIDE_OUTPUTS)
        k = n_components or (rank if rotated else d if narrow else wide_outputs)
        width = rank if rotated else k
        require_memory(
            8 * width * (2 * n + 6 * d),
            f"A metric of rank {width:,} on {n:,} rows and {d:,} features",
            "Lower n_components, or reduce the features first.",
        )
        sample = thinned(X, _MOST_FOR_AXES).astype(np.float64)
        mean, spread = column_moments(sample)
        unit = np.maximum(spread, 1e-300) if standardize else power_of_two(spread.max())
        factors = (spread > 1e-300 if standardize else np.ones(d)) / unit
        if narrow or not sparse.issparse(X):
            scaled = (dense(sample) - mean) * factors
            typical = typical_length(scaled)
        else:
            scaled = scale_columns(sample, factors)
            typical = float(np.linalg.norm(spread * factors) or 1)
        factors /= typical
        if narrow and stream and n_components is None:
            return cls(mean, factors, origin=np.eye(d))
        if narrow and (stream or n > d):
            axes = all_axes(scaled)[0]
        elif rotated:
            axes = Basis.of_span(scaled, np.zeros(d), np.ones(d)).axes @ np.eye(n)
        else:
            axes = leading_axes(scaled, k)[0]
        axes = with_canonical_signs(axes)
        if not rotated:
            return cls(mean, factors, origin=leading(axes, k))
        square = narrow and n_components is None
        return cls(mean, factors, np.ascontiguousarray(axes), origin=np.eye(rank, k), square=square)

    @property
    def compression(self) -> int:
        """Dense coordinates for each output.

        A map of unit rows can leave the origin altogether for a penalty of 1 on each output, so
        one with few outputs needs this many times the penalty.
        """
        rank, n_outputs = self.origin.shape
        return max(1, rank // n_outputs) if rank <= _WIDEST_DENSE else 1

    def coordinates(self, X: Rows, dtype: Any = np.float32) -> tuple[Rows, Array | None]:
        """The coordinates of some rows and, if those are still sparse, what to take off them."""
        axes = None if self.axes is None else self.axes.astype(dtype)
        if sparse.issparse(X) and not is_narrow(X):
            scaled = scale_columns(X, self.factors).astype(dtype)
            offset = (self.mean * self.factors).astype(dtype)
            return (scaled, offset) if axes is None else (embed(scaled, axes) - offset @ axes, None)
        values = np.empty((X.shape[0], len(self.origin)), dtype)
        for piece in pieces(*X.shape):
            scaled = ((dense(X[piece]) - self.mean) * self.factors).astype(dtype)
            values[piece] = scaled if axes is None else embed(scaled, axes)
        return values, None

    def to_map(self, A: Array, normalize: bool) -> LinearMap:
        """The map of raw rows that A is of these coordinates."""
        A = A.astype(np.float64)
        if self.axes is not None and self.square:
            turned = embed(embed(self.axes, A - self.origin), np.ascontiguousarray(self.axes.T))
            L = np.ascontiguousarray((turned + np.eye(len(turned))).T * self.factors)
        else:
            L = self.to_components(A)
        return CosineMap(L, L @ self.mean) if normalize else LinearMap(L)

    def to_trial_map(self, A: Array, normalize: bool) -> Map:
        """A map with the same distances, which is cheaper to make but cannot be stored."""
        few_axes = self.square and 2 * len(A) < len(self.mean)
        return TurnedMap(self, A, normalize) if few_axes else self.to_map(A, normalize)

    def from_components(self, L: Array) -> Array:
        A = super().from_components(L)
        return np.ascontiguousarray(A @ self.axes) if self.square else A

    def for_plain_metric(self, normalize: bool) -> Self:
        """A frame whose origin is the plain metric: the cosine is about 0, not about the mean."""
        return replace(self, mean=np.zeros_like(self.mean)) if normalize else self


@dataclass(eq=False)
class TurnedMap(Map):
    """A square map that changes only a few axes, without its matrix."""

    frame: Principal
    A: Array
    normalize: bool

    @property
    def n_outputs(self) -> int:
        return len(self.frame.mean)

    def storable(self) -> Map:
        return self.frame.to_map(self.A, self.normalize)

    def transform(self, X: Rows) -> Array:
        frame, axes = self.frame, np.ascontiguousarray(self.frame.axes)
        Z = (dense(X) - frame.mean) * frame.factors
        Z += embed(embed(Z, axes), (self.A - frame.origin) @ axes.T)
        if self.normalize:
            to_unit_length(Z)
        return Z.astype(X.dtype)

"""The coordinates in which an adapter is learned, and the maps that its variables stand for."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastml._methods.linear.principal import has_equal_lengths, typical_length
from fastml._model.maps.chained import IdentityMap
from fastml._model.maps.cosine import CosineMap, to_unit_length
from fastml._model.maps.linear import LinearMap
from fastml._numerics.axes import all_axes, leading_axes
from fastml._numerics.checks import magnitude
from fastml._numerics.products import embed
from fastml._numerics.scaling import column_medians, power_of_two, squared_norms
from fastml._numerics.scatter import leading
from fastml._typing import Array

_MOST_AXES = 1024  # of wider vectors, the rest are left as they are
_LONGEST = 4.0  # times a typical document; a longer one is learned from as if it were so long


def directions(X: Array) -> Array:
    """The rows at length 1, in float32."""
    to_unit_length(Z := X.copy())
    return Z.astype(np.float32, copy=False)


def _in_units(X: Array, unit: float) -> Array:
    with np.errstate(over="ignore"):
        return (X / unit).clip(-1e9, 1e9).astype(np.float32)


def _cosine(columns: Array) -> CosineMap:
    """The map of x to the direction of x @ columns."""
    return CosineMap(np.ascontiguousarray(columns.T), np.zeros(columns.shape[1], columns.dtype))


class Maps(NamedTuple):
    """What an adapter does to queries and to documents."""

    queries: CosineMap
    documents: LinearMap | IdentityMap

    @classmethod
    def plain(cls, width: int) -> "Maps":
        """The ranking by the inner product of the vectors as they came."""
        return cls(_cosine(np.eye(width, dtype=np.float32)), IdentityMap(width))

    def narrowed(self, queries: Array, documents: Array, k: int) -> "Maps":
        """Both sides along the k axes that hold the most of these rows' points."""
        indexed = self.documents.transform(documents)
        points = np.vstack([self.queries.transform(queries), directions(indexed)])
        axes = leading(leading_axes(points, k)[0], k).astype(np.float32)
        asking = _cosine(embed(self.queries.components.T.copy(), axes))
        if isinstance(self.documents, LinearMap):
            return Maps(asking, _cosine(embed(self.documents.components.T.copy(), axes)))
        return Maps(
            asking, _cosine(axes) if has_equal_lengths(indexed) else LinearMap(axes.T.copy())
        )


def _centring(rows: Array) -> Array:
    """A matrix that shrinks the mean of unit rows to the size of their spread along it.

    That is nearly to subtract the mean, but it stays linear, so a row's length never matters.
    """
    mean, identity = rows.mean(axis=0, dtype=np.float64), np.eye(rows.shape[1])
    size = max(float(mean @ mean), 1e-30)
    axis = mean / np.sqrt(size)
    spread = max(float(np.var(rows @ axis)), (1 - size) / len(mean), 1e-8)
    shrinkage = 1 - np.sqrt(spread / (spread + size))
    return (identity - shrinkage * np.outer(axis, axis)).astype(np.float32)


@dataclass
class AdapterFrame:
    """Each side centred, and both turned to their common principal axes.

    The variables are one square matrix A, or two, A and B, one above the other. With one, a query
    q becomes q (I + A) and the documents stay. With two, q becomes q (I + A + B) and a document d
    becomes d (I + A - B), at length 1. They act on the leading `n_axes` coordinates.
    """

    query_centring: Array
    document_centring: Array | None  # None if the documents stay
    # Documents that stay become (d / unit - centre) / length.
    unit: float
    centre: Array
    length: float
    axes: Array

    @classmethod
    def of(cls, queries: Array, documents: Array, maps_documents: bool) -> Self:
        """From some unit queries and some documents."""
        unit = power_of_two(np.median(np.abs(documents).max(axis=1)) or magnitude(documents))
        scaled, identity = _in_units(documents, unit), np.eye(queries.shape[1], dtype=np.float32)
        centre = column_medians(scaled[:: 1 + len(scaled) // 512]).astype(np.float32)
        centring = _centring(directions(documents)) if maps_documents else None
        length = typical_length(scaled - centre)
        frame = cls(_centring(queries), centring, unit, centre, length, identity)
        sides = frame.queries(queries), frame.documents(documents)
        frame.axes = all_axes(np.vstack([side / len(side) ** 0.5 for side in sides]))[0].astype(
            "f4"
        )
        return frame

    @property
    def maps_documents(self) -> bool:
        """Whether there is a B."""
        return self.document_centring is not None

    @property
    def n_axes(self) -> int:
        """The side of A."""
        return min(len(self.axes), _MOST_AXES)

    @property
    def origin(self) -> Array:
        """The variables that change nothing but the centre."""
        return np.zeros(((1 + self.maps_documents) * self.n_axes, self.n_axes), np.float32)

    def queries(self, rows: Array) -> Array:
        """The coordinates of unit queries, at length 1."""
        return directions(embed(embed(rows, self.query_centring), self.axes))

    def documents(self, rows: Array) -> Array:
        """The coordinates of documents. Those that stay are only shifted and scaled alike."""
        if self.document_centring is not None:
            return directions(embed(embed(directions(rows), self.document_centring), self.axes))
        centred = _in_units(rows, self.unit) - self.centre
        centred /= np.maximum(self.length, np.sqrt(squared_norms(centred)) / _LONGEST)[:, None]
        return embed(centred, self.axes)

    def changes(self, variables: Array) -> list[Array]:
        """What is added to I for the queries and, if they are mapped, for the documents."""
        if not self.maps_documents:
            return [variables]
        A, B = np.split(variables, 2)
        return [A + B, A - B]

    def maps(self, variables: Array) -> Maps:
        """The maps of raw rows, whose outputs lie along the user's own axes."""
        axes = np.ascontiguousarray(self.axes[:, : self.n_axes])

        def side(centring: Array, change: Array) -> CosineMap:
            return _cosine(centring + embed(centring, embed(embed(axes, change), axes.T.copy())))

        changes = self.changes(variables)
        asking = side(self.query_centring, changes[0])
        if self.document_centring is None:
            return Maps(asking, IdentityMap(len(axes)))
        return Maps(asking, side(self.document_centring, changes[1]))

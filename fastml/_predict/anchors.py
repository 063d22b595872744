"""The training rows among the anchors of the default's kernels, and how a kernel forgets one."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastml._core.memory import pieces
from fastml._model.maps.composite import EncodedMap
from fastml._model.maps.estimate import KernelSum, LaterEstimate, similarities
from fastml._model.maps.map import Map
from fastml._model.maps.similarity import DistancesToRows
from fastml._numerics.scaling import squared_norms
from fastml._numerics.search.index import index_of
from fastml._predict import ids
from fastml._typing import Array, Rows

_SKETCH = 6  # random axes, along which no two distinct rows are as near as rounding puts copies
_HEIRS = 384  # anchors that share out a forgotten one's weight; they take some milliseconds
_SAME = 1e-5  # of an anchor's length: more than float32 rounds it by
_JITTER = 1e-8  # keeps the heirs' kernel invertible where they nearly coincide


class Kernel(NamedTuple):
    """A kernel sum, and the factors by which the model of later rows hides columns from it."""

    term: KernelSum
    kept: Array | None

    def view(self, encoded: Rows) -> Rows:
        """Some encoded rows, in the form of its anchors."""
        masked = encoded if self.kept is None else encoded * self.kept.astype(encoded.dtype)
        return self.term.view(masked)


def kernels(fitted: Map) -> list[Kernel]:
    """All the kernel sums in a map, in a fixed order."""
    found: list[Kernel] = []

    def noted(kernel: Kernel) -> KernelSum:
        found.append(kernel)
        return kernel.term

    _with_kernels(fitted, noted)
    return found


def anchor_rows(fitted: EncodedMap, rows: Rows, numbers: Array) -> Array | None:
    """For each anchor of each kernel, the number of the row that it was made from."""
    if not (found := kernels(fitted)):
        return None
    rng = np.random.default_rng(0)
    axes = [rng.standard_normal((term.anchors.shape[1], _SKETCH)) for term, _ in found]
    sketches: list[list[Array]] = [[] for _ in found]
    for piece in pieces(
        rows.shape[0], 1 if sparse.issparse(rows) else fitted.encoder.n_outputs * 8
    ):
        encoded = fitted.encoder.transform(rows[piece])
        for kernel, along, sketch in zip(found, axes, sketches, strict=True):
            sketch.append(kernel.view(encoded) @ along)
    nearest = [
        index_of(np.vstack(sketch)).query(term.anchors @ along, 1)[1][:, 0]
        for (term, _), along, sketch in zip(found, axes, sketches, strict=True)
    ]
    return numbers[np.concatenate(nearest)]


def are_made_of(fitted: EncodedMap, rows: Rows, sources: Array) -> Array:
    """Whether each anchor is what the row with its number in `sources` would make. -1 is none."""
    is_same, start = np.zeros(len(sources), bool), 0
    for kernel in kernels(fitted):
        end = start + len(kernel.term.coefficients)
        if len(own := np.flatnonzero(sources[start:end] >= 0)):
            held = kernel.term.anchors[own]
            made = kernel.view(fitted.encoder.transform(rows[sources[start + own]]))
            is_same[start + own] = squared_norms(made - held) <= _SAME**2 * squared_norms(held)
        start = end
    return is_same


def forgetting(fitted: Map, owners: Array, is_gone: Array) -> tuple[Map, Array]:
    """The map without some of its anchors, and the ids of the rows behind those that it has."""
    kept: list[Array] = []
    start = 0

    def thinned(kernel: Kernel) -> KernelSum:
        nonlocal start
        term = kernel.term
        own = slice(start, start := start + len(term.coefficients))
        if is_gone[own].all():  # a kernel needs an anchor, if only a blank one
            kept.append(np.zeros(1, np.int64))
            blank = np.zeros((1, term.anchors.shape[1]), term.anchors.dtype)
            anchors = sparse.csr_array(blank) if sparse.issparse(term.anchors) else blank
            return replace(term, anchors=anchors, coefficients=np.zeros_like(term.coefficients[:1]))
        kept.append(owners[own][~is_gone[own]])
        return _without(term, is_gone[own]) if is_gone[own].any() else term

    return _with_kernels(fitted, thinned), np.concatenate(ids.alike(kept))


def _without(term: KernelSum, is_gone: Array) -> KernelSum:
    """The nearest sum of the other anchors' kernels.

    The coefficients cancel, so none can simply be dropped. Those of the heirs H gain
    K(H, H)^-1 K(H, gone) a(gone), which leaves the sum as it was at each heir.
    """
    gone, kept = np.flatnonzero(is_gone), np.flatnonzero(~is_gone)
    lost, others = (term.anchors[rows].astype(np.float64) for rows in (gone, kept))
    heirs = np.unique(index_of(others).query(lost, min(_HEIRS, len(kept)))[1])
    to_heirs = DistancesToRows(others[heirs])
    kernel = similarities(term.shape, to_heirs, others[heirs])
    kernel.flat[:: len(heirs) + 1] += _JITTER
    owed = similarities(term.shape, to_heirs, lost).T @ term.coefficients[gone]
    coefficients = term.coefficients[kept]
    coefficients[heirs] += linalg.lu_solve(linalg.lu_factor(kernel, overwrite_a=True), owed)
    return replace(term, anchors=term.anchors[kept], coefficients=coefficients).scaled(np.ones(1))


def _with_kernels(
    part: Any, change: Callable[[Kernel], KernelSum], kept: Array | None = None
) -> Any:
    """A map whose kernel sums are changed. A part with no change stays the same object."""
    if isinstance(part, KernelSum):
        return change(Kernel(part, kept))
    if isinstance(part, list):
        items = [_with_kernels(item, change, kept) for item in part]
        return part if all(new is old for new, old in zip(items, part, strict=True)) else items
    if not isinstance(part, Map | LaterEstimate):
        return part
    whole: Any = part
    kept = part.kept if isinstance(part, LaterEstimate) else kept
    old = {field.name: getattr(whole, field.name) for field in fields(whole)}
    new = {name: _with_kernels(value, change, kept) for name, value in old.items()}
    return whole if all(new[name] is old[name] for name in old) else replace(whole, **new)

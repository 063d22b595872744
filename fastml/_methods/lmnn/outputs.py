"""Which of a wide map's outputs are variables.

The optimum of wide rows has a low rank, and any W with more columns than that can reach it. So
only the outputs that are alive, and some spare ones, descend. The others are frozen: small, but
not 0, from which they could never grow again.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._methods.lmnn.whitening import Whitening
from fastml._numerics.axes import all_axes
from fastml._numerics.products import embed
from fastml._numerics.scatter import scatter
from fastml._typing import Array

NARROWING_FROM = 96  # outputs; with fewer, an iteration is cheap anyway
_FIRST_WIDTH = 128  # outputs that start alive; `thawed` adds more if they are too few
_FROZEN_SCALE = 1e-2  # a ten-thousandth of the energy, which is the default tol
_FAINT = 0.05  # of the usual output's length; an output so small costs a few iterations to undo


class Narrowing(NamedTuple):
    """A rotation of W's outputs, split into those that stay variables and the rest."""

    axes: Array  # of the variables
    variables: Array
    frozen: Array


def _alive(W: Array) -> tuple[int, Array]:
    """How many outputs hold all but a hundredth of the energy, and all the axes, rising by it."""
    axes, energy = (each[..., ::-1] for each in all_axes(W.astype(np.float64)))
    return int(np.count_nonzero(np.cumsum(energy) > 1e-2 * energy.sum())), axes


def without_dead_outputs(W: Array) -> Narrowing | None:
    """Keep the live outputs and half as many more, if that drops a third of them all."""
    if W.shape[1] < NARROWING_FROM:
        return None
    n_alive, axes = _alive(W)
    n_dead = len(axes) - (8 + 3 * n_alive // 2)
    if 3 * n_dead < len(axes):
        return None
    rotated = embed(W.astype(np.float64), np.ascontiguousarray(axes))
    variables = np.ascontiguousarray(rotated[:, n_dead:], W.dtype)
    return Narrowing(axes[:, n_dead:], variables, rotated[:, :n_dead] * _FROZEN_SCALE)


def thawed(W: Array, frozen: Array) -> tuple[Array, Array] | None:
    """W with as many outputs again, and what stays frozen, if it has too few to spare."""
    if not frozen.size or _alive(W)[0] < 0.85 * W.shape[1]:
        return None
    woken, still_frozen = np.split(frozen[:, ::-1], [W.shape[1]], axis=1)
    lengths = np.linalg.norm(woken, axis=0).clip(1e-300)
    size = 0.05 * np.linalg.norm(W) / np.sqrt(W.shape[1])
    return np.hstack([W, woken * (size / lengths)]).astype(W.dtype), still_frozen[:, ::-1]


def revived(W: Array) -> Array:
    """W with its faint outputs raised, or W itself if it has none or is wide enough to freeze some.

    The gradient along an output is proportional to it. So one that died under other triplets would
    grow back so slowly that the descent would seem to have converged.
    """
    if W.shape[1] >= NARROWING_FROM or W.shape[1] > len(W):
        return W
    gram = scatter(W.astype(np.float64))
    least = _FAINT**2 * gram.diagonal().mean()
    if not linalg.lapack.dpotrf(gram - least * np.eye(len(gram)))[1]:
        return W
    left, sizes, right = np.linalg.svd(W, full_matrices=False)
    return (left * sizes.clip(np.sqrt(least)) @ right).astype(W.dtype)


def low_rank_start(whitening: Whitening, n_outputs: int, n_classes: int) -> Array | None:
    """For many wide rows, a W that favours the axes along which they spread most beside targets."""
    whitened, width = whitening.values, max(_FIRST_WIDTH, 2 * n_classes)
    n, d = whitened.shape
    if whitening.R is None or not (3 * width <= 2 * n_outputs <= 2 * d and 4 * d <= n):
        return None
    sample = np.ascontiguousarray(whitened[:: 1 + n // (8 * d)], np.float32)
    axes, spread = (each[..., ::-1] for each in all_axes(sample))
    spread, axes = spread[-n_outputs:].clip(0), axes[:, -n_outputs:]
    # Each axis counts for as much as it outdoes the best of those that are left out.
    gains = 1 - spread[-width] / np.maximum(spread, 1e-300)
    return np.ascontiguousarray(axes * np.sqrt(gains.clip(_FROZEN_SCALE**2)))

"""Each kernel beside its baseline, for pytest-benchmark: `pytest bench`."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import faiss
import numpy as np
import pytest
from sklearn.metrics.pairwise import additive_chi2_kernel

import fastml
from bench import data
from fastml import kernels


class Case(NamedTuple):
    """The same work done two ways, and the multiply-adds that ours puts through a product."""

    ours: Callable[[], Any]
    baseline: Callable[[], Any]
    multiplications: float = 0
    dtype: str = "float32"


def histograms(n: int, k: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).dirichlet(np.ones(k), n)


def fisher() -> Case:
    P, Q = histograms(4000, 64), histograms(4000, 64, seed=1)
    return Case(
        lambda: kernels.fisher_distances(P, Q),
        lambda: 2 * np.arccos(np.clip(np.sqrt(P) @ np.sqrt(Q).T, -1, 1)),
        4000 * 4000 * 64,
        "float64",
    )


def chi2() -> Case:
    P, Q = histograms(2000, 64), histograms(2000, 64, seed=1)
    return Case(lambda: kernels.chi2_distances(P, Q), lambda: additive_chi2_kernel(P, Q))


def simplex() -> Case:
    V = np.random.default_rng(0).normal(size=(100_000, 64))

    def by_sorting() -> np.ndarray:
        falling = np.sort(V)[:, ::-1]
        levels = (np.cumsum(falling, axis=1) - 1) / np.arange(1, 65)
        last = np.sum(falling > levels, axis=1, keepdims=True) - 1
        return np.maximum(V - np.take_along_axis(levels, last, 1), 0)

    return Case(lambda: kernels.project_simplex(V), by_sorting)


def anchor_problem() -> tuple[data.Split, np.ndarray, np.ndarray]:
    """The sizes of the SBFIML paper's fit to pendigits."""
    split = data.synthetic(7494, 16)
    F = histograms(len(split.y), 1498).astype(np.float32)
    return split, F, np.ascontiguousarray(histograms(1498, 74).T, np.float32)


def triplet_loss() -> Case:
    split, F, L = anchor_problem()
    triplets = kernels.class_neighbors(split.X, split.y, 3, 10)
    return Case(
        lambda: kernels.triplet_loss_grad(L, F, *triplets, distance="fisher", margin=0.001),
        lambda: (F @ L.T).T @ F,
        2 * F.size * 74,
    )


def whole_fit() -> Case:
    split, F, L = anchor_problem()
    model = fastml.SBFIML(
        similarity="gaussian",
        n_anchors=1498,
        n_components=74,
        margin=0.001,
        pull_weight=1.0,
        max_iter=100,
        tol=0,
        early_stopping=False,
        random_state=0,
    )

    def fit() -> None:
        with warnings.catch_warnings(action="ignore"):
            assert model.fit(split.X, split.y).n_iter_ == 100

    return Case(fit, lambda: [(F @ L.T).T @ F for _ in range(100)], 200 * F.size * 74)


def feasibility() -> Case:
    X, _, y, _ = data.synthetic(16_000, 16)
    X = X.astype(np.float64)
    targets, impostors = kernels.class_neighbors(X, y, 5, 5)

    def closed_form() -> np.ndarray:
        a, b = X[:, None] - X[targets], X[:, None] - X[impostors]
        aa, bb = np.einsum("ijd,ijd->ij", a, a)[:, :, None], np.einsum("ild,ild->il", b, b)[:, None]
        t, g = aa - bb, np.maximum(aa * bb - np.einsum("ijd,ild->ijl", a, b) ** 2, 0)
        larger = ((np.abs(t) + np.sqrt(t**2 + 4 * g)) / 2) ** 2
        with np.errstate(all="ignore"):
            return np.minimum(
                np.nan_to_num(np.where(t >= 0, g / larger, larger / g)).min(axis=2), 100
            )

    return Case(lambda: kernels.feasibility_weights(X, targets, impostors), closed_form)


def neighbors(n: int, d: int) -> Case:
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, d)).astype(np.float32), rng.integers(10, size=n)
    return Case(
        lambda: kernels.class_neighbors(X, y, 3, 10), lambda: faiss.knn(X, X, 13), n * n * d / 2
    )


def square_product(dtype: str) -> Case:
    A, B = np.random.default_rng(0).random((2, 2000, 2000)).astype(dtype)
    return Case(lambda: A @ B, lambda: A @ B, 2000**3, dtype)


CASES: dict[str, Callable[[], Case]] = {
    "`fisher_distances`, 4000 x 4000 x 64; NumPy's matmul, clip and arccos": fisher,
    "`chi2_distances`, 2000 x 2000 x 64; scikit-learn's `additive_chi2_kernel`": chi2,
    "`project_simplex`, 100,000 x 64; NumPy's sort": simplex,
    "`feasibility_weights`, 16,000 x 16, k = 5; NumPy's closed form": feasibility,
    "`triplet_loss_grad`, 7494 x 1498 x 74; its two bare products": triplet_loss,
    "`SBFIML`, 100 unguarded iterations at that size; 100 pairs of products": whole_fit,
    "`class_neighbors`, 16,000 x 16; faiss, 13 neighbours": partial(neighbors, 16_000, 16),
    "`class_neighbors`, 10,000 x 128; faiss": partial(neighbors, 10_000, 128),
    "`class_neighbors`, 6238 x 617; faiss": partial(neighbors, 6238, 617),
    "float32": partial(square_product, "float32"),
    "float64": partial(square_product, "float64"),
}


@pytest.mark.parametrize("side", ["ours", "baseline"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("turn", range(4))  # far apart, so that a slow spell cannot hit them all
@pytest.mark.benchmark(min_rounds=2, max_time=0.7)
def test_kernel(benchmark: Any, turn: int, name: str, side: str) -> None:
    case = CASES[name]()
    benchmark.group = name
    benchmark.extra_info.update(multiplications=case.multiplications, dtype=case.dtype)
    time.sleep(0.3)  # until the other side's threads stop spinning
    benchmark(getattr(case, side))

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml import kernels

P = np.array([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]])
NEXT = np.array([[1], [2], [3], [0]])
CALLS = {
    "project_simplex": kernels.project_simplex,
    "fisher_distances": kernels.fisher_distances,
    "chi2_distances": kernels.chi2_distances,
    "class_neighbors": lambda X, **k: kernels.class_neighbors(X, [0, 0, 1, 1], 1, 1, **k)[1],
    "triplet_loss_grad": lambda X, **k: kernels.triplet_loss_grad(
        np.eye(3), X, NEXT, NEXT[::-1], distance="fisher", margin=1, **k
    )[1],
    "feasibility_weights": lambda X, **k: kernels.feasibility_weights(X, NEXT, NEXT[::-1], **k),
}
every_kernel = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@every_kernel
def test_any_layout_or_type(call):
    frozen = P.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + P.tobytes(), offset=1).reshape(P.shape)
    strided = np.repeat(P, 2, axis=1)[:, ::2]
    for X in (
        P.tolist(),
        P.astype(int),
        P > 0,
        P.astype(">f8"),
        P.copy("F"),
        strided,
        frozen,
        unaligned,
    ):
        assert_array_equal(call(X), call(P))


@every_kernel
def test_bad_values_are_named(call):
    for value in (np.nan, np.inf, -np.inf):
        with pytest.raises(ValueError, match=r"NaN or infinity \(see row 2\)"):
            call(np.where(P[:, 2:] > 0, value, P))
    with pytest.raises(TypeError, match="real numbers"):
        call(P * 1j)
    with pytest.raises(TypeError, match="dense"):
        call(sparse.csr_array(P))
    with pytest.raises(ValueError, match="n_threads"):
        call(P, n_threads=0)
    with pytest.raises(ValueError, match=r"empty|at least one column"):
        call(P[:, :0])


@pytest.mark.parametrize("index", [4, -2, 2**32, 2**63 - 1])
def test_an_index_out_of_range(index):
    wrong = np.array([[1], [2], [index], [0]])
    for pair in ((wrong, NEXT), (NEXT, wrong)):
        with pytest.raises(ValueError, match="out of range in row 2"):
            kernels.feasibility_weights(P, *pair)
        with pytest.raises(ValueError, match="out of range in row 2"):
            kernels.triplet_loss_grad(np.eye(3), P, *pair, distance="chi2", margin=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.fisher_distances(2 * P), "row 0 sums to 2"),
        (lambda: kernels.chi2_distances(P, -P), "Q must be non-negative"),
        (lambda: kernels.chi2_distances(P, P[:, :2]), "3 columns, but Q has 2"),
        (lambda: kernels.chi2_distances(P * 1e308), "too large"),
        (lambda: kernels.class_neighbors(P, [0, 1], 1, 1), "y must have shape"),
        (lambda: kernels.class_neighbors(P, [0, 0, 1, 1], -1, 1), "n_targets"),
        (lambda: kernels.feasibility_weights(P, NEXT[:3], NEXT), "targets must have shape"),
        (lambda: kernels.feasibility_weights(P, NEXT, NEXT, max_weight=0), "max_weight"),
        (lambda: kernels.triplet_loss_grad(P, P, NEXT, NEXT, distance="l1", margin=1), "distance"),
        (lambda: kernels.triplet_loss_grad(P, P, NEXT, NEXT, distance="chi2", margin=-1), "margin"),
        (
            lambda: kernels.triplet_loss_grad(
                P * 1e200, P, NEXT, NEXT, distance="sqeuclidean", margin=1
            ),
            "overflows",
        ),
    ],
)
def test_other_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_result_too_large_for_memory():
    with pytest.raises(MemoryError, match="GiB"):
        kernels.fisher_distances(np.ones((3_000_000, 1)))


def test_importing_loads_no_scikit_learn():
    code = (
        "import sys, fastml.kernels as k; k.chi2_distances([[1]]); exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

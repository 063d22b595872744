"""k-means centres, as anchors."""

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans

from fastml._core.blas_threads import openmp_limited
from fastml._numerics.scaling import dense, stacked
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows


def cluster_centres(X: Rows, count: int, rng: np.random.RandomState) -> Array:
    """k-means centres, from a sample that gives each a few dozen rows."""
    rows = X[np.sort(rng.permutation(X.shape[0])[: max(40 * count, 5000)])]
    distinct = TrainingSet.of(rows, np.zeros(rows.shape[0], np.int64), always_merge=True)
    if len(distinct) < count:  # each is a centre, and some are several
        return dense(distinct.X[np.arange(count) % len(distinct)])
    if sparse.issparse(rows):  # scikit-learn's k-means takes 32-bit indices only
        rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    with openmp_limited(1):  # its sums depend on the thread count
        return KMeans(count, n_init=1, max_iter=25, random_state=rng).fit(rows).cluster_centers_


def class_centres(X: Rows, codes: Array, count: int, rng: np.random.RandomState) -> Rows:
    """Centres within classes, which are sorted: one for each, and the rest by their sizes.

    With fewer centres than classes, the largest classes get them.
    """
    _, firsts, sizes = np.unique(codes, return_index=True, return_counts=True)
    # Each row bids for one centre. A class's first bid is the strongest, and its later ones fall.
    ranks, size_of = np.arange(len(codes)) - np.repeat(firsts, sizes), np.repeat(sizes, sizes)
    winners = np.lexsort((-size_of, ranks / size_of))[:count]
    shares = np.bincount(np.searchsorted(firsts, winners, "right") - 1, minlength=len(sizes))
    parts = []
    for first, size, share in zip(firsts, sizes, shares, strict=True):
        rows = X[first : first + size]
        if share == 1:
            parts.append(sparse.csr_array(np.full((1, size), 1 / size, X.dtype)) @ rows)
        elif share and sparse.issparse(X):  # whose centres would be dense
            parts.append(rows[np.sort(rng.permutation(size)[:share])])
        elif share:
            parts.append(cluster_centres(rows, share, rng))
    return stacked(parts)

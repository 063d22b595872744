"""k-means centres, as anchors."""

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans

from fastml._data.scaling import dense
from fastml._data.training import TrainingSet
from fastml._runtime.blas import openmp_limited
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

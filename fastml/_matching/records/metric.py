"""A matcher's metric, as a transformer."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from fastml._columns.hashes import mixed
from fastml._columns.tfidf import count_matrix
from fastml._core.memory import require_memory
from fastml._numerics.parameters import COUNT, NONE
from fastml._typing import Array, Rows, Table

# Wide enough that a row's tokens seldom collide.
_SPARSE_WIDTH = 2**24


class RecordMetric(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Maps records to unit vectors, between which a Euclidean index finds the matcher's nearest."""

    def __init__(self, matcher: Any) -> None:
        self.matcher = matcher

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.matcher, "learner_")  # so that a pickle names nothing private

    def fit(self, X: Table = None, y: Any = None) -> Self:
        """Do nothing: the matcher has fitted it."""
        return self

    def transform(self, X: Table, *, n_components: int | None = None) -> Rows:
        """Map records to the learned space.

        Parameters
        ----------
        X : data frame of shape (n, n_features)
            Records, with the columns of the fit.
        n_components : int, optional
            Hash the vectors to so many dense columns, for an index that takes no sparse rows.

        Returns
        -------
        CSR array of shape (n, 2**24), or ndarray of shape (n, n_components)
            The vectors, in float32.
        """
        (NONE | COUNT).check("n_components", n_components)
        encoding, width = self.matcher._encoding_, n_components or _SPARSE_WIDTH
        views = list(encoding.vectors(self.matcher._cells(X, 0)))
        n = views[0].rows.shape[0]
        require_memory(4 * n * (n_components or 0), f"Mapping {n:,} rows", "Pass fewer at a time.")
        total, contents = sparse.csr_array((n, width), dtype=np.float32), np.zeros(n, np.int64)
        filled = np.zeros(n)
        for at, (view, weight) in enumerate(zip(views, encoding.weights, strict=True)):
            rows = np.arange(n).repeat(np.diff(view.rows.indptr))
            keys = mixed(view.tokens[view.rows.indices], at)
            total += _hashed(view.rows.data * np.sqrt(weight), rows, keys, total.shape)
            np.add.at(contents, rows, keys)
            filled += weight * np.bincount(rows, view.rows.data**2, n)
        # The length that missing cells leave lies on an axis of the row's own, so that they differ.
        rest = np.sqrt(np.maximum(1 - filled, 0))
        total += _hashed(rest, np.arange(n), mixed(contents, len(views)), total.shape)
        return total.toarray() if n_components else total


def _hashed(values: Array, rows: Array, keys: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """A count sketch: the signs are random, so that collisions cancel on average."""
    return count_matrix(rows, keys % shape[1], shape, np.where(keys < 0, -values, values))

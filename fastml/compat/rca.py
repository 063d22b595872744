"""metric-learn's RCA and RCA_Supervised."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.notices import warn
from fastml._methods.rca import rca_map
from fastml._numerics.scatter import leading
from fastml._typing import Array, Seed, Table
from fastml.compat._fits import centred, count_outputs
from fastml.compat._tuples import FromClasses
from fastml.compat.constraints import Constraints


class RCA(FromClasses):
    """metric-learn's RCA, from chunks of rows that share a class.

    Parameters
    ----------
    n_components, preprocessor
        As in metric-learn.

    Attributes
    ----------
    components_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    n_components: int | None

    def __init__(
        self,
        n_components: int | None = None,
        preprocessor: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Table, chunks: ArrayLike) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers, and each one's chunk or -1."""
        with self._fitting():
            self._learn(*self._labelled(X, chunks))
        return self

    def _learn(self, X: Array, chunks: Array) -> None:
        k = count_outputs(self.n_components, "identity", X.shape[1], ("identity",))
        if np.bincount(chunks, minlength=1).max() < 2:
            raise ValueError("No chunk has two rows.")
        axes = rca_map(centred(X), chunks, 0.0)[0]
        if axes.shape[1] < k:
            warn(
                f"The chunks vary in {axes.shape[1]} of the {X.shape[1]} directions, and the "
                "metric ignores the others. fastml.RCA shrinks the covariance instead."
            )
        elif k == X.shape[1]:  # metric-learn's coordinates: the symmetric root of M
            turn, lengths, _ = np.linalg.svd(axes)
            axes = turn * lengths @ turn.T
        self.components_ = leading(axes, k).T


class RCA_Supervised(RCA):
    """metric-learn's RCA, on chunks drawn from classes.

    Parameters
    ----------
    n_components, n_chunks, chunk_size, preprocessor, random_state
        As in metric-learn.
    num_chunks
        The deprecated name of `n_chunks`.

    Attributes
    ----------
    components_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    n_chunks: int
    chunk_size: int
    random_state: Seed

    def __init__(
        self,
        n_components: int | None = None,
        n_chunks: int = 100,
        chunk_size: int = 2,
        preprocessor: Any = None,
        random_state: Seed = None,
        num_chunks: Any = "deprecated",
    ) -> None:
        self._store_parameters(locals(), num_chunks="n_chunks")

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers, and their classes."""
        with self._fitting():
            rows, codes = self._labelled(X, y)
            chunks = Constraints(codes).chunks(self.n_chunks, self.chunk_size, self.random_state)
            self._learn(rows[chunks >= 0], chunks[chunks >= 0])
        return self

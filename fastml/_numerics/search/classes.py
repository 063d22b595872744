"""Neighbours inside and outside a row's class."""

from collections.abc import Callable

import numpy as np

from fastml._core import search
from fastml._core.memory import pieces
from fastml._core.threads import active_threads
from fastml._numerics.search.index import index_of
from fastml._numerics.search.scope import Scope
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows


class ClassSearch:
    """Each row's targets and impostors, for rows that are sorted by class.

    Parameters
    ----------
    codes : ndarray of shape (n,)
        Each row's class, never falling.
    ranks : ndarray of shape (n,)
        Distinct non-negative integers. Of two equally near rows, the lower rank wins.
    """

    def __init__(self, codes: Array, ranks: Array) -> None:
        n = len(codes)
        self.codes, self.ranks = codes, ranks.astype(np.int64, copy=False)
        self.start, self.end, _ = Scope.of(codes, codes, inside=True)
        self._position = np.full(ranks.max(initial=0) + 2, -1, np.int64)  # the last is for -1
        self._position[ranks] = np.arange(n)

    @classmethod
    def of(cls, train: TrainingSet) -> "ClassSearch":
        """The search among training rows, with ties going to the one that the user listed first."""
        return cls(train.codes, train.origin)

    def neighbors(
        self, X: Rows, n_targets: int, n_impostors: int, distance: str = "sqeuclidean"
    ) -> tuple[Array, Array]:
        """Each row's nearest rows in its class and in the others; -1 where there are too few."""
        index = index_of(X, distance, codes=self.codes, ids=self.ranks)
        # The longer search first, so that the other can use whatever it builds.
        impostors = index.among_themselves(n_impostors, same_class=False)[1]
        targets = index.among_themselves(n_targets, same_class=True)[1]
        return self._position[targets], self._position[impostors]

    def neighbors_by(
        self, distances: Callable[[slice], Array], n_targets: int, n_impostors: int
    ) -> tuple[Array, Array]:
        """Targets and impostors, by a function that measures a slice of the rows against all."""
        n = len(self.codes)
        targets, impostors = (np.empty((n, k), np.int64) for k in (n_targets, n_impostors))
        for piece in pieces(n, n):
            block = distances(piece)
            np.fill_diagonal(block[:, piece], np.inf)
            same = self.codes[piece, None] == self.codes
            for found, allowed in ((targets, same), (impostors, ~same)):
                masked = np.ascontiguousarray(np.where(allowed, block, np.inf))
                found[piece] = search.least(masked, self.ranks, found.shape[1], active_threads())[1]
        return self._position[targets], self._position[impostors]

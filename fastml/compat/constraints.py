"""metric-learn's ways to draw tuples from labels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from fastml._core.notices import warn
from fastml._core.threads import threads
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.turns import check_array
from fastml._tasks.tuples import draw_partners, neighbor_triplets
from fastml._typing import Array, Seed
from fastml.compat._fits import renamed


class Constraints:
    """Draws pairs, triplets and chunks of row numbers from labels.

    Parameters
    ----------
    partial_labels : array-like of int, shape (n_samples,)
        Each row's class. A negative one is unknown, and its row is never drawn.

    Examples
    --------
    >>> from fastml.compat import Constraints
    >>> Constraints([0, -1, 0, 1]).chunks(n_chunks=1)
    array([ 0, -1,  0, -1])
    """

    def __init__(self, partial_labels: ArrayLike) -> None:
        self.partial_labels = np.asarray(partial_labels, dtype=int)

    def _known(self) -> tuple[Array, Array]:
        """The rows that have a label, sorted by it, and their classes numbered from 0."""
        rows = np.argsort(self.partial_labels, kind="stable")
        rows = rows[self.partial_labels[rows] >= 0]
        return rows, np.unique(self.partial_labels[rows], return_inverse=True)[1]

    def positive_negative_pairs(
        self,
        n_constraints: int,
        same_length: bool = False,
        random_state: Seed = None,
        num_constraints: Any = "deprecated",
    ) -> tuple[Array, Array, Array, Array]:
        """Rows a, b, c and d, of which a[i] and b[i] share a class and c[i] and d[i] do not.

        A warning tells if there are under `n_constraints` distinct pairs of a kind.
        `same_length` then cuts the other kind to as many.
        """
        count = renamed("num_constraints", num_constraints, "n_constraints", n_constraints)
        (rows, codes), rng = self._known(), check_random_state(random_state)
        near, far = (rows[draw_partners(codes, count, same=s, rng=rng)] for s in (True, False))
        if (fewest := min(len(near), len(far))) < count:
            warn(
                f"The labels allow {len(near)} matching and {len(far)} other pairs, of the "
                f"{count} of each that were asked for."
            )
        if same_length:
            near, far = near[:fewest], far[:fewest]
        return near[:, 0], near[:, 1], far[:, 0], far[:, 1]

    def generate_knntriplets(self, X: ArrayLike, k_genuine: int, k_impostor: int) -> Array:
        """Triplets (m, 3): each row, one of its nearest classmates, one of its nearest others."""
        values, (rows, codes) = check_array(X, dtype=np.float64), self._known()
        if len(values) != len(self.partial_labels):
            raise ValueError(f"X has {len(values)} rows for {len(self.partial_labels)} labels.")
        sizes = np.bincount(codes, minlength=1)
        for name, wanted, available in (
            ("k_genuine", k_genuine, sizes.min() - 1),
            ("k_impostor", k_impostor, len(rows) - sizes.max()),
        ):
            if wanted > available:
                message = f"{name}={wanted}, but the rows of one class get only {available}."
                warn(message)
        with threads(None):
            found = ClassSearch(codes, rows).neighbors(
                values[rows], min(k_genuine, len(rows)), min(k_impostor, len(rows))
            )
        return rows[neighbor_triplets(*found).indices]

    def chunks(
        self,
        n_chunks: int = 100,
        chunk_size: int = 2,
        random_state: Seed = None,
        num_chunks: Any = "deprecated",
    ) -> Array:
        """Each row's chunk, or -1. A chunk is `chunk_size` random rows of one class."""
        n_chunks = renamed("num_chunks", num_chunks, "n_chunks", n_chunks)
        (rows, codes), rng = self._known(), check_random_state(random_state)
        rows = rows[np.lexsort((rng.uniform(size=len(rows)), codes))]
        place = np.arange(len(rows)) - np.searchsorted(codes, codes)
        fits = place + chunk_size <= np.bincount(codes)[codes]
        starts = rng.permutation(np.flatnonzero((place % chunk_size == 0) & fits))
        if len(starts) < n_chunks:
            raise ValueError(
                f"The labels allow {len(starts)} chunks of {chunk_size} rows, not {n_chunks}."
            )
        # Every class gives a chunk before any gives another.
        starts = starts[np.argsort(place[starts], kind="stable")[:n_chunks]]
        chunks = np.full(len(self.partial_labels), -1)
        chunks[rows[starts[:, None] + np.arange(chunk_size)]] = np.arange(n_chunks)[:, None]
        return chunks


def wrap_pairs(X: Array, constraints: tuple[Array, ...]) -> tuple[Array, Array]:
    """Pairs (m, 2, n_features) and their labels, 1 or -1, from `positive_negative_pairs`."""
    a, b, c, d = map(np.asarray, constraints)
    indices = np.vstack([np.column_stack([a, b]), np.column_stack([c, d])])
    return X[indices], np.repeat([1, -1], [len(a), len(c)])

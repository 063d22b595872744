"""How well a search finds the rows of a query's class."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._core.memory import pieces
from fastml._core.threads import threads
from fastml._numerics import inputs
from fastml._numerics.checks import magnitude
from fastml._numerics.search.index import Index, RowIndex, index_of, without
from fastml._numerics.search.ranks import ClassRanks
from fastml._numerics.turns import check_array
from fastml._tasks.labels import Labels
from fastml._tasks.voting import average_precisions
from fastml._typing import Array, Rows, Table

RETRIEVAL_SCORES = ("precision_at_1", "r_precision", "map_at_r")
_RANKED_SHARE = 12  # from one row in so many, sorting them all is quicker than searching


def retrieval_scores(
    Z: Table,
    y: ArrayLike,
    queries: Table | None = None,
    query_labels: ArrayLike | None = None,
    *,
    n_threads: int | None = None,
) -> dict[str, float]:
    """Score an exact Euclidean search by the classes of the rows that it finds.

    The scores are those of Musgrave et al. (2020). R is the number of rows that share a query's
    class; a query with none is left out. Of two equally near rows, the earlier comes first.

    Parameters
    ----------
    Z : array-like or CSR matrix of shape (n, d)
        The rows to search. For cosine similarity, scale them to unit length.
    y : array-like of shape (n,)
        Their classes.
    queries : array-like or CSR matrix of shape (m, d), optional
        By default, each row of Z searches the others.
    query_labels : array-like of shape (m,), optional
        The queries' classes.
    n_threads : int, optional
        By default, one for each core.

    Returns
    -------
    dict of str to float
        Means over the queries, from 0 to 1. "precision_at_1" is whether the nearest row is of
        the query's class, and "r_precision" the share of the nearest R that are. "map_at_r"
        counts each of those by the precision up to its rank, and so rewards their order too.

    Examples
    --------
    >>> from fastml import retrieval_scores
    >>> retrieval_scores([[0], [1], [3], [7]], ["a", "a", "b", "b"])
    {'precision_at_1': 0.75, 'r_precision': 0.75, 'map_at_r': 0.75}
    """
    if (queries is None) != (query_labels is None):
        raise ValueError("Give both queries and query_labels, or neither.")
    return scores_under(index_of, Z, y, queries, query_labels, n_threads)


def scores_under(
    index: Callable[[Array], Index],
    Z: Table,
    y: ArrayLike,
    queries: Table | None = None,
    query_labels: ArrayLike | None = None,
    n_threads: int | None = None,
) -> dict[str, float]:
    """`retrieval_scores`, by the distance of any index."""
    with threads(n_threads):
        rows = _checked("Z", Z)
        labels = _labels("Z and y", y, rows)
        sizes = np.bincount(labels.codes)
        if query_labels is None:
            asking, wanted, n_relevant = rows, labels.codes, sizes[labels.codes] - 1
        else:
            asking = _checked("queries", queries)
            if asking.shape[1] != rows.shape[1]:
                raise ValueError(
                    f"Z has {rows.shape[1]} columns, but queries has {asking.shape[1]}."
                )
            asked = _labels("queries and query_labels", query_labels, asking)
            code_of = {label: code for code, label in enumerate(labels.classes.tolist())}
            wanted = np.array([code_of.get(c, -1) for c in asked.classes.tolist()])[asked.codes]
            n_relevant = np.append(sizes, 0)[wanted]
            if sparse.issparse(asking) and not sparse.issparse(rows):
                asking = asking.toarray()
        # In the order of R, so that one large class does not deepen every search.
        scored = np.argsort(n_relevant, kind="stable")[np.count_nonzero(n_relevant == 0) :]
        if not len(scored):
            raise ValueError("No query has a row of its own class to find.")
        searched, totals = index(rows), np.zeros(3)
        ranks = _ranks_for(searched, rows, asking, labels.codes, int(n_relevant.max()))
        for piece in pieces(len(scored), 8 * (int(sizes.max()) if ranks is None else len(rows))):
            batch = scored[piece]
            R, own = n_relevant[batch], batch if query_labels is None else None
            depth, left = int(R[-1]), np.ones(len(batch), bool)
            hits = np.empty((len(batch), depth), bool)
            if ranks and depth * _RANKED_SHARE >= len(rows):
                hits[:], left = ranks.hits(asking[batch], wanted[batch], depth, own)
            if len(some := batch[left]):
                found = searched.query(asking[some], depth + (own is not None))
                nearest = (found if own is None else without(some, *found))[1]
                hits[left] = labels.codes[nearest] == wanted[some, None]
            within_r = np.count_nonzero(hits & (np.arange(depth) < R[:, None]), axis=1)
            totals += hits[:, 0].sum(), (within_r / R).sum(), average_precisions(hits, R).sum()
    return dict(zip(RETRIEVAL_SCORES, (totals / len(scored)).tolist(), strict=True))


def _ranks_for(
    index: Index, rows: Rows, queries: Rows, codes: Array, depth: int
) -> ClassRanks | None:
    """The quicker way for large classes, where it gives the index's own order."""
    is_euclidean = type(index) is RowIndex and index.distance == "sqeuclidean"
    if not (is_euclidean and depth * _RANKED_SHARE >= rows.shape[0] > 2):
        return None
    is_moderate = max(magnitude(rows), magnitude(queries)) < 1e100  # so that no square overflows
    return ClassRanks(rows, codes) if is_moderate and queries.dtype <= rows.dtype else None


def _checked(name: str, X: Table) -> Rows:
    inputs.check_structure(X)
    options = inputs.ARRAY_OPTIONS | {"ensure_all_finite": True}
    return inputs.tidy(check_array(X, input_name=name, **options))


def _labels(names: str, y: ArrayLike, rows: Rows) -> Labels:
    if np.shape(y)[:1] != rows.shape[:1]:
        raise ValueError(f"{names} must be equally long, not {rows.shape} and {np.shape(y)}.")
    return Labels.of(y, rows.shape[0])

"""How well a search ranks the documents that its queries should find."""

from typing import Any

from fastml._core.threads import threads
from fastml._numerics.parameters import COUNT
from fastml._numerics.search.corpus import Corpus, read_vectors
from fastml._tasks.relevance import answerable, ranking_terms, read_grades
from fastml._typing import Table


def ranking_scores(
    queries: Table, documents: Table, relevance: Any, k: int = 10, *, n_threads: int | None = None
) -> dict[str, float]:
    """Score an exact inner-product search by the first k documents that each query finds.

    The scores are trec_eval's for a run of k documents, so "mrr" is MRR@k. A query with no
    relevant document is left out. Of two documents with equal products, the earlier comes first.

    Parameters
    ----------
    queries : array-like or CSR matrix of shape (n_queries, n_features)
        The queries' vectors.
    documents : array-like or CSR matrix of shape (n_documents, n_features)
        The corpus. For cosine similarity, scale its rows to unit length. A memory-mapped array
        is read a block at a time.
    relevance : array-like or sparse matrix of shape (n_queries, n_documents), or (n_queries,)
        Grades, with 0 for a document that is not relevant; or for each query the row number of
        its one document, or -1 if it has none.
    k : int, default=10
        The ranks that count.
    n_threads : int, optional
        By default, one for each core.

    Returns
    -------
    dict of str to float
        Means over the queries, from 0 to 1. "ndcg" is the sum of grade / log2(1 + rank), over
        that of the best possible order. "recall" is the share of the relevant documents that
        are found. "mrr" is 1 over the rank of the first of them, or 0 if none is found.

    Examples
    --------
    >>> from fastml import ranking_scores
    >>> documents = [[1, 0], [0.6, 0.8], [0, 1]]
    >>> scores = ranking_scores([[1, 0], [0, 1]], documents, [0, 1], k=2)
    >>> round(scores["ndcg"], 3), scores["recall"], scores["mrr"]
    (0.815, 1.0, 0.75)
    """
    COUNT.check("k", k)
    with threads(n_threads):
        rows = read_vectors("queries", queries)
        corpus = Corpus.of(documents, rows.shape[1])
        grades = read_grades(relevance, rows.shape[0], len(corpus))
        asking = answerable(grades)
        terms = ranking_terms(grades[asking], corpus.search(rows[asking], int(k)))
    return {name: float(values.mean()) for name, values in terms.items()}

"""Queries and the documents that they should find. A search should rank those first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastml._numerics import inputs
from fastml._numerics.checks import check_values
from fastml._tasks.selection import Scores
from fastml._tasks.splits import Split, deal, held_rows
from fastml._tasks.task import Placement, Task
from fastml._typing import Array

RANKING_SCORES = ("ndcg", "recall", "mrr")
CUTOFF = 10  # the ranks that a user is taken to read
_DEPTH = 50  # the ranks that tell close candidates apart
_MOST_EMPHASIS = 5  # on a few queries, whose luck would otherwise decide
_MOST_HELD = 1000  # queries of a fold, each of which searches the whole corpus


def read_grades(relevance: Any, n_queries: int, n_documents: int) -> sparse.csr_array:
    """A (queries, documents) matrix that holds the positive grades alone."""
    if not sparse.issparse(relevance):
        try:
            relevance = np.asarray(relevance)
            relevance = np.array(relevance.tolist()) if relevance.dtype == object else relevance
        except ValueError as error:
            raise ValueError(
                "relevance has rows of unequal length. For several documents a query, pass a "
                "sparse matrix: csr_array((grades, (query_numbers, document_numbers)), shape)."
            ) from error
    if relevance.shape == (n_queries,) and not sparse.issparse(relevance):
        return _one_each(relevance, n_documents)
    if relevance.shape != (n_queries, n_documents):
        raise ValueError(
            f"relevance must have shape ({n_queries}, {n_documents}), with a grade for each query "
            f"and document, or ({n_queries},), with a document number for each query; "
            f"its shape is {relevance.shape}.{_if_cut(n_queries, n_documents)}"
        )
    if relevance.dtype.kind not in "fiub":
        raise TypeError(f"relevance must hold grades, which are numbers, not {relevance.dtype}.")
    inputs.check_structure(relevance)
    if relevance.dtype == np.float16:  # which SciPy does not store
        relevance = relevance.astype(np.float32)
    grades = sparse.csr_array(relevance).astype(np.float64)
    grades.sum_duplicates()
    check_values("relevance", grades)
    grades.data = grades.data.clip(0)  # TREC's files grade a useless document -1
    grades.eliminate_zeros()
    return grades


def _one_each(numbers: Array, n_documents: int) -> sparse.csr_array:
    is_whole = numbers.dtype.kind == "f" and (numbers == np.round(numbers)).all()
    if numbers.dtype.kind not in "iu" and not is_whole:
        raise TypeError(
            "With one value for each query, relevance must hold row numbers of the documents, "
            f"which are integers, not {numbers.dtype}."
        )
    if len(faults := np.flatnonzero((numbers < -1) | (numbers >= n_documents))):
        raise ValueError(
            f"relevance names document {numbers[faults[0]]} (see query {faults[0]}), but they "
            f"count from 0 to {n_documents - 1}. Use -1 for a query that has none."
            + _if_cut(len(numbers), n_documents)
        )
    asking = np.flatnonzero(numbers >= 0)
    cells = asking, numbers[asking].astype(np.int64)
    return sparse.csr_array((np.ones(len(asking)), cells), (len(numbers), n_documents))


def _if_cut(n_queries: int, n_documents: int) -> str:
    return (n_queries == n_documents) * (
        " scikit-learn's cross-validation splits documents too if they are as many as the queries:"
        " use fastml.compare, or append a row of zeros to them."
    )


def answerable(grades: sparse.csr_array) -> Array:
    """The queries that have a relevant document, of which there must be one."""
    if not grades.nnz:
        raise ValueError("No query has a relevant document: every grade in relevance is 0.")
    return np.flatnonzero(np.diff(grades.indptr))


def ranking_terms(grades: sparse.csr_array, found: Array) -> dict[str, Array]:
    """Each query's scores, for the k documents that it found in order."""
    (m, k), counts = found.shape, np.diff(grades.indptr)
    discounts, owners = 1 / np.log2(np.arange(2, k + 2)), np.repeat(np.arange(m), counts)
    gains = np.asarray(grades[np.arange(m).repeat(k), found.ravel()]).reshape(m, k)
    falling = grades.data[np.lexsort((-grades.data, owners))]
    ranks = np.arange(grades.nnz) - grades.indptr[owners]
    ideal = np.bincount(owners, falling * np.append(discounts, 0)[ranks.clip(max=k)], m)
    hits = gains > 0
    terms = (
        (gains * discounts).sum(axis=1) / ideal,
        hits.sum(axis=1) / counts,
        hits.any(axis=1) / (hits.argmax(axis=1) + 1),
    )
    return dict(zip(RANKING_SCORES, terms, strict=True))


@dataclass(eq=False)
class RelevanceTask(Task):
    """Queries that each have a relevant document. A split divides them, and never the corpus.

    A placement's points are a `Corpus`, which its queries search by inner product.
    """

    target, measure, item = "queries", f"nDCG@{CUTOFF}", "query"
    is_search = equally_safe = True
    grades: sparse.csr_array
    groups: Array  # near copies of a query share a number, and are held out together

    def __len__(self) -> int:
        return len(self.groups)

    def splits(self, seed: int, n_folds: int = 4, enough: int = 500) -> list[Split]:
        folds = deal(np.zeros(len(self), np.int64), self.groups, n_folds, enough, seed)
        rng = np.random.default_rng(seed)
        return [
            each._replace(held=np.sort(rng.permutation(each.held)[:_MOST_HELD])) for each in folds
        ]

    def score(self, placements: Sequence[Placement]) -> Scores:
        """By how each held query ranks the whole corpus."""
        held = held_rows([each.split for each in placements])
        ranked = np.vstack([each.points.search(each.queries, _DEPTH) for each in placements])
        deep, read = (ranking_terms(self.grades[held], ranked[:, :k]) for k in (_DEPTH, CUTOFF))
        # A map can gain by favouring the documents that it knows. So the queries for other
        # documents count for at least half of the merit.
        is_new = np.concatenate([self._ask_for_new(each.split) for each in placements])
        factor = np.clip(np.sum(~is_new) / max(is_new.sum(), 1), 1, _MOST_EMPHASIS)
        factors = np.where(is_new, factor, 1)
        merits = deep["ndcg"] * factors / factors.mean()
        return Scores(merits, read["ndcg"], np.ones(len(held)), self.groups[held])

    def _ask_for_new(self, split: Split) -> Array:
        """Whether each held query names only documents that no fitted one does."""
        is_named = np.bincount(self.grades[split.fitted].indices, minlength=self.grades.shape[1])
        return self.grades[split.held] @ is_named == 0

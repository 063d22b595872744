"""The sets of queries and documents."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

import fastml

DEVELOPED_ON = ("cranfield", "nl2bash", "medquad", "abtbuy", "xquad_en")
SET_ASIDE = ("skills", "amazongoogle", "xquad_de")
SETS = DEVELOPED_ON + SET_ASIDE


class Search(NamedTuple):
    """Training queries and test queries of one corpus, with their grades."""

    queries: np.ndarray
    grades: sparse.csr_array
    new_queries: np.ndarray
    new_grades: sparse.csr_array
    documents: np.ndarray

    def ndcg(self, queries: np.ndarray, documents: np.ndarray) -> float:
        """In percent, for the test queries and the documents in some form."""
        return 100 * fastml.ranking_scores(queries, documents, self.new_grades)["ndcg"]

    def gain(self, queries: np.ndarray, documents: np.ndarray) -> float:
        """Over the cosine."""
        return self.ndcg(queries, documents) - self.ndcg(self.new_queries, self.documents)

    def with_few(self, count: int, seed: int) -> "Search":
        """With a draw of the training queries."""
        drawn = np.random.default_rng(seed).permutation(len(self.queries))[:count]
        return self._replace(queries=self.queries[drawn], grades=self.grades[drawn])

    def unseen(self) -> "Search":
        """With the test queries none of whose documents a training query names."""
        kept = np.flatnonzero(self.new_grades @ (self.grades.sum(axis=0) > 0) == 0)
        return self._replace(new_queries=self.new_queries[kept], new_grades=self.new_grades[kept])


def load(folder: Path, name: str) -> Search:
    with np.load(folder / "retrieval" / f"{name}.npz") as stored:
        Q, D = (stored[part].astype(np.float32) for part in ("queries", "documents"))
        cells = stored["grades"].astype(float), tuple(stored["pairs"].T)
        train, test = np.flatnonzero(~stored["is_test"]), np.flatnonzero(stored["is_test"])
    grades = sparse.csr_array(cells, (len(Q), len(D)))
    return Search(Q[train], grades[train], Q[test], grades[test], D)

"""A comparison's score when the rows are queries of a corpus."""

import time
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone

from fastml._evaluation.ranking import ranking_scores
from fastml._evaluation.trials import Scoring, Split, Trial
from fastml._matching.adapter.estimator import SearchAdapter
from fastml._numerics.scaling import dense, squared_norms, stacked
from fastml._numerics.search.corpus import Corpus, read_vectors
from fastml._tasks.relevance import RANKING_SCORES, read_grades
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Rows, Table
from fastml.base import Learner


@dataclass(frozen=True)
class SearchScoring(Scoring):
    """The held-out queries rank the whole corpus."""

    documents: Rows = None

    @classmethod
    def read(
        cls, scoring: Any, named: dict[str, Any], queries: Table, relevance: Any, documents: Table
    ) -> tuple[Self, Rows, sparse.csr_array]:
        """What `compare` was asked for, with its checked queries and grades."""
        if not (scoring is None or (isinstance(scoring, str) and scoring in RANKING_SCORES)):
            raise ValueError(
                f"With documents, scoring must be one of {', '.join(RANKING_SCORES)}; "
                f"not {scoring!r}."
            )
        for name, model in named.items():
            if not hasattr(model, "transform"):
                raise TypeError(f"A search scores a transform, and {name} has none.")
            if isinstance(model, Learner) and model.learns_from and Pairs not in model.learns_from:
                raise TypeError(f"{name} does not learn from pairs, so it cannot from queries.")
        rows = read_vectors("X", queries)
        corpus = Corpus.of(documents, rows.shape[1])
        grades = read_grades(relevance, rows.shape[0], len(corpus))
        return cls(scoring or "ndcg", documents=corpus.source), rows, grades

    def run(self, model: Any, X: Rows, y: Any, groups: Array | None, split: Split) -> Trial:
        began, (train, held) = time.perf_counter(), split
        with config_context(transform_output="default"):
            sides = self._vectors(clone(model), X[train], y[train], X[held])
        score = ranking_scores(*sides, y[held])[self.name]
        return Trial(score, time.perf_counter() - began, None)

    def _vectors(self, model: Any, known: Rows, grades: Any, new: Rows) -> tuple[Rows, Rows]:
        """The new queries and the documents, to be ranked by their inner products."""
        if isinstance(model, SearchAdapter):
            model.fit(known, grades, documents=self.documents)
            return model.transform(new), model.documents_
        if not isinstance(model, Learner):
            return model.fit(self.documents).transform(new), model.transform(self.documents)
        cells = grades.tocoo()
        ends = np.column_stack([cells.row, known.shape[0] + cells.col])
        pairs = Pairs(ends, np.ones(len(ends), bool), cells.data)
        model.fit(stacked([known, self.documents]), pairs)
        queries, documents = (dense(model.transform(side)) for side in (new, self.documents))
        # The nearest d is that with the greatest q . d - |d|^2 / 2.
        return (
            np.column_stack([queries, np.ones(len(queries))]),
            np.column_stack([documents, -squared_norms(documents.astype(np.float64)) / 2]),
        )

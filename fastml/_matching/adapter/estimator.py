"""The search adapter, as an estimator."""

import os
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._core.threads import threads
from fastml._matching.adapter.choice import Adaptation
from fastml._matching.adapter.frame import directions
from fastml._methods.fitting.sampling import draw_seed
from fastml._model.estimator import Estimator
from fastml._model.maps.chained import IdentityMap
from fastml._model.maps.cosine import CosineMap
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.stored import expect_part
from fastml._model.summary import Log, Summarized, Summary, counted
from fastml._numerics.checks import finite_result
from fastml._numerics.parameters import BOOLEAN, COUNT, NONE, SIZE
from fastml._numerics.scaling import irregular_direction
from fastml._numerics.search.corpus import Corpus, read_vectors
from fastml._tasks.duplicates import paraphrase_groups
from fastml._tasks.relevance import RelevanceTask, answerable, read_grades
from fastml._typing import Array, Seed, Table

_WIDEST = 8192  # a map is square
_MOST_QUERIES = 100_000  # a budget of time: each searches the corpus for its negatives


class SearchAdapter(Summarized, ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Adapts embeddings to a search, from queries and the documents that they should find.

    It learns a matrix for the queries and, with `reindex`, one for the documents. Every choice is
    made by how held-out queries rank the whole corpus. Unless they show a clear gain, the ranking
    stays as it was.

    Parameters
    ----------
    n_components : int, optional
        The width of the output, for a smaller index. It needs ``reindex=True``.
    reindex : bool, default=False
        Whether the documents may change. If not, an existing index serves as it is. If so, they
        are mapped too, and each may also move towards its own queries.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        The seed that deals the queries into folds; 0 without it.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    documents_ : ndarray of shape (n_documents, n_components)
        The training corpus, ready for an inner-product index. Without `reindex` it is the given
        array, not a copy. `save` stores it; delete the attribute first to leave it out.
    validation_scores_ : dict
        The nDCG@10 of held-out queries against the whole corpus: under "plain" for the vectors
        as they came, and under "chosen" for the adapter.
    components_ : ndarray of shape (n_components, n_features)
        `transform` returns ``Q @ components_.T``, with each row scaled to length 1.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import SearchAdapter, ranking_scores
    >>> rng = np.random.default_rng(0)
    >>> documents = rng.normal(size=(400, 16))
    >>> queries = documents + rng.normal(size=(400, 16)) * np.repeat([5, 0.2], [4, 12])
    >>> wanted = np.arange(400)  # query i should find document i
    >>> adapter = SearchAdapter().fit(queries[:300], wanted[:300], documents=documents)
    >>> before = ranking_scores(queries[300:], documents, wanted[300:])
    >>> after = ranking_scores(adapter.transform(queries[300:]), documents, wanted[300:])
    >>> after["ndcg"] > before["ndcg"] + 0.3
    True
    """

    parameter_rules = {"n_components": NONE | COUNT, "reindex": BOOLEAN, "verbose": BOOLEAN | SIZE}
    _stored = {"map": "_map_", "document map": "_document_map_", "summary": "_summary_"}
    n_components: int | None
    reindex: bool
    verbose: bool | int
    random_state: Seed
    _map_: CosineMap
    _document_map_: LinearMap | IdentityMap

    def __init__(
        self,
        n_components: int | None = None,
        *,
        reindex: bool = False,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._map_.n_outputs

    @property
    def components_(self) -> Array:
        """The queries' matrix."""
        check_is_fitted(self)
        return self._map_.components

    def fit(self, queries: Table, relevance: Any, *, documents: Table) -> Self:
        """Learn from queries whose relevant documents are known.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)
            Their embeddings. One with no relevant document is left out.
        relevance : array-like or sparse matrix of shape (n_queries, n_documents), or (n_queries,)
            Grades, with 0 or less for a document that is not relevant; or for each query the row
            number of its one document, or -1 if it has none.
        documents : array-like of shape (n_documents, n_features)
            The whole corpus, as the index holds it: for a cosine index, at unit length. A
            memory-mapped array is read a block at a time.

        Returns
        -------
        self
        """
        with self._fitting(), Log(self.verbose, 2) as log:
            rows = _dense_vectors("queries", queries)
            self._note_columns(queries)
            self._check_width(rows.shape[1])
            corpus = Corpus.of(_dense("documents", documents), rows.shape[1])
            grades = read_grades(relevance, len(rows), len(corpus))
            seed = draw_seed(self.random_state)
            log.note("Read", f"{len(rows):,} queries and {counted(len(corpus), 'document')}")
            rows, task = _training_queries(rows, grades, seed, log)
            found = Adaptation(
                rows, task, corpus, self.n_components, self.reindex, seed, log
            ).adapt()
            del rows  # before the corpus is gathered
            self._map_, self._document_map_ = found.maps
            self.documents_ = found.corpus.gathered() if self.reindex else corpus.source
            self.validation_scores_, self._summary_ = found.scores, log.summary
        return self

    def _check_width(self, width: int) -> None:
        if width > _WIDEST:
            raise ValueError(
                f"SearchAdapter takes at most {_WIDEST:,} columns, not {width:,}. Reduce them."
            )
        if self.n_components is not None and not self.reindex:
            raise ValueError(
                "n_components needs reindex=True: narrower queries cannot search the documents "
                "as they are."
            )
        if self.n_components is not None and self.n_components > width:
            raise ValueError(
                f"n_components={self.n_components} is more than the {width} features. Lower it."
            )

    def transform(self, Q: Table) -> Array:
        """Map queries, to send to an inner-product index.

        Parameters
        ----------
        Q : array-like of shape (n, n_features)
            Embeddings of queries.

        Returns
        -------
        ndarray of shape (n, n_components)
            Rows of length 1, in float32 if Q is float32 or float16.
        """
        if not self._is_plain(Q):
            check_is_fitted(self)
            if len(np.shape(Q)) == 2:
                self._check_columns(Q)
        return self._apply(self._map_, "Q", Q)

    def transform_documents(self, D: Table) -> Array:
        """Map documents, to add to the index. Without `reindex` they come back unchanged.

        For the training corpus use `documents_`, in which documents may also have moved.

        Parameters
        ----------
        D : array-like of shape (n, n_features)
            Embeddings of documents.

        Returns
        -------
        ndarray of shape (n, n_components)
            The rows to index, in float32 if D is float32 or float16.
        """
        check_is_fitted(self)
        return self._apply(self._document_map_, "D", D)

    def _apply(self, side: Map, name: str, X: Table) -> Array:
        with threads(self.n_threads), np.errstate(over="ignore", invalid="ignore"):
            rows = _dense_vectors(name, X)
            if rows.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"{name} has {rows.shape[1]} columns, but the adapter was fitted to "
                    f"{self.n_features_in_}."
                )
            return finite_result(side.transform(rows))

    def to_onnx(self, path: str | os.PathLike[str], *, documents: bool = False) -> None:
        """Write `transform` as an ONNX graph, to serve without Python. Needs the onnx extra.

        The graph takes "X", float32 of shape (n, n_features), and gives "Z", float32 of shape
        (n, n_components). It does not check its input.

        Parameters
        ----------
        path : str or path-like
            The file. An earlier one is replaced only once the new one is whole.
        documents : bool, default=False
            Write `transform_documents` instead.
        """
        from fastml._columns.graph import export

        check_is_fitted(self)
        export(self._document_map_ if documents else self._map_, self.n_features_in_, path)

    def _check_state(self) -> None:
        expect_part("map", self._map_, CosineMap, self.n_features_in_)
        expect_part("document map", self._document_map_, Map, self.n_features_in_)
        expect_part("summary", self._summary_, Summary, 0)
        width = self._map_.n_outputs
        documents = getattr(self, "documents_", np.empty((0, width)))
        is_matrix = isinstance(documents, np.ndarray) and documents.dtype.kind in "fiub"
        if not is_matrix or {documents.shape[1:], (self._document_map_.n_outputs,)} != {(width,)}:
            raise ValueError("its documents do not match its queries")


def _dense(name: str, X: Table) -> Table:
    if sparse.issparse(X):
        raise TypeError(
            f"SearchAdapter takes dense embeddings, but {name} is sparse. Use toarray(), or "
            "TruncatedSVD for wide rows."
        )
    return X


def _dense_vectors(name: str, X: Table) -> Array:
    return read_vectors(name, _dense(name, X))


def _training_queries(
    rows: Array, grades: sparse.csr_array, seed: int, log: Log
) -> tuple[Array, RelevanceTask]:
    """Those with a relevant document, at length 1, and in an order that their content decides."""
    kept = answerable(grades)
    if len(kept) < len(rows):
        log.note("Left out", f"{len(rows) - len(kept):,} of the queries, with no relevant document")
    if len(kept) > _MOST_QUERIES:
        kept = np.sort(np.random.default_rng(seed).choice(kept, _MOST_QUERIES, replace=False))
        log.note("Queries", f"the adapter is learned from {len(kept):,}")
    queries = directions(rows[kept])
    # A sum with odd weights is equal for equal rows, and hardly moves if they are rounded.
    keys = np.einsum("ij,j->i", queries, irregular_direction(queries.shape[1]))
    order = np.argsort(keys, kind="stable")
    groups = np.unique(keys[order], return_inverse=True)[1]
    queries, grades = queries[order], grades[kept[order]]
    return queries, RelevanceTask(grades, paraphrase_groups(queries, grades, groups))

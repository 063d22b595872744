"""Turning each named document towards its own queries, after NUDGE (Zeighami et al., 2024)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._model.maps.cosine import to_unit_length
from fastml._numerics.products import Features
from fastml._numerics.scaling import scale_rows
from fastml._numerics.search.corpus import Corpus
from fastml._typing import Array

ANGLES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7)  # in radians


@dataclass
class Moves:
    """The queries' points, and the corpus that they search."""

    corpus: Corpus
    named: Array  # the rising numbers of the documents that may move
    queries: Array
    pulls: sparse.csr_array  # of each query on each named document

    @classmethod
    def of(cls, corpus: Corpus, queries: Array, grades: sparse.csr_array) -> Self:
        """A query pulls on a document by its grade."""
        named = np.unique(grades.indices)
        pulls = sparse.csr_array(grades[:, named].T)
        pulls = scale_rows(pulls, 1 / np.asarray(pulls.sum(axis=1)).ravel())
        return cls(corpus, named, queries, pulls.astype(queries.dtype))

    def by(self, angle: float) -> Corpus:
        """The corpus once each has turned so far, or has reached its queries. Lengths are kept."""
        documents = np.empty((len(self.named), self.queries.shape[1]), self.corpus[:1].dtype)
        for piece in pieces(*documents.shape):
            points = self.corpus[self.named[piece]].copy()
            lengths = to_unit_length(points) * points.any(axis=1)
            across = Features(self.pulls[piece]).embed(self.queries).astype(points.dtype)
            along = np.einsum("ij,ij->i", across, points)
            across -= along[:, None] * points
            has_way = np.abs(across).max(axis=1) > 1e-6
            turn = np.arctan2(to_unit_length(across), along).clip(max=angle) * has_way
            turned = np.cos(turn)[:, None] * points + np.sin(turn)[:, None] * across
            documents[piece] = turned * lengths[:, None]
        return replace(self.corpus, replaced=(self.named, documents))

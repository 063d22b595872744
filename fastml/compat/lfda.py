"""metric-learn's LFDA."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.notices import warn
from fastml._methods.lfda import EMBEDDING, lfda_map
from fastml._numerics.parameters import COUNT, NONE
from fastml._numerics.scatter import leading
from fastml._typing import Table
from fastml.compat._fits import centred, count_outputs
from fastml.compat.base_metric import Supervised


class LFDA(Supervised):
    """metric-learn's LFDA, with the local scaling of the paper and no n x n array.

    Parameters
    ----------
    n_components, k, embedding_type, preprocessor
        As in metric-learn.

    Attributes
    ----------
    components_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    n_components: int | None
    k: int | None
    embedding_type: str

    def __init__(
        self,
        n_components: int | None = None,
        k: int | None = None,
        embedding_type: str = "weighted",
        preprocessor: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers, and their classes."""
        with self._fitting():
            rows, codes = self._training_classes(X, y)
            n, d = rows.shape
            count = count_outputs(self.n_components, "identity", d, ("identity",))
            (COUNT | NONE).check("k", self.k)
            EMBEDDING.check("embedding_type", self.embedding_type)
            most = max(d - 1, 1)
            if self.k is not None and self.k > most:
                warn(f"k={self.k} is more than metric-learn allows for {d} features: using {most}.")
            order, k = np.argsort(codes, kind="stable"), min(self.k or 7, most)
            # metric-learn adds the scatter within classes where the paper subtracts it.
            axes, _ = lfda_map(
                centred(rows[order]), codes[order], k, 0.0, self.embedding_type, lift=2.0
            )
            if self.embedding_type != "orthonormalized":
                axes /= np.sqrt(n)  # the paper whitens the scatter's sum, not its mean
            self.components_ = leading(axes, count).T
        return self

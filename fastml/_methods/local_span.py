"""The coordinates in which GLML and PLML work."""

import numpy as np

from fastml._core.memory import require_memory
from fastml._model.maps.local import RowSpan
from fastml._model.maps.scaler import Scaler
from fastml._numerics.axes import leading_axes
from fastml._numerics.scaling import column_moments, dense
from fastml._typing import Rows


def fit_span(X: Rows, standardize: bool) -> RowSpan:
    """Scale the rows to a total variance of 1; if they are few, keep only their span."""
    scaler = Scaler.for_setting(X, standardize)
    scaler.factors /= np.sqrt(np.sum(column_moments(scaler.transform(X))[1] ** 2)) or 1
    scaled = scaler.transform(X.astype(np.float64))
    centre, basis = np.ravel(scaled.mean(axis=0)), None
    if X.shape[1] >= X.shape[0]:
        basis = leading_axes(dense(scaled) - centre, X.shape[0])[0]
    return RowSpan(scaler, centre, basis)


def require_local_memory(learner: str, X: Rows, n_matrices: float, advice: str) -> None:
    """Refuse a fit whose dense rows and square matrices cannot be held."""
    n, d = X.shape
    dense_rows, matrices = 5 * 8 * n * d, 8 * n_matrices * min(n, d) ** 2
    require_memory(dense_rows + matrices, f"{learner} on {n:,} rows and {d:,} features", advice)

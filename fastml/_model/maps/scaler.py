"""The encoder of numeric columns."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from fastml._model.maps.map import Encoder
from fastml._model.stored import Shape
from fastml._numerics.checks import magnitude, stored
from fastml._numerics.products import embed
from fastml._numerics.scaling import column_moments, dense, safe_unit, scale_columns
from fastml._typing import Array, Rows


@dataclass(eq=False)
class Scaler(Encoder, tag="scaler", fields=("shift", "factors", "mixing")):
    """(x - shift) * factors, then @ mixing if there is one. No shift keeps sparse rows sparse."""

    shift: Annotated[Array | None, Shape("d")]
    factors: Annotated[Array, Shape("d")]
    mixing: Annotated[Array | None, Shape("d", None)] = None

    @classmethod
    def standardizing(cls, X: Rows) -> "Scaler":
        """To unit variance and, for dense rows, zero mean. A constant column becomes 0."""
        mean, spread = column_moments(X)
        factors = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-300)
        return cls(None if sparse.issparse(X) else mean, factors)

    @classmethod
    def uniform(cls, n_features: int, unit: float = 1.0) -> "Scaler":
        """Division of every column by `unit`."""
        return cls(None, np.full(n_features, 1 / unit))

    @classmethod
    def for_setting(cls, X: Rows, standardize: bool, keep_scale: bool = False) -> "Scaler":
        """What a `standardize` parameter asks for."""
        if standardize:
            return cls.standardizing(X)
        return cls.uniform(X.shape[1], 1.0 if keep_scale else safe_unit(X))

    @property
    def n_outputs(self) -> int:
        return len(self.factors) if self.mixing is None else self.mixing.shape[1]

    def transform(self, X: Rows) -> Rows:
        """The scaled rows. One too far out to square is moved in; it is still far."""
        far = 1e15 if X.dtype == np.float32 else 1e100
        with np.errstate(over="ignore"):
            if self.shift is None:
                scaled = scale_columns(X, self.factors)
            else:
                scaled = dense(X) - self.shift
                scaled *= self.factors
        if self.mixing is not None:
            scaled = embed(_within(far, scaled).astype(np.float64), self.mixing)
        return _within(far, scaled).astype(X.dtype, copy=False)

    def pull_back(self, X: Rows, tensors: Array) -> Array:
        if self.mixing is not None:
            tensors = self.mixing @ tensors @ self.mixing.T
        return (tensors * np.outer(self.factors, self.factors)).astype(X.dtype, copy=False)


def _within(far: float, X: Rows) -> Rows:
    if not magnitude(X) < far:
        values = stored(X)
        np.clip(values, -far, far, out=values)
    return X

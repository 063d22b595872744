"""From a table's matrix, with its codes and NaNs, to columns that a distance can use."""

from dataclasses import dataclass

import numpy as np

from fastml._model.maps.map import Encoder
from fastml._model.stored import expect
from fastml._numerics.scaling import dense
from fastml._typing import Array, Rows

GAP = -2.0  # in `flag_codes`, it stands for a missing value
FAR = 1e15  # float32 can still square it


@dataclass(eq=False)
class ColumnEncoder(
    Encoder,
    tag="columns",
    fields=("numbers", "fill", "shift", "factors", "knee", "flag_columns", "flag_codes"),
):
    """The numeric columns, scaled, and then indicators of categories and of missing values.

    A number becomes z = (x - shift) * factor, or `fill` if it is missing. With a `knee`, what
    exceeds it by t adds only t / (1 + |t| / knee), so no cell is further out than twice the knee.
    An indicator is 1 where its column holds its code.
    """

    numbers: Array
    fill: Array
    shift: Array
    factors: Array
    knee: float | None
    flag_columns: Array
    flag_codes: Array

    @property
    def sources(self) -> Array:
        """The table's column behind each output."""
        return np.concatenate([self.numbers, self.flag_columns])

    @property
    def n_outputs(self) -> int:
        return len(self.numbers) + len(self.flag_columns)

    def _scaled(self, X: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = (X.take(self.numbers, axis=1) - self.shift) * self.factors
        np.copyto(scaled, self.fill, where=np.isnan(scaled))
        return scaled.clip(-FAR, FAR, out=scaled)

    def transform(self, X: Rows) -> Array:
        X = dense(X)
        scaled = self._scaled(X)
        if self.knee is not None:
            inner = scaled.clip(-self.knee, self.knee)
            scaled -= inner
            scaled /= 1 + np.abs(scaled) / self.knee
            scaled += inner
        if not len(self.flag_columns):
            return scaled.astype(X.dtype, copy=False)
        codes = X.take(self.flag_columns, axis=1)
        flags = np.where(self.flag_codes == GAP, np.isnan(codes), codes == self.flag_codes)
        return np.hstack([scaled, flags], dtype=X.dtype)

    def pull_back(self, X: Rows, tensors: Array) -> Array:
        """Categories and NaNs have no small steps, so their rows and columns are 0."""
        X, numbers = dense(X), self.numbers
        slopes = self.factors * ~np.isnan(X[:, numbers])
        if self.knee is not None:
            slopes /= np.maximum(np.abs(self._scaled(X)) / self.knee, 1) ** 2
        pulled = np.zeros((len(X), X.shape[1], X.shape[1]), X.dtype)
        inner = tensors[:, : len(numbers), : len(numbers)]
        pulled[:, numbers[:, None], numbers] = slopes[:, :, None] * inner * slopes[:, None]
        return pulled

    def check(self, n_inputs: int) -> None:
        expect("columns", self.sources, None, indices_below=n_inputs)
        if any(columns.dtype.kind != "i" for columns in (self.numbers, self.flag_columns)):
            raise ValueError("its columns have the wrong type")
        for values, columns in (
            *((values, self.numbers) for values in (self.fill, self.shift, self.factors)),
            (self.flag_codes, self.flag_columns),
        ):
            if len(columns) or len(values):
                expect("column encoder", values, len(columns) or -1)
        if not (self.knee is None or 0 < self.knee < FAR):
            raise ValueError("its column encoder has a wrong bound")

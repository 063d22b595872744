"""Arrow's columns: their types as NumPy's, and their text without an object for each cell."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastml._columns.cells import MISSING_TEXTS, Column
from fastml._typing import Array

_PROBE = 64  # rows. A cast that fails is slow, so these go first.


class ArrowText(Column):
    """A column of Arrow's strings."""

    kind = "O"
    holds_lists = False

    @property
    def data(self) -> Array:
        return self.source.to_numpy()

    def take(self, rows: Any) -> Column:
        taken = self.source[rows] if isinstance(rows, slice) else self.source.take(rows)
        return ArrowText(self.name, taken, self.is_categorical)

    def emptied(self, is_missing: Array) -> Column:
        return ArrowText(self.name, pc.if_else(is_missing, "", self.source), self.is_categorical)

    def equals(self, text: str) -> Array:
        return pc.equal(pc.utf8_trim_whitespace(self.source), text).to_numpy()

    def matches(self, pattern: str) -> Array:
        return pc.match_substring_regex(self.source, pattern).fill_null(False).to_numpy()

    def plain_numbers(self, mark: str | None) -> Array | None:
        if len(self) > _PROBE and self.take(slice(_PROBE)).plain_numbers(mark) is None:
            return None
        if mark != "." and pc.any(pc.match_substring(self.source, ".")).as_py():
            return None
        texts = pc.replace_substring(self.source, ",", ".") if mark == "," else self.source
        return _cast(texts, pa.float64())

    def plain_moments(self) -> Array | None:
        for kind in pa.timestamp("us"), pa.timestamp("us", "UTC"):  # all have a zone, or none
            if (head := _cast(self.source[:_PROBE], kind)) is not None and (head == head).any():
                return _cast(self.source, kind)
        return None

    def _factorized(self) -> tuple[list[Any], Array]:
        chunks = self.source.dictionary_encode("encode").chunks  # which share one dictionary
        codes = np.concatenate([np.empty(0, np.int32), *(each.indices for each in chunks)])
        return chunks[-1].dictionary.to_pylist() if chunks else [], codes


def _cast(texts: Any, kind: Any) -> Array | None:
    """The texts in another type, if all that are not missing suit it."""
    with suppress(pa.ArrowInvalid):
        return texts.cast(kind).to_numpy()
    texts = pc.utf8_trim_whitespace(texts)
    is_missing = pc.is_in(texts, pa.array(sorted(MISSING_TEXTS), texts.type))
    with suppress(pa.ArrowInvalid):
        return pc.if_else(is_missing, None, texts).cast(kind).to_numpy()
    return None


def arrow_column(name: Any, cells: Any, is_categorical: bool = False) -> Column:
    """A chunked array as a column whose cells keep their type, and their nulls."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return arrow_column(name, cells.cast(kind.value_type), True)
    if str(kind) == "string_view":  # which few of Arrow's functions take
        return ArrowText(name, cells.cast(pa.large_string()), is_categorical)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return ArrowText(name, cells, is_categorical)
    if isinstance(kind, pa.ExtensionType):  # such as pandas' periods
        return Column(name, np.asarray(cells.to_pandas()), is_categorical)
    if kind in (pa.int64(), pa.uint64()) and cells.null_count:  # a NaN would round the digits
        return Column(name, np.array(cells.to_pylist(), object), is_categorical)
    return Column(name, cells.to_numpy(), is_categorical)

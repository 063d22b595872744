"""From a Parquet file to sheets whose cells keep their types."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from fastml._cli import limits
from fastml._cli.table import Sheet, named_columns, reading, row_numbers

SIGNATURE = b"PAR1"
_ROWS_AT_ONCE = 256  # few, so that the size limit is met before much is unpacked
_BATCH_BYTES = 2**23
_UNNAMED_INDEX = re.compile(r"__(?:index_level_\d+|null_dask_index)__").fullmatch


def sheets(stream: BinaryIO, in_batches: bool) -> Iterator[Sheet]:
    """Every column but an index that pandas or Dask added."""
    import pandas.core.arrays.arrow.extension_types  # noqa: F401  # or periods are integers
    from pyarrow import Table, parquet, types

    from fastml._columns.arrow import arrow_column

    start = 0
    with reading("Parquet"):
        file = parquet.ParquetFile(stream)
        limits.check_cells(0, file.metadata.num_columns)
        # Parquet itself keeps only categories of text.
        described = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
        categorical = [c["field_name"] for c in described if c["pandas_type"] == "categorical"]
        for parts in _batches(file, in_batches):
            table = Table.from_batches(parts, file.schema_arrow).combine_chunks()
            table.validate(full=True)
            while any(map(types.is_struct, table.schema.types)):
                table = table.flatten()
            named = zip(table.column_names, table.columns, strict=True)
            columns = [
                arrow_column(n, c, n in categorical) for n, c in named if not _UNNAMED_INDEX(n)
            ]
            yield Sheet(named_columns(columns), start + row_numbers(len(table)))
            start += len(table)


def _batches(file: Any, in_batches: bool) -> Iterator[list[Any]]:
    """The rows, measured as they come: the file stores a repeated text only once."""
    from pyarrow import types

    parts: list[Any] = []
    size = cells = 0
    for group in range(file.num_row_groups):  # or pyarrow would read ahead to the end
        limits.check_whole(file.metadata.row_group(group).total_byte_size, 0)
        for part in file.iter_batches(_ROWS_AT_ONCE, row_groups=[group]):
            if in_batches and size + 8 * cells > _BATCH_BYTES:
                yield parts
                parts, size, cells = [], 0, 0
            for column in part.columns:
                spelled = column.dictionary_decode() if types.is_dictionary(column.type) else column
                # A number, or a text's offset, and its null bit fall under the limit on cells.
                size, cells = size + max(0, spelled.nbytes - 9 * len(part)), cells + len(part)
                limits.check_whole(size, cells)
            parts.append(part)
    yield parts

"""From a Parquet file to a sheet whose cells keep their types."""

import re
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np

from fastml._cli import limits
from fastml._cli.table import Sheet, clean_name, named_columns, reading, row_numbers
from fastml._typing import Array

SIGNATURE = b"PAR1"
# Rows; few, so that the size limit is met before much is unpacked.
_BATCH = 256
_UNNAMED_INDEX = re.compile(r"__(?:index_level_\d+|null_dask_index)__").fullmatch


def read(data: bytes) -> Sheet:
    """Every column but an index that pandas or Dask added."""
    from pyarrow import Table, parquet, types

    with reading("Parquet"):
        file = parquet.ParquetFile(BytesIO(data))
        about = file.metadata
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        limits.check_cells(about.num_rows * about.num_columns, about.num_columns)
        limits.check_bytes(sum(group.total_byte_size for group in groups))
        table = Table.from_batches(_batches(file), file.schema_arrow)
        table.validate()
        # Parquet itself keeps only categories of text.
        described = (table.schema.pandas_metadata or {}).get("columns", [])
        categorical = [c["field_name"] for c in described if c["pandas_type"] == "categorical"]
        while any(map(types.is_struct, table.schema.types)):
            table = table.flatten()
        categorical += [field.name for field in table.schema if types.is_dictionary(field.type)]
        kept = [at for at, name in enumerate(table.column_names) if not _UNNAMED_INDEX(name)]
        names, columns = table.select(kept).column_names, [_cells(table[at]) for at in kept]
        categorical = list(map(clean_name, categorical))
    return Sheet(named_columns(names, columns), row_numbers(len(table)), categorical=categorical)


def _cells(column: Any) -> Array:
    from pyarrow import types

    kind = column.type
    if types.is_dictionary(kind):
        return _cells(column.cast(kind.value_type))
    is_long = types.is_int64(kind) or types.is_uint64(kind)  # a NaN would round its digits
    if is_long and column.null_count:
        return np.array(column.to_pylist(), object)
    return column.to_numpy()


def _batches(file: Any) -> Iterator[Any]:
    """The rows, measured as they come: the file stores a repeated text only once."""
    from pyarrow import types

    size = 0
    for batch in file.iter_batches(_BATCH):
        for column in batch.columns:
            spelled = column.dictionary_decode() if types.is_dictionary(column.type) else column
            # A number, or a text's offset, and its null bit fall under the limit on cells.
            size += max(0, spelled.nbytes - 9 * len(spelled))
            limits.check_bytes(size)
        yield batch

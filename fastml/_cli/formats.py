"""From a file to a sheet, through the library that owns its format."""

from argparse import Namespace
from collections.abc import Collection

from fastml._cli import delimited, libsvm, parquet, weka, workbooks
from fastml._cli.files import decode, read_bytes
from fastml._cli.table import Sheet


def read(options: Namespace, expected: Collection[str]) -> Sheet:
    """The command's TABLE, whose header should have the `expected` names."""
    data = read_bytes(options.table)
    if data.startswith(workbooks.SIGNATURES):
        return workbooks.read(data, options, expected)
    if options.sheet:
        raise ValueError(f"{options.table} is not a workbook. Leave out --sheet.")
    if data.startswith(parquet.SIGNATURE) and b"\0" in data:  # or that is a column's name
        return parquet.read(data)
    text = decode(data, options.encoding)
    del data
    if weka.is_arff(text):
        return weka.read(text)
    return libsvm.read(text) if libsvm.is_libsvm(text) else delimited.read(text, options, expected)

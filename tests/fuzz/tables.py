"""Read altered tables of every format, as far as the rows that a command would learn from.

Run `python tests/fuzz/tables.py text`, or `binary`; `cells` fits the reader of columns to odd
cells, stores it and reads others; `batches` reads one file whole and in pieces. It needs Linux.
"""

import datetime
import gzip
import re
import zipfile
from contextlib import suppress
from decimal import Decimal
from functools import partial
from io import BytesIO
from unittest import mock

import campaign
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import xlwt
from campaign import pick
from pyarrow import parquet

from fastml._cli import data, delimited, formats
from fastml._cli.arguments import parser
from fastml._columns import ORDERS, TYPES
from fastml._columns.fitting import Supervision, fit_reader
from fastml._columns.inference import Declared

PARSER = parser()
ROWS = [["size", "town", "n", "kind"]] + [[i / 4, "xyz"[i % 3], i, "ab"[i % 2]] for i in range(24)]
TEXTS = [
    *("", " ", '"', "'", ",", ";", "\t", "\n", "\r", "\0", "\x1a", "\ufeff", "\u2212", "{", "}"),
    *("?", "NA", "nan", "inf", "1e999", "-0", "1,234", "1.234,5", "1 000", "1_0", "$5", "12%", "."),
    *("\u0663", "\u00b2", "\u0663.5", "2020-01-31", "kind", "KIND", "column 1", "{name}", "%", "#"),
    *("1", "9", "0:1", "qid:1", "2147483648:1", "@data", "@attribute a real", "{0 1}", "id", "é"),
    *(
        "Total",
        "1/2/2020",
        "25:61",
        "31 Feb 2020",
        "[1, 2]",
        "[]",
        "(3)",
        "2k",
        "-999",
        "\\",
        "{2}",
    ),
    *("size", "1e-999%", "9" * 400, "_xD83D_", "0001-01-01T00:00+23:59", "007", "true", "1,2 1:1"),
]
VALUES = [None, True, 2**63, 1e308, -1e308, datetime.date(2020, 1, 31), datetime.time(1), *TEXTS]
NUMBERS = [b"0", b"-1", b"1.5", b"1048577", b"2000000000", b"1e999", b"", b"XFD"]
ARROW_CELLS = [
    *([1, None, 2**63 - 1], [0.5, float("nan"), float("inf")], [None], [True, None], [b"\xff"]),
    *([[1], []], [{"a": 1}], [Decimal("1.50")], [datetime.timedelta(1)], TEXTS, [1, 2]),
]
ARROW_TYPES = [pa.float16(), pa.uint64(), pa.timestamp("ms"), pa.date32(), pa.large_string()]
CELLS = [
    *VALUES,
    np.nan,
    pd.NA,
    pd.NaT,
    10**400,
    b"\xff",
    [1, 2],
    (),
    ["a"],
    {1},
    Decimal("NaN"),
]
KINDS = [
    lambda rng: rng.normal(),
    lambda rng: int(rng.integers(100)),
    lambda rng: f"${rng.lognormal(6):,.2f}",
    lambda rng: f"{rng.integers(100)}%",
    lambda rng: f"{rng.integers(1, 29)}/{rng.integers(1, 13)}/202{rng.integers(3)}",
    lambda rng: datetime.datetime(2020, 1, 1) + datetime.timedelta(rng.random() * 900),
    lambda rng: datetime.timedelta(rng.random()),
    lambda rng: f"k{rng.integers(90)}",
    lambda rng: f"PLN {rng.integers(9000)}/m2",
    lambda rng: pick(rng, ["yes", "no", "1.1", "1.10", "Aa", "AA"]),
    lambda rng: f"{rng.integers(1, 29)}JUL2021:{rng.integers(24)}:24 EDT",
    lambda rng: " ".join(rng.choice(["red", "Red", "猫", "a.", "😀", "blue"], 3)),
    lambda rng: rng.normal(size=2),
]
OPTIONS = [
    *(["--no-header"], ["--header"], ["--regress"], ["--decimal", "comma"], ["--missing", "1"]),
    *(["--delimiter", "space"], ["--categorical", "n"], ["--ignore", "town"], ["--group", "n"]),
    *(["--type", "town=date"], ["--type", "n=date"], ["--type", "town=number"], ["--target", "n"]),
    *(["--date-order", "ymd"], ["--type", "size=text"], ["--type", "kind=number"]),
]


def altered_rows(rng, values):
    rows = [list(row) for row in ROWS[: pick(rng, [1, 2, 3, *[25] * 9])]]
    for _ in range(rng.integers(4)):
        row, at, value = pick(rng, rows), rng.integers(4), pick(rng, values)
        match rng.integers(5):
            case 0:
                del row[at:]
            case 1:
                rows.insert(rng.integers(len(rows)), [value] * at)
            case 2:
                for each in rows[1:]:
                    each[at : at + 1] = [value]
            case _:
                row[at : at + rng.integers(2)] = [value]
    return rows


def text_table(rng):
    rows = [list(map(str, row)) for row in altered_rows(rng, TEXTS)]
    match rng.integers(4):
        case 0:
            kinds = zip(ROWS[0], ["real", "string", "integer", "{a,b}"], strict=True)
            head = ["@relation r", *(f"@attribute {name} {kind}" for name, kind in kinds), "@data"]
            lines = head + [",".join(row) for row in rows[1:]]
        case 1:
            lines = [f"{i % 2} 1:{i / 4} {2 + i % 5}:1" for i in range(len(rows))]
        case _:
            lines = map(pick(rng, ",,;\t|").join, rows)
    text = "\n".join(lines)
    for _ in range(rng.integers(3)):  # a long run shows up a pattern that backtracks
        at, run = rng.integers(len(text) + 1), pick(rng, TEXTS) * pick(rng, [1] * 30 + [10**5])
        text = text[:at] + run + text[at + rng.integers(3) :]
    content = text.encode(pick(rng, ["utf-8"] * 6 + ["utf-16", "cp1252"]), "replace")
    return gzip.compress(content) if rng.random() < 0.05 else content


def xlsx(rng, stream):
    book, whole = openpyxl.Workbook(), BytesIO()
    for row in altered_rows(rng, [value for value in VALUES if value not in ("\0", "\x1a")]):
        book.active.append(row)
    book.save(whole)
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(stream, "w") as new:
        for name in old.namelist():
            part = old.read(name)
            if "sheet1" in name and (numbers := list(re.finditer(rb'(?<=[">])[A-D]?\d+', part))):
                start, end = pick(rng, numbers).span()
                part = part[:start] + pick(rng, NUMBERS) + part[end:]
            if rng.random() > 0.02:
                new.writestr(name, part)


def xls(rng, stream):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for at, row in enumerate(altered_rows(rng, VALUES)):
        for column, value in enumerate(row):
            style = xlwt.easyxf(num_format_str=pick(rng, ["0"] * 99 + ["d-mmm-yy"]))
            sheet.write(at, column, value, style)
    book.save(stream)


def arrow(rng, stream):
    names, columns = list(ROWS[0]), [pa.array(cells) for cells in zip(*ROWS[1:], strict=True)]
    at = rng.integers(4)
    columns[at] = pa.array((pick(rng, ARROW_CELLS) * 24)[:24])
    with suppress(pa.ArrowException):  # the type does not suit these cells
        if rng.random() < 0.5:
            columns[at] = columns[at].cast(pick(rng, ARROW_TYPES), safe=False)
        elif rng.random() < 0.3 and columns[at].null_count == 0:
            columns[at] = columns[at].dictionary_encode()
    if rng.random() < 0.2:
        names[rng.integers(4)] = pick(rng, [*TEXTS, "__index_level_0__"])
    parquet.write_table(pa.table(columns, names)[: pick(rng, [0, 1, 24, 24, 24])], stream)


def binary_table(rng):
    pick(rng, [xlsx, xls, arrow, arrow])(rng, stream := BytesIO())
    content = bytearray(stream.getvalue())
    for _ in range(pick(rng, [0, 0, 0, 1, 3])):
        content[rng.integers(len(content))] = rng.integers(256)
    return content


def case(make, rng, folder):
    (folder / "table").write_bytes(make(rng))
    flags = pick(rng, [[], *[["--target", "kind"]] * 9, ["--target", "size"], ["--target", "1"]])
    flags = flags + (pick(rng, OPTIONS) if rng.random() < 0.25 else [])
    try:
        table = data.labelled(PARSER.parse_args(["compare", str(folder / "table"), *flags]))
    except Exception as error:
        if campaign.is_worded(error):
            return "refused"
        error.add_note(str(flags))
        raise
    assert len(table.X) == len(table.as_stored) == len(table.y) > 0
    return "read"


def batches_case(rng, folder):
    """A long file's cells are the same whole as in batches, wherever its pieces end."""
    rows = [list(map(str, row)) for _ in range(20) for row in ROWS[1:]]
    for _ in range(rng.integers(6)):  # below the first batch, which shows the header
        row, cell = pick(rng, rows[200:]), pick(rng, TEXTS) + pick(rng, TEXTS)
        row[rng.integers(4)] = pick(rng, [cell, '"{}"'.format(cell.replace('"', '""'))])
    text = pick(rng, ["\n", "\r\n"]).join(map(pick(rng, ",;\t").join, [ROWS[0], *rows]))
    (folder / "table").write_bytes(text.encode(pick(rng, ["utf-8", "utf-8", "utf-16"])))
    options, found = PARSER.parse_args(["compare", str(folder / "table")]), []
    for size, in_batches in (2**20, False), (4 * int(rng.integers(16, 128)), True):
        try:
            sample = mock.patch.object(delimited, "_SAMPLE", 64)  # which a piece is never under
            with mock.patch.object(formats, "_PIECE", size), sample:
                sheets = list(formats.sheets(options, ROWS[0], in_batches))
            found.append([[c for s in sheets for c in s.text(name)] for name in ROWS[0]])
        except ValueError as error:
            if not campaign.is_worded(error):
                raise
            found.append(None)
    assert found[0] == found[1]
    return "refused" if found[0] is None else "read"


def odd_frame(rng, kinds, n):
    """Columns of the given kinds, in each of which a few cells, or all, are something else."""
    columns = {}
    for at, kind in enumerate(kinds):
        cells = [kind(rng) for _ in range(n)]
        for row in rng.permutation(n)[: pick(rng, [0, 0, 1, 3, n])]:
            cells[row] = pick(rng, CELLS)
        column = pd.Series(cells, dtype=object)
        columns[["id", "a", "zip", "b"][at]] = (
            column.infer_objects() if rng.random() < 0.5 else column
        )
    return pd.DataFrame(columns)


def or_refused(reader, X):
    try:
        return reader.read(X)
    except ValueError as error:
        if not campaign.is_worded(error):
            raise
        return None


def cells_case(rng, folder):
    kinds, n = [pick(rng, KINDS) for _ in range(rng.integers(1, 5))], pick(rng, [1, 2, 5, 30, 150])
    X, rows = odd_frame(rng, kinds, n), np.arange(n)
    types = {0: pick(rng, TYPES)} if rng.random() < 0.3 else {}
    declared = Declared(types, pick(rng, [None, ".", ","]), pick(rng, [None, *ORDERS]))
    # The target follows the first column, so that maps are learned.
    y = pd.factorize(X["id"].map(repr))[0][:, None] % pick(rng, [1, 2, 3]) * 1.0
    groups, splits = (
        pick(rng, [None, rows // 4]),
        pick(rng, [(), [(rows[: n // 2], rows[n // 2 :])]]),
    )
    supervision = pick(rng, [None, *[Supervision(y, np.ones(n), groups, splits)] * 3])
    try:
        reader, matrix, *_, as_read = fit_reader(X, declared, supervision)
    except ValueError as error:
        if campaign.is_worded(error):
            return "refused"
        raise
    reader.check(len(kinds))
    again = reader.read(X, declared.decimal, declared.date_order)
    ends = reader.sources.searchsorted([block.position + 1 for block in reader.blocks])
    spans = (range(end - b.n_learned, end) for b, end in zip(reader.blocks, ends, strict=True))
    learned = [column for span in spans for column in span]
    fixed = np.setdiff1d(np.arange(matrix.shape[1]), learned)
    np.testing.assert_array_equal(again[:, fixed], matrix[:, fixed])
    np.testing.assert_array_equal(again, matrix if as_read is None else as_read)
    assert np.isfinite(matrix[:, learned]).all()
    new = odd_frame(rng, kinds, 3)
    together, *alone = (or_refused(reader, rows) for rows in (new, new[:1], new[1:2], new[2:]))
    assert (together is None) == any(row is None for row in alone)
    if together is not None:
        assert not np.isinf(together).any()
        np.testing.assert_array_equal(together, np.vstack(alone))
    return "read"


if __name__ == "__main__":
    campaign.run(
        {
            "text": partial(case, text_table),
            "binary": partial(case, binary_table),
            "batches": batches_case,
            "cells": cells_case,
        },
        __doc__,
    )

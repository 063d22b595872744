"""`fastml predict` reads a file in batches, by the fit's plans, and keeps cells as they are."""

import csv
import gzip
import os
import shlex
import subprocess
import sys
import zipfile
from decimal import Decimal
from io import BytesIO, StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from numpy.testing import assert_array_equal
from pyarrow import parquet as arrow_parquet
from test_formats import with_cell_moved, written, xlsx

from fastml._cli import delimited, formats, limits, parquet
from fastml._cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Commands beside a model m, which predicts whether x is over 0."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        return main(shlex.split(command)), *capsys.readouterr()

    Path("t.csv").write_text("x,y\n" + "".join(f"{k - 9.5},{k > 9}\n" for k in range(20)))
    run("fit t.csv --target y --method covariance --neighbors 1 --output m")
    return run


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(formats, "_PIECE", 256)
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 256)


def rows(text):
    return list(csv.reader(StringIO(text, newline="")))[1:]


NOTES = ["plain", "a, b", 'a "b"', "two\nlines\n\nor more", "sum\r=1+1", "x\\,y", '\\"é\\', ""]


@pytest.mark.parametrize("form", ["utf-8", "utf-16", "gzip", "parquet", "gzipped parquet"])
def test_any_cut_into_batches_gives_each_row_once(form, run, rng, small_batches, monkeypatch):
    frame = pd.DataFrame(
        {"note": rng.choice(NOTES, 900), "x": rng.normal(size=900).round(3) + 1e-4}
    )
    text = frame.to_csv(index=False, lineterminator="\r\n")
    content = (
        frame.to_parquet() if "parquet" in form else text.encode(form.replace("gzip", "utf-8"))
    )
    Path("q").write_bytes(gzip.compress(content) if "gzip" in form else content)
    if "parquet" not in form:
        monkeypatch.setattr(limits, "MAX_CELLS", 100)  # of which a batch has fewer
    status, out, _ = run("predict m q --keep note")
    assert status == 0
    assert rows(out) == [[note, str(x > 0)] for note, x in frame.to_numpy()]


def test_asides_and_errors_far_down_a_file(run, small_batches):
    section = "x,n,name\n" + "".join(f"{k % 9 - 4.5},{k},p{k}\n" for k in range(300))
    Path("q.csv").write_text(f"Title\n{section}\n{section}\nSource: our own survey\n")
    assert len(rows(run("predict m q.csv")[1])) == 600
    for line, message in {
        "1,2,3,4": "Row 302 has more cells",
        '1,2,"open': "Row 302 opens a quote",
        "1 2x,2,3": "'x', row 302: '1 2x' is not a number",
    }.items():
        Path("q.csv").write_text(f"{section}{line}\n{section}")
        assert message in run("predict m q.csv --output out.csv")[2]
        assert not Path("out.csv").exists()


def test_pyarrow_and_python_read_the_same_rows(rng):
    parts, n_read = ["a", "1", ",", ",", '"', '""', "\n", "\r\n", "\r", " ", "é"], 0
    dialect = {"delimiter": ",", "skipinitialspace": True}
    for _ in range(3000):
        data = ("".join(rng.choice(parts, rng.integers(1, 12))) + "\n").encode()
        if quick := delimited._by_arrow(data, ","):
            slow, _ = delimited._by_python(data[: len(data) - len(quick[1])], dialect, 0)
            found, expected = (
                [[cell.strip(" ") for cell in column.to_pylist()] for column in own.columns]
                for own in (quick[0], slow)
            )
            assert found == expected, data
            n_read += 1
    assert n_read > 300


@pytest.mark.parametrize("method", ["auto", "covariance"])
def test_a_later_file_is_read_as_the_fits_was(method, run):
    prices = [
        f'"{price:,} €",{price > 6e5}\n'.replace(",", ".")
        for price in range(10**5, 13 * 10**5, 25_000)
    ]
    Path("all.csv").write_text("price,y\n" + "".join(prices).replace('".', '",'))
    run(f"fit all.csv --target y --method {method} --output m")
    Path("some.csv").write_text("price,lat\n200.000 €,52.5\n900.000 €,52.25\n")
    assert rows(run("predict m some.csv")[1]) == [["False"], ["True"]]
    Path("other.csv").write_text('price\n"900,000.5 €"\n')
    assert "--decimal" in run("predict m other.csv")[2]
    assert rows(run("predict m other.csv --decimal point")[1]) == [["True"]]


@pytest.mark.parametrize("units", ["$,-,", "kg,,", "(%),[m/s],text"])
def test_a_row_of_units_gets_no_prediction(units, run):
    Path("q.csv").write_text(f"x,n,name\n{units}\n-3,1,a\n3,2,b\n")
    assert rows(run("predict m q.csv")[1]) == [["False"], ["True"]]


def test_kept_decimals_keep_every_digit(run):
    ids = ["1234567890123456701.50", "0.10"]
    cells = pa.array(map(Decimal, ids), pa.decimal128(38, 2))
    arrow_parquet.write_table(pa.table({"x": [1, -1], "id": cells}), "q")
    assert [row[0] for row in rows(run("predict m q --keep id")[1])] == ids


def test_another_code_page_is_named_with_a_cell(run):
    Path("q.csv").write_bytes("x,town\n1,Пиши\n".encode("cp1251"))
    said = run("predict m q.csv")[2]
    assert all(part in said for part in ("windows-1252", "'Ïèøè'", "--encoding"))
    assert run("predict m q.csv --encoding cp1251 --keep town")[1:] == (
        "town,prediction\nПиши,True\n",
        "",
    )


@pytest.mark.skipif(os.name == "nt", reason="Windows has no /dev/stdout")
def test_standard_output_by_name_is_appended_to(run):
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        command = [
            sys.executable,
            "-m",
            "fastml",
            "predict",
            "m",
            "t.csv",
            "--output",
            "/dev/stdout",
        ]
        subprocess.run(command, stdout=log, check=True)
    assert Path("log").read_text().startswith("earlier\nprediction\nFalse\n")
    descriptor = os.open("model", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    assert run(f"fit t.csv --target y --method covariance --output /dev/fd/{descriptor}")[0] == 0
    os.close(descriptor)
    assert run("predict model t.csv")[0] == 0


def test_durations_in_xls_and_periods_in_parquet(read):
    book = xlwt.Workbook()
    sheet = book.add_sheet("jobs")
    for row, cells in enumerate([["took", "kind"], [28 / 24, "x"], [0.5, "x"]]):
        for at, cell in enumerate(cells):
            sheet.write(row, at, cell, xlwt.easyxf(num_format_str="[h]:mm"))
    assert_array_equal(read(written(book.save))[0], [[28 * 3600], [12 * 3600]])
    months = pd.DataFrame({"month": pd.period_range("2015-01", periods=2, freq="M"), "kind": "x"})
    assert list(read(months.to_parquet())[0].month) == list(pd.to_datetime(["2015-01", "2015-02"]))


@pytest.mark.parametrize("last", [0, 4])
def test_formulas_that_were_stored_as_zeros(last, read):
    content = xlsx(data=[["a", "kind"], [0.5, "x"], [1.5, "x"]])
    content = with_cell_moved(content, b"<v>0.5</v>", b"<f>1-1</f><v>0</v>")
    content = with_cell_moved(content, b"<v>1.5</v>", b"<f>2+2</f><v>%d</v>" % last)
    assert b'fullCalcOnLoad="1"' in zipfile.ZipFile(BytesIO(content)).read("xl/workbook.xml")
    if last:
        assert_array_equal(read(content)[0], np.c_[[0, 4]])
    else:
        with pytest.raises(ValueError, match="formula in A2 has no saved value"):
            read(content)


def test_a_long_table_is_read_as_a_short_one(read, run, rng, monkeypatch):
    frame = pd.DataFrame({"x": rng.normal(size=1200).round(4), "n": rng.integers(10**5, size=1200)})
    frame["note"] = [f"seen {rng.bytes(3).hex()}" if k % 9 else "NA" for k in range(1200)]
    content = frame.assign(kind=["a", "b"] * 600).to_csv(index=False)
    (short, _), said = read(content, "--missing 7"), read.said
    monkeypatch.setattr("fastml._columns.inference._LONG", 1000)
    long, _ = read(content, "--missing 7")
    assert (read.said, long.note.isna().tolist()) == (said, [k % 9 == 0 for k in range(1200)])
    assert_array_equal(long[["x", "n"]], short[["x", "n"]])
    assert_array_equal(long.x, frame.x)
    Path("long.csv").write_text(content)
    assert "134 missing values" in run("fit long.csv --target kind --output m")[1]


def test_a_named_method_passes_over_a_column_of_keys(run, rng):
    frame = pd.read_csv("t.csv").assign(key=[rng.bytes(8).hex() for _ in range(20)])
    frame.to_csv("keys.csv", index=False)
    assert "Left out: 'key'" in run("fit keys.csv --target y --method lfda --output m")[1]

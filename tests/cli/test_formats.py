import datetime
import gzip
import zipfile
from decimal import Decimal
from io import BytesIO

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from numpy.testing import assert_array_equal

from fastml._cli import limits

ROWS = [
    ["size", "town", "paid", "kind"],
    [1.234, "Köln", True, 1],
    [None, "St. Ives, UK", False, 2],
    [3, None, True, 1],
    [-4.5e-7, "Köln", True, 2],
]
FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
ARFF = """% A comment
@RELATION sample
@attribute size integer
@attribute 'town' string
@attribute paid string
@attribute kind {1,2}
@data
1.234,Köln,True,1
?,'St. Ives, UK',False,2
{0 3, 1 ?, 2 True}
-4.5e-7,Köln,True,2
"""


def written(save):
    stream = BytesIO()
    save(stream)
    return stream.getvalue()


def xlsx(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def xls(rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for at, row in enumerate(rows):
        for column, value in enumerate(row):
            dated = isinstance(value, datetime.date)
            sheet.write(at, column, value, xlwt.easyxf(num_format_str="d-mmm-yy" if dated else "0"))
    return written(book.save)


FILES = {
    "xlsx": xlsx(data=ROWS),
    "xlsx with a cover and titles": xlsx(cover=[["Report", 2020]], data=[["Title"], [], *ROWS]),
    "xls": xls(ROWS),
    "parquet": written(FRAME.set_axis([7, 3, 9, 1]).to_parquet),
    "arff": ARFF.encode(),
    "gzipped arff": gzip.compress(ARFF.encode("utf-16")),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_each_format_gives_the_same_table(read, content):
    X, y = read(content)
    assert X.astype(object).fillna("gap").to_dict("list") == {
        "size": [1.234, "gap", 3, -4.5e-7],
        "town": ["Köln", "St. Ives, UK", "gap", "Köln"],
        "paid": [1, 0, 1, 1],
    }
    assert list(y) == ["1", "2", "1", "2"]


def test_a_workbooks_numbers_hold_under_either_decimal_mark(read):
    content = xlsx(data=[["a", "kind"], [1.234, "x"], ["2,5", "x"]])
    assert_array_equal(read(content, "--decimal comma")[0], [[1.234], [2.5]])


@pytest.mark.parametrize("pack", [xls, lambda rows: xlsx(data=rows)])
def test_a_workbooks_dates_are_dates(read, pack):
    X, _ = read(pack([["a", "kind"], *[[datetime.date(2020, 1, 2), "x"]] * 2]))
    assert list(X["a"]) == [pd.Timestamp("2020-01-02")] * 2


def test_merged_cells_and_escapes(read):
    book = openpyxl.Workbook()
    for row in ["Title"], ["site", "note", "kind"], ["north", "a_x000D_\nb", "x"], [None, "c", "x"]:
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("A3:A4")
    X, _ = read(written(book.save))
    assert X.to_dict("list") == {"site": ["north", "north"], "note": ["a\nb", "c"]}


def test_a_sheet_that_describes_the_columns_is_passed_over(read):
    about = [["size", "in metres"], ["kind", "the class"], ["source", "a survey"]]
    assert len(read(xlsx(about=about, data=ROWS + ROWS[1:]))[1]) == 8
    assert "This is sheet 'data'" in read.said


def test_parquets_types(read):
    frame = pd.DataFrame(
        {
            "code": pd.Categorical([10, 20]),
            "opens": [datetime.time(9), datetime.time(10)],
            "wait": pd.to_timedelta([1, 2], "min"),
            "price": [Decimal("1.250"), Decimal("2.500")],
            "embedding": [[0.5, 1], [2, 3]],
            "place": [{"x": 1.5}, {"x": 2.5}],
            "kind": "x",
        },
        pd.Index([5, 7], name="__null_dask_index__"),
    )
    X, _ = read(frame.to_parquet(), "--decimal comma")
    assert list(X.pop("embedding").iloc[1]) == [2, 3]
    assert list(X.columns) == ["code", "opens", "wait", "price", "place.x"]
    assert list(X.iloc[0]) == ["10", pd.Timestamp("1970-01-01 09:00"), 60, 1.25, 1.5]


def test_arff_as_weka_reads_it(read):
    content = (
        '@relation r % of sales\n@attribute\tday\tdate "yyyyMMdd"\n'
        "@attribute 'the zone' {NA, 'E U'} % where\n@attribute kind {a,b}\n@data\n"
        "20240131\tNA\ta % first\n20240201, 'E U', a,\n?,NA,a,{2}\n{0 20240301, 1 'E U'}, {3}\n"
    )
    X, _ = read(content, target=None)
    assert list(X["the zone"]) == ["NA", "E U"] * 2
    assert list(X["day"].dt.day_of_year.fillna(0)) == [31, 32, 0, 61]
    assert list(read.table.weights) == [1, 1, 2, 3]


def test_choosing_a_sheet(read):
    content = xlsx(first=ROWS, second=ROWS + ROWS[1:])
    assert [len(read(content, option)[1]) for option in ("", "--sheet second")] == [4, 8]
    with pytest.raises(ValueError, match=r"no sheet 'third'. It has 'first', 'second'"):
        read(content, "--sheet third")


def test_declared_categories_stay_categories(read):
    stored = written(FRAME.assign(code=pd.Categorical(["10", "20"] * 2)).to_parquet)
    arff = "@relation r\n@attribute code {10,20}\n@attribute y {a}\n@data\n" + "10,a\n20,a\n" * 2
    for X, _ in (read(stored), read(arff, target=None)):
        assert list(X["code"]) == ["10", "20", "10", "20"]


@pytest.mark.parametrize("unit", ["us", "ns"])
@pytest.mark.parametrize("mark", ["1900-01-01 00:00:00", "1900-01-01"])
def test_a_missing_mark_leaves_dates_and_durations_their_type(read, unit, mark):
    days = np.array(["1900-01-01", "2024-03-01", "2024-03-02", "2024-03-05"], f"M8[{unit}]")
    waits = np.array([5, 0, 60, 90], "m8[s]").astype(f"m8[{unit}]")
    table = pd.DataFrame({"day": days, "wait": waits, "kind": list("abab")})
    X, _ = read(table.to_parquet(), f"--missing '{mark}' --missing 0:00:00")
    assert_array_equal(X["wait"], [5, np.nan, 60, 90])
    assert X["day"].isna().tolist() == [True, False, False, False]
    assert_array_equal(X["day"][1:], days[1:])


def test_libsvm(read):
    X, y = read("# made up\n+1 1:0.5 7:2 \n-1\n+1 2:-1e-2 # why\n-1 7:3\n", target=None)
    assert X.to_dict("list") == {"1": [0.5, 0, 0, 0], "2": [0, 0, -0.01, 0], "7": [2, 0, 0, 3]}
    assert list(y) == ["1", "-1", "1", "-1"]


def test_libsvm_with_several_labels_missing_values_and_queries(read):
    X, y = read("0,2 qid:7 1:nan\n2 qid:7 1:1\n1 qid:8 1:2\n", target=None)
    assert_array_equal(X, [[np.nan], [1], [2]])
    assert_array_equal(y, [[1, 0, 1], [0, 0, 1], [0, 1, 0]])
    assert list(read.table.groups) == ["7", "7", "8"]


@pytest.mark.parametrize("start", ["PAR1", "2020 10:30\nPAR1", "@relations\nPAR1"])
def test_text_that_begins_like_another_format(read, start):
    assert list(read(f"{start},kind\n1,a\n2,a\n")[0]["PAR1"]) == [1, 2]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (FILES["xlsx"][:-30], "an Excel workbook"),
        (FILES["xls"][:900], "an Excel workbook"),
        (FILES["parquet"][:-30], "Parquet"),
        (ARFF.replace("False,2", "False,3"), "ARFF.*line 9"),
        (ARFF.replace("False,2", "False,'3%'"), "ARFF.*3% not found.*line 9"),
        (ARFF.replace("False,2", "False,2,7"), "ARFF.*line 9"),
        (
            xlsx(data=[["a", "kind"], ["=1+1", "x"]]),
            "an Excel workbook.*formula in A2 has no saved",
        ),
        ("1 1:1\n2 1:1\n1 1:x\n", "LIBSVM"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_damaged_file_is_named_for_what_it_is(read, content, kind):
    with pytest.raises(ValueError, match=f"cannot be read as {kind}"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [*FILES.values(), "1 1:1 2:1 3:1\n" * 4, FRAME.to_csv()],
    ids=[*FILES, "libsvm", "csv"],
)
def test_every_format_has_the_cell_limit(read, content, monkeypatch, one_limit):
    monkeypatch.setattr(limits, "MAX_CELLS", 10)
    with pytest.raises(ValueError, match="more than 10 cells"):
        read(content)


def test_a_packed_file_is_measured_before_it_is_opened(read, monkeypatch, one_limit):
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    workbook = BytesIO()
    with zipfile.ZipFile(workbook, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "not even XML" * 10**5)
    frame = pd.DataFrame({"kind": np.zeros(2 * 10**5)})
    for content in workbook.getvalue(), frame.to_parquet(use_dictionary=False):
        assert len(content) < limits.MAX_BYTES
        with pytest.raises(ValueError, match="more than 1 MB when unpacked"):
            read(content)


def with_cell_moved(content, old, new):
    stream = BytesIO()
    with zipfile.ZipFile(BytesIO(content)) as source, zipfile.ZipFile(stream, "w") as moved:
        for name in source.namelist():
            moved.writestr(name, source.read(name).replace(old, new))
    return stream.getvalue()


def test_a_small_workbook_cannot_claim_a_huge_sheet(read):
    far_down = with_cell_moved(FILES["xlsx"], b'<row r="5"', b'<row r="2000000000"')
    with pytest.raises(ValueError, match="a row beyond Excel's last"):
        read(far_down)
    far_right = with_cell_moved(xlsx(data=[["a", "kind"]] * 4000), b'"B1"', b'"XFD1"')
    with pytest.raises(ValueError, match="more than 50,000,000 cells"):
        read(far_right)


def test_a_text_that_is_stored_once_counts_for_every_cell(read, monkeypatch, one_limit):
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    frame = pd.DataFrame({"kind": ["long" * 500] * 1000})
    rows = [["kind"], *frame.to_numpy().tolist()]
    for content in frame.to_parquet(), frame.astype("category").to_parquet(), xls(rows):
        assert len(content) < limits.MAX_BYTES / 10
        with pytest.raises(ValueError, match="more than 1 MB when unpacked"):
            read(content)


def test_many_blank_lines_in_arff(read):
    """A pattern that tries each against all the later ones would take hours."""
    assert len(read(ARFF.replace("@data", "\n" * 10**6 + "@data"))[1]) == 4

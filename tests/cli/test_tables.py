import gzip
import sys
from argparse import Namespace

import pytest
from numpy.testing import assert_array_equal

from fastml._cli import data, text

CLEAN = "größe,mass,kind\n1.5,2000,007\n-0.25,30,NA\n3,4.5,007\n1e3,.5,NA\n"
COMMAS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        defaults = {
            "table": str(path),
            "target": "kind",
            "ignore": [],
            "decimal": None,
            "encoding": None,
        }
        return data.labelled(Namespace(**defaults | options))

    return read


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": COMMAS,
    "quoted decimal commas": "\n".join(
        ",".join(f'"{c}"' for c in row.split(";")) for row in COMMAS.split()
    ),
    "thousands": COMMAS.replace("2000", "2.000,0"),
    "spaced thousands": COMMAS.replace("2000", "2\u00a0000"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "titles": "Survey, spring\nkind\n\nof 2020,,\n" + CLEAN,
    "a title that names the target": "Target,kind\nFlowers,May 2020,lab\n" + CLEAN,
    "excel's hint": "sep=;\n" + COMMAS,
    "empty rows": CLEAN.replace("\n", "\n,,\n  \n\n"),
    "empty columns": "," + CLEAN.replace("\n", ",,\n,"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "gzip": gzip.compress(COMMAS.encode("utf-16"), mtime=0),
}


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_tables_as_people_save_them(read, content):
    X, y = read(content)
    assert (list(X.columns), list(y)) == (["größe", "mass"], ["007", "NA"] * 2)
    assert_array_equal(X, [[1.5, 2000], [-0.25, 30], [3, 4.5], [1000, 0.5]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("30", "heavy"), "'mass', row 3: 'heavy' is text.*--ignore 'mass'"),
        ("Title\n\n" + CLEAN.replace("30", ""), "'mass', row 5: the cell is empty"),
        (CLEAN.replace("30", "nan"), "row 3: 'nan' is text"),
        (CLEAN.replace("30", "3_0"), "row 3: '3_0' is text"),
        (CLEAN.replace("30", "1e999"), "row 3: the number is too large"),
        (CLEAN.replace("2000", '"2,000"'), "row 2: '2,000' is ambiguous.*--decimal"),
        (CLEAN.replace("30", '"3,5"'), "row 3: '3,5' does not use the table's decimal mark"),
        (CLEAN.replace("30,NA", "30,"), "'kind', row 3: the label is empty"),
        (CLEAN.replace("30", "3,0"), "Row 3 has more cells"),
        (CLEAN.replace("30", '"30'), "unclosed quote"),
        (CLEAN.replace("NA", '"NA'), "Row 3 opens a quote"),
        ("Data,,\nsource,lab 4,\n" + CLEAN.replace("kind", "y"), "has: 'größe', 'mass', 'y'"),
        (CLEAN.replace("mass", "größe"), "2 columns named 'größe'"),
        (CLEAN.replace("größe", ""), "--ignore 'column 1'"),
        (CLEAN.replace("kind", "Kind"), "Did you mean 'Kind'.*'größe', 'mass', 'Kind'"),
        (CLEAN.replace("30,NA", "30,x"), "identifier or a measurement"),
        ("kind\na\na\n", "no feature columns"),
        ("a,kind\n", "no rows"),
        (" \n", "empty"),
        (b"PK\x03\x04", "workbook"),
        (b"\x7fELF\x00\x01\x02\x03\x04\x05\x06", "not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_doubtful_table_gets_a_message(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_an_ambiguous_number_waits_for_the_decimal_option(read):
    table = "a;kind\n1.250;x\n2.500;x\n"
    with pytest.raises(ValueError, match="ambiguous"):
        read(table)
    assert_array_equal(read(table, decimal="point")[0], [[1.25], [2.5]])
    assert_array_equal(read(table, decimal="comma")[0], [[1250], [2500]])


def test_ignore_and_encoding(read):
    X, y = read("имя,a,kind\nЯ,1,да\n,2,да\n".encode("cp1251"), encoding="cp1251", ignore=["имя"])
    assert (list(X.columns), list(y)) == (["a"], ["да", "да"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit(read, pack, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 10**6)
    with pytest.raises(ValueError, match="more than 1 MB"):
        read(pack(b"1,2\n" * 10**6))


def test_one_huge_row_among_many_is_refused(read):
    with pytest.raises(ValueError, match="cells"):
        read(CLEAN + "\n" * 10**4 + "," * 10**4)


def test_without_pandas(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        read(CLEAN)


@pytest.mark.parametrize("target", ["007", "NA", "1.5", "30"])
def test_a_row_of_data_is_never_taken_for_the_header(read, target):
    with pytest.raises(ValueError, match="has: 'größe', 'mass', 'kind'"):
        read(CLEAN, target=target)


def test_numbers_as_column_names_under_a_title(read):
    X, _ = read("Sales,by,year\n2020,2021,kind\n1,2,a\n3,4,a\n")
    assert list(X.columns) == ["2020", "2021"]


@pytest.mark.parametrize("slip", ["King penguin", "king\u00a0penguin"])
def test_labels_that_look_alike_stay_apart_with_a_warning(read, slip):
    with pytest.warns(UserWarning, match="different classes"):
        _, y = read("a,kind\n" + "1,king penguin\n" * 3 + f"2,{slip}\n")
    assert y[-1] == slip

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._cli import limits

CLEAN = "größe,mass,kind\n1.5,2000,007\n-0.25,30,NA\n3,4.5,007\n1e3,.5,NA\n"
COMMAS = CLEAN.replace(",", ";").replace(".", ",")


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
    "a title that the comma splits best": "# a, b, c\n" * 9 + COMMAS,
    "gzip": gzip.compress(COMMAS.encode("utf-16"), mtime=0),
}


@pytest.mark.filterwarnings("ignore:The table was read as")
@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_tables_as_people_save_them(read, content):
    X, y = read(content)
    assert (list(X.columns), list(y)) == (["größe", "mass"], ["007", "NA"] * 2)
    assert_array_equal(X, [[1.5, 2000], [-0.25, 30], [3, 4.5], [1000, 0.5]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("30", "heavy"), "'mass', row 3: 'heavy' is text.*--ignore 'mass'"),
        ("Title\n\n" + CLEAN.replace("30", "inf"), "'mass', row 5: 'inf' is text"),
        ("a,kind\n$5,x\n$6,x\n", "row 2: '.5' is not a plain number"),
        ("a,kind\n5%,x\n6 kg,x\n", "row 2: '5%' is not a plain number"),
        ("a,kind\n2020-01-31,x\n1/2/2020,x\n", "row 2: '2020-01-31' is a date"),
        ("a,b,c,d,e,kind\n" + "1,1,1,1,1,x\n" * 3 + "-,-,-,-,-,x", "'a'.*'b'.*'c'.*'d', 'e' too"),
        (CLEAN.replace("30", "3_0"), "row 3: '3_0' is text"),
        (CLEAN.replace("30", "1e999"), "row 3: the number is too large"),
        (CLEAN.replace("2000", '"2,000"'), "row 2: '2,000' is ambiguous.*--decimal"),
        (CLEAN.replace("30", '"3,5"'), "row 3: '3,5' does not use the table's decimal mark"),
        (CLEAN.replace("30,NA", "30,"), "'kind', row 3: the label is empty"),
        (CLEAN.replace("30", "3,0"), "Row 3 has more cells"),
        (CLEAN.replace("30", '"30'), "Row 3 opens a quote"),
        (CLEAN.replace(".5,NA", '.5,"NA'), "Row 5 has an unclosed quote"),
        (CLEAN.replace("NA", '"NA'), "Row 3 opens a quote"),
        ("Data,,\nsource,lab 4,\n" + CLEAN.replace("kind", "y"), "has: 'größe', 'mass', 'y'"),
        (CLEAN.replace("mass", "größe"), "2 columns named 'größe'"),
        (CLEAN.replace("größe", ""), "--ignore 'column 1'"),
        (CLEAN.replace("kind", "Kinds"), "Did you mean 'Kinds'.*'größe', 'mass', 'Kinds'"),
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
    assert_array_equal(read(table, "--decimal point")[0], [[1.25], [2.5]])
    assert_array_equal(read(table, "--decimal comma")[0], [[1250], [2500]])


def test_ignore_and_encoding(read):
    X, y = read("имя,a,kind\nЯ,1,да\n,2,да\n".encode("cp1251"), "--encoding cp1251 --ignore имя")
    assert (list(X.columns), list(y)) == (["a"], ["да", "да"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit(read, pack, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    with pytest.raises(ValueError, match="more than 1 MB"):
        read(pack(b"1,2\n" * 10**6))


def test_a_huge_header_over_many_short_rows_is_refused(read):
    header = ",".join(f"c{at}" for at in range(10**4)) + ",kind\n"
    with pytest.raises(ValueError, match="50,000,000 cells"):
        read(header + "1,2\n" * 10**4)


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


def test_commas_in_a_quoted_cell_are_not_columns(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 2000)
    table = "a,note,kind\n" + "1,,x\n" * 100 + f'2,"{"," * 500}",x\n'
    assert read(table, "--ignore note")[0].shape == (101, 1)


def test_utf_8_is_known_whatever_the_rows_hold(read):
    rows = "".join(f"\u2212{at}.65,\u2212{at},{'猫é'[at % 2]}\n" for at in range(15))
    X, y = read("temperature at dawn,height above the sea,kind\n" + rows)
    assert (X.iloc[1, 0], list(y[:2])) == (-1.65, ["猫", "é"])


def test_a_name_in_another_case(read):
    assert list(read(CLEAN.upper())[0].columns) == ["GRÖSSE", "MASS"]
    assert list(read("KIND,kind\n1,a\n2,a\n")[0].columns) == ["KIND"]


def test_spaces_delimit_only_when_asked(read):
    X, _ = read("a  b kind\n 1  2 x\n3 4   x\n", "--delimiter space")
    assert_array_equal(X, [[1, 2], [3, 4]])


def test_text_columns_and_gaps(read):
    table = "town,size,zip,kind\nKöln,1,01,a\n,NA,02,a\nNone,,01,b\nKöln,-99,?,b\n"
    X, _ = read(table, "--categorical zip --missing -99")
    assert X.astype(object).fillna("gap").to_dict("list") == {
        "town": ["Köln", "gap", "None", "Köln"],
        "size": [1.0, "gap", "gap", "gap"],
        "zip": ["01", "02", "01", "gap"],
    }
    assert list(X.index) == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a,b,kind\n1,,x\n2,,x\n", "empty, and are left out: 'b'"),
        ("kind,a,b\nx,1,2\nx,3\n", "Row 3 has fewer"),
        ("a,kind\nRed,x\nred,x\n", "'Red' and 'red' in column 'a' count as different categories"),
    ],
)
def test_a_table_that_reads_with_a_warning(read, table, message):
    with pytest.warns(UserWarning, match=message):
        read(table)


HEADLESS = "1.5,2,x,1\n2.5,3,y,1\n3.5,4,x,2\n4.5,5,y,2\n"


@pytest.mark.parametrize(
    ("table", "target"),
    [
        (HEADLESS, "1"),
        (HEADLESS, "4"),
        (HEADLESS.replace("1.5", "?"), "1"),
        (HEADLESS.replace("1.5,2", "1,1"), "4"),
        (HEADLESS.replace(",1\n", ",one\n"), "one"),
    ],
)
def test_a_table_with_no_header(read, table, target):
    with pytest.raises(ValueError, match="--no-header"):
        read(table, target=target)
    X, y = read(table, "--no-header", target="4")
    assert (list(X.columns), list(X["3"]), y[-1]) == (["1", "2", "3"], list("xyxy"), "2")


@pytest.mark.parametrize(
    ("header", "target", "options"),
    [("0,1,2", "2", ""), ("2019,2020,2021", "2021", ""), ("400,450,2", "2", "--header")],
)
def test_a_header_of_numbers(read, header, target, options):
    assert len(read(header + "\n5,6,2\n7,8,2\n", options, target=target)[1]) == 2


def one_column(name, cells, labels="ab" * 20):
    return f"{name},kind\n" + "".join(
        f"{c},{label}\n" for c, label in zip(cells, labels, strict=True)
    )


SHUFFLED = np.random.default_rng(0).permutation(40)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("rownames", range(1, 41)),
        ("n", SHUFFLED + 1000),
        ("n", np.arange(40) ** 3),
        ("customerID", SHUFFLED // 4 * 977 + SHUFFLED % 3),
        ("code", [f"A-{at}" for at in SHUFFLED]),
    ],
)
def test_an_identifier_gets_a_warning(read, name, cells):
    with pytest.warns(UserWarning, match=f"row number or an id.*--ignore '{name}'"):
        read(one_column(name, cells))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("income", SHUFFLED * 977),
        ("acid", SHUFFLED // 4 * 977 + SHUFFLED % 3),
        ("t", np.arange(40) / 7),
        ("shop id", SHUFFLED % 3),
    ],
)
def test_a_measurement_is_no_identifier(read, name, cells):
    assert read(one_column(name, cells))[0].shape == (40, 1)


def test_whole_numbers_stay_classes_until_a_flag_says_otherwise(read):
    prices = np.random.default_rng(0).poisson(60, 200)
    table = one_column("a", [0.5] * 200, prices)
    with pytest.warns(UserWarning, match="--regress"):
        assert list(read(table)[1]) == [str(price) for price in prices]
    assert_array_equal(read(table, "--regress")[1], prices)
    with pytest.raises(ValueError, match="--regress"):
        read(one_column("a", [0.5] * 40, SHUFFLED * 10.0))


@pytest.mark.filterwarnings("error")
def test_many_numbered_classes_are_not_amounts(read):
    assert read(one_column("a", [0.5] * 260, np.arange(260) % 26))[1].dtype == object


def test_fractions_are_amounts_unless_they_are_few(read):
    assert_array_equal(read("a;kind\n0,5;1,250\n1;2,5\n")[1], [1.25, 2.5])
    assert list(read("a,kind\n1,0.5\n2,0.5\n")[1]) == ["0.5", "0.5"]
    with pytest.raises(ValueError, match="row 3: the amount is missing"):
        read("a,kind\n1,0.5\n2,NA\n3,0.7\n")


def test_a_column_that_begins_far_down_stays_in_step(read):
    with pytest.warns(UserWarning, match="Row 1 has fewer.*600 such"):
        X, _ = read("a,0.5\n" * 600 + "b,1.5,7\n" * 2, "--no-header", target="1")
    assert_array_equal(X, [[0.5, np.nan]] * 600 + [[1.5, 7]] * 2)

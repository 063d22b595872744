import gzip
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastml
from fastml._cli import limits

CLEAN = "größe,mass,kind\n1.5,2000,007\n-0.25,30,no\n3,4.5,007\n1e3,.5,no\n"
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
    "single quotes": CLEAN.replace("no", "'no'").replace("4.5", "'4,5'"),
    "units": CLEAN.replace("kind\n", "kind\ncm,kg,\n"),
    "sections": CLEAN.replace("no\n3", "no\n\nSouth\ngröße,mass,kind\n3"),
    "a total": CLEAN + "1004.25,2035,all\n",
    "a footnote": CLEAN + "\nSource: 2020 census\n",
    "row names": "".join(f"{at or ''},{row}\n" for at, row in enumerate(CLEAN.split())),
    "a remark in the margin": CLEAN.replace("kind", "kind,").replace("30,no", "30,no,check"),
    "rows with no target": CLEAN + "7,8,\n7,9,NA\n",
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


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_tables_as_people_save_them(read, content):
    X, y = read(content)
    assert (list(X.columns), list(y)) == (["größe", "mass"], ["007", "no"] * 2)
    assert_array_equal(X, [[1.5, 2000], [-0.25, 30], [3, 4.5], [1000, 0.5]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN.replace("30", "inf"), "'mass', row 5: 'inf' is infinity"),
        ("a,kind\n2020-01-31,x\n1/2/2020,x\n", "row 3: '1/2/2020' is ambiguous.*--date-order"),
        (CLEAN.replace("30", "3_0"), "row 3: '3_0' is not a number.*--type=mass=number"),
        (CLEAN.replace("30", "1e999"), "row 3: '1e999' is infinity, or too large"),
        ('a,kind\n"2,000",x\n3,x\n', "row 2: '2,000' is ambiguous.*--decimal"),
        (CLEAN.replace("30", "3,0"), "Row 3 has more cells"),
        (CLEAN.replace("30", '"30'), "Row 3 opens a quote"),
        (CLEAN.replace(".5,no", '.5,"no'), "Row 5 opens a quote"),
        (CLEAN.replace("no", '"no'), "Row 3 opens a quote"),
        ("Data,,\nsource,lab 4,\n" + CLEAN.replace("kind", "y"), "has: 'größe', 'mass', 'y'"),
        (CLEAN.replace("mass", "kind"), "2 columns named 'kind'"),
        (CLEAN.replace("mass", ""), "no name.*--type='column 2=ignore'"),
        (CLEAN.replace("kind", "Kinds"), "Did you mean 'Kinds'.*'größe', 'mass', 'Kinds'"),
        (CLEAN.replace("30,no", "30,x"), "identifier or a measurement"),
        ("kind\na\na\n", "no feature columns"),
        ("a,kind\n", "no rows"),
        ("a,kind\n1,\n2,?\n", "no rows of data, but for those with no target"),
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
def test_the_size_limit(read, pack, monkeypatch, one_limit):
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    with pytest.raises(ValueError, match="more than 1 MB"):
        read(pack(b"1,2\n" * 10**6))


def test_a_huge_header_over_many_short_rows_is_refused(read):
    header = ",".join(f"c{at}" for at in range(10**4)) + ",kind\n"
    with pytest.raises(ValueError, match="50,000,000 cells"):
        read(header + "1,2\n" * 10**4)


@pytest.mark.parametrize("target", ["007", "no", "1.5", "30"])
def test_a_row_of_data_is_never_taken_for_the_header(read, target):
    with pytest.raises(ValueError, match="has: 'größe', 'mass', 'kind'"):
        read(CLEAN, target=target)


def test_numbers_as_column_names_under_a_title(read):
    X, _ = read("Sales,by,year\n2020,2021,kind\n1,2,a\n3,4,a\n")
    assert list(X.columns) == ["2020", "2021"]


def test_a_line_break_and_a_comma_inside_quotes(read):
    X, _ = read('a,note,kind\n1,"one, two\nthree, ""four"", five",x\n2,plain,x\n')
    assert list(X["note"]) == ['one, two\nthree, "four", five', "plain"]


def test_quotes_that_are_escaped_or_begin_late(read):
    assert read("note,kind\n" + '"a \\"b\\", c",x\n' * 4)[0]["note"].iloc[0] == 'a "b", c'
    assert read("note,kind\n" + "plain,x\n" * 3000 + '"a, b",x\n')[0]["note"].iloc[-1] == "a, b"


def test_an_apostrophe_that_starts_a_cell_opens_no_quote(read):
    X, _ = read("era,kind\n'90s,x\n2000s,x\n'80s,x\n")
    assert list(X["era"]) == ["'90s", "2000s", "'80s"]


def test_a_header_of_two_rows(read):
    body = "".join(f"{k}.5,{k},{2 * k},x\n" for k in range(4))
    for header, names in {
        "Home,,Away,\ngoals,shots,goals,kind\n": ["Home goals", "shots", "Away goals"],
        "size,Score,,kind\n,home,away,\n": ["size", "Score", "Score away"],
        "a,b,a,kind\n": ["a", "b", "a.1"],
    }.items():
        X, _ = read(header + body)
        assert (list(X.columns), len(X)) == (names, 4)


def test_a_surveys_second_header_is_no_answer(read, rng):
    rows = (",".join(rng.choice(["yes", "no"], 3)) for _ in range(30))
    X, y = read("a,b,kind\nResponse,Response,Response\n" + "\n".join(rows))
    assert (len(X), set(y)) == (30, {"yes", "no"})


def test_totals_are_skipped_and_rows_that_are_only_called_so_are_not(read):
    east, west = "a,1.5,2.5\nb,2,4\nc,4,1\n", "d,3,3\ne,5,7\n"
    table = f"name,x,kind\n{east}East total,7.5,7.5\n{west}West total,8,10\nGrand Total,15.5,17.5\n"
    assert list(read(table)[1]) == [2.5, 4, 1, 3, 7]
    assert "Skipped 3 rows of totals: rows 5, 8, 9" in read.said
    assert len(read(f"loss,x,kind\n{east}total,9,9\n{west}total,2,6\n")[1]) == 7
    assert len(read(f"grade,x,kind\n{east}average,9,9\naverage,2,6\n")[1]) == 5


def test_a_last_sentence_is_no_footnote(read):
    read("note,a,kind\n" + "it came in time,1,x\n" * 3 + "it came late: by a week or more,,\n")
    assert "1 row with no target" in read.said


def test_commas_in_a_quoted_cell_are_not_columns(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 2000)
    table = "a,note,kind\n" + "1,,x\n" * 100 + f'2,"{"," * 500}",x\n'
    assert read(table, "--ignore note")[0].shape == (101, 1)


def test_utf_8_is_known_whatever_the_rows_hold(read):
    rows = "".join(f"\u2212{at}.65,\u2212{at},{'猫é'[at % 2]}\n" for at in range(15))
    X, y = read("temperature at dawn,height above the sea,kind\n" + rows)
    assert (X.iloc[1, 0], list(y[:2])) == (-1.65, ["猫", "é"])
    for word in "да", "😀", "é":
        assert list(read(f"a,kind\n1,{word}\n2,{word}\n")[1]) == [word] * 2


def test_a_name_in_another_case(read):
    assert list(read(CLEAN.upper())[0].columns) == ["GRÖSSE", "MASS"]
    assert list(read("KIND,kind\n1,a\n2,a\n")[0].columns) == ["KIND"]


def test_spaces_delimit_only_when_asked(read):
    X, _ = read("a  b kind\n 1  2 x\n3 4   x\n", "--delimiter space")
    assert_array_equal(X, [[1, 2], [3, 4]])


def test_text_columns_and_missing_values(read):
    table = "town,size,zip,kind\nKöln,1,01,a\n,NA,02,a\nNone,,01,b\nKöln,-99,?,b\n"
    X, _ = read(table, "--categorical zip --missing -99")
    assert X.astype(object).fillna("gap").to_dict("list") == {
        "town": ["Köln", "gap", "None", "Köln"],
        "size": [1.0, "gap", "gap", "gap"],
        "zip": ["01", "02", "01", "gap"],
    }
    assert list(X.index) == [2, 3, 4, 5]


def test_what_is_left_out_is_said(read):
    X, _ = read("n,a,b,kind\n" + "".join(f"{k},{k % 7},,{'xy'[k // 20]}\n" for k in range(40)))
    assert list(X.columns) == ["a"]
    assert "Left out: 'n': a row number or an id\nLeft out: 'b': empty" in read.said


def test_a_short_row_gets_a_warning(read):
    with pytest.warns(UserWarning, match="Row 3 has fewer"):
        read("kind,a,b\nx,1,2\nx,3\n")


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


def targets(read, cells, options="", features=None):
    features = np.arange(len(cells)) % 5 if features is None else features
    rows = "".join(f"{x};{cell}\n" for x, cell in zip(features, cells, strict=True))
    return list(read("a;kind\n" + rows, options)[1])


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "1.0", "1", "2", "2"], "", ["1", "1", "1", "2", "2"]),
        (["Setosa", "setosa", "Setosa", "NA", ""], "", ["Setosa"] * 3),
        (["Aa", "AA", "aa"] * 2, "", ["Aa", "AA", "aa"] * 2),
        (["+", "-"] * 2, "", ["+", "-"] * 2),
        (["NA", "EU"] * 2, "--categorical kind", ["NA", "EU"] * 2),
        (["0,5", "1", "0,5", "NA", "1"], "", [0.5, 1, 0.5, 1]),
        (["$9.99", "$5", "**", "$9.99"], "", [9.99, 5, 9.99]),
        (["1.1", "1.2"] * 2, "--categorical kind", ["1.1", "1.2"] * 2),
        (["1", "2"] * 2, "--regress", [1, 2, 1, 2]),
    ],
    ids=str,
)
def test_targets(read, cells, options, expected):
    assert targets(read, cells, options) == expected


def test_whole_numbers_are_real_values_by_pythons_rule(read, rng):
    x = rng.integers(26, size=400)
    prices = (100 + 4 * x + 3 * rng.normal(size=400)).round().astype(int)
    for y, target in (prices, "values"), (rng.permutation(26)[x], "classes"):
        assert fastml.AutoMetric().fit(x[:, None], y).target_ == target
        assert targets(read, y, features=x) == list(y if target == "values" else y.astype(str))


def test_a_mark_for_missing_values_in_the_target(read):
    cells = ["2.5", "-200", "1", "3.5", "-200.0", "4"]
    with pytest.raises(ValueError, match=r"row 3: '-200', in 2 rows.*--missing=-200.*kind=number"):
        targets(read, cells)
    assert targets(read, cells, "--missing=-200") == [2.5, 1, 3.5, 4]
    assert targets(read, cells, "--type=kind=number") == list(map(float, cells))


def test_one_message_names_every_ambiguous_cell_and_its_advice_works(read):
    rows = [
        f"0{1 + k % 9}/02/2024;{k + 1}.250;{k * k};{3 * k if k % 9 else -999}" for k in range(30)
    ]
    table = "day;size;my mass;kind\n" + "\n".join(rows).replace(";16;", ";1 6;")
    with pytest.raises(ValueError, match=r"'day'.*'my mass', row 6.*'kind'") as caught:
        read(table)
    advice = re.findall(
        r"--date-order dmy|--decimal point|--type='my mass=number'|--missing=-999",
        str(caught.value),
    )
    assert len(advice) == 4
    X, y = read(table, " ".join(advice))
    assert (list(X.iloc[0]), len(y)) == ([pd.Timestamp("2024-02-02"), 2.25, 1], 26)


def test_a_column_that_begins_far_down_stays_in_step(read):
    with pytest.warns(UserWarning, match="Row 1 has fewer.*600 such"):
        X, _ = read("a,0.5\n" * 600 + "b,1.5,7\n" * 2, "--no-header", target="1")
    assert_array_equal(X, [[0.5, np.nan]] * 600 + [[1.5, 7]] * 2)

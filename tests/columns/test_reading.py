import tracemalloc
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml._columns.fitting import fit_reader
from fastml._columns.inference import Declared
from fastml._numerics.tables import as_table, column_names

NAN = np.nan
CELLS = {
    "size": [1.5, None, 3.0],
    "count": [1, 2, None],
    "colour": ["red", None, "blue"],
    "paid": [True, None, False],
    "day": [date(1970, 1, 2), None, date(1970, 1, 1)],
    "when": [datetime(1970, 1, 1, 1, tzinfo=UTC), datetime(1970, 1, 1, tzinfo=UTC), None],
    "wait": [timedelta(minutes=1), None, timedelta(0)],
    "price": [Decimal("0.5"), Decimal("2.0"), None],
}
MATRIX = [
    [1.5, 1, 1, 1, 86400, 3600, 60, 0.5],
    [NAN, 2, NAN, NAN, NAN, 0, NAN, 2],
    [3, NAN, 0, 0, 0, NAN, 0, NAN],
]


def fitted(X, **settings):
    table = as_table(X)
    return fit_reader(table, Declared.of(column_names(table), **settings))


def read(X, column_types="auto", fitted_to=None, **settings):
    reader = fitted(X if fitted_to is None else fitted_to, column_types=column_types, **settings)[0]
    return reader.read(as_table(X), settings.get("decimal"), settings.get("date_order"))


def column(cells, name="a"):
    return pd.DataFrame({name: pd.Series(list(cells), dtype=object), "other": 0.5})


def first(cells, fitted_to=None, **settings):
    """What the reader makes of some cells, before anything that it adds."""
    return read(column(cells), fitted_to=fitted_to and column(fitted_to), **settings)[:, 0]


def seconds(*texts):
    return [pd.Timestamp(text).timestamp() for text in texts]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(CELLS),
        pd.DataFrame(CELLS).convert_dtypes(),
        pd.DataFrame(CELLS, dtype=object),
        pd.DataFrame(CELLS).astype({"colour": "category"}),
        pd.DataFrame(CELLS).convert_dtypes().to_numpy(),
        pl.DataFrame(CELLS),
        pl.LazyFrame(CELLS),
        pd.DataFrame(CELLS, dtype=object)
        .map(lambda cell: "" if cell is None else str(cell))
        .assign(wait=["0 days 00:01:00", "", "0 days 00:00:00"]),
        pl.DataFrame(CELLS).cast({"colour": pl.Categorical}),
        [list(row) for row in zip(*CELLS.values(), strict=True)],
    ],
)
def test_every_kind_of_table_gives_one_matrix(table):
    assert_array_equal(read(table), MATRIX)
    assert fitted(table).reader.types == [
        "number",
        "number",
        "level",
        "number",
        "date",
        "date",
        "number",
        "number",
    ]


def test_a_moment_is_the_same_in_any_time_zone():
    moment = datetime(1970, 1, 1, 3, tzinfo=timezone(timedelta(hours=2)))
    for dtype in (None, object):
        assert_array_equal(read(pd.DataFrame({"when": [moment]}, dtype=dtype)), [[3600]])


def test_months_and_times_of_day_are_seconds():
    table = pd.DataFrame({"month": [pd.Period("1970-02")], "opens": [time(9)]})
    assert_array_equal(read(table), [[31 * 86400, 9 * 3600]])


def test_categories_match_by_their_text_whatever_the_type():
    fitted = pd.DataFrame({"zone": pd.Categorical([3, 1, 2], categories=[3, 2, 1, 9])})
    later = pd.DataFrame({"zone": [2.0, NAN, 9.0]})
    assert_array_equal(read(later, fitted_to=fitted), [[1], [NAN], [-1]])


def test_a_list_keeps_its_numbers_beside_text():
    assert_array_equal(read([[7, "b"], [NAN, "a"]]), [[7, 1], [NAN, 0]])


def test_na_is_missing_unless_it_is_a_declared_category():
    assert_array_equal(first(["None", "NA", "EU", None]), [1, NAN, 0, NAN])
    assert_array_equal(read(pd.DataFrame({"a": pd.Categorical(["NA", "EU"])})), [[1], [0]])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7", " 8", "?", " ", "9"], [7, 8, NAN, NAN, 9]),
        (["$1,200", "$35.50", "-$2", "($4)"], [1200, 35.5, -2, -4]),
        (["1.200,50 €", "3 €"], [1200.5, 3]),
        (["12%", "0.5 %", "0.3"], [0.12, 0.005, 0.3]),
        (["12%", "40"], [0.12, 0.4]),
        (["1,5", "2,250", "\u22123"], [1.5, 2.25, -3]),
        (["1\u202f234,5", "1'000"], [1234.5, 1000]),
        (["1,23,456", "1,234"], [123456, 1234]),
        (["1 year", "36 years"], [1, 36]),
        (["950", "1.5k", "3M"], [950, 1500, 3e6]),
        (["€110.5M", "€565K", "€0"], [110.5e6, 565e3, 0]),
        (["5 m", "6"], [5, 6]),
        (["TRUE", "falsch"], [1, 0]),
        (["1.5", "**", "2.5", "#DIV/0!", "3", "M", "4"], [1.5, NAN, 2.5, NAN, 3, NAN, 4]),
        ([1.234, "2,5", Decimal("3.5")], [1.234, 2.5, 3.5]),
    ],
    ids=str,
)
def test_numbers_as_people_type_them(cells, expected):
    assert_allclose(first(cells), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-01-31", "2024-2-1 9:30"], ["2024-01-31", "2024-02-01 09:30"]),
        (["01/02/2024", "13/02/2024"], ["2024-02-01", "2024-02-13"]),
        (["01/02/24 3:05 PM", "1/13/69 12:00 AM"], ["2024-01-02 15:05", "1969-01-13"]),
        (["01.02.2024", "3.4.2024"], ["2024-02-01", "2024-04-03"]),
        (
            ["Mon, 5th February 2024", "Mar 3, 2024", "4-Apr-24"],
            ["2024-02-05", "2024-03-03", "2024-04-04"],
        ),
        (["5 févr. 2024", "2024年3月4日", "May 2024"], ["2024-02-05", "2024-03-04", "2024-05-01"]),
        (
            ["2024-01-31T01:00:00+02:00", "2024-01-31T01:00Z"],
            ["2024-01-30 23:00", "2024-01-31 01:00"],
        ),
        (["18.00.00", "09.30.00"], ["1970-01-01 18:00", "1970-01-01 09:30"]),
    ],
    ids=str,
)
def test_dates_as_people_type_them(cells, expected):
    assert_array_equal(first(cells), seconds(*expected))


def test_later_rows_are_read_as_the_fit_showed():
    assert_array_equal(first(["1,250"], ["2,5", "3"]), [1.25])
    assert_array_equal(first(["1,250"], ["2,500.5", "3"]), [1250])
    assert_array_equal(first(["01/02/2024"], ["01/31/2024"]), seconds("2024-01-02"))
    assert_array_equal(first([45322, 20240131], ["2024-01-02"]), seconds("2024-01-31") * 2)
    with pytest.raises(ValueError, match="row 0: '12' has no % sign"):
        first([12.0, 0.5], ["10%", "40%"])
    assert_array_equal(first([0.12, 0.3], ["10%", "40%"]), [0.12, 0.3])


def test_one_error_names_every_ambiguous_cell_and_its_advice_works():
    table = pd.DataFrame(
        {
            "day": ["01/02/2024", "03/04/2024"] * 10,
            "size": [f"{k},250" for k in range(1, 20)] + ["4 5x"],
            "mass": [*map(str, range(3, 41, 2)), "<2"],
        }
    )
    ambiguities = (
        "'day', row 0.*date_order.*'size', row 19.*'mass'.*column_types.*'size', row 0.*decimal"
    )
    with pytest.raises(ValueError, match=ambiguities):
        fitted(table)
    types = {"size": "number", 2: "number"}
    found = fitted(table, date_order="mdy", decimal=",", column_types=types)
    matrix = found.matrix[:, found.reader.sources.searchsorted([0, 1, 2])]
    assert_array_equal(
        matrix[[0, 19]], [[*seconds("2024-01-02"), 1.25, 3], [*seconds("2024-03-04"), NAN, NAN]]
    )
    assert found.notes[2] == ("with 1 odd cell as missing",)


def test_an_unreadable_cell_at_prediction():
    assert_array_equal(first(["1", "heavy"], ["1.5", "2.5", "light"]), [1, NAN])
    for cells in ["1", "2 kg"], ["red", "blue"], ["1", "heavy"]:
        with pytest.raises(
            ValueError, match=r"is not a number like the others\. Write it as the fit's"
        ):
            first(cells, [1.5, 2.5])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Rent", "rent ", "RENT", "own  it", "Own\u00a0it"], [0, 0, 0, 1, 1]),
        (["Aa", "AA", "aa", "Aa"], [0, 1, 2, 0]),
        (["0", "1", "2", "3+"] * 3, [0, 1, 2, 3] * 3),
        (["<=50K", ">50K", ">50K."], [0, 1, 1]),
    ],
    ids=str,
)
def test_which_spellings_are_one_category(cells, expected):
    assert fitted(column(cells)).reader.types[0] == "level"
    assert_array_equal(pd.factorize(first(cells))[0], expected)


def test_categories_come_back_in_other_spellings():
    assert_array_equal(first([2105, 501.0, "7"], ["02105", "00501", "10001"]), [1, 0, -1])
    assert_array_equal(first(["Ny", " CA"], ["NY", "CA"]), [1, 0])


def test_missing_values_that_are_not_nan():
    masked = np.ma.masked_equal([[1, -9], [2, 3]], -9)
    assert_array_equal(read(masked), [[1, NAN], [2, 3]])
    assert_array_equal(read(column(["seized", None]), fitted_to=column([NAN, NAN])), [[0.5]] * 2)


def test_lists_of_numbers_are_vectors():
    for cells in [[1, 2], None, np.array([3.5, 4])], ["[1, 2]", "", "[3.5 4. ]"]:
        assert_array_equal(read(column(cells))[:, :2], [[1, 2], [NAN, NAN], [3.5, 4]])
    with pytest.raises(ValueError, match=r"row 0.*not a list of 2"):
        first([[1, 2, 3]], [[1, 2]])


SHUFFLED = np.random.default_rng(0).permutation(200)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("n", range(200), "ignore"),
        ("n", SHUFFLED[:70] + 1000, "ignore"),
        ("n", map(str, SHUFFLED), "ignore"),
        ("customerID", SHUFFLED * 977, "ignore"),
        ("ref", (f"A-{k}" for k in SHUFFLED), "ignore"),
        ("ref", (f"{int(k) * 7919**5:032x}" for k in SHUFFLED), "text"),
        ("year", range(1800, 2000), "number"),
        ("founded", range(1800, 2000), "number"),
        ("day", range(200), "number"),
        ("income", SHUFFLED * 977, "number"),
        ("acid", SHUFFLED // 2, "number"),
        ("shop_id", SHUFFLED % 7, "level"),
        ("zip", 10_000 + SHUFFLED % 50, "level"),
        ("ticket", (f"PC {k * k}" if k % 4 else k * 991 for k in SHUFFLED), "text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ids_are_left_out_and_measurements_are_not(name, cells, kind):
    table = column(cells, name)
    for form in table, table.infer_objects():
        assert fitted(form).reader.types == [kind, "number"]


def test_an_array_loses_only_its_row_number(rng):
    X = np.c_[rng.normal(size=50), np.arange(50), rng.normal(size=50)].astype(np.float32)
    found = fitted(X)
    assert (found.matrix.dtype, found.notes) == ("f4", {1: ("left out: a row number or an id",)})
    assert_array_equal(found.reader.read(X), X[:, [0, 2]])
    assert_array_equal(read(X, column_types={1: "number"}), X)
    assert_array_equal(read(X[:, [1]]), X[:, [1]])


def test_too_much_text_is_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"row 1: 'xxx.*has over 1,000,000 characters"):
        first(["a", "x" * (10**6 + 1)])
    monkeypatch.setattr("fastml._columns.ambiguity.LONGEST_COLUMN", 1000)
    with pytest.raises(ValueError, match="column has over 1,000 characters"):
        first(["a" * 600, "b" * 600])


def test_a_long_cell_in_a_list_costs_its_own_size():
    rows = [[0.5 * k, "note"] for k in range(1000)]
    rows[0][1] = "x" * 10**4
    tracemalloc.start()
    read(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 10**6


@pytest.mark.parametrize("declared", [{"b": "level"}, {1: "level"}])
def test_categories_by_name_or_position(declared):
    assert_array_equal(read(pd.DataFrame({"a": [5, 6], "b": [8, 7]}), declared), [[5, 1], [6, 0]])


@pytest.mark.parametrize("kind", ["level", "text"])
def test_rare_names_that_the_fit_never_saw_still_agree(kind):
    names = [*(f"name{k % 200}" for k in range(400)), *["Smith"] * 100]
    reader = fit_reader(pd.DataFrame({"name": names}), Declared({0: kind})).reader
    assert (reader.types, reader.categories[0].tolist()) == ([kind], ["Smith"])
    new = reader.read(pd.DataFrame({"name": ["Okafor", " OKAFOR", "Tanaka", None]}))[:, 1:]
    assert_allclose(new @ new[0], [1, 1, 0, 0], atol=0.4)
    assert_array_equal(new[0], new[1])


def test_only_the_common_categories_get_a_one_hot_column():
    shops = [*(f"shop{k % 1000}" for k in range(5000)), *["big"] * 1000]
    for n_columns, most in ((1, 256), (8, 128), (100, 16)):
        categories = fitted(pd.DataFrame(dict.fromkeys(range(n_columns), shops))).reader.categories
        assert {(len(each), "big" in each) for each in categories} == {(most, True)}


@pytest.mark.parametrize(
    ("table", "declared", "message"),
    [
        ({"a": [1]}, {"b": "level"}, "lists 'b'"),
        ({"a": [1]}, {3: "level"}, "lists 3"),
        ({"a": [1, np.inf]}, "auto", "infinity.*row 1, column 'a'"),
    ],
)
def test_mistakes_are_named(table, declared, message):
    with pytest.raises(ValueError, match=message):
        read(pd.DataFrame(table), declared)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["12", "12A", "14", "14A"], "level"),
        (["11", "11 Pro", "12", "12 Pro"], "level"),
        ([f"{n}{side}" for n in range(1, 40) for side in ("", "b")], "level"),
        (["12", "12 kg", "14", "14 kg"], "level"),
        (["12", "12 €", "14", "14 €"], "number"),
        ([f"{n}{unit}" for n in range(18, 80) for unit in ("", " m")], "number"),
        (["12A", "13A", "14A", "15"], "number"),
        ([f"{n}{unit}" for n in range(18, 80) for unit in ("", " Jahre")], "number"),
    ],
)
def test_a_letter_that_tells_numbers_apart_is_no_unit(cells, kind):
    assert fitted(column(cells * 3)).reader.types[0] == kind


def test_m_is_millions_among_numbers_of_that_size():
    assert_allclose(first(["625M", "1.5M", "295000000"]), [625e6, 1.5e6, 295e6])
    assert_allclose(first(["625 m", "1.5 m", "295"]), [625, 1.5, 295])

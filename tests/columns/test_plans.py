"""A fit fixes each column's plan, and a row means the same alone as in any batch."""

import pickle
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml._columns.fitting import Supervision, fit_reader
from fastml._columns.inference import Declared
from fastml._columns.legacy import OpenReader
from fastml._columns.tfidf import TokenMap, Vocabulary
from fastml._columns.tokens import text_tokens

NAN = np.nan
pytestmark = pytest.mark.filterwarnings("ignore:Column .* had no % sign")


def table(cells):
    return pd.DataFrame({"a": pd.Series(list(cells), dtype=object), "other": 0.5})


def reader_of(cells):
    return fit_reader(table(cells), Declared()).reader


def first(cells, fitted_to=None):
    return reader_of(fitted_to or cells).read(table(cells))[:, 0]


def moment(rng):
    return datetime(2021, 1, 1) + timedelta(minutes=int(rng.integers(10**6)))


FORMS = [
    lambda rng: rng.normal(),
    lambda rng: int(rng.integers(3)),
    lambda rng: bool(rng.integers(2)),
    lambda rng: f"{rng.normal(0, 300):.{rng.integers(4)}f}",
    lambda rng: f"{rng.lognormal(7):,.0f}",
    lambda rng: f"{rng.lognormal(9, 3):,.0f} €".replace(",", "."),
    lambda rng: f"{rng.lognormal():.{rng.integers(1, 4)}f}".replace(".", ","),
    lambda rng: f"{rng.uniform(0, 3):.2f}%",
    lambda rng: f"{rng.integers(1, 999)}{rng.choice(['', 'k', 'M'])}",
    lambda rng: moment(rng),
    lambda rng: f"{moment(rng):%m/%d/%Y}",
    lambda rng: f"{moment(rng):%d/%m/%y %H:%M}",
    lambda rng: f"{moment(rng):%H.%M.%S}",
    lambda rng: moment(rng).isoformat(),
    lambda rng: int(moment(rng).timestamp()) * 1000,
    lambda rng: str(rng.choice(["yes", "no", "Yes ", "NA", "", "-", "maybe"])),
    lambda rng: f"shop{rng.integers(90)}",
    lambda rng: " ".join(rng.choice(["red", "Red", "猫", "a.", "😀", "blue", "box"], 4)),
    lambda rng: None,
]
LIBRARIES = {
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas": pd.DataFrame,
    "pyarrow": pa.table,
    "polars": pl.DataFrame,
}


def or_refused(reader, X):
    try:
        return reader.read(X)
    except ValueError:
        return None


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.sampled_from(list(LIBRARIES)), st.sets(st.integers(1, 11)))
def test_each_rows_encoding_is_the_same_in_any_batch(seed, library, cuts):
    rng, make = np.random.default_rng(seed), LIBRARIES[library]
    forms = rng.choice(FORMS, 3)

    def cells(form, n, odd_share):
        """Only a column of objects can mix types."""
        own, odd = ([each(rng) for _ in range(n)] for each in (form, rng.choice(FORMS)))
        can_mix = library == "objects" or odd[0] is None or type(odd[0]) is type(own[0])
        return [b if can_mix and rng.random() < odd_share else a for a, b in zip(own, odd)]  # noqa: B905

    known = {f"c{at}": cells(form, 200, 0) for at, form in enumerate(forms)}
    y = sum(pd.factorize(np.array(each, object))[0] % 3 for each in known.values())
    supervision = Supervision(1.0 * y[:, None], np.ones(200))
    reader = fit_reader(make(known), Declared(), supervision).reader
    asked = [form if rng.random() < 0.8 else rng.choice(FORMS) for form in forms]
    X = make({f"c{at}": cells(form, 12, 0.1) for at, form in enumerate(asked)})
    alone = [or_refused(reader, X[row : row + 1]) for row in range(12)]
    for start, stop in {(0, 12), *zip([0, *sorted(cuts)], [*sorted(cuts), 12], strict=True)}:
        together = or_refused(reader, X[start:stop])
        if any(row is None for row in alone[start:stop]):
            assert together is None
        else:
            assert_array_equal(together, np.vstack(alone[start:stop]))


@pytest.mark.parametrize(
    "form",
    ["${}/month", "${} USD", "PLN {}", "₱{}", "{} sq. ft.", "Rs.{}", "{} m2", "{}/10", "{} zł"],
)
def test_what_the_cells_share_is_their_unit(form, rng):
    amounts = rng.integers(500, 5000, 60).tolist()
    cells = list(map(form.format, amounts))
    assert_array_equal(first(cells), amounts)
    assert_array_equal(first([form.format(7), 8, "9"], cells), [7, 8, 9])
    with pytest.raises(ValueError, match="'a', row 1: '7 apples' is not a number"):
        first([cells[0], "7 apples"], cells)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"Store {n % 90}" for n in range(400)], "text"),
        ([f"Z{n % 150}" for n in range(400)], "level"),
        ([f"PLN {500 + n * 7 % 1000}" for n in range(3000)], "number"),
        ([f"EUR {1 + n % 150}" for n in range(400)], "number"),
        ([f"kr {199 + n % 30 * 100}" for n in range(400)], "number"),
        (["3.1", "3.9", "3.10", "3.11"] * 9, "level"),
        (["1.5", "1.50", "2.25", "0.99"] * 9, "number"),
        (["6", "6s", "7", "8"] * 9, "level"),
        (["1/2", "1", "2", "3"] * 9, "level"),
    ],
)
def test_labels_are_told_from_amounts(cells, kind):
    assert reader_of(cells).types[0] == kind


@pytest.mark.parametrize(
    "stamp",
    [
        "2021-07-20 10:24:00 EDT",
        "2021-07-20 10:24:00 Europe/Paris",
        "Tue Jul 20 10:24:00 2021",
        "Tue Jul 20 10:24:00 CEST 2021",
        "Tue, 20 Jul 2021 12:24:00 +0200",
        "Tue Jul 20 2021 06:24:00 GMT-0400 (Eastern Daylight Time)",
        "[20/Jul/2021:03:24:00 -0700]",
        "20JUL2021:10:24:00",
        "20JUL21:10:24",
        "20210720T102400Z",
        "10:24 AM, July 20, 2021",
        "2021/07/20 10:24:00.000 UTC",
    ],
)
def test_stamps_in_many_forms(stamp):
    day = pd.Timestamp("2021-07-20").timestamp()
    assert_array_equal(first([stamp, "20JUL2021"]), [day + 10 * 3600 + 24 * 60, day])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_dates_as_counts_since_1970(unit):
    days = pd.to_datetime(["1950-03-01", "1969-06-01", "1971-01-01", "2004-12-31"])
    counts, seconds = (days.as_unit(each).astype("int64").tolist() for each in (unit, "s"))
    assert_array_equal(first(counts, list(days)), seconds)
    assert_array_equal(first(list(map(str, counts)), list(days)), seconds)


@pytest.mark.parametrize(
    ("known", "cell", "message"),
    [
        (["01/31/2024"], "13/01/2024", "another order"),
        (["2024-01-31"], "01/02/2024", "ambiguous.*date_order"),
        (["2024-01-31"], 7, "not a date"),
        (["1.200.000 €", "350.000 €"], "2.5 €", "another decimal mark"),
        (["0.5", "2"], "1,250", "ambiguous.*decimal"),
        (["0.5%", "2.5%"], 0.5, "no % sign"),
        ([0.5, 2], datetime(2024, 1, 31), "not a number"),
        (["red", "blue"], 1, "not a word"),
        (["red", "blue"], True, "not a word"),
    ],
)
def test_what_the_plan_cannot_read_is_refused_by_name(known, cell, message):
    for cells in [cell], [known[0], cell]:
        with pytest.raises(ValueError, match=f"Column 'a', row {len(cells) - 1}: .*{message}"):
            first(cells, known)


def test_money_may_grow_past_a_thousand():
    assert_array_equal(first(["$1,200"], ["$350", "$900"]), [1200])
    assert_array_equal(first(["1.200 €"], ["3,50 €", "900 €"]), [1200])


def test_a_column_with_both_marks_settles_nothing():
    with pytest.raises(ValueError, match=r"'1\.250' is ambiguous"):
        first(["2,5", "3.5", "1.250"])


def test_a_plan_outweighs_the_other_columns():
    reader = reader_of(["1.200.000 €", "350.000 €"])
    assert reader.read(table(["350.000 €"] * 2).assign(other="52.5"))[0, 0] == 350_000


@pytest.mark.parametrize("n_copies", [1, 9])
def test_true_and_1_are_yes(n_copies):
    assert_array_equal(
        first([True, False, 1, "N", "FALSE"], ["Yes", "No"] * n_copies), [1, 0, 1, 0, 0]
    )


def test_a_sample_is_read_by_the_plan_of_all_rows(rng):
    x = rng.normal(size=200)
    X = pd.DataFrame({"x": ["unmeasured", *map(str, x[1:])]})
    model = fastml.MetricKNNClassifier().fit(X, x > 0, sample_weight=np.arange(200) > 0)
    assert model.score(X[1:], x[1:] > 0) > 0.95


def test_an_earlier_model_still_takes_its_notation_from_the_query():
    reader = reader_of(["2024-01-31", "2024-02-01"])
    earlier, X = OpenReader(reader.width, reader.blocks), table(["01/02/2024", "13/02/2024"])
    assert earlier.read(X.assign(other=["1,250", "2,5"]))[0, [0, -1]].tolist() == [1706745600, 1.25]


def test_one_path_for_every_librarys_types():
    frame = pd.DataFrame(
        {
            "tier": pd.Categorical(["gold", None, "NA"]),
            "month": pd.period_range("1970-01", periods=3, freq="M"),
            "price": [Decimal("1.5"), None, Decimal(3)],
        }
    )
    expected = [[1, 0, 1.5], [NAN, 31 * 86400, NAN], [0, 59 * 86400, 3]]
    for X in frame, pa.Table.from_pandas(frame):
        found = fit_reader(X, Declared())
        assert_array_equal(found.matrix[:, found.reader.sources.searchsorted([0, 1, 2])], expected)


def test_null_labels_in_an_arrow_dictionary_are_refused(iris):
    labels = pa.array(np.array(["a", "b", None], object)[iris[1]]).dictionary_encode()
    for y in labels, pa.chunked_array([labels]):
        with pytest.raises(ValueError, match="missing"):
            fastml.MetricKNNClassifier(n_neighbors=1).fit(iris[0], y)


def test_a_named_learner_refuses_an_arrow_table_in_another_order(iris):
    X = pa.table(dict(zip("abcd", iris[0].T, strict=True)))
    learner = fastml.LFDA().fit(X, iris[1])
    assert_allclose(learner.transform(X), learner.transform(X.to_pandas()))
    with pytest.raises(ValueError, match="same order"):
        learner.transform(X.select(list("dcba")))


@pytest.mark.parametrize(
    "form",
    [
        "{:.2f}".format,
        "{:.0f}".format,
        "{:06.0f}".format,
        lambda x: f"{datetime(2020, 1, 1) + timedelta(x)}",
        lambda x: f"2020-01-01T10:{x % 59:02.0f}+02:00",
        lambda x: f"{x:.1f}".replace(".", ","),
    ],
)
def test_a_long_arrow_column_is_read_as_its_objects_are(form, rng):
    cells = [*map(form, rng.uniform(0, 9000, 1500)), "", " NA"]
    quick, slow = (fit_reader(X, Declared()) for X in (pa.table({"a": cells}), table(cells)[["a"]]))
    assert (quick.reader.types, quick.notes) == (slow.reader.types, slow.notes)
    assert_array_equal(quick.matrix, slow.matrix)
    assert_array_equal(
        quick.reader.read(pa.table({"a": cells})), slow.reader.read(table(cells)[["a"]])
    )


def test_the_compiled_map_of_texts_is_the_sparse_product(rng):
    words = ["a", "aaaaaa", "box", "boxes", "猫", "😀", "é.", "\ud83d", "x9", "unseen"]
    texts = ["", *(" ".join(rng.choice(words, n)) for n in rng.integers(1, 12, 50))]
    known = [text.replace("unseen", "") for text in texts[:30]]
    vocabulary = Vocabulary.of(text_tokens(known), np.ones(30), 60)
    components = rng.normal(size=(len(vocabulary.keys), 5)).astype("f4")
    expected = vocabulary.features(text_tokens(texts)).times(components)
    assert_allclose(TokenMap(vocabulary, components).of_texts(texts), expected, atol=1e-5)


def test_a_hash_is_left_out_by_the_target_and_a_telling_code_is_not(rng):
    y = rng.integers(2, size=300)
    hashes = [rng.bytes(16).hex() for _ in y]
    X = pd.DataFrame({"x": rng.normal(size=300) + y, "order_id": hashes})
    assert fastml.AutoMetric().fit(X, y).feature_importances_[1] == 0
    X["order_id"] = [["aaaa", "ffff"][c] + text for c, text in zip(y, hashes, strict=True)]
    assert fastml.MetricKNNClassifier().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95


def test_no_file_holds_a_rare_cell_or_one_of_an_unused_column(rng, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    names = np.array(
        [rng.bytes(5).hex().translate({48 + k: 103 + k for k in range(10)}) for _ in range(400)]
    )
    rows, x = np.arange(900), rng.normal(size=900)
    X = pd.DataFrame(
        {
            "unused": [f"{name}@clinic.example" for name in names[rng.integers(100, size=900)]],
            "customer": names[100 + rows // 4],
            "agent": [names[399], *rng.choice(["northern", "southern"], 899)],
            "amount": [f"ask {names[398]}", *map(str, x[1:])],
            "mass": [f"70 {names[397]}", *map(str, rng.normal(size=899).round(2))],
        }
    )
    y = x + 3 * rng.normal(size=225)[rows // 4] + (X.agent == "northern")
    model = fastml.MetricKNNRegressor().fit(X, y)
    assert model.learner_._reader_.block(1).projection is not None
    model.save(tmp_path / "model")
    model.to_onnx(tmp_path / "graph")
    for content in pickle.dumps(model), *(path.read_bytes() for path in tmp_path.iterdir()):
        assert b"northern" in content
        assert not [name for name in names if name.encode() in content.lower()]
    asked = X.assign(amount=x, mass=0.0, customer=X.customer.str.upper())[:50]
    session = onnxruntime.InferenceSession(tmp_path / "graph")
    kinds = {"tensor(string)": object, "tensor(float)": "f4", "tensor(double)": "f8"}
    feed = {i.name: asked[i.name].to_numpy(kinds[i.type]) for i in session.get_inputs()}
    assert_allclose(session.run(None, feed)[0], model.predict(asked), atol=1e-2)


def test_a_matcher_holds_no_cell(rng, tmp_path):
    phones = [*map(str, rng.integers(2e9, 9e9, 80)), "ask his wife Maria"]
    X = pd.DataFrame({"name": [rng.bytes(3).hex() + " smith" for _ in phones], "phone": phones})
    pairs = fastml.Pairs(np.c_[:30, :30], np.ones(30, bool))
    fastml.RecordMatcher().fit(X, X, pairs).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert not [cell for cell in [*phones, *X.name] if cell.encode() in content]

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import euclidean_distances

import fastml
from fastml import Pairs, RecordMatcher
from fastml._matching.records.legacy.links import _Side
from fastml._matching.records.vectors import GroupedRows

SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
WORDS = np.array(["".join(w) for w in np.random.default_rng(0).choice(SYLLABLES, (3000, 3))])


def things(n, rng):
    def words(count):
        return WORDS[(count * rng.random(n) ** 2).astype(int)].astype(object)

    return pd.DataFrame(
        {
            "name": words(100) + " " + words(3000),
            "street": rng.integers(1, 60, n).astype(str).astype(object) + " " + words(300),
            "town": words(12),
            "born": np.datetime64("1950-01-01") + rng.integers(15_000, size=n),
            "noise": words(3000),
        }
    )


def recorded(table, rng):
    """With slips, gaps and values that have changed."""
    table = table.reset_index(drop=True).assign(noise=rng.choice(WORDS, len(table)))
    table["name"] = [name[1:] if rng.random() < 0.3 else name.upper() for name in table.name]
    for name in table:
        changed = table[name].mask(rng.random(len(table)) < 0.08, rng.permutation(table[name]))
        table[name] = changed.mask(rng.random(len(table)) < 0.1)
    return table


def tables(n, n_matches, seed):
    """Row i of the left matches row n - 1 - i of the right, for the first n_matches."""
    rng = np.random.default_rng(seed)
    both = things(2 * n - n_matches, rng)
    right = pd.concat([both[:n_matches], both[n:]])[::-1]
    first = np.arange(n_matches)
    return recorded(both[:n], rng), recorded(right, rng), np.column_stack([first, n - 1 - first])


def known(ends):
    return Pairs(ends, np.ones(len(ends)))


def are_right(found, matches):
    return pd.MultiIndex.from_frame(found[["left", "right"]]).isin(list(map(tuple, matches)))


def f1(found, matches):
    return 2 * are_right(found, matches).sum() / (len(found) + len(matches))


@pytest.fixture(scope="module")
def own():
    return tables(500, 250, 0)


@pytest.fixture(scope="module")
def fitted(own):
    return RecordMatcher().fit(*own[:2], known(own[2][:80]))


@pytest.fixture
def matcher(fitted):
    return pickle.loads(pickle.dumps(fitted))


@pytest.mark.parametrize(("n", "n_matches"), [(100, 50), (3000, 1500), (2000, 60), (400, 400)])
def test_the_probabilities_hold_in_new_tables(matcher, n, n_matches):
    left, right, matches = tables(n, n_matches, 1)
    found = matcher.match(left, right)
    assert f1(found, matches) > 0.8
    assert abs(found.probability.mean() - are_right(found, matches).mean()) < 0.07
    every = matcher.set_params(threshold=0).match(left, right)
    assert abs(every.probability.sum() / n_matches - 1) < 0.2


def test_tables_with_nothing_in_common_have_no_matches(matcher):
    assert len(matcher.match(*tables(1500, 0, 2)[:2])) <= 2


@pytest.mark.parametrize("rate", ["precision", "recall"])
def test_a_rate_is_kept(matcher, rate):
    left, right, matches = tables(1500, 700, 3)
    found = matcher.set_params(threshold=(rate, 0.8)).match(left, right)
    n_right = are_right(found, matches).sum()
    assert abs(n_right / len(found if rate == "precision" else matches) - 0.8) < 0.07


def test_duplicates_in_one_table_come_in_threes(matcher, rng):
    rows = np.r_[np.arange(600), np.arange(100), np.arange(100)]
    table = recorded(things(600, rng).iloc[rows], rng)
    matches = np.argwhere(np.triu(rows[:, None] == rows, 1))
    for model in (matcher, RecordMatcher().fit(table, None, known(matches[::5, ::-1]))):
        found = model.match(table)
        assert f1(found, matches) > 0.85
        assert (found.left < found.right).all()
        assert abs(found.probability.mean() - are_right(found, matches).mean()) < 0.07
    assert model.predict(table, None, [[7, 7], [600, 0], [0, 1]]).tolist()[::2] == [True, False]


def test_rows_that_share_their_source_s_style_are_no_duplicates(rng):
    """A shop describes all of a maker's models in the same words, which the other shop lacks."""
    makers, models = np.arange(300) // 3, rng.permutation(WORDS)[:300].astype(object)
    blurbs = np.array([" ".join(rng.choice(WORDS, 2)) for _ in range(100)], object)
    right = pd.DataFrame({"name": models})
    left = pd.DataFrame({"name": right.name + " " + blurbs[makers]})
    model = RecordMatcher().fit(left, right, known(np.arange(100).repeat(2).reshape(-1, 2)))
    assert len(model.match(left)) <= 3


def test_known_non_matches_teach_the_word_that_matters(rng):
    names = things(600, rng).name.to_numpy()
    kinds = rng.choice([" upgrade", " boxed", " download"], 600)
    left, right = pd.DataFrame({"name": names}), pd.DataFrame({"name": names + kinds})
    ends, similar = np.arange(600).repeat(2).reshape(-1, 2), kinds != " upgrade"
    model = RecordMatcher().fit(left, right, Pairs(ends[:300], similar[:300]))
    assert np.mean(model.predict(left, right, ends[300:]) == similar[300:]) > 0.9


def test_listed_pairs_have_the_probabilities_of_the_search(matcher, own):
    found = matcher.match(*own[:2])
    ends = np.vstack([found[["left", "right"]], [[0, 0], [1, 1]]])
    assert_allclose(
        matcher.predict_proba(*own[:2], ends)[:, 1], [*found.probability, 0, 0], atol=1e-3
    )
    assert matcher.predict(*own[:2], ends).tolist() == [True] * len(found) + [False] * 2


def test_two_missing_values_are_no_match(matcher, own):
    bare = pd.DataFrame({"town": [None, WORDS[0]]})
    left, right = (pd.concat([table, bare], ignore_index=True) for table in own[:2])
    empty, only_a_town = matcher.predict_proba(left, right, [[500, 500], [501, 501]])[:, 1]
    assert empty == 0
    assert only_a_town < 0.2


def test_the_summary_names_the_columns_that_decide(matcher):
    shares = [text for topic, text in matcher.summary().lines if topic == "Decides"]
    assert "'name'" in str(shares) and "'noise'" not in str(shares)
    assert matcher.column_types_["born"] == "date"


def test_ids_are_left_out_and_columns_go_by_name(matcher, own):
    left, right, matches = own
    numbered = left.assign(id=range(500)), right.assign(id=range(499, -1, -1)).iloc[:, ::-1]
    model = RecordMatcher().fit(*numbered, known(matches[:80]))
    assert model.column_types_["id"] == "ignore"
    pd.testing.assert_frame_equal(model.match(left, right), matcher.match(left, right))


def test_a_serial_code_counts_if_matches_share_it(own, rng):
    left, right, matches = own
    codes, rows = np.array([f"C{n}" for n in rng.permutation(750)]), [f"R{n}" for n in range(500)]
    left = left.assign(card=codes[:500], ticket=rng.permutation(codes)[:500], line=rows)
    right = right[::-1].assign(card=[*codes[:250], *codes[500:]], ticket=codes[:500], line=rows)
    types = RecordMatcher().fit(left, right, known(matches[:30, [0, 0]])).column_types_
    assert [types[name] for name in ("card", "ticket", "line")] == ["text", "ignore", "ignore"]


def test_each_table_may_write_its_dates_its_own_way(matcher, own):
    left, right, matches = own
    typed = [
        t.assign(born=t.born.dt.strftime(f)) for t, f in ((left, "%d/%m/%Y"), (right, "%m/%d/%Y"))
    ]
    model = RecordMatcher().fit(*typed, known(matches[:80]))
    pd.testing.assert_frame_equal(model.match(*typed), matcher.match(left, right))


def test_threads_files_and_libraries_change_nothing(matcher, own, tmp_path):
    left, right, matches = own
    matcher.save(tmp_path / "matcher")
    found = matcher.match(left, right)
    for copy in (
        fastml.load(tmp_path / "matcher"),
        clone(matcher).set_params(n_threads=3).fit(left, right, known(matches[:80][::-1])),
    ):
        pd.testing.assert_frame_equal(copy.match(left, right), found, check_exact=True)
    polars = pytest.importorskip("polars")
    theirs = matcher.match(polars.from_pandas(left), polars.from_pandas(right))
    assert isinstance(theirs, polars.DataFrame)
    assert_array_equal(theirs.to_numpy(), found.to_numpy())


@pytest.mark.parametrize("width", [None, 1024])
def test_the_metric_serves_any_euclidean_index(matcher, width):
    left, right, matches = tables(300, 300, 4)
    metric = pickle.loads(pickle.dumps(matcher.learner_))
    A, B = (metric.transform(table, n_components=width) for table in (left, right))
    assert np.mean(euclidean_distances(A, B).argmin(axis=1) == matches[:, 1]) > 0.9
    assert_allclose((A * A).sum(axis=1), 1, atol=0.3 if width else 1e-3)


@pytest.mark.parametrize(
    "cells", [["a"], ["a", "a"], [1.0, 1e300, -1e300], ["東京", "😀", "-", None], [True, False]]
)
def test_the_smallest_tables(cells):
    table = pd.DataFrame({"x": cells})
    for X in (table, table.to_numpy()):
        model = RecordMatcher(threshold=0).fit(X, X, known([[0, 0]]))
        assert model.match(X, X).probability.between(0, 1).all()
        assert len(model.match(X[:1])) == 0
        assert model.match(X[:1], X).right[0] == 0


def test_pairs_that_name_the_wrong_rows_are_noticed(own):
    with pytest.warns(UserWarning, match="name the right rows"):
        model = RecordMatcher().fit(*own[:2], known(own[2][:80] - [0, 1]))
    assert np.isfinite(model.predict_proba(*own[:2], [[0, 0]])).all()


def test_bad_input_is_named(matcher, own):
    left, right, matches = own
    pairs = known(matches)
    for arguments, message in [
        ((left, right.drop(columns="town"), pairs), "right has no column 'town'"),
        ((left, right[:400], pairs), "row 499 of right, which has 400 rows"),
        ((left, right[:0], pairs), "right is empty"),
        ((left, right, matches), "must be fastml.Pairs"),
        ((left, right, Pairs(matches, np.zeros(250))), "must include a match"),
        ((left, right, Pairs([[0, 0], [0, 0]], [1, 0])), "also listed"),
        ((left, None, known([[3, 3]])), "two different rows"),
        ((sparse.eye(3, format="csr"), None, known([[0, 1]])), "data frame or an array"),
        ((left.assign(x=np.nan)[["x"]], None, known([[0, 1]])), "anything to compare"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            RecordMatcher().fit(*arguments)
    with pytest.raises(NotFittedError):
        RecordMatcher().match(left)
    with pytest.raises(ValueError, match="k must be"):
        matcher.match(left, k=0)
    with pytest.raises(ValueError, match=r"In right: Column 'born'.*date_order"):
        matcher.match(left, right.assign(born="01/02/2003"))
    with pytest.raises(ValueError, match="threshold"):
        matcher.set_params(threshold=2).match(left)


def test_an_appetite_is_that_of_every_subset_of_the_other_links(rng):
    odds, side = rng.lognormal(size=4), _Side(np.zeros(4, int), 1, 0.3)
    side.free = 2.0
    subsets = np.arange(8)[:, None] >> np.arange(3) & 1
    weights, counts = np.prod(odds[1:] ** subsets, axis=1), subsets.sum(axis=1)

    def prior(n_links):
        return np.where(n_links > 0, 2.0 * 0.3 ** (n_links - 1.0), 1)

    assert_allclose(
        side.appetites(odds)[0], weights @ prior(counts + 1) / (weights @ prior(counts))
    )


def grouped(X):
    parts = [sparse.csr_array(part, dtype=np.float32) for part in np.split(X, 2, axis=1)]
    return GroupedRows(parts)


def test_the_search_agrees_with_dense_products(rng):
    A, B = (rng.random((n, 40)) * (rng.random((n, 40)) < 0.3) for n in (30, 200))
    weights, totals = np.array([1.0, 3.0]), (A * np.repeat([1, 3], 20)) @ B.T
    ends = grouped(A).greatest(grouped(B), np.arange(30), weights, 3)
    assert_array_equal(ends[:, 1].reshape(30, 3), np.argsort(-totals)[:, :3])
    assert_allclose(grouped(A).products(grouped(B), ends) @ weights, totals[*ends.T], rtol=1e-5)


def test_a_small_budget_goes_to_the_rare_columns(monkeypatch):
    monkeypatch.setattr("fastml._matching.records.vectors._BUDGET", 5)
    rows = grouped(np.hstack([np.ones((300, 150)), np.tile(np.eye(150), (2, 1))]))
    ends = rows.greatest(rows, np.arange(300), np.ones(2), 1)
    assert_array_equal(ends[:, 1], (np.arange(300) + 150) % 300)


def test_tables_that_hold_every_row_twice(rng):
    houses = [(street, house) for street in WORDS[:30] for house in (3, 12, 14, 20, 25, 31)]
    table = pd.DataFrame(houses * 2, columns=["street", "house"])
    known = rng.permutation(180)[:60]
    matcher = RecordMatcher().fit(
        table, table.copy(), Pairs(np.c_[known, known], np.ones(60, bool))
    )
    found = matcher.match(table, table.copy())
    assert_array_equal(found.left % 180, found.right % 180)
    # Every street has every house, so equal rows may be namesakes, and share their chance.
    assert_allclose(found.groupby("left").probability.sum(), np.ones(360), atol=0.01)


def test_copies_of_rows_that_chance_cannot_explain_all_match(own):
    left, right, matches = own
    matcher = RecordMatcher().fit(left, right, known(matches[:80]))
    once, twice = matcher.match(left, right), matcher.match(*(pd.concat([t, t]) for t in own[:2]))
    assert are_right(twice[["left", "right"]] % 500, matches).mean() > 0.95
    assert len(twice) > 3.8 * len(once)

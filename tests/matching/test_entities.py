"""Lists in which a thing has any number of rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from generated_records import n_pairs, pairwise_f1, people, some_matches, two_tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastml
from fastml import Pairs, RecordMatcher


def taught(table, things, seed, n=80, apart=()):
    ends = np.vstack([some_matches(things, n, seed), np.reshape(apart, (-1, 2))]).astype(int)
    return RecordMatcher().fit(table, None, Pairs(ends, np.arange(len(ends)) < n))


@pytest.fixture(scope="module")
def listed():
    table, things = people(900, 40, 0)
    return table, things, taught(table, things, 0)


@pytest.mark.parametrize(("largest", "seed"), [(2, 1), (6, 2), (30, 3), (200, 4)])
def test_expected_and_true_errors_agree(largest, seed):
    table, things = people(1000, largest, seed)
    found = taught(table, things, seed).match(table)
    n_right = np.count_nonzero(things[found.left] == things[found.right])
    assert found.probability.sum() == pytest.approx(n_right, rel=0.06)
    assert 2 * n_right / (len(found) + n_pairs(things)) > 0.85


def test_the_clusters_are_the_things_in_a_new_table(listed):
    table, things = people(1500, 100, 5)
    found = listed[2].cluster(table)
    assert pairwise_f1(found, things) > 95
    assert_array_equal(np.unique(found, return_index=True)[1].argsort(), np.unique(found))


def test_match_looks_as_far_as_the_matches_go_unless_k_limits_it(listed):
    table, things, matcher = listed
    whole, few = matcher.match(table), matcher.match(table, k=2)
    assert len(whole) > 0.9 * n_pairs(things) > 2 * len(table) >= len(few) - 80


@pytest.mark.parametrize("rate", ["precision", "recall"])
def test_a_rate_is_kept_among_large_things(listed, rate):
    table, things, matcher = listed
    found = pickle.loads(pickle.dumps(matcher)).set_params(threshold=(rate, 0.95)).match(table)
    n_right = np.count_nonzero(things[found.left] == things[found.right])
    assert n_right / (len(found) if rate == "precision" else n_pairs(things)) > 0.9


def test_a_recall_that_k_rules_out_is_said_to_be_out_of_reach(listed):
    matcher = pickle.loads(pickle.dumps(listed[2])).set_params(threshold=("recall", 0.95))
    with pytest.warns(UserWarning, match="cannot be reached"):
        matcher.match(listed[0], k=1)


def test_the_users_verdicts_stand_against_the_evidence(listed, tmp_path):
    table, things, matcher = listed
    ends = some_matches(things, 80, 0)
    sure = matcher.match(table).query("probability > 0.99")[["left", "right"]].to_numpy()
    apart = next(pair for pair in sure if not np.isin(pair, ends).any())
    together = np.flatnonzero(np.bincount(things)[things] == 1)[:2]
    pairs = Pairs(np.vstack([ends, together, apart]), np.arange(82) < 81)
    RecordMatcher().fit(table, None, pairs).save(tmp_path / "matcher")
    matcher = fastml.load(tmp_path / "matcher")
    assert_array_equal(matcher.predict_proba(table, None, [apart, together])[:, 1], [0, 1])
    entities = matcher.cluster(table[::-1])[::-1]
    assert len({*entities[apart]}) == 2 and len({*entities[together]}) == 1


def test_a_row_that_is_half_of_each_does_not_chain_two_things(listed):
    table, things, matcher = listed
    largest = np.bincount(things).argsort(kind="stable")[-2:]
    first, second = (np.flatnonzero(things == at) for at in largest)
    bridge = table.iloc[first].mode().iloc[:1].copy()
    bridge[["street", "town"]] = table.iloc[second].mode()[["street", "town"]].iloc[0].to_numpy()
    entities = matcher.cluster(pd.concat([table, bridge]))
    assert np.median(entities[first]) != np.median(entities[second])


def catalogue(rng, n_families):
    """Two shops' names. Some products come in two colours, and are otherwise named alike."""
    words = np.array(["".join(each) for each in rng.choice(list("abdeiklmnorstu"), (2000, 6))])
    sizes = rng.choice([1, 2], n_families, p=[0.85, 0.15])
    shared = rng.choice(words, (n_families, 10)).repeat(sizes, axis=0)
    colours = words[np.arange(len(shared)) % 40]
    return [
        pd.DataFrame({"name": list(map(" ".join, np.column_stack([part, colours])))})
        for part in (shared[:, :9], shared[:, 1:])
    ]


def test_variants_in_one_source_are_no_duplicates_unless_they_share_a_partner(rng):
    left, right = catalogue(rng, 400)
    known = rng.permutation(len(left))[:100].repeat(2).reshape(-1, 2)
    matcher = RecordMatcher().fit(left, right, Pairs(known, np.ones(100)))
    assert len(matcher.match(left)) < (len(left) - 400) / 4  # of the pairs of variants
    found = matcher.match(pd.concat([left, left[:50]]))
    assert np.sum(found.right - found.left == len(left)) == 50


def shops(seed, n, family):
    """Two shops' names, each without a fifth of the words. A family's products share two of six."""
    rng = np.random.default_rng(seed)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (6 * n, 6))
    words = np.array(["".join(each) for each in letters]).reshape(n, 6)
    words[:, :2] = words[np.arange(n) // family, :2]
    return [
        pd.DataFrame({"name": [" ".join(row[rng.random(6) > 0.2]) for row in words]})
        for _ in range(2)
    ]


def test_look_alikes_do_not_raise_the_prior_that_would_admit_them():
    known = Pairs(np.arange(100).repeat(2).reshape(-1, 2), np.ones(100))
    matcher = RecordMatcher().fit(*shops(2, 300, 1), known)
    found = pd.concat(matcher.match(*shops(seed, 600, 3)) for seed in range(9, 13))
    assert np.sum(found.left == found.right) > max(0.75 * len(found), 0.95 * 2400)


@pytest.mark.slow
def test_many_listed_non_matches_do_not_lower_the_odds_of_matches():
    left, right, matches = two_tables("people", 2000, 2000, 1000, 0)
    known = matches[::40]
    alone = RecordMatcher().fit(left, right, Pairs(known, np.ones(25)))
    near = clone(alone).fit(left, right, Pairs(matches, np.ones(1000))).set_params(threshold=0.0)
    near = near.match(left, right, k=2).sort_values("probability")[["left", "right"]].to_numpy()
    apart = near[~np.isin(near @ [2000, 1], matches @ [2000, 1])][-1000:]
    both = clone(alone).fit(left, right, Pairs(np.vstack([known, apart]), np.arange(1025) < 25))
    chances = [each.predict_proba(left, right, matches)[:, 1].mean() for each in (alone, both)]
    assert chances[1] > chances[0] - 0.02


def test_a_placeholder_that_the_fit_never_saw_is_no_evidence():
    left, right, matches = two_tables("people", 600, 600, 300, 0)
    matcher = RecordMatcher().fit(left, right, Pairs(matches[:80], np.ones(80)))
    lone = [np.setdiff1d(np.arange(600), side)[:60] for side in matches.T]
    for table, rows in zip((left, right), lone, strict=True):
        table.loc[rows, ["given", "surname", "street"]] = "not given"
    found = matcher.match(left, right)
    assert found.left.isin(lone[0]).sum() <= 3 and len(found) > 250


def test_a_key_is_compared_whatever_its_name_and_its_dashes(rng):
    phones = rng.integers(2 * 10**9, 10**10, 450)
    table = pd.DataFrame({"first": rng.choice(["Ada", "Bo", "Cy"], 450), "Phone No": phones})
    left, right = table[:300], table[150:]
    matcher = RecordMatcher().fit(left, right, Pairs(np.c_[150:190, :40], np.ones(40)))
    dashed = [f"{text[:3]}-{text[3:6]}-{text[6:]}" for text in phones[150:].astype(str)]
    for later in right, right.assign(**{"Phone No": dashed}):
        assert_array_equal(matcher.match(left, later)[["left", "right"]], np.c_[150:300, :150])


def test_the_scale_at_which_numbers_agree_is_learned(rng):
    places = rng.uniform(30, 48, (6, 2))[rng.integers(6, size=600)] + rng.normal(0, 0.06, (600, 2))
    left, right = (
        pd.DataFrame(each.round(5), columns=["lat", "lon"])
        for each in (places[:400], places[200:] + rng.normal(0, 2e-4, (400, 2)))
    )
    found = RecordMatcher().fit(left, right, Pairs(np.c_[200:260, :60], np.ones(60)))
    found = found.match(left, right)
    assert 2 * np.sum(found.left == found.right + 200) / (len(found) + 200) > 0.95


def test_an_index_gives_what_its_table_does_and_serves_one_fit(listed):
    table, things, matcher = listed
    index = pickle.loads(pickle.dumps(matcher.index(table[20:])))
    for new in table[:1], table[:20]:
        assert_allclose(matcher.match(new, index), matcher.match(new, table[20:]))
    assert len(matcher.match(table[:20], index)) >= 10
    with pytest.raises(ValueError, match="another fit"):
        taught(table, things, 1).match(table[:1], index)


def test_an_amount_with_spaced_thousands_is_no_phone_number(rng):
    amounts = rng.uniform(1e5, 9e5, 450).round(2)
    table = pd.DataFrame({"first": rng.choice(["Ada", "Bo", "Cy"], 450), "amount": amounts})
    spaced = [f"{amount:,.2f}".replace(",", " ") for amount in amounts[150:]]
    left, right = table[:300], table[150:].assign(amount=spaced)
    matcher = RecordMatcher().fit(left, right, Pairs(np.c_[150:190, :40], np.ones(40)))
    assert_array_equal(matcher.match(left, right)[["left", "right"]], np.c_[150:300, :150])

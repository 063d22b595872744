import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from catalogue import peak_megabytes
from numpy.testing import assert_array_equal

from fastml import ITML, SCML, Pairs, Quadruplets, Triplets
from fastml._core import memory
from fastml._numerics.groups import linked_groups
from fastml._tasks import tuples
from fastml._tasks.splits import pair_folds


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Triplets([[0, 1]]), r"shape \(m, 3\)"),
        (lambda: Triplets(np.empty((0, 3), int)), "at least 1"),
        (lambda: Triplets([[0, 1, 2.5]]), "integers"),
        (lambda: Triplets([[0, 1, 2], [0, -1, 2]]), r"row -1 \(see indices\[1\]\)"),
        (lambda: Triplets([[0, 1, 2]], [1, 1]), r"weights must have shape \(1,\)"),
        (lambda: Triplets([[0, 1, 2]], [np.nan]), "finite"),
        (lambda: Triplets([[0, 1, 2]], [-1]), "non-negative"),
        (lambda: Triplets([[0, 1, 2]], [0]), "all be zero"),
        (lambda: Pairs([[0, 1]], [True, False]), r"similar must have shape \(1,\)"),
        (lambda: Pairs([[0, 1]], ["yes"]), "True or 1"),
        (lambda: Pairs([[0, 1]], [0.5]), "True or 1"),
        (lambda: Pairs([[0, 1]] * 2, [0, -1]), "both 0 and -1"),
        (lambda: Quadruplets([[0, 1, 2, 3]]).check_rows(3), "row 3 .* but X has 3 rows"),
    ],
)
def test_bad_tuples_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_tuples_may_come_in_a_nullable_frame():
    frame = pd.DataFrame([[0, 1, 2], [3, 2, 1]], dtype="Int64")
    assert Triplets(frame).indices.tolist() == [[0, 1, 2], [3, 2, 1]]


def test_too_many_tuples_are_refused_before_they_are_made(monkeypatch, rng):
    def refusals():
        with pytest.raises(ValueError, match="at most 1,000,000,000 tuples, not 1,000,000,001"):
            Triplets(np.broadcast_to([0, 1, 2], (10**9 + 1, 3)))
        with pytest.raises(MemoryError, match=r"100,000,000 tuples.*Take a sample"):
            Triplets(np.broadcast_to([0, 1, 2], (10**8, 3)))
        with pytest.raises(MemoryError, match="Lower n_constraints"):
            ITML(n_constraints=10**12).fit(X, y)
        with pytest.raises(MemoryError, match="Lower n_neighbors or n_impostors"):
            SCML(n_neighbors=300, n_impostors=300).fit(X[:1000], y[:1000])

    monkeypatch.setattr(memory, "available_memory", lambda: 2**30)
    X, y = rng.normal(size=(20_000, 2)), np.arange(20_000) % 2
    assert peak_megabytes(refusals) < 100


def test_tuples_cannot_change_once_checked():
    indices = np.array([[0, 1], [2, 3]])
    made = Pairs(indices, [1, -1])
    indices[0] = -5
    for pairs in (made, pickle.loads(pickle.dumps(made))):
        assert pairs.indices.tolist() == [[0, 1], [2, 3]]
        assert (pairs.similar.tolist(), pairs.weights.tolist()) == ([True, False], [1, 1])
        with pytest.raises(ValueError, match="read-only"):
            pairs.indices[0] = -5
        with pytest.raises(AttributeError):
            pairs.indices = indices


@pytest.mark.parametrize("same", [True, False])
def test_partners_are_drawn_evenly_from_all_that_qualify(same, rng):
    codes, seed = rng.integers(3, size=9), np.random.RandomState(0)
    allowed = [(i, j) for i, j in combinations(range(9), 2) if (codes[i] == codes[j]) == same]
    everything = np.sort(tuples.draw_partners(codes, 1000, same=same, rng=seed), axis=1)
    assert sorted(map(tuple, everything)) == allowed
    draws = np.vstack([tuples.draw_partners(codes, 5, same=same, rng=seed) for _ in range(600)])
    counts = np.unique(np.sort(draws, axis=1), axis=0, return_counts=True)[1]
    assert len(counts) == len(allowed)
    assert counts.max() < 1.6 * counts.min()


def test_equal_rows_get_one_number():
    formed = np.array([[[0.0, 1], [2, 3]], [[2, 3], [-0.0, 1]]])
    rows, numbers = tuples.number_rows(formed)
    assert len(rows) == 2
    assert_array_equal(rows[numbers], formed)


@pytest.mark.parametrize(("n_things", "whole_things"), [(40, True), (3, False)])
def test_folds_share_no_row(n_things, whole_things):
    seed = np.random.RandomState(0)
    pairs = tuples.draw_pairs(np.arange(240) % n_things, 300, seed)
    things = linked_groups(pairs.indices[pairs.similar], 240) if whole_things else np.arange(240)
    judged = np.zeros(len(pairs), bool)
    for fitted, held in pair_folds(pairs, 240, 5, seed):
        assert not set(things[pairs.indices[fitted]].flat) & set(things[pairs.indices[held]].flat)
        judged |= held
    assert min(judged[pairs.similar].mean(), judged[~pairs.similar].mean()) > 0.35


def test_pairs_that_share_no_row_are_each_held_out_once():
    pairs = Pairs(np.arange(100).reshape(50, 2), np.arange(50) % 2)
    folds = list(pair_folds(pairs, 100, 5, np.random.RandomState(0)))
    assert_array_equal(sum(held for _, held in folds), 1)
    assert all((fitted ^ held).all() for fitted, held in folds)

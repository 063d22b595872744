import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from fastml._tasks.selection import Scores, is_clear_gain, select
from fastml._tasks.splits import Split, deal, held_rows, renumbered

ONES = np.ones(400)


def scores(n_right, shift=0):
    return Scores.of(np.roll(np.arange(400) < n_right, shift) * 1.0, ONES, np.arange(400))


def position(*candidates):
    return select(candidates, lambda each: each).position


@pytest.mark.parametrize("seed", range(20))
def test_the_paired_test_is_students_on_the_groups_means(seed):
    gains, groups = np.random.default_rng(seed).normal(0.1, 1, 60), np.arange(60) // 5
    for given, means in (None, gains), (groups, gains.reshape(12, 5).mean(axis=1)):
        p_value = stats.ttest_1samp(means, 0, alternative="greater").pvalue
        assert is_clear_gain(gains, np.ones(60), given) == (p_value < 0.16)


def test_the_first_wins_unless_clearly_beaten():
    assert position(scores(300), scores(300), scores(302, shift=50), scores(250)) == 0
    assert position(scores(300), scores(320), scores(340), scores(340)) == 2


def test_a_merit_does_not_buy_back_the_users_measure():
    assert position(scores(300), scores(298)._replace(merits=ONES)) == 0
    assert position(scores(300), scores(300)._replace(merits=ONES)) == 1
    assert position(scores(300), scores(300)._replace(merits=ONES), scores(340)) == 2


def test_a_path_may_start_slowly_and_ends_when_it_stalls():
    choice = select([300, 100, 200, 290, 350, 340, 330, 400], scores, patience=2)
    assert (choice.winner, choice.tried[-1]) == (350, 330)


def test_the_reported_score_is_not_flattered_by_the_choice(rng):
    """Every candidate guesses, so a half is the truth."""
    choices = [
        select(
            rng.integers(2, size=(30, 400)) * 1.0,
            lambda right: Scores.of(right, ONES, np.arange(400)),
        )
        for _ in range(20)
    ]
    assert np.mean([choice.scores[choice.position].value for choice in choices]) > 0.52
    assert np.mean([choice.nested_value() for choice in choices]) == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("size", [2, 3, 5, 40])
def test_folds_hold_each_row_once_and_leave_every_class(rng, size):
    codes = rng.permutation(np.append(np.repeat(np.arange(20), size), 20))
    splits = deal(codes, np.arange(len(codes)), 4, enough=10**6, seed=0)
    assert_array_equal(np.sort(held_rows(splits)), np.flatnonzero(codes < 20))  # not the lone row
    for fitted, held, _ in splits:
        assert_array_equal(np.sort(np.append(fitted, held)), np.arange(len(codes)))
        assert len(set(codes[fitted])) == 21


def test_a_group_is_on_one_side(rng):
    groups = rng.integers(9, size=20_000)
    for fitted, held, _ in deal(groups * 0, groups, 4, enough=10**6, seed=0):
        assert not set(groups[fitted]) & set(groups[held])


def test_many_rows_need_one_small_fold():
    (split,) = deal(np.arange(50_000) % 7, np.arange(50_000), 4, enough=500, seed=0)
    assert (len(split.held), len(split.fitted)) == (2000, 48_000)


def test_a_copy_of_a_held_row_is_not_fitted():
    (split,) = renumbered([Split(np.arange(3), np.array([3, 4]))], np.array([0, 1, 2, 1, -1]))
    assert (split.fitted.tolist(), split.held.tolist()) == ([0, 2], [1])

"""Each task's measure, against scikit-learn's or a loop over the rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics

from fastml import retrieval_scores
from fastml._tasks.classes import Classes, NewClasses
from fastml._tasks.targets import Multilabel, RealValues
from fastml._tasks.task import Placement

ROWS = np.arange(200)


def test_the_measures_are_scikit_learns(rng):
    weights, guesses = rng.uniform(1, 2, 200), rng.random((200, 3))
    truth = guesses + rng.normal(0, 0.3, (200, 3))
    for task, predicted, measure in (
        (Classes.of(truth.argmax(axis=1), weights), guesses.argmax(axis=1), metrics.accuracy_score),
        (RealValues(truth, weights), guesses, metrics.r2_score),
        (Multilabel(1.0 * (truth > 0.5), weights), guesses > 0.5, micro_f1),
    ):
        expected = measure(task.values, predicted, sample_weight=task.capped_weights)
        assert task.judge(guesses, ROWS).value == pytest.approx(expected)


def micro_f1(truth, predicted, sample_weight):
    return metrics.f1_score(truth, predicted, average="micro", sample_weight=sample_weight)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_open", [True, False])
def test_a_held_rows_neighbours_are_outside_its_group(container, is_open, rng):
    Z, task = rng.normal(size=(200, 3)), RealValues(np.zeros((200, 1)), np.ones(200), ROWS % 30)
    split = task.splits(0)[0]._replace(open=is_open)
    distances = cdist(Z[split.held], Z)
    distances[task.groups[split.held, None] == task.groups] = np.inf
    if not is_open:
        distances[:, split.held] = np.inf
    near = task.neighbors([Placement(split, container(Z))], 6)
    assert_array_equal(near.rows, distances.argsort(axis=1)[:, :6])


def test_new_classes_are_held_out_whole_and_search_one_another(rng):
    codes = ROWS % 20
    Z = rng.normal(size=(20, 4))[codes] + rng.normal(size=(200, 4))
    task = NewClasses(Classes.of(codes, np.ones(200)))
    fitted, held, _ = split = task.splits(0)[0]
    assert not set(codes[fitted]) & set(codes[held])
    scores, expected = task.score([Placement(split, Z)]), retrieval_scores(Z[held], codes[held])
    assert scores.value == pytest.approx(expected["precision_at_1"])
    assert scores.merit - scores.value == pytest.approx(expected["map_at_r"])


def test_a_sample_leaves_out_no_class():
    task = Classes.of(np.repeat(np.arange(6), [190, 2, 2, 2, 2, 2]), np.ones(200))
    assert_array_equal(np.bincount(task.values[task.sample(ROWS, 30)]), [20, 2, 2, 2, 2, 2])

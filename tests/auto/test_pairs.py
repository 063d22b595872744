import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.metrics import roc_auc_score

from fastml import AutoMetric, Pairs
from fastml._data.tuples import draw_pairs
from fastml._select.splits import Split
from fastml._supervision.pairs import PairTask
from fastml._supervision.task import Placement


def things(rng, noise, n_things=60):
    """Five rows of each thing, and pairs of them."""
    codes = np.arange(5 * n_things) % n_things
    X = (
        rng.normal(size=(n_things, len(noise)))[codes]
        + rng.normal(size=(len(codes), len(noise))) * noise
    )
    return X, draw_pairs(codes, 300, np.random.RandomState(0))


def auc(Z, pairs):
    return roc_auc_score(pairs.similar, -np.linalg.norm(np.subtract(*Z[pairs.indices.T]), axis=1))


def test_the_tasks_measure_is_the_auc(rng):
    X, pairs = things(rng, [1, 1])
    everything = Split(np.arange(0), np.arange(len(pairs)))
    scores = PairTask(pairs, len(X)).score([Placement(everything, X.round())])  # with ties
    assert scores.value == pytest.approx(auc(X.round(), pairs))


@pytest.mark.parametrize("form", ["dense", "sparse", "matches only", "two outputs"])
def test_new_things_gain_what_was_promised(form, rng):
    noise = [0.2] * 3 + [5] * 5
    (X, pairs), (new, new_pairs) = things(rng, noise), things(rng, noise)
    if form == "matches only":
        pairs = pairs.subset(pairs.similar)
    metric = AutoMetric(2 if form == "two outputs" else None)
    scores = metric.fit(sparse.csr_array(X) if form == "sparse" else X, pairs).validation_scores_
    assert scores["plain"] < 0.9
    assert auc(metric.transform(new), new_pairs) > max(0.93, scores["chosen"] - 0.04)


def test_a_plain_metric_that_cannot_be_beaten_stands(rng):
    X, pairs = things(rng, [0.2] * 40)
    metric = AutoMetric().fit(X, pairs)
    ratios = pdist(metric.transform(X)) / pdist(X)
    assert_allclose(ratios, ratios[0])
    assert metric.validation_scores_ == {"plain": pytest.approx(1), "chosen": pytest.approx(1)}


def test_collinear_columns(rng):
    X, pairs = things(rng, [0.2, 0.2, 5, 5])
    X = np.column_stack([X, X[:, 0] - X[:, 2]])
    assert AutoMetric().fit(X, pairs).validation_scores_["chosen"] > 0.9


def test_words_that_no_pair_holds_stay_apart(rng):
    X = sparse.csr_array(np.repeat(np.eye(2000)[:40], 2, axis=0))
    metric = AutoMetric().fit(X, Pairs(np.arange(80).reshape(-1, 2), np.ones(40, bool)))
    known, unseen = (pdist(metric.transform(np.eye(2000)[at : at + 2])) for at in (0, 1500))
    assert unseen == pytest.approx(known)


@pytest.mark.parametrize("similar", [[1, 0], [1, 1], [0, 0]])
def test_two_pairs_give_the_plain_metric(similar, rng):
    X = rng.normal(size=(3, 2))
    ratios = pdist(AutoMetric().fit(X, Pairs([[0, 1], [1, 2]], similar)).transform(X)) / pdist(X)
    assert_allclose(ratios, ratios[0])

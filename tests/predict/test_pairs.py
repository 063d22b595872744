import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from fastml import AutoMetric, Pairs
from fastml._tasks.pairs import PairTask
from fastml._tasks.splits import Split
from fastml._tasks.task import Placement
from fastml._tasks.tuples import draw_pairs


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


def test_the_tasks_measure_is_each_answers_rank_among_other_things(rng):
    X, pairs = things(rng, [1, 1])
    X, task, matches = (
        X.round(),
        PairTask(pairs, len(X)),
        np.flatnonzero(pairs.similar),
    )  # with ties
    ranks = []
    for query, answer in pairs.indices[matches]:
        rows = [answer, *np.flatnonzero(task.things != task.things[query])]
        ranks.append(rankdata(cdist(X[[query]], X[rows])[0])[0])
    scores = task.score([Placement(Split(np.arange(0), matches), X)])
    assert_allclose(scores.measured, 1 / np.log2(1 + np.array(ranks)))


@pytest.mark.parametrize("generalize", ["rows", "classes"])
def test_a_held_query_is_in_no_fitted_pair(generalize, rng):
    X, pairs = things(rng, [1, 1])
    splits = PairTask(pairs, len(X), generalize).splits(0)
    assert len(splits) == 4
    for split in splits:
        unseen = pairs.indices[split.held, : 1 + (generalize == "classes")]
        assert not np.isin(pairs.indices[split.fitted], unseen).any()


def test_other_queries_are_no_rivals(rng):
    X = rng.normal(size=(200, 8)) + 9 * (np.arange(200) < 100)[:, None]
    pairs = Pairs(np.column_stack([np.arange(30), 100 + np.arange(30)]), np.ones(30, bool))
    assert list(PairTask(pairs, 200).among(X).answers) == list(range(100, 200))
    assert PairTask(pairs, 200).among(rng.normal(size=(200, 2))).answers is None


@pytest.mark.parametrize("form", ["dense", "sparse", "matches only", "two outputs"])
def test_new_things_gain(form, rng):
    noise = [0.2] * 3 + [5] * 5
    (X, pairs), (new, new_pairs) = things(rng, noise), things(rng, noise)
    if form == "matches only":
        pairs = pairs.subset(pairs.similar)
    metric = AutoMetric(2 if form == "two outputs" else None)
    scores = metric.fit(sparse.csr_array(X) if form == "sparse" else X, pairs).validation_scores_
    assert scores["chosen"] > scores["plain"] + 0.1
    Z, matches = metric.transform(new), np.flatnonzero(new_pairs.similar)
    assert auc(Z, new_pairs) > 0.93
    found = PairTask(new_pairs, len(Z)).score([Placement(Split(matches[:0], matches), Z)])
    assert found.value > scores["chosen"] - 0.04


def test_a_plain_metric_that_cannot_be_beaten_stands(rng):
    X, pairs = things(rng, [0.2] * 40)
    metric = AutoMetric().fit(X, pairs)
    ratios = pdist(metric.transform(X)) / pdist(X)
    assert_allclose(ratios, ratios[0])
    assert metric.validation_scores_["chosen"] == metric.validation_scores_["plain"]


def test_collinear_columns(rng):
    (X, pairs), (new, new_pairs) = (things(rng, [0.2, 0.2, 5, 5]) for _ in range(2))
    X, new = (np.column_stack([rows, rows[:, 0] - rows[:, 2]]) for rows in (X, new))
    assert auc(AutoMetric().fit(X, pairs).transform(new), new_pairs) > 0.93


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

"""Learning from `Pairs` never makes a search worse."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from fastml import AutoMetric, ContrastiveMetric, Pairs, retrieval_scores


@pytest.fixture(params=[AutoMetric, ContrastiveMetric])
def metric(request):
    return request.param()


def matched(first, second):
    return Pairs(np.column_stack([first, second]), np.ones(len(first), bool))


def gain(metric, Q, D, wanted):
    """In the share of queries whose nearest document is theirs."""
    found = metric.pairwise_distances(Q, D).argmin(axis=1)
    return np.mean(found == wanted) - np.mean((Q @ D.T).argmax(axis=1) == wanted)


@pytest.mark.parametrize("n_known", [25, 120])
def test_near_documents_stay_apart(n_known, metric, rng):
    """Topics alone tell a match from a random pair, but a search must tell a topic's members."""
    D = rng.normal(size=(12, 80))[np.arange(600) % 12] + 0.3 * rng.normal(size=(600, 80))
    Q, D = normalize(D + 0.7 * rng.normal(size=D.shape)), normalize(D)
    known = np.arange(n_known)
    metric.fit(np.vstack([Q[known], D]), matched(known, n_known + known))
    assert metric.transform(D).shape == D.shape
    assert gain(metric, Q[n_known:], D, np.arange(n_known, 600)) > -0.01


def test_several_queries_for_each_document(metric, rng):
    D, wanted = normalize(rng.normal(size=(20, 32))), np.arange(600) % 20
    usual = D + 0.25 * rng.normal(size=D.shape)
    Q = normalize(usual[wanted] + 0.15 * rng.normal(size=(600, 32)))
    metric.fit(np.vstack([D, Q[:200]]), matched(20 + np.arange(200), wanted[:200]))
    assert gain(metric, Q[200:], D, wanted[200:]) > 0.05


def test_mined_non_matches(metric, rng):
    D = normalize(rng.normal(size=(500, 32)))
    Q, known = normalize(D + 0.3 * rng.normal(size=D.shape)), np.arange(120)
    hard = np.argsort(9 * np.eye(120, 500) - Q[known] @ D.T)[:, :3]
    ends = np.column_stack([np.append(known, known.repeat(3)), 120 + np.append(known, hard)])
    metric.fit(np.vstack([Q[known], D]), Pairs(ends, np.arange(480) < 120))
    assert gain(metric, Q[120:], D, np.arange(120, 500)) > -0.01


@pytest.mark.parametrize("can_learn", [False, True])
def test_words_that_no_pair_holds_stay_apart(can_learn, metric, rng):
    X = np.eye(60, 1100).repeat(2, axis=0)
    if can_learn:  # loud words that say nothing
        X[np.arange(120), 100 + rng.integers(3, size=120)] = 3
    metric.fit(sparse.csr_array(X), matched(np.arange(0, 120, 2), np.arange(1, 120, 2)))
    known, unseen = (pdist(metric.transform(np.eye(20, 1100, at))) for at in (0, 900))
    assert unseen.min() > 0.3 * known.mean()
    if not can_learn:
        assert unseen == pytest.approx(known)


def test_matches_that_the_plain_metric_proposed_do_not_favour_it(rng):
    def labelled_neighbors():
        X = rng.normal(size=(400, 6))
        y = X[:, :3].sum(axis=1) > 0
        found = NearestNeighbors(n_neighbors=5).fit(X).kneighbors()[1]
        ends = np.column_stack([np.arange(400).repeat(5), found.ravel()])
        return X, y, Pairs(ends, np.equal(*y[ends.T]))

    (X, _, pairs), (new, y, _) = labelled_neighbors(), labelled_neighbors()
    Z = AutoMetric().fit(X, pairs).transform(new)
    before, after = (retrieval_scores(rows, y)["map_at_r"] for rows in (new, Z))
    assert after > before + 0.1

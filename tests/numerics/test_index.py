"""Every engine against brute force, on rows whose distances are exact, so that ties are too."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from fastml._core.collect import Impostors
from fastml._core.threads import threads
from fastml._numerics.search.dense import DenseSearch
from fastml._numerics.search.index import RowIndex, index_of
from fastml._numerics.search.scope import Scope
from fastml._numerics.search.sweep import Sweep
from fastml._numerics.search.tree import Tree

ENGINES = ("sweep", "tree", "inverted")
SEEDS = range(4)


def ties(rng, n, d):
    return rng.integers(3, size=(n, d))


def copies(rng, n, d):
    return rng.integers(-50, 50, size=(40, d))[rng.geometric(0.2, n) % 40]


def one_cluster(rng, n, d):
    return np.full((n, d), 7)


def huge_offset(rng, n, d):
    return 2**23 + rng.integers(-40, 40, size=(n, d))


def far_clusters(rng, n, d):
    return 2**20 * rng.integers(-2, 2, size=(5, d))[rng.integers(5, size=n)] + ties(rng, n, d)


def few_axes(rng, n, d):
    return rng.integers(-200, 200, size=(n, 2)) @ rng.integers(-3, 4, size=(2, d)) + ties(rng, n, d)


def mostly_zeros(rng, n, d):
    return rng.integers(-9, 9, size=(n, d)) * (rng.random((n, d)) < 0.15)


KINDS = (ties, copies, one_cluster, huge_offset, far_clusters, few_axes, mostly_zeros)


def draw(kind, seed, dtype):
    """Rows and queries of whole numbers, in sizes about those of a leaf, a node and a packet."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    n, m = rng.choice([1, 2, 31, 33, 200, 512, 513, 1100]), rng.choice([1, 7, 150])
    X = kind(rng, n + m, rng.choice([1, 2, 3, 8, 13, 37, 140])).astype(dtype)
    return rng, X[:n], X[n:]


def indexed(engine, X, distance="sqeuclidean", **classes):
    """An index that uses this engine, whatever it costs."""
    if engine == "inverted":
        return index_of(sparse.csr_array(X), distance, **classes)
    index = index_of(X, distance, **classes)
    dense = index.engine
    tree = Tree(dense.sweep.rows, dense.distance, dense.starts, dense.ids)
    index.engine = tree if engine == "tree" else dense.sweep
    return index


def distances(Q, X):
    return np.sqrt(cdist(Q, X, "sqeuclidean"))


def assert_nearest(found, D, k, ids=None):
    ids = np.arange(D.shape[1]) if ids is None else ids
    D, ids = np.pad(D, ((0, 0), (0, k)), constant_values=np.inf), np.append(ids, np.zeros(k, int))
    by_id = np.argsort(ids, kind="stable")
    order = by_id[np.argsort(D[:, by_id], axis=1, kind="stable")[:, :k]]
    least = np.take_along_axis(D, order, 1)
    assert_array_equal(found[0], least)
    assert_array_equal(found[1], np.where(least < np.inf, ids[order], -1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ENGINES)
def test_the_nearest(engine, kind, dtype):
    for seed in SEEDS:
        _, X, Q = draw(kind, seed, dtype)
        index, D = indexed(engine, X), distances(Q, X)
        for k in (0, 1, 10, 97, len(X) + 3):
            assert_nearest(index.query(Q, k), D, k)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_radius(engine, kind, dtype):
    for seed in SEEDS:
        _, X, Q = draw(kind, 10 + seed, dtype)
        index, D = indexed(engine, X), distances(Q, X)
        edge = np.quantile(D, 0.1, method="lower")
        for radius in (0, edge, np.nextafter(edge, 0), np.inf):
            lengths, found, offsets = index.query_radius(Q, radius)
            query, row = np.nonzero(radius >= D)
            order = np.lexsort((row, D[query, row], query))
            assert_array_equal(found, row[order])
            assert_array_equal(lengths, D[query, row][order])
            assert_array_equal(offsets, np.searchsorted(query, np.arange(len(Q) + 1)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ENGINES)
def test_by_class(engine, kind, simd_level):
    for seed in SEEDS:
        rng, X, Q = draw(kind, 20 + seed, np.float32)
        X, n_classes = X[:520], rng.choice([1, 2, 9])
        codes, ids = 2 * np.sort(rng.integers(n_classes, size=len(X))), rng.permutation(len(X))
        asked = np.sort(rng.integers(2 * n_classes + 1, size=len(Q)))  # some have no rows
        index, D = indexed(engine, X, codes=codes, ids=ids), distances(Q, X)
        own = distances(X, X) + np.diag(np.full(len(X), np.inf))
        for same in (True, False):
            allowed = np.where((asked[:, None] == codes) == same, D, np.inf)
            assert_nearest(index.query_by_class(Q, asked, 4, same_class=same), allowed, 4, ids)
            allowed = np.where((codes[:, None] == codes) == same, own, np.inf)
            assert_nearest(index.among_themselves(4, same_class=same), allowed, 4, ids)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**-12, 2.0**12, 2.0**100])
@pytest.mark.parametrize("engine", ENGINES)
def test_any_scale_and_queries_far_beyond_it(engine, scale, rng, dtype):
    X, Q = (scale * few_axes(rng, n, 5).astype(dtype) for n in (700, 20))
    Q[0] *= 2**14
    assert_nearest(indexed(engine, X).query(Q, 3), distances(Q, X), 3)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_query_too_far_for_float32(engine, rng):
    X, Q = rng.normal(size=(200, 4)), np.array([[1e100, 0, 0, 0], [0, -1e17, 0, 0]])
    lengths, found = indexed(engine, X).query(Q, 2)
    assert_allclose(lengths, [[1e100] * 2, [1e17] * 2])
    assert found.min() >= 0


@pytest.mark.parametrize("d", [2, 5, 60, 200])
def test_a_tree_tells_apart_what_float32_cannot(d, rng, simd_level):
    centres = rng.normal(size=(4, d))[rng.integers(4, size=3100)]
    X, Q = np.split(centres + 1e-7 * rng.normal(size=(3100, d)), [3000])
    found = indexed("tree", X).query(Q, 5)[1]
    assert_array_equal(found, np.argsort(distances(Q, X), axis=1)[:, :5])


@pytest.mark.parametrize("distance", ["chi2", "fisher"])
def test_a_tree_under_other_distances(distance, rng, dtype):
    P = reference.distributions(rng, 2100, 4, dtype)
    X, Q = np.split(np.sqrt(P) if distance == "fisher" else P, [2000])
    tree, sweep = (indexed(engine, X, distance) for engine in ("tree", "sweep"))
    lengths, found = sweep.query(Q, 6)
    assert_array_equal(tree.query(Q, 6), (lengths, found))
    assert_array_equal(tree.query_radius(Q[:1], lengths[0, -1])[1][:6], found[0])


def test_a_deep_tree_gives_one_result_on_any_number_of_threads(rng):
    X, Q = np.split(rng.integers(-300, 300, size=(140_300, 3)).astype(np.float32), [140_000])
    expected = indexed("sweep", X).query(Q, 8)
    slots = []
    for n_threads in (1, 2, 5):
        with threads(n_threads):
            index = indexed("tree", X)
            assert_array_equal(index.query(Q, 8), expected)
        slots.append(index.engine.slots)
    assert len(index.engine.levels) == 4
    assert_array_equal(slots[1:], slots[:-1])


def test_sparse_rows_give_one_result_on_any_number_of_threads(rng):
    X = mostly_zeros(rng, 900, 30).astype(float)
    for n_threads in (1, 2, 5):
        with threads(n_threads):
            assert_nearest(indexed("inverted", X).query(X[:200], 5), distances(X[:200], X), 5)


def test_sparse_rows_too_wide_to_be_dense_with_repeated_and_unsorted_entries():
    wide = 2**31 - 2
    X = sparse.csr_array(([1.0, 2, 2, 3], [wide - 1, 5, 5, 7], [0, 3, 3, 4]), (3, wide))
    Q = sparse.csr_array(([4.0, 2], [5, 6], [0, 2]), (1, wide))
    assert_array_equal(index_of(X).query(Q, 3), [np.sqrt([[5, 20, 29]]), [[0, 1, 2]]])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_no_rows_no_queries_and_the_wrong_width(form):
    some, none = form(np.eye(3)), form(np.zeros((0, 3)))
    assert index_of(some).query(none, 2)[1].shape == (0, 2)
    assert_array_equal(index_of(none).query(some, 1)[1], [[-1]] * 3)
    assert_array_equal(index_of(none).query_radius(some, 9)[2], [0] * 4)
    with pytest.raises(ValueError, match="2 columns, but the rows have 3"):
        index_of(some).query(form(np.eye(2)), 1)


@pytest.mark.parametrize("kind", [copies, few_axes])
def test_a_tree_lists_the_impostors_that_a_sweep_does(kind, rng, simd_level):
    n, X, codes = 900, kind(rng, 900, 6).astype(float), np.sort(rng.integers(3, size=900))
    thresholds, ids = 2000 * rng.random((n, 2)), np.arange(n)
    tree = Tree(X, "sqeuclidean", np.searchsorted(codes, range(3)), ids)
    squared = np.where(codes[:, None] == codes, np.inf, distances(X, X) ** 2)
    near = squared < 1.25 * thresholds.max(axis=1, keepdims=True)
    hinges = np.maximum(thresholds[:, :, None] - squared[:, None], 0).sum(axis=(1, 2))
    for engine in (tree, Sweep(X, "sqeuclidean")):
        settings = {"squared": False, "reach": 1.25, "offsets": n * np.arange(n + 1)}
        settings["slots"] = np.empty(n * n, np.int32)
        impostors = Impostors(n, thresholds=thresholds, weights=np.ones((n, 2)), **settings)
        engine.search(impostors, None, Scope.of(codes, codes, inside=False))
        hinge, counts, kept, starts = impostors.finish(2)
        assert_allclose(hinge, hinges)
        assert_array_equal(counts, near.sum(axis=1))
        for row, listed in enumerate(np.split(kept, starts[1:-1])):
            assert_array_equal(np.sort(listed), np.flatnonzero(near[row]))


class TestTheChoiceOfEngine:
    @pytest.fixture
    def swept(self, monkeypatch):
        calls, search = [], Sweep.search
        monkeypatch.setattr(Sweep, "search", lambda *given: calls.append(search(*given)))
        return calls

    def test_a_small_search_builds_no_tree(self, rng):
        index = RowIndex(rng.normal(size=(300, 20)))
        index.query(rng.normal(size=(50, 20)), 5)
        assert index.engine.tree is None

    def test_single_queries_build_one_once_they_have_paid_for_it(self, rng, swept):
        X = rng.normal(size=(20_000, 4))
        index = RowIndex(X)
        for row in range(400):
            assert index.query(X[row : row + 1], 1)[1] == row
        assert 0 < len(swept) < 400

    @pytest.mark.parametrize("has_few_axes", [True, False])
    def test_rows_are_swept_only_where_little_can_be_skipped(self, rng, swept, has_few_axes):
        X = few_axes(rng, 4000, 40) if has_few_axes else rng.integers(99, size=(4000, 40))
        X = X.astype(np.float32)
        index = RowIndex(X)
        index.prepare()
        assert isinstance(index.engine, DenseSearch) and index.engine.tree
        assert_nearest(index.query(X[:200], 5), distances(X[:200], X), 5)
        assert len(swept) == (not has_few_axes)

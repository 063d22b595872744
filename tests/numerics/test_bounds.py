"""Each bound against brute force, on rows that strain it, and the choices among the bounds."""

import copy
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from fastml import retrieval_scores
from fastml._core import search
from fastml._core.collect import Nearest
from fastml._core.packing import has_bytes
from fastml._core.threads import threads
from fastml._numerics.search import index as index_module
from fastml._numerics.search.borrowed import BorrowedIndex, RowsChangedError
from fastml._numerics.search.corpus import Corpus
from fastml._numerics.search.index import RowIndex, index_of
from fastml._numerics.search.packing import fine_bits
from fastml._numerics.search.sweep import Sweep
from fastml._numerics.search.tree import Tree

# About the ends of a word, of a vector, and of the runs of 16-bit and of 32-bit sums.
WIDTHS = (96, 97, 255, 256, 259, 384, 770, 4099)


def ties(rng, n, d):
    return rng.integers(2, size=(n, d))


def copies(rng, n, d):
    return rng.integers(-50, 50, size=(9, d))[rng.integers(9, size=n)]


def one_huge_value(rng, n, d):
    X = rng.integers(-50, 50, size=(n, d))
    X[np.arange(0, n, 3), rng.integers(d)] = 2**14
    return X


def unequal_lengths(rng, n, d):
    return rng.integers(-9, 9, size=(n, d)) * 2 ** rng.integers(10, size=(n, 1))


def greatest_sums(rng, n, d):
    """Nearly equal or opposite rows with values of one size, in all or the first columns."""
    signs = np.where(rng.random(d) < rng.choice([0, 0.5]), -1, 1)
    widths = rng.choice([d, 128, 127, 64, 4, 2], size=(n, 1))
    X = rng.choice([-1000, 1000], size=(n, 1)) * signs * (np.arange(d) < widths)
    return (X + rng.integers(-3, 4, size=(n, d))) * (rng.random((n, 1)) < 0.9)


def tight_clusters(rng, n, d):
    return 500 * rng.integers(-9, 9, size=(4, d))[rng.integers(4, size=n)] + ties(rng, n, d)


KINDS = (ties, copies, one_huge_value, unequal_lengths, greatest_sums, tight_clusters)


class Forced(Sweep):
    """A sweep in one precision, whatever it costs."""

    def __init__(self, rows, distance, bits):
        super().__init__(rows, distance)
        self.bits = bits

    def search(self, collector, queries, scope):
        self.n_wasted = self._sweep(self._bounds(self.bits), collector, queries, scope)


@pytest.fixture
def bytes_level(simd_level):
    if not has_bytes():
        pytest.skip("this instruction set has no 8-bit products")


def with_engine(engine, X, distance="sqeuclidean", kind=RowIndex):
    if engine == "inverted":
        return index_of(sparse.csr_array(X), distance)
    index = kind(X, distance)
    if engine == "tree":
        index.engine = Tree(index.rows, distance, index.engine.starts, None)
    else:
        bits = 8 if engine == "bytes" and has_bytes() else fine_bits(X.shape[1])
        index.engine = Forced(index.rows, distance, bits)
    return index


def assert_first(found, D, k):
    order = np.argsort(D, axis=1, kind="stable")[:, :k]
    assert_array_equal(found[1], order)
    assert_array_equal(found[0], np.take_along_axis(D, order, 1))


def squared(Q, X):
    """Exactly, for whole numbers whose products fit in a float64's digits."""
    Q, X = Q.astype(float), X.astype(float)
    return (Q * Q).sum(axis=1)[:, None] + (X * X).sum(axis=1) - 2 * Q @ X.T


@pytest.mark.parametrize("kind", KINDS)
def test_bytes_lose_no_neighbour(kind, bytes_level):
    for d in WIDTHS:
        rng = np.random.default_rng([d, KINDS.index(kind)])
        n, m = rng.choice([49, 170, 333]) if d < 1000 else 49, rng.choice([1, 7, 13])
        X, Q = np.split(kind(rng, n + m, d).astype(rng.choice(["f4", "f8"])), [n])
        index, D = with_engine("bytes", X), np.sqrt(squared(Q, X))
        for k in (1, 10, 48):
            assert_first(index.query(Q, k), D, k)
        assert_first(index.among_themselves(3), np.sqrt(squared(X, X)) + np.diag([np.inf] * n), 3)
        radii = np.sort(D)[:, 20]
        _, found, offsets = index.query_radius(Q, radii, is_sorted=False)
        for row, listed in enumerate(np.split(found, offsets[1:-1])):
            assert_array_equal(np.sort(listed), np.flatnonzero(D[row] <= radii[row]))


@pytest.mark.parametrize("d", [96, 384, 1100])
@pytest.mark.parametrize("distance", ["sqeuclidean", "cosine", "product"])
def test_bytes_let_few_rows_through(distance, d, rng, bytes_level):
    near = rng.normal(size=(1020, 16)) @ rng.normal(size=(16, d)) + 2 * rng.normal(size=(1020, d))
    X, Q = np.split(near.astype(np.float32) + 1, [1000])
    sweep = Forced(X, distance, 8)
    sweep.search(Nearest(20, 1000, 5), Q, None)
    assert sweep.n_wasted < 20 * 40


@pytest.mark.parametrize("scale", [1e-30, 1e-19, 1e18, 1e36])
def test_bytes_at_any_scale_and_beside_a_fill_value(scale, rng, bytes_level):
    X = (scale * rng.normal(size=(210, 100))).astype(np.float32)
    X[[0, 5, 203], 7], X[9] = 3e38, 0
    X, Q = np.split(X, [200])
    lengths = with_engine("bytes", X).query(Q, 4)[0]
    assert_allclose(lengths, np.sort(cdist(Q, X))[:, :4], rtol=1e-12)


@pytest.mark.parametrize("m", [1, 16, 70])
def test_few_queries_share_out_the_rows_among_any_number_of_threads(m, rng, bytes_level):
    X, Q = np.split(rng.integers(3, size=(9000 + m, 128)).astype(np.float32), [9000])
    index, D = with_engine("bytes", X), np.sqrt(squared(Q, X))
    for n_threads in (1, 2, 3):
        with threads(n_threads):
            assert_first(index.query(Q, 7), D, 7)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ["bytes", "fine", "tree", "inverted"])
def test_equal_angles_tie_and_the_earlier_row_is_first(engine, kind, simd_level):
    for d in (3, 12, 100):
        rng = np.random.default_rng([d, KINDS.index(kind)])
        # Small enough that each fraction's terms are exact, and unequal fractions round apart.
        X = kind(rng, 84, d) % 5 * (rng.random((84, d)) < 2 / d) * rng.integers(-3, 4, (84, 1))
        X, Q = np.split(X, [80])
        sizes, products = (X * X).sum(axis=1).clip(1).tolist(), (Q @ X.T).tolist()
        expected = [
            sorted(range(80), key=lambda j, row=row: Fraction(-row[j] * abs(row[j]), sizes[j]))
            for row in products
        ]
        dtype = rng.choice(["f4", "f8"])
        index = with_engine(engine, X.astype(dtype), "cosine")
        for k in (3, 80):
            distances, found = index.query(Q.astype(dtype), k)
            assert_array_equal(found, np.array(expected)[:, :k])
            assert_array_equal(distances == 1, np.take_along_axis(Q @ X.T, found, 1) == 0)
        counts = np.diff(index.query_radius(Q.astype(dtype), 1)[2])
        assert_array_equal(counts, (Q @ X.T >= 0).sum(axis=1))


@pytest.mark.parametrize("engine", ["bytes", "fine", "tree", "inverted"])
def test_cosines_of_rows_of_any_length_that_nearly_share_a_direction(engine, rng, dtype):
    directions = 1 + 1e-3 * rng.normal(size=(310, 100))
    most = 30 if dtype == np.float32 else 290
    lengths = 2.0 ** np.round(3.3 * rng.integers(-most, most, size=(310, 1)))
    X = (directions * lengths).astype(dtype)
    expected = np.sort(cdist(X[300:] / lengths[300:], X[:300] / lengths[:300], "cosine"))[:, :5]
    index = with_engine(engine, X[:300], "cosine")
    assert_allclose(index.query(X[300:], 5)[0], expected, atol=1e-14, rtol=0)
    assert not index.query(X[:9], 1)[0].any()


def test_rows_of_zeros_do_not_hide_rows_at_under_a_right_angle(rng, simd_level):
    for d in (20, 100):
        X = rng.normal(size=(900, d))
        X[:400] = 0
        expected = 400 + np.argsort(cdist(X[-9:], X[400:], "cosine"))[:, :10]
        for engine in ("bytes", "fine"):
            assert_array_equal(with_engine(engine, X, "cosine").query(X[-9:], 10)[1], expected)


@pytest.mark.parametrize("kind", KINDS)
def test_the_greatest_products(kind, rng, dtype):
    X, Q = np.split(kind(rng, 4309, 100).astype(dtype), [4300])  # more than one block
    Q[0] = 0
    expected = np.argsort(-Q.astype(float) @ X.T.astype(float), axis=1, kind="stable")
    for k, scale in ((1, 1), (50, 2.0**-90), (4200, 2.0**90)):
        assert_array_equal(Corpus(X * dtype(scale)).search(Q, k), expected[:, :k])


@pytest.mark.parametrize("engine", ["bytes", "fine", "tree"])
def test_a_float64_query_among_float32_rows_is_not_rounded(engine, rng, simd_level):
    X = rng.normal(size=(300, 100)).astype(np.float32)
    Q = X[:9] + 1e-10 * rng.normal(size=(9, 100))
    lengths = with_engine(engine, X, kind=BorrowedIndex).query(Q, 3)[0]
    assert_allclose(lengths, np.sort(cdist(Q, X))[:, :3], rtol=1e-12)


@pytest.mark.parametrize("k", [64, 65, 700, 3001])
@pytest.mark.parametrize("n_values", [1, 5, 10**6])
def test_many_least_values_in_any_order(k, n_values, rng):
    values = rng.integers(-n_values, n_values, size=(5, 3000)) * 1.0
    values[1].sort()
    values[2] = -values[1]
    values[3] *= 10.0 ** rng.integers(-300, 300, 3000)
    values[4, ::2] *= -0.0
    ids = rng.permutation(3000) * 10**12
    order = np.array([np.lexsort((ids, row))[:k] for row in values])
    least, found = search.least(values, ids, k, 2)
    assert_array_equal(found[:, :3000], ids[order])
    assert_array_equal(least[:, :3000], np.take_along_axis(values, order, 1))
    assert (found[:, 3000:] == -1).all()


def test_neighbours_beyond_the_memory_are_refused_with_their_number(rng, monkeypatch):
    X = rng.normal(size=(2100, 2))
    index, expected = RowIndex(X), np.count_nonzero(cdist(X, X) <= 0.1)
    monkeypatch.setattr(index_module, "available_memory", lambda: 1000)
    assert len(index.query_radius(X, 0.1)[1]) == expected  # they do fit, on a second look
    monkeypatch.setattr("fastml._core.memory.available_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="4,410,000 neighbours"):
        index.query_radius(X, np.inf)


@pytest.mark.parametrize("d", [2, 3, 10])
@pytest.mark.parametrize("far", [1e6, 1e20, 3e38])
def test_a_tree_skips_as_much_beside_far_rows(far, d, rng, dtype):
    X = rng.random((4000, d)).astype(dtype)
    plain = with_engine("tree", X)
    plain.query(X[-100:], 5)
    if far == 1e6:
        X[::2, 0] += far
    else:
        X[0], X[1, 1] = far, -far
    index = with_engine("tree", X)
    for Q in (np.vstack([X[:4], X[:4] / 3, -X[:4]]), X[-100:]):
        assert_allclose(index.query(Q, 5)[0], np.sort(cdist(Q, X))[:, :5], rtol=1e-12)
    assert index.engine.work < 1.5 * plain.engine.work


@pytest.mark.parametrize("d", [3, 100])
def test_changed_rows_are_searched_as_they_were_or_reported(d, rng):
    X = rng.normal(size=(500, d))
    old, index, n_reported = X.copy(), BorrowedIndex(X), 0
    index.prepare()
    X[::50, d // 2] = np.nextafter(X[::50, d // 2], 9)
    X[7] = X[8]
    for row in range(60):
        try:
            found = index.query(old[row : row + 1], 2)
        except RowsChangedError:
            n_reported += 1
        else:
            assert_array_equal(found, RowIndex(old).query(old[row : row + 1], 2))
    assert n_reported == 0 if d == 3 else 3 <= n_reported < 60


@pytest.mark.parametrize("kind", [ties, copies, tight_clusters, unequal_lengths])
@pytest.mark.parametrize("are_own", [True, False])
def test_large_classes_score_as_a_stable_sort_does(kind, are_own, rng, dtype):
    X, y = kind(rng, 260, 14).astype(dtype), rng.choice(3, 260, p=[0.7, 0.28, 0.02])
    Z, labels, Q, wanted = (X, y, X, y) if are_own else (X[:200], y[:200], X[200:], y[200:])
    D = squared(Q, Z) + (np.diag([np.inf] * 260) if are_own else 0)
    scores = []
    for row, label in zip(D, wanted, strict=True):
        if R := np.count_nonzero(labels == label) - are_own:
            hits = labels[np.argsort(row, kind="stable")[:R]] == label
            precisions = hits.cumsum() / np.arange(1, R + 1)
            scores.append([hits[0], hits.mean(), precisions[hits].sum() / R])
    found = retrieval_scores(Z, labels, *(() if are_own else (Q, wanted)))
    assert_allclose(list(found.values()), np.mean(scores, axis=0))


class TestTheChoiceOfBound:
    @pytest.fixture
    def used(self, monkeypatch, bytes_level):
        """The bits of each sweep."""
        bits, sweep = [], Sweep._sweep

        def watched(self, bounds, *rest):
            bits.append(bounds.bits)
            return sweep(self, bounds, *rest)

        monkeypatch.setattr(Sweep, "_sweep", watched)
        return bits

    @staticmethod
    def rows(rng, are_clustered):
        X = rng.normal(size=(4000, 12)) @ rng.normal(size=(12, 128))
        X[::2] += 500 * are_clustered * rng.normal(size=128)
        return X.astype(np.float32)

    @pytest.mark.parametrize("are_clustered", [False, True])
    def test_a_batch_keeps_to_bytes_unless_they_let_too_many_through(
        self, rng, used, are_clustered
    ):
        X = self.rows(rng, are_clustered)
        Sweep(X, "sqeuclidean").search(Nearest(300, len(X), 5), X[:300], None)
        assert used == [8, fine_bits(128) if are_clustered else 8]

    @pytest.mark.parametrize("are_clustered", [False, True])
    def test_single_queries_learn_the_same(self, rng, used, are_clustered):
        X = self.rows(rng, are_clustered)
        sweep = Sweep(X, "sqeuclidean")
        for row in range(40):
            sweep.search(Nearest(1, len(X), 5), X[row : row + 1], None)
        assert used[0] == 8 and set(used[-10:]) == {fine_bits(128) if are_clustered else 8}


def test_prepared_embeddings_hold_a_byte_a_value_and_no_query_builds(rng, monkeypatch):
    if not has_bytes():
        pytest.skip("this processor has no 8-bit products")
    X = rng.standard_normal((30_000, 384), np.float32) / np.sqrt(
        np.arange(9, 393, dtype=np.float32)
    )
    index = BorrowedIndex(X)
    index.prepare()
    (bounds,) = index.engine.sweep.packed.values()
    assert bounds.columns.panels.nbytes < 0.3 * X.nbytes
    monkeypatch.setattr(Tree, "__init__", None)
    for m in (1, 16, 200):
        assert_array_equal(index.query(X[:m], 10)[1][:, 0], np.arange(m))
    assert index.engine.tree is None and list(index.engine.sweep.packed.values()) == [bounds]


@pytest.mark.parametrize("engine", ["bytes", "tree"])
def test_a_built_index_can_be_copied(engine, rng):
    X = rng.normal(size=(200, 100))
    index = with_engine(engine, X)
    expected = index.query(X, 3)
    assert_array_equal(copy.deepcopy(index).query(X, 3), expected)


def test_a_tree_that_loses_is_seldom_tried_again(rng, monkeypatch):
    X = rng.standard_normal((20_000, 40), np.float32)
    index, tries, walk = RowIndex(X), [], Tree.search
    index.engine.tree = Tree(X, "sqeuclidean", index.engine.starts, None)
    monkeypatch.setattr(Tree, "search", lambda *given: tries.append(1) or walk(*given))
    for top in range(0, 1600, 16):
        index.query(X[top : top + 16] + 1, 5)
    assert 1 < len(tries) < 33

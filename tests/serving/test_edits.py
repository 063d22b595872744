"""Ids, replacement, removal and filters, beside a list of rows that is searched by brute force."""

import copy
import pickle
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import MaxAbsScaler

import fastml
from fastml import MetricKNNClassifier, MetricKNNRegressor
from fastml._model.storage import archive
from fastml._predict import anchors, rows

GRID = np.array([(a, b) for a in range(5) for b in range(5)], float)  # with many ties
POINTS = st.sampled_from(GRID.tolist())
IDS = st.one_of(
    st.integers(-3, 40),
    st.sampled_from(["", "a", "a\0", "7", "é" * 30, 2**70, UUID(int=5), UUID(int=256)]),
)


def plain(width):
    learner = fastml.LMNN(max_iter=1).fit(np.eye(6, width), [0, 0, 0, 1, 1, 1])
    learner.components_ = np.eye(width)
    learner._map_.origin = None
    return FrozenEstimator(learner)


class Service(RuleBasedStateMachine):
    """`self.rows` maps each id to a point, a value and a weight, in the order of the positions."""

    learner = plain(2)

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.n_files = 0

    def teardown(self):
        self.folder.cleanup()

    @initialize(seed=st.integers(0, 3), n_points=st.sampled_from([6, 25]), is_soft=st.booleans())
    def fit(self, seed, n_points, is_soft):
        rng = np.random.default_rng(seed)
        X, y = GRID[rng.integers(n_points, size=20)], rng.normal(size=20)
        weights = rng.choice([0, 1, 1, 1, 2], 20) if seed % 2 else np.ones(20)
        vote = {} if is_soft else {"n_neighbors": 3, "weights": "uniform"}
        self.model = MetricKNNRegressor(self.learner, **vote).fit(
            X, y, weights if seed % 2 else None
        )
        self.rows, self.next_id = dict(enumerate(zip(X, y, weights, strict=True))), 20

    @rule(
        added=st.dictionaries(IDS, st.tuples(POINTS, st.integers(-9, 9)), min_size=1, max_size=12),
        are_named=st.booleans(),
    )
    def add(self, added, are_named):
        X, y = map(np.array, zip(*added.values(), strict=True))
        ids = list(added) if are_named else range(self.next_id, self.next_id + len(y))
        self.model.add(X, y, sample_weight=np.ones(len(y)), ids=ids if are_named else None)
        for id_, point, value in zip(ids, X, y, strict=True):
            self.rows.pop(id_, None)
            self.rows[id_] = point, value, 1
        numbers = [id_ + 1 for id_ in ids if isinstance(id_, int) and id_ < 2**63]
        self.next_id = max([self.next_id, *numbers])

    @rule(data=st.data(), most=st.sampled_from([1, 3, 30]))
    def remove(self, data, most):
        ids = data.draw(st.permutations(list(self.rows)))[:most]
        if not any(row[2] for id_, row in self.rows.items() if id_ not in ids):
            with pytest.raises(ValueError, match="no row that has a vote"):
                self.model.remove(ids)
            return
        self.model.remove(ids)
        self.rows = {id_: row for id_, row in self.rows.items() if id_ not in ids}

    @rule()
    def remove_the_fitted_rows(self):
        if any(row[2] for id_, row in self.rows.items() if id_ not in range(20)):
            self.model.remove([id_ for id_ in range(20) if self.rows.pop(id_, None)])

    @rule()
    def fail(self):
        known = next(iter(self.rows))
        with pytest.raises(ValueError, match="No row has the id 'nobody'"):
            self.model.remove([known, "nobody"])
        with pytest.raises(ValueError, match="NaN"):
            self.model.add([[np.nan, 0]], [0], ids=[known])

    @rule(way=st.sampled_from(["read", "mapped", "pickled"]))
    def store(self, way):
        before, self.n_files = self.model.predict(GRID + 0.5), self.n_files + 1
        if way == "pickled":
            self.model = pickle.loads(pickle.dumps(self.model))
        else:
            self.model.save(path := Path(self.folder.name, str(self.n_files)))
            self.model = fastml.load(path, mmap=way == "mapped")
        assert_allclose(self.model.predict(GRID + 0.5), before, atol=1e-9)

    def brute_force(self, is_allowed):
        X, _, weights = map(np.array, zip(*self.rows.values(), strict=True))
        distances = np.where(is_allowed & (weights > 0), cdist(GRID, X), np.inf)
        return distances, distances.argsort(axis=1, kind="stable"), np.isfinite(distances[0]).sum()

    @rule(seed=st.integers(0, 99), share=st.sampled_from([0, 0.2, 0.9]), k=st.integers(1, 4))
    def filter(self, seed, share, k):
        where = np.random.default_rng(seed).random(len(self.rows)) < share
        distances, order, n_allowed = self.brute_force(where)
        within = self.model.radius_neighbors(GRID, 2, False, where=where, return_ids=True)
        for found, own in zip(within, distances, strict=True):
            assert found.tolist() == [i for i, d in zip(self.rows, own, strict=True) if d <= 2]
        if n_allowed < k:
            with pytest.raises(ValueError, match=f"where allows {n_allowed} row"):
                self.model.kneighbors(GRID, k, where=where)
        else:
            assert_array_equal(self.model.kneighbors(GRID, k, where=where)[1], order[:, :k])

    @invariant()
    def agrees(self):
        _, y, weights = map(np.array, zip(*self.rows.values(), strict=True))
        assert self.model.ids_.tolist() == list(self.rows)
        assert_array_equal(self.model.targets_, y)
        distances, order, n_present = self.brute_force(True)
        nearest = order[:, : min(3, n_present)]
        found, ids = self.model.kneighbors(GRID, nearest.shape[1], return_ids=True)
        assert_allclose(found, np.take_along_axis(distances, nearest, 1))
        assert ids.tolist() == [[list(self.rows)[at] for at in each] for each in nearest]
        if self.model.weights == "uniform":
            assert_allclose(
                self.model.predict(GRID), np.average(y[nearest], 1, weights[nearest]), atol=1e-12
            )

    @precondition(lambda self: self.model.weights == "auto")
    @rule()
    def a_deep_soft_vote_is_that_of_every_row(self):
        model = copy.copy(self.model)
        model.n_neighbors_, vote = 1000, model._vote_
        if not vote.copy_radius:
            _, y, weights = map(np.array, zip(*self.rows.values(), strict=True))
            distances = self.brute_force(True)[0]
            votes = weights * np.exp(vote.sharpness * (distances.min(1, keepdims=True) - distances))
            totals = votes @ y + vote.prior_weight * vote.prior
            assert_allclose(model.predict(GRID), totals / (votes.sum(1) + vote.prior_weight))


@pytest.mark.parametrize("is_large", [False, True])
def test_any_sequence_of_edits(is_large, monkeypatch):
    if is_large:  # batches stay apart, and are rounded, indexed in the file and mapped
        monkeypatch.setattr(rows, "_SMALL", 0)
        monkeypatch.setattr(rows, "_LARGE", 16)
        monkeypatch.setattr(archive, "_SHARED_FROM", 1)
    seeded = settings(max_examples=25, stateful_step_count=16, derandomize=True, deadline=None)
    run_state_machine_as_test(Service, settings=settings(seeded, database=None))


@pytest.mark.parametrize("width", [3, 24, 130])
@pytest.mark.parametrize("has_copies", [False, True])
def test_a_filter_is_exact_by_tree_sweep_or_stored_index(
    width, has_copies, rng, tmp_path, monkeypatch
):
    monkeypatch.setattr(rows, "_LARGE", 1000)
    X, queries = np.split(rng.integers(-40, 40, (12_060, width)).astype(float), [12_000])
    X[::4] = X[:20].repeat(150, axis=0) if has_copies else X[::4]
    queries[:20] = X[:20]
    model = MetricKNNRegressor(plain(width), 1).fit(X, rng.normal(size=len(X)))
    model.save(tmp_path / "model")
    gone = rng.permutation(len(X))[:900]
    distances = cdist(queries, np.delete(X, gone, axis=0))
    for each in model, fastml.load(tmp_path / "model", mmap=True):
        each.remove(gone)
        for share in 1, 0.5, 0.05, 0.002:
            where = rng.random(distances.shape[1]) < share
            nearest = np.where(where, distances, np.inf).argsort(axis=1, kind="stable")[:, :5]
            for some in slice(1), slice(None):
                assert_array_equal(
                    each.kneighbors(queries[some], 5, False, where=where), nearest[some]
                )


@pytest.mark.parametrize("learner", [fastml.GLML(), fastml.Chi2LMNN(max_iter=2), None])
def test_every_kind_of_index_passes_over_rows(learner, iris):
    X, y = iris
    if learner is None:
        X, learner = sparse.csr_array(X), MaxAbsScaler()
    model = MetricKNNClassifier(learner).fit(X, y)
    order = model.kneighbors(X[:9], 150, False)
    model.remove(range(0, 150, 2))
    found = model.kneighbors(X[:9], 4, False, where=model.ids_ % 3 > 0, return_ids=True)
    assert found.tolist() == [row[(row % 2 > 0) & (row % 3 > 0)][:4].tolist() for row in order]
    assert (model.predict(X) == y).mean() > 0.85
    assert (model.kneighbors(None, 2, False) != np.arange(75)[:, None]).all()


def arrays_in(path):
    with zipfile.ZipFile(path) as file:
        return [np.load(file.open(name)) for name in file.namelist()[1:]]


@pytest.mark.parametrize("n", [150, 1700])
def test_a_file_holds_no_copy_of_a_removed_row(n, rng, tmp_path):
    X = rng.normal(size=(n + 300, 5))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.05 * rng.normal(size=len(X))
    model = MetricKNNRegressor().fit(X[:n], y[:n], ids=[f"person {at}" for at in range(n)])
    fitted, gone = model.learner_._map_, np.arange(0, n, 15)
    encoded, score = fitted.encoder.transform(X[gone]), model.score(X[n:], y[n:])
    traces = [
        model.learner_.transform(X[gone]),
        *(k.view(encoded) for k in anchors.kernels(fitted)),
    ]
    assert len(traces) > 1

    def n_found():
        model.save(tmp_path / "model")
        held = [each for each in arrays_in(tmp_path / "model") if each.ndim == 2]
        return [
            max((cdist(t, h).min(axis=1) < 1e-4).sum() for h in held if h.shape[1] == t.shape[1])
            for t in traces
        ]

    assert min(n_found()) > 0.9 * len(gone)
    model.remove(model.ids_[gone])
    assert max(n_found()) == 0
    for stored in (tmp_path / "model").read_bytes(), pickle.dumps(model):
        assert b"person 16." in stored and y[16].tobytes() in stored
        assert b"person 15." not in stored and y[15].tobytes() not in stored
    assert model.score(X[n:], y[n:]) > score - 0.02
    assert_allclose(fastml.load(tmp_path / "model").predict(X[n:]), model.predict(X[n:]))


def test_a_model_outlives_all_of_its_fitted_rows(raw_wine, tmp_path):
    X, y = raw_wine
    model = MetricKNNClassifier().fit(X[::2], y[::2]).add(X[1::2], y[1::2]).remove(range(89))
    model.save(tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    assert not any(term.anchors.any() for term, _ in anchors.kernels(model.learner_._map_))
    assert model.ids_.tolist() == list(range(89, 178))
    assert model.add(X[:1], y[:1]).score(X, y) > 0.8


def test_a_class_with_no_row_left_is_not_predicted(raw_wine):
    X, y = raw_wine
    model = MetricKNNClassifier().fit(X, y).remove(np.flatnonzero(y == 1))
    assert set(model.predict(X)) == {0, 2}
    assert set(model.add(X[y == 1], y[y == 1]).predict(X)) == {0, 1, 2}


def test_rows_that_are_sent_again_keep_their_anchors_until_they_are_removed(raw_wine):
    X, y = raw_wine
    model = MetricKNNClassifier().fit(X, y)
    points, n_anchors = model.learner_.transform(X), len(model._anchor_ids_)
    assert_array_equal(model.add(X, y, ids=range(178)).learner_.transform(X), points)
    assert model.score(X, y) > 0.98
    model.add(X[:1] + 1, y[:1], ids=[0]).remove(1)
    assert len(model._anchor_ids_) == n_anchors * 176 // 178


def test_a_replaced_row_is_found_with_its_new_target(raw_wine):
    X, y = raw_wine
    model = MetricKNNClassifier().fit(X, y).add(X[5:6], [2], ids=[5])
    distances, found = model.kneighbors(X[5:6], 2)
    assert (model.ids_[found[0, 0]], model.targets_[found[0, 0]]) == (5, 2)
    assert distances[0, 0] < 1e-9 < distances[0, 1]


def test_a_row_of_no_weight_keeps_its_position_and_is_never_found(iris):
    X, y = iris
    model = MetricKNNClassifier().fit(X, y, 1.0 * (np.arange(150) != 7))
    assert model.kneighbors(X[8:9], 1, False) == 8
    assert 7 not in model.kneighbors(X[7:8], 149, False)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 2], "one id for each of the 3 rows"),
        (["a", "b", "a"], "'a' occurs more than once"),
        ([1, 2, 2.5], "not 2.5"),
        ([1, 2, None], "not None"),
        (np.ones(3, bool), "not True"),
        ({1, 2, 3}, "order of the rows"),
        (np.eye(3, dtype=int), "one dimension"),
    ],
)
def test_bad_ids_are_refused(ids, message, iris):
    model = MetricKNNClassifier(plain(4), 1).fit(*iris)
    with pytest.raises(ValueError, match=message):
        model.add(iris[0][:3], [7, 7, 7], ids=ids)
    assert (model.n_samples_fit_, model.classes_.tolist()) == (150, [0, 1, 2])


@pytest.mark.parametrize("where", [np.arange(150), np.ones(149, bool), True])
def test_a_filter_needs_a_boolean_for_each_row(where, iris):
    with pytest.raises(ValueError, match="a boolean for each of the 150"):
        MetricKNNClassifier(plain(4), 1).fit(*iris).kneighbors(iris[0], where=where)


def test_a_list_assigned_to_ids_stays_in_step(iris, tmp_path):
    X, y = iris
    model = MetricKNNClassifier(plain(4), 1).fit(X[:100], y[:100])
    model.ids_ = names = [f"row {at}" for at in range(100)]
    model.add(X[100:101], y[100:101])
    names.append("row 100")
    assert model.add(X[101:104], y[101:104]).ids_[100:] == ["row 100", None, None, None]
    model.ids_.append("row 101")
    model.ids_ = [*model.ids_, "row 102"]
    model.save(tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    assert model.kneighbors(X[102:103], 1, False, return_ids=True) == "row 102"
    assert model.remove("row 101").ids_[-3:].tolist() == ["row 100", "row 102", 103]


def test_queries_in_other_threads_see_whole_edits(rng):
    X = rng.normal(size=(400, 3))
    model = MetricKNNRegressor(plain(3), 1).fit(X, np.arange(400.0))

    def edit(ids):
        for id_ in ids:
            model.add(X[id_, None], [float(id_)], ids=[id_]).remove(id_ + 200)

    with ThreadPoolExecutor(2) as pool:
        edits = [pool.submit(edit, range(start, 200, 2)) for start in (0, 1)]
        while not all(each.done() for each in edits):
            assert_array_equal(
                model.kneighbors(X[:200], 1, False, return_ids=True)[:, 0], range(200)
            )
            assert_array_equal(model.predict(X[:200]), range(200))
    assert [each.result() for each in edits] == [None, None]
    assert sorted(model.ids_) == list(range(200))

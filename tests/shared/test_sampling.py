"""Fits to more rows than a step uses, and to rows that are not in memory."""

import pickle
import re

import numpy as np
import pytest
import reference
from catalogue import held_out_accuracy, peak_megabytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier

import fastml
from fastml import FBLMNN, LMNN, NCA, PLML, SBFIML, SBMML, Chi2LMNN
from fastml._core import memory
from fastml._numerics import population

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SAMPLED = [
    LMNN(max_queries=200),
    LMNN(max_queries=200, loss="squared_hinge", n_impostors=4),
    FBLMNN(3, n_passes=2, max_queries=200),
    NCA(max_queries=100, max_iter=3),
    SBFIML(max_queries=200, pull_weight=0.5, random_state=0),
    Chi2LMNN(max_queries=200, random_state=0),
    SBMML(max_queries=200, random_state=0),
    PLML(3, max_queries=200, random_state=0),
]


def overlapping(n, d=6):
    return make_classification(n, d, n_informative=4, n_classes=3, random_state=0)


@pytest.fixture(params=SAMPLED, ids=lambda learner: type(learner).__name__)
def sampled(request, monkeypatch):
    monkeypatch.setattr(memory, "_PIECE_VALUES", 1500)  # so that there are several blocks
    return clone(request.param)


def brute_force(model, X, y, weights=None):
    D = model.pairwise_distances(X)
    if isinstance(model, NCA):
        return reference.nca_loss(model.transform(X), y)
    if isinstance(model, LMNN):
        power, targets, by_target = (
            1 + (model.loss != "hinge"),
            model.targets_,
            model.target_weights_,
        )
        if model.n_impostors is None:
            return reference.lmnn_objective(model.transform(X), y, targets, 0.5, by_target, power)
        impostors = reference.class_neighbors(X, y, 0, model.n_impostors)[1]
        return reference.triplet_loss(D**2, targets, impostors, 1, 0.5, 0.5, by_target, power)
    scaled = model._map_.span.transform(X) if isinstance(model, PLML) else model._map_.scale(X)
    triplets = reference.class_neighbors(scaled, y, 3, 10)
    if isinstance(model, PLML):
        metrics = model.components_.transpose(0, 2, 1) @ model.components_
        return reference.triplet_loss(D**2, *triplets, 1) + model.alpha * np.sum(metrics**2)
    D = D if isinstance(model, SBFIML) else D**2
    return reference.triplet_loss(D, *triplets, model.margin, model.pull_weight)


def test_the_objective_is_still_that_of_every_row(sampled):
    X, y = overlapping(600)
    model = sampled.set_params(early_stopping=False).fit(X, y)  # the guard would add a penalty
    assert model.objective_error_ == 0
    assert_allclose(model.objective_, brute_force(model, X, y), rtol=1e-7)
    if type(model) is LMNN:
        assert_array_equal(model.targets_, reference.class_neighbors(X, y, 3, 0)[0])


@pytest.mark.parametrize("kind", [LMNN, NCA, SBFIML])
def test_an_estimated_objective_is_within_its_standard_errors(kind, monkeypatch):
    X, y = overlapping(2000)
    model = kind(max_queries=300, max_iter=3, random_state=0)
    exact = model.fit(X, y).objective_
    monkeypatch.setattr(population, "EXACT_UP_TO", 1000)
    monkeypatch.setattr(population, "_EVALUATED_ROWS", 800)
    model.fit(X, y)
    assert 0 < abs(model.objective_ - exact) < 4 * model.objective_error_ < exact


def test_neither_threads_nor_the_rows_order_change_a_sampled_model(sampled, rng):
    X, y = overlapping(500)
    order = rng.permutation(len(y))
    expected = sampled.set_params(n_threads=1).fit(X, y).pairwise_distances(X[:20])
    assert_array_equal(
        sampled.set_params(n_threads=3).fit(X, y).pairwise_distances(X[:20]), expected
    )
    assert_allclose(sampled.fit(X[order], y[order]).pairwise_distances(X[:20]), expected, rtol=0.02)


def test_ncas_batches_come_near_its_optimum(monkeypatch):
    monkeypatch.setattr("fastml._methods.nca.batches._ITERATIONS", 15)
    X, y = overlapping(1000, d=12)
    start, exact = (NCA(max_iter=count).fit(X, y).objective_ for count in (0, 200))
    batches = NCA(max_queries=200).fit(X, y)
    assert batches.converged_
    assert batches.objective_ - exact < (start - exact) / 2


@pytest.mark.parametrize("kind", [LMNN, SBFIML])
def test_sparse_rows_copies_and_zero_weights_in_a_population(kind):
    X, y = overlapping(400)
    weights = np.tile(np.arange(400) % 10 > 0, 3)
    settings = {"max_queries": 150, "standardize": False, "random_state": 0}
    dense, stored = (
        kind(**settings).fit(form(np.tile(X, (3, 1))), np.tile(y, 3), sample_weight=weights)
        for form in (np.asarray, sparse.csr_array)
    )
    once = kind(**settings).fit(X[weights[:400]], y[weights[:400]], sample_weight=3)
    assert_allclose([dense.objective_, stored.objective_], once.objective_, rtol=0.03)


@pytest.mark.parametrize("learner", [LMNN(), SBFIML(n_anchors=50), NCA(max_iter=1)], ids=repr)
def test_a_mapped_file_is_not_loaded(learner, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_PIECE_VALUES", 2**17)
    monkeypatch.setattr(population, "EXACT_UP_TO", 1000)
    monkeypatch.setattr(population, "_EVALUATED_ROWS", 50)
    monkeypatch.setattr("fastml._methods.nca.estimator.POOL", 1000)
    y = np.arange(60_000) % 2
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.uint8, (len(y), 128))
    X[:] = rng.integers(40, size=X.shape) + 10 * y[:, None]  # 61 MB as floats
    model = clone(learner).set_params(max_queries=300, n_components=2, random_state=0)
    assert peak_megabytes(lambda: model.fit(X, y)) < 20
    Z = model.transform(X[-2000:])
    assert KNeighborsClassifier().fit(Z[:1000], y[:1000]).score(Z[1000:], y[:1000]) > 0.95


def test_a_bad_value_in_a_mapped_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_PIECE_VALUES", 600)
    X, y = overlapping(600)
    X[457, 2] = np.nan
    np.save(tmp_path / "X.npy", X)
    with pytest.raises(ValueError, match=r"see row 457\)"):
        LMNN(max_queries=100).fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    with pytest.raises(ValueError, match="Raise max_queries"):
        LMNN(max_queries=1).fit(X[:400], y[:400])


def test_nca_learns_from_a_stream_and_goes_on_after_saving(rng, tmp_path):
    y = np.arange(9000) % 3
    X = rng.normal(size=(len(y), 12))
    X[:, 0] += 3 * y
    model = NCA(random_state=0)
    for batch in np.split(np.arange(6000), 12):
        model.partial_fit(X[batch], y[batch])
    model.save(tmp_path / "model")
    copies = fastml.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    model.partial_fit(X[6000:7000], y[6000:7000])
    for copy in copies:
        assert_array_equal(
            copy.partial_fit(X[6000:7000], y[6000:7000]).components_, model.components_
        )
    plain, learned = (
        KNeighborsClassifier().fit(Z[7000:7150], y[7000:7150]).score(Z[8000:], y[8000:])
        for Z in (X / X.std(axis=0), model.transform(X))
    )
    assert learned > plain + 0.08
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(X[:100, :5], y[:100])


@pytest.fixture
def small_samples(monkeypatch):
    for module in ("growth", "method"):
        monkeypatch.setattr(f"fastml._methods.fitting.{module}.ALL_FITTED", 2000)
    monkeypatch.setattr("fastml._methods.fitting.growth._FIRST_SAMPLE", 60)
    monkeypatch.setattr("fastml._methods.fitting.growth._HELD", 1000)


def samples_tried(model):
    found = (re.match(r"max_queries=\d+", text) for _, text in model.summary().lines)
    return {each[0] for each in found if each}


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("kind", [LMNN, SBFIML])
def test_a_sample_grows_only_while_held_out_rows_gain(kind, rng):
    y = np.arange(6000) % 3
    noise = rng.normal(size=(6000, 40))
    easy = kind(random_state=0).fit(noise[:, :3] + 20 * np.eye(3)[y], y)
    assert len(samples_tried(easy)) == 2 and ["Sampled", "60 random rows"] in easy.summary().lines
    X = noise + 2 * np.eye(3, 40)[y]
    hard = kind(random_state=0).fit(X, y)
    assert len(samples_tried(hard)) > 2 and "max_iter" not in hard.adjustments_
    small = kind(max_queries=60, early_stopping=False, random_state=0).fit(X, y)
    grown, first = (
        held_out_accuracy(KNeighborsClassifier(), m.transform(X[:2000]), y[:2000])
        for m in (hard, small)
    )
    assert grown > first + 0.02
    assert not samples_tried(kind(max_queries=None, max_iter=1).fit(X[:2500], y[:2500]))

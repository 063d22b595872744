"""Where a paper's objective does harm, a named learner with no settings does none."""

import numpy as np
import pytest
import reference
from catalogue import each, held_out_accuracy, one_nn, takes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import normalize

import fastml
from fastml import FBLMNN, GLML, LMNN, MLKR, MMC, NCA, RCA, SBFIML, SBMML
from fastml._methods.anchors import placement
from fastml._methods.fitting import trials
from fastml._methods.fitting.method import Method
from fastml._methods.fitting.problem import Problem
from fastml.base import Labels

stoppable = each(takes("early_stopping"))
of_classes = each(lambda learner: Labels in learner.learns_from)
PLAIN = KNeighborsClassifier(1)


def few_shots(rng, n_classes=40, d=128, noise=1.6):
    """Five rows a class to fit at the even places, and five to test at the odd ones."""
    y = np.repeat(np.arange(n_classes), 10)
    return normalize(rng.normal(size=(n_classes, d))[y] + noise * rng.normal(size=(len(y), d))), y


def documents(rng):
    y = np.repeat(np.arange(20), 10)
    topics = rng.dirichlet(np.full(1500, 0.05), 20) + 6 * rng.dirichlet(np.ones(1500))
    counts = np.array([rng.multinomial(120, topic / topic.sum()) for topic in topics[y]])
    return sparse.csr_array(normalize(counts.astype(float))), y


def members(learner):
    return {name for name in dir(learner) if name[0] != "_" and hasattr(learner, name)}


@pytest.mark.parametrize("make", [few_shots, documents])
@pytest.mark.parametrize("kind", [LMNN, NCA, SBFIML, SBMML])
@pytest.mark.filterwarnings("error")
def test_few_rows_a_class_are_not_memorized(kind, make, rng):
    X, y = make(rng)
    guarded = held_out_accuracy(one_nn(kind(random_state=0)), X, y)
    assert guarded >= held_out_accuracy(PLAIN, X, y) - 0.02


def test_a_few_small_classes_do_not_vouch_for_a_fit_to_many():
    rng, y = np.random.default_rng(1), np.tile(np.arange(200), 25)
    X = rng.normal(size=(200, 64))[y] + rng.normal(0, 1.3, (len(y), 64))
    guarded, plain = (
        KNeighborsClassifier().fit(points[:3000], y[:3000]).score(points[3000:], y[3000:])
        for points in (NCA(random_state=0).fit(X[:3000], y[:3000]).transform(X), X)
    )
    assert guarded > plain - 0.01


def test_a_trial_among_many_small_classes_takes_whole_ones(rng):
    X, y = few_shots(rng, n_classes=100, d=8)
    train = trials.Trials.of(LMNN(standardize=False), Problem(X, Labels.of(y, len(y))), 100).rows
    assert set(np.bincount(train.codes)) == {0, 10} and 80 <= len(train) <= 100


@pytest.mark.parametrize("kind", [LMNN, SBFIML])
def test_nor_are_they_by_early_stopping(kind, rng):
    X, y = few_shots(rng)
    stopped = held_out_accuracy(one_nn(kind(early_stopping=True, random_state=0)), X, y)
    assert stopped >= held_out_accuracy(PLAIN, X, y) - 0.03


def test_without_the_guard_they_are(rng):
    X, y = few_shots(rng)
    papers = held_out_accuracy(one_nn(LMNN(early_stopping=False)), X, y)
    assert papers < held_out_accuracy(PLAIN, X, y) - 0.2


@pytest.mark.filterwarnings("error")
def test_noisy_labels_are_not_fitted(of_classes, rng):
    y = np.arange(1600) // 2 % 8
    X = 1.3 * rng.normal(size=(8, 12))[y] + rng.normal(size=(1600, 12))
    noisy = np.where(rng.random(len(y)) < 0.3, rng.integers(8, size=len(y)), y)[::2]
    models = fastml.MetricKNNClassifier(of_classes, 5, weights="uniform"), KNeighborsClassifier(5)
    guarded, plain = (model.fit(X[::2], noisy).score(X[1::2], y[1::2]) for model in models)
    assert guarded > plain - 0.02


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SBFIML, SBMML, LMNN])
@pytest.mark.parametrize("share", [0.05, 0.1, 0.3])
def test_noisy_digits_are_not_fitted(kind, share, rng):
    X, y = load_digits(return_X_y=True)
    noisy = np.where(rng.random(len(y)) < share, rng.integers(10, size=len(y)), y)[::2]
    learner = kind(random_state=0)
    models = fastml.MetricKNNClassifier(learner, 5, weights="uniform"), KNeighborsClassifier(5)
    guarded, plain = (model.fit(X[::2], noisy).score(X[1::2], y[1::2]) for model in models)
    assert guarded > plain - 0.02


def test_passes_that_do_harm_are_left_out(rng):
    y = np.arange(800) // 2 % 4
    lengths = np.exp(rng.normal(4, 1.5, len(y)))
    X = rng.poisson(lengths[:, None] * rng.dirichlet(np.full(40, 3), 4)[y])
    harmed = held_out_accuracy(one_nn(FBLMNN(early_stopping=False)), X, y)
    assert (
        held_out_accuracy(one_nn(FBLMNN()), X, y) > held_out_accuracy(PLAIN, X, y) - 0.01 > harmed
    )


@pytest.mark.parametrize(
    ("kind", "papers"),
    [(MMC, {"early_stopping": False}), (GLML, {"ridge": 1.0}), (RCA, {"shrinkage": 0.0})],
)
def test_a_metric_that_loses_on_its_own_rows_is_replaced(kind, papers):
    X, y = (part[:800] for part in load_digits(return_X_y=True))
    X = X if kind is not RCA else X + np.random.default_rng(0).normal(0, 0.01, X.shape)
    floor = held_out_accuracy(PLAIN, X, y) - 0.01
    guarded, harmed = (
        held_out_accuracy(fastml.MetricKNNClassifier(learner, 1, random_state=0), X, y)
        for learner in (kind(), kind(**papers))
    )
    assert guarded > floor > harmed


def test_sbfiml_wins_on_many_classes_by_their_means(rng):
    y = np.arange(800) // 2 % 40
    X = rng.normal(size=(40, 48))[y] + 1.5 * rng.normal(size=(len(y), 48))
    model = one_nn(SBFIML(random_state=0))
    assert held_out_accuracy(model, X, y) > held_out_accuracy(PLAIN, X, y) + 0.05
    assert model.learner_.adjustments_["anchors"] == "classes"


def test_sbfiml_resolves_fine_detail_among_many_rows(rng, monkeypatch):
    monkeypatch.setattr(placement, "AUTO_ANCHORS", 100)  # so that 4000 rows are many
    clusters = rng.integers(40, size=8000)  # in two far groups, which set the Gaussian's width
    centres = rng.normal(size=(40, 8)) + 2.5 * (np.arange(40) < 20)[:, None]
    X, y = centres[clusters] + 0.45 * rng.normal(size=(8000, 8)), clusters % 4
    default, papers = (
        one_nn(SBFIML(random_state=0)),
        one_nn(SBFIML("gaussian", early_stopping=False, random_state=0)),
    )
    assert held_out_accuracy(default, X, y) > held_out_accuracy(papers, X, y)


@pytest.fixture
def fitted_sizes(monkeypatch):
    """The rows of each fit that a learner's solver makes."""
    sizes, run = [], Method._run

    def counted(self, problem):
        sizes.append(len(problem.train))
        return run(self, problem)

    monkeypatch.setattr(Method, "_run", counted)
    return sizes


@pytest.mark.parametrize("kind", [LMNN, SBFIML, SBMML])
def test_a_safe_fit_is_the_papers_and_needs_one_small_trial(kind, fitted_sizes):
    X, y = load_digits(return_X_y=True)
    auto, papers = (kind(early_stopping=e, random_state=0).fit(X, y) for e in ("auto", False))
    assert_array_equal(auto.transform(X), papers.transform(X))
    assert auto.adjustments_ == {}
    assert fitted_sizes == [1797, pytest.approx(400, abs=5), 1797]


def test_fewer_passes_are_read_from_the_longer_fit(rng, fitted_sizes):
    y = np.arange(400) % 4
    X = rng.poisson(np.exp(rng.normal(4, 1.5, (400, 1))) * rng.dirichlet(np.full(40, 3), 4)[y])
    tried = [text for topic, text in FBLMNN().fit(X, y).summary().lines if topic == "Tried"]
    n_penalties = sum("penalty" in text for text in tried)
    assert sum(text.startswith("n_passes") for text in tried) >= 3
    assert len(fitted_sizes) <= 3 + 4 * (1 + n_penalties)


def test_the_columns_order_decides_nothing(rng):
    X, y = load_digits(return_X_y=True)
    X, order = X[:500], rng.permutation(64)
    y = np.where(rng.random(500) < 0.1, rng.integers(10, size=500), y[:500])
    first, second = LMNN().fit(X, y), LMNN().fit(X[:, order], y)
    assert first.adjustments_ == second.adjustments_
    assert_allclose(first.pairwise_distances(X), second.pairwise_distances(X[:, order]), rtol=0.05)


@pytest.mark.parametrize("kind", [LMNN, MMC, fastml.SCML, fastml.AutoMetric])
def test_tuples_that_chain_are_judged_by_their_classes(kind, rng):
    X, y = load_digits(return_X_y=True)
    known, drawn = y[::2], rng.integers(len(y[::2]), size=(40_000, 3))
    first, near, far = known[drawn].T
    drawn = drawn[(first == near) & (first != far) & (drawn[:, 0] != drawn[:, 1])]
    pairs = np.r_[drawn[:, :2], drawn[:, ::2]], np.arange(2 * len(drawn)) < len(drawn)
    learner = kind().fit(X[::2], fastml.Triplets(drawn) if kind is LMNN else fastml.Pairs(*pairs))
    learned = held_out_accuracy(PLAIN, learner.transform(X), y)
    assert learned > held_out_accuracy(PLAIN, X, y) - 0.015


@pytest.mark.filterwarnings("ignore:Some classes")
def test_the_members_are_the_same_whichever_way_a_fit_went(stoppable, wine, rng):
    y = np.arange(24) // 2
    X = 50 * rng.normal(size=(12, 3))[y] + rng.normal(size=(24, 3))
    plain = clone(stoppable).set_params(early_stopping=True).fit(X, y)
    assert plain.n_iter_ == 0 and np.isfinite(plain.objective_)
    assert not members(plain) ^ members(stoppable.set_params(early_stopping=False).fit(*wine))
    if hasattr(plain, "distributions"):
        assert_allclose(plain.distributions(X).sum(axis=1), 1)
        assert_allclose(plain.components_.sum(axis=0), 1)


@pytest.mark.filterwarnings("error")
def test_sbfimls_pull_does_not_collapse_classes_that_overlap():
    X, y = make_classification(8000, 32, n_informative=16, n_classes=10, random_state=0)
    model = one_nn(SBFIML(random_state=0))
    assert held_out_accuracy(model, X, y) > held_out_accuracy(PLAIN, X, y)
    assert (model.learner_.pull_weight_, model.learner_.adjustments_) == (0.3, {})


def test_jittered_copies_count_as_copies(wine, rng):
    X, y = np.tile(wine[0], (4, 1)), np.tile(wine[1], 4)
    exact, jittered = (LMNN().fit(X + size * rng.normal(size=X.shape), y) for size in (0, 1e-6))
    assert_allclose(jittered.objective_, exact.objective_, rtol=0.03)
    assert np.mean(jittered.targets_ % 178 == np.arange(len(y))[:, None] % 178) < 0.01


@pytest.mark.parametrize("kind", [LMNN, MMC, RCA])
def test_near_copies_do_not_vouch_for_a_memorized_fit(kind, rng):
    y = np.arange(1080) % 4
    X = rng.normal(size=(4, 30))[y] + 2 * rng.normal(size=(len(y), 30))
    copies = np.repeat(X[:80], 4, axis=0) + 0.05 * rng.normal(size=(320, 30))
    plain, guarded = (
        model.fit(copies, np.repeat(y[:80], 4)).score(X[80:], y[80:])
        for model in (clone(PLAIN), one_nn(kind()))
    )
    assert guarded > plain - 0.01


def test_a_linear_map_of_many_rows_that_halves_the_errors_is_kept(rng):
    y = np.arange(1200) // 2 % 10
    X = rng.normal(size=(10, 64))[y] + 2.5 * rng.normal(size=(len(y), 64))
    assert held_out_accuracy(one_nn(LMNN()), X, y) > held_out_accuracy(PLAIN, X, y) + 0.1


def test_a_few_values_are_not_memorized(rng):
    clusters = np.arange(1150) % 15
    X = rng.normal(size=(15, 64))[clusters] + rng.normal(size=(1150, 64))
    y = rng.normal(size=15)[clusters] + rng.normal(0, 0.7, 1150)

    def score(points):
        return KNeighborsRegressor(10).fit(points[:150], y[:150]).score(points[150:], y[150:])

    guarded, papers = (MLKR(early_stopping=e).fit(X[:150], y[:150]) for e in ("auto", False))
    assert score(guarded.transform(X)) > score(X) - 0.01 > score(papers.transform(X))


@pytest.mark.parametrize("kind", [MMC, LMNN])
def test_a_few_tuples_are_not_memorized(kind, rng):
    X, y = few_shots(rng, d=64, noise=1.2)
    first = rng.integers(200, size=300)  # among the even rows, five of each class
    near, far = first // 5 * 5 + (first + rng.integers(1, 5, 300)) % 5, (first + 100) % 200
    tuples = fastml.Triplets(np.c_[first, near, far])
    if kind is MMC:
        tuples = fastml.Pairs(np.r_[np.c_[first, near], np.c_[first, far]], np.arange(600) < 300)
    guarded, papers = (
        held_out_accuracy(PLAIN, kind(early_stopping=e).fit(X[::2], tuples).transform(X), y)
        for e in ("auto", False)
    )
    assert guarded > held_out_accuracy(PLAIN, X, y) - 0.02 > papers


def test_triplets_that_the_plain_metric_mined_are_still_learned_from(rng):
    y = np.arange(600) // 2 % 2
    X = rng.normal(size=(600, 30))
    X[:, 0] = (X[:, 0] + 4 * y) / 3
    targets, impostors = reference.class_neighbors(X[::2], y[::2], 3, 3)
    mined = [(i, j, k) for i in range(300) for j in targets[i] for k in impostors[i]]
    learner = LMNN().fit(X[::2], fastml.Triplets(mined))
    assert learner.adjustments_ == {}
    assert held_out_accuracy(PLAIN, learner.transform(X), y) > held_out_accuracy(PLAIN, X, y) + 0.1


def test_early_stopping_still_learns_what_is_there(stoppable, rng, tmp_path):
    y = np.arange(400) // 2 % 2
    X = rng.normal(size=(400, 20))
    X[:, 0] += 3.5 * y
    X[:, 0] /= X[:, 0].std()
    model = one_nn(stoppable.set_params(early_stopping=True))
    assert held_out_accuracy(model, X, y) > held_out_accuracy(PLAIN, X, y)
    assert model.learner_.converged_ and model.learner_.n_iter_ > 0


@pytest.mark.filterwarnings("ignore:Some classes")
def test_the_plain_metric_is_kept_where_nothing_beats_it(stoppable, rng, tmp_path):
    y = np.arange(24) // 2  # two rows a class
    X = 50 * rng.normal(size=(12, 3))[y] + rng.normal(size=(24, 3))
    stoppable.set_params(early_stopping=True, standardize=False).fit(X, y).save(tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    assert model.n_iter_ == 0
    found, plain = model.pairwise_distances(X), np.sqrt(reference.sqeuclidean(X, X))
    # Distances between distributions are the plain ones only to first order.
    rtol = 0.02 if hasattr(model, "distributions") else 1e-6
    assert_allclose(found / found.mean(), plain / plain.mean(), rtol=rtol, atol=1e-6)
    if not isinstance(model, fastml.PLML) and rtol < 0.01:
        assert_allclose(found, plain, atol=1e-6)


def test_early_stopping_on_precomputed_similarities(wine):
    X, y = wine
    S = rbf_kernel(X, X[::2], gamma=0.08)
    model = one_nn(SBFIML("precomputed", early_stopping=True, random_state=0))
    assert held_out_accuracy(model, S, y) > 0.9


@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.parametrize("kind", [LMNN, FBLMNN, NCA])
def test_a_penalty_leads_from_the_papers_metric_to_the_plain_one(kind, n_components, wine):
    X, y = wine[0] * np.linspace(1, 2, 13), wine[1]
    axes = np.linalg.svd(X - X.mean(axis=0))[2][:n_components]
    plain, gaps = axes.T @ axes, []
    for penalty in (0.01, 1, 1e4):
        M = kind(n_components=n_components, penalty=penalty).fit(X, y).get_mahalanobis_matrix()
        gaps.append(np.linalg.norm(M / np.linalg.norm(M) - plain / np.linalg.norm(plain)))
    assert gaps[0] > gaps[1] > 0.02 > gaps[2]


@pytest.mark.parametrize("learner", [LMNN(penalty="auto"), NCA(penalty="auto")], ids=repr)
def test_an_automatic_penalty_is_no_worse_than_none(learner, rng):
    X, y = few_shots(rng)
    X[:, :8] += 0.3 * rng.normal(size=(len(y), 8))  # which there is room to learn
    model = one_nn(clone(learner))
    assert held_out_accuracy(model, X, y) > held_out_accuracy(PLAIN, X, y) + 0.05
    assert 0 <= model.learner_.penalty_ < np.inf

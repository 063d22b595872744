"""Where a paper's objective does harm, a named learner says so, and its cure works."""

import warnings

import numpy as np
import pytest
import reference
from catalogue import each, held_out_accuracy, one_nn, takes
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import fastml
from fastml import FBLMNN, LMNN, NCA, SBFIML, SBMML

stoppable = each(takes("early_stopping"))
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


@pytest.mark.parametrize("make", [few_shots, documents])
@pytest.mark.parametrize("kind", [LMNN, NCA, SBFIML, SBMML])
@pytest.mark.filterwarnings("ignore:.*(disagree|nearest to)")
def test_few_rows_a_class_get_a_warning_and_a_cure(kind, make, rng):
    X, y = make(rng)
    with pytest.warns(UserWarning, match="memorize.*early_stopping=True"):
        kind(random_state=0).fit(X[::2], y[::2])
    with warnings.catch_warnings(action="error"):
        cured = held_out_accuracy(one_nn(kind(early_stopping=True, random_state=0)), X, y)
    assert cured >= held_out_accuracy(PLAIN, X, y) - 0.03


@pytest.mark.parametrize("kind", [SBFIML, SBMML])
def test_noisy_labels_get_a_warning_and_a_cure(kind, rng):
    X, y = load_digits(return_X_y=True)
    noisy = np.where(rng.random(len(y)) < 0.3, rng.integers(10, size=len(y)), y)[::2]

    def accuracy(learner):
        model = fastml.MetricKNNClassifier(learner, 9, weights="uniform", random_state=0)
        return model.fit(X[::2], noisy).score(X[1::2], y[1::2])

    with pytest.warns(UserWarning, match="noisy.*early_stopping=True"):
        kind(standardize=False, random_state=0).fit(X[::2], noisy)
    plain = KNeighborsClassifier(9).fit(X[::2], noisy).score(X[1::2], y[1::2])
    assert accuracy(kind(standardize=False, early_stopping=True)) > plain - 0.02


def test_passes_that_do_harm_get_a_warning_and_a_cure(rng):
    y = np.arange(1200) // 2 % 4
    lengths = np.exp(rng.normal(4, 1.5, len(y)))
    X = rng.poisson(lengths[:, None] * rng.dirichlet(np.full(40, 3), 4)[y])
    with pytest.warns(UserWarning, match="nearest to.*early_stopping=True"):
        harmed = held_out_accuracy(one_nn(FBLMNN()), X, y)
    one_pass = held_out_accuracy(one_nn(FBLMNN(n_passes=1)), X, y)
    assert held_out_accuracy(one_nn(FBLMNN(early_stopping=True)), X, y) > one_pass - 0.03 > harmed


@pytest.mark.filterwarnings("error")
def test_sbfiml_weakens_its_pull_where_classes_overlap(wine):
    X, y = make_classification(8000, 32, n_informative=16, n_classes=10, random_state=0)
    model = one_nn(SBFIML(random_state=0))
    assert held_out_accuracy(model, X, y) > held_out_accuracy(PLAIN, X, y)
    assert (model.learner_.pull_weight_, SBFIML().fit(*wine).pull_weight_) == (0.1, 1)


def test_jittered_copies_count_as_copies(wine, rng):
    X, y = np.tile(wine[0], (4, 1)), np.tile(wine[1], 4)
    exact, jittered = (LMNN().fit(X + size * rng.normal(size=X.shape), y) for size in (0, 1e-6))
    assert_allclose(jittered.objective_, exact.objective_, rtol=0.03)
    assert np.mean(jittered.targets_ % 178 == np.arange(len(y))[:, None] % 178) < 0.01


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
    assert_allclose(model.pairwise_distances(X) ** 2, reference.sqeuclidean(X, X), atol=1e-6)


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

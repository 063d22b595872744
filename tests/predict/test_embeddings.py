"""The default, on rows where a learned metric is apt to be worse than none."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import fastml
from fastml import AutoMetric, MetricKNNClassifier, retrieval_scores


def blobs(rng, n_classes, size, width, noise, style=0.0):
    """Training rows and three more of each class. `style` is noise along a few directions."""
    centres, parts = rng.normal(size=(n_classes, width)), []
    for count in (size, 3):
        y = np.repeat(np.arange(n_classes), count)
        X = centres[y] + noise * rng.normal(size=(len(y), width))
        X[:, :4] += style * rng.normal(size=(len(y), 4))
        parts += [normalize(X).astype(np.float32), y]
    return parts


def documents(rng, n_classes, size):
    """TF-IDF of texts that take a fifth of their words from their class's twenty."""
    y = np.arange(n_classes * (size + 5)) % n_classes
    words = np.minimum(rng.zipf(1.3, (len(y), 40)), 3000) - 1
    words[:, :8] = rng.integers(3000, size=(n_classes, 20))[
        y[:, None], rng.integers(20, size=(len(y), 8))
    ]
    cells = np.repeat(np.arange(len(y)), 40), words.ravel()
    X = TfidfTransformer().fit_transform(sparse.csr_matrix((np.ones(words.size), cells)))
    n = n_classes * size
    return X[:n], y[:n], X[n:], y[n:]


def default_and_plain(X, y, queries, labels):
    models = MetricKNNClassifier(random_state=0), KNeighborsClassifier(1)
    return [model.fit(X, y).score(queries, labels) for model in models]


@pytest.mark.parametrize(
    "shape", [(100, 5, 384, 2.0), (300, 4, 128, 1.1), (150, 2, 64, 1.0)], ids=str
)
def test_many_small_classes_are_no_worse_than_plain(rng, shape):
    default, plain = default_and_plain(*blobs(rng, *shape))
    assert default >= plain - 0.01


def test_sparse_documents_are_no_worse_than_plain(rng):
    default, plain = default_and_plain(*documents(rng, 40, 5))
    assert default >= plain


def test_few_embeddings_a_class_beat_the_cosine(rng):
    default, plain = default_and_plain(*blobs(rng, 50, 5, 48, 0.8, style=4))
    assert default > plain + 0.15


def test_wrong_labels_do_no_more_harm_than_to_a_vote(rng):
    X, y, queries, labels = blobs(rng, 30, 25, 32, 1.0)
    y = np.where(rng.random(len(y)) < 0.3, rng.integers(30, size=len(y)), y)
    plain = KNeighborsClassifier(9).fit(X, y).score(queries, labels)
    assert default_and_plain(X, y, queries, labels)[0] >= plain - 0.02


def test_other_digits_are_found_no_worse_than_by_pixels():
    X, y = load_digits(return_X_y=True)
    metric = AutoMetric(generalize="classes", random_state=0).fit(X[y < 5], y[y < 5])
    learned, raw = (retrieval_scores(Z, y[y > 4]) for Z in (metric.transform(X[y > 4]), X[y > 4]))
    assert all(learned[name] > raw[name] - 0.003 for name in raw)


@pytest.mark.parametrize("n_components", [None, 20])
def test_what_classes_share_carries_over_to_new_ones(rng, n_components):
    X, y, _, _ = blobs(rng, 90, 6, 32, 0.5, style=4)
    metric = AutoMetric(n_components, generalize="classes", random_state=0)
    Z = metric.fit(X[y < 60], y[y < 60]).transform(X[y >= 60])
    learned, raw = (retrieval_scores(rows, y[y >= 60])["map_at_r"] for rows in (Z, X[y >= 60]))
    assert Z.shape[1] == (n_components or 32)
    assert learned > raw + 0.3
    assert metric.validation_scores_["chosen"] > metric.validation_scores_["plain"]


@pytest.mark.parametrize("n_components", [None, 2, 16])
@pytest.mark.parametrize("offset", [0, 1000])
def test_a_float32_index_finds_the_exact_neighbours(rng, n_components, offset):
    X, y, queries, _ = blobs(rng, 60, 10, 32, 1.0)
    metric = AutoMetric(n_components, random_state=0).fit(X + offset, y)
    Z, Q = metric.transform(X + offset), metric.transform(queries + offset)
    assert Z.dtype == np.float32
    index = pytest.importorskip("faiss").IndexFlatL2(Z.shape[1])
    index.add(Z)
    assert np.mean(index.search(Q, 5)[1] == cdist(Q, Z).argsort(axis=1)[:, :5]) > 0.99


@pytest.mark.parametrize("n_components", [None, 16])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_model_ignores_threads_and_survives_saving(rng, tmp_path, n_components, is_sparse):
    X, y, queries, _ = documents(rng, 15, 5) if is_sparse else blobs(rng, 30, 6, 32, 1.5)
    one, three = (AutoMetric(n_components, random_state=0, n_threads=n).fit(X, y) for n in (1, 3))
    three.save(tmp_path / "model")
    assert_array_equal(fastml.load(tmp_path / "model").transform(queries), one.transform(queries))


@pytest.mark.parametrize("codes", [[0, 0, 1], [0, 0, 2, 2, 5] * 2], ids=str)
@pytest.mark.parametrize("width", [1, 20, 1100])
@pytest.mark.parametrize("generalize", ["rows", "classes"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, np.zeros_like])
def test_very_little_data_still_gives_a_map(rng, codes, width, generalize, container):
    X = container(rng.normal(size=(len(codes), width)))
    for k in (None, min(width, 18)):
        metric = AutoMetric(k, generalize=generalize).fit(X, codes)
        metric._check_loaded()
        assert np.isfinite(Z := metric.transform(X)).all()
        assert k in (None, Z.shape[1])


def test_a_search_among_new_classes_of_documents_is_no_worse_than_plain(rng):
    X, y, _, _ = documents(rng, 40, 8)
    metric = AutoMetric(generalize="classes").fit(X[y < 25], y[y < 25])
    learned, plain = (
        retrieval_scores(Z, y[y >= 25]) for Z in (metric.transform(X[y >= 25]), X[y >= 25])
    )
    assert learned["precision_at_1"] >= plain["precision_at_1"] - 0.02


@pytest.mark.parametrize("change", ["a gap", "lengths", "a column"])
def test_embeddings_that_are_not_quite_unit_rows(change, rng):
    X, y, queries, labels = blobs(rng, 20, 12, 64, 1.6)
    clean = retrieval_scores(AutoMetric().fit(X, y).transform(queries), labels)["map_at_r"]
    if change == "a gap":
        X[3, 4] = np.nan
    elif change == "lengths":
        X, queries = (rows * rng.normal(1, 0.03, (len(rows), 1)) for rows in (X, queries))
    else:
        X, queries = (np.c_[rows, rng.integers(200, size=len(rows))] for rows in (X, queries))
    found = retrieval_scores(AutoMetric().fit(X, y).transform(queries), labels)["map_at_r"]
    assert found > clean - 0.05


def test_counts_in_texts_of_unequal_length_are_no_worse_than_plain(rng):
    y = np.arange(1000) % 4
    topics, lengths = rng.dirichlet(np.full(40, 2.0), 4), np.exp(rng.normal(4, 1.5, (1000, 1)))
    X = rng.poisson(topics[y] * lengths).astype(float)
    plain = KNeighborsClassifier(5).fit(X[:400], y[:400]).score(X[400:], y[400:])
    assert default_and_plain(X[:400], y[:400], X[400:], y[400:])[0] >= plain - 0.01

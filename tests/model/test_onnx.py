import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from served import Served
from sklearn.exceptions import NotFittedError

import fastml
from fastml._model.onnx import graph, maps
from fastml._model.stored import _BY_TAG
from fastml._registry import ESTIMATORS

TRANSFORMERS = [
    name
    for name in ESTIMATORS
    if hasattr(getattr(fastml, name), "transform") and name != "SearchAdapter"
]


@pytest.fixture
def agree(tmp_path):
    """Check a learner's graphs against its own transform, in float64, of the same float32 rows."""

    def agree(learner, queries):
        queries = queries.astype(np.float32).astype(np.float64)
        expected = learner.transform(queries)
        assert np.ptp(expected, axis=0).max() > 1e-3 * np.abs(expected).max()
        for float64, tolerance in ((False, 1e-4), (True, 1e-6)):
            found = Served(learner, tmp_path, float64=float64)(queries)["Z"]
            assert found.dtype == np.float32
            assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())

    return agree


def quick(name, **settings):
    learner = getattr(fastml, name)(**settings)
    short = {"random_state": 0, "max_iter": 5, "cv": 2, "margins": [0.01]}
    return learner.set_params(**{k: v for k, v in short.items() if k in learner.get_params()})


pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_every_transformer(name, raw_wine, agree):
    X, y = raw_wine
    agree(quick(name).fit(X[::2], y[::2]), X)


@pytest.mark.parametrize("pack", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "similarity"),
    [
        *(("SBFIML", similarity) for similarity in ("gaussian", "entropy", "angular")),
        *(("SBMML", similarity) for similarity in ("gaussian", "angular", "linear", "polynomial")),
    ],
)
def test_every_similarity_near_and_far(name, similarity, pack, iris, agree):
    X, y = iris
    X[0] = 0
    learner = quick(name, similarity=similarity, n_anchors=150, standardize=False).fit(pack(X), y)
    agree(learner, X)
    agree(learner, np.vstack([X[:5], -X[:5], 1e4 * X[:5]]))


def test_precomputed_similarities(iris, agree):
    X, y = iris
    S = np.exp(-cdist(X, X))
    agree(quick("SBFIML", similarity="precomputed", n_anchors=30).fit(S, y), S)


def test_rows_far_from_the_origin(iris, agree):
    X, y = iris
    X = (X + 1e5).astype(np.float32).astype(np.float64)
    agree(quick("SBFIML", standardize=False).fit(X, y), X)


@pytest.mark.parametrize("name", ["SBFIML", "SBFIMLCV", "LMNN", "RCA", "ContrastiveMetric"])
def test_a_column_that_float32_would_round_is_taken_in_float64(name, iris, tmp_path):
    X, y = iris
    stamps, years = 1.7e9 + 60 * X[:, 2], 2020 + X[:, 2].round()
    for column, taken in (stamps, "tensor(double)"), (years, "tensor(float)"):
        rows = np.column_stack([X[:, :2], column, np.full(len(X), 0.1)])
        quick(name).fit(rows, y).save(tmp_path / "model")
        learner = fastml.load(tmp_path / "model")
        served, expected = Served(learner, tmp_path), learner.transform(rows)
        assert served.inputs == {"X": taken}
        assert_allclose(served(rows)["Z"], expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("n_components", [None, 2])
@pytest.mark.parametrize("target", ["classes", "values"])
def test_a_table_with_gaps_and_stray_values(target, n_components, rng, agree):
    X = rng.normal(size=(300, 5))
    y = np.abs(X[:, 0]) + np.sign(X[:, 1]) * X[:, 2]
    X[::9, 2] = np.nan
    learner = quick("AutoMetric", n_components=n_components)
    learner.fit(X[:200], (y > 0.8 if target == "classes" else y)[:200])
    X[-1, 0], X[-2, 1] = np.nan, 1e6
    agree(learner, X)


@pytest.mark.parametrize("generalize", ["rows", "classes"])
@pytest.mark.parametrize("pack", [np.asarray, sparse.csr_array])
def test_embeddings(generalize, pack, rng, agree):
    y = np.arange(320) % 40
    X = rng.normal(size=(40, 24))[y] + rng.normal(size=(320, 24)) * np.geomspace(0.3, 5, 24)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    agree(quick("AutoMetric", generalize=generalize).fit(pack(X[:240]), y[:240]), X)


@pytest.mark.parametrize("name", ["AutoMetric", "SBFIML", "SBMML", "LMNN"])
def test_an_ordinary_graph_has_no_float64(name, rng, tmp_path):
    learner = quick(name, **{"similarity": "gaussian"} if name == "SBFIML" else {})
    X = rng.normal(size=(200, 6))
    served = Served(learner.fit(X, X[:, 0] * X[:, 1] + rng.normal(size=200) > 0), tmp_path)
    assert served.inputs == {"X": "tensor(float)"}
    assert not served.has_float64


def test_a_kernel_fit_that_cancels_is_not_rounded(rng, agree):
    X = rng.normal(size=(1100, 3))
    learner = fastml.AutoMetric().fit(X, np.sin(2 * X[:, 0]) * X[:, 1])
    agree(learner, X[:200] + 0.01)


def test_every_kind_of_map_has_a_graph():
    ours = {
        tag: kind
        for tag, kind in _BY_TAG.items()
        if kind.__module__.startswith("fastml._model.maps.")
    }
    lacking = {tag for tag, kind in ours.items() if kind not in maps.GRAPHS}
    of_local_metrics = {"blended", "generative", "span"}  # whose learners have no transform
    # A later estimate is written as a part of its estimate.
    assert lacking - of_local_metrics == {"callable similarity", "objects", "later estimate"}


def test_a_refusal_leaves_the_earlier_file(iris, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    path.write_text("earlier")
    with pytest.raises(NotFittedError):
        fastml.LMNN().to_onnx(path)
    custom = quick("SBMML", similarity=lambda X, anchors: X @ anchors.T).fit(*iris)
    with pytest.raises(ValueError, match="callable similarity"):
        custom.to_onnx(path)
    monkeypatch.setattr(graph, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="fewer components"):
        quick("LMNN").fit(*iris).to_onnx(path)
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("kind", ["flags", "words", "whitened"])
def test_the_defaults_other_maps(kind, rng, agree):
    y = np.arange(120) % 12
    if kind == "flags":
        X = rng.normal(size=(120, 4))
        learner, tag = fastml.AutoMetric().fit(X, X[:, :2] > 0), "logistic"
    elif kind == "words":
        X = np.eye(6000)[y] + np.eye(6000)[rng.integers(6000, size=120)] / 9
        learner, tag = fastml.AutoMetric().fit(X[:60], y[:60]), "folded"
    else:
        X = rng.normal(size=(12, 20))[y] + rng.normal(size=(120, 20)) * np.repeat([9, 0.3], [3, 17])
        learner, tag = fastml.AutoMetric(generalize="classes").fit(X, y), "damped"
    assert f"'{tag}'" in str(learner.__getstate__())
    agree(learner, X)

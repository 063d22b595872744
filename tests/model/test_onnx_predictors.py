import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from served import Served
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastml
from fastml import MetricKNNClassifier, MetricKNNRegressor

TESTS = Path(__file__).parents[1]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def agree(tmp_path):
    def agree(model, X, tolerance=1e-4):
        for float64 in (True, False):
            served = Served(model, tmp_path, float64=float64)
            found, expected = served(X), model.predict(X)
            assert found["prediction"].shape == expected.shape
            if hasattr(model, "classes_"):
                chances = model.predict_proba(X)
                assert_allclose(found["probabilities"], chances, rtol=0, atol=tolerance)
                if expected.ndim == 1:
                    is_clear = np.diff(np.sort(chances)[:, -2:])[:, 0] > 2 * tolerance
                else:
                    is_clear = np.abs(chances - 0.5) > tolerance
                assert_array_equal(found["prediction"][is_clear], expected[is_clear])
            else:
                span = np.ptp(model.targets_, axis=0)
                assert_allclose((found["prediction"] - expected) / span, 0, atol=tolerance)
        return served

    return agree


def mixed_table(rng, n):
    X = pd.DataFrame(
        {
            "amount": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "home": rng.choice(np.array(["Rent", "own ", "007", "été", None]), n),
            "is new": rng.random(n) < 0.5,
            "id": np.arange(n),
        }
    )
    return X, X["amount"].fillna(2) + 2 * (X["home"] == "Rent") + X["is new"]


@pytest.mark.parametrize("kind", ["classes", "flags", "value", "values"])
def test_a_mixed_table_with_unseen_levels_and_added_rows(kind, rng, agree, tmp_path):
    X, z = mixed_table(rng, 260)
    z = z.to_numpy() + rng.normal(size=260) / 2
    y = {
        "classes": np.array(["low", "mid", "très"])[np.digitize(z, [0.5, 2])],
        "flags": 1 * np.column_stack([z > 0.5, z > 2]),
        "value": z.clip(0),
        "values": np.column_stack([z, 1e3 * z**2]),
    }[kind]
    model = MetricKNNRegressor() if kind.startswith("value") else MetricKNNClassifier()
    model.fit(X[:200], y[:200])
    X.loc[250:, "home"] = ["unseen", "RENT", "rent", "7", "NA", "", "own", "Été", "?", "7.0"]
    served = agree(model, X)
    assert b"MurmurHash3" not in (tmp_path / "model.onnx").read_bytes()  # no category is rare
    number = "tensor(float)"
    assert served.inputs == {"amount": number, "home": "tensor(string)", "is new": number}
    if kind == "classes":
        y[200:210] = "new"
    model.add(X[200:230], y[200:230]).add(X[230:235], y[230:235], sample_weight=[0, 1, 2, 3, 4])
    agree(model, X)


@pytest.mark.parametrize("span", [3600, 4e7, 1.3e10])
def test_dates_with_their_calendar_and_the_training_rows_themselves(span, rng, agree, tmp_path):
    seconds = rng.uniform(-span / 2, span / 2, 700) + (1.7e9 if span < 1e9 else 0)
    when = pd.Series(
        pd.to_datetime(seconds // 1 if span == 3600 else seconds // 3600 * 3600, unit="s")
    )
    y = when.dt.minute / 9 + 3 * (when.dt.day_of_week > 4) + np.sin(when.dt.hour / 3.82)
    y += 2 * np.sin(when.dt.day_of_year / 58) + 4 * (when.dt.day == 1) + rng.normal(size=700) / 9
    X = pd.DataFrame({"when": when.mask(rng.random(700) < 0.03), "Z": rng.normal(size=700)})
    model = MetricKNNRegressor().fit(X[:500], y[:500])
    if span > 3600:
        assert model.learner_._reader_.has_learned_columns
        assert model.learner_._reader_.block(0).parts
    edges = ["1900-02-28", "1900-03-01", "2000-02-29", "2024-02-29", "2100-03-01", "1969-12-31"]
    X.loc[694:, "when"] = pd.to_datetime(edges)
    assert agree(model, X).inputs == {"when": "tensor(double)", "Z": "tensor(double)"}
    expected = model.learner_.transform(X)
    found = Served(model.learner_, tmp_path)(X)["Z_"]  # a column has the output's name
    assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("is_alone", [False, True])
def test_many_levels(is_alone, rng, agree, tmp_path):
    codes = rng.integers(150, size=700)
    X = pd.DataFrame({"postcode": [f"{code:05}" for code in codes], "size": rng.normal(size=700)})
    y = rng.normal(size=150)[codes] + X["size"] / 3
    X = X[["postcode"]] if is_alone else X
    MetricKNNRegressor().fit(X[:600], y[:600]).save(tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    block = model.learner_._reader_.block(0)
    assert block.projection is not None
    X.loc[696:, "postcode"] = ["99999", None, "17", "NA"]
    agree(model, X)
    block.aliases = block.spellings = None
    with pytest.raises(ValueError, match=r"column 'postcode'.*Fit it again"):
        model.to_onnx(tmp_path / "model.onnx")


def test_vectors_codes_and_unnamed_columns(rng, agree):
    V, codes = rng.normal(size=(150, 3)), rng.integers(4, size=150)
    y = V[:, 0] + (codes == 2) > 0.3
    agree(MetricKNNClassifier().fit(X := pd.DataFrame({"v": list(V), "c": codes}), y), X)
    X = np.column_stack([V, codes])
    served = agree(MetricKNNClassifier(column_types={3: "level"}).fit(X, y), X)
    assert list(served.inputs) == ["x0", "x1", "x2", "x3"]


@pytest.mark.parametrize(("shift", "unit"), [(1.7e9, 60), (0, 1e-60), (0, 1e60)])
def test_numbers_that_float32_cannot_hold(shift, unit, rng, agree):
    X = rng.normal(size=(150, 2))
    y = np.sin(X[:, 0]) + X[:, 1]
    agree(MetricKNNRegressor().fit(X[:99], shift + unit * y[:99]), X)
    X[:, 0] = shift + unit * X[:, 0]
    assert agree(MetricKNNRegressor().fit(X[:99], y[:99]), X).inputs == {"X": "tensor(double)"}


@pytest.mark.parametrize(
    "settings",
    [
        {"estimate_share": 1.0},
        {"estimate_share": 0.6},
        {"estimate_share": 0.0},
        {"copy_radius": 0.05, "copy_weight": 0.2},
        {"estimate_share": 0.5, "copy_radius": 0.8, "copy_weight": 0.1, "copy_falloff": 2.0},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", [MetricKNNClassifier, MetricKNNRegressor])
def test_every_blend_of_the_fitted_vote(kind, settings, rng, agree):
    X = rng.normal(size=(120, 3))
    y = np.digitize(X[:, 0] + np.sin(3 * X[:, 1]), [-0.5, 0.5])
    rows = np.r_[:80, :20]
    model = kind().fit(X[rows], y[rows], sample_weight=rng.integers(3, size=100))
    assert model._vote_.estimate_share
    model._vote_ = replace(model._vote_, **settings)
    agree(model, X)


@pytest.mark.parametrize("weights", ["auto", "linear", "uniform", "distance"])
@pytest.mark.parametrize("k", [1, 4, 60])
def test_every_weighting(weights, k, iris, agree):
    X, y = iris
    rows = np.arange(0, 120, 2)
    agree(MetricKNNRegressor(fastml.Covariance(), k, weights=weights).fit(X[rows], y[rows]), X)
    model = MetricKNNClassifier(fastml.LFDA(), k, weights=weights, class_weight="balanced")
    agree(model.fit(X[rows], y[rows] * 7), X)


@pytest.mark.parametrize("float64", [False, True])
def test_of_equally_far_rows_the_earliest_vote(float64, rng, tmp_path):
    X, y = rng.integers(3, size=(400, 6)) / 7 + 0.3, rng.normal(size=300)
    learner = fastml.LFDA().fit(X[:300], y > 0)
    learner.components_ = np.eye(6)
    model = MetricKNNRegressor(FrozenEstimator(learner), 5, weights="uniform").fit(X[:300], y)
    distances = cdist(X, X[:300]).round(9)
    assert np.mean(np.diff(np.sort(distances)[:, 4:6]) == 0) > 0.5
    expected = y[np.argsort(distances, kind="stable")[:, :5]].mean(axis=1)
    assert_allclose(Served(model, tmp_path, float64=float64)(X)["prediction"], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["SBFIML", "Chi2LMNN", "SBMML", "LMNN"])
def test_every_distance_of_a_named_learner(name, iris, agree):
    X, y = iris
    learner = getattr(fastml, name)(max_iter=5, random_state=0).fit(X[::2], y[::2])
    agree(MetricKNNClassifier(FrozenEstimator(learner)).fit(X[::2], y[::2] > 1), X)


def test_wide_sparse_rows(rng, agree):
    y = np.arange(90) % 3
    X = sparse.csr_array(np.eye(1500)[y] * rng.random((90, 1)) + (rng.random((90, 1500)) < 0.003))
    agree(MetricKNNClassifier().fit(X[:60], y[:60]), X)


STORED = sorted(
    path
    for path in TESTS.glob("*/*/*.fastml")
    if path.stem.startswith(("MetricKNN", "classifier", "regressor", "metric-", "AutoMetric"))
    # A graph takes neither the letters of a name nor amounts as people type them.
    and path.stem not in ("metric-level-names", "classifier-vectors-and-units")
    and path.stem != "classifier-own-learner"  # whose class only tests/released can import
)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_models_of_every_format(path, agree, tmp_path):
    model, expected = fastml.load(path), json.loads((path.parent / "expected.json").read_text())
    expected = expected.get(path.stem, expected)
    X = pd.DataFrame(expected["queries"], columns=getattr(model, "feature_names_in_", None))
    X = X.infer_objects() if hasattr(model, "feature_names_in_") else X.to_numpy(float)
    if expected.get("form") == "table":  # as docs/onnx.md asks
        X = X.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    types = getattr(model, "column_types_", {})
    if texts := [name for name, kind in types.items() if kind == "text"]:
        with pytest.raises(ValueError, match=repr(texts[0])):
            model.to_onnx(tmp_path / "model.onnx")
        return
    for name in (name for name, kind in types.items() if kind == "date" or name == "day"):
        X[name] = pd.to_datetime(X[name])
    if hasattr(model, "predict"):
        agree(model, X)
    else:
        Z = model.transform(X)
        assert_allclose(Served(model, tmp_path)(X)["Z"], Z, rtol=0, atol=1e-4 * np.abs(Z).max())


def test_refusals_name_their_cause(iris, rng, tmp_path):
    path, (X, y) = tmp_path / "model.onnx", iris
    with pytest.raises(NotFittedError):
        MetricKNNRegressor().to_onnx(path)
    for learner in (fastml.GLML(), make_pipeline(StandardScaler(), fastml.LFDA())):
        with pytest.raises(ValueError, match=f"{type(learner).__name__}, which has no ONNX"):
            MetricKNNClassifier(learner, 3).fit(X, y).to_onnx(path)
    notes = [f"a {['big', 'red', 'blue'][c]} flower, seen {rng.integers(999)} times" for c in y]
    with pytest.raises(ValueError, match="Column 'notes'"):
        MetricKNNClassifier().fit(pd.DataFrame({"a": X[:, 1], "notes": notes}), y).to_onnx(path)
    assert not path.exists()


def test_a_column_with_no_name_takes_none_that_another_has(rng, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X = pd.DataFrame({"": rng.normal(size=60), "x0": rng.choice(["a", "b"], 60)})
    MetricKNNRegressor().fit(X, X[""] + (X.x0 == "a")).to_onnx(tmp_path / "model")
    inputs = onnxruntime.InferenceSession(tmp_path / "model").get_inputs()
    assert [each.name for each in inputs] == ["x0_", "x0"]

"""A model that a release saved or pickled opens, and predicts as it did.

Each folder here was written by the commit that it is named after. Never regenerate one.
"""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from outputs import answers, in_form, plain
from sklearn.base import clone

import fastml

RELEASE = Path(__file__).parent / "091aa83"
EXPECTED = {
    path.parent: json.loads(path.read_text()) for path in RELEASE.parent.glob("*/expected.json")
}
MODELS = sorted(
    path for folder, names in EXPECTED.items() for path in folder.iterdir() if path.stem in names
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def opened(path):
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return joblib.load(path) if path.suffix == ".joblib" else fastml.load(path)


def assert_same(found, expected, tolerance):
    if isinstance(expected, dict):
        for name, item in expected.items():
            assert_same(found[name], item, tolerance)
    elif np.asarray(expected).dtype.kind == "f":
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance * np.abs(expected).max())
    else:
        assert found == expected


def assert_as_released(model, expected):
    form, tolerance = expected["form"], 1e-3 if expected["form"] == "float32" else 1e-6
    queries = in_form(expected["queries"], form)
    assert_same(answers(model, queries, expected["answers"]), expected["answers"], tolerance)
    found = {name: plain(getattr(model, name)) for name in expected["attributes"]}
    assert_same(found, expected["attributes"], 1e-12)
    if "learner" in expected:
        rows = in_form(expected["queries"], "array") if form == "frame" else queries
        found = answers(model.learner_, rows, expected["learner"])
        assert_same(found, expected["learner"], tolerance)
    for method, results in expected.get("left out", {}).items():
        step = -(-model.n_samples_fit_ // 12)
        assert_same(plain(getattr(model, method)(None)[::step]), results, tolerance)
    if added := expected.get("added"):
        found = model.add(queries, added["labels"]).predict(queries)
        assert_same(plain(found), added["predict"], tolerance)


def named(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("path", MODELS, ids=named)
def test_a_released_model_gives_its_outputs_and_survives_another_pickling(path):
    model, expected = opened(path), EXPECTED[path.parent][path.stem]
    assert_as_released(pickle.loads(pickle.dumps(model)), expected)
    assert_as_released(model, expected)
    assert type(clone(model)) is type(model)


@pytest.mark.parametrize("path", [p for p in MODELS if p.suffix == ".fastml"], ids=named)
def test_a_released_file_can_be_saved_again(path, tmp_path):
    fastml.load(path).save(tmp_path / "again")
    assert_as_released(fastml.load(tmp_path / "again"), EXPECTED[path.parent][path.stem])


def test_released_pickles_of_unfitted_estimators_can_be_fitted(iris):
    for model in opened(RELEASE / "unfitted.pickle"):
        assert model.fit(iris[0][::3], iris[1][::3]).n_features_in_ == 4


def test_released_pickles_of_functions_and_results():
    assert opened(RELEASE / "functions.pickle") == [
        *(fastml.compare, fastml.load, fastml.show_config, fastml.get_include),
        *(fastml.kernels.fisher_distances, fastml.LMNN, fastml.compat.PreprocessorError),
    ]
    comparison = opened(RELEASE / "Comparison.pickle")
    expected = json.loads((RELEASE / "Comparison.json").read_text())
    for found, method in zip(comparison.to_dict()["methods"], expected["methods"], strict=True):
        method["score"] = method.pop("accuracy")
        assert_same(found, method, 1e-12)
    assert "DummyClassifier" in str(comparison)


def test_a_released_pickle_opens_before_fastml_is_imported():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).n_features_in_)"
    command = [sys.executable, "-c", code, RELEASE / "MetricKNNClassifier.pickle"]
    assert subprocess.check_output(command).strip() == b"4"

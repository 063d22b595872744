"""A model that a release saved or pickled opens, and predicts as it did.

Each folder here was written by the commit that it is named after. Never regenerate one.
A folder's expected.json has what its models answered, and any others.json has the same for the
rest. A pickled RandomState opens only from NumPy 1 to 2, so write a new folder under the oldest
dependencies.
"""

import json
import pickle
import re
import subprocess
import sys
from io import BytesIO
from operator import attrgetter
from pathlib import Path

import joblib
import numpy as np
import own_learner  # noqa: F401  # a file opens only once its class is imported
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from outputs import answers, called, in_form, plain
from sklearn.base import clone

import fastml
from fastml import base, compat

RELEASE = Path(__file__).parent / "091aa83"
FORMAT_3 = RELEASE.parent / "d629dbe"
OTHERS = json.loads((FORMAT_3 / "others.json").read_text())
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
        assert np.shape(found) == np.shape(expected)
        size = np.abs(expected).max(initial=0)
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance * size)
    else:
        assert found == expected


def stored_lines(summary):
    """How a model predicts is put into words when it is asked, so only its figures must last."""
    return [
        [topic, re.findall(r"\d+", text) if topic == "Predicts by" else text]
        for topic, text in summary
    ]


def assert_as_released(model, expected):
    form, tolerance = expected["form"], 1e-3 if expected["form"] == "float32" else 1e-6
    tolerance = expected.get("tolerance", tolerance)
    queries = in_form(expected["queries"], form)
    assert_same(answers(model, queries, expected["answers"]), expected["answers"], tolerance)
    found = {name: plain(attrgetter(name)(model)) for name in expected["attributes"]}
    assert_same(found, expected["attributes"], 1e-12)
    if "learner" in expected:
        rows = in_form(expected["queries"], "array") if form == "frame" else queries
        found = answers(model.learner_, rows, expected["learner"])
        assert_same(found, expected["learner"], tolerance)
    for method, results in expected.get("left out", {}).items():
        step = -(-model.n_samples_fit_ // 12)
        assert_same(plain(getattr(model, method)(None)[::step]), results, tolerance)
    for method, arguments, result in expected.get("calls", []):
        assert_same(called(model, method, arguments), result, tolerance)
    if "summary" in expected:
        assert stored_lines(model.summary().lines) == stored_lines(expected["summary"])
    if batch := expected.get("next batch"):  # its steps are in float32
        found = model.partial_fit(np.array(batch["rows"]), batch["labels"]).transform(queries)
        assert_same(plain(found), batch["transform"], 1e-4)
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
    for model in [*opened(RELEASE / "unfitted.pickle"), *opened(FORMAT_3 / "unfitted.pickle")]:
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


@pytest.mark.parametrize("name", OTHERS["commands"])
def test_a_model_from_the_command_line_remembers_its_table(name):
    expected = OTHERS["commands"][name]
    command = [sys.executable, "-m", "fastml", "predict", FORMAT_3 / f"{name}.fastml", "-"]
    written = subprocess.check_output(
        [*command, *expected["options"]], input=expected["table"].encode()
    )
    found = pd.read_csv(BytesIO(written)).to_dict("list")
    assert list(found) == list(expected["output"])
    assert_same(found, expected["output"], 1e-4)


@pytest.mark.parametrize("name", OTHERS["compat"])
def test_a_released_stand_in_gives_its_outputs(name):
    model = opened(FORMAT_3 / "compat.pickle")[name]
    assert type(model) is getattr(compat, name.split("-")[0])
    for each in (model, pickle.loads(pickle.dumps(model))):
        for method, arguments, result in OTHERS["compat"][name]:
            assert_same(called(each, method, arguments), result, 1e-6)
    assert type(clone(model)) is type(model)


def test_released_pickles_of_what_the_stand_ins_hand_out():
    found, expected = opened(FORMAT_3 / "compat-parts.pickle"), OTHERS["compat parts"]
    assert_same(found["get_metric"](*expected["rows"]), expected["distance"], 1e-9)
    assert type(found["Constraints"]) is compat.Constraints
    assert plain(found["Constraints"].partial_labels) == expected["labels"]
    assert type(found["NonPSDError"]) is compat.NonPSDError
    assert type(found["PreprocessorError"]) is compat.PreprocessorError


@pytest.mark.parametrize("name", OTHERS["values"])
def test_a_released_value_keeps_its_members(name):
    value, expected = opened(FORMAT_3 / "values.pickle")[name], OTHERS["values"][name]
    for each in (value, pickle.loads(pickle.dumps(value))):
        assert_same({member: plain(getattr(each, member)) for member in expected}, expected, 1e-12)


def test_released_values_are_of_todays_classes():
    values = opened(FORMAT_3 / "values.pickle")
    for name in ("Pairs", "Triplets", "Quadruplets"):
        assert type(values[name]) is getattr(fastml, name)
    for name in ("LinearMap", "Labels", "Values", "Rule"):
        assert type(values[name]) is getattr(base, name)
    assert values["Rule"].accepts(len) and not values["Rule"].accepts(1)
    assert type(values["Summary"]) is type(opened(FORMAT_3 / "adapter-queries.fastml").summary())
    assert all(text in str(values["Summary"]) for _, text in OTHERS["values"]["Summary"]["lines"])
    assert all(name in str(values["Comparison"]) for name in values["Comparison"].names)
    assert values["Comparison"].to_dict()["baseline"] == values["Comparison"].names[0]


def test_a_released_pickle_of_a_matchers_metric():
    metric, expected = opened(FORMAT_3 / "matcher-metric.pickle"), OTHERS["matcher metric"]
    rows = in_form(expected["queries"], "table")
    assert_same(plain(metric.transform(rows)), expected["sparse"], 1e-5)
    assert_same(plain(metric.transform(rows, n_components=16)), expected["dense"], 1e-5)


def test_released_pickles_of_every_public_function():
    for name, function in opened(FORMAT_3 / "functions.pickle").items():
        assert function is attrgetter(name)(fastml)


def test_a_released_pickle_of_a_private_path_opens_before_fastml_is_imported():
    code = "import pickle, sys; [pickle.load(open(path, 'rb')) for path in sys.argv[1:]]"
    names = ("values", "functions", "compat", "compat-parts", "matcher-metric")
    subprocess.check_call([sys.executable, "-c", code, *(FORMAT_3 / f"{n}.pickle" for n in names)])

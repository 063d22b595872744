import errno
import json
import os
import pickle
import pickletools
import shutil
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogue import each, one_nn
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

import fastml
from fastml._model.storage import archive
from fastml._registry import ESTIMATORS

FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2, FORMAT_3 = (Path(__file__).parent / f"format_{version}" for version in (2, 3))
learner = each(default=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastml"


@pytest.fixture
def saved(path, iris):
    one_nn(fastml.SBFIML(n_anchors=5, random_state=0)).fit(*iris).save(path)
    return path


@pytest.mark.parametrize("form", ["frame", "sparse float32"])
def test_a_saved_model_is_whole(learner, form, iris, path):
    X, y = (
        pd.DataFrame(iris[0], columns=list("abcé")),
        np.array(["=1+1", "ü", "007"], object)[iris[1]],
    )
    if form != "frame":
        X, y = sparse.csr_array(iris[0].astype(np.float32)), iris[1]
    model = fastml.MetricKNNClassifier(learner).fit(X, y)
    model.save(path)
    loaded = fastml.load(path)
    assert repr(loaded) == repr(model)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_array_equal(loaded.kneighbors(X), model.kneighbors(X))
    assert vars(loaded).keys() == vars(model).keys()
    public = [name for name in vars(model.learner_) if name[0] != "_"]
    assert_equal(*({name: getattr(m.learner_, name) for name in public} for m in (loaded, model)))


@pytest.mark.parametrize("name", json.loads((FORMAT_1 / "expected.json").read_text())["distances"])
def test_released_models_still_open(name):
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    model = fastml.load(FORMAT_1 / f"{name}.fastml")
    assert type(model).__name__ == name.split("-")[0]
    if hasattr(model, "predict"):
        assert list(model.predict(expected["queries"])) == expected["labels"]
        found = model.kneighbors(expected["queries"])[0]
    else:
        found = model.pairwise_distances(expected["queries"])
    assert_allclose(found, expected["distances"][name], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "path",
    sorted([*FORMAT_2.glob("*.fastml"), *FORMAT_3.glob("*.fastml")]),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_models_of_later_formats_still_open(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    queries, pickled = np.array(expected["queries"]), path.with_suffix(".pickle")
    if columns := expected.get("columns"):
        queries = pd.DataFrame(expected["queries"], columns=columns)
    for model in (fastml.load(path), pickle.loads(pickled.read_bytes())):
        found = np.asarray(getattr(model, expected["method"])(queries))
        assert_allclose(found, expected["result"], rtol=1e-4, atol=1e-4 * np.abs(found).max())


def test_the_latest_format_has_a_model_of_every_class():
    assert {path.stem.split("-")[0] for path in FORMAT_3.glob("*.fastml")} == set(ESTIMATORS)


def test_a_pickle_names_only_public_paths(learner, iris):
    model = one_nn(learner).fit(*iris)
    model.predict(iris[0])  # which fills the caches
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(model)) if type(word) is str]
    assert {word for word in words if word.startswith(("fastml", "_"))} <= {
        "fastml",
        "_reconstruct",
        "_frombuffer",
    }


def test_a_pickle_keeps_what_was_attached_and_refuses_a_newer_state(iris):
    model = fastml.LMNN().fit(*iris)
    model.note = "mine"
    assert pickle.loads(pickle.dumps(model)).note == "mine"
    with pytest.raises(ValueError, match="Upgrade fastml"):
        fastml.LMNN().__setstate__(
            model.__getstate__() | {"format_version": archive.FORMAT_VERSION + 1}
        )


def test_a_read_only_file_is_not_replaced(saved, iris):
    before = saved.read_bytes()
    saved.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        fastml.LMNN().fit(*iris).save(saved)
    assert saved.read_bytes() == before


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs root")
def test_the_owner_group_and_mode_are_kept(saved, iris):
    os.chown(saved, 1234, 5678)
    saved.chmod(0o640)
    fastml.LMNN().fit(*iris).save(saved)
    after = saved.stat()
    assert (after.st_uid, after.st_gid, after.st_mode & 0o777) == (1234, 5678, 0o640)


def test_what_cannot_be_saved_is_refused_and_the_earlier_file_stays(saved, iris):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match="similarity is a callable"):
        fastml.SBMML(lambda X, anchors: X @ anchors.T).fit(*iris).save(saved)
    with pytest.raises(ValueError, match="learner is a PCA"):
        one_nn(PCA()).fit(*iris).save(saved)
    with pytest.raises(NotFittedError):
        fastml.LMNN().save(saved)
    assert saved.read_bytes() == before


def test_a_callback_is_left_out_with_a_warning(iris, path):
    with pytest.warns(UserWarning, match="callback"):
        fastml.LMNN(callback=max).fit(*iris).save(path)
    assert fastml.load(path).callback is None


def test_a_full_disk_leaves_the_earlier_file(saved, iris, monkeypatch):
    def full(descriptor):
        assert saved.read_bytes() == before  # so a kill at this point would leave it too
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fastml.LMNN().fit(*iris).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_cut_short_or_altered(saved, iris):
    whole, expected = saved.read_bytes(), fastml.load(saved).kneighbors(iris[0])
    for at in range(0, len(whole), 211):
        saved.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="damaged"):
            fastml.load(saved)
        saved.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            assert_array_equal(
                fastml.load(saved).kneighbors(iris[0]), expected
            )  # zip has unused fields
        except ValueError as error:
            assert "damaged" in str(error)


def rewrite(path, change, sign=True, compression=zipfile.ZIP_STORED):
    """Edit a model's manifest and members, as someone who knows the format might."""
    with zipfile.ZipFile(path) as old:
        manifest, members = (
            json.loads(old.read("model.json")),
            [old.read(n) for n in old.namelist()[1:]],
        )
    change(manifest, members)
    if sign:
        manifest["sha256"] = archive._digest(manifest["model"], members)
    with zipfile.ZipFile(path, "w", compression) as new:
        new.writestr("model.json", json.dumps(manifest))
        for number, member in enumerate(members):
            new.writestr(f"{number}.npy", member)


def header(descr, shape):
    stream = BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


def fitted(manifest):
    return manifest["model"]["attributes"]


def fitted_map(manifest):
    return fitted(manifest)["learner_"]["stored"]["map"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, a: m.update(format_version=archive.FORMAT_VERSION + 1), "newer"),
        (lambda m, a: m["model"].update({"estimator": "system"}), "does not have"),
        (lambda m, a: m["model"].update({"estimator": "os:system"}), "Import that class first"),
        (lambda m, a: m["model"]["parameters"].update(fit=1), "sets a parameter"),
        (lambda m, a: m.update(model=[1]), "no estimator"),
        (lambda m, a: a.__setitem__(0, header("<f8", (2**30, 2**30))), "shape does not match"),
        (lambda m, a: a.__setitem__(0, header("<U0", (2**30,))), "type"),
        (lambda m, a: a.__setitem__(0, header("|O", (1,)) + bytes(8)), "type"),
        (
            lambda m, a: fitted(m).update(
                x_={"csr": [[1.0], {"tuple": [[0], [0]]}, [1], [10**10, 1]]}
            ),
            "parts",
        ),
        (lambda m, a: fitted(m).update(x_={"csr": [10**10, 1, None]}), "damaged"),
        (lambda m, a: fitted(m).update(x_={"objects": [{"array": 0}] * 9}), "something else"),
        (lambda m, a: fitted(m).update(x_={"array": 0}), "lacks 0"),
        (lambda m, a: fitted(m).update(predict=1), "not fitted state"),
        (lambda m, a: fitted(m).update(n_neighbors_=10**12), "too many"),
        (lambda m, a: fitted(m).update(n_features_in_=10**12), "do not match"),
        (lambda m, a: fitted_map(m).update(tag="shell"), "does not have"),
        (lambda m, a: fitted_map(m)["fields"].update(extra=1), "not known"),
        (lambda m, a: fitted_map(m)["fields"].update(scaler=None, similarity=[]), "wrong kind"),
        (lambda m, a: fitted_map(m)["fields"].update(distance="l1"), "distance is unknown"),
        (lambda m, a: fitted_map(m)["fields"].pop("components"), "components"),
    ],
)
def test_a_hostile_file_is_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(ValueError, match=message):
        fastml.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda old: old.update({"class": "os.system"}), "does not have"),
        (lambda old: old["fitted"].update(predict=1), "not fitted state"),
        (lambda old: old["fitted"].update(components_=[[1.0]]), "components"),
        (lambda old: old["fitted"]["_map_"]["parameters"].update(kind="shell"), "unknown"),
    ],
)
def test_a_hostile_file_of_format_1_is_refused(path, change, message):
    shutil.copy(FORMAT_1 / "SBFIML.fastml", path)
    rewrite(path, lambda manifest, members: change(manifest["model"]))
    with pytest.raises(ValueError, match=message):
        fastml.load(path)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("from_dtype", "auto"),
        (None, "auto"),
        ([1], {1: "level"}),
        ([False, True], {1: "level"}),
        (["town"], {"town": "level"}),
    ],
)
def test_a_files_categorical_features_become_column_types(path, version, listed, expected):
    def declare(manifest, members):
        manifest["model"]["parameters"]["categorical_features"] = listed

    shutil.copy(Path(__file__).parent / f"format_{version}" / "AutoMetric.fastml", path)
    rewrite(path, declare)
    model = fastml.load(path)
    assert model.column_types == expected
    assert not hasattr(model, "categorical_features")


def test_a_pickles_column_types_keep_the_last_word_over_its_categorical_features(iris):
    X, y = iris[0].round(), iris[1]
    state = fastml.AutoMetric(column_types={0: "number"}).__getstate__()
    state["parameters"]["categorical_features"] = np.array([0, 2])
    model = object.__new__(fastml.AutoMetric)
    model.__setstate__(state)
    assert model.column_types == {0: "number", 2: "level"}
    assert model.fit(X, y).column_types_ == {0: "number", 1: "number", 2: "level", 3: "number"}


def holder_of(tree, key):
    """The first dict in a manifest that has this key."""
    if isinstance(tree, dict) and key in tree:
        return tree
    parts = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else []
    return next(filter(None, (holder_of(part, key) for part in parts)), None)


def added(members, array):
    np.save(stream := BytesIO(), array)
    members.append(stream.getvalue())
    return {"array": len(members) - 1}


def added_csr(members, starts, width):
    parts = [added(members, part) for part in (np.ones(1), np.zeros(1, int), np.array(starts))]
    return {"csr": [*parts, {"tuple": [len(starts) - 1, width]}]}


@pytest.mark.parametrize(
    ("name", "key", "change", "message"),
    [
        ("AutoMetric", "categories_", lambda old, a: [["x"]] * len(old), "column"),
        ("AutoMetric", "feature_names_in_", lambda old, a: None, "names"),
        (
            "AutoMetric",
            "feature_names_in_",
            lambda old, a: {"objects": [[], *old["objects"][1:]]},
            "names",
        ),
        ("AutoMetric", "numbers", lambda old, a: added(a, np.ones(2, bool)), "wrong type"),
        ("AutoMetric", "of_classes", lambda old, a: added(a, np.ones(2)), "of_classes"),
        ("MetricKNNRegressor", "rate", lambda old, a: 10**400, "kernel"),
        (
            "MetricKNNClassifier",
            "estimate",
            lambda old, a: old | {"fields": old["fields"] | {"width": 10**9}},
            "",
        ),
        ("MetricKNNClassifier", "classes_", lambda old, a: added(a, np.zeros(4, int)), "classes"),
        ("LMNN", "components", lambda old, a: added_csr(a, [0, 1], 4), "components"),
        ("SBFIML", "anchors", lambda old, a: added_csr(a, [0, 10**9, 0], 4), "indptr"),
    ],
)
def test_what_would_fail_in_use_is_refused_on_loading(path, name, key, change, message):
    def edit(manifest, members):
        holder = holder_of(manifest["model"].get("stored"), key) or holder_of(manifest, key)
        holder[key] = change(holder[key], members)

    shutil.copy(FORMAT_2 / f"{name}.fastml", path)
    rewrite(path, edit)
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        fastml.load(path)


def test_an_edit_breaks_the_checksum_and_compression_is_refused(saved):
    rewrite(saved, lambda m, a: fitted(m).update(n_neighbors_=2), sign=False)
    with pytest.raises(ValueError, match="checksum"):
        fastml.load(saved)
    rewrite(saved, lambda m, a: None, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        fastml.load(saved)


def test_set_output_is_saved(iris, path):
    fastml.LMNN().set_output(transform="pandas").fit(*iris).save(path)
    assert isinstance(fastml.load(path).transform(iris[0]), pd.DataFrame)

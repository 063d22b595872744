"""A model's file in service: mapped, replaced, locked, and written by a process that is killed."""

import errno
import os
import struct
import sys
from multiprocessing import get_context

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml._cli.main import main
from fastml._model.storage import files
from fastml._numerics.search import prepared
from fastml._numerics.search.tree import Tree
from fastml._predict import rows

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's files and forks")


@pytest.fixture
def large(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_LARGE", 10_000)
    X = rng.normal(size=(6000, 4))
    model = fastml.MetricKNNClassifier(fastml.LMNN()).fit(X[:200], X[:200, 0] > 0)
    model.add(X[200:], X[200:, 0] > 0).save(tmp_path / "model")
    return X, model, tmp_path / "model"


def test_a_mapped_model_builds_nothing_and_answers_alike(large, monkeypatch):
    X, model, path = large
    expected = model.predict_proba(X + 0.1)
    monkeypatch.setattr(rows.RowBatch, "_new_ballots", once(rows.RowBatch._new_ballots))
    monkeypatch.setattr(Tree, "__init__", once(Tree.__init__))  # for the small batch
    assert_array_equal(fastml.load(path, mmap=True).predict_proba(X + 0.1), expected)


def once(function):
    calls = iter([function])
    return lambda *arguments: next(calls)(*arguments)


def test_another_releases_index_is_built_again_and_an_unsound_one_refused(large, monkeypatch):
    X, model, path = large
    loaded = fastml.load(path)
    loaded._batches_[1].search["tree"]["slots"][0] = 10**6
    loaded.save(path)
    with pytest.raises(ValueError, match="tree does not match"):
        fastml.load(path, mmap=True)
    monkeypatch.setattr(prepared, "_LAYOUT", "another")
    assert_array_equal(fastml.load(path).kneighbors(X)[1], model.kneighbors(X)[1])


def test_points_are_rounded_only_where_their_neighbours_stay(large, rng):
    X, model, _ = large
    assert model._batches_[1].points.dtype == np.float32
    tight = 1000 * X[:20].repeat(300, axis=0) + 1e-5 * rng.normal(size=X.shape)
    found = model.add(tight, np.ones(6000, bool)).kneighbors(tight, 1, False)
    assert_array_equal(found[:, 0], 6000 + np.arange(6000))


@posix_only
def test_a_mapped_file_can_be_replaced_and_its_damage_is_seen_at_once(large):
    X, model, path = large
    mapped, expected = fastml.load(path, mmap=True), model.kneighbors(X[:300])
    fastml.load(path, mmap=True).remove(range(100, 6000)).save(path)
    assert_allclose(mapped.kneighbors(X[:300]), expected)
    model.save(path)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    (damaged := path.with_name("damaged")).write_bytes(data)
    with pytest.raises(ValueError, match="checksum"):
        fastml.load(damaged, mmap=True)


def killed_in(call, command):
    """Run a command, and die without warning when it comes to this call."""
    setattr(os, call, lambda *_, **__: os.kill(os.getpid(), 9))
    main(command.split())


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("call", ["chmod", "fsync", "replace"])
@pytest.mark.parametrize(
    "command", ["fit t.csv --target y --id id", "add m new.csv", "add m t.csv", "remove m r3"]
)
def test_a_kill_during_a_write_loses_nothing_and_leaves_nothing(
    command, call, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(
        "id,x,y\n" + "".join(f"r{i},{i % 7}.5,{'ab'[i % 2]}\n" for i in range(12))
    )
    (tmp_path / "new.csv").write_text("id,x,y\nnew,3,a\n")
    assert main(["fit", "t.csv", "--target", "y", "--id", "id", "--output", "m"]) == 0
    saved = (tmp_path / "m").read_bytes()
    child = get_context("fork").Process(target=killed_in, args=(call, f"{command} --output m"))
    child.start()
    child.join()
    assert child.exitcode == -9
    assert (tmp_path / "m").read_bytes() == saved
    assert main(f"{command} --output m".split()) == 0
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m", "new.csv", "t.csv"]


def test_a_live_writers_partial_file_is_not_cleared(tmp_path):
    with files.replacing(tmp_path / "m") as slow:
        with files.replacing(tmp_path / "m") as quick:
            quick.write(b"first")
        slow.write(b"last")
    assert (tmp_path / "m").read_bytes() == b"last"


@posix_only
def test_an_access_list_stays(iris, tmp_path):
    model, path, nobody = fastml.Covariance().fit(iris[0]), tmp_path / "m", 2**32 - 1
    # The owner and one other user may read and write, and the file's group may not.
    entries = (1, 6, nobody), (2, 6, 4321), (4, 0, nobody), (16, 6, nobody), (32, 0, nobody)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    model.save(path)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no access lists")
    model.save(path)
    assert os.getxattr(path, "system.posix_acl_access") == acl


def test_long_names_have_locks_of_their_own(tmp_path):
    north, south = (tmp_path / ("region " * 10 + end) for end in ("north", "south"))
    with files.locked(north), files.locked(south, wait=False), pytest.raises(BlockingIOError):
        files.locked(north, wait=False).__enter__()


def test_a_file_system_without_locks_can_be_written(tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(files, "_lock", refuse)
    path, warning = tmp_path / "m", pytest.warns(UserWarning, match="without locks")
    with warning, files.locked(path), files.replacing(path) as stream:
        stream.write(b"whole")
    assert (tmp_path / "m").read_bytes() == b"whole"


def test_ties_among_categories_are_settled_as_in_a_graph(rng, tmp_path):
    import onnxruntime

    X = rng.integers(3, size=(500, 7)) * 0.1
    y = X.sum(axis=1) + 0.2 * rng.normal(size=500) > 0.7
    model = fastml.MetricKNNClassifier(fastml.LMNN(), 3, weights="uniform").fit(X[:200], y[:200])
    model.remove(range(0, 200, 9)).to_onnx(tmp_path / "m.onnx", float64=True)
    (chances,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], {"X": X})
    assert_allclose(chances, model.predict_proba(X), atol=1e-4)

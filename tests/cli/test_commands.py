import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastml
from fastml._cli.main import main
from fastml._cli.methods import NAMES


@pytest.fixture
def table(iris, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(iris[0], columns=list("abcd")).assign(
        kind=np.array(["=1+1", "007", "-1"])[iris[1]]
    )
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.fixture
def run(capsys, table):
    def run(command):
        try:
            status = main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def rows(text):
    return list(csv.reader(text.splitlines()))


def test_compare_takes_every_method(run):
    status, out, err = run(
        "compare t.csv --target kind --folds 2 --repeats 1 --json --plot c.png "
        f"--methods {' '.join(NAMES)}"
    )
    methods = json.loads(out)["methods"]
    assert (status, err) == (0, "")
    assert [method["name"] for method in methods] == ["euclidean", *NAMES]
    assert min(method["accuracy"] for method in methods) > 0.88
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


def test_sbfiml_beats_euclidean_on_the_bundled_data():
    command = [sys.executable, "-m", "fastml", "compare", "--neighbors", "1", "--methods", "sbfiml"]
    lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    accuracy = {line[0]: float(line[1].rstrip("%")) for line in lines[3:5]}
    assert accuracy["sbfiml"] > accuracy["euclidean"]


def test_predict_matches_columns_by_name_and_keeps_labels_as_text(run, table):
    assert run("fit t.csv --target kind --output m --neighbors 1")[0] == 0
    table[["d", "kind", "a", "c", "b"]].assign(kind="", note="text").to_csv(
        "new.csv", sep=";", index=False
    )
    status, out, err = run("predict m new.csv --neighbors 2")
    header, *found = rows(out)
    assert (status, err, header[:4]) == (
        0,
        "",
        ["prediction", "neighbor_1", "label_1", "distance_1"],
    )
    assert (
        [row[0] for row in found]
        == [row[2] for row in found]
        == list(table.kind.replace("=1+1", "'=1+1"))
    )
    assert [int(row[1]) for row in found] == list(range(1, 151))


def test_transform_is_the_librarys(run, table):
    run("fit t.csv --target kind --output m --method LMNN --set n_components=2 --set init=pca")
    assert run("transform m t.csv --output z.csv") == (0, "", "")
    expected = fastml.LMNN(n_components=2, init="pca", standardize=True).fit_transform(
        table[list("abcd")], table.kind
    )
    assert_allclose(pd.read_csv("z.csv"), expected, atol=1e-9)


def test_a_learner_saved_from_python(run, iris):
    fastml.NCA(2).fit(*iris).save("m")
    assert "--ignore" in run("transform m t.csv")[2]
    assert len(rows(run("transform m t.csv --ignore kind")[1])) == 151
    assert "fastml transform" in run("predict m t.csv")[2]
    np.savetxt("bare.csv", iris[0], delimiter=",")
    assert "header row" in run("transform m bare.csv")[2]


def test_progress_shows_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "fits" in run("compare t.csv --target kind --methods lmnn")[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "COMMAND"),
        ("compare t.csv", "--target"),
        ("compare --target kind", "need a TABLE"),
        ("compare t.csv --target knid", "'a', 'b', 'c', 'd', 'kind'"),
        ("compare t.csv --target kind --methods svm", "lmnn"),
        ("compare t.csv --target kind --folds 51", "--folds"),
        ("compare t.csv --target kind --plot c.txt", ".png"),
        ("compare missing.csv --target kind", "missing.csv"),
        ("fit t.csv --target kind --output t.csv", "overwrite an input"),
        ("fit t.csv --target kind --output nowhere/m", "folder that exists"),
        ("fit t.csv --target kind --output m --set margin=1", "--method"),
        ("fit t.csv --target kind --output m --method lmnn --set k=1", "n_neighbors"),
        ("fit t.csv --target kind --output m --method sbfiml --set margin=-1", "margin must be"),
        ("fit t.csv --target kind --output m --encoding klingon", "klingon"),
        ("predict t.csv t.csv", "not a fastml model"),
    ],
)
def test_an_error_is_one_line(run, command, message):
    status, out, err = run(command)
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["t.csv"]

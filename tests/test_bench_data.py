"""The command that prepares the papers' sets, with a folder in place of their public home."""

import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_wine

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif(not shutil.which("gzip"), reason="the command calls gzip")

FILES = {
    "breast-cancer-wisconsin/wpbc.data": b"119,R,31,5\n842,N,61,?\n843,N,116,2\n844,N,27,0\n",
    "musk/clean1.data.Z": gzip.compress(b"MUSK-1,1_1+1,42,-198,1.\nNON-MUSK-2,2_1+1,40,-7,0.\n"),
    "statlog/australian/australian.dat": b"1 22.08 1\n0 29.5 0\n",
    "pendigits/pendigits.tes": b" 88, 92, 1\n100,  0, 0\n",
    "letter-recognition/letter-recognition.data": b"A,1,2\n" * 16_000 + b"B,3,4\nA,5,6\n",
}
EXPECTED = {
    "wpbc": [[31, 5, 1], [61, 2, 0], [116, 2, 0], [27, 0, 0]],
    "musk": [[42, -198, 1], [40, -7, 0]],
    "australian": [[1, 22.08, 1], [0, 29.5, 0]],
    "pendigits-test": [[88, 92, 1], [100, 0, 0]],
    "letter-test": [[3, 4, 1], [5, 6, 0]],
    "wine": np.column_stack(load_wine(return_X_y=True)),
}


def prepare(folder, *names):
    command = [sys.executable, "-m", "bench.prepare", folder / "sets", "--uci", folder.as_uri()]
    return subprocess.run([*command, "--only", *names], cwd=ROOT, capture_output=True, text=True)


def test_each_layout_becomes_features_and_then_a_class(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(content)
    assert prepare(tmp_path, *EXPECTED).returncode == 0
    for name, rows in EXPECTED.items():
        written = np.loadtxt(tmp_path / "sets" / f"{name}.csv", delimiter=",", skiprows=1)
        np.testing.assert_array_equal(written, rows)


def test_a_set_that_is_there_is_kept_and_a_missing_source_is_named(tmp_path):
    (tmp_path / "sets").mkdir()
    (tmp_path / "sets" / "wine.csv").write_text("mine")
    result = prepare(tmp_path, "wine", "sonar")
    assert result.returncode == 1
    assert result.stderr.startswith("Could not get sonar")
    assert [path.read_text() for path in (tmp_path / "sets").iterdir()] == ["mine"]

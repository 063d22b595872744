import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import reference
from numpy.testing import assert_allclose

import fastml

OUTSIDE = """
# cython: language_level=3
from cython cimport floating
from fastml.capi cimport feasibility_ratio, fisher_distance, project_simplex

def run(floating[::1] a, floating[::1] b):
    cdef double ratio, distance
    with nogil:
        ratio = feasibility_ratio(&a[0], &b[0], a.shape[0])
        project_simplex(&a[0], a.shape[0], &a[0])
        project_simplex(&b[0], b.shape[0], &b[0])
        distance = fisher_distance(&a[0], &b[0], a.shape[0])
    return ratio, distance
"""
SETUP = """
import fastml, setuptools, Cython.Build
modules = Cython.Build.cythonize("outside.pyx", include_path=[fastml.get_include()])
setuptools.setup(ext_modules=modules, script_args=["build_ext", "--inplace"])
"""


def test_an_outside_extension_uses_the_cython_api(tmp_path, monkeypatch, rng):
    (tmp_path / "outside.pyx").write_text(OUTSIDE)
    quick = os.environ | {"CFLAGS": "-O0"}
    subprocess.run([sys.executable, "-c", SETUP], cwd=tmp_path, env=quick, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    import outside

    for dtype in (np.float32, np.float64):
        a, b = pair = rng.normal(scale=0.02, size=(2, 300)).astype(dtype)
        ratio, projected = (
            reference.feasibility_ratio(a, b),
            np.array([reference.project_simplex(v) for v in pair]),
        )
        assert_allclose(
            outside.run(a, b), [ratio, reference.fisher(projected, projected)[0, 1]], rtol=1e-4
        )
        assert_allclose(pair, projected, atol=1e-6)


def test_every_compiled_module_has_a_stub():
    package = Path(fastml.__file__).parent
    compiled = [path for path in package.rglob("*") if path.suffix in (".so", ".pyd")]
    assert len(compiled) > 10
    assert all(path.with_name(path.name.split(".")[0] + ".pyi").exists() for path in compiled)
    assert (package / "py.typed").exists()


def test_show_config_and_forcing_a_simd_level():
    def configuration(level):
        command = [sys.executable, "-c", "import fastml; fastml.show_config()"]
        return subprocess.run(
            command, env=os.environ | {"FASTML_SIMD": level}, capture_output=True, text=True
        )

    shown = configuration("baseline").stdout
    assert "SIMD:    baseline" in shown
    assert "OpenMP:  yes" in shown
    assert "FASTML_SIMD must be one of" in configuration("mmx").stderr


def test_every_public_name_loads():
    assert all(hasattr(fastml, name) for name in fastml.__all__)
    assert not hasattr(fastml, "FisherMixture")


def test_type_checkers_are_shown_every_public_name():
    source = Path(fastml.__file__).read_text()
    assert [name for name in fastml.__all__ if f"import {name} as {name}\n" not in source] == []

"""Run metric-learn's own tests against fastml.compat, and sort the failures by their cause.

    python -m bench.metric_learn_suite FOLDER

FOLDER is metric-learn 0.7.0's unpacked source distribution, of which only test/ is read. The tests
run twice, as written and without their assertions on messages. This file is also the pytest
plugin that puts fastml.compat in metric-learn's place.
"""

import abc
import argparse
import ast
import os
import re
import subprocess
import sys
import tempfile
import types
import warnings
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest

from bench.report import Table

ABOUT_A_MESSAGE = re.compile(r"msg|message|str\(\w+\.value\)|\.args\[0\]")
PRIVATE = re.compile(r"private helper|has no attribute '_|test_make_context")


def _private(*arguments: Any, **options: Any) -> None:
    pytest.fail("metric-learn's private helper")


def _module(name: str, **members: Any) -> None:
    def missing(member: str) -> Any:
        if member.startswith("__"):
            raise AttributeError(member)
        return _private

    module = sys.modules[f"metric_learn.{name}"] = types.ModuleType(name)
    vars(module).update(members, __getattr__=missing)


def pytest_configure() -> None:
    """Alias the package, and stand in for the private names that the tests import."""
    from sklearn import metrics
    from sklearn.utils import _testing, estimator_checks

    from fastml.compat import _tuples, base_metric, sdml

    for name, module in list(sys.modules.items()):
        if name.startswith("fastml.compat"):
            sys.modules[name.replace("fastml.compat", "metric_learn")] = module

    def prepare_inputs(self: Any, pairs: Any, y: Any, **options: Any) -> tuple[Any, Any]:
        self._set_preprocessor()
        return pairs, y

    # The threshold tests mix this into classes of their own, so it holds our methods.
    methods = {name: value for name, value in vars(_tuples.PairLearner).items() if name[0] != "_"}
    pairs_mixin = abc.ABCMeta("Mixin", (), methods | {"_prepare_inputs": prepare_inputs})
    pairs_mixin.register(_tuples.PairLearner)
    _module(
        "base_metric",
        MahalanobisMixin=base_metric.MahalanobisMixin,
        _PairsClassifierMixin=pairs_mixin,
        _TripletsClassifierMixin=_tuples.TripletLearner,
        _QuadrupletsClassifierMixin=_tuples.QuadrupletLearner,
    )
    _module("sdml", _BaseSDML=sdml._Solver)
    _module("_util", make_context=lambda estimator: "")
    _module(
        "sklearn_shims",
        SKLEARN_AT_LEAST_0_22=True,
        ignore_warnings=_testing.ignore_warnings,
        set_random_state=_testing.set_random_state,
        assert_allclose_dense_sparse=_testing.assert_allclose_dense_sparse,
        _get_args=_testing._get_args,
        is_public_parameter=estimator_checks._is_public_parameter,
        get_scorer=metrics.get_scorer,
    )
    warns = pytest.warns  # which took None before pytest 8

    def warns_or_records(kind: Any, **options: Any) -> Any:
        if kind is None:
            return warnings.catch_warnings(record=True, action="always")
        return warns(kind, **options)

    pytest.warns = warns_or_records


class WithoutMessages(ast.NodeTransformer):
    """Drops the assertions about a message's text. The exception's type is still checked."""

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return ast.Pass() if ABOUT_A_MESSAGE.search(ast.unparse(node.test)) else node


def run(tests: Path, *, with_messages: bool) -> dict[str, str]:
    """Each test's failure, or "" if it passed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test").mkdir()
        Path(folder, "test", "__init__.py").touch()
        for path in tests.glob("test_*.py"):
            tree = ast.parse(path.read_text())
            tree = tree if with_messages else WithoutMessages().visit(tree)
            Path(folder, "test", path.name).write_text(ast.unparse(tree))
        command = ["pytest", "-p", "bench.metric_learn_suite", "--tb=no", "--junitxml=results.xml"]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        subprocess.run(
            [sys.executable, "-m", *command], cwd=folder, env=environment, stdout=subprocess.DEVNULL
        )
        cases = ElementTree.parse(Path(folder, "results.xml")).iter("testcase")
    return {
        f"{case.get('classname')}.{case.get('name')}": "".join(
            child.get("message", "failed") for child in case
        )
        for case in cases
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    tests = parser.parse_args().folder / "test"
    written, lenient = (run(tests, with_messages=choice) for choice in (True, False))
    counts = Counter()
    for name, failure in lenient.items():
        if PRIVATE.search(name + failure):
            result = "Call a private helper"
        else:
            result = "Fail" if failure else "Differ in wording alone" if written[name] else "Pass"
        counts[result] += 1
        if result != "Pass":
            print(result, name, failure.partition("\n")[0][:100], sep="\t")
    print(Table(["Result", "Tests"], counts.most_common()).markdown())


if __name__ == "__main__":
    main()

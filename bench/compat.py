"""fastml.compat beside metric-learn and scikit-learn's NCA, judged in plain NumPy."""

import io
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax

from bench import data
from bench.measure import environment, isolated_fit, three_nn_accuracy
from bench.report import Table, duration, remembered
from fastml import compat

PATIENCE = 40  # seconds


class Case(NamedTuple):
    """A class's settings, the arguments of its fit, and its objective as a function of L."""

    settings: dict[str, Any]
    arguments: tuple[Any, ...]
    objective: Callable[[np.ndarray], float] | None = None


class AnyNumPy(pickle.Pickler):
    """Writes arrays as calls that NumPy 1 and 2 both have."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))


def isolated(
    name: str, case: Case, python: str = sys.executable, patience: float | None = None
) -> Any:
    """Seconds and L; or in words, why there are none."""
    with tempfile.TemporaryDirectory() as folder:
        job, result, written = Path(folder, "job"), Path(folder, "result.npz"), io.BytesIO()
        AnyNumPy(written).dump((name, case.settings, case.arguments))
        job.write_bytes(written.getvalue())
        command = [
            python,
            "-W",
            "ignore",
            Path(__file__).with_name("compat_worker.py"),
            job,
            result,
        ]
        try:
            ended = subprocess.run(command, timeout=patience, capture_output=True, text=True)
        except subprocess.TimeoutExpired:
            return f"over {patience} s"
        if ended.returncode:
            return ended.stderr.splitlines()[-1].partition(":")[0]
        found = dict(np.load(result))
    return {"seconds": float(found["seconds"]), "L": found["L"]}


def cases(X: np.ndarray, y: np.ndarray) -> dict[str, Case]:
    """What each of metric-learn's `_Supervised` classes would give its solver by default."""
    constraints, rng = compat.Constraints(y), np.random.RandomState(0)
    a, b, c, d = constraints.positive_negative_pairs(20 * len(set(y)) ** 2, True, rng)
    pairs, signs = compat.wrap_pairs(X, (a, b, c, d))
    triplets = constraints.generate_knntriplets(X, 3, 10)
    bounds = np.percentile(pdist(X), [5, 95])

    def squared(L: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.sum(((X[first] - X[second]) @ L.T) ** 2, axis=1)

    def divergence(L: np.ndarray) -> float:
        return np.sum(L**2) - np.linalg.slogdet(L.T @ L)[1] - X.shape[1]

    def itml(L: np.ndarray) -> float:
        near, far = squared(L, a, b) / bounds[0], squared(L, c, d) / bounds[1]
        ratios = np.append(near[near > 1], far[far < 1])
        return divergence(L) + np.sum(ratios - 1 - np.log(ratios))

    def mmc(L: np.ndarray) -> float:
        return squared(L, a, b).mean() / np.sqrt(squared(L, c, d)).mean() ** 2

    def lsml(L: np.ndarray) -> float:
        residuals = np.sqrt(squared(L, a, b)) - np.sqrt(squared(L, c, d))
        return divergence(L) + np.mean(residuals.clip(0) ** 2)

    def scml(L: np.ndarray) -> float:
        anchor, near, far = triplets.T
        excess = 1 + squared(L, anchor, near) - squared(L, anchor, far)
        return excess.clip(0).mean() + 1e-5 * np.sum(L**2)  # the bases have length 1

    def mlkr(L: np.ndarray) -> float:
        D = cdist(X @ L.T, X @ L.T, "sqeuclidean") + np.diag(np.full(len(X), np.inf))
        return np.sum((softmax(-D, axis=1) @ y - y) ** 2)

    seeded = {"random_state": 0}
    return {
        "ITML": Case({}, (pairs, signs, bounds), itml),
        "MMC": Case({"tol": 1e-6}, (pairs, signs), mmc),
        "SDML": Case({"balance_param": 1e-5}, (pairs, signs)),
        "LSML": Case({}, (X[np.column_stack([a, b, c, d])],), lsml),
        "SCML": Case({"preprocessor": X, **seeded}, (triplets,), scml),
        "SCML_Supervised": Case(seeded, (X, y), scml),
        "MLKR": Case(seeded, (X, y), mlkr),
        "LFDA": Case({}, (X, y)),
        "RCA": Case({}, (X, constraints.chunks(random_state=rng))),
        "Covariance": Case({}, (X,)),
    }


def measure(split: data.Split, name: str, case: Case, python: str) -> list[Any]:
    fits = [
        isolated(f"fastml.compat.{name}", case),
        isolated(f"metric_learn.{name}", case, python, PATIENCE),
    ]
    for fit in (fit for fit in fits if not isinstance(fit, str)):
        L = fit.pop("L")
        fit["accuracy"] = three_nn_accuracy(
            split.X @ L.T, split.y, split.X_test @ L.T, split.y_test
        )
        fit["objective"] = case.objective and case.objective(L)
    return fits


def _speedup(ours: Any, theirs: Any) -> str:
    if theirs == f"over {PATIENCE} s":
        return f"over {PATIENCE / ours['seconds']:.0f}x"
    return "" if isinstance(theirs, str) else f"{theirs['seconds'] / ours['seconds']:.1f}x"


def _judged(fit: Any) -> str:
    if isinstance(fit, str):
        return fit
    return (
        "" if fit["objective"] is None else f"{fit['objective']:.4g}, "
    ) + f"{fit['accuracy']:.1%}"


def metric_learn(folder: Path) -> Table:
    split, python, rows = data.standardized_split(folder, "vehicle"), environment("peers"), []
    for name, case in cases(split.X, split.y).items():
        ours, theirs = remembered(f"compat/{name}", measure, split, name, case, python)
        cost = duration(ours["seconds"]), _speedup(ours, theirs)
        rows.append([f"`{name}`", *cost, _judged(ours), _judged(theirs)])
    return Table(["Class", "Time", "Speed-up", "fastml", "metric-learn"], rows)


def nca(folder: Path) -> Table:
    split, rows = data.standardized_split(folder, "pendigits"), []
    split, settings = split._replace(X=split.X[:3000], y=split.y[:3000]), {"max_iter": 20, "tol": 0}
    for library in "sklearn.neighbors", "fastml.compat", "fastml":
        path = f"{library}.{'NCA' if library == 'fastml' else 'NeighborhoodComponentsAnalysis'}"
        fit = remembered(f"compat/{path}", isolated_fit, split, path, settings)
        cost = duration(fit["seconds"]), f"{fit['mebibytes']:.0f} MiB"
        rows.append([f"`{library}`", *cost, f"{fit['accuracy']:.1%}"])
    return Table(["Library", "Time", "Process", "Accuracy"], rows)

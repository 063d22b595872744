"""Large fits: time against an exact search, memory, threads, and the impostor budget."""

from pathlib import Path
from typing import Any

import faiss
import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from bench import data
from bench.measure import best_time, isolated_fit, lmnn_objective
from bench.report import duration, print_table, remembered

LEARNERS = {
    "LMNN()": ("LMNN", {}),
    "SBFIML()": ("SBFIML", {"random_state": 0}),
    "SBFIML(pull_weight=0.1)": ("SBFIML", {"random_state": 0, "pull_weight": 0.1}),
}


def measure_size(n: int) -> dict[str, Any]:
    split = data.synthetic(n)
    found: dict[str, Any] = {
        "faiss": best_time(lambda: faiss.knn(split.X, split.X, 13), 2),
        "euclidean": KNeighborsClassifier(3)
        .fit(split.X, split.y)
        .score(split.X_test, split.y_test),
    }
    for label, (name, settings) in LEARNERS.items():
        found[label] = [
            isolated_fit(split, f"fastml.{name}", settings | {"n_threads": k}) for k in (2, 1)
        ]
    return found


def measure_budget(budget: int) -> dict[str, float] | None:
    split = data.synthetic(30_000)
    return isolated_fit(
        split, "fastml.LMNN", {"max_impostors": budget}, judge=lmnn_objective(split, 1)
    )


def measure_nca(folder: Path) -> dict[str, Any]:
    found = {}
    for name in ("pendigits", "splice"):
        X, y = data.load(folder, name)
        X, order = (
            (X - X.mean(axis=0)) / X.std(axis=0),
            np.random.default_rng(0).permutation(len(y)),
        )
        split = data.Split(X[order[:3000]], X[order[3000:]], y[order[:3000]], y[order[3000:]])
        for path in (
            "sklearn.neighbors.NeighborhoodComponentsAnalysis",
            "fastml.compat.NeighborhoodComponentsAnalysis",
            "fastml.NCA",
        ):
            library = path.removesuffix(".NeighborhoodComponentsAnalysis")
            label = f"{name} 3000 x {X.shape[1]}|`{library}`"
            found[label] = isolated_fit(split, path, {"max_iter": 20, "tol": 0.0})
    letter = data.standardized_split(folder, "letter")
    return found | {
        "letter 16000 x 16, defaults|`fastml.NCA`": isolated_fit(letter, "fastml.NCA", {})
    }


def report(folder: Path) -> None:
    rows = []
    for n in (10_000, 100_000):
        found = remembered(f"speed/size-{n}", measure_size, n)
        for name in LEARNERS:
            two, one = found[name]
            rows.append(
                [
                    f"`{name}`, {n:,}", duration(two["seconds"]), f"{two['n_iter']:.0f}",
                    f"{two['seconds'] / found['faiss']:.2f} of {duration(found['faiss'])}",
                    f"{two['mebibytes']:.0f} MiB", f"{one['seconds'] / two['seconds']:.2f}x",
                    f"{two['accuracy']:.1%} ({found['euclidean']:.1%})",
                ]
            )  # fmt: skip
    header = ["Fit, rows", "Time", "Iterations", "faiss searches", "Process", "2 threads over 1"]
    print_table("Large fits", [*header, "Accuracy (Euclidean)"], rows)

    def cells(fit: dict[str, float]) -> list[str]:
        return [duration(fit["seconds"]), f"{fit['mebibytes']:.0f} MiB", f"{fit['accuracy']:.2%}"]

    budgets = {
        b: remembered(f"speed/budget-{b}", measure_budget, b) for b in (10**8, 4 * 10**6, 10**5)
    }
    print_table(
        "The cost of sampling impostors, on 30,000 such rows",
        ["`max_impostors`", "Time", "Process", "Accuracy", "Objective"],
        (
            [f"{budget:,}", *cells(fit), f"{fit['objective']:,.0f}"]
            for budget, fit in budgets.items()
        ),
    )
    print_table(
        "NCA",
        ["Rows", "Library", "Time", "Process", "Accuracy"],
        (
            [*label.split("|"), *cells(fit)]
            for label, fit in remembered("speed/nca", measure_nca, folder).items()
        ),
    )

"""NCA against scikit-learn's, for the same number of iterations."""

from pathlib import Path
from typing import Any

import numpy as np

from bench import data
from bench.measure import isolated_fit
from bench.report import duration, print_table, remembered

ITERATIONS = {"pendigits": 20, "splice": 20, "letter": 15}


def measure_nca(folder: Path) -> dict[str, Any]:
    found = {}
    for name, max_iter in ITERATIONS.items():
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
            found[label] = isolated_fit(split, path, {"max_iter": max_iter, "tol": 0.0})
    letter = data.standardized_split(folder, "letter")
    return found | {
        "letter 16000 x 16, defaults|`fastml.NCA`": isolated_fit(letter, "fastml.NCA", {})
    }


def report(folder: Path) -> None:
    print_table(
        "NCA",
        ["Rows", "Library", "Time", "Process", "Accuracy"],
        (
            [
                *label.split("|"),
                duration(fit["seconds"]),
                f"{fit['mebibytes']:.0f} MiB",
                f"{fit['accuracy']:.2%}",
            ]
            for label, fit in remembered("speed/nca", measure_nca, folder).items()
        ),
    )

"""Reproduce the papers' tables, and print those of docs/accuracy.md. A run resumes."""

import os
import warnings
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold

import fastml
from bench import data, protocols
from bench.report import print_table, remembered

# Wang, Sun, Sha, Marchand-Maillet and Kalousis (2014), in the order of our methods.
PAPER = {
    "wpbc": (79.6, 79.3, 78.8, 73.6, 76.5, 71.7, 79.7, 77.3),
    "wine": (98.0, 98.3, 97.4, 97.3, 96.1, 97.5, 98.1, 98.1),
    "sonar": (87.2, 87.1, 86.4, 84.8, 87.1, 86.1, 86.9, 88.1),
    "musk": (96.1, 95.5, 94.8, 95.8, 91.3, 90.9, 95.3, 94.9),
    "wdbc": (97.2, 97.9, 97.5, 96.4, 96.1, 96.8, 97.9, 97.3),
    "balance": (97.5, 96.6, 96.2, 90.2, 88.8, 91.8, 96.6, 97.7),
    "breast": (96.7, 96.4, 96.9, 95.8, 96.4, 95.1, 96.5, 96.9),
    "australian": (84.6, 80.5, 83.5, 81.2, 80.5, 80.2, 80.8, 85.7),
    "vehicle": (79.2, 75.7, 78.4, 79.6, 77.3, 81.3, 76.1, 78.0),
    "german": (69.40, 69.30, 69.10),
    "image": (98.05, 98.18, 97.79),
    "splice": (90.93, 90.55, 90.87),
    "isolet": (95.45, 95.19, 95.70),
    "pendigits": (98.08, 97.68, 97.77),
}
TABLE_2 = ("german", "image", "splice", "isolet", "pendigits")
EXTRAS = ("letter", "iris", "mnist5k", "olivetti32")
PARTS = ("table1", "table2", "fb", "defaults", "untuned")


def compare(
    folder: Path, name: str, models: dict[str, Any], folds: int, repeats: int, test: str
) -> dict[str, Any]:
    X, y = data.load(folder, name)
    cv: Any = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=0)
    if name in data.FIXED_SPLIT:
        cv = [np.split(np.arange(len(y)), [len(data.load(folder, f"{name}-train")[1])])]
    return fastml.compare(models, X, y, cv=cv, test=test, n_jobs=-1).to_dict()


def table(
    folder: Path,
    title: str,
    sets: dict[str, dict[str, Any]],
    folds: int = 10,
    repeats: int = 1,
    test: str = "auto",
    published: bool = False,
) -> None:
    """Print accuracies for each set's models and, if `published`, the paper's in brackets."""
    key = title.lower().replace(" ", "-")
    results = [
        remembered(f"tables/{key}/{name}", compare, folder, name, models, folds, repeats, test)[
            "methods"
        ]
        for name, models in sets.items()
    ]
    ours = np.array([[100 * method["score"] for method in result] for result in results])
    cells = np.char.mod("%.1f", np.vstack([ours, ours.mean(axis=0)]))
    footer = []
    if published:
        theirs = np.array([PAPER[name][: ours.shape[1]] for name in sets])
        cells = np.char.add(cells, np.char.mod(" (%.1f)", np.vstack([theirs, theirs.mean(axis=0)])))
        points = np.sum([[m["points"] for m in result] for result in results], axis=0)
        footer = [["Points", *points]] if len(points) > 1 else []
    rows = [[name, *row] for name, row in zip([*sets, "**Mean**"], cells, strict=True)]
    print_table(title, ["Set", *(method["name"] for method in results[0])], rows + footer)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    folder, small = options.datasets, data.TABLE_1
    warnings.simplefilter("ignore")  # of fits that reach max_iter, here and in the workers
    os.environ["PYTHONWARNINGS"] = "ignore"
    if "table1" in options.only:
        alone = dict.fromkeys(small, {"SBFIML": protocols.TABLE_1["SBFIML"]})  # noqa: RUF024
        table(folder, "SBFIML", alone, repeats=5, published=True)
        table(folder, "Table 1", dict.fromkeys(small, protocols.TABLE_1), test="t", published=True)
    if "table2" in options.only:
        table(
            folder,
            "Table 2",
            dict.fromkeys(TABLE_2, protocols.TABLE_2),
            test="mcnemar",
            published=True,
        )
    if "fb" in options.only:
        sets = {
            name: protocols.fb_lmnn_methods(name != "stripes")
            for name in ("stripes", "iris", *small)
        }
        table(folder, "FB-LMNN", sets)
    if "defaults" in options.only:
        table(folder, "Defaults", dict.fromkeys(small, protocols.DEFAULTS))
    if "untuned" in options.only:
        table(folder, "No tuning", dict.fromkeys(small, protocols.UNTUNED), repeats=3)
        table(folder, "Other sets", dict.fromkeys(TABLE_2 + EXTRAS, protocols.UNTUNED), folds=3)


if __name__ == "__main__":
    main()

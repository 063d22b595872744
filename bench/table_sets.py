"""The public tables and their folds."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

from bench import data

MIXED = (
    *("attrition", "bupa", "churn", "credit", "heart", "kr-vs-kp", "lending", "ljubljana"),
    *("magic", "mammographic", "penguins", "saheart", "tic-tac-toe", "votes"),
)
GROUPS = {
    "tables": sorted(MIXED + data.TABLE_1),
    "regression": ["ames", "concrete", "cpu", "diamonds", "houses", "pol"],
    "large": ["adult", "connect-4", "fars", "kddcup", "shuttle", "sleep"],
}
_MOST_ROWS_FOR_FOLDS = 5000


@cache
def load(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """A table as pandas reads it, and its last column."""
    for group in (".", *GROUPS):
        for path in (folder / group).glob(f"{name}.csv*"):
            table = pd.read_csv(path, keep_default_na=False, na_values=[""])
            return table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    raise FileNotFoundError(f"{folder} has no {name}.csv. See docs/benchmarks.md for the data.")


def is_regression(name: str) -> bool:
    return name in GROUPS["regression"]


def splits(name: str, y: np.ndarray) -> list[Any]:
    """Five folds, or for a big set one split that tests on a quarter, up to 20,000 rows."""
    if len(y) > _MOST_ROWS_FOR_FOLDS:
        rows = np.random.default_rng(0).permutation(len(y))
        n_test = min(len(y) // 4, 20_000)
        return [(rows[n_test:], rows[:n_test])]
    folds = model_selection.KFold if is_regression(name) else model_selection.StratifiedKFold
    return list(folds(5, shuffle=True, random_state=0).split(y, y))

"""Splink or dedupe on one list, in an environment of its own. bench.entities runs it.

Both get the same known matches. Splink is also told the true number of matches, and dedupe gets ten
random non-matches for each match, since it cannot learn without any.
"""

import pickle
import random
import sys
from pathlib import Path

import dedupe
import numpy as np
import pandas as pd
from records_splink import prepared, scored
from scipy import sparse


def by_splink(columns: dict, matches: list, things: np.ndarray) -> np.ndarray:
    """A row of labels for each of several thresholds: the components that its pairs join."""
    sizes, n, labels = np.bincount(things), len(things), []
    share = sizes @ (sizes - 1) / n / (n - 1)
    found = scored([prepared(columns, "a")], list(columns), matches, share, 0.5).to_numpy()
    for least in (0.5, 0.9, 0.99, 0.999, 0.9999):
        ends = found[found[:, 2] >= least, :2].astype(int)
        graph = sparse.coo_array((np.ones(len(ends)), ends.T), (n, n))
        labels.append(sparse.csgraph.connected_components(graph, directed=False)[1])
    return np.array(labels)


def text(cell: object) -> str | None:
    return None if pd.isna(cell) else str(cell).lower().strip() or None


def by_dedupe(columns: dict, matches: list, things: np.ndarray) -> np.ndarray:
    random.seed(0)
    rows = {
        at: {name: text(cell) for name, cell in row.items()}
        for at, row in pd.DataFrame(columns).to_dict("index").items()
    }
    model = dedupe.Dedupe([dedupe.variables.String(n, has_missing=True) for n in columns], 0)
    ends = np.random.default_rng(0).integers(len(rows), size=(10 * len(matches), 2))
    pairs = {"match": matches, "distinct": ends[things[ends[:, 0]] != things[ends[:, 1]]]}
    model.mark_pairs({kind: [(rows[i], rows[j]) for i, j in pairs[kind]] for kind in pairs})
    model.prepare_training(rows)
    model.train()
    labels = np.empty(len(rows), int)
    for label, (members, _) in enumerate(model.partition(rows)):
        labels[list(members)] = label
    return labels


if __name__ == "__main__":
    rival, task, result = sys.argv[1:]
    columns, matches, things = pickle.loads(Path(task).read_bytes())
    cluster = {"Splink": by_splink, "dedupe": by_dedupe}[rival]
    np.save(result, cluster(columns, matches, np.array(things)))

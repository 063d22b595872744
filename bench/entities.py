"""RecordMatcher on lists in which a thing has many rows, beside Splink and dedupe."""

import pickle
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from generated_records import pairwise_f1, some_matches

import fastml
from bench.measure import environment
from bench.report import ROOT, Table, remembered, remembered_rival

# Each list's column of true things, and then its ids.
LISTS = {
    "childcare_sites": ["True Id", "Id"],
    "patent_applicants": ["firm", "person_id"],
}
N_KNOWN, DRAWS = 50, 10


def our_f1(table: pd.DataFrame, things: np.ndarray, seed: int) -> float:
    known = fastml.Pairs(some_matches(things, N_KNOWN, seed), np.ones(N_KNOWN))
    return pairwise_f1(fastml.RecordMatcher().fit(table, None, known).cluster(table), things)


def rival_f1(rival: str, table: pd.DataFrame, things: np.ndarray, seed: int) -> float:
    columns = {f"column{at}": table[name].tolist() for at, name in enumerate(table)}
    with tempfile.TemporaryDirectory() as folder:
        task, result = Path(folder, "task"), Path(folder, "result.npy")
        known = some_matches(things, N_KNOWN, seed).tolist()
        task.write_bytes(pickle.dumps((columns, known, things.tolist())))
        script = ROOT / "bench" / "entities_rivals.py"
        subprocess.run([environment("rivals"), script, rival, task, result], check=True)
        return max(pairwise_f1(labels, things) for labels in np.atleast_2d(np.load(result)))


def scores(folder: Path, name: str, method: str) -> list[float]:
    table = pd.read_csv(next(folder.glob(f"entities/{name}.csv*")))
    task = table.drop(columns=LISTS[name]), pd.factorize(table[LISTS[name][0]])[0]
    if method == "fastml":
        return [remembered(f"entities/{name}-{s}", our_f1, *task, s) for s in range(DRAWS)]
    key = f"{method}-{name}-{N_KNOWN}"
    return [remembered_rival(f"{key}-{s}", rival_f1, method, *task, s) for s in range(DRAWS)]


def table(folder: Path) -> Table:
    methods, rows = ("Splink", "dedupe", "fastml"), []
    for name in LISTS:
        found = (scores(folder, name, method) for method in methods)
        rows.append([name, *(f"{np.median(each):.1f}, {min(each):.1f}" for each in found)])
    return Table(["List", *methods], rows)

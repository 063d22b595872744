"""RecordMatcher on lists in which a thing has many rows: accuracy, and time at scale."""

import argparse
import pickle
import resource
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastml
from bench.report import ROOT, duration, print_table, remembered_rival
from tests.generated_records import n_pairs, pairwise_f1, people, some_matches


def taught(table: pd.DataFrame, things: np.ndarray, n: int, seed: int) -> fastml.RecordMatcher:
    known = fastml.Pairs(some_matches(things, n, seed), np.ones(n))
    return fastml.RecordMatcher().fit(table, None, known)


def draw(table: pd.DataFrame, things: np.ndarray, n: int, seed: int) -> list[float]:
    """F1 of the clusters and of the pairs; precision and recall when asked for 95%, or NaN."""
    matcher, n_true = taught(table, things, n, seed), n_pairs(things)
    scores = [pairwise_f1(matcher.cluster(table), things)]
    for rate in ("f1", "precision", "recall"):
        with warnings.catch_warnings(record=True) as refusals:
            warnings.simplefilter("always")
            found = matcher.set_params(threshold=rate if rate == "f1" else (rate, 0.95)).match(
                table
            )
        whole = {"f1": (len(found) + n_true) / 2, "precision": len(found), "recall": n_true}[rate]
        n_right = np.count_nonzero(things[found.left] == things[found.right])
        scores.append(np.nan if refusals else 100 * n_right / max(whole, 1))
    return scores


def rival_f1(
    python: str, rival: str, table: pd.DataFrame, things: np.ndarray, n: int, seed: int
) -> float:
    columns = {f"column{at}": table[name].tolist() for at, name in enumerate(table)}
    with tempfile.TemporaryDirectory() as folder:
        task, result = Path(folder, "task"), Path(folder, "result.npy")
        known = some_matches(things, n, seed).tolist()
        task.write_bytes(pickle.dumps((columns, known, things.tolist())))
        subprocess.run([python, ROOT / "bench/entities_rivals.py", rival, task, result], check=True)
        return max(pairwise_f1(labels, things) for labels in np.atleast_2d(np.load(result)))


def print_list(options: argparse.Namespace) -> None:
    table = pd.read_csv(options.table)
    things = pd.factorize(table[options.truth])[0]
    table = table.drop(columns=[options.truth, *options.ignore])
    names = ["F1 of cluster", "F1 of match", "Precision, asked for 95", "Recall, asked for 95"]
    found = pd.DataFrame([draw(table, things, options.known, s) for s in range(options.draws)])
    for rival in ("Splink", "dedupe") if options.rivals else ():
        task, key = (options.rivals, rival, table, things, options.known), options.table.stem
        found[rival] = [
            remembered_rival(f"{rival}-{key}-{options.known}-{seed}", rival_f1, *task, seed)
            for seed in range(options.draws)
        ]
        names.append(f"F1 of {rival}'s clusters")
    rows = [
        [name, f"{each.median():.1f}", f"{each.min():.1f}", str(each.isna().sum())]
        for name, (_, each) in zip(names, found.items(), strict=True)
    ]
    print_table(options.table.name, ["Measure", "Median", "Worst", "Said to be out of reach"], rows)


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """The result, the seconds and the CPU seconds."""
    began, cpu = time.perf_counter(), time.process_time()
    return work(*arguments), time.perf_counter() - began, time.process_time() - cpu


def print_scale(options: argparse.Namespace) -> None:
    matcher, rows = taught(*people(5000, 500, 0), 100, 0), []
    for n in (options.rows // 10, options.rows):
        table, things = people(n, 500, 1)
        found, *seconds = timed(matcher.cluster, table)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        score = pairwise_f1(found, things)
        rows.append([f"{n:,}", *map(duration, seconds), f"{peak:,.0f} MiB", f"{score:.1f}"])
    print_table("cluster", ["Rows", "Time", "CPU time", "Peak memory", "F1"], rows)


def print_query(options: argparse.Namespace) -> None:
    matcher = taught(*people(5000, 3, 0), 100, 0).set_params(n_threads=1)
    table = people(options.rows + 30, 3, 1)[0]
    index, *building = timed(matcher.index, table[30:])
    each = np.median([timed(matcher.match, table[at : at + 1], index)[1:] for at in range(30)], 0)
    rows = [["index", *map(duration, building)], ["match one record", *map(duration, each)]]
    print_table(f"{options.rows:,} rows, on one thread", ["Call", "Time", "CPU time"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name, run in (("scale", print_scale), ("query", print_query)):
        command = commands.add_parser(name)
        command.add_argument("--rows", type=int, default=100_000)
        command.set_defaults(run=run)
    command = commands.add_parser("list")
    command.add_argument("table", type=Path)
    command.add_argument("--truth", required=True, help="the column that names each row's thing")
    command.add_argument("--ignore", nargs="+", default=[])
    command.add_argument("--known", type=int, default=50, help="matches in each draw")
    command.add_argument("--draws", type=int, default=10)
    command.add_argument("--rivals", metavar="PYTHON", help="of an environment with Splink, dedupe")
    command.set_defaults(run=print_list)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()

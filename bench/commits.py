"""Fit every estimator under two checkouts, and compare their models bit for bit, or their times.

Each checkout must be built in place, as `make demo` does: `python -m bench.commits OLD NEW`.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from bench.report import Table, duration, remembered_rival

WORKER = Path(__file__).with_name("commits_worker.py")


def start(checkout: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, WORKER],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def answer(worker: Any) -> Any:
    return json.loads(worker.stdout.readline())


def fit(worker: Any, case: str, n_threads: int) -> dict[str, Any]:
    print(json.dumps([case, n_threads]), file=worker.stdin, flush=True)
    return answer(worker)


def differences(workers: list[Any], commit: str, case: str, n_threads: int) -> list[str] | None:
    """The stored parts and outputs whose bits differ. The old commit's are remembered."""
    key = hashlib.sha256(WORKER.read_bytes() + f"{case}{n_threads}".encode()).hexdigest()[:16]
    old = remembered_rival(f"{commit}/{key}", fit, workers[0], case, n_threads)["hashes"]
    new = fit(workers[1], case, n_threads)["hashes"]
    names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return [case, str(n_threads), ", ".join(names)] if names else None


def times(workers: list[Any], case: str, n_threads: int, budget: float) -> list[str]:
    """The best of as many turns as fit in the budget, and at least three."""
    turns: list[list[float]] = []
    while len(turns) < 3 or sum(seconds + 0.03 for turn in turns for seconds in turn) < budget:
        turns.append([fit(worker, case, n_threads)["seconds"] for worker in workers])
    old, new = map(min, zip(*turns, strict=True))
    return [case, str(n_threads), duration(old), duration(new), f"{new / old:.2f}"]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=Path, nargs=2)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--time", type=float, help="time each case for so many seconds instead")
    options = parser.parse_args()
    with start(options.checkouts[0]) as old, start(options.checkouts[1]) as new:
        workers = [old, new]
        cases = [case for case in answer(old) if re.search(options.only, case)]
        answer(new)
        runs = [(case, n_threads) for case in cases for n_threads in options.threads]
        if options.time:
            rows = [times(workers, *run, options.time) for run in runs]
            print(Table(["Case", "Threads", "Old", "New", "New over old"], rows).markdown())
        else:
            head = ["git", "-C", options.checkouts[0], "rev-parse", "HEAD"]
            commit = subprocess.check_output(head, text=True).strip()
            rows = [row for run in runs if (row := differences(workers, commit, *run))]
            print(f"{len(rows)} of {len(runs)} fits differ")
            print(Table(["Case", "Threads", "What differs"], rows).markdown())


if __name__ == "__main__":
    main()

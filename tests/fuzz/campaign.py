"""What the fuzzers share: numbered cases under limits, and one report for each kind of failure."""

import argparse
import faulthandler
import resource
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np

MOST_SECONDS, MOST_BYTES = 20, 4 * 2**30


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def is_worded(error):
    """Whether a check chose to raise it, as against NumPy tripping over something."""
    if isinstance(error, np.linalg.LinAlgError) and "local metric" in str(error):
        return True  # raised in Cython, whose traceback has no source line
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_check = "/fastml/" in last.filename or last.filename.endswith("utils/validation.py")
    return isinstance(error, ValueError) and is_check and "raise " in last.line


def run(cases, description):
    """Call one of `cases` with a generator and a folder, until the time is up.

    A case returns a word for its outcome, or raises. A crash or a hang ends the process with a
    traceback, and leaves its input in the folder.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("what", choices=cases)
    parser.add_argument("--seconds", type=float, default=120, help="of processor time")
    parser.add_argument("--seed", type=int, default=0, help="the first case's number")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    faulthandler.enable()
    warnings.simplefilter("ignore")
    seed, outcomes, failures = options.seed, Counter(), set()
    with tempfile.TemporaryDirectory(prefix="fastml-fuzz-") as folder, redirect_stderr(StringIO()):
        while seed == options.seed or time.process_time() < options.seconds:
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True, file=sys.__stderr__)
            try:
                outcomes[cases[options.what](np.random.default_rng(seed), Path(folder))] += 1
            except Exception as error:
                outcomes["failed"] += 1
                frames = traceback.extract_tb(error.__traceback__)
                place = [frames[-1], *(f for f in frames if "/fastml/" in f.filename)][-1]
                if (where := f"{place.filename}:{place.lineno}") not in failures:
                    failures.add(where)
                    notes = "".join(getattr(error, "__notes__", []))
                    print(f"--seed {seed}: {error!r:.200} at {where} {notes:.300}", flush=True)
            seed += 1
    faulthandler.cancel_dump_traceback_later()
    print(dict(outcomes))
    raise SystemExit(bool(failures))

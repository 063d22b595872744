"""One fit from tuples in a process of its own, in fastml's environment or in the peers'.

Arguments: a pickle of (import path, settings, arguments of `fit`), and a file for the result.
"""

import pickle
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np


def main(job_path: str, result_path: str) -> None:
    name, settings, arguments = pickle.loads(Path(job_path).read_bytes())
    module, _, attribute = name.rpartition(".")
    kind, times = getattr(import_module(module), attribute), []
    while len(times) < 20 and sum(times) < 1:  # the best of a few, where that is cheap
        model, began = kind(**settings), time.perf_counter()
        model.fit(*arguments)
        times.append(time.perf_counter() - began)
    np.savez(result_path, seconds=min(times), L=model.components_)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""One fit in a process of its own, which measures its time and peak memory.

It runs in fastml's environment and in the peers', so it imports each only on demand.
Arguments: an .npz of the split, a file for the result, an import path, and JSON settings.
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np


class Mlpack:
    """mlpack's LMNN function, as an estimator."""

    def __init__(self) -> None:
        self.lmnn = import_module("mlpack").lmnn

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Its default optimizer is stochastic; L-BFGS is the one that converges."""
        self.L = self.lmnn(input_=X.copy(), labels=y.copy(), k=3, optimizer="lbfgs")["output"]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return X @ self.L  # the binding returns the map transposed


def peak_mebibytes() -> float:
    # Not getrusage, whose figure starts from the parent's size.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def main(data_path: str, result_path: str, name: str, settings: str) -> None:
    module, _, attribute = name.rpartition(".")
    kind: Any = Mlpack if name == "mlpack" else getattr(import_module(module), attribute)
    data = np.load(data_path)
    X, y, times, peaks = data["X"], data["y"], [], []
    while sum(times) < (4 if len(times) < 5 else 0.5):  # the best of a few, where that is cheap
        model = kind(**json.loads(settings))
        began = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - began)
        peaks.append(peak_mebibytes())
    if hasattr(model, "predict"):
        outputs = {"accuracy": np.mean(model.predict(data["X_test"]) == data["y_test"])}
    else:
        outputs = {"Z": model.transform(X), "Z_test": model.transform(data["X_test"])}
    np.savez(result_path, seconds=min(times), mebibytes=peaks[0], **outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])

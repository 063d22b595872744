"""One measurement for text_tables.py, in a process of its own."""

import json
import resource
import sys
import time
from typing import Any

import numpy as np
import pandas as pd

import fastml

TRAINING_SHARE, TEST_ROWS, LENGTH, VOCABULARY = 0.6, 2000, 200, 30_000


def make_model(method: str, of_classes: bool) -> Any:
    if method != "skrub":
        return fastml.MetricKNNClassifier() if of_classes else fastml.MetricKNNRegressor()
    from skrub import DatetimeEncoder, tabular_pipeline

    np.random.seed(0)  # noqa: NPY002  (its steps have no seeds of their own)
    calendar = DatetimeEncoder(add_weekday=True, add_day_of_year=True)
    pipeline = tabular_pipeline("classifier" if of_classes else "regressor")
    return pipeline.set_params(tablevectorizer__datetime=calendar)


def fitted(model: Any, X: pd.DataFrame, y: np.ndarray, n: int) -> dict[str, float]:
    """Fit the first n rows, and score the rest."""
    began = time.perf_counter()
    model.fit(X[:n], y[:n])
    seconds = time.perf_counter() - began
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": seconds,
        "mebibytes": kibibytes / 1024,
        "score": 100 * model.score(X[n:], y[n:]),
    }


def table(path: str, method: str) -> dict[str, float]:
    X = pd.read_csv(path)
    y = X.pop("target").to_numpy()
    of_classes = y.dtype.kind not in "iuf" or len(np.unique(y)) == 2
    return fitted(make_model(method, of_classes), X, y, int(TRAINING_SHARE * len(X)))


def sentences(n_rows: str) -> dict[str, float]:
    """Words as frequent as Zipf's law says. Their effects and a number give four classes."""
    rng, n = np.random.default_rng(0), int(n_rows)
    letters = [chr(code) for code in range(ord("a"), ord("z") + 1)]
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(2, 10, VOCABULARY)]
    shares = 1 / np.arange(1, VOCABULARY + 1)
    effects = rng.normal(size=VOCABULARY)
    drawn = rng.choice(VOCABULARY, (n + TEST_ROWS, 50), p=shares / shares.sum())
    texts = [" ".join([words[at] for at in row.tolist()])[:LENGTH] for row in drawn]
    X = pd.DataFrame({"text": texts, "x": rng.normal(size=len(texts))})
    sums = effects[drawn[:, :25]].sum(axis=1) / 5 + X["x"]
    del drawn, texts
    y = np.digitize(sums, np.quantile(sums, [0.25, 0.5, 0.75]))
    return fitted(fastml.MetricKNNClassifier(), X, y, n)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (table, sentences)}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))

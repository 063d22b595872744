"""The fits that `bench.commits` compares. It uses public names alone, so any checkout can run it.

It prints the cases' names. Then, for each line that names one, it prints the time of the fit and a
hash of each stored part and each output.
"""

import hashlib
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import datasets
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import TimeSeriesSplit

import fastml
from fastml import compat

ANCHOR = ("SBFIML", "Chi2LMNN", "SBMML", "KML")
FROM_CLASSES = (*ANCHOR, "LMNN", "FBLMNN", "NCA", "ContrastiveMetric", "GLML", "PLML", "LFDA")
FROM_TUPLES = ("ITML", "MMC", "SDML", "LSML", "SCML", "RCA")
OUTPUTS = ("transform", "pairwise_distances", "predict", "predict_proba", "kneighbors")

# X, y and the other arguments of `fit`.
Input = tuple[Any, Any, dict[str, Any]]


def classes(n: int, d: int, n_classes: int = 3, **options: Any) -> Input:
    options = {"n_informative": min(d, 6), "n_redundant": 0, "n_classes": n_classes} | options
    return *datasets.make_classification(n, d, random_state=0, **options), {}


def mixed(n: int = 400) -> Input:
    rng = np.random.default_rng(0)
    town, topic = rng.integers(60, size=n), rng.integers(3, size=n)
    words = np.array([f"word{number}" for number in range(90)]).reshape(3, 30)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D")
    X = pd.DataFrame(
        {
            "amount": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n)),
            "price": [f"${value:,.2f}" for value in 3000 * rng.random(n)],
            "colour": rng.choice(["red", "green", "blue"], n),
            "town": [f"town {number}" for number in town],
            "note": [" ".join(rng.choice(words[each], 7)) for each in topic],
            "day": day,
        }
    )
    y = topic + town % 2 + (day.dayofweek > 4) + (X["colour"] == "red") + rng.normal(0, 0.2, n)
    return X, y.to_numpy(), {}


def searches(n: int = 300) -> Input:
    rng = np.random.default_rng(0)
    documents, found = rng.normal(size=(500, 24)), rng.integers(200, size=n)
    queries = documents[found] @ (np.eye(24) + rng.normal(0, 0.3, (24, 24)))
    return queries + rng.normal(size=(n, 24)), found, {"documents": documents}


def records(n: int = 150) -> pd.DataFrame:
    """Each person twice, the second time with a typing error."""
    rng = np.random.default_rng(0)
    names = ["".join(rng.choice(list("abcdefghiklmnoprstu"), 12)) for _ in range(n)]
    people = pd.DataFrame({"name": names, "town": rng.choice(["Ayr", "Ely", "Rye"], n)})
    people["age"] = rng.integers(20, 80, n)
    return pd.concat([people, people.assign(name=[name[1:] for name in names])], ignore_index=True)


@cache
def inputs() -> dict[str, Input]:
    rng = np.random.default_rng(0)
    X, y = datasets.load_wine(return_X_y=True)
    digits, digit = datasets.load_digits(return_X_y=True)
    outlying, pairs = X.copy(), rng.integers(len(X), size=(600, 2))
    outlying[5] *= 1e4
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    triplets = rng.integers(len(X), size=(3000, 3))
    first, second, third = y[triplets].T
    triplets = triplets[(first == second) & (first != third) & (triplets[:, 0] != triplets[:, 1])]
    table, value, _ = mixed()
    copied, copied_y, _ = classes(100, 8, flip_y=0.2)
    copies = np.repeat(copied, 4, axis=0) + rng.normal(0, 0.05, (400, 8)), np.repeat(copied_y, 4)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    matches = fastml.Pairs(np.column_stack([np.arange(60), 150 + np.arange(60)]), np.ones(60, bool))
    return {
        "dense": (X, y, {}),
        "float32": (X.astype(np.float32), y, {}),
        "digits": (digits[:900], digit[:900], {}),
        "sparse": (sparse.csr_array(digits[:300]), digit[:300], {}),
        "words": (sparse.random(300, 3000, 0.01, "csr", random_state=0), digit[:300] % 3, {}),
        "wide": classes(60, 100),
        "noisy": classes(300, 10, flip_y=0.4),
        "outlier": (outlying, y, {}),
        "copies": (*copies, {}),
        "many": classes(7000, 6, 8, n_clusters_per_class=4, flip_y=0),
        "weighted": (X, y, {"sample_weight": rng.integers(4, size=len(X))}),
        "grouped": (*copies, {"groups": np.arange(400) // 4}),
        "pairs": (X, fastml.Pairs(pairs, y[pairs[:, 0]] == y[pairs[:, 1]]), {}),
        "triplets": (X, fastml.Triplets(triplets), {}),
        "values": (X[:, 1:], X[:, 0], {}),
        "two values": (X[:, 2:], X[:, :2], {}),
        "multilabel": (X[:, 3:], (scaled[:, :3] > 0).astype(int), {}),
        "mixed values": (table, value, {}),
        "mixed classes": (table, value.round().clip(1, 3).astype(int), {}),
        "histograms": (digits[:300], digit[:300], {}),
        "kernel": (np.exp(scaled @ scaled.T / 13), y, {}),
        "searches": searches(),
        "records": (records(), None, {"pairs": matches}),
    }


def cases() -> Iterator[tuple[str, dict[str, Any], tuple[str, ...]]]:
    """An estimator, its parameters, and the inputs that it is fitted to."""
    hard = "dense", "float32", "sparse", "wide", "noisy", "outlier", "copies"
    for name in (*FROM_CLASSES, *FROM_TUPLES, "Covariance"):
        yield name, {}, hard
        if "early_stopping" in signature(getattr(fastml, name)).parameters:
            yield name, {"early_stopping": True}, ("noisy",)
            yield name, {"early_stopping": False, "standardize": False}, ("noisy",)
            yield name, {"warm_start": True}, ("dense", "wide")
    for name in (*ANCHOR, "LMNN", "FBLMNN"):
        yield name, {"n_passes": 2, "n_components": 4}, ("weighted", "noisy")
    for name in ("SBFIML", "SBMML", "LMNN", "FBLMNN", "NCA"):
        yield name, {"max_queries": 500, "max_iter": 30}, ("digits",)
    for name in ("SBFIML", "SBMML"):
        for similarity in ("angular", "entropy"):
            yield name, {"similarity": similarity}, ("dense", "sparse")
        yield name, {"similarity": "histogram"}, ("histograms",)
        yield name, {"similarity": "precomputed"}, ("kernel",)
        yield name, {"solver": "subgradient", "anchors": "kmeans", "n_anchors": 30}, ("dense",)
    for name in ("LMNN", "FBLMNN", "NCA"):
        yield name, {"penalty": "auto"}, ("dense", "wide")
        yield name, {"n_components": 8}, ("words", "digits")
    yield "SBFIML", {}, ("digits", "many")
    yield "SBFIMLCV", {"margins": [0.01, 0.1]}, ("dense", "grouped", "outlier")
    yield "KML", {"rkhs_penalty": 0.1}, ("dense",)
    yield "LMNN", {}, ("triplets", "digits")
    yield "FBLMNN", {"n_impostors": 5}, ("dense",)
    yield "MLKR", {}, ("values",)
    yield "ContrastiveMetric", {}, ("pairs", "words")
    for name in FROM_TUPLES:
        yield name, {}, ("triplets" if name in ("SCML", "LSML") else "pairs",)
    yield "AutoMetric", {}, ("dense", "pairs", "words", "values", "mixed classes")
    yield "AutoMetric", {"generalize": "classes", "n_components": 8}, ("sparse",)
    more = "digits", "weighted", "grouped", "multilabel", "mixed classes"
    yield "MetricKNNClassifier", {}, (*hard, *more)
    yield "MetricKNNClassifier", {"learner": fastml.LMNN(), "n_neighbors": 3}, ("dense", "copies")
    yield "MetricKNNRegressor", {}, ("values", "two values", "mixed values")
    yield "MetricKNNRegressor", {"cv": TimeSeriesSplit(3)}, ("mixed values",)
    yield "PairClassifier", {}, ("pairs",)
    yield "SearchAdapter", {}, ("searches",)
    yield "SearchAdapter", {"reindex": True, "n_components": 12}, ("searches",)
    yield "RecordMatcher", {}, ("records",)
    for name in ("LMNN", "NCA", "LFDA", "ITML_Supervised", "LargeMarginNearestNeighbor"):
        yield f"compat.{name}", {}, ("dense",)


def digest(value: Any) -> str:
    """A hash of every bit of a value."""
    if isinstance(value, BaseEstimator):
        value = value.__getstate__()
    if isinstance(value, dict):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if sparse.issparse(value):
        value = [value.data, value.indices, value.indptr]
    if isinstance(value, list | tuple):
        text = " ".join(map(digest, value)).encode()
    elif isinstance(value, np.ndarray) and value.dtype.kind != "O":
        text = f"{value.dtype}{value.shape}".encode() + value.tobytes()
    else:
        text = repr(value.tolist() if isinstance(value, np.ndarray) else value).encode()
    return hashlib.sha256(text).hexdigest()


def results(model: Any, X: Any, y: Any) -> dict[str, Any]:
    """The model's fitted state and its outputs, by name."""
    state = model.__getstate__()
    found = state.get("attributes", {}) | state.get("stored", {})
    if isinstance(model, fastml.RecordMatcher):
        return found | {"match": [np.asarray(each) for each in model.match(X)]}
    if isinstance(model, fastml.PairClassifier):
        return found | {"predict_proba": model.predict_proba(X[y.indices])}
    return found | {name: getattr(model, name)(X[:20]) for name in OUTPUTS if hasattr(model, name)}


def run(name: str, parameters: dict[str, Any], data: str, n_threads: int) -> dict[str, Any]:
    kind = getattr(compat if name.startswith("compat.") else fastml, name.rpartition(".")[2])
    usual = {"random_state": 0, "n_threads": n_threads}
    usual = {key: value for key, value in usual.items() if key in signature(kind).parameters}
    model, (X, y, others) = clone(kind(**parameters, **usual)), inputs()[data]
    began = time.perf_counter()
    for _ in range(2 if parameters.get("warm_start") else 1):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.fit(X, y, **others)
    seconds = time.perf_counter() - began
    found = results(model, X, y) | {"warnings": [str(each.message) for each in caught]}
    time.sleep(0.03 * (n_threads > 1))  # until its threads stop spinning
    return {"seconds": seconds, "hashes": {key: digest(value) for key, value in found.items()}}


def main() -> None:
    warnings.simplefilter("ignore")
    fits: dict[str, Callable[[int], Any]] = {
        f"{name}({', '.join(f'{k}={v!r:.16}' for k, v in parameters.items())}) on {data}": partial(
            run, name, parameters, data
        )
        for name, parameters, sets in cases()
        for data in sets
    }
    print(json.dumps(list(fits)), flush=True)
    for case, n_threads in map(json.loads, sys.stdin):
        print(json.dumps(fits[case](n_threads)), flush=True)


if __name__ == "__main__":
    main()

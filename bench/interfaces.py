"""A time for each call that users make, on few rows and on many.

Each job is a generator of labelled calls for n rows. What it does between them is not timed.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from generated_records import two_tables
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import fastml
from bench import data
from bench.measure import timed
from bench.report import Table, duration, remembered
from fastml import compat, kernels
from fastml._registry import METHODS

Calls = Iterator[tuple[str, Callable[[], Any]]]
SIZES = (1000, 100_000)


def mixed_table(n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The generated rows, of which three columns have become a category, a date and an amount."""
    X, _, y, _ = data.synthetic(n)
    table = pd.DataFrame(X).add_prefix("x")
    table["x0"] = np.array(list("abcde"))[np.digitize(X[:, 0], [-2, -0.5, 0.5, 2])]
    table["x1"] = pd.Timestamp("2024-01-01") + pd.to_timedelta((30 * X[:, 1]).round(), "D")
    table["x2"] = [f"${amount:,.2f}" for amount in 2000 + 50 * X[:, 2]]
    return table, y


def records(n: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Two tables of n people in all, and a hundred of their matches."""
    left, right, matches = two_tables("people", n // 2, n // 2, n // 4, 0)
    return left, right, matches[:100]


def fits(n: int, name: str) -> Calls:
    X, _, y, _ = data.synthetic(n)
    yield f"`{name}`", partial(getattr(fastml, name)().fit, X, y)


def fitted_learner(n: int) -> Calls:
    X, _, y, _ = data.synthetic(n)
    linear, anchored = (kind().fit(X[:1000], y[:1000]) for kind in (fastml.LMNN, fastml.SBFIML))
    yield "`LMNN.transform`", partial(linear.transform, X)
    yield "`SBFIML.transform`", partial(anchored.transform, X)
    yield (
        "`SBFIML.pairwise_distances`, to 1000 rows",
        partial(anchored.pairwise_distances, X, X[:1000]),
    )
    yield "`SBFIML.paired_distances`", partial(anchored.paired_distances, X, X[::-1])
    yield "`SBFIML.metric_tensor`, of a tenth", partial(anchored.metric_tensor, X[: n // 10])
    yield "`NCA.partial_fit`", lambda: fastml.NCA().partial_fit(X, y)
    yield (
        "`retrieval_scores`, 100 queries",
        partial(fastml.retrieval_scores, X, y, X[:100], y[:100]),
    )
    voters = {"k-NN": KNeighborsClassifier(), "LMNN": fastml.MetricKNNClassifier(fastml.LMNN())}
    yield (
        "`compare`, k-NN and LMNN, three folds",
        partial(fastml.compare, voters, X, y, cv=3, n_repeats=1),
    )
    matplotlib.use("Agg")
    yield "`plot.embedding`", partial(fastml.plot.embedding, linear, X, y)


def backend(n: int) -> Calls:
    X, queries, y, _ = data.synthetic(n)
    index, P = compat.NearestNeighbors(n_neighbors=10), normalize(np.abs(X), "l1")
    yield "`compat.NearestNeighbors.fit`", partial(index.fit, X)
    yield "`kneighbors`, 1000 queries", partial(index.kneighbors, queries[:1000])
    radius = np.median(index.kneighbors(queries[:100])[0][:, -1])
    yield (
        "`radius_neighbors`, 1000 queries",
        partial(index.radius_neighbors, queries[:1000], radius),
    )
    yield "`compat.LMNN.fit`", partial(compat.LMNN().fit, X, y)
    yield "`kernels.project_simplex`", partial(kernels.project_simplex, X)
    for distances in kernels.fisher_distances, kernels.chi2_distances:
        yield f"`{distances.__name__}`, to 1000 rows", partial(distances, P, P[:1000])
    yield "`class_neighbors`", partial(kernels.class_neighbors, X, y, 3, 10)
    triplets, L = kernels.class_neighbors(X, y, 3, 10), np.eye(32, dtype=np.float32)
    loss = partial(kernels.triplet_loss_grad, distance="sqeuclidean", margin=1.0)
    yield "`triplet_loss_grad`", partial(loss, L, X, *triplets)
    yield "`feasibility_weights`", partial(kernels.feasibility_weights, X, *triplets)


def classifier(n: int) -> Calls:
    (table, y), model = mixed_table(n), fastml.MetricKNNClassifier()
    row, batch = table.iloc[0].to_dict(), table[:1000]
    yield "`MetricKNNClassifier.fit`", partial(model.fit, table, y)
    yield "`predict`, one dict", partial(model.predict, row)
    for method in model.predict_proba, model.kneighbors, model.novelty, model.learner_.transform:
        yield f"`{method.__name__}`, 1000 rows", partial(method, batch)
    yield "`kneighbors`, one dict, `where` half", partial(model.kneighbors, row, where=y < 5)
    yield "`explain`, ten pairs", partial(model.explain, table[:10], table[10:20])
    yield "`add`, then `remove`, one row", lambda: model.add(row, y[0], ids=n).remove(n)
    yield "`save`", partial(model.save, "model.fastml")
    yield "`load`", partial(fastml.load, "model.fastml")
    yield "`load(mmap=True)`", partial(fastml.load, "model.fastml", mmap=True)
    yield "`to_onnx`", partial(model.to_onnx, "model.onnx")


def regressor(n: int) -> Calls:
    (table, y), model = mixed_table(n), fastml.MetricKNNRegressor()
    yield "`MetricKNNRegressor.fit`", partial(model.fit, table, table["x3"] * table["x4"] + y)
    yield "`predict_interval`, 1000 rows", partial(model.predict_interval, table[:1000])


def adapter(n: int) -> Calls:
    """A query is its document plus noise, which is strong in every sixteenth direction."""
    rng, model = np.random.default_rng(0), fastml.SearchAdapter()
    documents = normalize(rng.standard_normal((n, 384), np.float32))
    wanted, spreads = rng.integers(n, size=n // 5), np.where(np.arange(384) % 16, 0.1, 0.8)
    queries = normalize(rng.normal(documents[wanted], spreads)).astype(np.float32)
    yield (
        "`SearchAdapter.fit`, a query for every fifth",
        partial(model.fit, queries, wanted, documents=documents),
    )
    yield "`transform`, one query", partial(model.transform, queries[:1])
    yield (
        "`ranking_scores`, 200 queries",
        partial(fastml.ranking_scores, queries[:200], documents, wanted[:200]),
    )


def pair_classifier(n: int) -> Calls:
    (X, _, y, _), model = data.synthetic(n), fastml.PairClassifier()
    ends = np.random.default_rng(0).integers(n, size=(n, 2))
    pairs = fastml.Pairs(ends, y[ends[:, 0]] == y[ends[:, 1]])
    yield "`PairClassifier.fit`, a pair for each row", partial(model.fit, X, pairs)
    yield "`predict`, those pairs", partial(model.predict, X, ends)


def matcher(n: int) -> Calls:
    (left, right, matches), model = records(n), fastml.RecordMatcher()
    yield (
        "`RecordMatcher.fit`",
        partial(model.fit, left, right, fastml.Pairs(matches, np.ones(100))),
    )
    yield "`match`", partial(model.match, left, right)
    yield "`cluster`", partial(model.cluster, pd.concat([left, right]))
    yield "`index`, of one table", partial(model.index, right)
    yield "`match`, one record", partial(model.match, left[:1], model.index(right))


def command_line(n: int) -> Calls:
    (table, y), (left, right, matches) = mixed_table(n), records(n)
    table.assign(y=y).to_csv("table.csv", index=False)
    left.to_csv("left.csv", index=False)
    right.to_csv("right.csv", index=False)
    pd.DataFrame(matches + 1, columns=["left", "right"]).to_csv("known.csv", index=False)
    for command in (
        "compare table.csv --target y --folds 2 --repeats 1",
        "fit table.csv --target y --output model",
        "predict model table.csv",
        "transform model table.csv",
        "add model table.csv --output larger",
        "remove model 1 --output smaller",
        "match left.csv right.csv --pairs known.csv",
    ):
        words = [sys.executable, "-m", "fastml", *command.split()]
        yield (
            f"`fastml {words[3]}`",
            partial(subprocess.run, words, check=True, capture_output=True),
        )


def measure(job: Callable[[int], Calls], n: int) -> dict[str, float]:
    with TemporaryDirectory() as folder, chdir(folder):
        return {label: timed(call)[0] for label, call in job(n)}


def times(heading: str, jobs: dict[str, Callable[[int], Calls]]) -> Table:
    rows = []
    for name, job in jobs.items():
        found = [remembered(f"interfaces/{name}-{n}", measure, job, n) for n in SIZES]
        rows += [[label, *(duration(each[label]) for each in found)] for label in found[0]]
    return Table([heading, *(f"{n:,} rows" for n in SIZES)], rows)


def learners(folder: Path) -> Table:
    return times("Fit", {name: partial(fits, name=name) for name in [*METHODS, "AutoMetric"]})


def calls(folder: Path) -> Table:
    jobs = fitted_learner, backend, classifier, regressor, adapter, pair_classifier, matcher
    return times("Call", {job.__name__: job for job in (*jobs, command_line)})

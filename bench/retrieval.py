"""Print the tables of docs/retrieval.md."""

import json
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastml
from bench import retrieval_large, retrieval_rivals
from bench.measure import best_time
from bench.report import ROOT, duration, print_table, remembered, remembered_rival
from bench.retrieval_sets import MINILM, SETS, Search, load

PARTS = ("accuracy", "few", "pairs", "speed")
ON_REQUEST = ("large", "large-reindex", "rivals")
ADAPTERS = {
    "`SearchAdapter()`": {},
    "`reindex=True`": {"reindex": True},
    "`64, reindex=True`": {"n_components": 64, "reindex": True},
}
FEW, DRAWS = 50, 5


def fitted(search: Search, **settings: Any) -> fastml.SearchAdapter:
    adapter = fastml.SearchAdapter(**settings)
    return adapter.fit(search.queries, search.grades, documents=search.documents)


def gain(search: Search, adapter: fastml.SearchAdapter) -> float:
    return search.gain(adapter.transform(search.new_queries), adapter.documents_)


def in_int8(X: np.ndarray) -> np.ndarray:
    return np.round(X * (127 / np.abs(X).max())).astype(np.int8)


def in_bits(X: np.ndarray) -> np.ndarray:
    """Signs, whose inner product ranks as their Hamming distance does."""
    return np.where(X > 0, 1, -1).astype(np.int8)


def quantized(search: Search, name: str, Q: np.ndarray, D: np.ndarray) -> dict[str, float]:
    forms = {"float32": np.asarray, "int8": in_int8, "binary": in_bits}
    found = {f"{name}/{form}": search.ndcg(make(Q), make(D)) for form, make in forms.items()}
    return found | {f"{name}/binary documents, float32 queries": search.ndcg(Q, in_bits(D))}


def measure_accuracy(search: Search) -> dict[str, float]:
    unseen = search.unseen()
    found = quantized(search, "Cosine", search.new_queries, search.documents)
    found["Such queries"] = len(unseen.new_queries)
    for name, settings in ADAPTERS.items():
        adapter = fitted(search, **settings)
        found |= {name: gain(search, adapter), f"unseen/{name}": gain(unseen, adapter)}
        found |= quantized(search, name, adapter.transform(search.new_queries), adapter.documents_)
    return found


def measure_few(search: Search) -> dict[str, float]:
    found = {}
    for name, settings in list(ADAPTERS.items())[:2]:
        draws = [gain(search, fitted(search.with_few(FEW, s), **settings)) for s in range(DRAWS)]
        found |= {f"{name}: mean": np.mean(draws), f"{name}: worst": min(draws)}
    return found


def measure_pairs(search: Search) -> dict[str, float]:
    found, cosine = {}, search.ndcg(search.new_queries, search.documents)
    for title, known in (("", search), (f", {FEW} queries", search.with_few(FEW, 0))):
        asking, wanted = known.grades.nonzero()
        ends = np.column_stack([asking, len(known.queries) + wanted])
        X, pairs = np.vstack([known.queries, search.documents]), fastml.Pairs(ends, asking >= 0)
        for metric in (fastml.AutoMetric(), fastml.ContrastiveMetric()):
            Q, D = map(metric.fit(X, pairs).transform, (search.new_queries, search.documents))
            by_distance = np.c_[Q, np.ones(len(Q))], np.c_[D, -(D * D).sum(axis=1) / 2]
            found[f"`{type(metric).__name__}`{title}"] = search.ndcg(*by_distance) - cosine
    return found


def measure_speed(search: Search) -> dict[str, float]:
    fits = {name: partial(fitted, search, **settings) for name, settings in ADAPTERS.items()}
    return {name: best_time(fit, 2) for name, fit in fits.items()}


def measure_rivals(search: Search) -> dict[str, float]:
    return {
        "LlamaIndex's linear adapter": retrieval_rivals.llama_index(search),
        "NUDGE-N": retrieval_rivals.nudge(search, "NUDGEN"),
        "NUDGE-M": retrieval_rivals.nudge(search, "NUDGEM"),
        "pytrec_eval": retrieval_rivals.trec_difference(search),
    }


def on_every_set(
    folder: Path,
    measure: Callable[[Search], dict[str, float]],
    keep: Callable[..., Any] = remembered,
) -> dict[str, dict[str, float]]:
    """For each figure, its value on each set and their mean over those of MiniLM."""
    runs = {
        name: keep(f"retrieval/{measure.__name__}-{name}", measure, load(folder, name))
        for name in SETS
    }
    return {
        figure: {name: runs[name][figure] for name in MINILM}
        | {"Mean": np.mean([runs[name][figure] for name in MINILM])}
        | {name: runs[name][figure] for name in SETS[len(MINILM) :]}
        for figure in runs[SETS[0]]
    }


def show(title: str, figures: dict[str, dict[str, float]], form: str = ".1f") -> None:
    rows = [[name, *(f"{v:z{form}}" for v in row.values())] for name, row in figures.items()]
    print_table(title, ["", *next(iter(figures.values()))], rows)


def report_accuracy(folder: Path) -> None:
    found = on_every_set(folder, measure_accuracy)
    show("nDCG@10 of the cosine", {"Cosine": found["Cosine/float32"]})
    show("The gain over it", {name: found[name] for name in ADAPTERS})
    unseen = {name: found[f"unseen/{name}"] for name in list(ADAPTERS)[:2]}
    show("On documents that no training query names", unseen)
    show("The number of such queries", {"Queries": found["Such queries"]}, ".0f")
    forms = [figure.split("/")[1] for figure in found if figure.startswith("Cosine/")]
    rows = [
        [name, *(f"{found[f'{name}/{form}']['Mean']:.1f}" for form in forms)]
        for name in ("Cosine", *ADAPTERS)
    ]
    print_table("Mean nDCG@10 of smaller vectors", ["", *forms], rows)


def measure_large(n_documents: int, reindex: bool) -> dict[str, float]:
    path = retrieval_large.corpus_file(n_documents)
    command = [sys.executable, "-m", "bench.retrieval_large", str(path), str(reindex)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def report_large(n_documents: int, reindex: bool) -> None:
    found = remembered(
        f"retrieval/large-{n_documents}-{reindex}", measure_large, n_documents, reindex
    )
    row = [
        list(ADAPTERS)[reindex],
        *map(duration, (found["seconds"], found["cpu"])),
        f"{found['gibibytes']:.2f} GiB",
        f"{100 * found['before']:.1f} to {100 * found['after']:.1f}",
    ]
    header = ["", "Time", "Processor time", "Memory beyond the file", "nDCG@10"]
    print_table(f"{n_documents:,} documents", header, [row])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS + ON_REQUEST, default=PARTS)
    parser.add_argument("--documents", type=int, default=1_000_000, help="of the large corpus")
    options = parser.parse_args()
    folder, parts = options.datasets, options.only
    if "accuracy" in parts:
        report_accuracy(folder)
    if "few" in parts:
        show(f"The gain from {FEW} queries, in {DRAWS} draws", on_every_set(folder, measure_few))
    if "pairs" in parts:
        show("The gain from Pairs", on_every_set(folder, measure_pairs))
    if "speed" in parts:
        show("Seconds to fit", on_every_set(folder, measure_speed))
    for part in sorted({"large", "large-reindex"} & set(parts)):
        report_large(options.documents, part == "large-reindex")
    if "rivals" in parts:
        found = on_every_set(folder, measure_rivals, remembered_rival)
        difference = max(found.pop("pytrec_eval").values())
        show("The rivals' gain", found)
        print(f"\nranking_scores differs from pytrec_eval by at most {difference:.1g}.")


if __name__ == "__main__":
    main()

"""The tables of docs/records.md. A run that is stopped resumes where it was."""

import argparse
import multiprocessing
import pickle
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.neighbors import NearestNeighbors

import fastml
from bench.records_data import DEVELOPED, SET_ASIDE, Labelled, load
from bench.report import ROOT, duration, print_table, remembered, remembered_rival
from fastml._numerics.groups import linked_groups
from fastml._tasks.thresholds import Thresholds
from tests.generated_records import Generated, one_table, two_tables

ENDS = ["left", "right"]
RIVAL_SETS = ("abt-buy", "amazon-google", "fodors-zagats", "dblp-acm", "itunes-amazon")
N_KNOWN = 100


def halves(data: Labelled) -> tuple[Labelled, Labelled]:
    """The standard split: both parts have the whole tables."""
    train, test = (data.pairs[data.pairs.split == part] for part in ("train", "test"))
    return data._replace(pairs=train), data._replace(pairs=test)


def by_record(data: Labelled, share: float) -> tuple[Labelled, Labelled]:
    """Two parts with no row in common. Rows that matches join stay together."""
    n = len(data.left)
    ends = data.pairs[ENDS].to_numpy() + np.array([0, n])
    things = linked_groups(ends[data.pairs.match == 1], n + len(data.right))
    is_first = np.random.default_rng(0).random(things.max() + 1)[things] < share
    parts = []
    for rows in (is_first, ~is_first):
        places, inside = np.append(rows[:n].cumsum(), rows[n:].cumsum()) - 1, rows[ends].all(axis=1)
        pairs = data.pairs[inside].assign(
            left=places[ends[inside, 0]], right=places[ends[inside, 1]]
        )
        parts.append(Labelled(data.left[rows[:n]], data.right[rows[n:]], pairs))
    return parts[0], parts[1]


def fitted(train: Labelled) -> fastml.RecordMatcher:
    known = fastml.Pairs(train.pairs[ENDS], train.pairs.match)
    return fastml.RecordMatcher().fit(train.left, train.right, known)


def f1(matcher: fastml.RecordMatcher, test: Labelled) -> float:
    return 100 * f1_score(test.pairs.match, matcher.predict(*test[:2], test.pairs[ENDS]))


def cut_f1(train: Labelled, test: Labelled, distances: Callable[[Labelled], np.ndarray]) -> float:
    """A rival's F1, at the threshold that is best on the training pairs."""
    cut = Thresholds(distances(train), train.pairs.match.to_numpy() == 1).best_f()
    return 100 * f1_score(test.pairs.match, distances(test) <= cut)


def tfidf_f1(train: Labelled, test: Labelled) -> float:
    """The cosine of the whole rows' 3-grams."""

    def texts(table: pd.DataFrame) -> list[str]:
        return [" ".join(str(cell) for cell in row if cell == cell) for row in table.to_numpy()]

    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), sublinear_tf=True)
    grams.fit(texts(train.left) + texts(train.right))

    def distances(part: Labelled) -> np.ndarray:
        A, B = (grams.transform(texts(getattr(part, s)))[part.pairs[s].to_numpy()] for s in ENDS)
        return 1 - np.ravel(A.multiply(B).sum(axis=1))

    return cut_f1(train, test, distances)


def among_five(matcher: fastml.RecordMatcher, test: Labelled) -> float:
    """The share of the matches whose right row is among the left's nearest, by scikit-learn."""
    matches = test.pairs[test.pairs.match == 1]
    A, B = (matcher.learner_.transform(table) for table in test[:2])
    used = np.union1d(A.indices, B.indices)
    index = NearestNeighbors(n_neighbors=5).fit(B[:, used])
    found = index.kneighbors(A[matches.left.to_numpy()][:, used], return_distance=False)
    return 100 * (found == matches.right.to_numpy()[:, None]).any(axis=1).mean()


def accuracy(data: Labelled) -> dict[str, float]:
    train, test = halves(data)
    matcher = fitted(train)
    few = [train._replace(pairs=train.pairs.sample(300, random_state=seed)) for seed in range(3)]
    splits = [parts := by_record(data, 0.5), parts[::-1]]
    return {
        "All training pairs": f1(matcher, test),
        "All training pairs, TF-IDF": tfidf_f1(train, test),
        "Their matches alone": f1(
            fitted(train._replace(pairs=train.pairs.query("match == 1"))), test
        ),
        "300 pairs": np.mean([f1(fitted(part), test) for part in few]),
        "300 pairs, TF-IDF": np.mean([tfidf_f1(part, test) for part in few]),
        "Split by record": np.mean([f1(fitted(a), b) for a, b in splits]),
        "Split by record, TF-IDF": np.mean([tfidf_f1(a, b) for a, b in splits]),
        "Matches among the nearest five": among_five(matcher, test),
    }


def searched(found: pd.DataFrame, matches: np.ndarray) -> dict[str, float]:
    """What a search's result holds, and what its probabilities said that it would."""
    n_right = int(pd.MultiIndex.from_frame(found[ENDS]).isin(list(map(tuple, matches))).sum())
    return {
        "found": len(found),
        "right": n_right,
        "expected": float(found.probability.sum()),
        "recall": 100 * n_right / max(len(matches), 1),
        "f1": 200 * n_right / max(len(found) + len(matches), 1),
    }


def taught(tables: Generated) -> fastml.RecordMatcher:
    known = np.random.default_rng(0).permutation(tables.matches)[:N_KNOWN]
    return fastml.RecordMatcher().fit(*tables[:2], fastml.Pairs(known, np.ones(len(known))))


def search_row(matcher: fastml.RecordMatcher, tables: Generated) -> list[str]:
    best, sure = (
        searched(matcher.set_params(threshold=cut).match(*tables[:2]), tables.matches)
        for cut in ("f1", ("precision", 0.95))
    )
    counts = [
        f"{each:,.0f}"
        for each in (len(tables.matches), best["found"], best["expected"], best["right"])
    ]
    precision = f"{100 * sure['right'] / sure['found']:.1f}" if sure["found"] else "none found"
    return [*counts, f"{best['f1']:.1f}" if len(tables.matches) else "", precision]


def generated_searches(kind: str) -> list[list[str]]:
    own, single = two_tables(kind, 2000, 2000, 1000, 10), one_table(kind, 4000, 600, 11)
    matcher = taught(own)
    others = {
        "The fit's own tables": own,
        "New tables of 200": two_tables(kind, 200, 200, 100, 12),
        "New tables of 20,000": two_tables(kind, 20_000, 20_000, 10_000, 13),
        "200 rows against 20,000": two_tables(kind, 200, 20_000, 100, 14),
        "5,000 each, 2% with a partner": two_tables(kind, 5000, 5000, 100, 15),
        "2,000 each, none with a partner": two_tables(kind, 2000, 2000, 0, 16),
        "Duplicates in 4,000 new rows": single,
    }
    rows = [[name, *search_row(matcher, tables)] for name, tables in others.items()]
    return [*rows, ["The same, fitted to that table", *search_row(taught(single), single)]]


def whole(data: Labelled) -> Generated:
    return Generated(*data[:2], data.pairs.query("match == 1")[ENDS].drop_duplicates().to_numpy())


def partly_matched(tables: Generated, share: float) -> Generated:
    """The rows of the listed matches, whose partners are known. Other things lose one side."""
    (left, right, matches), rng = tables, np.random.default_rng(0)
    ends = matches + np.array([0, len(left)])
    things = linked_groups(ends, len(left) + len(right))
    is_whole, has_right = rng.random((2, things.max() + 1)) < [[share], [0.5]]
    rows = np.arange(len(things))
    is_kept = np.isin(rows, ends) & (is_whole[things] | (has_right[things] == (rows >= len(left))))
    kept, remaining = np.split(is_kept, [len(left)]), matches[is_kept[ends].all(axis=1)]
    places = np.column_stack([kept[side].cumsum()[remaining[:, side]] - 1 for side in (0, 1)])
    return Generated(left[kept[0]], right[kept[1]], places)


def real_searches(data: Labelled) -> list[list[str]]:
    """Fitted to a quarter of the records, and searching some of the others."""
    first, second = map(whole, by_record(data, 0.25))
    matcher = taught(first)
    left, right, matches = partly_matched(second, 0.5)
    others = {
        "80% in both tables": partly_matched(second, 0.8),
        "10% in both tables": partly_matched(second, 0.1),
        "Both as one table": Generated(
            pd.concat([left, right]), None, matches + np.array([0, len(left)])
        ),
        "The left table alone": Generated(second.left, None, matches[:0]),
    }
    return [[name, *search_row(matcher, tables)] for name, tables in others.items()]


def splink(python: str, tables: Generated, known: np.ndarray) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        task, result = Path(folder, "task"), Path(folder, "result")
        plain = [{n: [c if c == c else None for c in t[n].tolist()] for n in t} for t in tables[:2]]
        task.write_bytes(pickle.dumps((*plain, known.tolist(), len(tables.matches))))
        subprocess.run([python, ROOT / "bench" / "records_splink.py", task, result], check=True)
        return pd.read_csv(result).set_axis([*ENDS, "probability"], axis=1)


def rival_task(folder: Path, name: str) -> tuple[Generated, np.ndarray]:
    """The whole tables, and the matches to learn from."""
    if name == "people":
        tables = two_tables(name, 2000, 2000, 1000, 10)
    else:
        tables = whole(load(folder, name))
    return tables, np.random.default_rng(0).permutation(tables.matches)[: len(tables.matches) // 2]


def unknown_f1(found: pd.DataFrame, tables: Generated, known: np.ndarray) -> float:
    """Among the left rows that have no known match."""
    rest = tables.matches[~np.isin(tables.matches[:, 0], known[:, 0])]
    return searched(found[~found.left.isin(known[:, 0])], rest)["f1"]


def splink_f1(python: str, tables: Generated, known: np.ndarray) -> list[float]:
    """At a probability of 0.5, and at the best of many cuts with only each row's best partner."""
    found = splink(python, tables, known).sort_values("probability", ascending=False)
    mutual = found[~found.duplicated("left") & ~found.duplicated("right")]
    cuts = np.quantile(mutual.probability, np.linspace(0, 1, 50))
    best = max(
        unknown_f1(f[f.probability >= c], tables, known) for f in (found, mutual) for c in cuts
    )
    return [unknown_f1(found[found.probability >= 0.5], tables, known), best]


def our_f1(tables: Generated, known: np.ndarray) -> float:
    matcher = fastml.RecordMatcher().fit(*tables[:2], fastml.Pairs(known, np.ones(len(known))))
    return unknown_f1(matcher.match(*tables[:2]), tables, known)


def fit_time(data: Labelled) -> float:
    began = time.perf_counter()
    fitted(halves(data)[0])
    return time.perf_counter() - began


def scale(n: int) -> list[str]:
    matcher, tables = (
        taught(two_tables("people", 2000, 2000, 1000, 10)),
        two_tables("people", n, n, n // 2, 1),
    )
    began, cpu = time.perf_counter(), time.process_time()
    found = matcher.match(*tables[:2])
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    peak, result = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        searched(found, tables.matches),
    )
    counts = (f"{result[name]:,.0f}" for name in ("found", "expected", "right"))
    return [
        f"{n:,}",
        duration(seconds),
        duration(cpu),
        f"{peak:,.0f} MiB",
        *counts,
        f"{result['f1']:.1f}",
    ]


def isolated_scale(n: int) -> list[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(scale, n).result()


def print_accuracy(options: argparse.Namespace) -> None:
    found = [remembered(f"records-{s}", accuracy, load(options.folder, s)) for s in options.sets]
    table = pd.DataFrame(found, options.sets).T
    for title, names in (("Set aside", SET_ASIDE), ("All", options.sets)):
        table[title] = table[[name for name in names if name in options.sets]].mean(axis=1)
    rows = [[name, *(f"{value:.1f}" for value in row)] for name, row in table.iterrows()]
    print_table("F1 on listed pairs", ["Fitted to", *table.columns], rows)


def print_searches(options: argparse.Namespace) -> None:
    header = [
        "Search",
        "Matches",
        "Found",
        "Expected right",
        "Right",
        "F1",
        "Precision, asked for 95",
    ]
    for kind in ("people", "companies"):
        print_table(kind, header, remembered(f"records-{kind}", generated_searches, kind))
    rows = [
        [f"{name}: {case.lower()}", *row]
        for name in options.sets
        if name
        in ("abt-buy", "amazon-google", "dblp-acm")  # whose lists of matches are nearly whole
        for case, *row in remembered(
            f"records-search-{name}", real_searches, load(options.folder, name)
        )
    ]
    print_table("Real records", header, rows)


def print_rival(options: argparse.Namespace) -> None:
    if not options.splink:
        raise SystemExit("Give --splink the Python of an environment that has Splink 5.")
    rows = []
    for name in [*(name for name in RIVAL_SETS if name in options.sets), "people"]:
        task = rival_task(options.folder, name)
        theirs = remembered_rival(f"splink-{name}", splink_f1, options.splink, *task)
        ours = remembered(f"records-rival-{name}", our_f1, *task)
        rows.append([name, *(f"{value:.1f}" for value in (*theirs, ours))])
    print_table("F1 of a whole search", ["Set", "Splink", "Splink, at its best", "fastml"], rows)


def print_times(options: argparse.Namespace) -> None:
    times = [
        remembered(f"records-time-{s}", fit_time, load(options.folder, s)) for s in options.sets
    ]
    print_table("A fit", options.sets, [map(duration, times)])


def print_scale(options: argparse.Namespace) -> None:
    header = [
        "Rows in each",
        "Time",
        "CPU time",
        "Peak memory",
        "Found",
        "Expected right",
        "Right",
        "F1",
    ]
    rows = [remembered(f"records-scale-{n}", isolated_scale, n) for n in options.sizes]
    print_table("match on generated people", header, rows)


PARTS = {
    "accuracy": print_accuracy,
    "searches": print_searches,
    "splink": print_rival,
    "times": print_times,
    "scale": print_scale,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True, help="a folder with matching/")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=[p for p in PARTS if p != "splink"]
    )
    parser.add_argument("--sets", nargs="+", default=[*DEVELOPED, *SET_ASIDE])
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--splink", metavar="PYTHON", help="of an environment that has Splink 5")
    options = parser.parse_args()
    options.folder = options.datasets / "matching"
    for part in options.only:
        PARTS[part](options)


if __name__ == "__main__":
    main()

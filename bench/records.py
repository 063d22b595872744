"""RecordMatcher on two tables: listed pairs, its probabilities, and beside Splink."""

import pickle
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from generated_records import Generated, one_table, two_tables
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score

import fastml
from bench.measure import environment
from bench.report import ROOT, Table, percentages, remembered, remembered_rival
from fastml._numerics.groups import linked_groups
from fastml._tasks.thresholds import Thresholds

ENDS = ["left", "right"]
DEVELOPED_ON = ("abt-buy", "amazon-google", "beer", "fodors-zagats")
SET_ASIDE = ("walmart-amazon", "dblp-acm", "itunes-amazon")
WHOLLY_LISTED = ("abt-buy", "amazon-google", "dblp-acm")  # or nearly
RIVAL_SETS = ("abt-buy", "amazon-google", "fodors-zagats", "dblp-acm", "itunes-amazon")
N_KNOWN = 100


class Labelled(NamedTuple):
    """Two of DeepMatcher's tables, and pairs with the columns left, right, match and split."""

    left: pd.DataFrame
    right: pd.DataFrame
    pairs: pd.DataFrame


def load(folder: Path, name: str) -> Labelled:
    files = (folder / "matching" / name / f"{part}.csv.gz" for part in Labelled._fields)
    return Labelled(*map(pd.read_csv, files))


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
    return f1_score(test.pairs.match, matcher.predict(*test[:2], test.pairs[ENDS]))


def cut_f1(train: Labelled, test: Labelled, distances: Callable[[Labelled], np.ndarray]) -> float:
    """A rival's F1, at the threshold that is best on the training pairs."""
    cut = Thresholds(distances(train), train.pairs.match.to_numpy() == 1).best_f()
    return f1_score(test.pairs.match, distances(test) <= cut)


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


def measure_listed(data: Labelled) -> list[float]:
    (train, test), (first, second) = halves(data), by_record(data, 0.5)
    few = train._replace(pairs=train.pairs.sample(300, random_state=0))
    tasks = (train, test), (few, test), (first, second)
    return [tfidf_f1(train, test), *(f1(fitted(known), new) for known, new in tasks)]


def listed_pairs(folder: Path) -> Table:
    found = {
        name: remembered(f"records/listed-{name}", measure_listed, load(folder, name))
        for name in DEVELOPED_ON + SET_ASIDE
    }
    return percentages(["Set", "TF-IDF", "fastml", "From 300 pairs", "On new records"], found)


def searched(found: pd.DataFrame, matches: np.ndarray) -> dict[str, float]:
    """What a search's result holds, and what its probabilities said that it would."""
    n_right = int(pd.MultiIndex.from_frame(found[ENDS]).isin(list(map(tuple, matches))).sum())
    return {
        "found": len(found),
        "right": n_right,
        "expected": float(found.probability.sum()),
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
    return [*counts, precision]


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


def generated_searches() -> list[list[str]]:
    matcher = taught(two_tables("people", 2000, 2000, 1000, 10))
    others = {
        "tables of 20,000": two_tables("people", 20_000, 20_000, 10_000, 13),
        "2% in both": two_tables("people", 5000, 5000, 100, 15),
        "one table": one_table("people", 4000, 600, 11),
    }
    return [[f"people, {name}", *search_row(matcher, tables)] for name, tables in others.items()]


def real_searches(name: str, data: Labelled) -> list[list[str]]:
    """Fitted to a quarter of the records, and searching some of the others."""
    first, second = map(whole, by_record(data, 0.25))
    matcher = taught(first)
    others = {
        "80% in both": partly_matched(second, 0.8),
        "10% in both": partly_matched(second, 0.1),
        "the left table alone": Generated(second.left, None, second.matches[:0]),
    }
    return [[f"{name}, {case}", *search_row(matcher, tables)] for case, tables in others.items()]


def probabilities(folder: Path) -> Table:
    rows = remembered("records/people", generated_searches)
    for name in WHOLLY_LISTED:
        rows += remembered(f"records/search-{name}", real_searches, name, load(folder, name))
    return Table(["Search", "Matches", "Found", "Expected right", "Right", "Asked for 95%"], rows)


def splink(tables: Generated, known: np.ndarray) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        task, result = Path(folder, "task"), Path(folder, "result")
        plain = [{n: [c if c == c else None for c in t[n].tolist()] for n in t} for t in tables[:2]]
        task.write_bytes(pickle.dumps((*plain, known.tolist(), len(tables.matches))))
        script = ROOT / "bench" / "records_splink.py"
        subprocess.run([environment("rivals"), script, task, result], check=True)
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


def splink_f1(tables: Generated, known: np.ndarray) -> list[float]:
    """At a probability of 0.5, and at the best of many cuts with only each row's best partner."""
    found = splink(tables, known).sort_values("probability", ascending=False)
    mutual = found[~found.duplicated("left") & ~found.duplicated("right")]
    cuts = np.quantile(mutual.probability, np.linspace(0, 1, 50))
    best = max(
        unknown_f1(f[f.probability >= c], tables, known) for f in (found, mutual) for c in cuts
    )
    return [unknown_f1(found[found.probability >= 0.5], tables, known), best]


def our_f1(tables: Generated, known: np.ndarray) -> float:
    matcher = fastml.RecordMatcher().fit(*tables[:2], fastml.Pairs(known, np.ones(len(known))))
    return unknown_f1(matcher.match(*tables[:2]), tables, known)


def beside_splink(folder: Path) -> Table:
    found = {}
    for name in (*RIVAL_SETS, "people"):
        task = rival_task(folder, name)
        theirs = remembered_rival(f"splink-{name}", splink_f1, *task)
        found[name] = np.divide([*theirs, remembered(f"records/whole-{name}", our_f1, *task)], 100)
    return percentages(["Set", "Splink", "Splink, at its best", "fastml"], found)

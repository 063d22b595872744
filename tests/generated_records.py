"""Tables of people or companies, in which every match is known. The benchmarks use them too."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_SYLLABLES = [a + b + c for a in "bcdfghjklmnprstvwz" for b in "aeiou" for c in ("", *"lnrs")]


class Generated(NamedTuple):
    """One table or two, and all their matches."""

    left: pd.DataFrame
    right: pd.DataFrame | None
    matches: np.ndarray


def _draw(rng: np.random.Generator, n: int, n_words: int, seed: int) -> np.ndarray:
    """Words of a language that is the same for every table, a few of them far the commonest."""
    language = np.random.default_rng(seed)
    parts = language.choice(_SYLLABLES, (n_words, 3))
    words = np.array(["".join(p[: 2 + at % 2]).title() for at, p in enumerate(parts)], object)
    shares = 1 / (np.arange(n_words) + 10)
    return words[rng.choice(n_words, n, p=shares / shares.sum())]


def _numbers(rng: np.random.Generator, low: int, high: int, n: int) -> np.ndarray:
    return rng.integers(low, high, n).astype(str).astype(object)


def _addresses(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    ways = rng.choice(np.array([" Street", " Road", " Avenue", " Lane"], object), n)
    return {
        "street": _numbers(rng, 1, 200, n) + " " + _draw(rng, n, 3000, 1) + ways,
        "town": _draw(rng, n, 300, 2),
    }


def _people(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """A fifth live with somebody else, whose surname and address they share."""
    home = np.where(rng.random(n) < 0.2, rng.integers(n, size=n), np.arange(n))
    shared = {"surname": _draw(rng, n, 20_000, 4), **_addresses(rng, n)}
    born = (np.datetime64("1940-01-01") + rng.integers(24_000, size=n)).astype(str)
    own = {"given": _draw(rng, n, 1000, 3), "born": born.astype(object)}
    return pd.DataFrame(own | {name: cells[home] for name, cells in shared.items()})


def _companies(rng: np.random.Generator, n: int) -> pd.DataFrame:
    forms = rng.choice(np.array([" Limited", " Incorporated", " Company", ""], object), n)
    name = _draw(rng, n, 20_000, 5) + " " + _draw(rng, n, 60, 6) + forms
    phone = _numbers(rng, 200, 230, n) + "-" + _numbers(rng, 1_000_000, 10_000_000, n)
    staff = np.ceil(rng.lognormal(3, 1.5, n))
    return pd.DataFrame({"name": name, **_addresses(rng, n), "phone": phone, "staff": staff})


def _retyped(text: str, slip: float, place: float) -> str:
    at = int(place * len(text))
    if slip < 0.06:
        return text[:at] + text[at + 1 :]
    if slip < 0.12:
        return text[:at] + text[at + 1 : at + 2] + text[at] + text[at + 2 :]
    if slip < 0.2:  # the last word is cut short
        return text[: text.rfind(" ") + 3] if " " in text else text[0] + "."
    return text.upper() if slip < 0.3 else text


def recorded(rng: np.random.Generator, things: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Each cell may be mistyped, out of date or missing."""
    table, n = {}, len(rows)
    for name, column in things.items():
        cells = column.to_numpy()[np.where(rng.random(n) < 0.04, rng.permutation(rows), rows)]
        if name == "staff":
            cells = np.ceil(cells * rng.lognormal(0, 0.1, n))
        elif name != "born":
            cells = list(map(_retyped, cells, rng.random(n), rng.random(n)))
        table[name] = pd.Series(cells).mask(rng.random(n) < 0.08)
    return pd.DataFrame(table)


KINDS = {"people": _people, "companies": _companies}


def two_tables(kind: str, n_left: int, n_right: int, n_matches: int, seed: int) -> Generated:
    rng, n = np.random.default_rng(seed), n_left + n_right - n_matches
    things = KINDS[kind](rng, n)
    left, right = rng.permutation(n_left), rng.permutation(np.arange(n - n_right, n))
    matches = np.column_stack(np.intersect1d(left, right, return_indices=True)[1:])
    return Generated(recorded(rng, things, left), recorded(rng, things, right), matches)


def one_table(kind: str, n_rows: int, n_copies: int, seed: int) -> Generated:
    """So many of the rows repeat another's thing. Some things have three rows or more."""
    rng, n = np.random.default_rng(seed), n_rows - n_copies
    rows = rng.permutation(np.append(np.arange(n), rng.integers(min(n, n_copies), size=n_copies)))
    numbered = pd.DataFrame({"thing": rows, "row": np.arange(n_rows)})
    ends = numbered.merge(numbered, on="thing")[["row_x", "row_y"]].to_numpy()
    return Generated(recorded(rng, KINDS[kind](rng, n), rows), None, ends[ends[:, 0] < ends[:, 1]])


def people(
    n_rows: int, largest: int, seed: int, placeholders: float = 0.02
) -> tuple[pd.DataFrame, np.ndarray]:
    """A table with households, placeholders and typing errors, and each row's person.

    The share of people with n rows falls as 1 / n^2, up to the `largest`.
    """
    rng, sizes = np.random.default_rng(seed), np.arange(1, largest + 1)
    counts = rng.choice(sizes, n_rows, p=sizes**-2.0 / (sizes**-2.0).sum())
    persons = rng.permutation(np.arange(n_rows).repeat(counts)[:n_rows])
    table = recorded(rng, KINDS["people"](rng, persons.max() + 1), persons)
    table.loc[rng.random(n_rows) < placeholders, ["surname", "street"]] = "unknown"
    return table, persons


def some_matches(things: np.ndarray, n: int, seed: int) -> np.ndarray:
    """So many random ones of all the pairs of rows of one thing."""
    rng, sizes = np.random.default_rng(seed), np.bincount(things)
    order = np.argsort(things, kind="stable")  # the default's ties differ between machines
    chosen = rng.choice(len(sizes), n, p=sizes * (sizes - 1) / (sizes @ (sizes - 1)))
    places = np.array([rng.choice(size, 2, replace=False) for size in sizes[chosen]])
    return order[(sizes.cumsum() - sizes)[chosen, None] + places]


def n_pairs(*labels: np.ndarray) -> int:
    """How many pairs of rows agree in all of some labels."""
    sizes = np.unique(np.column_stack(labels), axis=0, return_counts=True)[1]
    return int(sizes @ (sizes - 1)) // 2


def pairwise_f1(found: np.ndarray, things: np.ndarray) -> float:
    """The F1 in percent of the pairs within some clusters."""
    return 200 * n_pairs(found, things) / (n_pairs(found) + n_pairs(things))

"""DeepMatcher's tables to match."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

DEVELOPED = ("abt-buy", "amazon-google", "beer", "fodors-zagats")
SET_ASIDE = ("walmart-amazon", "dblp-acm", "itunes-amazon")


class Labelled(NamedTuple):
    """Two tables, and pairs with the columns left, right, match and split."""

    left: pd.DataFrame
    right: pd.DataFrame
    pairs: pd.DataFrame


def load(folder: Path, name: str) -> Labelled:
    return Labelled(*(pd.read_csv(folder / name / f"{part}.csv.gz") for part in Labelled._fields))

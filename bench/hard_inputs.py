"""Data on which a learned metric is apt to be worse than none."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from bench import data
from bench.data import Split


def drawn_from_each_class(y: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(y))
    return np.concatenate([order[y[order] == label][:count] for label in np.unique(y)])


def few_rows(split: Split, count: int, seed: int = 0) -> Split:
    few = drawn_from_each_class(split.y, count, seed)
    return split._replace(X=split.X[few], y=split.y[few])


def small_classes(folder: Path, n_classes: int, size: int, width: int, noise: float) -> Split:
    rng, y = np.random.default_rng(0), np.tile(np.arange(n_classes), 2 * size)
    X = normalize(rng.normal(size=(n_classes, width))[y] + rng.normal(0, noise, (len(y), width)))
    return Split(*np.split(X, 2), *np.split(y, 2))


def documents(folder: Path) -> Split:
    train, test = (pd.read_csv(folder / f"text/banking77-{part}.csv") for part in ("train", "test"))
    columns = (part[name].to_numpy() for name in ("text", "category") for part in (train, test))
    split = few_rows(Split(*columns), 5)
    words = TfidfVectorizer().fit(split.X)
    return split._replace(X=words.transform(split.X), X_test=words.transform(split.X_test))


def wrong_labels(folder: Path) -> Split:
    split, rng = (
        few_rows(data.standardized_split(folder, "pendigits"), 72),
        np.random.default_rng(0),
    )
    return split._replace(y=np.where(rng.random(720) < 0.3, rng.integers(10, size=720), split.y))


def word_counts(folder: Path) -> Split:
    rng, y = np.random.default_rng(0), np.arange(2000) % 4
    topics, lengths = rng.dirichlet(np.full(40, 2.0), 4), np.exp(rng.normal(4, 1.5, (2000, 1)))
    return Split(*np.split(rng.poisson(topics[y] * lengths).astype(float), 2), *np.split(y, 2))


def near_copies(folder: Path) -> Split:
    split = data.standardized_split(folder, "vehicle")
    X = np.repeat(split.X, 4, axis=0)
    return split._replace(X=np.random.default_rng(0).normal(X, 1e-6), y=np.repeat(split.y, 4))


def outlier(folder: Path) -> Split:
    split = data.standardized_split(folder, "wdbc")
    split.X[0] = -999
    return split


HARD_INPUTS: dict[str, Callable[[Path], Split]] = {
    "200 classes of 15 rows, 64 wide": partial(
        small_classes, n_classes=200, size=15, width=64, noise=1.3
    ),
    "1000 classes of 4 rows, 128 wide": partial(
        small_classes, n_classes=1000, size=4, width=128, noise=1.1
    ),
    "TF-IDF of banking77, 5 texts a class": documents,
    "720 rows of pendigits, 30% of labels random": wrong_labels,
    "Counts of 40 words in texts of very unequal length": word_counts,
    "wdbc with a row of -999": outlier,
    "vehicle, with each row four times and jittered": near_copies,
}

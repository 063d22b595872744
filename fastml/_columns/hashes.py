"""Hashes of 64 bits that are the same in every process. Stored models hold them."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np
from sklearn.utils import murmurhash3_32

from fastml._typing import Array, Rows

# SplitMix64's published constants.
GOLDEN, LAST_SHIFT = 0x9E3779B97F4A7C15, 31
ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)  # each has a shift and a factor


def mixed(first: Array, second: Array | int) -> Array:
    """The hash of two integers, by SplitMix64's finalizer."""
    bits = first.astype(np.uint64) * np.uint64(GOLDEN) + np.asarray(second).astype(np.uint64)
    for shift, factor in ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits ^ (bits >> np.uint64(LAST_SHIFT))).view(np.int64)


def hashed_texts(texts: Sequence[str]) -> Array:
    """The hash of each text."""
    return np.frombuffer(b"".join(map(_digest, texts)), "<i8").astype(np.int64)


def concealed(text: str) -> str:
    """What a model holds in place of a rare text."""
    return "#" + _digest(text).hex()


def is_concealed(text: str) -> bool:
    """Whether a text is such a stand-in."""
    return bool(re.fullmatch(r"#[\da-f]{16}", text))


def graph_hashes(texts: Sequence[str]) -> Array:
    """The hash of each text that onnxruntime can compute too: MurmurHash3 under two seeds."""
    encoded = [text.encode(errors="replace") for text in texts]
    halves = [[murmurhash3_32(text, seed) for text in encoded] for seed in (0, 1)]
    return np.array([2**32, 1]) @ np.array(halves, np.int64)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()


def hashed_rows(values: Array) -> Array:
    """The hash of each row of floats, without the last digits, which a file may have rounded."""
    fractions, exponents = np.frexp(np.nan_to_num(values, nan=np.pi))
    cells = mixed(np.round(fractions * 2**32).astype(np.int64), exponents)
    return mixed(cells, np.arange(values.shape[1])).sum(axis=1)


def fingerprints(targets: Rows) -> Array:
    """One number for each row of targets (n, t). With one target, it keeps their order."""
    return targets @ np.sqrt(np.arange(2.0, 2 + targets.shape[1]))


def occurrences(keys: Array) -> Array:
    """For each key, how many of the keys equal it."""
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[codes]

"""Hashes of 64 bits that are the same in every process. Stored models hold them."""

import hashlib
from collections.abc import Sequence

import numpy as np

from fastml._typing import Array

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
    digests = (hashlib.blake2b(text.encode(errors="replace"), digest_size=8) for text in texts)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), "<i8").astype(np.int64)


def hashed_rows(values: Array) -> Array:
    """The hash of each row of floats, without the last digits, which a file may have rounded."""
    fractions, exponents = np.frexp(np.nan_to_num(values, nan=np.pi))
    cells = mixed(np.round(fractions * 2**32).astype(np.int64), exponents)
    return mixed(cells, np.arange(values.shape[1])).sum(axis=1)


def occurrences(keys: Array) -> Array:
    """For each key, how many of the keys equal it."""
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[codes]

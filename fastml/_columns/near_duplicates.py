"""Rows whose texts show them to be of one subject: repeated sentences, and near duplicates.

Near duplicates are texts that are edits of one another. Weighted MinHash finds them in about
linear time.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastml._columns.blocks import ColumnPart, Text
from fastml._columns.hashes import mixed, occurrences
from fastml._columns.tokens import batches, word_entries
from fastml._numerics.scaling import stacked
from fastml._typing import Array

# Texts with a Jaccard index of 0.3 share one of 24 bands of 2 hashes nine times in ten, and 14 of
# the 48 hashes on average.
_BANDS, _BAND_WIDTH, _FEWEST_MATCHES = 24, 2, 12
# The likeness that links two texts, and the rarity that they must share, in units of log(texts).
# Below 2, some two texts share as much by chance. The stricter rules break up chains.
_RULES = (0.3, 4.0), (0.5, 2.5), (0.7, 2.5)
_LEAST_MEAN_LIKENESS = 0.3  # of a group's texts to its first
# Fewer may be a set phrase or a name.
_FEWEST_SHARED_WORDS = 4
_LARGEST_SHARE = 0.1  # of the rows. More are a form that new rows will fill in too.
_ROUNDS, _SHARE_FOR_A_ROUND = 3, 0.9  # another follows if the groups are fewer than this share
# Few words collide among 4 million hashes. The entries bound the temporary arrays.
_WORD_BITS, _ENTRIES_AT_ONCE = 22, 2**21
# Six words make a sentence. Repeated ones name subjects if nearly all keep their target.
_FEWEST_SPACES, _AGREEING_SHARE = 5, 0.9
# A text that recurs more often than this, with differing targets, is a category.
_MOST_CHANCE_REPEATS = 3


class Subjects(NamedTuple):
    """The rows that a text column shows to be of recurring subjects."""

    position: int
    rows: Array  # whether each is one of those
    keys: Array  # a hash of each row's subject


def subjects(parts: Iterable[ColumnPart], target_keys: Array, are_classes: bool) -> Subjects | None:
    """The subjects of the text column that shows most, if any does.

    A subject's rows are near duplicates, or share a sentence and a target. One of them would give
    the others away.
    """
    texts = (part for part in parts if isinstance(part.block, Text) and part.contents is not None)
    most = max(
        (_subjects(part, target_keys, are_classes) for part in texts),
        key=lambda s: s.rows.sum(),
        default=None,
    )
    return most if most is not None and most.rows.any() else None


def _subjects(part: ColumnPart, target_keys: Array, are_classes: bool) -> Subjects:
    texts, codes = part.contents, part.codes
    assert texts is not None
    is_sentence = np.array([text.count(" ") >= _FEWEST_SPACES for text in texts])
    counts = occurrences(codes)
    rows = is_sentence[codes] & (counts > 1)
    agree = occurrences(mixed(codes, target_keys)) == counts
    if rows.any() and agree[rows].mean() <= _AGREEING_SHARE:
        rows[:] = False
    some, sizes = np.unique(codes[agree | (counts <= _MOST_CHANCE_REPEATS)], return_counts=True)
    firsts = np.arange(len(texts))
    firsts[some] = some[near_duplicate_groups(texts[some], sizes, len(codes))]
    if are_classes:  # a group that is most of its class is what new rows of that class look like
        in_class = occurrences(mixed(firsts[codes], target_keys))
        is_class = 2 * in_class > np.maximum(occurrences(target_keys), occurrences(firsts[codes]))
        firsts = np.where(np.isin(firsts, firsts[codes[is_class]]), np.arange(len(texts)), firsts)
    rows |= (occurrences(firsts) > 1)[codes]
    return Subjects(part.block.position, rows, part._replace(codes=firsts[codes]).keys())


def near_duplicate_groups(texts: Array, counts: Array, n_rows: int) -> Array:
    """For each of some distinct texts, with `counts` rows each, the first text of its group."""
    firsts = labels = np.arange(len(texts))
    if len(texts) < 2:
        return firsts
    has = usual = _words_of(texts)
    for _ in range(_ROUNDS):
        joined = _joined(_weighted(usual), np.bincount(labels, counts) / n_rows)
        _, firsts, labels = np.unique(joined[labels], return_index=True, return_inverse=True)
        if len(firsts) > _SHARE_FOR_A_ROUND * len(joined):
            break
        # A large group makes its own words look common, and is found in pieces. So each piece
        # goes on as one text, of the words that most of its texts have.
        shares = (1 / np.bincount(labels)[labels]).astype(np.float32)
        usual = sparse.csr_array((shares, (labels, np.arange(len(texts))))) @ has > 0.49
    return firsts[labels]


def _joined(words: sparse.csr_array, shares: Array) -> Array:
    """The first text that each is linked to, given each one's share of the rows."""
    firsts = own = np.arange(len(shares))
    pairs = _candidates(words)
    likeness, evidence, n_shared = _overlaps(words, pairs)
    is_open = n_shared >= _FEWEST_SHARED_WORDS
    passes = [
        (likeness >= least) & (evidence > times * np.log(len(own))) for least, times in _RULES
    ]
    for start in range(len(passes)):
        links = pairs[:, is_open & np.any(passes[start:], axis=0)]
        graph = sparse.coo_matrix((np.ones(links.shape[1]), tuple(links)), (len(own),) * 2)
        labels = connected_components(graph, directed=False)[1]
        _, heads, sizes = np.unique(labels, return_index=True, return_counts=True)
        others = np.flatnonzero(heads[labels] != own)
        to_head = _overlaps(words, np.stack([others, heads[labels[others]]]))[0]
        totals = np.bincount(labels[others], to_head, len(heads))
        is_group = (sizes > 1) & (totals >= _LEAST_MEAN_LIKENESS * (sizes - 1))
        is_group &= np.bincount(labels, shares) <= _LARGEST_SHARE
        firsts = np.where(is_group[labels], heads[labels], firsts)
        is_open &= ~is_group[labels[pairs]].any(axis=0)
    return firsts


def _words_of(texts: Array) -> sparse.csr_array:
    """Whether each text has each word."""
    found = []
    for batch in batches(texts):
        rows, keys = word_entries(texts[batch].tolist())
        places = rows, (keys % 2**_WORD_BITS).astype(np.int32)
        shape = batch.stop - batch.start, 2**_WORD_BITS
        found.append(sparse.csr_array((np.ones(len(rows), bool), places), shape))
    has = stacked(found)
    used = np.unique(has.indices)
    numbers = np.zeros(2**_WORD_BITS, has.indices.dtype)
    numbers[used] = np.arange(len(used))
    return sparse.csr_array(
        (has.data, numbers[has.indices], has.indptr), (len(texts), len(used) + 1)
    )


def _weighted(has: sparse.csr_array) -> sparse.csr_array:
    """Each word as its rarity, so that what most texts say counts for little."""
    rarity = np.log((has.shape[0] + 1) / np.bincount(has.indices).clip(1)).astype(np.float32)
    return sparse.csr_array((rarity[has.indices], has.indices, has.indptr), has.shape)


def _candidates(words: sparse.csr_array) -> Array:
    """Pairs of texts that may be alike, at most one for each text and band: (2, pairs)."""
    n, width = words.shape
    rarity = np.ones(width, np.float32)
    rarity[words.indices] = words.data
    # A word of one text matches nothing, and could only hide a match.
    recurring = np.flatnonzero(np.bincount(words.indices) > 1)
    words, rarity = words[:, recurring], rarity[recurring]
    texts = np.flatnonzero(np.diff(words.indptr))
    if not len(texts):
        return np.empty((2, 0), int)
    rng = np.random.default_rng(0)
    marks = np.empty((len(texts), _BANDS * _BAND_WIDTH), np.int32)
    for column in marks.T:  # a race, which a word wins in proportion to its rarity
        times = rng.standard_exponential(len(rarity), np.float32) / rarity
        column[:] = np.minimum.reduceat(times[words.indices], words.indptr[texts]).view(np.int32)
    found = []
    for start in range(0, marks.shape[1], _BAND_WIDTH):
        keys = mixed(marks[:, start : start + _BAND_WIDTH], np.arange(_BAND_WIDTH)).sum(axis=1)
        # Only neighbors in a bucket are paired, so the next marks put the most alike side by side.
        order = np.lexsort((marks[:, start - 2], marks[:, start - 1], keys))
        first, second = np.stack([order[:-1], order[1:]])[:, np.diff(keys[order]) == 0]
        is_alike = (marks[first] == marks[second]).sum(axis=1) >= _FEWEST_MATCHES
        found.append(
            (texts[np.minimum(first, second)] * n + texts[np.maximum(first, second)])[is_alike]
        )
    return np.stack(np.divmod(np.unique(np.concatenate(found)), n))


def _overlaps(words: sparse.csr_array, pairs: Array) -> Array:
    """For each pair: the weighted Jaccard index, the shared weight, and the shared words."""
    totals, found = words.sum(axis=1), np.empty((3, pairs.shape[1]))
    ends = np.cumsum(np.diff(words.indptr)[pairs].sum(axis=0)) // _ENTRIES_AT_ONCE
    for some in np.split(np.arange(pairs.shape[1]), np.flatnonzero(np.diff(ends)) + 1):
        first, second = pairs[:, some]
        shared = words[first].minimum(words[second])
        weight = shared.sum(axis=1)
        found[:, some] = (
            weight / (totals[first] + totals[second] - weight),
            weight,
            np.diff(shared.indptr),
        )
    return found

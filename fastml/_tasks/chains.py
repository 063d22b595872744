"""The classes that tuples imply, where their matches chain into large groups.

Tuples drawn at random from classes say little of a row's very nearest neighbours, so a metric can
serve them well and still spoil a vote. Their classes can judge that.
"""

from collections.abc import Sequence

import numpy as np

from fastml._numerics.groups import linked_groups
from fastml._tasks.classes import AnyVote
from fastml._tasks.selection import Scores
from fastml._tasks.splits import MOST_HELD, Split
from fastml._tasks.task import Placement
from fastml._typing import Array

_FEWEST_IN_A_CLASS = 16  # the largest vote, and its query; a smaller chain may be a fragment
_MOST_CONTRADICTED = 0.05  # of the far pairs, which may lie within a chain by mistake


def implied_classes(near: Array, far: Array, n_rows: int) -> Array | None:
    """Each row's class, or -1, if some near and far pairs (m, 2) mostly lie in a few chains."""
    chains = linked_groups(near, n_rows)
    is_large = np.bincount(chains)[chains] >= _FEWEST_IN_A_CLASS
    if is_large[near[:, 0]].mean() < 0.5 or len(np.unique(chains[is_large])) < 2:
        return None
    if not len(far) or np.equal(*chains[far].T).mean() > _MOST_CONTRADICTED:
        return None
    codes = np.full(n_rows, -1)
    codes[is_large] = np.unique(chains[is_large], return_inverse=True)[1]
    return codes


def votes_of_unseen(codes: Array, tuples: Array, placements: Sequence[Placement]) -> Scores | None:
    """How a vote serves the rows of held-out tuples that no fitted one names, if there are any."""
    known, parts = np.flatnonzero(codes >= 0), []
    task = AnyVote.of(codes[known], np.ones(len(known)))
    for split, points, _, indexer, _ in placements:
        is_unseen = np.isin(known, np.setdiff1d(tuples[split.held], tuples[split.fitted]))
        if is_unseen.any() and not is_unseen.all():
            rows = Split(np.flatnonzero(~is_unseen), np.flatnonzero(is_unseen)[:MOST_HELD])
            parts.append(task.score([Placement(rows, points[known], None, indexer)]))
    return Scores.joined(parts) if parts else None

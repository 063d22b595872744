"""Setting the soft vote on rows that take no part in their own."""

from typing import NamedTuple

import numpy as np

from fastml._auto.examples import capped_weights
from fastml._auto.rehearsal import EstimateColumns, Rehearsal, SplitRehearsal
from fastml._neighbors.rows import Batch, Indexer, Neighbors, Search
from fastml._neighbors.soft_vote import SoftVote
from fastml._neighbors.voting import MOST_JUDGED
from fastml._typing import Array

_SIZES = np.array([4, 8, 16, 32, 64, 128, 256])
_USUAL_SIZE = 64
_SHARPNESSES = 2.0 ** np.arange(-3, 5.1, 0.5)  # over the usual gap to the tenth neighbour
_PRIOR_WEIGHTS = np.array([0.002, 0.03, 0.2, 1.0, 5.0])  # in typical rows
_SHARES = np.linspace(1, 0, 11)
_NEGLIGIBLE = 0.002  # of the loss
_MANY_COPIES = 4
_COPY_RADIUS, _ROWS_FOR_EXTENT = 1e-4, 100  # of the points' extent


class _Poll(NamedTuple):
    """Judged rows' neighbours, with the rows' own targets and weights."""

    near: Neighbors
    truth: Array
    weights: Array
    points: Array


class _Setting(NamedTuple):
    size: int
    sharpness: float
    prior_weight: float
    guesses: Array  # for each judged row, its value or the probability of its class


def calibrate(
    batch: Batch,
    indexer: Indexer,
    n_classes: int | None,
    rehearsal: Rehearsal | SplitRehearsal | None,
) -> tuple[SoftVote, int]:
    """The vote with the least log loss or squared error, and its size."""
    voters, is_real = batch.voters("distinct", indexer), n_classes is None
    shares = voters.weights / voters.weights.sum()
    if n_classes is None:
        prior = np.array([shares @ voters.targets])
    else:
        prior = np.bincount(voters.targets, shares, n_classes)
    estimate, estimate_only = None, False
    if isinstance(rehearsal, Rehearsal) and rehearsal.estimate is not None:
        estimate, estimate_only = rehearsal.estimate, rehearsal.flatters_votes
    for most in _USUAL_SIZE, _SIZES[-1]:  # a search for many neighbours is slow
        if isinstance(rehearsal, SplitRehearsal):
            poll = _poll_split(rehearsal, indexer, float(np.median(voters.weights)), most)
        else:
            poll = _poll(batch, indexer, rehearsal, most)
        best = _best_setting(poll, prior, is_real, lean_wide=rehearsal is None)
        if best.size < most or estimate_only:
            break
    share = float(estimate_only)
    if estimate is not None and not estimate_only:
        share = _estimate_share(estimate, poll, best.guesses)
    copy_radius, copy_weight = _copies(batch, indexer)
    vote = SoftVote(
        sharpness=best.sharpness,
        prior=prior,
        prior_weight=best.prior_weight,
        estimate=estimate,
        estimate_share=share,
        copy_radius=copy_radius,
        copy_weight=copy_weight,
        doubt=max(0.1 / len(voters.rows), 1e-6),  # n rows cannot prove an error much rarer
        classes=None if n_classes is None else np.arange(n_classes),
    )
    # Every class that one row occurs with must have a voice.
    assert batch.groups is not None
    most_classes = int(np.bincount(batch.groups[voters.rows]).max())
    return vote, max(best.size, min(most_classes, len(batch) - 1))


def _estimate_share(estimate: EstimateColumns, poll: _Poll, voted: Array) -> float:
    """The share that the estimate earns beside the vote."""
    column = poll.truth if estimate.of_classes else 0
    estimated = estimate.read(poll.points)[np.arange(len(poll.truth)), column]
    blends = voted + _SHARES[:, None] * (estimated - voted)
    return float(_SHARES[np.argmin(_losses(blends, poll, not estimate.of_classes) @ poll.weights)])


def _copies(batch: Batch, indexer: Indexer) -> tuple[float, float]:
    """How near a copy is, or 0 if no row has many; and what one copy weighs."""
    voters, weights = batch.voters("distinct", indexer), batch.row_weights
    present = weights[weights > 0]
    weight = float(max(present.min(), np.median(present) / _MANY_COPIES))
    if voters.weights.max() <= _MANY_COPIES * weight:
        return 0.0, weight
    sample = batch.points[voters.rows[:_ROWS_FOR_EXTENT]]
    farthest = indexer(sample).query(sample, len(sample))[0][:, -1]
    return float(_COPY_RADIUS * np.median(farthest)), weight


def _poll_split(rehearsal: SplitRehearsal, indexer: Indexer, weight: float, k: int) -> _Poll:
    """The held rows' neighbours among the known ones, which each have some weight."""
    known = Batch(rehearsal.known, rehearsal.known_codes, np.full(len(rehearsal.known), weight))
    near = Search([known], "all", indexer).nearest(rehearsal.held, k)
    return _Poll(near, rehearsal.held_codes, np.ones(len(rehearsal.held)), rehearsal.held)


def _poll(batch: Batch, indexer: Indexer, rehearsal: Rehearsal | None, k: int) -> _Poll:
    """Each judged row's neighbours, among which its own copies have no weight."""
    assert batch.groups is not None
    voters = batch.voters("distinct", indexer)
    groups = batch.groups[voters.rows]
    if rehearsal is None:
        judged = np.arange(0, len(groups), 1 + len(groups) // MOST_JUDGED)
        points = batch.points[voters.rows[judged]]
    else:
        place = np.full(len(batch), -1)
        place[batch.groups[rehearsal.rows]] = np.arange(len(rehearsal.rows))
        judged = np.flatnonzero(place[groups] >= 0)
        points = rehearsal.points[place[groups[judged]]].astype(batch.points.dtype)
    near = Search([batch], "distinct", indexer).nearest(points, k + 1)
    is_own = batch.groups[near.rows] == groups[judged, None]
    others = near._replace(weights=near.weights * ~is_own)
    others = others.picked(
        np.argsort(is_own, axis=1, kind="stable")[:, : max(is_own.shape[1] - 1, 1)]
    )
    return _Poll(others, voters.targets[judged], capped_weights(voters.weights)[judged], points)


def _best_setting(poll: _Poll, prior: Array, is_real: bool, lean_wide: bool) -> _Setting:
    """The smallest vote that loses next to nothing.

    Rows that the metric has seen flatter a sharp vote. For them, `lean_wide` takes the least
    sharpness that is not clearly worse than the best.
    """
    near = poll.near
    sizes = np.unique(_SIZES.clip(max=near.rows.shape[1]))
    gaps = (near.distances - near.distances[:, :1]).clip(0)
    tenth = gaps[:, min(9, gaps.shape[1] - 1)]
    unit = float(np.median(tenth[tenth > 0])) if tenth.any() else 1.0
    gaps = (gaps / unit).clip(max=1e6).astype(np.float32)
    said = near.targets if is_real else near.targets == poll.truth[:, None]
    expected = prior[0] if is_real else prior[poll.truth]
    typical = np.median(near.weights[near.weights > 0]) if near.weights.any() else 1.0
    prior_weights = (_PRIOR_WEIGHTS[lean_wide:] * typical)[:, None, None]

    def guesses(sharpness: float) -> Array:
        """By prior weight, size and row."""
        votes = near.weights * np.exp(np.float32(-sharpness) * gaps)
        totals, masses = (
            np.add.reduceat(part, np.append(0, sizes[:-1]), axis=1).cumsum(axis=1).T
            for part in (votes * said, votes)
        )
        return (totals + prior_weights * expected) / (masses + prior_weights)

    tried = np.array([guesses(sharpness) for sharpness in _SHARPNESSES])
    row_losses = _losses(tried, poll, is_real) * (poll.weights / poll.weights.mean())
    losses = row_losses.mean(axis=-1)
    best = np.unravel_index(losses.argmin(), losses.shape)
    sharp, weight, _ = best
    if lean_wide:
        excess = row_losses[:, weight, -1] - row_losses[sharp, weight, -1]
        margin = excess.std(axis=1) / np.sqrt(excess.shape[1]) + (0 if is_real else 0.01)
        sharp = np.argmax(excess.mean(axis=1) <= margin)
    by_size = losses[sharp, weight]
    size = np.argmax(by_size <= by_size.min() * (1 + _NEGLIGIBLE) + 1e-12)
    return _Setting(
        int(sizes[size]),
        float(_SHARPNESSES[sharp] / unit),
        prior_weights[weight].item(),
        tried[sharp, weight, size],
    )


def _losses(guesses: Array, poll: _Poll, is_real: bool) -> Array:
    if not is_real:
        return -np.log(np.maximum(guesses, 1e-6))
    return ((guesses - poll.truth) / (np.ptp(poll.truth) or 1)) ** 2

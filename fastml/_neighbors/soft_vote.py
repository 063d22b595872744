"""The default prediction: a vote that falls with distance, blended with the metric's estimate."""

from dataclasses import dataclass

import numpy as np

from fastml._auto.rehearsal import EstimateColumns
from fastml._data.checks import is_number
from fastml._maps.stored import Stored, expect, expect_part
from fastml._neighbors.rows import Neighbors
from fastml._neighbors.voting import tally, vote
from fastml._typing import Array

_NEAREST_FEW = 3
_TRUST_IN_MODEL = 10  # as many copies of a query as this outweigh every other row


@dataclass(eq=False)
class SoftVote(
    Stored,
    tag="soft vote",
    fields=(
        *("sharpness", "prior", "prior_weight", "estimate", "estimate_share"),
        *("copy_radius", "copy_weight", "doubt", "classes"),
    ),
):
    """A neighbour's vote is its weight times exp(-sharpness * (distance - least distance)).

    The `prior` has a vote too. Of what the fitted rows say, a share comes from the `estimate`
    in the query's point. Rows that were added later keep their whole votes.
    """

    sharpness: float
    prior: Array  # the classes' shares, or the mean value
    prior_weight: float
    estimate: EstimateColumns | None
    estimate_share: float
    copy_radius: float  # rows this near are copies of the query; 0 if no fitted row has many
    copy_weight: float  # the weight of one copy
    doubt: float  # the probability that is spread evenly over the classes
    classes: Array | None  # the codes of the fitted classes, among those added since

    @property
    def needs_neighbors(self) -> bool:
        """Whether the fitted rows have any say but through the estimate."""
        return self.estimate_share < 1 or self.copy_radius > 0

    def __call__(
        self, queries: Array, near: Neighbors | None, n_fitted: int, n_classes: int | None
    ) -> Array:
        """Class shares, or values (n, 1). `near` may be None unless it `needs_neighbors`."""
        estimated = np.zeros(1)
        if self.estimate is not None:
            estimated = self._widened(self.estimate.read(queries), n_classes)
        if near is None:
            return estimated
        votes = near.weights * np.exp(self.sharpness * (near.distances[:, :1] - near.distances))
        fitted_votes = np.where(near.rows < n_fitted, votes, 0)
        fitted_weight = self.prior_weight + fitted_votes.sum(axis=1, keepdims=True)
        totals = tally(fitted_votes, near.targets, n_classes)
        totals += self.prior_weight * self._widened(self.prior[None], n_classes)
        totals += self.estimate_share * (fitted_weight * estimated - totals)
        totals += tally(votes - fitted_votes, near.targets, n_classes)
        results = totals / (self.prior_weight + votes.sum(axis=1, keepdims=True))
        if self.classes is not None and n_classes != len(self.classes):
            results = self._with_new_classes(results, near)
        return self._towards_copies(results, near, n_classes) if self.copy_radius else results

    def _widened(self, shares: Array, n_classes: int | None) -> Array:
        if self.classes is None or n_classes == len(self.classes):
            return shares
        widened = np.zeros((len(shares), n_classes or 1))
        widened[:, self.classes] = shares
        return widened

    def _with_new_classes(self, results: Array, near: Neighbors) -> Array:
        """The sharpness was set for other classes, so a new one may win among the nearest few."""
        sharp = vote(near, _NEAREST_FEW, "linear", results.shape[1])
        sharp[:, self.classes] = 0
        return sharp + (1 - sharp.sum(axis=1, keepdims=True)).clip(0) * results

    def _towards_copies(self, results: Array, near: Neighbors, n_classes: int | None) -> Array:
        """Many copies of the query itself say more about it than any model."""
        copies = np.where(near.distances <= self.copy_radius, near.weights, 0)
        total = copies.sum(axis=1, keepdims=True)
        extra = np.maximum(total / self.copy_weight - 1, 0)
        means = tally(copies, near.targets, n_classes) / np.where(total > 0, total, 1)
        return results + extra / (extra + _TRUST_IN_MODEL) * (means - results)

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit could have left this, for points of `n_inputs` columns."""
        expect("prior", self.prior, None if self.classes is None else len(self.classes))
        positive = self.sharpness, self.prior_weight, self.copy_weight, self.doubt, 1 - self.doubt
        is_sound = all(map(is_number, (*positive, self.estimate_share, self.copy_radius)))
        if not (is_sound and min(positive) > 0 and 0 <= self.estimate_share <= 1):
            raise ValueError("its vote has a setting out of range")
        if self.estimate is not None or self.estimate_share:
            expect_part("estimate", self.estimate, EstimateColumns, n_inputs)
            expect("prior", self.prior, getattr(self.estimate, "width", None))

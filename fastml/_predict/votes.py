"""From a query's neighbours, and any model's estimate of its target, to a prediction.

Each step serves arrays and an ONNX graph's tensors alike, so it keeps to what `Tensor` has.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from fastml._model.stored import Shape, Stored, expect
from fastml._numerics.parameters import ABOVE_ZERO, BOOLEAN, FINITE, number, one_of
from fastml._tasks.voting import Neighbors, row_sums
from fastml._typing import Array

WEIGHTINGS = ("linear", "uniform", "distance")
# So that a new class of one or two rows can win. Among one fewer, the nearest row always does.
_NEAREST_FEW = 3
_TRUST_IN_MODEL = 10  # as many copies of a query as this outweigh every other row


class Vote(Stored):
    """Gives class shares, or values (n, t)."""

    distinct = False  # whether copies of a row are one voter
    smoothing = 0.0  # the probability that is spread evenly over the classes
    estimate_share = 0.0

    @property
    def needs_neighbors(self) -> bool:
        """Whether the fitted rows have any say but through the estimate."""
        return True

    def depth(self, k: int) -> int:
        """The neighbours that a vote of k reads."""
        return k

    def recoded(self, codes: Array) -> Self:
        """The vote, with class c now called codes[c]."""
        return self

    def __call__(
        self,
        near: Neighbors,
        estimates: Array | None,
        k: int,
        is_fitted: Array,
        n_classes: int | None,
    ) -> Array:
        """Predict. A neighbour `is_fitted` unless it was added after the fit."""
        raise NotImplementedError

    def estimated(self, estimates: Array, n_classes: int | None) -> Array:
        """Predict with no neighbours, unless it `needs_neighbors`."""
        raise NotImplementedError


@dataclass(eq=False)
class FixedVote(Vote, tag="fixed vote", fields=("weighting",)):
    """The k nearest rows, under a weighting that is not fitted."""

    weighting: Annotated[str, one_of(*WEIGHTINGS)]

    def depth(self, k: int) -> int:
        return k + (self.weighting == "linear")

    def __call__(
        self,
        near: Neighbors,
        estimates: Array | None,
        k: int,
        is_fitted: Array,
        n_classes: int | None,
    ) -> Array:
        return near.vote(k, self.weighting, n_classes)


@dataclass(eq=False)
class SoftVote(
    Vote,
    tag="soft vote",
    fields=(
        *("sharpness", "prior", "prior_weight", "estimate_share", "copy_radius", "copy_weight"),
        *("doubt", "classes", "units", "bounds", "distinct", "copy_falloff", "rare"),
    ),
):
    """A neighbour's vote is its weight times exp(-sharpness * (distance - least distance)).

    The `prior` has a vote too. Of what the fitted rows say, a share comes from the metric's
    estimate. Rows that were added later keep their whole votes. An added or `rare` class has its
    share among the nearest few rows.
    """

    sharpness: Annotated[float, ABOVE_ZERO]
    prior: Array  # the classes' shares, or the mean values
    prior_weight: Annotated[float, ABOVE_ZERO]
    estimate_share: Annotated[float, number(lambda share: 0 <= share <= 1, "from 0 to 1")] = 0.0
    # Rows this near are duplicates of the query; 0 if none matter.
    copy_radius: Annotated[float, FINITE] = 0.0
    copy_weight: Annotated[float, ABOVE_ZERO] = 1.0  # the weight of one copy
    smoothing: Annotated[float, number(lambda share: 0 < share < 1, "between 0 and 1")] = 1e-6
    # The fitted classes' codes, which change as classes are added.
    classes: Annotated[Array | None, Shape(None, below="d")] = None
    # For real values, each (2, t): the estimate's shift and scale, and the range that it keeps to.
    units: Annotated[Array | None, Shape(2, "d")] = None
    bounds: Annotated[Array | None, Shape(2, "d")] = None
    distinct: Annotated[bool, BOOLEAN] = True
    # Above 0, a copy's weight fades about the radius, and does not end there.
    copy_falloff: Annotated[float, number(lambda power: 0 <= power <= 100, "up to 100")] = 0.0
    # For each fitted class, 1 if it has one row, so that the estimate was not calibrated for it.
    rare: Array | None = None

    @property
    def needs_neighbors(self) -> bool:
        return self.estimate_share < 1 or self.copy_radius > 0 or self._has_rare

    @property
    def _has_rare(self) -> bool:
        return self.rare is not None and bool(self.rare.any())

    def recoded(self, codes: Array) -> Self:
        return replace(self, classes=codes[self.classes])

    def estimated(self, estimates: Array, n_classes: int | None) -> Array:
        if self.units is not None:
            estimates = self.units[0] + self.units[1] * estimates
        if self.bounds is not None:
            estimates = np.minimum(np.maximum(estimates, self.bounds[0]), self.bounds[1])
        return self._widened(estimates, n_classes)

    def __call__(
        self,
        near: Neighbors,
        estimates: Array | None,
        k: int,
        is_fitted: Array,
        n_classes: int | None,
    ) -> Array:
        votes = near.weights * np.exp(self.sharpness * (near.distances[:, :1] - near.distances))
        fitted_votes = votes * is_fitted
        fitted_weight = self.prior_weight + row_sums(fitted_votes)
        totals = near.tally(fitted_votes, n_classes)
        totals += self.prior_weight * self._widened(self.prior[None], n_classes)
        if self.estimate_share and estimates is not None:
            estimated = self.estimated(estimates, n_classes)
            totals += self.estimate_share * (fitted_weight * estimated - totals)
        totals += near.tally(votes - fitted_votes, n_classes)
        results = totals / (self.prior_weight + row_sums(votes))
        if self._has_rare or (self.classes is not None and n_classes != len(self.classes)):
            results = self._with_new_classes(results, near, n_classes)
        if self.copy_radius:
            trust = self.copy_radius, self.copy_weight, self.copy_falloff
            results = towards_copies(results, near, *trust, n_classes)
        return results

    def _widened(self, shares: Array, n_classes: int | None) -> Array:
        """The fitted classes' shares, with zeros for the classes that were added since."""
        if self.classes is None or n_classes == len(self.classes):
            return shares
        sources = np.zeros(n_classes or 1, np.int64)
        sources[self.classes] = np.arange(len(self.classes))
        return shares[:, sources] * self._fitted_classes(n_classes)

    def _fitted_classes(self, n_classes: int | None) -> Array:
        """1 for each class that the fit saw, and 0 for the others."""
        assert self.classes is not None and n_classes
        return np.bincount(self.classes, minlength=n_classes).astype(np.float64)

    def _with_new_classes(self, results: Array, near: Neighbors, n_classes: int | None) -> Array:
        """Neither the estimate nor the sharpness suits a new or rare class: the nearest few do."""
        if self.rare is None:  # as in the models of earlier releases
            is_usual = self._fitted_classes(n_classes)
        else:
            is_usual = self._widened(1 - self.rare[None], n_classes)
            results = results * is_usual + 1e-20 * is_usual
            results = results / row_sums(results)
        sharp = near.vote(_NEAREST_FEW - self._has_rare, "linear", n_classes) * (1 - is_usual)
        return sharp + np.maximum(1 - row_sums(sharp), 0) * results

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        expect("prior", self.prior, n_inputs if self.classes is None else len(self.classes))
        if self.rare is not None:
            expect("rare classes", self.rare, len(self.prior))


def towards_copies(
    results: Array,
    near: Neighbors,
    radius: float,
    weight: float,
    falloff: float,
    n_classes: int | None,
) -> Array:
    """Many copies or near duplicates of the query itself say more about it than any model."""
    copies = np.where(near.distances > radius, 0, near.weights)
    if falloff:
        reach = np.minimum(near.distances, 10 * radius) / radius
        copies = near.weights * np.exp(falloff * (1 - reach * reach))
    extra = np.maximum(row_sums(copies) / weight - 1, 0)
    return results + extra / (extra + _TRUST_IN_MODEL) * (near.mean(copies, n_classes) - results)


def probabilities(
    shares: Array, factors: Array | None, smoothing: float, n_classes: int | None
) -> Array:
    """A vote's shares under the classes' weights. With no classes, each label is on its own."""
    weighted = shares if factors is None else shares * factors.astype(shares.dtype)
    totals = row_sums(weighted) if n_classes else weighted + np.maximum(1 - shares, 0)
    return weighted * ((1 - smoothing) / totals) + smoothing / (n_classes or 2)

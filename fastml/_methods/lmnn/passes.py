"""LMNN's passes over all the rows: pick targets, weigh them, and descend."""

from collections.abc import Callable
from dataclasses import dataclass

from fastml._methods.linear.problem import LinearProblem, Penalty
from fastml._methods.lmnn import outputs
from fastml._methods.lmnn.impostors import ImpostorSearch, balanced_scale
from fastml._methods.lmnn.population import Neighborhoods
from fastml._methods.lmnn.rounds import Pass
from fastml._methods.lmnn.whitening import Whitening
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.products import embed
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows

_LONG_DESCENT = 200  # iterations


@dataclass(frozen=True)
class LMNNSettings:
    """An LMNN's parameters, as its solvers read them."""

    loss: Loss
    n_neighbors: int
    n_impostors: int | None  # None for all
    n_listed: int  # the nearest impostors that the loss or the weights need
    n_passes: int
    max_impostors: int
    penalty: float  # for each unit of the rows' weight
    # From the rows' weights, points, targets and nearest impostors to the targets' weights.
    weigh: Callable[[Array, Rows, Array, Array], Array]


class Passes:
    """A problem's map as it moves from pass to pass, with the penalty that the first one sets."""

    def __init__(
        self, problem: LinearProblem, classes: ClassSearch, settings: LMNNSettings
    ) -> None:
        self.problem, self.classes, self.settings = problem, classes, settings
        self.point, self.is_fresh = problem.start, True
        self.penalty: Penalty | None = None
        self.may_freeze = not (settings.penalty or settings.n_impostors)

    def run_pass(self, near: Neighborhoods, total_weight: float, stopping: Stopping) -> Solution:
        """Minimize with these targets. `total_weight` is the rows', which scales the penalty."""
        settings, loss = self.settings, self.settings.loss
        whitening = Whitening(self.problem.values, near.targets)
        if self.is_fresh:
            self._settle_start(whitening, near.targets, total_weight, stopping)
        this_pass = Pass(
            whitening, near.targets, self.point, stopping, self.penalty, self.may_freeze
        )
        if settings.n_impostors:
            impostors = near.impostors[:, : settings.n_impostors]
            solution = this_pass.with_fixed_impostors(impostors, near.weights, loss)
        else:
            budget = settings.max_impostors
            search = ImpostorSearch(self.classes, near.targets, near.weights, loss, budget)
            solution = this_pass.with_all_impostors(search)
        self.point, self.is_fresh = solution.point, False
        return solution

    def _settle_start(
        self, whitening: Whitening, targets: Array, total_weight: float, stopping: Stopping
    ) -> None:
        problem, loss = self.problem, self.settings.loss

        def scale_of(A: Array) -> float:
            return balanced_scale(embed(problem.values, A), self.classes, targets, loss)

        self.penalty = problem.penalty(self.settings.penalty * total_weight, scale_of)
        if self.penalty is not None:
            is_given = problem.start_is_given
            self.point = self.penalty.aligned(self.point) if is_given else self.penalty.origin
        elif not problem.start_is_given:
            start, n_classes = whitening.shrink_outliers(self.point), self.classes.codes[-1] + 1
            # A short descent should stay near the plain metric, so it keeps the identity.
            if self.may_freeze and problem.start_is_free and stopping.max_iter >= _LONG_DESCENT:
                W = outputs.low_rank_start(whitening, start.shape[1], n_classes)
                start = start if W is None else whitening.to_map(W)
            self.point = start * scale_of(start)


def run_passes(
    train: TrainingSet, problem: LinearProblem, settings: LMNNSettings, stopping: Stopping
) -> tuple[Solution, Neighborhoods, Array | None]:
    """The last pass's solution and targets, and the map that picked them."""
    classes = ClassSearch.of(train)
    descent = Passes(problem, classes, settings)
    for number in range(settings.n_passes):
        picked_by = descent.point if number else None
        Z = embed(problem.values, descent.point) if number else problem.X
        targets, impostors = classes.neighbors(Z, settings.n_neighbors, settings.n_listed)
        near = Neighborhoods(
            targets, settings.weigh(train.weights, Z, targets, impostors), impostors
        )
        solution = descent.run_pass(near, train.weights.sum(), stopping)
        if solution.status == "stopped":
            break
    return solution, near, picked_by

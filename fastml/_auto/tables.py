"""AutoMetric's recipe for tables: a view of the columns, beside an estimate of the target."""

from typing import NamedTuple

import numpy as np

from fastml._auto.additive import additive_effects, fit_additive
from fastml._auto.estimates import Estimate, estimate_effects, fit_estimate
from fastml._auto.examples import Examples, Trial, Verdict, judge
from fastml._maps.chained import IdentityMap
from fastml._maps.composite import StackedMap
from fastml._maps.linear import LinearMap
from fastml._maps.map import Map
from fastml._typing import Array

_FEWEST_ROWS = 8  # to learn anything from
_MOST_FOR_MACHINE, _WIDEST_ADDITIVE = 1500, 2048
_MOST_FOR_ESTIMATE, _MOST_ANCHORS, _MOST_CLASSES = 8000, 4000, 256
_HELD_SHARE, _MOST_HELD = 0.2, 2000
# The estimate's spread over the view's. Beside the plain metric it only breaks ties.
_ESTIMATE_WEIGHTS, _TIE_BREAK = (0.5, 1.5), 1e-4


class TableFit(NamedTuple):
    """The chosen map of the encoded rows, and what held-out rows said of it."""

    map: StackedMap
    plain_score: float
    score: float
    effects: Array  # by the table's column
    held: Array  # the numbers of some examples,
    held_points: Array  # and their points, as if they were new rows
    flatters_votes: bool  # the view or the other rows' estimates have seen the held rows


class _View(NamedTuple):
    """A map, and all rows' points under maps like it that were each blind to some rows."""

    map: Map
    blind: list[tuple[Array, Array]]


def fit_table(
    examples: Examples, sources: Array, n_columns: int, rng: np.random.RandomState
) -> TableFit:
    """Learn a view and an estimate, and keep what beats the plain metric on held-out rows.

    `sources` has the table's column behind each column of the examples.
    """
    X, n = examples.X, len(examples)
    is_small, estimate = n <= _MOST_FOR_MACHINE, None
    held = np.arange(0 if is_small else n - min(int(_HELD_SHARE * n), _MOST_HELD), n)
    is_additive = not is_small and X.shape[1] <= _WIDEST_ADDITIVE
    needs_estimate = n <= _MOST_FOR_ESTIMATE or not is_additive
    if needs_estimate and n >= _FEWEST_ROWS and examples.targets.shape[1] <= _MOST_CLASSES:
        n_judged = n if is_small else min(n // 3, _MOST_HELD)
        estimate = fit_estimate(examples[-_MOST_ANCHORS:], n_judged)
    plain, learned = _View(IdentityMap(X.shape[1]), [(held, X)]), None
    effects = [] if estimate is None else [estimate_effects(estimate.map, X, sources, n_columns)]
    if is_additive:
        additive = fit_additive(examples[: held[0]], rng)
        learned = _View(additive, [(held, additive.transform(X))])
        effects.append(additive_effects(additive, X, sources, n_columns))
    elif is_small and estimate is not None:
        blind = [(rows, X @ projection) for rows, projection in estimate.machine.blind_views]
        learned = _View(LinearMap(estimate.machine.projection.T), blind)

    stacker = _Stacker(examples, estimate)
    candidates = [(plain, _TIE_BREAK)]
    if learned is not None:
        candidates += [(learned, weight) for weight in _ESTIMATE_WEIGHTS[: 2 if estimate else 1]]
    if estimate is not None:
        candidates.append((plain, _ESTIMATE_WEIGHTS[-1]))
    verdicts = [stacker.verdict(*candidate) for candidate in candidates]
    best = _choose(verdicts)
    view, weight = candidates[best]
    if view is plain and estimate is None:
        effects = [np.bincount(sources, X.var(axis=0), n_columns)]
    stack = stacker.stack(view.map, weight)
    return TableFit(
        stack,
        verdicts[0].score,
        verdicts[best].score,
        np.sum([part / (part.sum() or 1) for part in effects], axis=0),
        held,
        stacker.held_points(stack, held),
        flatters_votes=is_small and best > 0,
    )


def _choose(verdicts: list[Verdict]) -> int:
    """The least squared error, unless the first scores higher and is not clearly worse."""
    best = int(np.argmin([verdict.errors.sum() for verdict in verdicts]))
    plain, chosen = verdicts[0], verdicts[best]
    return best if chosen.score >= plain.score or chosen.is_clearly_better(plain) else 0


def _spread(points: Array) -> float:
    return float(np.sqrt(points.var(axis=0).sum()))


class _Stacker:
    """Sets a view, scaled to a spread of 1, beside the weighted estimate if there is one."""

    def __init__(self, examples: Examples, estimate: Estimate | None) -> None:
        self.examples, self.estimate = examples, estimate
        n = len(examples)
        self.fitted = np.empty((n, 0)) if estimate is None else estimate.map.transform(examples.X)
        self.left_out = self.fitted.copy()
        if estimate is not None:
            self.left_out[-len(estimate.left_out) :] = estimate.left_out
        # An estimate that hardly varies knows nothing, and must not be magnified.
        self.unit = max(_spread(self.fitted), 0.1)

    def verdict(self, view: _View, weight: float) -> Verdict:
        """How held-out rows fare under the stack."""
        trials = []
        for held, points in view.blind:
            scaled, factor = points / (_spread(points) or 1), weight / self.unit
            queries = np.hstack([scaled[held], factor * self.left_out[held]])
            trials.append(Trial(np.hstack([scaled, factor * self.fitted]), held, queries))
        return judge(self.examples, trials)

    def stack(self, view: Map, weight: float) -> StackedMap:
        """The map. Its view is centred; its estimate is small, and stays readable as it is."""
        points = view.transform(self.examples.X[:_MOST_FOR_ESTIMATE])
        factor = 1 / (_spread(points) or 1)
        centre = np.append(factor * points.mean(axis=0), np.zeros(self.fitted.shape[1]))
        if self.estimate is None:
            return StackedMap([view], np.array([factor]), centre)
        return StackedMap([view, self.estimate.map], np.array([factor, weight / self.unit]), centre)

    def held_points(self, stack: StackedMap, held: Array) -> Array:
        """The held rows' points, with the estimates that left them out."""
        view = stack.weights[0] * stack.members[0].transform(self.examples.X[held])
        return np.hstack([view, stack.weights[-1] * self.left_out[held]]) - stack.centre

"""A model of the target: kernel ridge, a line and a forest, blended on rows that each left out.

A trial on a few rows sets each kernel's ridge, and tells which deserve the whole budget.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastml._model.maps.estimate import EstimateMap, KernelSum, linked
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.ramps import Ramps
from fastml._model.maps.terms import Line, Term
from fastml._predict.auto.calibration import LogitCalibration, blend_shares, calibrate
from fastml._predict.auto.forest import FIRST_TREES, Grove, as_forest
from fastml._predict.auto.line import best_lines
from fastml._predict.auto.ridge import (
    LOCAL,
    ROUGH,
    Kernel,
    KernelRidge,
    RidgeFit,
    stretch,
    unfitted_term,
)
from fastml._predict.auto.views.feature_machine import rough_ridge
from fastml._predict.auto.views.view import MOST_ALL_HELD, View, ViewProblem
from fastml._predict.auto.views.whitened import within_classes
from fastml._tasks.splits import Split, held_rows
from fastml._tasks.targets import Targets
from fastml._typing import Array, Rows

# A solve costs the cube of its rows, so these are budgets of time.
_TRIAL_ROWS = 1000
_MOST_ANCHORS, _MOST_TERMS = 5600, 2  # each of m terms gets 1 / sqrt(m) of the anchors
# A distance costs as much as the ramps, and wider rows would get only one for each column.
_RAMPS_EACH, _RAMPS_IN_ALL, _WIDEST_WITH_RAMPS = 8, 320, 256
# A later term starts at most two steps below the usual ridge, and is not tuned if its error is a
# fifth above the best.
_LEAST_START, _FAR_BEHIND = 0.1 / 16, 1.2
_SHARPNESS = 1.5  # a search gains from rows that are more decided than their probabilities
_SHRINKAGE = 3.0  # of the discriminant
# A line and a forest read columns one by one, and a leaf holds every output.
_WIDEST_TABLE, _MOST_TABLE_OUTPUTS = 320, 32
_TREES = 40  # fewer lose a tenth of a point, and more gain next to nothing


@dataclass(eq=False)
class Blend:
    """The map of some rows X, and for some rising `rows` its predictions had it not seen them."""

    map: EstimateMap
    X: Rows
    rows: Array
    left_out: Array
    parts: list[str]

    @cached_property
    def of_all(self) -> Array:
        """The predictions for all of X, as the map makes them."""
        return self.map.estimates(self.X)

    def of(self, rows: Array) -> Array:
        """The left-out estimates of some of those rows."""
        return self.left_out[np.searchsorted(self.rows, rows)]


class KernelTerm(NamedTuple):
    """A kernel under a learned view, or else on the columns or their ramps."""

    name: str
    kernel: Kernel
    view: View | None = None
    has_ramps: bool = False


class _TermFit(NamedTuple):
    name: str
    rows: Array
    guesses: Array
    scale: float  # of the guesses, over the sums that made them
    whole: Callable[[], list[Term]]  # the fit to keep
    ridge: float = 0.0


class _LineFit(NamedTuple):
    fit: _TermFit
    out_of_fold: list[Line]
    whole: Line


@dataclass
class BlendFitter:
    """Fits estimates to one problem, and keeps what they share."""

    problem: ViewProblem
    most_anchors: int = _MOST_ANCHORS
    n_trees: int = _TREES

    def __post_init__(self) -> None:
        self.task: Targets = self.problem.task
        self.splits = self.problem.splits()
        self.held = np.sort(held_rows(self.splits))
        self.is_small = len(self.task) <= MOST_ALL_HELD
        self.tried = self.held if self.is_small else self.held[: _TRIAL_ROWS * 2 // 3]
        self._trials: dict[str, _TermFit] = {}

    def terms(self, views: list[View]) -> list[KernelTerm]:
        """All that are worth a trial."""
        has_ramps = not self.problem.is_sparse and self.problem.X.shape[1] <= _WIDEST_WITH_RAMPS
        plain = [KernelTerm("Matérn", ROUGH, has_ramps=has_ramps), KernelTerm("Gaussian", LOCAL)]
        return plain + [
            KernelTerm(f"Matérn on {v.name}", ROUGH, v) for v in views if v.suits_kernel
        ]

    def trial_guesses(self, terms: list[KernelTerm]) -> Array:
        """What a small blend says of the rows that are `tried`."""
        fits = [*map(self._trial, terms), *self.quick_fits]
        return linked(self.task.link, self._out_of_fold_logits(fits, self.tried))

    def fit(self, terms: list[KernelTerm]) -> Blend:
        """The blend of the terms that earn a share."""
        fits = [self._trial(term) for term in terms]
        others = self.quick_fits
        if terms and not self.is_small:
            shares = self._shares(fits + others, self.tried).mean(axis=1)[: len(fits)]
            kept = np.sort(np.argsort(-shares, kind="stable")[:_MOST_TERMS])
            kept = kept[shares[kept] > 0] if shares.any() else kept[:1]
            if terms[kept[0]].view:  # only a term that learned no view can leave out every anchor
                errors = [self._error(f) for f, t in zip(fits, terms, strict=True) if not t.view]
                kept = np.append(np.argmin(errors), kept[shares[kept].argmax()])
            most = int(self.most_anchors / np.sqrt(len(kept)))
            fits = [
                self._fit(terms[at], self.held, most, fits[at].ridge, judges_all=at == kept[0])
                for at in kept
            ]
        fits += others
        shares, calibration = self._weigh(fits, self.held)
        weighed = zip(fits, shares * calibration.slopes[0], strict=True)
        earning = [(fit, factors) for fit, factors in weighed if factors.any()]
        kept_terms = [
            term.scaled(fit.scale * factors) for fit, factors in earning for term in fit.whole()
        ]
        parts = list(dict.fromkeys(fit.name for fit, _ in earning))
        fitted = EstimateMap(kept_terms, calibration.intercepts, self.task.link, None, _SHARPNESS)
        if calibration.slopes[1:].any():
            slopes, intercepts = self.problem.shared(within_classes).discriminant(_SHRINKAGE)
            fitted.slopes = slopes * calibration.slopes[1]
            fitted.intercepts = fitted.intercepts + intercepts * calibration.slopes[1]
            parts.append("a linear discriminant")
        # The first term alone can leave out the anchors that were not held.
        rows = np.union1d(fits[0].rows, self.held)
        left_out = np.tile(fitted.intercepts, (len(rows), 1))
        left_out[np.searchsorted(rows, fits[0].rows)] += fits[0].guesses * calibration.slopes[0]
        if fitted.slopes is not None:
            left_out += self.problem.X[rows] @ fitted.slopes
        left_out[np.searchsorted(rows, self.held)] = self._out_of_fold_logits(fits, self.held)
        return Blend(fitted, self.problem.X, rows, linked(self.task.link, left_out), parts)

    def _error(self, fit: _TermFit) -> float:
        guesses = fit.guesses + self.task.mean(self.task.capped_weights)
        return -self.task.judge(guesses, fit.rows).merit

    def _trial(self, term: KernelTerm) -> _TermFit:
        if term.name not in self._trials:
            most = MOST_ALL_HELD if self.is_small else _TRIAL_ROWS
            self._trials[term.name] = self._fit(term, self.tried, most, None)
        return self._trials[term.name]

    def _ridge(
        self, term: KernelTerm, view: Map | None, rows: Array, n_held: int, is_open: bool
    ) -> KernelRidge:
        X = self.problem.X[rows]
        ramps = Ramps.over_quantiles(X, _RAMPS_EACH, _RAMPS_IN_ALL) if term.has_ramps else None
        projection = view.components.T.copy() if isinstance(view, LinearMap) else None
        unfitted = unfitted_term(X, term.kernel, ramps, projection)
        return KernelRidge(unfitted, self.task, rows, n_held, is_open)

    def _fit(
        self,
        term: KernelTerm,
        judged: Array,
        most: int,
        ridge: float | None,
        judges_all: bool = False,
    ) -> _TermFit:
        """Guesses for the judged rows, from up to `most` anchors. The first split sets a ridge."""
        sides: list[tuple[Split, Map | None]] = [(s, None) for s in self.task.pooled(self.splits)]
        if term.view:
            sides = list(zip(term.view.splits, term.view.out_of_fold, strict=True))
        parts, fits = [], list[RidgeFit]()
        for (fitted, held, is_open), view in sides:
            if not len(held := np.intersect1d(held, judged)):
                continue
            anchors = np.append(self.task.sample(fitted, most - len(held) * is_open), held)
            parts.append(anchors if judges_all and is_open and len(sides) == 1 else held)
            system = self._ridge(term, view, anchors, len(parts[-1]), is_open)
            fits.append(self._tuned(system) if ridge is None else system.solve(ridge))
            ridge = fits[-1].ridge
        ridge = fits[0].ridge
        kept = fits[0].term if len(sides) == 1 and self.splits[0].open else None
        guesses = [fit.guesses for fit in fits]

        def whole() -> list[Term]:
            return [kept or self._whole(term, most, ridge)]

        return self._judged("kernel ridge", parts, guesses, whole)._replace(ridge=ridge)

    def _judged(
        self, name: str, held: list[Array], guesses: list[Array], whole: Callable[[], list[Term]]
    ) -> _TermFit:
        """From each split's held rows and its guesses for them."""
        order = np.argsort(listed := np.concatenate(held))
        rows, guessed, weights = listed[order], np.vstack(guesses)[order], self.task.capped_weights
        scale = stretch(self.task.link, guessed, self.task.centred(rows), weights[rows])
        return _TermFit(name, rows, scale * guessed, scale, whole)

    @property
    def is_table(self) -> bool:
        """Whether a line and a forest can be afforded."""
        is_narrow = not self.problem.is_sparse and self.problem.X.shape[1] <= _WIDEST_TABLE
        return is_narrow and self.task.n_outputs <= _MOST_TABLE_OUTPUTS

    @property
    def quick_fits(self) -> list[_TermFit]:
        """The lines, and the forest if it earned a share beside the terms that were tried first."""
        return [*(each.fit for each in self._lines), *self._forest]

    @cached_property
    def _lines(self) -> list[_LineFit]:
        """Of the columns as they came and, if the encoder capped any, as it left them."""
        if not self.is_table or self.task.n_classes:  # classes have their discriminant
            return []

        def fit(knee: float | None) -> _LineFit:
            lines, whole = best_lines(self.problem, self.splits, knee)
            return _LineFit(self._cross_fitted("a line", lines, lambda: [whole]), lines, whole)

        X, knee = self.problem.X, self.problem.knee
        is_capped = knee is not None and max(-X.min(), X.max()) > knee
        return [fit(knee), fit(None)] if is_capped else [fit(knee)]

    @cached_property
    def _forest(self) -> list[_TermFit]:
        """A few trees for each split, and the rest if those earn a share beside the other terms.

        They learn what the better line leaves, since a slope would take them many steps.
        """
        if not self.is_table:
            return []
        problem, rivals = self.problem, [*self._trials.values(), *(one.fit for one in self._lines)]
        line = min(self._lines, key=lambda each: self._error(each.fit), default=None)
        groves = [
            Grove(problem, split.fitted, at, line.out_of_fold[at] if line else None)
            for at, split in enumerate(self.splits)
        ]

        def whole() -> list[Term]:
            kept = groves
            if not self.splits[0].open:  # a user's splits may leave out many rows
                grove = Grove(problem, np.arange(len(self.task)), 0, line.whole if line else None)
                kept = [grove.grow(FIRST_TREES).grow(self.n_trees)]
            return [as_forest(kept), line.whole] if line else [as_forest(kept)]

        for n_trees in dict.fromkeys([FIRST_TREES, self.n_trees]):
            grown = [grove.grow(-(-n_trees // len(groves))) for grove in groves]
            fit = self._cross_fitted("a forest", grown, whole)
            if not self._shares([*rivals, fit], self.tried)[-1].any():
                return []
        return [fit]

    def _cross_fitted(
        self, name: str, models: Sequence[Callable[[Array], Array]], whole: Callable[[], list[Term]]
    ) -> _TermFit:
        """From a model for each split."""
        held = [split.held for split in self.splits]
        guesses = [model(self.problem.X[rows]) for model, rows in zip(models, held, strict=True)]
        return self._judged(name, held, guesses, whole)

    def _tuned(self, system: KernelRidge) -> RidgeFit:
        """From the first term's ridge, and no further if it is far behind another term."""
        if not (earlier := list(self._trials.values())):
            return system.best(self.problem.shared(rough_ridge))
        limit = min(map(self._error, earlier)) * system.weights[system.held].sum()
        return system.best(max(earlier[0].ridge, _LEAST_START), _FAR_BEHIND * limit)

    def _whole(self, term: KernelTerm, most: int, ridge: float) -> KernelSum:
        rows = self.task.sample(np.arange(len(self.task)), most)
        view = term.view.final if term.view else None
        return self._ridge(term, view, rows, 0, True).solve(ridge).term

    @staticmethod
    def _guesses(fits: list[_TermFit], rows: Array) -> Array:
        return np.array([fit.guesses[np.searchsorted(fit.rows, rows)] for fit in fits])

    def _shares(self, fits: list[_TermFit], rows: Array) -> Array:
        """Each fit's share of each output. Classes share alike."""
        guesses, truth = self._guesses(fits, rows), self.task.centred(rows)
        weights, t = self.task.capped_weights, self.task.n_outputs
        blocks = [slice(None)] if self.task.n_classes else [slice(j, j + 1) for j in range(t)]
        shares = np.empty((t, len(fits)))
        for block in blocks:
            shares[block] = blend_shares(guesses[..., block], truth[:, block], weights[rows])
        return shares.T

    def _scores(self, fits: list[_TermFit], shares: Array, rows: Array) -> Array:
        """What is calibrated: the blended guesses, and any discriminant's scores."""
        blended = np.einsum("mnt,mt->nt", self._guesses(fits, rows), shares)
        if self.task.known_classes is not None and not self.problem.is_sparse:
            return np.array([blended, self._discriminant[np.searchsorted(self.held, rows)]])
        return blended[None]

    def _weigh(self, fits: list[_TermFit], rows: Array) -> tuple[Array, LogitCalibration]:
        """The shares and the calibration that suit these rows."""
        task, shares = self.task, self._shares(fits, rows)
        weights, prior = task.capped_weights[rows], task.mean(task.capped_weights)
        if task.link == "identity":
            return shares, LogitCalibration(np.ones((1, task.n_outputs)), prior)
        scores = self._scores(fits, shares, rows)
        return shares, calibrate(scores, task.matrix(rows), weights, prior, task.link)

    def _out_of_fold_logits(self, fits: list[_TermFit], rows: Array) -> Array:
        """Each half of the rows under the other half's blend, since its own would flatter it."""
        logits = np.empty((len(rows), self.task.n_outputs))
        halves = np.unique(self.task.group_codes[rows], return_inverse=True)[1] % 2
        for half in np.unique(halves):
            own = halves == half
            shares, calibration = self._weigh(fits, rows if own.all() else rows[~own])
            logits[own] = calibration.logits(self._scores(fits, shares, rows[own]))
        return logits

    @cached_property
    def _discriminant(self) -> Array:
        """The held rows' scores (n, t), each by a fit to the other folds."""
        scores = np.empty((len(self.held), self.task.n_outputs))
        for split in self.splits:
            A, b = self.problem.side(split).shared(within_classes).discriminant(_SHRINKAGE)
            scores[np.searchsorted(self.held, split.held)] = self.problem.X[split.held] @ A + b
        return scores - scores.mean(axis=1, keepdims=True)

"""The contrastive metric, as an estimator."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fastml._methods.contrastive.choice import USUAL_PENALTY, PenaltySearch
from fastml._methods.contrastive.matches import Classmates, Matches, Partners
from fastml._methods.contrastive.problem import ContrastiveProblem, ContrastiveSettings
from fastml._methods.contrastive.stream import ContrastiveStream
from fastml._methods.contrastive.wide import Sketch
from fastml._methods.fitting.method import Method
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.sampling import arrange, draw_seed
from fastml._methods.fitting.scaling import settle_scaling
from fastml._methods.linear.principal import Principal, has_equal_lengths
from fastml._model.maps.cosine import CosineMap
from fastml._model.maps.linear import LinearMap
from fastml._model.stored import expect_part
from fastml._numerics.checks import is_count
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.parameters import (
    AUTO,
    BOOLEAN,
    COUNT,
    NON_NEGATIVE,
    NONE,
    Rule,
    number,
    one_of,
)
from fastml._numerics.population import MOST_SUMMED
from fastml._numerics.scaling import stacked
from fastml._tasks.labels import Labels, read_supervision
from fastml._tasks.pairs import distractors
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import LinearLearner

_WIDE = 100  # columns, among which a row's length says little beside its direction


class ContrastiveMetric(Method, LinearLearner):
    """A linear adapter for embeddings, by the supervised contrastive loss (Khosla et al., 2020).

    A row maps to ``u = normalize(L (x - mean))``, and picks another with a probability
    proportional to ``exp(u . u' / temperature)``. Its term is the mean of -log probability over
    its classmates. The fit minimizes the sum of the terms plus ``penalty * |L - I|**2``, in
    units that give a typical row length 1.

    `fit` takes labels or `Pairs`. Each row of a similar pair should pick the other, from all the
    rows that any pair names; a dissimilar pair makes sure that a batch holds that negative. The
    penalty is chosen by a search from the first row of each held-out match, among the rows of X.

    Parameters
    ----------
    n_components : int, optional
        The rows of L; the leading principal axes then take the place of I. By default L is
        square, up to 4096 dense or 1024 sparse columns. Wider rows get one output for each of
        up to 2048 training rows, and else 256. From pairs, up to 4096 more outputs keep the
        plain metric of such rows, so that words which no pair holds still count.
    penalty : float or "auto", default="auto"
        The pull towards the plain metric. "auto" chooses on held-out rows from 0.3 to 100, times
        the columns for each output, and keeps the plain metric unless one is clearly better.
    temperature : float, default=0.1
        Lower values attend to the nearest negatives.
    normalize : bool or "auto", default="auto"
        Scale the outputs to length 1, so that L2, cosine and inner-product indexes all agree.
        The plain metric is then the cosine. "auto" does so for rows that are of equal length,
        or at least 100 wide. Without it, ``-|u - u'|**2 / 2`` replaces ``u . u'``.
    generalize : {"rows", "classes"}, default="rows"
        Whether queries will belong to the training classes or to others. That is what gets
        held out.
    standardize : bool or "auto", default="auto"
        As in `LMNN`.
    max_queries : int, "auto" or None, default="auto"
        The most rows of one step. If that is all of them, as with None, the solver is L-BFGS.
        Otherwise it is Adam, for 4 passes of 15 to 500 batches, and rows pick within their
        batch. "auto" is all of up to 512 rows, and else 256. Unless it is None, the batches come
        from a sample of 200,000 labelled rows, and no more of a mapped or Dask array is held.
    early_stopping : bool or "auto", default="auto"
        True chooses the iterations on held-out rows too, and the plain metric is a candidate.
        "auto" leaves the guarding to `penalty`.
    max_iter : int, default=200
        The most iterations of L-BFGS, or passes of Adam.
    tol : float, default=1e-4
        L-BFGS ends when an iteration gains less than this share of the objective.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L.
    mean_ : ndarray of shape (n_features,)
        The centre of the formula above; 0 if the plain cosine was kept.
    offset_ : ndarray of shape (n_components,)
        ``L mean_`` if the outputs are not normalized, and else 0.
    penalty_ : float
        The penalty used; infinite if the plain metric was kept.
    objective_, objective_error_ : float
        The objective among all the training rows, and its standard error. That is 0 up to
        200,000 rows; beyond them, 2000 terms are sampled.
    objective_history_, n_iter_, converged_
        As in `SBFIML`. Adam's values are estimates from its batches.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastml import ContrastiveMetric, retrieval_scores
    >>> X, y = load_digits(return_X_y=True)
    >>> metric = ContrastiveMetric(16, penalty=100, normalize=True).fit(X[::2], y[::2])
    >>> before = retrieval_scores(X[1::2], y[1::2])
    >>> after = retrieval_scores(metric.transform(X[1::2]), y[1::2])
    >>> after["map_at_r"] > before["map_at_r"] + 0.05
    True
    """

    learns_from = (Labels, Pairs)
    parameter_rules = {
        "n_components": COUNT | NONE,
        "penalty": NON_NEGATIVE | AUTO,
        "temperature": number(lambda value: 1e-3 <= value <= 1e3, "from 0.001 to 1000"),
        "normalize": BOOLEAN | AUTO,
        "generalize": one_of("rows", "classes"),
        "max_queries": Rule(lambda value: is_count(value, 4), "an integer from 4") | AUTO | NONE,
    }
    _streams = True
    _stored = {**Method._stored, "stream": "_stream_"}
    _has_guard = False  # its penalty guards it
    temperature: float
    normalize: bool | str
    generalize: str
    _stream_: ContrastiveStream

    def __init__(
        self,
        n_components: int | None = None,
        *,
        penalty: float | str = "auto",
        temperature: float = 0.1,
        normalize: bool | str = "auto",
        generalize: str = "rows",
        standardize: bool | str = "auto",
        max_queries: int | str | None = "auto",
        early_stopping: bool | str = "auto",
        max_iter: int = 200,
        tol: float = 1e-4,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _matches(self, X: Rows, y: Any) -> tuple[Rows, Matches]:
        """The rows that the supervision speaks of, in memory, and what it says."""
        if isinstance(y, Labels):
            most = None if self.max_queries is None else MOST_SUMMED
            train, population = arrange(X, y, most, 0, self.random_state)
            share = len(train) / len(population) if population else 1.0
            return train.X, Classmates(train.codes, train.weights / share, train.copies, share)
        rows, partners = Partners.of(y, X.shape[0])
        return X[rows], partners

    def _settings(self, X: Rows) -> ContrastiveSettings:
        normalize = self.normalize
        if normalize == "auto":
            normalize = X.shape[1] >= _WIDE or has_equal_lengths(X)
        return ContrastiveSettings(
            self.n_components,
            float(self.temperature),
            bool(normalize),
            self.standardize,
            self.max_queries,
            draw_seed(self.random_state),
        )

    def _choose(
        self,
        X: Rows,
        matches: Matches,
        others: list[Rows],
        settings: ContrastiveSettings,
        stopping: Stopping,
    ) -> tuple[float, int]:
        """The penalty, which is infinite for the plain metric, and the most iterations."""
        if self.penalty != "auto" and not self._stops_early:
            return float(self.penalty), self.max_iter
        trials = PenaltySearch(X, matches, others, settings, self.generalize)
        penalty = trials.penalty() if self.penalty == "auto" else float(self.penalty)
        if penalty == math.inf or not self._stops_early:
            return penalty, self.max_iter
        iterations = trials.iterations(penalty, stopping)
        return penalty if iterations else math.inf, iterations

    def _solve(self, problem: Problem) -> Fit:
        y, stopping = problem.y, problem.stopping
        X, matches = self._matches(problem.X, y)
        settings, others, sketch = self._settings(X), [], None
        frame = settings.frame(X)
        if isinstance(y, Pairs):
            unnamed = distractors(y.indices[y.weights > 0], problem.X.shape[0], settings.seed)
            others = [problem.X[unnamed]] if len(unnamed) else []
            sketch = Sketch.of(stacked([X, *others]), self.n_components)
        penalty, max_iter = self._choose(X, matches, others, settings, stopping)
        if penalty == math.inf:
            frame = frame.for_plain_metric(settings.normalize)
            plain = ContrastiveProblem.of(frame, X, matches, settings)
            return self._plain_fit(plain, sketch or Sketch.of(X, self.n_components))
        loss = ContrastiveProblem.of(frame, X, matches, settings, penalty, stopping.dtype)
        start = _start(loss, problem.earlier, sketch.signs.shape[0] if sketch else 0)
        A, history, status = loss.solve(start, replace(stopping, max_iter=max_iter))
        if self._stops_early and status == "max_iter":  # stopping short is the point
            status = "converged"
        history[-1], error = loss.objective(A)
        learned = sketch.to_map(frame, A, settings.normalize) if sketch else loss.to_map(A)
        stream = ContrastiveStream(frame.mean, frame.factors, float(matches.weights.sum()))
        fit = _about_the_mean(frame, learned, Solution(A, history, status))
        return fit.with_attributes(penalty_=penalty, objective_error_=error, _stream_=stream)

    def _plain_fit(self, loss: ContrastiveProblem, sketch: Sketch | None) -> Fit:
        """The plain metric, in the user's units. A later stream or warm start begins afresh."""
        objective, error = loss.objective(loss.origin)
        # Early stopping chose no iterations. An infinite penalty takes one, which does not move.
        history = [objective] * (1 if self._stops_early else 2)
        frame, normalize = loss.frame, loss.settings.normalize
        if not self.standardize:
            frame = replace(frame, factors=np.ones_like(frame.factors))
        plain = (
            sketch.to_map(frame, None, normalize)
            if sketch
            else frame.to_map(frame.origin, normalize)
        )
        fit = _about_the_mean(frame, plain, Solution(loss.origin, history, "converged"))
        return fit.with_attributes(penalty_=math.inf, objective_error_=error)

    def partial_fit(self, X: Table, y: Any) -> Self:
        """Learn from one more batch of a stream, in one pass of Adam.

        Rows pick only within their batch, so it needs several classes, with some classmates;
        any class may be new. The first batch, or an earlier `fit`, fixes the mean and the map
        that the penalty pulls towards. Nothing is held out: ``penalty="auto"`` is that fit's
        choice, or else 3 for ``generalize="rows"`` and 30 for "classes", scaled as it would be.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n_samples, n_features)
            The batch's rows.
        y : array-like of shape (n_samples,), or Pairs
            Their classes, or pairs of them.

        Returns
        -------
        self
            Its `objective_` is that of this batch.
        """
        resume = hasattr(self, "_stream_")
        with self._fitting(resume):
            rows = self._check_rows(X) if resume else self._check_training_rows(X)
            name = type(self).__name__
            supervision = read_supervision(y, None, rows.shape[0], self.learns_from, name)
            settled, rows, _ = settle_scaling(self, rows, supervision)
            X, matches = self._matches(rows, supervision)
            settings = settled._settings(X)
            if resume:
                settings = settings._replace(normalize=isinstance(self._map_, CosineMap))
                stream, frame = self._stream_, self._stream_.frame(self.components_)
            else:
                frame = settings.frame(X, stream=True)
                stream = ContrastiveStream(frame.mean, frame.factors)
            penalty = vars(self).get("penalty_", math.inf)
            if self.penalty != "auto":
                penalty = float(self.penalty)
            elif penalty == math.inf:
                penalty = USUAL_PENALTY[self.generalize] * frame.compression
            stream, loss, A = stream.after(X, matches, frame, settings, penalty)
            objective, error = loss.objective(A)
            history = [*vars(self).get("objective_history_", [objective]), objective]
            fit = _about_the_mean(frame, loss.to_map(A), Solution(A, history, "converged"))
            fit = fit.with_attributes(penalty_=penalty, objective_error_=error, _stream_=stream)
            self._adopt(self._keep(fit), X)
        return self

    def _check_state(self) -> None:
        super()._check_state()
        if hasattr(self, "_stream_"):
            expect_part("stream", self._stream_, ContrastiveStream, self.n_features_in_)


def _start(loss: ContrastiveProblem, earlier: Any, n_plain_outputs: int) -> Array:
    """The plain metric or, for a warm start, the earlier fit's learned outputs."""
    if not hasattr(earlier, "_stream_"):
        return loss.origin
    frame, L = loss.frame, earlier.components_[: -n_plain_outputs or None]
    if len(L) != (len(frame.mean) if frame.square else frame.origin.shape[1]):
        raise ValueError(f"warm_start needs n_components={len(L)}, as in the earlier fit.")
    return frame.from_components(L)


def _about_the_mean(frame: Principal, fitted: LinearMap, solution: Solution) -> Fit:
    """A fit whose map subtracts the rows' mean, and so needs no other centre."""
    if not isinstance(fitted, CosineMap):
        fitted = replace(fitted, origin=frame.mean)
    return replace(Fit.of(fitted, solution, mean_=frame.mean), is_centred=True)

"""What the classifier and the regressor share: the fit, and the predictions."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from fastml._columns.inference import COLUMN_TYPES
from fastml._core.notices import silenced
from fastml._core.threads import threads
from fastml._model.maps.chained import IdentityMap
from fastml._model.stored import expect, expect_part
from fastml._model.summary import Summary
from fastml._numerics.blocks import lazily
from fastml._numerics.checks import MAX_ROWS
from fastml._numerics.parameters import AUTO, BOOLEAN, COUNT, NONE, SIZE, Rule, one_of
from fastml._numerics.tables import as_table, take_rows
from fastml._predict import anchors, fitting, learners, records
from fastml._predict import ids as keys
from fastml._predict.auto.metric import AutoMetric
from fastml._predict.calibration import HeldOut, fit_vote
from fastml._predict.confidence import (
    Intervals,
    Judges,
    LaterRows,
    Novelty,
    Ranges,
    nearest_distances,
)
from fastml._predict.edits import Editable
from fastml._predict.explanation import explained
from fastml._predict.report import summary_of
from fastml._predict.rows import RowBatch
from fastml._predict.searches import check_size
from fastml._predict.votes import WEIGHTINGS, FixedVote, SoftVote, Vote
from fastml._tasks.reading import SPLITTER, with_splitting
from fastml._tasks.targets import Targets
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Learner

_NEXT_ID = Rule(lambda value: type(value) is int and value >= 0, "an integer from 0 up")
_ROWS_FOR_RANGES = 500  # beside the held-out ones, which may all be of one time or place


class NeighborsEstimator(Editable):
    """Learns a metric, indexes the training rows under it, and fits a vote of the nearest."""

    _stored = {
        "batches": "_batches_",
        "metric": "_plain_",
        "vote": "_vote_",
        "left out": "_left_out_",
        "merges ties": "_merges_ties_",
        "next id": "_next_id_",
        "has given ids": "_has_given_ids_",
        "anchor ids": "_anchor_ids_",
        "novelty": "_novelty_",
        "intervals": "_intervals_",
        "later rows": "_later_",
    }
    parameter_rules = {
        "learner": NONE | Rule(learners.is_learner, "a metric learner or a transformer"),
        "n_neighbors": AUTO | COUNT,
        "weights": one_of("auto", *WEIGHTINGS),
        "column_types": COLUMN_TYPES,
        "cv": SPLITTER,
        "verbose": BOOLEAN | SIZE,
    }
    learner: Any
    n_neighbors: int | str
    weights: str
    column_types: Any
    cv: Any
    verbose: bool | int
    random_state: Seed
    _novelty_: Novelty | None = None
    _intervals_: Intervals | None = None
    _later_: LaterRows | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.learner is None or learners.is_learner(self.learner):
            takes = get_tags(AutoMetric() if self.learner is None else self.learner).input_tags
            for name in ("pairwise", "positive_only", "sparse", "allow_nan"):
                setattr(tags.input_tags, name, getattr(takes, name))
        return tags

    @property
    def feature_importances_(self) -> Array:
        """The learner's share for each input column, if it has them."""
        check_is_fitted(self)
        return self.learner_.feature_importances_

    @property
    def column_types_(self) -> dict[Any, str]:
        """What the learner reads each column as, if it is an `AutoMetric`."""
        check_is_fitted(self)
        return (learners.innermost(self.learner_) or self.learner_).column_types_

    @property
    def _n_classes(self) -> int | None:
        """None unless each row has one class."""
        return len(self.classes_) if self._batches_[0].targets.dtype.kind == "i" else None

    @property
    def _n_outputs(self) -> int:
        return self._n_classes or self._batches_[0].targets.shape[1]

    @property
    def _consults_neighbors(self) -> bool:
        """False where the metric's kernel ridge answers alone."""
        return self._vote_.needs_neighbors or len(self._batches_) > 1

    def _fit_rows(
        self,
        X: Table,
        y: Any,
        task: Targets,
        *,
        is_weighted: bool,
        groups: Any,
        ids: Any,
        earlier: Any,
    ) -> None:
        """Fit the learner to y, index X with the targets of its `task`, and fit the vote."""
        size = None if isinstance(self.n_neighbors, str) else int(self.n_neighbors)
        check_size(size or 1, len(task))
        ids = None if ids is None else keys.of_rows(ids, len(task))
        # A list of splits serves twice, where a generator of them would be used up.
        cv = list(self.cv) if isinstance(self.cv, Iterator) else self.cv
        target = "values" if task.target == "values" else "classes"
        settings = {"random_state": self.random_state, "cv": cv, "verbose": self.verbose}
        settings |= {"target": target, "column_types": self.column_types}
        self.learner_ = learners.unfitted(self.learner, earlier, settings)
        taken = getattr(learners.innermost(self.learner_, frozen=False), "column_types", None)
        if self.column_types not in ("auto", taken):
            raise ValueError(
                "column_types needs an AutoMetric with none of its own as the learner."
            )
        if isinstance(self.learner_, AutoMetric) and records.are_records(X):
            X = records.as_named_frame(X)
        weights = task.weights if is_weighted else None
        given = fitting.FitArguments(X, y, weights, groups, with_splitting(task, groups, cv))
        if isinstance(self.learner_, AutoMetric):
            batch, held, left_out = fitting.fit_with_default(self.learner_, given)
        else:
            needs_held = size is None or (size > 1 and self.weights == "auto")
            batch, held, left_out = fitting.fit_with(self.learner_, given, needs_held, not size)
        inner = learners.innermost(self.learner_)
        if not getattr(inner, "_reads_objects", False):
            self._note_columns(X)
        self._left_out_, self._merges_ties_ = left_out, True
        self._note_given(batch, weights, ids)
        self._has_given_ids_ = ids is not None
        if batch.anchors is not None:
            self._anchor_ids_ = (
                batch.anchors.astype(np.int64) if ids is None else ids[batch.anchors]
            )
        if inner is None:
            self._plain_ = IdentityMap(batch.points.shape[1])
        if held is None:
            self._vote_ = FixedVote("uniform" if size == 1 else self.weights)
            self.n_neighbors_ = k = size or 1
        else:
            k = self._fit_vote(batch, held, size, task)
        # An interval is a promise, so it is worth a trial fit that a vote of a given size is not.
        may_try = size and target == "values" and not isinstance(self.learner_, AutoMetric)
        judged = batch
        if held is None or may_try:
            judged, learner = replace(batch), self.learner_ if may_try else None
            held = fitting.held_out_rows(learner, given, judged, batch.points, batch.points)
            held = held.searched_by(self._metric.index)
        self._calibrate(X, judged, held, k)
        batch.examples = batch.anchors = None
        self._batches_ = [batch.narrowed(self._metric.index)]

    def _fit_vote(self, batch: RowBatch, held: HeldOut, size: int | None, task: Targets) -> int:
        """Fit the vote, and return its size among the held-out examples."""
        self._vote_, self.n_neighbors_ = vote, k = fit_vote(held, self.weights, size)
        assert batch.groups is not None
        if isinstance(vote, SoftVote) and vote.distinct:
            inner = learners.innermost(self.learner_)
            # A learned column has counted the targets of a row's copies already.
            if not (vote.copy_radius or (inner and inner._reader.has_learned_columns)):
                vote.copy_radius, vote.copy_weight = fitting.copy_trust(batch, self._metric)
            self.n_neighbors_ = max(self.n_neighbors_, min(batch.most_classes(), len(batch) - 1))
        elif size is None:  # each row that voted stood for its copies
            self.n_neighbors_ *= int(np.count_nonzero(task.weights)) // len(held.task)
        if not vote.estimate_share:
            batch.estimates = None
        return k

    def _calibrate(self, X: Table, batch: RowBatch, held: HeldOut, k: int) -> None:
        """Keep how remote the held-out rows were and, of real values, how far off their guesses."""
        if not held.placements or batch.examples is None:
            return
        judges, learner = Judges.of(held, batch), learners.unfrozen(self.learner_)
        later = None if held.later is None else Judges.of_later(held, batch)
        ranges = None
        present = np.flatnonzero(batch.row_weights)
        read = np.union1d(judges.rows, present[:: 1 + len(present) // _ROWS_FOR_RANGES])
        read = read if later is None else np.union1d(read, later.rows)
        rows = np.empty((len(read), 0))
        if isinstance(learner, Learner) and not getattr(learner, "_reads_objects", False):
            some = X if len(read) == len(batch) else take_rows(as_table(X), read)
            with silenced():  # the fit has said it
                rows = learner._check_rows(some)
            ranges = Ranges.of(rows, learner._reader)
        distances = nearest_distances(held, batch)[judges.places]
        self._novelty_ = Novelty.of(distances, judges, ranges, rows[read.searchsorted(judges.rows)])
        if held.units is not None:
            self._intervals_ = Intervals.of(held, judges, batch, self._vote_, k)
        if later is not None:
            cells = rows[read.searchsorted(later.rows)]
            self._later_ = LaterRows.of(held, later, batch, ranges, cells)

    def _calibrated(self, part: Any, method: str) -> Any:
        if part is None:
            raise ValueError(
                f"{method} needs held-out rows, and this model has none: it had too few rows to "
                "spare any, or an earlier release fitted it. Fit it again."
            )
        return part

    def novelty(self, X: Table) -> Array:
        """Find how unlike the indexed rows each row is, from 0 to 1.

        It is the share of the fit's held-out rows that were nearer to the training rows than this
        one is, so about 1% of ordinary rows score above 0.99. A value far outside its column's
        range, or many missing cells, count as distance, though the metric may cap or fill them.

        Parameters
        ----------
        X : array-like, CSR matrix, data frame, dict or list of dicts
            The queries, of shape (n, n_features).

        Returns
        -------
        ndarray of shape (n,)
            The shares.
        """
        model = self._asked(X)
        novelty = self._calibrated(model._novelty_, "novelty")
        with threads(self.n_threads):
            points, _, rows = model._locate(X)
            distances = model._search("all").nearest(points, 1).distances[:, 0]
        if rows is points:  # the rows of a large file, which come only as their points
            return replace(novelty, ranges=None)(distances, rows)
        if (later := model._later_) is None:
            return novelty(distances, rows)
        return np.where(later.holds(rows), later.novelty(distances, rows), novelty(distances, rows))

    def _lazily(self, method: str, X: Any, like: Array) -> Any:
        """A method's results for a Dask array, as a lazy one of rows such as `like`."""
        self._check_columns(X)
        return lazily(self, method, X, like)

    def _as_new_rows(self) -> Iterator[tuple[int | None, Array, Array | None]]:
        """Each batch's place, points and estimates, as they would be for rows not yet seen."""
        for place, batch in enumerate(self._batches_):
            yield place, batch.as_new_rows(None if place else self._left_out_), batch.estimates

    def _votes(self, X: Table | None) -> Iterator[Array]:
        """Class shares or values (n, t), for a few rows at a time. None is the indexed rows."""
        if X is not None:
            return self._votes_at([(None, *self._locate(X, bool(self._vote_.estimate_share))[:2])])
        least = 1 if self._vote_.distinct else self.n_neighbors_
        check_size(least, self.n_samples_fit_, spare=1)
        return self._votes_at(self._as_new_rows())

    def _votes_at(self, asking: Iterable[tuple[int | None, Rows, Array | None]]) -> Iterator[Array]:
        """The votes for some points and estimates, which may be those of the batch at a place."""
        vote, k, n_classes = self._vote_, self.n_neighbors_, self._n_classes
        kind, n_fitted = "distinct" if vote.distinct else "weighted", len(self._batches_[0])
        width = n_classes or k * self._n_outputs
        for place, queries, estimates in asking:
            dtype = queries.dtype if hasattr(self, "classes_") else np.float64
            if estimates is not None and not self._consults_neighbors:
                yield vote.estimated(estimates, n_classes).astype(dtype)
                continue
            search = self._search(kind)
            for piece, near in self._neighborhoods(search, queries, vote.depth(k), width, place):
                estimated = None if estimates is None else estimates[piece]
                results = vote(near, estimated, k, near.rows < n_fitted, n_classes)
                yield results.astype(dtype, copy=False)

    def explain(self, X: Table, Y: Table) -> Array:
        """Find each column's share of the distance from row i of X to row i of Y.

        The shares divide up the squared distance. A column gets none if the two cells are equal,
        if the metric ignores it, or if its difference only offsets another column's. This explains
        the distance by which `kneighbors` searches; `summary` tells how far predictions rest on it.

        Parameters
        ----------
        X, Y : array-like, CSR matrix or data frame of shape (n, n_features)
            Rows, in the form that `fit` took: say, queries and their nearest training rows.

        Returns
        -------
        ndarray of shape (n, n_features)
            Shares from 0 to 1. A row sums to 1, or to 0 if the distance is 0.
        """
        check_is_fitted(self)
        with threads(self.n_threads):
            return explained(self._snapshot(), self._as_table(X), self._as_table(Y))

    def to_onnx(self, path: str | os.PathLike[str], *, float64: bool = False) -> None:
        """Write the whole prediction as an ONNX graph, to serve without Python. Needs onnx.

        For a table of numbers, the graph takes "X", of shape (n, n_features). For one with levels,
        dates or vectors, it has an input for each column, under that column's name. It gives
        "prediction", as `predict` does, and for a classifier "probabilities" too. It does not check
        its input.

        Parameters
        ----------
        path : str or path-like
            The file. An earlier one is replaced only once the new one is whole.
        float64 : bool, default=False
            Take and compute in float64, even where float32 is accurate enough.
        """
        from fastml._predict.graph import export

        with threads(self.n_threads):
            export(self._asked(None), path, float64)

    def summary(self) -> Summary:
        """Tell what the fit read, left out, tried and chose, with the held-out scores.

        Returns
        -------
        Summary
            It prints as text, and shows as a table in a notebook.
        """
        check_is_fitted(self)
        return summary_of(self)

    def _check_state(self) -> None:
        learner = learners.unfrozen(self.learner_)
        learner._check_loaded()
        first, width, n_classes = self._batches_[0], learner._map_.n_outputs, self._n_classes
        if self._plain_ is not None:
            expect_part("metric", self._plain_, IdentityMap, width)
        expect_part("vote", self._vote_, Vote, self._n_outputs)
        for batch in self._batches_:
            expect_part("training rows", batch, RowBatch, width)
            shape = () if n_classes else (self._n_outputs,)
            if (batch.ids is None) != (self._next_id_ is None):
                raise ValueError("only some of its rows have ids")
            if not len(batch) and batch.targets.shape == (0, *shape):
                continue
            expect("labels", batch.targets, len(batch), *shape, indices_below=n_classes)
            if any(each.estimates is not None for each in self._batches_):
                expect("estimates", batch.estimates, len(batch), len(vars(self._vote_)["prior"]))
            if batch.search is not None:
                batch.index(self._index)
        if not any(batch.has_voters for batch in self._batches_):
            raise ValueError("its weights are all zero")
        BOOLEAN.check("its rule for ties", self._merges_ties_)
        (NONE | _NEXT_ID).check("its next id", self._next_id_)
        # Rows may have been removed since the vote's size was chosen.
        check_size(self.n_neighbors_, self.n_samples_fit_ if first.ids is None else MAX_ROWS)
        n_anchors = sum(len(term.coefficients) for term, _ in anchors.kernels(learner._map_))
        owners = self._anchor_ids_
        if owners is not None and (owners.shape != (n_anchors,) or owners.dtype.kind not in "iS"):
            raise ValueError("its anchors and their rows do not match")
        if self._novelty_ is not None:
            expect_part("novelty", self._novelty_, Novelty, learner._reader.n_outputs)
        if self._intervals_ is not None:
            expect_part("intervals", self._intervals_, Intervals, self._n_outputs)
        if self._later_ is not None:
            expect_part("later rows", self._later_, LaterRows, learner._reader.n_outputs)
            if self._later_.errors is not None:
                expect("errors of later rows", self._later_.errors, None, self._n_outputs)
        if self._left_out_ is not None:
            rows, columns = self._left_out_
            expect("left-out rows", rows, None, indices_below=len(first))
            expect("left-out estimates", columns, len(rows), min(columns.shape[-1], width))
        if learner.n_features_in_ != self.n_features_in_:
            raise ValueError("its columns and its learner's do not match")

"""What the classifier and the regressor share: the fit, added rows and the predictions."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from fastml._columns.inference import COLUMN_TYPES
from fastml._core.threads import threads
from fastml._model.maps.chained import IdentityMap
from fastml._model.stored import expect, expect_part
from fastml._model.summary import Summary, counted
from fastml._numerics.blocks import lazily
from fastml._numerics.parameters import AUTO, BOOLEAN, COUNT, NONE, SIZE, Rule, one_of
from fastml._numerics.scaling import dense
from fastml._predict import fitting, learners
from fastml._predict.auto.metric import AutoMetric
from fastml._predict.calibration import fit_vote
from fastml._predict.explanation import explained
from fastml._predict.report import summary_of
from fastml._predict.rows import RowBatch
from fastml._predict.searches import Searches, check_size
from fastml._predict.votes import WEIGHTINGS, FixedVote, SoftVote, Vote
from fastml._tasks.labels import row_weights
from fastml._tasks.reading import SPLITTER, with_splitting
from fastml._tasks.targets import Targets
from fastml._typing import Array, Seed, Table


class NeighborsEstimator(Searches):
    """Learns a metric, indexes the training rows under it, and fits a vote of the nearest."""

    _stored = {
        "batches": "_batches_",
        "metric": "_plain_",
        "vote": "_vote_",
        "left out": "_left_out_",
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
    _vote_: Vote
    # Some fitted rows' numbers, and their points' last columns had the fit not seen their targets.
    _left_out_: list[Array] | None = None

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
        self, X: Table, y: Any, task: Targets, is_weighted: bool, groups: Any, earlier: Any
    ) -> None:
        """Fit the learner to y, index X with the targets of its `task`, and fit the vote."""
        size = None if isinstance(self.n_neighbors, str) else int(self.n_neighbors)
        check_size(size or 1, len(task))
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
        weights = task.weights if is_weighted else None
        given = fitting.FitArguments(X, y, weights, groups, with_splitting(task, groups, cv))
        if isinstance(self.learner_, AutoMetric):
            batch, held, left_out = fitting.fit_with_default(self.learner_, given)
        else:
            needs_held = size is None or (size > 1 and self.weights == "auto")
            batch, held, left_out = fitting.fit_with(self.learner_, given, needs_held, not size)
        if not getattr(learners.innermost(self.learner_), "_reads_objects", False):
            self._note_columns(X)
        self._batches_, self._left_out_ = [batch], left_out
        if learners.innermost(self.learner_) is None:
            self._plain_ = IdentityMap(batch.points.shape[1])
        if held is None:
            weighting = "uniform" if size == 1 else self.weights
            self._vote_, self.n_neighbors_ = FixedVote(weighting), size or 1
            return
        self._vote_, self.n_neighbors_ = vote, _ = fit_vote(held, self.weights, size)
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

    def _lazily(self, method: str, X: Any, like: Array) -> Any:
        """A method's results for a Dask array, as a lazy one of rows such as `like`."""
        self._check_columns(X)
        return lazily(self, method, X, like)

    def _new_batch(self, X: Table, targets: Array, sample_weight: ArrayLike | None) -> RowBatch:
        """Some rows to add. With no weights of their own, each weighs as a fitted row does."""
        first = self._batches_[0]
        if targets.shape[1:] != first.targets.shape[1:]:
            raise ValueError(
                f"y must have {counted(first.targets[0].size, 'column')}, as in fit, not "
                f"{targets[0].size}."
            )
        weights = None if first.weights is None else np.full(len(targets), first.typical_weight)
        if sample_weight is not None:
            weights = row_weights(sample_weight, len(targets))
        with threads(self.n_threads):
            points, estimates, rows = self._locate(X, first.estimates is not None)
            points = sparse.csr_array(points) if sparse.issparse(first.points) else dense(points)
            located = learners.Located(points.astype(first.points.dtype), estimates, rows)
            return fitting.new_batch(located, targets, weights)

    def _as_new_rows(self) -> Iterator[tuple[int | None, Array, Array | None]]:
        """Each batch's place, points and estimates, as they would be for rows not yet seen."""
        for place, batch in enumerate(self._batches_):
            yield place, batch.as_new_rows(None if place else self._left_out_), batch.estimates

    def _votes(self, X: Table | None) -> Iterator[Array]:
        """Class shares or values (n, t), for a few rows at a time. None is the indexed rows."""
        if not hasattr(self, "_batches_"):  # the full check would be a tenth of one prediction
            check_is_fitted(self)
        vote, k, n_classes = self._vote_, self.n_neighbors_, self._n_classes
        if X is None:
            check_size(1 if vote.distinct else k, self.n_samples_fit_, spare=1)
        kind, n_fitted = "distinct" if vote.distinct else "weighted", len(self._batches_[0])
        width = n_classes or k * self._n_outputs
        asking = (
            self._as_new_rows()
            if X is None
            else [(None, *self._locate(X, bool(vote.estimate_share))[:2])]
        )
        for place, queries, estimates in asking:
            dtype = queries.dtype if hasattr(self, "classes_") else np.float64
            if estimates is not None and not self._consults_neighbors:
                yield vote.estimated(estimates, n_classes).astype(dtype)
                continue
            for piece, near in self._neighborhoods(queries, kind, vote.depth(k), width, place):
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
            return explained(self, X, Y)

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

        check_is_fitted(self)
        with threads(self.n_threads):
            export(self._snapshot(), path, float64)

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
            expect("labels", batch.targets, len(batch), *shape, indices_below=n_classes)
            if any(each.estimates is not None for each in self._batches_):
                expect("estimates", batch.estimates, len(batch), len(vars(self._vote_)["prior"]))
        check_size(self.n_neighbors_, self.n_samples_fit_)
        if self._left_out_ is not None:
            rows, columns = self._left_out_
            expect("left-out rows", rows, None, indices_below=len(first))
            expect("left-out estimates", columns, len(rows), min(columns.shape[-1], width))
        if learner.n_features_in_ != self.n_features_in_:
            raise ValueError("its columns and its learner's do not match")

"""Adding, replacing and removing a model's rows, and leaving no trace of the last in its file.

An edit works on a snapshot, which then takes the model's place in one step. So a query in another
thread sees all of the edit or none, and one that fails changes nothing.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastml._core.notices import warn
from fastml._core.threads import threads
from fastml._model.estimator import Estimator
from fastml._model.storage.state import State
from fastml._model.summary import counted
from fastml._numerics.scaling import dense
from fastml._predict import anchors, fitting, learners
from fastml._predict import ids as keys
from fastml._predict.rows import RowBatch, appended
from fastml._predict.searches import Searches
from fastml._tasks.labels import row_weights
from fastml._typing import Array, Rows, Table

_NONE = np.empty(0, np.int64)
_editing_lock = threading.RLock()


def _after_fork() -> None:
    global _editing_lock
    _editing_lock = threading.RLock()  # the thread that held it may not exist here


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Editable(Searches):
    """An estimator whose indexed rows may come and go."""

    _next_id_: int | None = None  # above every integer id that a row has had
    _anchor_ids_: Array | None = None  # of the row behind each anchor of the default's kernels
    _has_given_ids_ = False  # whether the user has named any row

    @contextmanager
    def _editing(self) -> Iterator[Self]:
        """A snapshot to change, which becomes the model unless the block fails."""
        check_is_fitted(self)
        with _editing_lock, threads(self.n_threads):
            model = self._snapshot()
            yield model
            if not any(batch.has_voters for batch in model._batches_):
                raise ValueError("That would leave the model with no row that has a vote.")
            model._compact(beyond=0.5)
            model._after_edit()
            self.__dict__ = model.__dict__

    def _after_edit(self) -> None:
        """Bring up to date whatever follows from the rows."""

    def remove(self, ids: Any) -> Self:
        """Erase some rows. They are never found and never vote again, and `save` holds no copy.

        Later rows' positions move up, and their ids stay. What was learned from the rows stays
        until the next fit, as do the anchors of any learner but the default.

        Parameters
        ----------
        ids : int, str, UUID, or a sequence of them
            The rows' entries in `ids_`. If any is unknown, no row is removed.

        Returns
        -------
        self
        """
        wanted = np.unique(keys.encoded(ids))
        with self._editing() as model:
            model._name_rows()
            if len(unknown := np.delete(wanted, keys.find(wanted, model._drop(wanted)[0]))):
                raise ValueError(f"No row has the id {keys.named(unknown)}, so none was removed.")
            model._forget_anchors(wanted)
        return self

    def _add(self, X: Table, targets: Array, sample_weight: ArrayLike | None, ids: Any) -> None:
        """Index some rows in a snapshot, in the place of any that have their ids."""
        first, n = self._batches_[0], len(targets)
        if targets.shape[1:] != first.targets.shape[1:]:
            wanted = counted(int(np.prod(first.targets.shape[1:])), "column")
            raise ValueError(f"y must have {wanted}, as in fit, not {targets[0].size}.")
        weights = None if sample_weight is None else row_weights(sample_weight, n)
        if weights is None and first.weights is not None:  # each weighs as a fitted row does
            weights = np.full(n, next(filter(None, (b.typical_weight for b in self._batches_))))
        own, located = None, self._locate(X, first.estimates is not None)
        if ids is not None:
            own = keys.of_rows(ids, n)
            self._name_rows()
            self._has_given_ids_ = True
            replaced, old_targets = self._drop(own)
            # A whole table that is only sent again must not cost the metric all its anchors.
            at = keys.places(own, replaced)
            same = at[(targets[at] == old_targets).reshape(len(at), targets[0].size).all(axis=1)]
            if self._forget_anchors(replaced, own[same], located.rows[same]):
                located = self._locate(X, first.estimates is not None)
        elif self._next_id_ is not None:
            own = keys.encoded(range(self._next_id_, self._next_id_ + n))
        points, estimates, rows = located
        points = sparse.csr_array(points) if sparse.issparse(first.points) else dense(points)
        # A large fit's points may have been rounded, which these have yet to show that they bear.
        dtype = points.dtype if first.is_large else first.points.dtype
        batch = fitting.new_batch(
            learners.Located(points.astype(dtype), estimates, rows), targets, weights
        )
        self._note_given(batch, weights, own)
        self._batches_ = appended(self._batches_, batch, self._index)

    def _note_given(self, batch: RowBatch, weights: Array | None, ids: Array | None) -> None:
        """Give a new batch the ids of its rows, and hide those that the user gave no weight."""
        if weights is not None and not weights.all():
            batch.absent = weights == 0
        if ids is not None:
            batch.ids = ids
            self._count_past(ids)

    def _count_past(self, ids: Array) -> None:
        self._next_id_ = max(self._next_id_ or 0, int(keys.integers(ids).max(initial=-1)) + 1)

    def _name_rows(self) -> None:
        """Put ids in the batches: any that the user assigned to `ids_`, or else the positions."""
        if "ids_" not in vars(self) and self._next_id_ is not None:
            return
        ids = self._own_ids()
        if "ids_" in vars(self):
            assigned = self.ids_
            if len(assigned) == len(ids):
                assigned = [
                    own if id_ is None else id_ for id_, own in zip(assigned, ids, strict=True)
                ]
            earlier, ids = keys.encoded(ids), keys.of_rows(assigned, len(ids))
            if self._anchor_ids_ is not None:
                self._anchor_ids_ = ids[keys.places(earlier, self._anchor_ids_)]
            del self.ids_
            self._has_given_ids_ = True
        self._compact()
        parts = np.split(ids, np.cumsum([len(batch) for batch in self._batches_[:-1]], dtype=int))
        self._batches_ = [
            b.changed(ids=part) for b, part in zip(self._batches_, parts, strict=True)
        ]
        self._count_past(ids)

    def _drop(self, ids: Array) -> tuple[Array, Array]:
        """Remove the rows that have any of these ids, and return their ids and targets."""
        batches, found, targets = [], [], []
        for batch in self._batches_:
            assert batch.ids is not None
            slots = keys.find(batch.ids, ids)
            slots = slots[batch.remains[slots]]
            found.append(batch.ids[slots])
            targets.append(batch.targets[slots])
            batches.append(batch.without(slots))
        self._batches_ = batches[:1] + [batch for batch in batches[1:] if len(batch)]
        # `fastml fit --explain` keeps each row's cells too.
        if any(map(len, found)) and isinstance(table := getattr(self, "table_", None), dict):
            self.table_ = {name: part for name, part in table.items() if name != "rows"}
        return np.concatenate(keys.alike(found)), np.concatenate(targets)

    def _forget_anchors(self, ids: Array, kept: Array = _NONE, rows: Rows = None) -> bool:
        """Take these ids' anchors out of the metric, and tell whether there were any.

        The ids that are `kept` have new `rows`, and an anchor stays if its row is as it was.
        """
        learner, owners = self.learner_, self._anchor_ids_
        if owners is None:
            if len(ids) and anchors.kernels(self._metric):
                warn(
                    "The model does not know which rows are its kernel's anchors, since an earlier "
                    "release fitted it or its AutoMetric is wrapped. They stay until the next fit."
                )
            return False
        is_gone = np.zeros(len(owners), bool)
        is_gone[keys.find(owners, ids)] = True
        if is_gone.any() and len(kept) and rows.shape[1] == learner._reader.n_outputs:
            is_gone &= ~anchors.are_made_of(learner._map_, rows, keys.places(kept, owners))
        if is_gone.any():
            thinned, self._anchor_ids_ = anchors.forgetting(learner._map_, owners, is_gone)
            self.learner_ = learner._with(_map_=thinned)
        return bool(is_gone.any())

    def _for_storage(self) -> Self:
        model = self._snapshot()
        if hasattr(model, "_batches_"):
            model._compact()
            if "ids_" in vars(model):
                model.ids_ = model.ids_  # with a place for each row
        return model

    def __copy__(self) -> Self:
        return self._snapshot()

    def __getstate__(self) -> State:
        model = self._for_storage()
        if hasattr(model, "_batches_"):
            model._batches_ = [batch.changed(search=None) for batch in model._batches_]
        return Estimator.__getstate__(model)

    def _for_file(self) -> Self:
        with threads(self.n_threads):
            model = self._for_storage()
            index, is_distinct = model._index, model._vote_.distinct
            model._batches_ = [batch.for_file(index, is_distinct) for batch in model._batches_]
        return model

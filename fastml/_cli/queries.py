"""The rows that a command puts to a saved model, by its TABLE and options."""

import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastml._cli import ambiguity, data, formats, frames, libsvm
from fastml._cli.arguments import DECIMAL_MARKS
from fastml._cli.table import Sheet, clean_name
from fastml._cli.targets import as_classes, missing_value_codes
from fastml._columns import ORDERS
from fastml._columns.ambiguity import AmbiguityError, quoted
from fastml._columns.blocks import Block, Categorical, Dates, Numbers
from fastml._columns.cells import MISSING_TEXTS, Column
from fastml._columns.legacy import OpenReader
from fastml._columns.notation import Notation
from fastml._columns.reader import TableReader
from fastml._model.stored import Stored
from fastml._numerics.tables import OTHER_LEVEL
from fastml._predict.learners import unfrozen
from fastml._typing import Array


class Origin(NamedTuple):
    """What `fit` keeps of its table with a model, as the attribute `table_`."""

    targets: Sequence[str] = ()
    missing: Sequence[str] = ()
    skipped: Sequence[int] = ()  # the places, among the rows of data, of those not indexed
    rows: Array | None = None  # the indexed rows as the learner reads them, for --explain
    plans: Mapping[str, Any] | None = None  # by column, the stored fields of its `Numbers`
    id: str | None = None  # the column that names the rows

    @classmethod
    def of(cls, model: Any) -> "Origin":
        """What a model holds of its table. One that was fitted in Python holds nothing."""
        match getattr(model, "table_", {}):
            case {"targets": list(targets), "missing": list(missing), "skipped": list(skipped)}:
                if {*map(type, targets + missing)} <= {str} and {*map(type, skipped)} <= {int}:
                    plans, name = model.table_.get("plans"), model.table_.get("id")
                    name = name if isinstance(name, str) else None
                    return cls(targets, missing, skipped, _rows_of(model), plans, name)
        return cls()

    def store(self, model: Any) -> None:
        """Put it on a fitted model."""
        model.table_ = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in self._asdict().items()
            if value is not None
        }

    def plan(self, name: str, block: Block) -> Block:
        """How the table wrote a column that the model got as bare numbers, or else `block`."""
        try:
            if not (block.is_plain and self.plans and name in self.plans):
                return block
            fields = {**self.plans[name], "position": block.position}
            plan: Any = Stored.from_fields(Numbers.tag, fields)
            plan.check(block.position + 1)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The model is damaged: {error}.") from None
        return plan

    def names(self, model: Any) -> Array:
        """What each indexed row is called: its id, or its number among the rows of data, from 1."""
        ids = model._own_ids()
        if model._has_given_ids_:
            return ids
        before = np.asarray(self.skipped, float) - np.arange(len(self.skipped))
        return 1 + ids + np.searchsorted(before, ids, side="right")

    def positions(self, model: Any) -> dict[str, int]:
        """Each indexed row's position, by its name as it would be typed."""
        return {str(name): at for at, name in enumerate(self.names(model).tolist())}

    def without(self, positions: Sequence[int]) -> "Origin":
        """Without the cells of some indexed rows."""
        return self if self.rows is None else self._replace(rows=np.delete(self.rows, positions, 0))


def _rows_of(model: Any) -> Array | None:
    """The stored rows, unless they are no longer the model's, as after an `add` in Python."""
    rows = model.table_.get("rows")
    reader = getattr(getattr(model, "learner_", None), "_reader", None)
    if not (isinstance(rows, np.ndarray) and reader and hasattr(model, "feature_names_in_")):
        return None
    is_whole = rows.shape == (model.n_samples_fit_, reader.n_outputs) and rows.dtype.kind == "f"
    return rows if is_whole else None


class Queries:
    """Reads tables by a model's own plans, into matrices that its `twin` takes as they are."""

    def __init__(self, options: Namespace, model: Any) -> None:
        self.options, self.model, self.origin = options, model, Origin.of(model)
        options.missing = [*options.missing, *self.origin.missing]
        self.learner = unfrozen(getattr(model, "learner_", model))
        self.takes_missing_values = hasattr(self.learner, "_reader_")
        is_earlier = self.origin.targets and self.origin.plans is None
        plain = (OpenReader if is_earlier else TableReader)(model.n_features_in_, [])
        self.reader: TableReader = getattr(self.learner, "_reader_", plain)
        self._warned: set[int] = set()
        self.twin = self._for_matrices(self.learner)
        if self.learner is not model:
            self.twin = self._for_matrices(model)._with(learner_=self.twin)

    def _for_matrices(self, estimator: Any) -> Any:
        twin = estimator._with(n_features_in_=self.reader.n_outputs)
        vars(twin).pop("feature_names_in_", None)
        if "_reader_" in vars(twin):
            twin._reader_ = TableReader(self.reader.n_outputs, [])
        return twin

    def with_added_rows(self) -> Any:
        """The model, with the rows that its twin has gained."""
        own = vars(self.model).keys() & {"learner_", "n_features_in_", "feature_names_in_"}
        model = self.twin._with(**{name: getattr(self.model, name) for name in own})
        if (fitted := self.twin.learner_._map_) is not self.learner._map_:  # it lost an anchor
            model.learner_ = self.learner._with(_map_=fitted)
        return model

    @cached_property
    def names(self) -> Array:
        """What the output calls each indexed row."""
        return self.origin.names(self.model)

    def sheets(self, in_batches: bool) -> Iterator[Sheet]:
        """The TABLE, whose header should name the model's columns."""
        names = [*getattr(self.model, "feature_names_in_", []), *self.options.target]
        return formats.sheets(self.options, [clean_name(name) for name in names], in_batches)

    def labelled(self, sheet: Sheet, names: Sequence[str]) -> tuple[Array, Array, Sheet]:
        """The rows that have the targets of these names, those targets, and their sheet."""
        model, types = self.model, data.declared_types(sheet, self.options)
        regress = not hasattr(model, "classes_")
        wanted = {clean_name(name) for name in getattr(model, "feature_names_in_", sheet.columns)}
        others = [name for name in sheet.columns if name in wanted and name not in names]
        if not regress and len(names) == 1:  # NA is a label if the fit kept it
            types[names[0]] = "level" if MISSING_TEXTS & {*model.classes_.tolist()} else "text"
        found = data.examine(sheet, names, others, types, self.options, regress)
        noted = [cell for cell in found.ambiguities if cell.column in names]
        ambiguity.refuse([*noted, *missing_value_codes(found.targets, types, regress)], found.sheet)
        is_missing = data.missing_targets(found.targets, regress)
        sheet = found.sheet.without(is_missing, "with no target")
        y = data.target_values(found.targets, regress)[~is_missing]
        y = as_classes(y, model.classes_.tolist()) if y.dtype == object else y
        return self.matrix(sheet, names), y, sheet

    def matrix(self, sheet: Sheet, targets: Sequence[str] = ()) -> Array:
        """The model's columns, read: by name, or in order if either has no names."""
        options, used = self.options, self.reader.used
        types = data.declared_types(sheet, options)
        names = _names(
            sheet, options, self.model, {*sheet.targets, *targets, sheet.group, options.id}, types
        )
        found = sheet.find([names[block.position] for block in used], "which the model needs")
        columns, plans = {}, {block.position: block for block in self.reader.blocks}
        for block, name in zip(used, found, strict=True):
            columns[block.position] = sheet.column(name, options.missing)
            plan = self.origin.plan(names[block.position], block)
            plans[block.position] = as_asked(plan, options, types.get(name))
        decimal = DECIMAL_MARKS.get(options.decimal) or getattr(self.learner, "decimal", None)
        order = options.date_order or getattr(self.learner, "date_order", None)
        reader = replace(self.reader, blocks=list(plans.values()))
        try:
            notation = Notation((), decimal, order, sheet.trusts_points)
            matrix = reader.read_columns(columns, len(sheet.rows), notation)
        except AmbiguityError as error:
            ambiguity.refuse(error.ambiguities, sheet)
        if not self.takes_missing_values and np.isnan(matrix).any():
            way_out = "Fill them in, or fit the auto method, which takes missing values."
            X = frames.frame(dict(zip(found, matrix.T, strict=True)), sheet.rows)
            frames.require_numbers(X, "This model", way_out)
        for block in used:
            if isinstance(block, Categorical) and len(block.levels) and not block.projection:
                self._warn_of_new(block.position, columns[block.position], matrix, sheet.rows)
        return matrix

    def _warn_of_new(self, position: int, column: Column, matrix: Array, rows: Array) -> None:
        new = np.flatnonzero(matrix[:, self.reader.sources.searchsorted(position)] == OTHER_LEVEL)
        if len(new) and position not in self._warned:
            self._warned.add(position)
            warnings.warn(
                f"Column {column.name!r}, row {rows[new[0]]}: "
                f"{quoted(column.cells[column.codes[new[0]]])} is not a category that the model "
                "knows; it was absent or rare in the fit.",
                stacklevel=2,
            )


def as_asked(block: Block, options: Namespace, kind: str | None) -> Block:
    """A plan, with what the options say of this table."""
    if isinstance(block, Numbers | Dates) and kind == block.type:
        block = replace(block, is_declared=True)
    if isinstance(block, Numbers) and options.decimal:
        return replace(block, decimal=DECIMAL_MARKS[options.decimal], has_thousands=False)
    if isinstance(block, Dates) and options.date_order and block.order in ORDERS:
        return replace(block, order=options.date_order)
    return block


def _names(
    sheet: Sheet, options: Namespace, model: Any, spare: set[str | None], types: dict[str, str]
) -> list[str]:
    """What the table calls each of the model's columns."""
    names = [clean_name(name) for name in getattr(model, "feature_names_in_", [])]
    width = model.n_features_in_
    if sheet.omits_zeros:
        zeros = Column("", np.zeros(len(sheet.rows)))

        def rows_from(first: int) -> Array:
            columns = (sheet.columns.get(str(first + at), zeros).data for at in range(width))
            return np.column_stack(list(columns))

        if not names:
            first = options.first_index
            first = libsvm.first_index(sheet, model, rows_from) if first is None else first
            names = [str(first + at) for at in range(width)]
        for name in filter(str.isdecimal, names):
            sheet.columns.setdefault(name, Column(name, zeros.data))
    kept = [name for name in sheet.columns if name not in spare and types.get(name) != "ignore"]
    if names and (options.header is not False or set(names) <= set(kept)):
        if len(set(names)) < width:
            raise ValueError("The model's columns differ only in spacing. Use it from Python.")
        return names
    if not options.header:
        ambiguity.check_header(sheet, kept, target=None)
    if len(kept) != width:
        raise ValueError(
            f"The model takes {width} columns, in order, but the table has {len(kept)}. Leave any "
            "others out with --ignore COLUMN."
        )
    return kept

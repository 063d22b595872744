"""The rows that a command puts to a saved model, by its TABLE and options."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastml._cli import ambiguity, data, formats, frames, libsvm
from fastml._cli.table import Sheet, clean_name
from fastml._cli.targets import as_classes, missing_value_codes
from fastml._columns.ambiguity import AmbiguousCell, noting, quoted
from fastml._columns.blocks import Block, Categorical, Dates, Numbers
from fastml._columns.cells import MISSING_TEXTS, Column
from fastml._columns.notation import Notation
from fastml._columns.reader import TableReader
from fastml._typing import Array, Table


class Origin(NamedTuple):
    """What `fit` keeps of its table with a model, as the attribute `table_`."""

    targets: Sequence[str] = ()
    missing: Sequence[str] = ()
    skipped: Sequence[int] = ()  # the places, among the rows of data, of those not indexed
    rows: Array | None = None  # the indexed rows as the learner reads them, for --explain

    @classmethod
    def of(cls, model: Any) -> "Origin":
        """Nothing, for a model that was fitted in Python."""
        match getattr(model, "table_", {}):
            case {"targets": list(targets), "missing": list(missing), "skipped": list(skipped)}:
                if {*map(type, targets + missing)} <= {str} and {*map(type, skipped)} <= {int}:
                    return cls(targets, missing, skipped, _rows_of(model))
        return cls()

    def store(self, model: Any) -> None:
        """Put it on a fitted model."""
        lists = {name: list(value) for name, value in self._asdict().items() if name != "rows"}
        model.table_ = lists if self.rows is None else lists | {"rows": self.rows}

    def row_numbers(self, indexed: Array) -> Array:
        """The numbers of some indexed rows among the rows of data, from 1."""
        before = np.asarray(self.skipped, float) - np.arange(len(self.skipped))
        return 1 + indexed + np.searchsorted(before, indexed, side="right")


def _rows_of(model: Any) -> Array | None:
    """The stored rows, unless they are no longer the model's, as after an `add` in Python."""
    rows = model.table_.get("rows")
    reader = getattr(getattr(model, "learner_", None), "_reader", None)
    if not (isinstance(rows, np.ndarray) and reader and hasattr(model, "feature_names_in_")):
        return None
    is_whole = rows.shape == (model.n_samples_fit_, reader.n_outputs) and rows.dtype.kind == "f"
    return rows if is_whole else None


def read_sheet(options: Namespace, model: Any) -> Sheet:
    """The TABLE, whose header should name the model's columns. It takes the fit's --missing."""
    options.missing = [*options.missing, *Origin.of(model).missing]
    names = [*getattr(model, "feature_names_in_", []), *options.target]
    return formats.read(options, [clean_name(name) for name in names])


def takes_missing_values(model: Any) -> bool:
    """Whether it has a reader of columns."""
    return _reader(model) is not None


def labelled(
    sheet: Sheet, names: Sequence[str], options: Namespace, model: Any
) -> tuple[Table, Array, Sheet]:
    """The rows that have the targets of these names, those targets, and the sheet of those rows."""
    regress, types = not hasattr(model, "classes_"), data.declared_types(sheet, options)
    wanted = {clean_name(name) for name in getattr(model, "feature_names_in_", sheet.columns)}
    others = [name for name in sheet.columns if name in wanted and name not in names]
    if not regress and len(names) == 1:
        missing_texts = MISSING_TEXTS.intersection(
            model.classes_.tolist()
        )  # such as NA, which the fit kept
        types[names[0]] = "level" if missing_texts else "text"
    found = data.examine(sheet, names, others, types, options, regress)
    noted = [cell for cell in found.ambiguities if cell.column in names]
    ambiguity.refuse([*noted, *missing_value_codes(found.targets, types, regress)], found.sheet)
    is_missing = data.missing_targets(found.targets, regress)
    sheet = found.sheet.without(is_missing, "with no target")
    y = data.target_values(found.targets, regress)[~is_missing]
    y = as_classes(y, model.classes_.tolist()) if y.dtype == object else y
    return features(sheet, options, model, names), y, sheet


def features(sheet: Sheet, options: Namespace, model: Any, targets: Sequence[str] = ()) -> Table:
    """The columns that the model was fitted to: by name, or in order if either has no names."""
    known = list(getattr(model, "feature_names_in_", []))
    types = data.declared_types(sheet, options)
    reader = _reader(model) or TableReader(model.n_features_in_, [])
    needed = np.unique(reader.sources).tolist()
    names = _names(sheet, options, model, {*sheet.targets, *targets, sheet.group}, types)
    found = sheet.find([names[at] for at in needed], "which the model needs")
    columns = [sheet.column(name, options.missing) for name in found]
    notation, noted = data.notation_of(sheet, columns, options), list[AmbiguousCell]()
    cells = {name: np.full(len(sheet.rows), np.nan) for name in names}
    for at, column in zip(needed, columns, strict=True):
        block = reader.block(at)
        if isinstance(block, Numbers | Dates) and types.get(column.name) == block.type:
            block = replace(block, is_declared=True)
        with noting(noted):
            cells[names[at]] = _typed(block, column, notation, sheet.rows)
    ambiguity.refuse(noted, sheet)
    X = frames.frame(cells, sheet.rows)
    if not takes_missing_values(model):
        way_out = "Fill them in, or fit the auto method, which takes missing values."
        frames.require_numbers(X, "This model", way_out)
    return X.set_axis(known, axis=1) if known else X.to_numpy()


def _reader(model: Any) -> TableReader | None:
    return getattr(getattr(model, "learner_", model), "_reader_", None)


def _names(
    sheet: Sheet, options: Namespace, model: Any, spare: set[str | None], types: dict[str, str]
) -> list[str]:
    """What the table calls each of the model's columns."""
    names = [clean_name(name) for name in getattr(model, "feature_names_in_", [])]
    width, zeros = model.n_features_in_, np.zeros(len(sheet.rows))
    if sheet.omits_zeros:

        def rows_from(first: int) -> Array:
            columns = (sheet.columns.get(str(first + at), zeros) for at in range(width))
            return np.column_stack(list(columns))

        if not names:
            first = options.first_index
            first = libsvm.first_index(sheet, model, rows_from) if first is None else first
            names = [str(first + at) for at in range(width)]
        for name in filter(str.isdecimal, names):
            sheet.columns.setdefault(name, zeros)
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


def _typed(block: Block, column: Column, notation: Notation, rows: Array) -> Any:
    """The cells in a form that is unambiguous to the model."""
    if isinstance(block, Categorical):
        return _as_known_categories(block, column, rows)
    part = block.read(column, notation)
    if isinstance(block, Numbers) and block.largest_share is not None:
        return frames.as_percentages(part.fixed[:, 0])
    return frames.as_typed(
        block, column, part.fixed[:, 0] if isinstance(block, Numbers | Dates) else part.fixed
    )


def _as_known_categories(block: Categorical, column: Column, rows: Array) -> Array:
    """Levels as the model spells them, with a warning of any that are new."""
    codes = block.codes(column)
    texts = np.array(
        [None if code != code else text for code, text in zip(codes, column.texts, strict=True)],
        object,
    )
    if block.projection is None:
        texts[codes >= 0] = block.levels[codes[codes >= 0].astype(int)]
        if len(block.levels) and len(new := np.flatnonzero(codes[column.codes] < 0)):
            first = quoted(texts[column.codes[new[0]]])
            warnings.warn(
                f"Column {column.name!r}, row {rows[new[0]]}: {first} is not a category that the "
                f"model knows; it was absent or rare in the fit ({len(new)} such in the column).",
                stacklevel=2,
            )
    return texts[column.codes]

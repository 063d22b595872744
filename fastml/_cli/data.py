"""The rows that a command works on, from its TABLE and options."""

from argparse import Namespace
from typing import Any

from fastml._cli import values
from fastml._cli.table import Sheet, clean_name, looks_numeric, parse
from fastml._cli.text import read_text
from fastml._typing import Array, Table

DECIMAL_MARKS = {"point": ".", "comma": ","}


def labelled(options: Namespace) -> tuple[Table, Array]:
    """Every column but the target and the ignored ones, as a data frame; and the labels."""
    if options.target is None:
        raise ValueError("Name the table's column of class labels with --target COLUMN.")
    target = clean_name(options.target)
    sheet = parse(read_text(options.table, options.encoding), [target])
    sheet.require([target], "given as --target")
    names = [name for name in _not_ignored(sheet, options) if name != target]
    for name in set(names).intersection(sheet.unnamed):
        raise ValueError(f"The header has no name for {name}. Name it, or add --ignore {name!r}.")
    if not names:
        raise ValueError("The table has no feature columns besides the target. Add some numbers.")
    return _frame(sheet, names, options, ", or add --ignore {name!r}"), values.labels(sheet, target)


def for_model(options: Namespace, model: Any) -> Table:
    """The columns that the model was fitted to: by name, or in order if it has no names."""
    known = list(getattr(model, "feature_names_in_", []))
    names = [clean_name(name) for name in known]
    sheet = parse(read_text(options.table, options.encoding), names)
    kept = _not_ignored(sheet, options)
    if known:
        sheet.require(names, "which the model needs")
        return _frame(sheet, names, options, "").set_axis(known, axis=1)
    if all(map(looks_numeric, kept)) and kept != [str(at) for at in range(len(kept))]:
        raise ValueError("The table's first row holds numbers. Add a header row of column names.")
    if len(kept) != model.n_features_in_:
        raise ValueError(
            f"The model has {model.n_features_in_} unnamed features, but the table has "
            f"{len(kept)} columns. Leave the others out with --ignore COLUMN."
        )
    return _frame(sheet, kept, options, "").to_numpy()


def _not_ignored(sheet: Sheet, options: Namespace) -> list[str]:
    ignored = [clean_name(name) for name in options.ignore]
    sheet.require(ignored, "given as --ignore")
    return [name for name in sheet.cells.columns if name not in ignored]


def _frame(sheet: Sheet, names: list[str], options: Namespace, way_out: str) -> Table:
    matrix = values.numbers(sheet, names, DECIMAL_MARKS.get(options.decimal), way_out)
    return type(sheet.cells)(matrix, columns=names)

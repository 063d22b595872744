"""The rows that a command works on, from its TABLE and options."""

import warnings
from argparse import Namespace
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml._cli import doubts, formats, values
from fastml._cli.table import Sheet, as_cell, clean_name, listed, looks_numeric
from fastml._typing import Array, Table


class Labelled(NamedTuple):
    """Rows to learn from. A file's X is a data frame, indexed by the spreadsheet's row numbers."""

    X: Table
    y: Array  # strings for classes, floats for amounts
    groups: Array | None = None

    @property
    def regress(self) -> bool:
        return self.y.dtype.kind == "f"

    @property
    def positive(self) -> str | None:
        """Of two classes, the greater number or the later word: 1 and not 0, yes and not no."""
        if self.y.dtype != object or len(classes := set(self.y)) != 2:
            return None
        return max(classes, key=float if all(map(values.is_plain_number, classes)) else str)


def labelled(options: Namespace) -> Labelled:
    """The target, the groups, and every other column that is not ignored."""
    sheet = formats.read(options, _names(options.target))
    target = target_name(sheet, options)
    group = sheet.find(_names(options.group), "given as --group")
    names = [name for name in _not_ignored(sheet, options) if name not in (target, *group)]
    for name in set(names).intersection(sheet.unnamed):
        raise ValueError(f"The header has no name for {name}. Name it, or add --ignore {name!r}.")
    declared = sheet.find(options.categorical, "given as --categorical")
    gaps = _gaps(options)
    text = {n for n in names if n in declared or values.holds_categories(sheet, n, gaps)}
    regress = options.regress or _is_measurement(sheet, target)
    if not options.header:
        doubts.check_header(sheet, set(names) - text - gaps, target, regress)
    way_out = " Or add --ignore {name!r}, or --categorical {name!r} if it holds categories."
    X = _without_empty_columns(_frame(sheet, names, text, options, way_out))
    for name in X.columns:
        doubts.warn_of_identifier(name, X[name].to_numpy())
        if name in text:
            doubts.warn_of_lookalikes(name, X[name].dropna().unique(), "categories")
    y = targets(sheet, target, options, regress)
    if not regress:
        doubts.check_classes(target, y)
    return Labelled(X, y, values.labels(sheet, group[0]) if group else None)


def digits(options: Namespace) -> Labelled:
    """The table to demonstrate on: scikit-learn's images of handwritten digits."""
    from sklearn.datasets import load_digits

    if options.target or options.ignore or options.group or options.categorical or options.regress:
        raise ValueError("Options about columns need a TABLE. Name the file first.")
    return Labelled(*load_digits(return_X_y=True))


def for_model(options: Namespace, model: Any) -> tuple[Table, Sheet]:
    """The columns that the model was fitted to: by name, or in order if either has no names."""
    known = list(getattr(model, "feature_names_in_", []))
    names = [clean_name(name) for name in known]
    sheet = formats.read(options, [*names, *_names(options.target)])
    spare = {sheet.target, *_names(options.target)}
    kept = [name for name in _not_ignored(sheet, options) if name not in spare]
    if sheet.omits_zeros:
        names = names or [str(at + ("0" not in kept)) for at in range(model.n_features_in_)]
        for name in filter(str.isdecimal, names):
            sheet.columns.setdefault(name, np.zeros(len(sheet.rows)))
    if not names or (options.header is False and not set(names) <= set(kept)):
        names = kept
        if not options.header:
            doubts.check_header(sheet, names, target=None, regress=False)
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"The model takes {model.n_features_in_} columns, in order, but the table has "
                f"{len(names)}. Leave any others out with --ignore COLUMN."
            )
    names = sheet.find(names, "which the model needs")
    levels = getattr(getattr(model, "learner_", model), "categories_", [None] * len(names))
    text = {name: seen for name, seen in zip(names, levels, strict=True) if seen is not None}
    X = _frame(sheet, names, text, options)
    for name, seen in text.items():
        X[name] = doubts.as_known_levels(X[name], seen)
    if not hasattr(getattr(model, "learner_", model), "categories_"):
        require_numbers(X, "This model", "Fill them in, or fit the auto method, which takes gaps.")
    return X.set_axis(known, axis=1) if known else X.to_numpy(), sheet


def target_name(sheet: Sheet, options: Namespace) -> str:
    """The column given as --target, or the one that the file's format sets aside."""
    if options.target is None and sheet.target is None:
        raise ValueError(
            f"Name the column to predict with --target, from {listed(list(sheet.columns))}."
        )
    return sheet.find(_names(options.target or sheet.target), "given as --target")[0]


def targets(sheet: Sheet, name: str, options: Namespace, regress: bool) -> Array:
    """The column as amounts or as labels, with none missing."""
    if not regress:
        return values.labels(sheet, name)
    mark = values.DECIMAL_MARKS.get(options.decimal)
    features = [other for other in sheet.columns if other != name]
    y = values.numbers(sheet, [name], _gaps(options), mark, witnesses=features)[name]
    for at in np.flatnonzero(np.isnan(y)).tolist():
        raise ValueError(
            f"Column {name!r}, row {sheet.rows[at]}: the amount is missing. Fill it in or delete "
            "the row."
        )
    return y


def as_classes(labels: Array, classes: Array) -> Array:
    """Labels from a table, in the type of a model's classes: Python may have fitted numbers."""
    known = {as_cell(label): label for label in classes.tolist()}
    if all(isinstance(label, str) for label in known.values()):
        return labels
    for label in set(labels).difference(known):
        if isinstance(classes.tolist()[0], bool) or not label.removeprefix("-").isdecimal():
            raise ValueError(
                f"The label {label!r} is not of the same kind as the model's classes, which are "
                f"{listed(list(known))}."
            )
        known[label] = int(label)
    return np.array([known[label] for label in labels])


def holds_numbers(X: Table) -> Array:
    """Whether each column is of numbers, and not of categories."""
    if isinstance(X, np.ndarray):  # the digits, which need no pandas
        return np.ones(X.shape[1], bool)
    return np.array([kind.kind != "O" for kind in X.dtypes])


def column_faults(X: Table) -> list[str]:
    """What keeps each column from being all numbers."""
    if isinstance(X, np.ndarray):
        return []
    return [
        f"{name!r} is text"
        if column.dtype == object
        else f"{name!r} has a gap in row {column.isna().idxmax()}"
        for name, column in X.items()
        if column.dtype == object or column.hasnans
    ]


def require_numbers(X: Table, subject: str, way_out: str) -> None:
    """Refuse text and gaps, naming every column that has them."""
    if faults := column_faults(X):
        raise ValueError(f"{subject} needs numbers with no gaps: {'; '.join(faults)}. {way_out}")


def carried(sheet: Sheet, options: Namespace) -> dict[str, Sequence[str]]:
    """The columns given as --keep, as they were typed."""
    return {name: sheet.text(name) for name in sheet.find(options.keep, "given as --keep")}


def _names(name: str | None) -> list[str]:
    return [] if name is None else [clean_name(name)]


def _not_ignored(sheet: Sheet, options: Namespace) -> list[str]:
    ignored = sheet.find(options.ignore, "given as --ignore")
    return [name for name in sheet.columns if name not in ignored]


def _gaps(options: Namespace) -> frozenset[str]:
    return values.GAPS.union(options.missing)


def _is_measurement(sheet: Sheet, name: str) -> bool:
    """Whether a column is numbers with fractions, too various to be classes."""
    cells = set(sheet.text(name)) - values.GAPS
    return (
        2 * len(cells) > len(sheet.rows)
        and all(map(looks_numeric, cells))
        and any(map(values.has_fraction, cells))
    )


def _frame(
    sheet: Sheet, names: list[str], text: Collection[str], options: Namespace, way_out: str = ""
) -> Table:
    import pandas as pd

    gaps, mark = _gaps(options), values.DECIMAL_MARKS.get(options.decimal)
    columns = values.numbers(sheet, [n for n in names if n not in text], gaps, mark, way_out)
    for name in text:
        columns[name] = pd.Series(values.categories(sheet, name, gaps), dtype=object)
    return pd.DataFrame({name: columns[name] for name in names}).set_axis(sheet.rows)


def _without_empty_columns(X: Table) -> Table:
    empty = list(X.columns[X.isna().all()])
    if len(empty) == X.shape[1]:
        raise ValueError("The table has no feature columns besides the target. Add some.")
    if empty:
        warnings.warn(f"These columns are empty, and are left out: {listed(empty)}.", stacklevel=2)
    return X.drop(columns=empty)

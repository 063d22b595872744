"""The rows that a command learns from, by its TABLE and options."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastml._cli import ambiguity, asides, formats, frames
from fastml._cli.arguments import BASELINE, DECIMAL_MARKS
from fastml._cli.table import Sheet, clean_name, listed, release_memory, selection
from fastml._cli.targets import Target, check_classes, missing_value_codes, read_target
from fastml._columns.ambiguity import AmbiguousCell, noting
from fastml._columns.blocks import Ignored, Numbers, Text
from fastml._columns.cells import Column
from fastml._columns.fitting import rough_reader
from fastml._columns.inference import AN_ID, Declared, Finding, as_plain_numbers, free_texts, survey
from fastml._columns.notation import Notation
from fastml._columns.reader import TableReader, described
from fastml._tasks.reading import holds_real_values
from fastml._typing import Array, Table

_LABEL_COLUMNS = 3  # the first, which may say that a row is a total


@dataclass
class Labelled:
    """Rows to learn from. A file's X is a frame of typed columns, without those left out."""

    X: Table
    y: Array  # strings for classes, floats for regression, integers for multilabel
    groups: Array | None = None
    weights: Array | None = None
    as_stored: Table = None  # for AutoMetric, which learns how the table writes its cells
    settings: dict[str, Any] = field(default_factory=dict)  # of AutoMetric
    reading: Sequence[tuple[str, str]] = ()  # what each column was read as
    notes: Sequence[str] = ()  # of the sheet, the rows and the target
    targets: Sequence[str] = ()
    plans: dict[str, Numbers] = field(default_factory=dict)  # how each column writes its numbers
    skipped: Sequence[int] = ()  # the places, among the rows of data, of those not learned from
    ids: list[str] | None = None

    @property
    def regress(self) -> bool:
        return self.y.dtype.kind == "f"

    @property
    def positive(self) -> str | None:
        """The positive one of two classes, which is the greater: 1 and not 0, yes and not no."""
        if self.y.dtype != object or len(classes := set(self.y)) != 2:
            return None
        try:
            return max(classes, key=float)
        except ValueError:
            return max(classes)


class Examined(NamedTuple):
    """The rows that have their targets, and the reading of their columns."""

    sheet: Sheet
    targets: list[Target]
    columns: list[Column]
    findings: dict[int, Finding]
    ambiguities: list[AmbiguousCell]


def labelled(options: Namespace) -> Labelled:
    """The targets, the groups, and every other column that is not ignored."""
    whole = with_data(formats.read(options, [clean_name(name) for name in options.target]))
    targets, types = target_names(whole, options.target), declared_types(whole, options)
    given = options.group or whole.group
    group = whole.find([given] if given else [], "given as --group")
    names = [n for n in whole.columns if n not in (*targets, *group) and types.get(n) != "ignore"]
    names = [name for name in names if name in types or not _is_margin(whole, name)]
    _drop_text_of_numbers(whole, [name for name in names if name not in types], options)
    found = examine(whole, targets, names, types, options, options.regress)
    sheet, kept = found.sheet, _typed_features(found, options)
    unnamed = [name for name in names if name in sheet.unnamed and name not in types]
    found.ambiguities.extend(
        AmbiguousCell(name, 0, "the header has no name for it", "name") for name in unnamed
    )
    X = frames.frame(kept, sheet.rows)
    own_types = {name: types[name] for name in kept if name in types}
    regress = options.regress or _is_regression(found.targets, X, own_types)
    if not options.header:
        numeric = [names[at] for at, f in found.findings.items() if f.values is not None]
        ambiguity.check_header(sheet, numeric, targets[0], regress)
    found.ambiguities.extend(missing_value_codes(found.targets, types, regress))
    ambiguity.refuse(found.ambiguities, sheet)
    reader = TableReader(len(names), [finding.block for finding in found.findings.values()])
    notes = {at: finding.notes for at, finding in found.findings.items()}
    reading = list(described(reader, notes, names)) if names else []
    if not kept:
        left_out = "".join(f" {topic}: {text}." for topic, text in reading)
        raise ValueError(f"The table has no feature columns besides the target.{left_out}")
    has_target = ~missing_targets(found.targets, regress)
    sheet = sheet.without(~has_target, "with no target")
    y = target_values(found.targets, regress)[has_target]
    if y.dtype == object:
        check_classes(targets[0], y, found.targets[0].numbers is not None)
    margins = [name for name in whole.unnamed if name not in (*names, *types, *targets, *group)]
    said = [f"Left out, having no name: {listed(margins)}"] * bool(margins)
    said += [
        f"Target {t.column.name!r}: {note}" for t in found.targets for note in t.notes if regress
    ]
    return Labelled(
        X.iloc[selection(has_target)],
        y,
        _groups(sheet, group[0], options) if group else None,
        sheet.weights,
        _as_stored(found).iloc[selection(has_target)],
        _settings(found, own_types, options),
        reading,
        [*sheet.notes, *said],
        targets,
        {names[b.position]: b for b in reader.blocks if isinstance(b, Numbers)},
        np.flatnonzero(~np.isin(whole.rows, sheet.rows)).tolist(),
        sheet.ids(options.id) if options.id else None,
    )


def digits(options: Namespace) -> Labelled:
    """The table to demonstrate on: scikit-learn's images of handwritten digits."""
    from sklearn.datasets import load_digits

    about_columns = options.target, options.ignore, options.group, options.categorical, options.type
    if options.regress or any(about_columns):
        raise ValueError("Options about columns need a TABLE. Name the file first.")
    return Labelled(*load_digits(return_X_y=True))


def with_data(sheet: Sheet) -> Sheet:
    """Without the empty rows."""
    return sheet.without(np.isin(sheet.rows, list(sheet.empty_rows)))


def target_names(sheet: Sheet, given: Sequence[str]) -> list[str]:
    """The columns given as --target, or those that the file's format sets aside."""
    if not (given or sheet.targets):
        raise ValueError(
            f"Name the column to predict with --target, from {listed(list(sheet.columns))}."
        )
    return list(dict.fromkeys(sheet.find(given or sheet.targets, "given as --target")))


def declared_types(sheet: Sheet, options: Namespace) -> dict[str, str]:
    """The types that the options give to columns."""
    types = dict.fromkeys(sheet.find(options.categorical, "given as --categorical"), "level")
    names = sheet.find([name for name, _ in options.type], "given as --type")
    types |= {name: kind for name, (_, kind) in zip(names, options.type, strict=True)}
    return types | dict.fromkeys(sheet.find(options.ignore, "given as --ignore"), "ignore")


def notation_of(sheet: Sheet, columns: Sequence[Column], options: Namespace) -> Notation:
    """How the table writes numbers and dates, by the options and by these columns."""
    decimal = DECIMAL_MARKS.get(options.decimal)
    return Notation(columns, decimal, options.date_order, sheet.trusts_points)


def examine(
    sheet: Sheet,
    targets: Sequence[str],
    names: Sequence[str],
    types: dict[str, str],
    options: Namespace,
    regress: bool,
) -> Examined:
    """Read the columns, in those rows that have their targets and are not totals."""

    def target_column(name: str) -> Column:
        column = sheet.column(name, options.missing).take(slice(None))
        column.is_categorical |= types.get(name) == "level"  # in which NA is a label
        return column

    is_missing = missing_targets([Target(target_column(name)) for name in targets], False)
    sheet = sheet.without(is_missing, "with no target")
    columns = [sheet.column(name, options.missing) for name in names]
    own = [target_column(name) for name in targets]
    notation = notation_of(sheet, [*columns, *own], options)
    declared = Declared({at: types[name] for at, name in enumerate(names) if name in types})
    texts = free_texts(notation, declared, len(names))  # which AutoMetric will read for itself
    findings, noted = survey(notation, declared, set(range(len(names))).difference(texts))
    findings = dict(sorted((findings | texts).items()))
    read = [Target(column) for column in own]
    for at, column in enumerate(own):
        with noting(noted):
            read[at] = read_target(
                column, notation, types.get(column.name), regress or len(own) > 1
            )
    numbers = [f.values for f in findings.values() if isinstance(f.block, Numbers)]
    numbers += [target.numbers for target in read]
    wordless = {t.column.name for t in read if t.numbers is not None and not t.notes}
    wordless |= {names[at] for at, found in findings.items() if found.block.is_plain}
    first = list(sheet.columns.values())[:_LABEL_COLUMNS]
    labels = [column for column in first if column.kind == "O" and column.name not in wordless]
    is_total = asides.totals(labels, [each for each in numbers if each is not None])
    if is_total.any():
        return examine(
            sheet.without(is_total, "of totals"), targets, names, types, options, regress
        )
    return Examined(sheet, read, columns, findings, noted)


def missing_targets(targets: Sequence[Target], regress: bool) -> Array:
    """Whether each row lacks any of them."""
    return np.any([target.is_missing(regress or len(targets) > 1) for target in targets], axis=0)


def target_values(targets: Sequence[Target], regress: bool) -> Array:
    """Labels or real values (n,), or several real values or yes-or-no labels (n, t)."""
    if len(targets) == 1 and not regress:
        return targets[0].labels
    values = np.nan_to_num(np.array([target.numbers for target in targets], float).T)
    return values[:, 0] if len(targets) == 1 else values if regress else values.astype(int)


def _is_regression(targets: Sequence[Target], X: Table, types: dict[str, str]) -> bool:
    """Whether the targets are real values, by the rule that `AutoMetric` follows."""
    if any(target.numbers is None for target in targets):
        return False
    rows = np.flatnonzero(~missing_targets(targets, True))
    y, declared = target_values(targets, True)[rows], Declared.of(list(X.columns), types)
    if not (len(rows) and X.shape[1]):
        return False
    return holds_real_values(
        y, lambda some: rough_reader(X.iloc[rows[some]], declared).matrix, len(rows)
    )


def _is_margin(sheet: Sheet, name: str) -> bool:
    """Whether a column with no name has the rows' names, or a few remarks."""
    if name not in sheet.unnamed:
        return False
    column = sheet.columns[name]
    are_row_names = name == next(iter(sheet.columns)) and len(column.cells) == len(column)
    return bool(are_row_names or 2 * column.equals("").sum() > len(column))


def _drop_text_of_numbers(sheet: Sheet, names: Sequence[str], options: Namespace) -> None:
    """Put long columns of bare numbers in place of their text, so that both are not held."""
    for name in names if sheet.trusts_points else ():
        plain = as_plain_numbers(0, sheet.column(name, options.missing))
        if plain and plain.block.is_plain:
            sheet.columns[name] = Column(name, plain.values)
            release_memory()


def _typed_features(found: Examined, options: Namespace) -> dict[str, Any]:
    """The columns that are not left out.

    For a named method, a text with one word of its own in each row is left out here, as an id.
    """
    methods = [options.method] if options.command == "fit" else options.methods or []
    has_named, kept = bool(set(methods) - {"auto", BASELINE}), {}
    for at, (block, _, values, _) in found.findings.items():
        column = found.columns[at]
        is_word = has_named and isinstance(block, Text) and not column.matches(r"\S \S").any()
        if is_word and len(column.cells) == len(column):
            found.findings[at] = Finding(Ignored(at), (AN_ID,))
        elif isinstance(block, Text) and options.command == "fit" and not has_named:
            kept[column.name] = frames.as_free_text(column)
        elif not isinstance(block, Ignored):
            kept[column.name] = frames.as_typed(block, column, values)
    return kept


def _groups(sheet: Sheet, name: str, options: Namespace) -> Array | None:
    """Each row's group. A row with none is a group of its own."""
    labels = Target(sheet.column(name, options.missing)).labels
    own = [f"\0{row}" if label is None else label for row, label in enumerate(labels)]
    return np.array(own, object) if options.group or len(set(own)) > 1 else None


def _as_stored(found: Examined) -> Table:
    """The cells as the file has them, but for plain numbers, which need not be parsed again."""
    columns = {
        column.name: finding.values if finding.block.is_plain else frames.as_stored(column)
        for column, finding in zip(found.columns, found.findings.values(), strict=True)
    }
    return frames.frame(columns, found.sheet.rows)


def _settings(found: Examined, types: dict[str, str], options: Namespace) -> dict[str, Any]:
    """AutoMetric's parameters. It sees no target or plain column's text, so it is told the mark."""
    blocks = [finding.block for finding in found.findings.values()]
    marks = {b.decimal for b in blocks if isinstance(b, Numbers) and not b.is_plain} - {None}
    decimal = DECIMAL_MARKS.get(options.decimal) or (marks.pop() if len(marks) == 1 else None)
    return {"column_types": types or "auto", "decimal": decimal, "date_order": options.date_order}

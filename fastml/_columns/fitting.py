"""Fitting a reader to a table and its target."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._columns import calendar, identifiers
from fastml._columns.ambiguity import AmbiguityError
from fastml._columns.blocks import (
    Categorical,
    CategoricalNames,
    ColumnPart,
    Dates,
    Ignored,
    Names,
    Numbers,
    Text,
)
from fastml._columns.cells import Column, Columns
from fastml._columns.folds import cross_fitting_folds, row_keys
from fastml._columns.hashes import fingerprints, hashed_rows, mixed
from fastml._columns.inference import (
    AS_ASKED,
    FEW_CATEGORIES,
    MANY_CATEGORIES,
    MOST_ONE_HOT,
    Declared,
    Finding,
    free_texts,
    left_out,
    survey,
)
from fastml._columns.near_duplicates import subjects
from fastml._columns.notation import Notation
from fastml._columns.projection import Axes, Outputs, Training, centred_targets, fit_projection
from fastml._columns.reader import TableReader, plain_matrix
from fastml._columns.relevance import Relevance, are_common, as_bins, is_idle, pruned
from fastml._columns.secrecy import concealing
from fastml._numerics.tables import column_names, is_numeric
from fastml._typing import Array, Rows

# One-hot columns widen every search. With a target, a learned map can stand in for most.
_ONE_HOT_IN_ALL, _ONE_HOT_BESIDE_MAPS = 1024, 128
# More would crowd the other columns out of the covariates.
_MOST_COVARIATE_CATEGORIES = 8
_SHARE_OF_SUBJECTS = 0.1  # of the rows, below which they hardly move a score
# More folds bring each fold's map nearer to the one that is kept. The cost is folds times targets.
_MOST_FOLDS, _FEWEST_FOLDS, _FOLDS_TIMES_TARGETS = 10, 5, 60
# A name has at most 4 words, and is rare in at most 4 rows. A column of names has a quarter of
# its rows with a rare one, and a quarter with one that recurs.
_RARE, _LONGEST_NAME, _NAMES_SHARE = 4, 4, 0.25


class Supervision(NamedTuple):
    """What text, dates and many categories are mapped to."""

    targets: Rows  # (n, t): sparse for classes, dense for values and multilabel targets
    weights: Array
    groups: Array | None = None
    splits: Sequence[tuple[Array, Array]] = ()  # a user's: the rows to fit, and to hold out


class ReaderFit(NamedTuple):
    """A reader, its training rows' cross-fitted matrix, and notes for the user, by position."""

    reader: TableReader
    matrix: Rows
    notes: dict[int, tuple[str, ...]]
    subject_numbers: Array | None = None  # if a text shows that subjects recur
    as_read: Array | None = None  # the matrix as the reader gives it, if that differs


def fit_reader(
    table: Any,
    declared: Declared,
    supervision: Supervision | None = None,
    seed: int = 0,
    plans: Mapping[int, Finding] = {},
) -> ReaderFit:
    """Learn to read what `as_table` returned. A sample takes some `plans` from its whole table."""
    targets = None if supervision is None else supervision.targets
    if is_numeric(table) and (found := _of_numbers(table, declared, targets)):
        return found
    notation = Notation(list(Columns(table)), declared.decimal, declared.date_order)
    unplanned = set(range(table.shape[1])).difference(plans)
    findings, ambiguities = survey(notation, declared, unplanned, targets)
    if ambiguities:
        raise AmbiguityError(ambiguities)
    findings = dict(sorted((findings | dict(plans)).items()))
    parts = _first_parts(findings, notation, supervision is not None)
    learned = [Outputs.none(table.shape[0])] * len(parts)
    subject_numbers, idle = None, set[int]()
    many = [at for at, found in findings.items() if found.n_categories > FEW_CATEGORIES]
    if any(part.contents is not None for part in parts) or (many and supervision):
        training = _training(parts, supervision, seed)
        parts, learned = _with_projections(parts, training, declared)
        subject_numbers = None if training.described is None else training.folds.units
        if supervision:
            relevance = Relevance(_covariates(parts, learned), training)
            parts = [part if part.contents is None else pruned(part, relevance) for part in parts]
            idle = {at for at in many if is_idle(parts[at], relevance)}
    notes = {at: finding.notes for at, finding in findings.items() if finding.notes}
    for at, (block, fixed, *_) in enumerate(parts):
        if not (block.categories or isinstance(block, Ignored)):
            notes[at] = ("left out: it shows no bearing on the target",)
        if isinstance(block, Categorical):
            codes = fixed[:, : min(len(block.levels), 1)]
            stored = concealing(block, notation.columns[at], codes, at in idle)
            parts[at] = parts[at]._replace(block=stored)
    reader = TableReader(len(parts), [part.block for part in parts if not part.block.is_plain])
    cross_fitted, as_read = zip(*learned, strict=True)
    found = ReaderFit(reader, _matrix(reader, parts, cross_fitted), notes, subject_numbers)
    if reader.has_learned_columns:
        return found._replace(as_read=_matrix(reader, parts, as_read))
    return found


def _matrix(reader: TableReader, parts: list[ColumnPart], learned: Sequence[Array]) -> Array:
    matrix = reader.empty_matrix(len(parts[0].fixed))
    for part, outputs in zip(parts, learned, strict=True):
        reader.place(matrix, part, outputs)
    return matrix


def plans_of_all_rows(table: Any, sample: Array, declared: Declared) -> dict[int, Finding]:
    """The numbers and dates in text, with a sample's values. Its plans might miss a rare form."""
    if len(sample) == table.shape[0] or is_numeric(table):
        return {}
    notation = Notation(Columns(table), declared.decimal, declared.date_order)
    texts = free_texts(notation, declared, table.shape[1])
    parsed = [at for at, own in enumerate(notation.columns) if own.kind == "O" and at not in texts]
    findings, ambiguities = survey(notation, declared, parsed)
    if ambiguities:
        raise AmbiguityError(ambiguities)
    return {
        at: found._replace(values=found.values[sample])
        for at, found in findings.items()
        if isinstance(found.block, Numbers | Dates) and found.values is not None
    }


def rough_reader(table: Any, declared: Declared) -> ReaderFit:
    """A reader for a first look at a table. It leaves out an ambiguous column, with no error."""
    try:
        return fit_reader(table, declared)
    except AmbiguityError as error:
        places = {name: at for at, name in enumerate(column_names(table))}
        ignored = {places[cell.column]: "ignore" for cell in error.ambiguities}
        return fit_reader(table, declared._replace(types={**declared.types, **ignored}))


def _of_numbers(table: Any, declared: Declared, targets: Rows | None) -> ReaderFit | None:
    """The usual array, which may be wide or sparse and at most loses a column. Else None."""
    matrix, names = plain_matrix(table), column_names(table)
    asked = {at for at, kind in declared.types.items() if kind != "number"}
    if sparse.issparse(matrix):
        if any(declared.types[at] != "ignore" for at in asked):
            return None
        findings = {at: left_out(at, AS_ASKED) for at in sorted(asked)}
    elif suspects := sorted(asked.union(identifiers.suspects(matrix, names))):
        findings = survey(Notation(Columns(table)), declared, suspects, targets)[0]
    else:
        findings = {}
    blocks = [finding.block for finding in findings.values() if not finding.block.is_plain]
    if not (reader := TableReader(len(names), blocks)).only_selects:
        return None
    notes = {at: finding.notes for at, finding in findings.items() if finding.notes}
    return ReaderFit(reader, reader.selected(matrix), notes)


def _first_parts(
    findings: Mapping[int, Finding], notation: Notation, is_supervised: bool
) -> list[ColumnPart]:
    in_all = _ONE_HOT_BESIDE_MAPS if is_supervised else _ONE_HOT_IN_ALL
    counts = [len(f.block.levels) for f in findings.values() if isinstance(f.block, Categorical)]
    totals = np.minimum.outer(np.arange(1, MOST_ONE_HOT + 1), counts).sum(axis=1)
    most_one_hot = max(int(np.count_nonzero(totals <= in_all)), FEW_CATEGORIES)
    return [
        _first_part(notation.columns[at], finding, notation, most_one_hot, is_supervised)
        for at, finding in findings.items()
    ]


def _first_part(
    column: Column, finding: Finding, notation: Notation, most_one_hot: int, is_supervised: bool
) -> ColumnPart:
    """All that needs no target. It has `contents` only if a map of them should be learned."""
    block, values = finding.block, finding.values
    if isinstance(block, Categorical):
        block = replace(block, levels=np.sort(block.levels[:most_one_hot]))
        if not is_supervised and _holds_names(column, finding):
            return _as_names(block, column).read(column, notation)
        part = block.read(column, notation)
        is_many = finding.n_categories > min(most_one_hot, MANY_CATEGORIES)
        learns = isinstance(block, Text) or (is_supervised and is_many)
        return block.with_contents(column, part.fixed) if learns else part
    if values is None or isinstance(block, Ignored):
        return block.read(column, notation)
    if isinstance(block, Dates):
        recurring = tuple(calendar.recurring_parts(values))
        part = replace(block, parts=recurring).of_seconds(values)
        return part if is_supervised and recurring else part.settled()
    return ColumnPart(block, values.reshape(len(values), -1))


def _holds_names(column: Column, finding: Finding) -> bool:
    """Whether its cells are short, and recur, but so seldom that new rows will bring others."""
    if finding.n_categories <= FEW_CATEGORIES:
        return False
    counts = column.counts[column.filled]
    n_words = np.mean([column.keys[at].count(" ") + 1 for at in column.filled])
    rare, recurring = counts[counts <= _RARE].sum(), counts[counts > 1].sum()
    return bool(n_words <= _LONGEST_NAME and min(rare, recurring) >= _NAMES_SHARE * counts.sum())


def _as_names(block: Categorical, column: Column) -> Names:
    """Only the common names keep a one-hot column."""
    codes = as_bins(block.codes(column)[column.codes])
    kind = Names if isinstance(block, Text) else CategoricalNames
    common = block.levels[are_common(codes, len(block.levels))]
    return kind(block.position, None, common, is_declared=block.is_declared)


def _with_projections(
    parts: list[ColumnPart], training: Training, declared: Declared
) -> tuple[list[ColumnPart], list[Outputs]]:
    """The parts with the maps that the target has use for, and their outputs."""
    is_all_text = not any(part.fixed.size for part in parts if part.contents is None)
    fitted, learned = [], []
    for at, part in enumerate(parts):
        is_needed = is_all_text or at in declared.types or at == training.described
        axes: Axes = "always" if is_needed else "if telling"
        part, outputs = fit_projection(
            part, training, axes if type(part.block) is Text else "never"
        )
        fitted.append(part)
        learned.append(outputs)
    return fitted, learned


def _covariates(parts: list[ColumnPart], learned: list[Outputs]) -> Iterator[tuple[int, Array]]:
    """By position: numbers, one-hot columns of few categories, and a text's first output."""
    for (block, fixed, contents, _), (outputs, _) in zip(parts, learned, strict=True):
        if not isinstance(block, Categorical):
            columns = fixed.T if contents is None else fixed.T[:1]
        elif contents is not None or len(block.levels) > _MOST_COVARIATE_CATEGORIES:
            columns = outputs.T[:1]
        else:
            columns = 1.0 * (np.arange(len(block.levels))[:, None] == fixed.T)
        yield from ((block.position, column) for column in columns)


def _names_each_row(part: ColumnPart) -> bool:
    """Whether each row has a word of its own, as an id is. Rows that differ only so are copies."""
    contents = part.contents if isinstance(part.block, Text) else None
    return (
        contents is not None and len(contents) == len(part.codes) and " " not in "".join(contents)
    )


def _training(parts: list[ColumnPart], supervision: Supervision | None, seed: int) -> Training:
    n = len(parts[0].fixed)
    given, weights, groups, splits = supervision or Supervision(np.zeros((n, 1)), np.ones(n))
    weights = weights / weights.mean()
    targets = centred_targets(given, weights, seed)
    target_keys = hashed_rows(fingerprints(given)[:, None])
    n_folds = int(np.clip(_FOLDS_TIMES_TARGETS // targets.shape[1], _FEWEST_FOLDS, _MOST_FOLDS))
    read = [part for part in parts if type(part.block) is not Ignored]
    keys, are_copies = row_keys((part for part in read if not _names_each_row(part)), n)
    described = None
    seeks_subjects = supervision is not None and groups is None
    if seeks_subjects and (found := subjects(parts, target_keys, sparse.issparse(given))):
        position, rows, subject_keys = found
        described = position if rows.mean() > _SHARE_OF_SUBJECTS else None
        keys, are_copies = np.where(rows, subject_keys, keys), are_copies | rows
    for part in filter(_names_each_row, read):
        target_keys = mixed(target_keys, part.keys())
    dealt = cross_fitting_folds(keys, are_copies, target_keys, groups, splits, n_folds, seed)
    n_maps = sum(part.contents is not None for part in parts)
    return Training(
        None if supervision is None else targets, weights, dealt, n_maps, seed, described
    )

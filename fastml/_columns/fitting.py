"""Fitting a reader to a table and its target."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastml._columns import identifiers
from fastml._columns.blocks import Block, Ignored, Levels, Numbers
from fastml._columns.cells import Columns
from fastml._columns.declared import declared_types
from fastml._columns.doubts import Doubt, DoubtError, noting
from fastml._columns.folds import Contents, row_ranks
from fastml._columns.inference import Finding, infer
from fastml._columns.notation import Notation
from fastml._columns.parts import FEWEST_FLAGS, Part, first_part, pruned, with_projection
from fastml._columns.projection import Training, centred_targets
from fastml._columns.reader import Reader, plain_matrix
from fastml._columns.relevance import Relevance
from fastml._columns.survey import survey
from fastml._columns.tokens import hashed, mixed
from fastml._data.columns import column_names, is_numeric
from fastml._typing import Array, Rows

_FLAGS_IN_ALL, _MOST_FLAGS = 1024, 256
_SHORTEST_SENTENCE = 30  # characters
_MOST_COVARIATE_LEVELS = 8


def fit_reader(
    table: Any,
    targets: Rows | None = None,
    weights: Array | None = None,
    groups: Array | None = None,
    *,
    column_types: Any = "auto",
    categorical_features: Any = "auto",
    decimal: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
) -> tuple[Reader, Rows]:
    """The reader of what `as_table` returned, and its training matrix.

    `targets` is (n, t): sparse shares of classes or flags, dense values, or None. In the matrix,
    what is learned from them is cross-fitted, so it differs from `reader.read(table)`.
    """
    names = column_names(table)
    declared = declared_types(names, column_types, categorical_features)
    if is_numeric(table) and set(declared.values()) <= {"number"}:
        matrix = plain_matrix(table)
        if sparse.issparse(matrix) or not _may_lose_a_column(matrix, names):
            return Reader(len(names), [], {}, decimal, date_order), matrix
    notation = Notation(list(Columns(table)), decimal, date_order)
    findings = [found for _, found in survey(notation, declared, isinstance(categorical_features, str))]
    if all(isinstance(found.block, Ignored) for found in findings):  # then an id is all there is
        findings = [_as_last_resort(at, found, declared, notation) for at, found in enumerate(findings)]
    parts = _first_parts(findings, notation, is_supervised=targets is not None)
    if any(part.contents is not None for part in parts):
        parts = _learned(parts, _training(parts, targets, weights, groups, seed), declared)
    notes = {at: "; ".join(found.notes) for at, found in enumerate(findings) if found.notes}
    for at, part in enumerate(parts):
        if not (part.block.categories or isinstance(part.block, Ignored)):
            notes[at] = "left out: it shows no bearing on the target"
    blocks = [part.block for part in parts if not _is_plain(part.block)]
    reader = Reader(len(names), blocks, notes, decimal, date_order)
    matrix = reader.empty_matrix(table.shape[0])
    for at, part in enumerate(parts):
        reader.place(matrix, at, np.hstack([part.fixed, part.learned]))
    return reader, matrix


def _may_lose_a_column(matrix: Array, names: list[Any]) -> bool:
    """Whether some column of numbers is empty or an id. The first rows clear nearly all."""
    head = np.sort(matrix[: 2 * identifiers.FEWEST_ROWS], axis=0)
    if np.isnan(matrix[:, np.isnan(head[0])]).all(axis=0).any():
        return True
    is_various = (head[1:] > head[:-1]).sum(axis=0) > 0.7 * len(head)
    suspects = np.flatnonzero(is_various & (head == head.round()).all(axis=0))
    return len(names) > 1 and any(identifiers.counts_rows(names[at], matrix[:, at]) for at in suspects)


def _as_last_resort(at: int, found: Finding, declared: dict[int, str], notation: Notation) -> Finding:
    column = notation.columns[at]
    is_numbers = column.kind in "fiu" and at not in declared and not np.isnan(column.data).all()
    return infer(at, column, "number", notation) if is_numbers else found


def _is_plain(block: Block) -> bool:
    return isinstance(block, Numbers) and block.to_fields() == Numbers(block.position).to_fields()


def _first_parts(findings: list[Finding], notation: Notation, is_supervised: bool) -> list[Part]:
    n_level_columns = sum(isinstance(found.block, Levels) for found in findings)
    most_flags = int(np.clip(_FLAGS_IN_ALL // max(n_level_columns, 1), FEWEST_FLAGS, _MOST_FLAGS))
    parts, doubts = [], list[Doubt]()
    for column, finding in zip(notation.columns, findings, strict=True):
        with noting(doubts):
            parts.append(first_part(column, finding, notation, most_flags, is_supervised))
    if doubts:
        raise DoubtError(doubts)
    return parts


def _learned(parts: list[Part], training: Training, declared: dict[int, str]) -> list[Part]:
    """The parts with their projections, and without what the target has no use for."""
    is_all_text = not any(part.fixed.size for part in parts if part.contents is None)
    parts = [
        part if part.contents is None else with_projection(part, training, is_all_text or at in declared)
        for at, part in enumerate(parts)
    ]
    if training.targets is None:
        return parts
    relevance = Relevance(_covariates(parts), training)
    return [part if part.contents is None else pruned(part, relevance) for part in parts]


def _covariates(parts: list[Part]) -> Iterator[Array]:
    """The numbers, the flags of columns with few levels, and the first that text says."""
    for block, fixed, learned, contents, _ in parts:
        if not isinstance(block, Levels):
            yield from fixed.T if contents is None else fixed.T[:1]
        elif contents is not None:
            yield from learned.T[:1]
        elif len(block.levels) <= _MOST_COVARIATE_LEVELS:
            yield from (1.0 * (fixed[:, 0] == code) for code in range(len(block.levels)))


def _training(
    parts: list[Part],
    targets: Rows | None,
    weights: Array | None,
    groups: Array | None,
    seed: int,
) -> Training:
    n = len(parts[0].fixed)
    weights = np.ones(n) if weights is None else weights / weights.mean()
    target_keys = np.zeros(n, np.int64)
    if targets is not None:
        target_keys = _bits(targets @ np.sqrt(np.arange(2.0, 2 + targets.shape[1])))
        targets = centred_targets(targets, weights, seed)
    units, order = row_ranks(_contents(parts), target_keys, groups, seed)
    n_learners = sum(part.contents is not None for part in parts)
    return Training(targets, weights, units, order, n_learners, seed)


def _bits(values: Array) -> Array:
    """Integers that are equal where the values are, but for rounding."""
    fractions, exponents = np.frexp(np.nan_to_num(values, nan=np.pi))
    return mixed(np.round(fractions * 2**30).astype(np.int64), exponents)


def _contents(parts: list[Part]) -> Iterator[Contents]:
    for block, fixed, _, contents, codes in parts:
        if isinstance(block, Levels) and contents is not None:
            is_short = np.mean([len(text) for text in contents]) < _SHORTEST_SENTENCE
            yield Contents(hashed(contents.tolist())[codes], bool(is_short))
        elif fixed.size:
            yield Contents(_bits(fixed[:, 0]))

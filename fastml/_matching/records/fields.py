"""How each column of one or two tables is read, by the shared reader's rules."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastml._columns.ambiguity import AmbiguityError, AmbiguousCell, worded
from fastml._columns.blocks import Block, Categorical, Dates, Ignored, Numbers, Text, Vectors
from fastml._columns.cells import Column, spellings
from fastml._columns.identifiers import DISTINCT_SHARE, is_named_id
from fastml._columns.inference import Declared, Finding, survey
from fastml._columns.legacy import completed
from fastml._columns.notation import Notation
from fastml._columns.numbers import is_number as is_amount
from fastml._matching.records.tokens import BIN_WIDTHS, TEXT_KINDS, NumberCells, TextCells
from fastml._model.stored import Stored, expect_part
from fastml._numerics.checks import is_count, is_number
from fastml._typing import Array

_KINDS = {
    "text": TEXT_KINDS,
    "level": ("whole",),
    "number": (*BIN_WIDTHS, "value", "digits"),
    "date": (*BIN_WIDTHS, "value", "digits"),
}
_AGREEMENT = 0.2  # the share of the known matches that must have one code
_FEWEST_ROWS = 20  # with fewer, any column may look like an id
_HEXADECIMAL = re.compile(r"[-\da-fA-F{}]{16,}").fullmatch
_DIGITS = re.compile(r"\d+")
_CURES = {
    "decimal": "Say which is the decimal mark, with decimal='.' or ','.",
    "order": "Say which comes first, with date_order='dmy' or 'mdy'.",
    "query": "Write it as the fit's table did.",
    "type": "Give the column another type in column_types.",
    "size": "Shorten it, or fit with the column as 'ignore' in column_types.",
}


class TableAmbiguityError(AmbiguityError):
    """The first table, or the second, cannot be read without a guess."""

    def __init__(self, ambiguities: Sequence[AmbiguousCell], side: int = 0) -> None:
        super().__init__(ambiguities)
        self.side = side

    def __str__(self) -> str:
        said = worded(self.ambiguities, lambda alike: _CURES.get(alike[0].cure, "Correct it."), int)
        return f"In {('left', 'right')[self.side]}: {said}"


@contextmanager
def _naming_table(side: int) -> Iterator[None]:
    """Let an error about an ambiguous cell name its table."""
    try:
        yield
    except AmbiguityError as error:
        raise TableAmbiguityError(error.ambiguities, side) from None


@dataclass(eq=False)
class Field(
    Stored,
    tag="record field",
    fields=("position", "type", "blocks", "centre", "spread", "is_planned"),
):
    """A column that is compared. Numbers and dates have a block for each table's notation."""

    position: int
    type: str
    blocks: list[Any]
    centre: float = 0.0
    spread: float = 1.0
    is_planned: bool = False  # earlier releases left some notation for each table to show

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of token that it gives."""
        return _KINDS[self.type]

    def read(self, notation: Notation, side: int) -> TextCells | NumberCells:
        """The field's cells in the first table, or in the second."""
        column = notation.columns[self.position]
        with _naming_table(side):
            if not self.blocks:
                return TextCells(column)
            block = self.blocks[min(side, len(self.blocks) - 1)]
            plan = block if self.is_planned else completed(block, column, notation)
            values = plan.values(column, notation)
        return NumberCells(values, self.centre, self.spread, self.type == "date")

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit to `n_inputs` columns could have left these fields."""
        kind = {"number": Numbers, "date": Dates}.get(self.type)
        if not (
            is_count(self.position, 0)
            and self.position < n_inputs
            and self.type in _KINDS
            and bool(self.blocks) == bool(kind)
            and all(map(is_number, (self.centre, self.spread)))
            and self.spread > 0
        ):
            raise ValueError("it has a wrong reading of a column")
        for block in self.blocks:
            expect_part("reading of a column", block, kind or Block, n_inputs)


def find_fields(
    tables: Sequence[Notation], declared: Declared, matches: Array
) -> tuple[list[Field], dict[int, str]]:
    """The columns to compare and, by position, why any other is left out.

    Text can be compared whatever it means. So an ambiguous column is text, and so is one on whose
    type the tables disagree.
    """
    surveys = []
    for side, notation in enumerate(tables):
        findings, ambiguities = survey(notation, declared)
        asked = {notation.columns[at].name for at in declared.types}
        if refused := [cell for cell in ambiguities if cell.column in asked]:
            raise TableAmbiguityError(refused, side)
        for at in findings.keys() - declared.types.keys():
            findings[at] = _for_matching(findings[at], notation.columns[at])
        surveys.append(findings)
    fields, left_out = [], {}
    for at in range(len(tables[0].columns)):
        found = [findings.get(at) for findings in surveys]
        columns = [notation.columns[at] for notation in tables]
        reason = _reason_to_leave_out(found, columns, at in declared.types)
        if reason and (at in declared.types or not _is_shared_code(columns, matches)):
            left_out[at] = reason
        elif {each and type(each.block) for each in found} in ({Numbers}, {Dates}):
            fields.append(_numeric_field(at, found))
        else:
            fields.append(Field(at, "level" if declared.types.get(at) == "level" else "text", []))
    return fields, left_out


def _for_matching(found: Finding, column: Column) -> Finding:
    """Serial numbers and hashes are ids. Other codes, such as LX-350, are compared as text."""
    is_code = getattr(found.block, "unit", None) and not any(map(is_amount, column.filled_cells))
    if not (is_code or isinstance(found.block, Categorical)):
        return found
    texts, n_rows = [*{*spellings(column)} - {None}], column.counts[column.filled].sum()
    if (
        n_rows >= _FEWEST_ROWS
        and len(texts) > DISTINCT_SHARE * n_rows
        and _are_ids(column.name, texts)
    ):
        return Finding(Ignored(found.block.position), ("a row number or an id",))
    return Finding(Text(found.block.position, None, np.empty(0, object)))


def _are_ids(name: Any, texts: list[Any]) -> bool:
    if is_named_id(name) or all(map(_HEXADECIMAL, texts)):
        return True
    pattern = _DIGITS.split(texts[0])
    is_serial = len(pattern) == 2 and texts[0].count(" ") <= 1
    return is_serial and all(_DIGITS.split(text) == pattern for text in texts)


def _reason_to_leave_out(
    found: Sequence[Finding | None], columns: Sequence[Column], is_declared: bool
) -> str | None:
    for finding, column in zip(found, columns, strict=True):
        if finding is not None and isinstance(finding.block, Vectors):
            return "lists of numbers"
        if finding is not None and isinstance(finding.block, Ignored):
            if not (is_declared or column.filled):
                return "empty" if len(columns) == 1 else "empty in a table"
            return finding.notes[0].removeprefix("left out").lstrip(":, ")
    return None


def _is_shared_code(columns: Sequence[Column], matches: Array) -> bool:
    """Whether what looks like an id is a code that matches share, and no mere row number."""
    if any(is_named_id(each.name) or each.holds_lists or not each.filled for each in columns):
        return False
    keys = [np.array(each.keys, object)[each.codes] for each in columns]
    is_filled = [np.isin(each.codes, each.filled) for each in columns]
    in_order = (
        [(len(key), key) for key in own[mask]] for own, mask in zip(keys, is_filled, strict=True)
    )
    if all(listed == sorted(listed) for listed in in_order):
        return False
    first, second = matches.T
    return bool(np.mean((keys[0][first] == keys[-1][second]) & is_filled[0][first]) >= _AGREEMENT)


def _numeric_field(position: int, found: Sequence[Any]) -> Field:
    values = np.concatenate([finding.values for finding in found])
    values = np.zeros(1) if np.isnan(values).all() else values[~np.isnan(values)]
    low, centre, high = np.quantile(values, [0.25, 0.5, 0.75], method="nearest")
    spread = (high / 2 - low / 2) or (abs(values / 2 - centre / 2) / len(values)).sum() or 1
    # To a thousandth of the spread, or the model would hold one row's own phone number.
    centre = round(float(centre), 3 - int(np.log10(spread) // 1))
    # In a later table, an unreadable cell is missing: it agrees with nothing.
    blocks = [replace(finding.block, is_declared=True) for finding in found]
    return Field(position, blocks[0].type, blocks, float(centre), float(spread), True)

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
from fastml._columns.dates import YEAR
from fastml._columns.inference import Declared, Finding, survey
from fastml._columns.legacy import completed
from fastml._columns.notation import Notation
from fastml._columns.numbers import is_number as is_amount
from fastml._matching.records.placeholders import find_placeholders, usual_values
from fastml._matching.records.tokens import (
    BIN_WIDTHS,
    LEARNED_WIDTHS,
    TEXT_KINDS,
    Cells,
    NumberCells,
    TextCells,
)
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
_DISTINCT_SHARE = 0.9  # of an id's cells; under 1, since a table may repeat some of its rows
_CLOSE_SHARE = 0.75  # of the known matches' unequal numbers, that their tolerance takes in
_SAMPLE = 1000  # rows that show how a column is written
_FINEST = 1e-12  # tolerance, under which the bins' numbers would overflow
_LONG_YEAR = r"\d{4}"
# Seven digits or more, as of a phone or an account, which people set apart as they like.
_DIALLED = re.compile(r"[+(]?\d(?:[-. /()]{0,2}\d){6,20}").fullmatch
_FRACTION = re.compile(r"\d*\.\d*").fullmatch
_SPACED_AMOUNT = re.compile(r"\+?[1-9]\d{0,2}(?: \d{3})+\.\d{1,3}").fullmatch  # as 854 790.56
_HEXADECIMAL = re.compile(r"[-\da-fA-F{}]{16,}").fullmatch
_DIGITS = re.compile(r"\d+")
SIDES = "left", "right"
NOTHING_TO_COMPARE = "No column has anything to compare: all are empty, ids or ignored."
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
        return f"In {SIDES[self.side]}: {said}"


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
    fields=(
        *("position", "type", "blocks", "centre", "spread", "is_planned"),
        *("tolerance", "middle_year", "is_dialled", "commonest", "agreement"),
    ),
):
    """A column that is compared. Numbers and dates have a block for each table's notation."""

    position: int
    type: str
    blocks: list[Any]
    centre: float = 0.0
    spread: float = 1.0
    is_planned: bool = False  # earlier releases left some notation for each table to show
    tolerance: float = 0.0  # the gap that known matches keep within, if the usual bins are too wide
    middle_year: int = 0  # if any: a year of two digits is the one nearest to this
    is_dialled: bool = False  # whether only its digits count
    commonest: float = 1.0  # the share of rows with a common value of the known matches
    agreement: float = 0.0  # the share of the known matches that are equal

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of token that it gives."""
        return (*_KINDS[self.type], *(LEARNED_WIDTHS if self.tolerance else ()))

    def read(self, notation: Notation, side: int) -> Cells:
        """The field's cells in the first table, or in the second."""
        column = notation.columns[self.position]
        column = _undialled(column) if self.is_dialled else column
        with _naming_table(side):
            if not self.blocks:
                return TextCells(column)
            block = self.blocks[min(side, len(self.blocks) - 1)]
            plan = block if self.is_planned else completed(block, column, notation)
            values = plan.values(column, notation)
        if self.middle_year:
            values = np.where(_has_short_year(column), _near(self.middle_year, values), values)
        return NumberCells(values, self.centre, self.spread, self.tolerance, self.type == "date")

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit to `n_inputs` columns could have left these fields."""
        kind = {"number": Numbers, "date": Dates}.get(self.type)
        if not (
            is_count(self.position, 0)
            and self.position < n_inputs
            and self.type in _KINDS
            and bool(self.blocks) == bool(kind)
            and all(map(is_number, (self.centre, self.spread, self.tolerance)))
            and self.spread > 0
            and (not self.tolerance or (kind and self.tolerance >= _FINEST))
            and is_count(self.middle_year, 0)
            and self.middle_year < 10_000
            and all(is_number(x) and 0 <= x <= 1 for x in (self.commonest, self.agreement))
        ):
            raise ValueError("it has a wrong reading of a column")
        for block in self.blocks:
            expect_part("reading of a column", block, kind or Block, n_inputs)


def read_cells(fields: Sequence[Field], notation: Notation, side: int) -> list[Cells]:
    """A table's cells for each field, in which placeholders are missing."""
    table = [field.read(notation, side) for field in fields]
    _blank_placeholders(fields, table)
    return table


def learn_cells(
    fields: Sequence[Field], tables: Sequence[Notation], matches: Array
) -> list[list[Cells]]:
    """The cells of a fit's tables. The fields note what the known matches show of them."""
    read = [[field.read(each, side) for field in fields] for side, each in enumerate(tables)]
    usual = usual_values(list(map(hashed_cells, read)), matches)
    for field, commonest, agreement in zip(fields, *usual, strict=True):
        field.commonest, field.agreement = float(commonest), float(agreement)
    for table in read:
        _blank_placeholders(fields, table)
    return read


def hashed_cells(table: Sequence[Cells]) -> Array:
    """(rows, fields): the hash of each cell, or 0 if it is missing."""
    return np.column_stack([cells.keys[cells.codes] for cells in table])


def _blank_placeholders(fields: Sequence[Field], table: Sequence[Cells]) -> None:
    usual = np.array([(field.commonest, field.agreement) for field in fields]).T
    for cells, found in zip(table, find_placeholders(hashed_cells(table), *usual).T, strict=True):
        cells.codes = np.where(found, len(cells.keys) - 1, cells.codes)


def _is_dialled(text: str) -> bool:
    return bool(_DIALLED(text)) and not _FRACTION(text)


def _undialled(column: Column) -> Column:
    """The column with bare digits for each cell such as (415) 555-0123."""
    if column.kind != "O":
        return column
    cells = (
        "".join(_DIGITS.findall(cell)) if isinstance(cell, str) and _is_dialled(cell) else cell
        for cell in column.cells
    )
    return Column(column.name, np.fromiter(cells, object)[column.codes], column.is_categorical)


def _has_short_year(column: Column) -> Array:
    if column.kind != "O":
        return np.zeros(len(column), bool)
    return column.matches(r"\d\D+\d") & ~column.matches(_LONG_YEAR)


def _near(year: int, seconds: Array) -> Array:
    """Some moments, each moved by whole centuries to within 50 years of a year."""
    moments = np.nan_to_num(seconds).astype("M8[s]")
    months = moments.astype("M8[M]")
    centuries = np.round((year - 1970 - moments.astype(float) / YEAR) / 100).astype(int)
    return seconds + ((months + 1200 * centuries).astype("M8[s]") - months).astype(float)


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
            fields.append(_numeric_field(at, found, tables, matches))
        else:
            fields.append(Field(at, "level" if declared.types.get(at) == "level" else "text", []))
    if not fields:
        raise ValueError(NOTHING_TO_COMPARE)
    for field in fields:
        field.is_dialled = field.type != "date" and any(
            _are_dialled(notation.columns[field.position]) for notation in tables
        )
    return fields, left_out


def _are_dialled(column: Column) -> bool:
    some = column.take(slice(None, None, 1 + len(column) // _SAMPLE))
    texts = [some.keys[at] for at in some.filled]
    return 2 * sum(map(_is_dialled, texts)) > len(texts) and not any(map(_SPACED_AMOUNT, texts))


def _for_matching(found: Finding, column: Column) -> Finding:
    """Serial numbers and hashes are ids. Other codes, such as LX-350, are compared as text."""
    is_code = getattr(found.block, "unit", None) and not any(map(is_amount, column.filled_cells))
    if not (is_code or isinstance(found.block, Categorical)):
        return found
    texts, n_rows = [*{*spellings(column)} - {None}], column.counts[column.filled].sum()
    if n_rows >= _FEWEST_ROWS and len(texts) > _DISTINCT_SHARE * n_rows and _are_ids(texts):
        return Finding(Ignored(found.block.position), ("a row number or an id",))
    return Finding(Text(found.block.position, None, np.empty(0, object)))


def _are_ids(texts: list[Any]) -> bool:
    if all(map(_HEXADECIMAL, texts)):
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
    if any(each.holds_lists or not each.filled for each in columns):
        return False
    keys = [np.array(each.keys, object)[each.codes] for each in columns]
    is_filled = [np.isin(each.codes, each.filled) for each in columns]
    if all(_counts_rows(own[mask]) for own, mask in zip(keys, is_filled, strict=True)):
        return False
    first, second = matches.T
    return bool(np.mean((keys[0][first] == keys[-1][second]) & is_filled[0][first]) >= _AGREEMENT)


def _counts_rows(texts: Array) -> bool:
    """Whether the number in each text is one more than in the text before, or one less."""
    numbers = [int("0" + "".join(_DIGITS.findall(text))[-18:]) for text in texts]
    return set(np.diff(numbers).tolist()) in ({1}, {-1}, set())


def _numeric_field(
    position: int, found: Sequence[Any], tables: Sequence[Notation], matches: Array
) -> Field:
    values = np.concatenate([finding.values for finding in found])
    values = np.zeros(1) if np.isnan(values).all() else values[~np.isnan(values)]
    low, centre, high = np.quantile(values, [0.25, 0.5, 0.75], method="nearest")
    spread = (high / 2 - low / 2) or (abs(values / 2 - centre / 2) / len(values)).sum() or 1
    # To a thousandth of the spread, or the model would hold one row's own phone number.
    centre = round(float(centre), 3 - int(np.log10(spread) // 1))
    # In a later table, an unreadable cell is missing: it agrees with nothing.
    blocks = [replace(finding.block, is_declared=True) for finding in found]
    field = Field(position, blocks[0].type, blocks, float(centre), float(spread), True)
    if field.type == "date":
        is_short = np.concatenate([_has_short_year(each.columns[position]) for each in tables])
        field.middle_year = _middle_year(np.concatenate([each.values for each in found])[~is_short])
    read: list[Any] = [field.read(notation, side) for side, notation in enumerate(tables)]
    first, second = (read[-at].places[read[-at].codes[matches[:, at]]] for at in (0, 1))
    field.tolerance = _tolerance(abs(first - second))
    return field


def _middle_year(seconds: Array) -> int:
    """The middle of the century that ends shortly after these dates, or 0 without any."""
    years = 1970 + seconds[~np.isnan(seconds)] / YEAR
    if not len(years):
        return 0
    first, last = np.quantile(years, [0.01, 0.99])
    return int(np.clip(max((first + last) / 2, last - 45), 1, 9999))


def _tolerance(gaps: Array) -> float:
    """The gap that most unequal matches keep within, or 0 if the usual bins can see it."""
    if not (gaps > 0).any():
        return 0.0
    gap = max(float(np.quantile(gaps[gaps > 0], _CLOSE_SHARE)), _FINEST)
    return gap if gap * min(LEARNED_WIDTHS.values()) < min(BIN_WIDTHS.values()) / 2 else 0.0

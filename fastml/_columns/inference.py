"""Deciding what a column holds, by its cells and by what the user declares.

Python and the command line both start here.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._columns import TYPES, identifiers
from fastml._columns.ambiguity import AmbiguousCell, ambiguity_in, check_length, noting, quoted
from fastml._columns.blocks import Block, Categorical, Dates, Ignored, Numbers, Text, Vectors
from fastml._columns.cells import Column, as_text, has_digit, is_blank, spellings
from fastml._columns.dates import parse_moments
from fastml._columns.notation import Notation
from fastml._columns.numbers import parse_numbers, plain_numbers, read_vectors, vector_width
from fastml._numerics.checks import is_count
from fastml._numerics.parameters import AUTO, Rule
from fastml._typing import Array

# A column may always have 16 one-hot columns and never over 256, since each widens every search.
FEW_CATEGORIES, MOST_ONE_HOT = 16, 256
# Beyond so many, phrases are text, and a learned map joins the one-hot columns.
MANY_CATEGORIES = 64
# A column is parsed in full only if a quarter of its first cells parse, which spares most text.
_SAMPLE, _LEAST_SHARE = 200, 0.25
_LONGEST_COUNT = 15  # digits; a float would round a longer code
# Cells, so that a note fits on a line.
_MOST_QUOTED = 3
_ORDER_NOTES = {"dmy": "the day comes first", "mdy": "the month comes first"}
_UNIT_NOTES = {"%": "12% is 0.12", "k": "1.2k is 1200"}
_AN_ID, _EMPTY = "left out: a row number or an id", "left out: empty"
# A dozen values may be a scale such as 0, 1, 2 and 3+, unless the odd cells are rare.
_FEW_VALUES, _RARE_SHARE = 12, 0.02
# A column of numbers may have a few words for a missing value, or more among many values.
_FEW_WORDS, _UNREAD_SHARE = 3, 0.1


def _are_types(value: Any) -> bool:
    # With "vector", a model's `column_types_` can be passed back.
    return isinstance(value, Mapping) and all(
        isinstance(kind, str) and kind in (*TYPES, "vector") for kind in value.values()
    )


COLUMN_TYPES = AUTO | Rule(_are_types, f"a dict from columns to any of {TYPES}")


class Declared(NamedTuple):
    """Some columns' types by position, and how the table writes numbers and dates."""

    types: Mapping[int, str] = {}
    decimal: str | None = None
    date_order: str | None = None

    @classmethod
    def of(
        cls,
        names: Sequence[Any],
        column_types: Any = "auto",
        *,
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> Self:
        """What an estimator's parameters say of the columns with these names."""
        types = {}
        if isinstance(column_types, Mapping):
            place = {name: position for position, name in enumerate(names)}
            for column, kind in column_types.items():
                if column not in place and not (is_count(column, 0) and column < len(names)):
                    raise ValueError(f"column_types lists {column!r}, but X has no such column.")
                position = place[column] if column in place else int(column)
                types[position] = "number" if kind == "vector" else kind
        return cls(types, decimal, date_order)


class Finding(NamedTuple):
    """A column's block, before it has learned anything, and what the user should know."""

    block: Block
    notes: tuple[str, ...] = ()
    values: Array | None = None  # each row's number, or seconds
    n_categories: int = 0


def survey(
    notation: Notation, declared: Declared, positions: Iterable[int] | None = None
) -> tuple[dict[int, Finding], list[AmbiguousCell]]:
    """The reading of each column that has one, by position, and the others' ambiguous cells."""
    findings, ambiguities, columns = {}, list[AmbiguousCell](), notation.columns
    for at in range(len(columns)) if positions is None else positions:
        with noting(ambiguities):
            if at in declared.types:
                findings[at] = _as_declared(at, columns[at], declared.types[at], notation)
            else:
                findings[at] = _as_found(at, columns[at], notation)
    if sum(type(finding.block) is Ignored for finding in findings.values()) == len(columns):
        for at, finding in findings.items():  # then a row number is all that there is
            if finding.values is not None:
                findings[at] = Finding(Numbers(at), (), finding.values)
    return findings, ambiguities


def _as_declared(position: int, column: Column, kind: str, notation: Notation) -> Finding:
    if kind == "ignore":
        return Finding(Ignored(position), ("left out, as asked",))
    if kind in ("level", "text"):
        return _as_categories(position, column, kind)
    if column.kind == "O" and not column.holds_lists and not column.filled:
        return Finding(Ignored(position), (_EMPTY,))
    if kind == "date":
        found = _as_dates(position, column, notation, is_declared=True)
    else:
        found = _as_vectors(position, column) or as_numbers(position, column, notation, True)
    if found is None:
        raise ambiguity_in(
            column, column.filled[0], f"is not a {kind}, nor is any other cell", "type"
        )
    return found


def _as_found(position: int, column: Column, notation: Notation) -> Finding:
    if vectors := _as_vectors(position, column):
        return vectors
    if column.kind == "O" and not column.is_categorical:
        plain = plain_numbers(column.data.tolist())
        if plain is not None and plain.marks and np.isfinite(plain.point).all():
            column = Column(column.name, plain.point)  # the usual fractions, at once
    if not column.filled if column.kind == "O" else (column.data != column.data).all():
        return Finding(Ignored(position), (_EMPTY,))
    if column.is_categorical:
        return _as_categories(position, column)
    found = None if column.kind == "M" else as_numbers(position, column, notation)
    if (
        found
        and column.kind in "fiuO"
        and found.values is not None
        and not getattr(found.block, "unit", None)
    ):
        if identifiers.counts_rows(column.name, found.values):
            return Finding(Ignored(position), (_AN_ID,), found.values)
        is_named_so = identifiers.are_codes(column.name, found.values)
        if is_named_so or has_code_digits(column):
            categories = _as_categories(position, column, "level" if is_named_so else None)
            return categories._replace(notes=categories.notes or ("codes, and not quantities",))
    return found or _as_dates(position, column, notation) or _as_categories(position, column)


def has_code_digits(column: Column) -> bool:
    """Whether digits are a label, as a postcode's leading zero or a card's length shows."""
    cells = column.filled_cells if column.kind == "O" else []
    digits = [cell for cell in cells if isinstance(cell, str) and cell.isdecimal()]
    return len(digits) > len(cells) / 2 and any(
        (len(cell) > 2 and cell[0] == "0") or len(cell) > _LONGEST_COUNT for cell in digits
    )


def _as_vectors(position: int, column: Column) -> Finding | None:
    if width := vector_width(column):
        return Finding(Vectors(position, width), (), read_vectors(column, width))
    return None


def as_numbers(
    position: int, column: Column, notation: Notation, is_declared: bool = False
) -> Finding | None:
    """The column as numbers, if nearly all of its cells are or, were it declared so, any."""
    if column.kind != "O":
        block = Numbers(position)
        return Finding(block, (), block.values(column, notation))
    cells = column.filled_cells
    if not is_declared and parse_numbers(cells[:_SAMPLE]).is_read.mean() < _LEAST_SHARE:
        return None
    parsed = parse_numbers(cells)
    is_read = parsed.is_read
    if not (is_read.any() if is_declared else _has_few_unread(column, is_read)):
        return None
    if not (is_declared or is_read.all()) and has_code_digits(column):
        return None
    # A whole word after many numbers is more likely a unit that some cells leave off.
    if (
        not is_declared
        and parsed.may_be_codes
        and (len(parsed.unit) == 1 or len(cells) <= FEW_CATEGORIES)
    ):
        return None
    shares = np.fmin(abs(parsed.point), abs(parsed.comma))[parsed.has_unit & is_read]
    largest = float(shares.max(initial=0)) if parsed.unit == "%" else None
    words = _missing_words(column, is_read)
    block = Numbers(position, None, parsed.unit or None, largest, words, is_declared)
    values, decimal = block.of_parsed(column, parsed, notation)
    block.decimal = decimal if decimal == "," or parsed.is_ambiguous.any() else None
    notes = _unread_notes(column, is_read)
    if parsed.unit:
        notes += (_UNIT_NOTES.get(parsed.unit, f"in {parsed.unit!r}"),)
    if decimal == "," and (parsed.point != parsed.comma)[is_read].any():
        notes += ("with decimal commas",)
    return Finding(block, notes, values)


def _as_dates(
    position: int, column: Column, notation: Notation, is_declared: bool = False
) -> Finding | None:
    block = Dates(position, None, is_declared=is_declared)
    if column.kind != "O":
        return Finding(block, (), block.values(column, notation))
    cells = column.filled_cells
    if not is_declared and parse_moments(cells[:_SAMPLE]).is_read.mean() < _LEAST_SHARE:
        return None
    moments = parse_moments(cells)
    is_read = moments.is_read
    if is_declared and not is_read.any() and parse_numbers(cells, "").is_read.all():
        return Finding(block, (), block.values(column, notation))
    if not (is_read.any() if is_declared else _has_few_unread(column, is_read)):
        return None
    block.gap_words, notes = _missing_words(column, is_read), _unread_notes(column, is_read)
    values, block.order = block.of_moments(column, moments, notation)
    if block.order in _ORDER_NOTES and moments.is_ambiguous.any():
        notes += (_ORDER_NOTES[block.order],)
    return Finding(block, notes, values)


def _has_few_unread(column: Column, is_read: Array) -> bool:
    """Whether the filled cells that are not read are exceptions, and not what the column is for."""
    if is_read.all() or not is_read.any():
        return bool(is_read.any())
    unread = np.array(column.filled)[~is_read]
    texts = [as_text(column.cells[at]) for at in unread]
    n_worded, n_values = sum(not is_blank(text) for text in texts), len(is_read)
    is_rare = column.counts[unread].sum() <= _RARE_SHARE * len(column)
    if (
        n_values <= min(_FEW_VALUES, len(column) / 2) and not is_rare
    ):  # 0, 1, 2 and 3+ are categories
        return not n_worded and len(texts) == 1
    if any(map(has_digit, texts)):
        return n_worded <= max(1, _UNREAD_SHARE * n_values) and n_worded < is_read.sum()
    return n_worded <= max(_FEW_WORDS, _UNREAD_SHARE * n_values) and n_worded < is_read.sum()


def _missing_words(column: Column, is_read: Array) -> tuple[str, ...]:
    """The texts with no digit among the cells that are not read."""
    texts = (as_text(column.cells[column.filled[at]]) for at in np.flatnonzero(~is_read))
    return tuple(sorted(text for text in texts if not has_digit(text)))


def _unread_notes(column: Column, is_read: Array) -> tuple[str, ...]:
    texts = sorted(quoted(column.cells[column.filled[at]]) for at in np.flatnonzero(~is_read))
    listed = ", ".join(texts[:_MOST_QUOTED] + ["..."] * (len(texts) > _MOST_QUOTED))
    return (f"with {listed} as missing",) if texts else ()


def _as_categories(position: int, column: Column, declared: str | None = None) -> Finding:
    """Categories or text, with those that may get a one-hot column, the commonest first."""
    check_length(column)
    counts: Counter[str] = Counter()
    respelled = []
    for text, category, count in zip(column.texts, spellings(column), column.counts, strict=True):
        if category is not None:
            counts[category] += int(count)
            respelled += [(text, category)] * (category != text)
    categories = sorted(counts, key=lambda category: (-counts[category], category))
    if not declared and identifiers.names_rows(column.name, categories, counts.total()):
        return Finding(Ignored(position), (_AN_ID,))
    mostly_repeat = 2 * len(categories) <= counts.total()
    are_words = 2 * sum(" " not in category for category in categories) > len(categories)
    are_few = len(categories) <= FEW_CATEGORIES
    are_categories = are_few or (
        mostly_repeat and (are_words or len(categories) <= MANY_CATEGORIES)
    )
    kind = Categorical if declared == "level" or (are_categories and not declared) else Text
    # Among many categories, one that occurs once is more like an id than a kind of row.
    common = [category for category in categories[:MOST_ONE_HOT] if are_few or counts[category] > 1]
    notes: tuple[str, ...] = ()
    if respelled and kind is Categorical:
        notes = (
            "spellings such as {} and {} are one category".format(*map(quoted, min(respelled))),
        )
    return Finding(
        kind(position, None, np.array(common, object)), notes, n_categories=len(categories)
    )

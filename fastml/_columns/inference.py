"""Deciding what a column holds, by its cells and by what the user declares.

Python and the command line both start here.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._columns import TYPES, identifiers
from fastml._columns.ambiguity import AmbiguousCell, ambiguity_in, check_length, noting, quoted
from fastml._columns.blocks import Block, Categorical, Dates, Ignored, Numbers, Text, Vectors
from fastml._columns.cells import Column, as_text, has_digit, is_blank, spellings
from fastml._columns.dates import YEAR, parse_moments
from fastml._columns.hashes import concealed, occurrences
from fastml._columns.notation import Notation
from fastml._columns.numbers import (
    ParsedNumbers,
    is_currency,
    is_currency_code,
    parse_numbers,
    read_vectors,
    vector_width,
)
from fastml._columns.secrecy import is_secret
from fastml._model.summary import counted
from fastml._numerics.checks import is_count
from fastml._numerics.parameters import AUTO, Rule
from fastml._typing import Array, Rows

# A column may always have 16 one-hot columns and never over 256, since each widens every search.
FEW_CATEGORIES, MOST_ONE_HOT = 16, 256
# Beyond so many, phrases are text, and a learned map joins the one-hot columns.
MANY_CATEGORIES = 64
# A column is parsed in full only if a quarter of its first cells parse, which spares most text.
_SAMPLE, _LEAST_SHARE = 200, 0.25
_LONGEST_COUNT = 15  # digits; a float would round a longer code
# Rows. If most of them differ, the column's other cells are not first told apart.
_HEAD = 1000
_LONG = 20_000  # rows, beyond which AutoMetric may learn from a sample
_VERSION = re.compile(r"\d{1,4}(?:\.(?:[1-4]\d|\d))?").fullmatch  # 1.05 and 1.50 are amounts
_HAS_THOUSANDS = {".": re.compile(r"\d,\d").search, ",": re.compile(r"\d\.\d").search}
_ROUND = 5  # amounts that recur differ by multiples of at least this; labels do not
_YEARS_BEYOND = 30  # a query's bare number is a date if it is this near to the fit's dates
# Cells, so that a note fits on a line.
_MOST_QUOTED = 3
_ORDER_NOTES = {"dmy": "the day comes first", "mdy": "the month comes first"}
_MARK_NOTES: dict[str | None, tuple[str, ...]] = {",": ("with decimal commas",)}
_UNIT_NOTES = {"%": "12% is 0.12", "k": "1.2k is 1200"}
AN_ID, AS_ASKED, _EMPTY = "left out: a row number or an id", "left out, as asked", "left out: empty"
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
    notation: Notation,
    declared: Declared,
    positions: Iterable[int] | None = None,
    targets: Rows | None = None,
) -> tuple[dict[int, Finding], list[AmbiguousCell]]:
    """The reading of each column that has one, by position, and the others' ambiguous cells.

    What looks like a row number is kept if it foretells the `targets`, or is all that there is.
    """
    findings, ambiguities, columns = {}, list[AmbiguousCell](), notation.columns
    for at in range(len(columns)) if positions is None else sorted(positions):
        with noting(ambiguities):
            if at in declared.types:
                findings[at] = _as_declared(at, columns[at], declared.types[at], notation)
            else:
                findings[at] = _as_found(at, columns[at], notation)
    is_all = sum(type(finding.block) is Ignored for finding in findings.values()) == len(columns)
    for at, (block, _, values, _) in findings.items():
        if type(block) is not Ignored or values is None:
            continue
        if is_all or (targets is not None and identifiers.foretells(values, targets)):
            findings[at] = as_numbers(at, columns[at], notation, True) or findings[at]
    return findings, ambiguities


def free_texts(notation: Notation, declared: Declared, width: int) -> dict[int, Finding]:
    """Those of the first `width` columns that are long, and that some spread rows show are text."""
    found = {}
    for at, column in enumerate(islice(notation.columns, width)):
        if column.kind == "O" and len(column) > _LONG:
            some = column.take(np.arange(0, len(column), len(column) // _HEAD))
            own = Declared({0: declared.types[at]} if at in declared.types else {})
            for finding in survey(Notation([some]), own)[0].values():
                found[at] = finding._replace(block=replace(finding.block, position=at))
    return {at: finding for at, finding in found.items() if isinstance(finding.block, Text)}


def _as_declared(position: int, column: Column, kind: str, notation: Notation) -> Finding:
    if kind == "ignore":
        return left_out(position, AS_ASKED)
    if kind in ("level", "text"):
        return _as_categories(position, column, kind)
    if column.kind == "O" and not column.holds_lists and not column.filled:
        return left_out(position, _EMPTY)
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
    if (moments := None if column.is_categorical else column.plain_moments()) is not None:
        column = Column(column.name, moments)
    if plain := as_plain_numbers(position, column):
        return _unless_key(column, plain)
    if vectors := _as_vectors(position, column):
        return vectors
    if not column.filled if column.kind == "O" else (column.data != column.data).all():
        return left_out(position, _EMPTY)
    if column.is_categorical:
        return _as_categories(position, column)
    if dates := _as_dates(position, column, notation):
        return dates
    if numbers := as_numbers(position, column, notation):
        return _unless_key(column, numbers, has_code_digits(column))
    return _as_categories(position, column)


def left_out(position: int, why: str) -> Finding:
    """A column that is not read, with the reason as its note."""
    return Finding(Ignored(position), (why,))


def _unless_key(column: Column, numbers: Finding, is_code: bool = False) -> Finding:
    """Bare numbers, unless they count the rows or are codes."""
    block, _, values, _ = numbers
    if values is None or column.kind not in "fiuO" or getattr(block, "unit", None):
        return numbers
    if identifiers.counts_rows(column.name, values):
        return Finding(Ignored(block.position), (AN_ID,), values)
    is_named_so = identifiers.are_codes(column.name, values)
    if not (is_code or is_named_so):
        return numbers
    categories = _as_categories(block.position, column, "level" if is_named_so else None)
    return categories._replace(notes=categories.notes or ("codes, and not quantities",))


def as_plain_numbers(position: int, column: Column) -> Finding | None:
    """The usual long column of bare numbers, at once, if a few cells show that it is no other."""
    if column.kind != "O" or column.is_categorical or len(column) <= _HEAD:
        return None
    head = column.take(slice(_HEAD))
    for mark in ".", ",", None:
        if head.plain_numbers(mark) is None or len(head.written[0]) <= 2 * MANY_CATEGORIES:
            continue
        if parse_numbers(head.filled_cells[:_SAMPLE]).marks != {mark} - {None}:
            continue
        if (values := column.plain_numbers(mark)) is None or np.isinf(values).any():
            return None
        # A code's leading zeros show in the least, and its length in the greatest.
        ends = [] if mark else [np.nanargmin(abs(values)), np.nanargmax(values)]
        if not any(has_code_digits(column.take(slice(at, at + 1))) for at in ends):
            return Finding(Numbers(position, mark), _MARK_NOTES.get(mark, ()), values)
    return None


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
    each_alone = parse_numbers(cells)
    parsed = each_alone.in_unit(unit := each_alone.shared_unit())
    is_read = parsed.is_read
    if not (is_read.any() if is_declared else _has_few_unread(column, is_read)):
        return None
    if not is_declared and _are_labels(column, parsed, unit):
        return None
    block = _numbers_plan(position, column, parsed, unit, notation)
    block.is_declared, block.takes_words = is_declared, _has_words(column, is_read)
    if len(parsed.marks) > 1:  # then 1.234 could be either
        notation = replace(notation, trusts_points=False)
    values, notes = block.of_parsed(column, each_alone, notation), _unread_notes(column, is_read)
    if (
        not is_declared
        and _name_before(parsed, unit)
        and identifiers.counts_rows(column.name, values)
    ):
        return left_out(position, AN_ID)  # such as A-17
    if unit and unit == block.unit:
        notes += (_UNIT_NOTES.get(unit, f"in {unit!r}"),)
    return Finding(block, notes + _MARK_NOTES.get(block.decimal, ()), values)


def _numbers_plan(
    position: int, column: Column, parsed: ParsedNumbers, unit: str, notation: Notation
) -> Numbers:
    """How to read numbers that are written as these are, in this unit."""
    block = Numbers(position, mark := notation.mark_of(parsed), unit or None)
    own, other = parsed.under(mark)
    is_marked = parsed.is_read & (parsed.units != "")
    if mark is not None:  # money seldom has three decimals, so a later thousand leaves no doubt
        texts = (column.filled_cells[at] for at in np.flatnonzero(parsed.is_read & (own != other)))
        block.has_thousands = is_currency(unit) or any(map(_HAS_THOUSANDS[mark], texts))
    if unit == "%":
        sizes = abs(np.where(np.isnan(own), other, own))
        block.largest_share = float(sizes[is_marked & np.isfinite(sizes)].max(initial=0))
        block.bare_factor = 0.01 if (sizes[~is_marked] > block.largest_bare).any() else 1.0
    elif unit != "k" and any(map(str.isalpha, unit)):
        n_rows = column.counts[column.filled][is_marked].sum()
        block.unit = concealed(unit) if is_secret(unit, n_rows) else unit
    return block


def _name_before(parsed: ParsedNumbers, unit: str) -> str:
    """What comes before the numbers, if it has a letter and no currency's sign."""
    before = max(parsed.befores[parsed.units == unit], default="")
    return before if any(map(str.isalpha, before)) and not any(map(is_currency, before)) else ""


def _are_labels(column: Column, parsed: ParsedNumbers, unit: str) -> bool:
    """Whether cells that could be numbers tell kinds apart, and measure nothing."""
    cells, values = column.filled_cells, parsed.point
    if not parsed.is_read.all() and has_code_digits(column):
        return True
    if not unit:  # 1.1 beside 1.10
        are_versions = len(cells) <= MANY_CATEGORIES and all(map(_VERSION, map(str, cells)))
        return are_versions and bool((occurrences(values[values % 1 > 0]) > 1).any())
    if name := _name_before(parsed, unit):
        are_whole = ((values == parsed.comma) & (abs(values) < 2**53))[parsed.is_read].all()
        n_rows = column.counts[column.filled].sum()
        return are_whole and _are_numbered(
            name, np.unique(values[parsed.is_read]).astype(int), n_rows
        )
    # 6 beside 6s. A whole word after many numbers is more likely a unit that some leave off.
    is_marked = parsed.units == unit
    if not (
        unit.isalpha() and unit != "k" and np.isin(values[is_marked], values[~is_marked]).any()
    ):
        return False
    is_joined = len(unit) == 1 and not any(" " in cells[at] for at in np.flatnonzero(is_marked))
    return is_joined or len(cells) <= FEW_CATEGORIES


def _are_numbered(name: str, distinct: Array, n_rows: int) -> bool:
    """Whether whole numbers after a name are labels: Z17 and Store 12, but not PLN 1200."""
    if len(distinct) <= FEW_CATEGORIES or np.gcd.reduce(np.diff(distinct)) >= _ROUND:
        return len(distinct) <= FEW_CATEGORIES
    if not name.endswith(" "):
        return len(distinct) <= identifiers.DISTINCT_SHARE * n_rows
    have_one_length = len(str(distinct[0])) == len(str(distinct[-1]))
    count_up = distinct[0] < 10 and not is_currency_code(name)
    return (have_one_length or count_up) and 2 * len(distinct) <= n_rows


def _as_dates(
    position: int, column: Column, notation: Notation, is_declared: bool = False
) -> Finding | None:
    block, notes = Dates(position, None, is_declared=is_declared), tuple[str, ...]()
    if column.kind != "O":
        if not (is_declared or column.kind == "M"):
            return None
        values = block.values(column, notation)
    else:
        cells = column.filled_cells
        if not is_declared and parse_moments(cells[:_SAMPLE]).is_read.mean() < _LEAST_SHARE:
            return None
        moments = parse_moments(cells)
        if not (is_declared or _has_few_unread(column, moments.is_read)):
            return None
        block.order = notation.order_of(moments)
        block.takes_words = _has_words(column, moments.is_read)
        values = block.of_moments(column, moments, notation)
        if np.isnan(values).all():
            return None
        is_read = np.bincount(column.codes, values == values, len(column.cells))[column.filled] > 0
        notes = _unread_notes(column, is_read)
        if block.order in _ORDER_NOTES and moments.is_ambiguous.any():
            notes += (_ORDER_NOTES[block.order],)
    if len(years := 1970 + values[~np.isnan(values)] // YEAR):
        block.years = int(years.min()) - _YEARS_BEYOND, int(years.max()) + _YEARS_BEYOND
    return Finding(block, notes, values)


def _has_few_unread(column: Column, is_read: Array) -> bool:
    """Whether the filled cells that are not read are exceptions, and not what the column is for."""
    if is_read.all() or not is_read.any():
        return bool(is_read.any())
    unread = np.array(column.filled)[~is_read]
    texts = [as_text(column.cells[at]) for at in unread]
    n_worded, n_values = sum(not is_blank(text) for text in texts), len(is_read)
    is_rare = column.counts[unread].sum() <= _RARE_SHARE * len(column)
    if n_values <= min(_FEW_VALUES, len(column) / 2) and not is_rare:  # as 0, 1, 2 and 3+ are
        return not n_worded and len(texts) == 1
    n_allowed = 1 if any(map(has_digit, texts)) else _FEW_WORDS
    return n_worded <= max(n_allowed, _UNREAD_SHARE * n_values) and n_worded < is_read.sum()


def _has_words(column: Column, is_read: Array) -> bool:
    """Whether some cell that is not read is a word, and no mere mark for a missing value."""
    texts = (as_text(column.filled_cells[at]) for at in np.flatnonzero(~is_read))
    return not all(has_digit(text) or is_blank(text) for text in texts)


def _unread_notes(column: Column, is_read: Array) -> tuple[str, ...]:
    """A summary is saved with the model, so it counts rare cells and does not quote them."""
    unread = {column.texts[at]: int(column.counts[at]) for at in np.array(column.filled)[~is_read]}
    shown = sorted(text for text, n in unread.items() if not is_secret(text, n))
    listed = list(map(quoted, shown[:_MOST_QUOTED]))
    if n_others := sum(unread.values()) - sum(map(unread.__getitem__, shown[:_MOST_QUOTED])):
        listed.append(counted(n_others, "odd cell"))
    return (f"with {', '.join(listed)} as missing",) if listed else ()


def _as_categories(position: int, column: Column, declared: str | None = None) -> Finding:
    """Categories or text, with those that may get a one-hot column, the commonest first."""
    check_length(column)
    counts, usual = Counter[str](), spellings(column)
    for category, count in zip(usual, column.counts.tolist(), strict=True):
        if category is not None:
            counts[category] += count
    categories = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    mostly_repeat = 2 * len(categories) <= counts.total()
    are_words = 2 * sum(" " not in category for category in categories) > len(categories)
    are_few = len(categories) <= FEW_CATEGORIES
    are_categories = are_few or (
        mostly_repeat and (are_words or len(categories) <= MANY_CATEGORIES)
    )
    kind = Categorical if declared == "level" or (are_categories and not declared) else Text
    # Among many categories, one that occurs once is more like an id than a kind of row.
    common = [category for category in categories[:MOST_ONE_HOT] if are_few or counts[category] > 1]
    block = kind(position, None, np.array(common, object), is_declared=column.is_categorical)
    block.is_words = are_few and kind is Categorical and not any(map(has_digit, categories))
    is_respelled = kind is Categorical and len(counts) < len(column.filled)
    notes = ("some spellings are one category",) * is_respelled
    return Finding(block, notes, None, len(categories))

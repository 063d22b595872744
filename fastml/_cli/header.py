"""From a grid of cells to named columns: finding the header."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml._cli import asides
from fastml._cli.table import EMPTY, Sheet, clean_name, selection, skipped
from fastml._columns.cells import Column, as_text
from fastml._typing import Array

HEADER_WITHIN = 200  # rows
# The search for a header ends ten rows after so many cells, or a wide table would make it slow.
_CELLS_IN_HEAD, _ROWS_OF_ANY_WIDTH = 20_000, 10

looks_numeric = re.compile(r"[-+\u2212]?[$€£]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?%?").fullmatch


class Grid(NamedTuple):
    """Some of a file's rows, with "" where there is no cell."""

    columns: list[Column]
    lengths: Array  # how many cells the file has in each row, empty ones included
    start: int = 0  # how many rows came before
    is_last: bool = True

    def texts(self, rows: Array) -> list[list[str]]:
        """A few rows as names would be read from them."""
        some = slice(rows[0], rows[-1] + 1) if np.ptp(rows) < len(rows) else rows
        return as_texts(list(zip(*(each.take(some).data for each in self.columns), strict=True)))

    def is_filled(self, at: int) -> Array:
        """Whether each row has a cell in this column."""
        return ~self.columns[at].equals("")

    def count_filled(self) -> Array:
        """Whether each row has no cell, one, or more: 0, 1 or 2."""
        counts = np.zeros(len(self.lengths), np.int8)
        for column in self.columns:
            if not (is_open := counts < 2).any():
                break
            rows = selection(is_open)
            counts[rows] += ~column.take(rows).equals("")
        return counts


class Layout(NamedTuple):
    """What the top of a table shows of all its rows."""

    names: dict[int, str]
    headings: list[str]  # the header's own cells, if there is one
    n_above: int  # rows, before the data
    subheadings: Array  # the rows of units, types or further names
    about: dict[str, Any] = {}  # for each sheet


def to_sheets(
    grids: Iterable[Grid], header: bool | None, expected: Collection[str]
) -> Iterator[Sheet]:
    """Named columns, or numbered ones if the user has said that there is no header."""
    layout = None
    for grid in grids:
        n_filled = grid.count_filled()
        if layout is None:
            if not n_filled.any():
                raise ValueError(EMPTY)
            layout = (
                _numbered(grid, n_filled) if header is False else _headed(grid, n_filled, expected)
            )
        yield _sheet(grid, n_filled, layout)


def _numbered(grid: Grid, n_filled: Array) -> Layout:
    first = int(np.argmax(n_filled > 0))
    reach = next(at for at in range(len(grid.columns), 0, -1) if grid.is_filled(at - 1).any())
    names = {at: str(at + 1) for at in range(max(reach, grid.lengths[first]))}
    return Layout(names, [], first, np.empty(0, int))


def _headed(grid: Grid, n_filled: Array, expected: Collection[str]) -> Layout:
    sizes = np.where(n_filled > 1, grid.lengths, n_filled)[:HEADER_WITHIN]
    n_rows = min(
        HEADER_WITHIN, int(sizes.cumsum().searchsorted(_CELLS_IN_HEAD)) + _ROWS_OF_ANY_WIDTH
    )
    head = grid.texts(np.arange(min(n_rows, len(n_filled))))
    start = header_position(head, expected)
    used = start + np.flatnonzero(n_filled[start:])
    start, below = int(used[0]), used[1:]
    headings, *body = grid.texts(used[: n_rows + 1])
    n_more = asides.count_subheadings(body)
    unheaded = [at for at, heading in enumerate(headings[: grid.lengths[start]]) if not heading]
    filled = [at for at in unheaded if grid.is_filled(at)[below[n_more:]].any()]
    above = head[start - 1] if 0 < start <= len(head) else []
    tiers = (headings, body[0]) if n_more else (above, headings)
    names = _names(headings, tiers if sum(map(bool, tiers[0])) > 1 else None, filled, expected)
    unnamed = {at: f"column {at + 1}" for at in filled if at not in names}
    if len({*names.values(), *unnamed.values()}) < len(names) + len(unnamed):
        raise ValueError("The header's names clash. Give each column a name of its own.")
    about: dict[str, Any] = {"header_row": start + 1, "unnamed": list(unnamed.values())}
    if renamed := [name for at, name in names.items() if headings[at] and name != headings[at]]:
        about["notes"] = [f"Columns that share a name are told apart, as {renamed[-1]!r} is"]
    if any(map(looks_numeric, headings)):
        about["hint"] = " If the table has no header, add --no-header."
    names = dict(sorted((names | unnamed).items()))
    return Layout(names, headings[: grid.lengths[start]], start + 1, below[:n_more], about)


def _sheet(grid: Grid, n_filled: Array, layout: Layout) -> Sheet:
    """The rows of data. A row of empty cells is one, and a blank line is none."""
    numbers, reach = grid.start + 1 + np.arange(len(n_filled)), 1 + max(layout.names)
    is_data = ((n_filled > 0) | (grid.lengths >= reach)) & (numbers > layout.n_above)
    width = len(layout.headings) or reach
    for at in range(width, len(grid.columns)):
        for row in numbers[is_data & grid.is_filled(at)][:1]:
            raise ValueError(
                f"Row {row} has more cells than the header's {width}. Put quotes around any cell "
                "that contains the delimiter, or name the extra column."
            )
    blank = Column("", np.full(len(numbers) * (width > len(grid.columns)), "", object))
    grid = grid._replace(columns=[*grid.columns, *[blank] * (width - len(grid.columns))])
    is_aside = np.isin(numbers - 1, layout.subheadings)
    if layout.headings:
        is_aside |= asides.repeated_headers(grid.columns, n_filled, layout.headings) & is_data
        if grid.is_last:
            is_aside |= asides.footnotes(grid.texts, n_filled * (is_data & ~is_aside))
    if not (is_data := is_data & ~is_aside).any():
        raise ValueError("The table has no rows of data under its header.")
    if len(short := numbers[is_data & (n_filled > 0) & (grid.lengths < reach)]):
        warnings.warn(
            f"Row {short[0]} has fewer than the table's {reach} cells ({len(short)} such in "
            "all). The last columns count as empty there.",
            stacklevel=2,
        )
    rows, empty_rows = selection(is_data), numbers[is_data & (n_filled == 0)].tolist()
    columns = {name: grid.columns[at].take(rows) for at, name in layout.names.items()}
    sheet = Sheet(columns, numbers[rows], empty_rows=empty_rows, **layout.about)
    said = [skipped(numbers[is_aside], "of headings or notes")] if is_aside.any() else []
    sheet.notes = said + sheet.notes * (grid.start == 0)
    return sheet


def as_texts(rows: Sequence[Sequence[object]]) -> list[list[str]]:
    """Some rows as names would be read from them."""
    return [[clean_name(as_text(cell)) for cell in row] for row in rows]


def _names(
    headings: list[str],
    tiers: tuple[list[str], list[str]] | None,
    filled: Collection[int],
    expected: Collection[str],
) -> dict[int, str]:
    """Each named column's name. A header's other tier completes one that is lacking or shared."""
    counts, seen = Counter(headings), Counter[str]()
    numbered = {}
    for at, heading in enumerate(headings):  # as pandas does
        if heading:
            numbered[at] = f"{heading}.{seen[heading]}" if seen[heading] else heading
            seen[heading] += 1
    is_known = any(name in expected for name in numbered.values() if name not in counts)
    if tiers and not is_known and not any(map(looks_numeric, tiers[0])):
        spans = list(tiers[0])
        for at in range(1, len(spans)):
            spans[at] = spans[at] or spans[at - 1]
        joined = {
            at: heading if heading and counts[heading] == 1 else f"{span} {own}".strip()
            for at, (heading, span, top, own) in enumerate(
                zip(headings, spans, *tiers, strict=True)
            )
            if heading or (at in filled and (top or own))
        }
        if len(set(joined.values())) == len(joined):
            return joined
    for name in expected:
        if name and counts[name] > 1 and f"{name}.1" not in expected:
            raise ValueError(
                f"The header has {counts[name]} columns named {name!r}. Give each a name of its "
                "own. If the table has no header, add --no-header."
            )
    return numbered


def header_position(head: list[list[str]], expected: Collection[str]) -> int:
    """The row with the expected names or, failing that, the last before the numbers begin."""
    rows, wanted = [[cell for cell in row if cell] for row in head], set(expected)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    usual = max(widths, key=lambda width: (widths[width], width), default=1)
    # Titles are narrower than the table; the header may lack a name or two.
    wide = [at for at, row in enumerate(rows) if len(row) >= max(min(usual, 2), usual / 2)]
    if not wide:
        return 0
    numeric = [at for at in wide if len(rows[at]) >= usual and any(map(looks_numeric, rows[at]))]
    by_shape = max((at for at in wide if numeric and at < numeric[0]), default=wide[0])
    found = {at: wanted.intersection(rows[at]) for at in range(len(rows))}

    def names_in(at: int) -> int:
        # A cell that recurs below is a label or a title's word, and a number is data.
        others = (found[later] for later in range(at + 1, len(rows)) if rows[later] != rows[at])
        names = found[at].difference(*others)
        return sum(at == by_shape or not looks_numeric(name) for name in names)

    early = [at for at in wide if at <= max(numeric[:1], default=at) and found[at]]
    best = max(early, key=names_in, default=by_shape)
    return best if names_in(best) else by_shape

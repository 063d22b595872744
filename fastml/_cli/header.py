"""From a grid of cells to named columns: finding the header."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fastml._cli import asides
from fastml._cli.table import Sheet, clean_name, skipped
from fastml._columns.cells import as_text
from fastml._typing import Array

HEADER_WITHIN = 200  # rows
# The search for a header ends ten rows after so many cells, or a wide table would make it slow.
_CELLS_IN_HEAD, _ROWS_OF_ANY_WIDTH = 20_000, 10

looks_numeric = re.compile(r"[-+\u2212]?[$€£]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?%?").fullmatch


class Grid(NamedTuple):
    """All of a file's rows, from its first."""

    cells: Array  # (rows, columns) of objects, with "" where there is none
    lengths: Array  # how many cells the file has in each row, empty ones included


def to_sheet(grid: Grid, header: bool | None, expected: Collection[str]) -> Sheet:
    """Named columns, or numbered ones if the user has said that there is no header."""
    cells, lengths = grid
    is_filled = cells != ""
    if not is_filled.any():
        raise ValueError("The table is empty. It needs a header row and some rows of data.")
    is_used = is_filled.any(axis=1)
    reach = 1 + int(np.flatnonzero(is_filled.any(axis=0))[-1])
    is_data = is_used | (
        lengths >= reach
    )  # a row of empty cells is a row, and a blank line is none
    if header is False:
        is_data[: is_used.argmax()] = False
        names = {at: str(at + 1) for at in range(max(reach, lengths[is_used.argmax()]))}
        return _sheet(grid, names, is_data, is_used, reach)
    within = np.searchsorted(is_filled[:HEADER_WITHIN].sum(axis=1).cumsum(), _CELLS_IN_HEAD)
    n_rows = min(HEADER_WITHIN, int(within) + _ROWS_OF_ANY_WIDTH)
    head = as_texts(cells[:n_rows])
    start = header_position(head, expected)
    start += int(is_used[start:].argmax())
    is_data[: start + 1] = False
    for row in np.flatnonzero(is_data & is_filled[:, lengths[start] :].any(axis=1)).tolist():
        raise ValueError(
            f"Row {row + 1} has more cells than the header's {lengths[start]}. Put quotes around "
            "any cell that contains the delimiter, or name the extra column."
        )
    below = np.flatnonzero(is_data & is_used)
    headings, *body = as_texts(cells[np.append(start, below[:n_rows])])
    n_more = asides.count_subheadings(body)
    is_aside = asides.repeated_headers(cells, is_filled, start) & is_data
    is_aside[below[:n_more]] = True
    is_aside |= asides.footnotes(cells, is_filled, is_data & is_used & ~is_aside)
    is_data &= ~is_aside
    if not is_data.any():
        raise ValueError("The table has no rows of data under its header.")
    has_values = is_filled[is_data].any(axis=0)
    above = head[start - 1] if 0 < start <= len(head) else []
    tiers = (headings, body[0]) if n_more else (above, headings)
    names = _names(headings, tiers if sum(map(bool, tiers[0])) > 1 else None, has_values, expected)
    unnamed = {
        at: f"column {at + 1}" for at in np.flatnonzero(has_values).tolist() if at not in names
    }
    if len({*names.values(), *unnamed.values()}) < len(names) + len(unnamed):
        raise ValueError("The header's names clash. Give each column a name of its own.")
    reach = 1 + max(names | unnamed)
    sheet = _sheet(grid, dict(sorted((names | unnamed).items())), is_data, is_used, reach)
    sheet.header_row, sheet.unnamed = start + 1, list(unnamed.values())
    if is_aside.any():
        sheet.notes.append(skipped(1 + np.flatnonzero(is_aside), "of headings or notes"))
    if renamed := [name for at, name in names.items() if headings[at] and name != headings[at]]:
        sheet.notes.append(f"Columns that share a name are told apart, as {renamed[-1]!r} is")
    if any(map(looks_numeric, headings)):
        sheet.hint = " If the table has no header, add --no-header."
    return sheet


def as_texts(cells: Array | list[list[object]]) -> list[list[str]]:
    """Some rows as names would be read from them."""
    return [[clean_name(as_text(cell)) for cell in row] for row in cells]


def _sheet(grid: Grid, names: dict[int, str], is_data: Array, is_used: Array, reach: int) -> Sheet:
    if len(short := np.flatnonzero(is_data & is_used & (grid.lengths < reach))):
        warnings.warn(
            f"Row {short[0] + 1} has fewer than the table's {reach} cells ({len(short)} such in "
            "all). The last columns count as empty there.",
            stacklevel=2,
        )
    rows = np.flatnonzero(is_data)
    columns = {name: grid.cells[rows, at] for at, name in names.items()}
    return Sheet(columns, rows + 1, empty_rows=(1 + rows[~is_used[rows]]).tolist())


def _names(
    headings: list[str],
    tiers: tuple[list[str], list[str]] | None,
    has_values: Array,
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
            if heading or (has_values[at] and (top or own))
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

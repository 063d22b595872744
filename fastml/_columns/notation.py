"""How a fit settles 1,234 and 01/02/2024: by the column, by the user, or by the other columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastml._columns.cells import Column
from fastml._columns.dates import Moments, parse_moments
from fastml._columns.numbers import ParsedNumbers, parse_numbers

# Rows of each column, which bound the cost of asking the whole table.
_SAMPLE = 1000
_FEWEST_GROUPED = 5  # cells. Fewer fractions might all have three places by chance.
_POINT_CURRENCIES = frozenset("$£¥₹")  # that are written with a decimal point


@dataclass
class Notation:
    """How a table writes numbers and dates. A query has no `columns` to ask."""

    columns: Sequence[Column] = ()
    decimal: str | None = None
    date_order: str | None = None
    trusts_points: bool = True  # whether 1.234 is a fraction if nothing else tells

    def mark_of(self, parsed: ParsedNumbers) -> str | None:
        """A column's decimal mark, if it has one mark and something shows which."""
        marks, ambiguous = parsed.marks, parsed.is_ambiguous
        if marks:
            return min(marks) if len(marks) == 1 else None
        has_commas = (abs(parsed.point) > abs(parsed.comma))[ambiguous]
        if ambiguous.any() and (mark := self.decimal or self._shown_mark):
            return mark
        if has_commas.all() and not _POINT_CURRENCIES.isdisjoint(parsed.units):
            return self.decimal or "."
        if not ambiguous.any():
            return None
        # Fractions would not have either three places or none, and never one or two.
        bare = abs(parsed.point[parsed.point == parsed.comma])
        if len(has_commas) >= _FEWEST_GROUPED and len(bare) and 100 <= bare.max() < 1000:
            return "." if has_commas.all() else None if has_commas.any() else ","
        return "." if self.trusts_points and (not has_commas.any() or self._has_fractions) else None

    def order_of(self, moments: Moments) -> str | None:
        """A column's order of day, month and year, if it has one order and something shows it."""
        orders = moments.orders
        if self.date_order == "ymd" and not np.isnan(moments.under("ymd")[moments.is_read]).any():
            return "ymd"
        if len(orders) > 1 and moments.is_ambiguous.any():
            return self.date_order or self._shown_order
        return orders[0] if len(orders) == 1 else None

    @cached_property
    def _shown_mark(self) -> str | None:
        found = (parse_numbers(cells) for cells in self._samples())
        shared = (each.in_unit(each.shared_unit()) for each in found)
        marks = {mark for each in shared if each.is_read.mean() > 0.9 for mark in each.marks}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _shown_order(self) -> str | None:
        found = (parse_moments(cells) for cells in self._samples())
        told = (each.orders for each in found if each.is_read.mean() > 0.9)
        orders = {each[0] for each in told if len(each) == 1} & {"dmy", "mdy"}
        return orders.pop() if len(orders) == 1 else None

    @cached_property
    def _has_fractions(self) -> bool:
        """Whether some column is of floats with fractions, so that its file had decimal points."""
        floats = (column.data for column in self.columns if column.kind == "f")
        return any((data[np.isfinite(data)] % 1 > 0).any() for data in floats)

    def _samples(self) -> Iterator[list[Any]]:
        for column in self.columns:
            if column.kind == "O" and not column.holds_lists:
                yield from filter(None, [column.take(slice(_SAMPLE)).filled_cells])

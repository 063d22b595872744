"""Settling 1,234 and 01/02/2024: by the column itself, by the user, or by the rest of the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastml._columns.ambiguity import ambiguity_in
from fastml._columns.cells import Column
from fastml._columns.dates import Moments, parse_moments
from fastml._columns.numbers import ParsedNumbers, parse_numbers
from fastml._typing import Array

# Cells of each column, which bound the cost of asking the whole table.
_SAMPLE = 300


@dataclass
class Notation:
    """How a table writes numbers and dates, as far as the user has said or its cells show."""

    columns: Sequence[Column]
    decimal: str | None = None
    date_order: str | None = None
    trusts_points: bool = True  # whether 1.234 is a fraction if nothing else tells

    def numbers(
        self, column: Column, parsed: ParsedNumbers, earlier: str | None = None
    ) -> tuple[Array, str | None]:
        """The values of the column's filled cells, and its decimal mark if that is known."""
        marks, ambiguous = parsed.marks, parsed.is_ambiguous
        mark = min(marks) if len(marks) == 1 else self.decimal
        if mark is None and ambiguous.any():
            if not marks:
                has_points = (abs(parsed.point) < abs(parsed.comma))[ambiguous].all()
                mark = self.shown_mark or earlier or parsed.likely_mark
                if mark is None and self.trusts_points and (has_points or self._has_fractions):
                    mark = "."
            if mark is None:
                problem = "is ambiguous: its mark may set off decimals or thousands"
                raise ambiguity_in(column, column.filled[ambiguous.argmax()], problem, "decimal")
        first, second = (parsed.comma, parsed.point) if mark == "," else parsed[:2]
        return np.where(np.isnan(first), second, first), mark

    def dates(
        self, column: Column, moments: Moments, earlier: str | None = None
    ) -> tuple[Array, str | None]:
        """The seconds of the column's filled cells, and its order if that is known."""
        orders, ambiguous = moments.orders, moments.is_ambiguous
        order = orders[0] if len(orders) == 1 else self.date_order
        if self.date_order == "ymd" and not np.isnan(moments.seconds[moments.is_read, 2]).any():
            order = "ymd"
        if order is None and ambiguous.any():
            order = (earlier or self._shown_order) if orders else None
            if order is None:
                problem = "is ambiguous: the day or the month may come first"
                raise ambiguity_in(column, column.filled[ambiguous.argmax()], problem, "order")
        return moments.under(order or earlier or "dmy"), order

    @cached_property
    def shown_mark(self) -> str | None:
        """The decimal mark of the table's columns of numbers, if they agree on one."""
        found = (parse_numbers(cells) for cells in self._samples())
        marks = {mark for each in found if each.is_read.mean() > 0.9 for mark in each.marks}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _shown_order(self) -> str | None:
        found = (parse_moments(cells) for cells in self._samples())
        told = (each.orders for each in found if each.is_read.mean() > 0.9)
        orders = {each[0] for each in told if len(each) == 1}
        return orders.pop() if len(orders) == 1 else None

    @cached_property
    def _has_fractions(self) -> bool:
        """Whether some column is of fractions already, as a reader of points leaves them."""
        floats = (column.data for column in self.columns if column.kind == "f")
        return any((data[np.isfinite(data)] % 1 > 0).any() for data in floats)

    def _samples(self) -> Iterator[list[Any]]:
        for column in self.columns:
            if column.kind == "O" and not column.holds_lists and column.filled:
                yield column.filled_cells[:_SAMPLE]

"""Signs that a table, though it reads cleanly, is not what its owner means."""

import re
import warnings
from collections.abc import Iterable

import numpy as np

from fastml._cli.table import Sheet, folded, looks_numeric
from fastml._typing import Array, Table

_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|key|index|idx|row ?(?:names?|number)?|unnamed: 0)$|^id[\W_])"
    r"|[a-z]I[dD]$"
).search
_ENOUGH_ROWS = 20  # with fewer, any column may happen to count up
_MANY_CLASSES = 20


def check_header(sheet: Sheet, numeric: Iterable[str], target: str | None, regress: bool) -> None:
    """Refuse a header that reads like the rows below it, given the columns of numbers."""
    names = [name for name in sheet.columns if looks_numeric(name)]
    counting = len(names) > 1 and any(
        names == [str(at) for at in range(first, first + len(names))] for first in (0, 1)
    )
    if sheet.header_row is None or counting or not all(map(looks_numeric, numeric)):
        return
    if target is None or (looks_numeric(target) if regress else target in sheet.text(target)):
        position = (
            f" (the target is then {list(sheet.columns).index(target) + 1})" if target else ""
        )
        raise ValueError(
            f"Row {sheet.header_row} looks like data, not a header row. Add --no-header, which "
            f"numbers the columns from 1{position}, or --header if these are their names."
        )


def warn_of_identifier(name: str, column: Array) -> None:
    """Warn of a column that only tells rows apart. In a sorted file it gives the answer away."""
    if len(column) < _ENOUGH_ROWS:
        return
    if column.dtype == object:
        share = len(set(column)) / len(column)
        suspect = share > (0.5 if _ID_NAME(name) else 0.9)
    elif (column == np.round(column)).all():
        share = len(np.unique(column)) / len(column)
        # Measurements repeat within a narrow range, and do not come in strict order.
        packed = np.ptp(column) < 2 * len(column)
        ordered = abs(np.sign(np.diff(column)).sum()) == len(column) - 1
        suspect = (share == 1 and (packed or ordered)) or (share > 0.5 and bool(_ID_NAME(name)))
    else:
        suspect = False
    if suspect:
        warnings.warn(
            f"Column {name!r} looks like a row number or an id, which can make scores look better "
            f"than they are. If it is one, add --ignore {name!r}.",
            stacklevel=2,
        )


def as_known_levels(column: Table, levels: Array) -> Table:
    """Categories as the model spells them, TRUE being True, with a warning of any that are new."""
    exact, alike = set(levels), {folded(level): level for level in levels}
    spelling = {
        text: text if text in exact else alike.get(folded(text).removesuffix(".0"), text)
        for text in column.dropna().unique()
    }
    column = column.map(spelling).astype(object)
    new = column[column.notna() & ~column.isin(exact)]
    if len(new):
        warnings.warn(
            f"Column {column.name!r}, row {new.index[0]}: {new.iloc[0]!r} is not a category that "
            f"the model knows; it was absent or rare in the fit ({len(new)} such in the column).",
            stacklevel=2,
        )
    return column


def check_classes(name: str, labels: Array) -> None:
    """Doubt labels that look like amounts, or like one class typed in two ways."""
    classes = dict.fromkeys(labels)
    numeric = all(map(looks_numeric, classes))
    count = f"Column {name!r} has {len(classes)} different values in {len(labels)} rows"
    if 2 * len(classes) > len(labels):
        raise ValueError(
            f"{count}, like an identifier or a measurement. Give --target a column of class "
            f"labels{', or add --regress to predict amounts' if numeric else ''}."
        )
    if numeric and len(classes) > _MANY_CLASSES and _uneven(labels):
        warnings.warn(
            f"{count}, and each counts as a class. If they are amounts, add --regress.",
            stacklevel=2,
        )
    warn_of_lookalikes(name, classes, "classes")


def warn_of_lookalikes(name: str, texts: Iterable[str], kind: str) -> None:
    """Warn of two texts that differ only in case or spacing."""
    alike: dict[str, str] = {}
    for text in texts:
        if (first := alike.setdefault(folded(text), text)) != text:
            warnings.warn(
                f"{first!r} and {text!r} in column {name!r} count as different {kind}. If they "
                "are one, type them alike.",
                stacklevel=2,
            )
            return


def _uneven(labels: Array) -> bool:
    """Whether some values are rare, as in the tails of an amount, or have a fraction."""
    classes, sizes = np.unique(labels, return_counts=True)
    return bool(sizes.min() <= 2 < sizes.max()) or not "".join(classes).isdecimal()

"""What the command line says of a table that may not be what its owner means."""

import shlex
from collections.abc import Iterable, Sequence

from fastml._cli.header import looks_numeric
from fastml._cli.table import Sheet
from fastml._columns.ambiguity import AmbiguousCell, worded
from fastml._columns.cells import MISSING_TEXTS

# Each {option} is written out for every ambiguous column.
_CURES = {
    "decimal": "Name the decimal mark, with --decimal point or --decimal comma.",
    "order": "Say which comes first, with --date-order dmy or --date-order mdy.",
    "number": "Correct it, or make such cells missing with {number}. To keep them as they are, "
    "fit with {level}.",
    "date": "Correct it, or make such cells missing with {date}. To keep them as they are, fit "
    "with {level}.",
    "type": "Give the column another --type.",
    "cell": "Correct it, or mark it as missing with --missing=TEXT.",
    "query": "Write it as the fit's table did, or mark it as missing with --missing=TEXT. If this "
    "table has another notation, name it with --decimal or --date-order.",
    "size": "Shorten it, or fit with {ignore}.",
    "name": "Name it, or leave it out with {ignore}.",
    "mark": "If so, add {missing}. If it is a value like any other, add {number}.",
    "classes": "Give --target a column of labels or of numbers.",
}


def refuse(ambiguities: Sequence[AmbiguousCell], sheet: Sheet) -> None:
    """Raise one error for all the ambiguous cells, if there are any."""

    def cure(alike: Sequence[AmbiguousCell]) -> str:
        options = {
            kind: " ".join(f"--type={shlex.quote(f'{cell.column}={kind}')}" for cell in alike)
            for kind in ("number", "date", "level", "ignore")
        }
        cells = dict.fromkeys(sheet.text(d.column)[d.row] for d in alike if d.cure == "mark")
        missing = " ".join(f"--missing={shlex.quote(cell)}" for cell in cells)
        return _CURES[alike[0].cure].format(**options, missing=missing)

    if ambiguities:
        raise ValueError(worded(ambiguities, cure, lambda row: sheet.rows[row]))


def check_header(
    sheet: Sheet, numeric: Iterable[str], target: str | None, regress: bool = False
) -> None:
    """Refuse a header that reads like the rows below it, given the columns of numbers."""
    numeric = [name for name in numeric if name not in MISSING_TEXTS]
    names = [name for name in sheet.columns if looks_numeric(name)]
    counting = len(names) > 1 and any(
        names == [str(at) for at in range(first, first + len(names))] for first in (0, 1)
    )
    if sheet.header_row is None or counting or not all(map(looks_numeric, numeric)):
        return
    if (
        numeric
        if target is None
        else (looks_numeric(target) if regress else target in sheet.text(target))
    ):
        position = (
            f" (the target is then {list(sheet.columns).index(target) + 1})" if target else ""
        )
        raise ValueError(
            f"Row {sheet.header_row} looks like data, not a header row. Add --no-header, which "
            f"numbers the columns from 1{position}, or --header if these are their names."
        )

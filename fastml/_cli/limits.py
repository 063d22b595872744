"""The largest table that the command line reads."""

# A workbook, ARFF or LIBSVM is held whole, with a Python object for each cell.
MAX_BYTES = 200 * 10**6
MAX_CELLS = 50 * 10**6
MAX_COLUMNS = 50_000
MAX_SHEET_ROWS = 2**20  # Excel's own limit
_TIMES_AS_MANY = 10  # for CSV and Parquet, whose cells stay in Arrow's arrays


class TooLargeError(ValueError):
    """The table may be sound, but is beyond a limit."""

    def __str__(self) -> str:
        advice = "Take a part of it, or use fastml from Python."
        return f"The table has more than {self.args[0]}, the most that this command reads. {advice}"


def check_bytes(size: int, times: int = 1) -> None:
    """Refuse a file, or what it unpacks to, that is too large."""
    if size > times * MAX_BYTES:
        raise TooLargeError(f"{times * MAX_BYTES // 10**6:,} MB when unpacked")


def check_cells(cells: int, columns: int = 0, times: int = 1) -> None:
    """Refuse a table that is too long or too wide."""
    if columns > MAX_COLUMNS:
        raise TooLargeError(f"{MAX_COLUMNS:,} columns")
    if cells > times * MAX_CELLS:
        raise TooLargeError(f"{times * MAX_CELLS:,} cells")


def check_whole(size: int, cells: int) -> None:
    """Refuse more of a CSV or Parquet file than is held at once."""
    check_bytes(size, _TIMES_AS_MANY)
    check_cells(cells, 0, _TIMES_AS_MANY)

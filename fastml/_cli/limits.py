"""The largest table that the command line reads."""

# A table is held whole, with a Python object for each cell. These bound that memory.
MAX_BYTES = 200 * 10**6
MAX_CELLS = 50 * 10**6
MAX_COLUMNS = 50_000
MAX_SHEET_ROWS = 2**20  # Excel's own limit

_WAY_OUT = "Take a part of it, or use fastml from Python."


class TooLargeError(ValueError):
    """The table may be sound, but is beyond a limit."""


def check_bytes(size: int) -> None:
    """Refuse a file, or what it unpacks to, that is too large."""
    if size > MAX_BYTES:
        raise TooLargeError(
            f"The table holds more than {MAX_BYTES // 10**6} MB when unpacked, the most that the "
            f"command line reads. {_WAY_OUT}"
        )


def check_cells(cells: int, columns: int = 0) -> None:
    """Refuse a table that is too long or too wide."""
    if cells > MAX_CELLS or columns > MAX_COLUMNS:
        excess = f"{MAX_CELLS:,} cells" if columns <= MAX_COLUMNS else f"{MAX_COLUMNS:,} columns"
        raise TooLargeError(
            f"The table has more than {excess}, the most that the command line reads. {_WAY_OUT}"
        )

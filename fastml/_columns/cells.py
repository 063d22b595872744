"""A column of any kind of table, as its distinct cells, and which of those mean one thing."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastml._numerics.scaling import dense
from fastml._numerics.tables import as_frame, column_names
from fastml._typing import Array

MISSING_TEXTS = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "NaT"]
)
LONGEST_VALUE = 80  # characters; a longer cell is no number or date, and meets no pattern
NULLS = frozenset(["None", "nan", "NaN", "<NA>", "NaT"])  # as each library prints its own
has_digit = re.compile(r"\d").search
# Whether a text only marks a missing value, as a dash, n.a. or a spreadsheet's #DIV/0! does.
is_blank = re.compile(
    r"(?i)[\W_]*+(?:n\W?[ad]|nan|null|nil|none|missing|unknown|not available)?[\W_]{0,3}"
    r"|#[\w/]{3,7}[!?]"
).fullmatch
is_numeral = re.compile(r"(?=.{1,40}$)([-+]?)0*(\d+?)(?:[.,](\d*?)0*)?", re.ASCII).fullmatch
_SHORT_WORDS = frozenset(["no", "ok", "on", "ja", "si", "up", "in", "mr", "ms", "dr"])
# Up to four letters may be a code, such as the genotype AaBb. A column with ten letters in both
# cases is an alphabet, and not careless typing.
_LONGEST_CODE, _ALPHABET = 4, 10


class Column:
    """One column: an array of numbers, moments or durations, or else of any objects."""

    def __init__(self, name: Any, source: Any, is_categorical: bool = False) -> None:
        self.name, self.source, self.is_categorical = name, source, is_categorical

    def __len__(self) -> int:
        return len(self.source)

    @property
    def kind(self) -> str:
        """NumPy's letter for the type of the cells."""
        return self.source.dtype.kind if self.source.dtype.kind in "fiubmM" else "O"

    @property
    def data(self) -> Array:
        """Each row's cell."""
        return self.source.astype(object, copy=False) if self.kind == "O" else self.source

    def take(self, rows: Any) -> "Column":
        """Some rows, by a slice or by their positions."""
        return Column(self.name, self.source[rows], self.is_categorical)

    def emptied(self, is_missing: Array) -> "Column":
        """The column with these rows missing."""
        if self.kind in "mM":  # as objects, those in nanoseconds would be bare integers
            data = self.data.copy()
            data[is_missing] = "NaT"
        else:
            data = self.data.astype(float if self.kind in "fiu" else object)
            data[is_missing] = np.nan
        return Column(self.name, data, self.is_categorical)

    def equals(self, text: str) -> Array:
        """Whether each row holds this text, but for spaces around it."""
        return np.array([own == text for own in self.texts], bool)[self.codes]

    def matches(self, pattern: str) -> Array:
        """Whether each row is a text with this pattern, which both Python and RE2 must take."""
        search = re.compile(pattern).search
        return np.array([isinstance(c, str) and bool(search(c)) for c in self.cells])[self.codes]

    def plain_numbers(self, mark: str | None) -> Array | None:
        """Each row's number, if a library can tell at once that all are bare, with this mark."""
        return self.source if self.kind == "f" else None

    def plain_moments(self) -> Array | None:
        """Each row's moment, if a library can tell at once that all are text in ISO 8601."""
        return None

    @cached_property
    def written(self) -> tuple[list[Any], Array]:
        """The distinct cells just as the table has them, and each row's position among those."""
        return self._factorized()

    @property
    def cells(self) -> list[Any]:
        """The distinct cells: None for a null, stripped text, numbers, dates and times."""
        return self._distinct[0]

    @property
    def codes(self) -> Array:
        """Each row's position in `cells`."""
        return self._distinct[1]

    @cached_property
    def counts(self) -> Array:
        """How many rows hold each of `cells`."""
        return np.bincount(self.codes, minlength=len(self.cells))

    @cached_property
    def filled(self) -> list[int]:
        """The positions in `cells` of all that are not missing. A declared category NA is not."""
        missing_texts = {None, ""} if self.is_categorical else {None, *MISSING_TEXTS}
        return [at for at, cell in enumerate(self.cells) if cell not in missing_texts]

    @cached_property
    def filled_cells(self) -> list[Any]:
        """The distinct cells that are not missing."""
        return [self.cells[at] for at in self.filled]

    @cached_property
    def texts(self) -> list[str]:
        """Each of `cells` as it would be typed."""
        return list(map(as_text, self.cells))

    @cached_property
    def keys(self) -> list[str]:
        """Each of `texts`, folded."""
        return list(map(folded, self.texts))

    def spread(self, values: Array) -> Array:
        """A value for each of `filled_cells` as one for each row, with NaN where missing."""
        by_cell = np.full(len(self.cells), np.nan)
        by_cell[self.filled] = values
        return by_cell[self.codes]

    @property
    def holds_lists(self) -> bool:
        """Whether the first cell that is not missing is a list."""
        first = next((cell for cell in self.data if not self.is_missing(cell)), None)
        return isinstance(first, list | tuple | np.ndarray)

    @staticmethod
    def is_missing(cell: Any) -> bool:
        """Whether one item of `data` is a null, or a text that means none."""
        if isinstance(cell, list | tuple | np.ndarray):
            return False
        return cell.strip() in MISSING_TEXTS if isinstance(cell, str) else str(cell) in NULLS

    def first_row(self, cell: int) -> int:
        """Where the cell at this position in `cells` first occurs."""
        return int(np.argmax(self.codes == cell))

    @cached_property
    def _distinct(self) -> tuple[list[Any], Array]:
        cells, codes = self.written
        position: dict[Any, int] = {}
        plain = [cell.strip() if type(cell) is str else plain_cell(cell) for cell in cells]
        merged = [position.setdefault(cell, len(position)) for cell in plain]
        return list(position), codes if len(position) == len(cells) else np.array(merged)[codes]

    def _factorized(self) -> tuple[list[Any], Array]:
        if self.kind != "O":
            values, codes = np.unique(self.source, return_inverse=True)
            return list(values), codes
        rows = self.source.tolist()
        try:
            distinct = dict.fromkeys(rows)
        except TypeError:
            rows = [cell if isinstance(cell, Hashable) else self._joined(cell) for cell in rows]
            distinct = dict.fromkeys(rows)
        if 0 in distinct or 1 in distinct:  # or the first of True and 1 would stand for both
            rows = [str(cell) if isinstance(cell, bool | np.bool_) else cell for cell in rows]
            distinct = dict.fromkeys(rows)
        position = dict(zip(distinct, range(len(distinct)), strict=True))
        return list(position), np.fromiter(map(position.__getitem__, rows), np.intp, len(rows))

    def _joined(self, cell: Any) -> str:
        """A list of tags as one text."""
        if not isinstance(cell, list | set | np.ndarray):
            raise TypeError(
                f"Column {self.name!r} of X cannot be read: each cell of the argument must be a "
                f"string, a number, a date or a list, not a {type(cell).__name__}."
            )
        items = np.ravel(cell).tolist() if isinstance(cell, np.ndarray) else cell
        return ", ".join(sorted(map(str, items)) if isinstance(cell, set) else map(str, items))


class NamedCells(np.ndarray):
    """A matrix of objects whose columns have names, which is far quicker to make than a frame."""

    columns: Sequence[str]


class Columns(Sequence[Column]):
    """A table's columns, each made when it is asked for, so that only one is held at a time."""

    def __init__(self, table: Any) -> None:
        self._frame = None if nw.dependencies.is_pandas_dataframe(table) else as_frame(table)
        self.names, self._table = column_names(table), dense(table)
        if isinstance(table, NamedCells):
            self.names, self._table = table.columns, np.asarray(table)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: Any) -> Any:
        name, kind = self.names[at], None
        series: Any
        if self._frame is None:  # for pandas, narwhals would double the time
            series = getattr(self._table, "iloc", self._table)[:, at]
        else:
            series = self._frame.get_column(name).to_native()
        if getattr(getattr(series, "dtype", None), "storage", None) == "pyarrow":  # in pandas
            series = series.array.__arrow_array__()
        if nw.dependencies.is_pyarrow_chunked_array(series):
            from fastml._columns.arrow import arrow_column

            return arrow_column(name, series)
        if isinstance(series.dtype, np.dtype):
            data = np.asarray(series)
        else:
            series = nw.from_native(series, series_only=True)
            if getattr(kind := series.dtype, "time_zone", None):
                series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            data = series.to_numpy()
        if data.ndim > 1:  # polars' arrays of one length
            data = np.fromiter(data, object, len(data))
        if data.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, as in column {name!r} of X.")
        return Column(name, data, isinstance(kind, nw.Categorical | nw.Enum))


def first_row(table: Any) -> Sequence[Any]:
    """The cells of a table's first row, without the cost of a column for each."""
    if isinstance(table, np.ndarray):
        return table[0].tolist()
    if nw.dependencies.is_pandas_dataframe(table):
        return table.to_numpy(object)[0].tolist()
    return dense(table)[0].tolist() if (frame := as_frame(table)) is None else frame.row(0)


def as_text(cell: Any) -> str:
    """A cell as it would be typed. 3.0 is "3", since one NaN makes integers floats."""
    if cell is None:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def folded(text: str) -> str:
    """A text once case, spacing, a last stop and a number's idle zeros are set aside."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if text.endswith(".") and text[-2:-1].isalpha():
        return text[:-1]
    if numeral := is_numeral(text):
        sign, whole, fraction = numeral.groups("")
        return f"{sign.strip('+')}{whole}.{fraction}".rstrip(".")
    return text


def spellings(column: Column) -> list[str | None]:
    """For each of the column's distinct cells, its category's commonest spelling, or None.

    Rent and rent are one category, and so are 02105 and 2105, but not Aa and AA.
    """
    texts: list[str | None] = [None] * len(column.cells)
    alike: defaultdict[str, list[int]] = defaultdict(list)
    for at in column.filled:
        texts[at] = unicodedata.normalize("NFC", column.texts[at])
        alike[column.keys[at]].append(at)
    varied = {key: cells for key, cells in alike.items() if len(cells) > 1}
    n_paired_letters = sum(len(key) == 1 and key.isalpha() for key in varied)
    case_matters = column.is_categorical or n_paired_letters >= _ALPHABET
    for key, cells in varied.items():
        counts = Counter[Any]()
        for at in cells:
            counts[texts[at]] += int(column.counts[at])
        if not _are_codes(key, list(counts), case_matters):
            commonest = min(counts, key=lambda text: (-counts[text], len(text), text))
            for at in cells:
                texts[at] = commonest
    return texts


def _are_codes(key: str, texts: list[str], case_matters: bool) -> bool:
    """Whether texts that fold alike are short codes, in which the difference means something."""
    if is_numeral(key):  # 1.1 and 1.10 are two versions, and 1.0 is 1
        return "." in key
    if len(key) > _LONGEST_CODE or key in _SHORT_WORDS:
        return False
    mixed = [text for text in texts if text not in (text.lower(), text.upper())]
    is_terse = len(key) <= 2 or len(set(key)) == 1
    is_genotype = len(key) == 2 and key[0] == key[1]
    return (
        is_genotype
        or (is_terse and case_matters)
        or any(is_terse or not text.istitle() for text in mixed)
    )


def plain_cell(cell: Any) -> Any:
    """A cell as one of Python's own types."""
    if isinstance(cell, str | bytes):
        return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()
    if str(cell) in NULLS:
        return None
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell.astype(f"{cell.dtype.kind}8[us]").item()
    if isinstance(cell, np.generic):
        return cell.item()
    if isinstance(cell, int | float | date | time | timedelta):
        return cell
    if isinstance(cell, Decimal) and float(cell).is_integer() and cell == int(cell):
        return int(cell)  # a float would round a long id
    if isinstance(cell, Real | Decimal):
        return float(cell)
    return getattr(cell, "start_time", None) or str(cell)  # a pandas Period has a start

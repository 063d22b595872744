"""How one column becomes columns of the matrix, for each type. A model stores these."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from fastml._columns import calendar
from fastml._columns.ambiguity import (
    AmbiguityError,
    AmbiguousCell,
    ambiguity_in,
    check_length,
    noting,
    quoted,
)
from fastml._columns.cells import Column, as_text, folded, has_digit, is_blank
from fastml._columns.dates import ORDERS, Moments, elapsed, parse_moments, seconds_of_numbers
from fastml._columns.hashes import hashed_rows, hashed_texts
from fastml._columns.notation import Notation
from fastml._columns.numbers import ParsedNumbers, is_currency, parse_numbers, read_vectors
from fastml._columns.tfidf import TokenMap
from fastml._columns.tokens import (
    SIGNATURE_WIDTH,
    Tokens,
    batches,
    category_tokens,
    signatures,
    text_tokens,
)
from fastml._core.notices import warn
from fastml._model.stored import Reads, Stored
from fastml._numerics.checks import is_count
from fastml._numerics.parameters import (
    BOOLEAN,
    FINITE,
    Rule,
    one_of,
)
from fastml._numerics.tables import OTHER_LEVEL, Categories
from fastml._typing import Array

# Far beyond any embedding. It bounds what a damaged file can ask to allocate.
_WIDEST_VECTOR = 2**20
_TEXT = Rule(lambda value: isinstance(value, str), "a text")
_TEXTS = Rule(lambda each: isinstance(each, tuple) and all(map(_TEXT.accepts, each)), "texts")
_TEXT_ARRAY = Rule(
    lambda each: isinstance(each, np.ndarray) and each.ndim == 1 and _TEXTS.accepts(tuple(each)),
    "an array of texts",
)


class ColumnPart(NamedTuple):
    """A column as its block has read it."""

    block: "Block"
    fixed: Array  # (n, width): what needs no target, with NaN where missing
    contents: Array | None = None  # the rising distinct texts or hours, for a learned map
    codes: Any = None  # each row's place among those

    def projected(self) -> Array:
        """The outputs of the block's learned map, if it has one."""
        if (
            isinstance(self.block, Projected)
            and self.block.projection
            and self.contents is not None
        ):
            return self.block.project(self.contents)[self.codes]
        return self.fixed[:, :0]

    def settled(self) -> "ColumnPart":
        """The part without contents that no map reads."""
        return self if self.block.n_learned else ColumnPart(self.block, self.fixed)

    def keys(self) -> Array:
        """A hash of each row's cell."""
        if self.contents is not None and isinstance(self.block, Categorical):
            return hashed_texts(self.contents.tolist())[self.codes]
        return hashed_rows(self.fixed[:, :1] if isinstance(self.block, Dates) else self.fixed)


@dataclass(eq=False)
class Block(Stored):
    """The reading of the column at a position."""

    type: ClassVar[str]
    position: int

    @property
    def categories(self) -> Categories:
        """For each column that it makes, the categories behind its codes, or None for numbers."""
        raise NotImplementedError

    @property
    def n_learned(self) -> int:
        """How many of its columns, the last, are the outputs of a learned map."""
        return 0

    @property
    def is_plain(self) -> bool:
        """Whether it says no more than that the column holds numbers."""
        return False

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        """All that comes before any learned map."""
        raise NotImplementedError

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit to `n_inputs` columns could have left these fields."""
        super().check(n_inputs)
        if not (is_count(self.position, 0) and self.position < n_inputs):
            raise ValueError("it has a wrong reading of a column")


@dataclass(eq=False)
class Ignored(Block, tag="ignored column", fields=("position",)):
    """Left out, whatever it holds."""

    type = "ignore"

    @property
    def categories(self) -> Categories:
        return []

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        return ColumnPart(self, np.empty((len(column), 0)))


@dataclass(eq=False)
class Numbers(
    Block,
    tag="number column",
    fields=("position", "decimal", "unit", "largest_share", "gap_words", "is_declared"),
):
    """Numbers, however they are typed. The fields are what the fit's cells showed."""

    type = "number"
    decimal: Annotated[str | None, one_of(".", ",")] = None
    unit: Annotated[str | None, _TEXT] = None
    largest_share: Annotated[float | None, FINITE] = None  # of a column of percentages
    gap_words: Annotated[tuple[str, ...], _TEXTS] = ()
    is_declared: Annotated[bool, BOOLEAN] = False  # so that any other cell is missing

    @property
    def categories(self) -> Categories:
        return [None]

    @property
    def is_plain(self) -> bool:
        return not (self.decimal or self.unit or self.gap_words or self.is_declared)

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        return ColumnPart(self, self.values(column, notation)[:, None])

    def values(self, column: Column, notation: Notation) -> Array:
        """Each row's number."""
        if column.kind in "mM":
            return elapsed(column.data)
        if column.kind != "O":
            values = column.data.astype(float)
            return _finite(values * self._scale_of_bare(values), column)
        if not column.filled:
            return np.full(len(column), np.nan)
        parsed = parse_numbers(column.filled_cells, self.unit)
        if self.unit is None and parsed.unit == "%":
            warn(f"Column {column.name!r} had no % sign in the fit. 12% is read as 0.12.")
        elif self.unit is None and parsed.unit and not is_currency(parsed.unit):
            parsed = parse_numbers(column.filled_cells, "")  # the fit's unit is not known
        return self.of_parsed(column, parsed, notation)[0]

    def of_parsed(
        self, column: Column, parsed: ParsedNumbers, notation: Notation
    ) -> tuple[Array, str | None]:
        """Each row's number from parsed cells, and their decimal mark if that is known."""
        with _checking_unread(column, parsed.is_read, self):
            found, mark = notation.numbers(column, parsed, self.decimal)
        found[~parsed.has_unit] *= self._scale_of_bare(found[~parsed.has_unit])
        return _finite(column.spread(found), column), mark

    def _scale_of_bare(self, values: Array) -> float:
        """Among percentages, 12 has lost its sign, and 0.12 is as a spreadsheet stores it."""
        if self.largest_share is None or not len(known := abs(values[~np.isnan(values)])):
            return 1
        return 0.01 if known.max() > max(1, 2 * self.largest_share) else 1


@dataclass(eq=False)
class Vectors(Block, tag="vector column", fields=("position", "width")):
    """Lists of numbers, all of one length."""

    type = "vector"
    width: Annotated[int, Rule(lambda n: is_count(n) and n <= _WIDEST_VECTOR, "a width")]

    @property
    def categories(self) -> Categories:
        return [None] * self.width

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        return ColumnPart(self, read_vectors(column, self.width))


@dataclass(eq=False)
class Projected(Block):
    """A column with fixed parts, and then the outputs of any learned map of its tokens."""

    projection: Annotated[TokenMap | None, Reads()]

    @property
    def categories(self) -> Categories:
        return [*self.fixed_categories, *[None] * self.n_learned]

    @property
    def n_learned(self) -> int:
        return self.projection.n_outputs if self.projection else 0

    @property
    def fixed_categories(self) -> Categories:
        """The `categories` of the parts that need no target."""
        raise NotImplementedError

    def tokens(self, contents: Array) -> Tokens:
        """The tokens of some of a part's contents."""
        raise NotImplementedError

    def project(self, contents: Array) -> Array:
        """The learned outputs of some contents, a batch at a time."""
        assert self.projection is not None
        tokens = (self.tokens(contents[batch]) for batch in batches(contents))
        return np.vstack([self.projection.transform(batch) for batch in tokens])


@dataclass(eq=False)
class Categorical(
    Projected, tag="level column", fields=("position", "projection", "levels", "spellings")
):
    """A code for each of the common `levels`. The projection knows the rarer ones too."""

    type = "level"
    levels: Annotated[Array, _TEXT_ARRAY]
    spellings: Annotated[Array | None, _TEXT_ARRAY] = (
        None  # all that the fit saw, since a graph cannot fold or hash a text
    )

    @property
    def fixed_categories(self) -> Categories:
        return [self.levels] if len(self.levels) else []

    def codes(self, column: Column) -> Array:
        """The category of each of the column's distinct cells, or NaN for a missing value."""
        check_length(column)
        (exact, alike), codes = self._codes, np.full(len(column.cells), np.nan)
        codes[column.filled] = OTHER_LEVEL
        for at, text in enumerate(column.texts):
            if text in exact:
                codes[at] = exact[text]
            elif codes[at] == OTHER_LEVEL:
                codes[at] = alike.get(column.keys[at], OTHER_LEVEL)
        return codes

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        fixed = self.codes(column)[column.codes, None][:, : len(self.fixed_categories)]
        return self.with_contents(column, fixed) if self.projection else ColumnPart(self, fixed)

    def with_contents(self, column: Column, fixed: Array) -> ColumnPart:
        """The part with the folded texts that a projection reads."""
        keys = np.full(len(column.cells), "", object)
        keys[column.filled] = [column.keys[at] for at in column.filled]
        contents, places = np.unique(keys, return_inverse=True)
        return ColumnPart(self, fixed, contents, places[column.codes])

    def tokens(self, contents: Array) -> Tokens:
        return category_tokens(contents.tolist())

    @cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {category: code for code, category in enumerate(self.levels.tolist())}
        alike: dict[str, int] = {}
        for category, code in exact.items():  # aa is neither Aa nor AA
            key = folded(category)
            alike[key] = OTHER_LEVEL if key in alike else code
        return exact, alike


@dataclass(eq=False)
class Text(
    Categorical, tag="text column", fields=("position", "projection", "levels", "spellings")
):
    """A categorical column whose projection also reads the words and their spelling."""

    type = "text"

    def tokens(self, contents: Array) -> Tokens:
        return text_tokens(contents.tolist())


@dataclass(eq=False)
class Names(Text, tag="name column", fields=Text._stored_names):
    """Text that tells things apart, such as surnames. It adds a signature of each cell's words.

    The signature is a hash, so two new rows with a name that the fit never saw still agree.
    """

    @property
    def fixed_categories(self) -> Categories:
        return [*super().fixed_categories, *[None] * SIGNATURE_WIDTH]

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        codes = self.codes(column)[column.codes, None][:, : int(len(self.levels) > 0)]
        part = self.with_contents(column, codes)
        assert part.contents is not None
        part = part._replace(fixed=np.hstack([codes, signatures(part.contents)[part.codes]]))
        return part.settled()


@dataclass(eq=False)
class CategoricalNames(Names, tag="name level column", fields=Names._stored_names):
    """Names in a column whose type is categorical."""

    type = "level"


@dataclass(eq=False)
class Dates(
    Projected,
    tag="date column",
    fields=("position", "projection", "parts", "order", "gap_words", "is_declared"),
):
    """Seconds since 1970, and the calendar's `parts`."""

    type = "date"
    parts: Annotated[
        tuple[str, ...],
        Rule(lambda parts: _TEXTS.accepts(parts) and {*parts} <= {*calendar.WIDTHS}, "parts"),
    ] = ()
    order: Annotated[str | None, one_of(*ORDERS)] = None
    gap_words: Annotated[tuple[str, ...], _TEXTS] = ()
    is_declared: Annotated[bool, BOOLEAN] = False

    @property
    def fixed_categories(self) -> Categories:
        categories: Categories = [None]
        for part in self.parts:
            levels = np.array(calendar.WEEKDAYS, object) if part == "weekday" else None
            categories += [levels] * calendar.WIDTHS[part]
        return categories

    def values(self, column: Column, notation: Notation) -> Array:
        """Each row's seconds."""
        if column.kind in "mM":
            return elapsed(column.data)
        if column.kind != "O":
            return seconds_of_numbers(Numbers(self.position).values(column, notation))
        if not column.filled:
            return np.full(len(column), np.nan)
        moments = parse_moments(column.filled_cells)
        if not moments.is_read.any() and parse_numbers(column.filled_cells, "").is_read.all():
            return seconds_of_numbers(Numbers(self.position).values(column, notation))
        return self.of_moments(column, moments, notation)[0]

    def of_moments(
        self, column: Column, moments: Moments, notation: Notation
    ) -> tuple[Array, str | None]:
        """Each row's seconds from parsed cells, and their order if that is known."""
        with _checking_unread(column, moments.is_read, self):
            seconds, order = notation.dates(column, moments, self.order)
        return column.spread(seconds), order

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        return self.of_seconds(self.values(column, notation))

    def of_seconds(self, seconds: Array) -> ColumnPart:
        """The column's part, given each row's seconds."""
        parts = (calendar.calendar_part(seconds, part) for part in self.parts)
        hours, codes = np.unique(seconds // 3600 * 3600, return_inverse=True)
        return ColumnPart(self, np.column_stack([seconds, *parts]), hours, codes)

    def tokens(self, contents: Array) -> Tokens:
        return calendar.calendar_tokens(contents)


def _finite(values: Array, column: Column) -> Array:
    for row in np.flatnonzero(np.isinf(values)).tolist():
        problem = f"{quoted(column.data[row])} is infinity, or too large a number"
        raise AmbiguityError([AmbiguousCell(column.name, row, problem, "cell")])
    return values


@contextmanager
def _checking_unread(column: Column, is_read: Array, block: Numbers | Dates) -> Iterator[None]:
    """Refuse a cell that may be a mistyped value, or a column of nothing but new words.

    The error also lists any ambiguous cell that is met within the block.
    """
    unread = [] if block.is_declared else [column.filled[at] for at in np.flatnonzero(~is_read)]
    texts = {at: as_text(column.cells[at]) for at in unread}
    new = [at for at, text in texts.items() if not (is_blank(text) or text in block.gap_words)]
    slips = [at for at in new if has_digit(texts[at])] if is_read.any() else new
    problem = f"is not a {block.type} like the others"
    ambiguities = (
        [*ambiguity_in(column, slips[0], problem, block.type).ambiguities] if slips else []
    )
    with noting(ambiguities):
        yield
    if ambiguities:
        raise AmbiguityError(ambiguities)
    if new:
        word = quoted(texts[new[0]])
        warn(f"{word} in column {column.name!r} is no {block.type}, and counts as missing.")

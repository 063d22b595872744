"""Each column's plan: how its cells become columns of the matrix. A model stores these.

A fit decides a plan, and a query only runs it. So a cell means the same alone as in any batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, nan
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from fastml._columns import ORDERS, calendar
from fastml._columns.ambiguity import LONGEST_CELL, check_length, refuse_cells, refuse_rows
from fastml._columns.cells import MISSING_TEXTS, Column, as_text, folded, has_digit, is_blank
from fastml._columns.dates import (
    READINGS,
    Moments,
    elapsed,
    parse_moments,
    seconds_of_numbers,
)
from fastml._columns.hashes import concealed, hashed_rows, hashed_texts, is_concealed
from fastml._columns.notation import Notation
from fastml._columns.numbers import ParsedNumbers, parse_numbers, read_vectors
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
from fastml._numerics.parameters import BOOLEAN, FINITE, Rule, one_of
from fastml._numerics.tables import OTHER_LEVEL, Categories
from fastml._typing import Array

ANSWERS = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")
_MOST_ANSWERS = 3  # categories, such as yes, no and maybe
# Far beyond any embedding. It bounds what a damaged file can ask to allocate.
_WIDEST_VECTOR = 2**20
_TEXT = Rule(lambda value: isinstance(value, str), "a text")
_TEXTS = Rule(lambda each: isinstance(each, tuple) and all(map(_TEXT.accepts, each)), "texts")
_TEXT_ARRAY = Rule(
    lambda each: isinstance(each, np.ndarray) and each.ndim == 1 and _TEXTS.accepts(tuple(each)),
    "an array of texts",
)
_YEARS = Rule(lambda years: np.shape(years) == (2,) and all(map(FINITE.accepts, years)), "years")
_ALIASES = Rule(
    lambda each: isinstance(each, np.ndarray) and each.dtype == "i8" and each.shape[1:] == (3,),
    "aliases",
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

    def read_cell(self, cell: Any) -> Sequence[float] | None:
        """All the outputs of one ordinary cell, at once. None leaves the cell to `read`."""
        return None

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
    fields=(
        *("position", "decimal", "unit", "largest_share", "gap_words", "is_declared"),
        *("takes_words", "has_thousands", "bare_factor"),
    ),
):
    """Numbers, however they are typed. The fields are what the fit's cells showed."""

    type = "number"
    decimal: Annotated[str | None, one_of(".", ",")] = None
    unit: Annotated[str | None, _TEXT] = None
    largest_share: Annotated[float | None, FINITE] = None  # of a column of percentages
    gap_words: Annotated[tuple[str, ...], _TEXTS] = ()  # only in models of earlier releases
    is_declared: Annotated[bool, BOOLEAN] = False  # so that any other cell is missing
    takes_words: Annotated[bool, BOOLEAN] = False  # as missing values
    has_thousands: Annotated[bool, BOOLEAN] = False  # which the other mark sets off
    bare_factor: Annotated[float, FINITE] = 1.0  # 0.01 where percentages had lost their sign

    @property
    def categories(self) -> Categories:
        return [None]

    @property
    def is_plain(self) -> bool:
        has_rules = self.unit or self.is_declared or self.takes_words or self.has_thousands
        return not (has_rules or self.gap_words or self.decimal == ",")

    @property
    def largest_bare(self) -> float:
        """Among percentages, 0.12 is as a spreadsheet stores 12%. What is far larger is not."""
        if self.largest_share is None or self.bare_factor != 1:
            return inf
        return min(10 * self.largest_share, max(2 * self.largest_share, 1))

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        return ColumnPart(self, self.values(column, notation)[:, None])

    def read_cell(self, cell: Any) -> Sequence[float] | None:
        if cell is None:
            return (nan,)
        is_bare = type(cell) in (float, int, bool) and self.largest_share is None
        return (cell,) if is_bare and not abs(cell) > 1e308 else None

    def values(self, column: Column, notation: Notation) -> Array:
        """Each row's number."""
        if column.kind in "mM":
            refuse_rows(column, ~np.isnat(column.data) & (column.kind == "M"), "is a date", "query")
            return elapsed(column.data)
        if column.kind != "O":
            return self._checked(column, column.data.astype(float, copy=False), True)
        if (plain := column.plain_numbers(self._mark(notation))) is not None:
            return self._checked(column, plain, True)
        if not column.filled:
            return np.full(len(column), nan)
        return self.of_parsed(column, parse_numbers(column.filled_cells), notation)

    def of_parsed(self, column: Column, parsed: ParsedNumbers, notation: Notation) -> Array:
        """Each row's number, given the column's filled cells as they parse."""
        parsed, mark = parsed.in_unit(self.unit), self._mark(notation)
        own, other = parsed.under(mark)
        # 1,234 is read only if the fit saw, or the user says, which part its mark plays.
        knows_thousands = self.has_thousands or notation.decimal == mark
        is_unsettled = parsed.is_ambiguous
        if mark:
            is_unsettled &= (abs(own) > abs(other)) & (not knows_thousands)
        found = np.where(np.isnan(own), other, own)
        is_turned = np.isnan(own) & parsed.is_read & self.has_thousands
        refuse_cells(
            column,
            (_is_stray(self, column, found), "is not a number like the others", self.type),
            (is_turned, "has another decimal mark than the fit's numbers", "query"),
            (is_unsettled, "is ambiguous: its mark may set off decimals or thousands", "decimal"),
        )
        if self.unit is None and "%" in parsed.units:
            warn(f"Column {column.name!r} had no % sign in the fit. 12% is read as 0.12.")
        return self._checked(column, column.spread(found), column.spread(parsed.units == "") == 1)

    def _mark(self, notation: Notation) -> str | None:
        return self.decimal or notation.decimal or ("." if notation.trusts_points else None)

    def _checked(self, column: Column, values: Array, is_bare: Array | bool) -> Array:
        refuse_rows(column, np.isinf(values), "is infinity, or too large a number", "cell")
        if self.largest_share is None:
            return values
        problem = "has no % sign, and is too large to be a fraction like the fit's"
        refuse_rows(column, is_bare & (abs(values) > self.largest_bare), problem, "query")
        return np.where(is_bare, self.bare_factor * values, values)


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
    def n_tokens(self) -> int:
        """How many tokens the map knows. This is also the place of any other token."""
        return len(self.projection.components) if self.projection else 0

    @property
    def fixed_categories(self) -> Categories:
        """The `categories` of the parts that need no target."""
        raise NotImplementedError

    def tokens(self, contents: Array) -> Tokens:
        """The tokens of some of a part's contents."""
        raise NotImplementedError

    def project(self, contents: Array) -> Array:
        """The learned outputs of some of a part's contents."""
        raise NotImplementedError


@dataclass(eq=False)
class Categorical(
    Projected,
    tag="level column",
    fields=("position", "projection", "levels", "spellings", "aliases", "is_declared", "is_words"),
):
    """A code for each of the `levels`, of which rare ones are hashes, and any learned outputs."""

    type = "level"
    levels: Annotated[Array, _TEXT_ARRAY]
    spellings: Annotated[Array | None, _TEXT_ARRAY] = None  # others, of the readable levels
    # For a graph, which cannot fold a text: each rare spelling's hash, code and token's place.
    aliases: Annotated[Array | None, _ALIASES] = None
    is_declared: Annotated[bool, BOOLEAN] = False  # by its type, so that NA is a category
    is_words: Annotated[bool, BOOLEAN] = False  # a few of them, among which a number is a mistake

    @property
    def fixed_categories(self) -> Categories:
        return [self.levels] if len(self.levels) else []

    def codes(self, column: Column) -> Array:
        """The category of each of the column's distinct cells, or NaN for a missing value."""
        check_length(column)
        codes = np.array(list(map(self._code, column.texts, column.keys)), float)
        codes[self._is_missing(column) & (codes == OTHER_LEVEL)] = nan
        return codes

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        codes = self.codes(column)
        if self.is_words:
            is_foreign = np.array(list(map(self._is_foreign, column.cells, column.keys)))
            is_wrong = (is_foreign & (codes == OTHER_LEVEL))[column.codes]
            refuse_rows(column, is_wrong, "is not a word, as the fit's categories are", "query")
        fixed = codes[column.codes, None][:, : int(len(self.levels) > 0)]
        return self.with_contents(column, fixed) if self.projection else ColumnPart(self, fixed)

    def read_cell(self, cell: Any) -> Sequence[float] | None:
        text = "" if cell is None or (type(cell) is float and cell != cell) else cell
        if type(text) is not str or len(text := text.strip()) > LONGEST_CELL:
            return None
        if not self.projection and text in self._exact:
            return (self._exact[text],)
        key = folded(text)
        if (text and text in MISSING_TEXTS) or self._is_foreign(text, key):
            return None
        fixed = [self._code(text, key) if text else nan] if len(self.levels) else []
        learned = self.project(np.array([key], object))[0].tolist() if self.projection else []
        return fixed + learned

    def with_contents(self, column: Column, fixed: Array) -> ColumnPart:
        """The part with the folded texts that a projection reads."""
        keys = np.where(self._is_missing(column), "", np.array(column.keys, object))
        contents, places = np.unique(keys, return_inverse=True)
        return ColumnPart(self, fixed, contents, places[column.codes])

    def tokens(self, contents: Array) -> Tokens:
        return category_tokens(contents.tolist())

    def project(self, contents: Array) -> Array:
        assert self.projection is not None
        return self.projection.of_places(self.places(contents))

    def places(self, contents: Array) -> Array:
        """Where the projection has some folded texts' tokens."""
        assert self.projection is not None
        return self.projection.vocabulary.places(hashed_texts(contents.tolist()))

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if self.aliases is not None and not (
            (self.aliases[:, 1:] >= [OTHER_LEVEL, 0]).all()
            and (self.aliases[:, 1:] <= [len(self.levels) - 1, self.n_tokens]).all()
        ):
            raise ValueError("its aliases are out of range")

    def _is_foreign(self, cell: Any, key: str) -> bool:
        return self.is_words and (type(cell) is not str or key in ("true", "false"))

    def _is_missing(self, column: Column) -> Array:
        missing = {""} if self.is_declared or column.is_categorical else MISSING_TEXTS
        return np.array([text in missing for text in column.texts], bool)

    def _code(self, text: str, key: str) -> int:
        code = self._exact.get(text)
        if code is None and self._has_hashes:
            code = self._exact.get(concealed(text))
        if code is None and text not in MISSING_TEXTS:
            code = self._of_key(key)
            if code is None:
                code = self._answers.get(key)
        return OTHER_LEVEL if code is None else code

    def _of_key(self, key: str) -> int | None:
        code = self._alike.get(key)
        return self._exact.get(concealed(key)) if code is None and self._has_hashes else code

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.levels.tolist())}

    @cached_property
    def _has_hashes(self) -> bool:
        return any(map(is_concealed, self._exact))

    @cached_property
    def _alike(self) -> dict[str, int]:
        alike: dict[str, int] = {}
        for category, code in self._exact.items():  # aa is neither Aa nor AA
            key = folded(category)
            alike[key] = OTHER_LEVEL if key in alike else code
        return alike

    @cached_property
    def _answers(self) -> dict[str, int]:
        """True and 1 are yes, in a column of yes and no."""
        found = [
            [code for key in keys if (code := self._of_key(key)) is not None] for keys in ANSWERS
        ]
        if len(self.levels) > _MOST_ANSWERS or not all(found):
            return {}
        return {key: codes[0] for keys, codes in zip(ANSWERS, found, strict=True) for key in keys}


@dataclass(eq=False)
class Text(Categorical, tag="text column", fields=Categorical._stored_names):
    """A categorical column whose projection also reads the words and their spelling."""

    type = "text"

    def tokens(self, contents: Array) -> Tokens:
        return text_tokens(contents.tolist())

    def project(self, contents: Array) -> Array:
        assert self.projection is not None
        runs = batches(contents) if len(contents) > 1 else [slice(1)]
        return np.concatenate([self.projection.of_texts(contents[run].tolist()) for run in runs])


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

    def read_cell(self, cell: Any) -> None:
        return None


@dataclass(eq=False)
class CategoricalNames(Names, tag="name level column", fields=Names._stored_names):
    """Names in a column whose type is categorical."""

    type = "level"


@dataclass(eq=False)
class Dates(
    Projected,
    tag="date column",
    fields=(
        *("position", "projection", "parts", "order", "gap_words", "is_declared"),
        *("takes_words", "years"),
    ),
):
    """Seconds since 1970, and the calendar's `parts`."""

    type = "date"
    parts: Annotated[
        tuple[str, ...],
        Rule(lambda parts: _TEXTS.accepts(parts) and {*parts} <= {*calendar.WIDTHS}, "parts"),
    ] = ()
    order: Annotated[str | None, one_of(*READINGS)] = None
    gap_words: Annotated[tuple[str, ...], _TEXTS] = ()  # only in models of earlier releases
    is_declared: Annotated[bool, BOOLEAN] = False  # so that any other cell is missing
    takes_words: Annotated[bool, BOOLEAN] = False  # as missing values
    years: Annotated[tuple[int, int], _YEARS] = (1000, 2300)  # in which a bare number may lie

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
            seconds = seconds_of_numbers(column.data.astype(float), self.years)
            is_wrong = np.isnan(seconds) & (column.data == column.data)
            refuse_rows(column, is_wrong, "is not a date like the others", "query")
            return seconds
        if (plain := column.plain_moments()) is not None:
            return elapsed(plain)
        if not column.filled:
            return np.full(len(column), nan)
        return self.of_moments(column, parse_moments(column.filled_cells), notation)

    def of_moments(self, column: Column, moments: Moments, notation: Notation) -> Array:
        """Each row's seconds, given the column's filled cells as they parse."""
        known = [order for order in (self.order, notation.date_order) if order]
        seconds = moments.under(*known, *ORDERS)
        is_turned = np.isnan(moments.under(self.order) if self.order else seconds)
        is_turned &= ~np.isnan(seconds)
        if len(others := np.flatnonzero(~moments.is_read)):
            bare = parse_numbers([column.filled_cells[at] for at in others]).in_unit("").point
            seconds[others] = seconds_of_numbers(bare, self.years)
        is_unsettled = moments.is_ambiguous & (not known)
        refuse_cells(
            column,
            (_is_stray(self, column, seconds), "is not a date like the others", self.type),
            (is_turned, "has its day and month in another order than the fit's dates", "query"),
            (is_unsettled, "is ambiguous: the day or the month may come first", "order"),
        )
        return column.spread(seconds)

    def read(self, column: Column, notation: Notation) -> ColumnPart:
        seconds = self.values(column, notation)
        if self.projection:
            return self.of_seconds(seconds)
        return ColumnPart(self, self._fixed(seconds))

    def of_seconds(self, seconds: Array) -> ColumnPart:
        """The column's part, given each row's seconds."""
        hours, codes = np.unique(seconds // 3600 * 3600, return_inverse=True)
        return ColumnPart(self, self._fixed(seconds), hours, codes)

    def _fixed(self, seconds: Array) -> Array:
        return np.column_stack([seconds, *(calendar.calendar_part(seconds, p) for p in self.parts)])

    def tokens(self, contents: Array) -> Tokens:
        return calendar.calendar_tokens(contents)

    def project(self, contents: Array) -> Array:
        assert self.projection is not None
        places = self.projection.vocabulary.places(calendar.calendar_keys(np.nan_to_num(contents)))
        return sum(map(self.projection.of_places, places.T)) * ~np.isnan(contents)[:, None]


def _is_stray(block: Numbers | Dates, column: Column, values: Array) -> Array:
    """Whether each filled cell has no value, and is not of a kind that the fit took as missing."""
    is_stray = np.isnan(values) & (not block.is_declared)
    for at in np.flatnonzero(is_stray):
        text = as_text(column.filled_cells[at])
        is_word = block.takes_words and not has_digit(text)
        is_stray[at] = not (is_word or is_blank(text))
    return is_stray

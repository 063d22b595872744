"""A graph's inputs, and the matrix that a model's reader makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from fastml._columns.blocks import Block, Dates, Levels, Text, Vectors
from fastml._columns.cells import GAPS, Column, folded, is_numeral
from fastml._columns.notation import Notation
from fastml._columns.reader import Reader
from fastml._columns.tfidf import TokenMap
from fastml._columns.tokens import Entries, Tokens
from fastml._data.columns import OTHER_LEVEL
from fastml._maps.columns import ColumnEncoder
from fastml._maps.map import Map
from fastml._onnx.calendar import calendar_part, calendar_tokens
from fastml._onnx.graph import ROUNDING, Graph, Tensor, side_by_side
from fastml._onnx.hashes import hashed_rows, mixed
from fastml._storage.legacy.reading import LiteralReader
from fastml._typing import Array

_MOST_BLUR = 1e-3  # of a column's spread, by which a float32 input may round its values


class _Part(NamedTuple):
    """A column's share of the matrix: what needs no target, and any learned map's outputs."""

    fixed: Tensor | None
    learned: Tensor | None = None
    keys: Tensor | None = None  # with those outputs, a hash of each row's cell


@dataclass
class Inputs:
    """A table of numbers is one input, "X". Any other has one for each column that is read."""

    reader: Reader
    names: Sequence[str] | None
    fitted: Map
    float64: bool

    @cached_property
    def number_type(self) -> type:
        """float32, unless it would round a date, a known row or a column that is far from 0."""
        encoder, blur = getattr(self.fitted, "encoder", None), 0.0
        if isinstance(encoder, ColumnEncoder):
            blur = ROUNDING * np.abs(encoder.shift * encoder.factors).max(initial=0)
            if (np.abs(np.log10(np.abs(encoder.factors[encoder.factors != 0]))) > 20).any():
                return np.float64  # the column's unit is near an end of float32's range
        is_fine = "date" in self.reader.types or self.reader.known is not None or blur > _MOST_BLUR
        return np.float64 if self.float64 or is_fine else np.float32

    def matrix(self, graph: Graph) -> Tensor:
        """What `Reader.read` gives."""
        reader, number_type = self.reader, self.number_type
        graph.matrix_width = reader.n_outputs
        if set(reader.types) <= {"number", "ignore"}:
            X = graph.input("X", number_type, reader.width)
            return X.columns(reader.sources) if reader.blocks else X
        blocks = [reader.block(position) for position in np.unique(reader.sources).tolist()]
        self._refuse_unreadable(blocks)
        graph.needs_float64_if(lambda: number_type is np.float64)
        parts = [self._part(block, graph) for block in blocks]
        if reader.known is not None:
            parts = _with_known_rows(reader, blocks, parts)
        return side_by_side([each for part in parts for each in part[:2] if each is not None])

    def _name(self, block: Block) -> str:
        return (self.names is not None and self.names[block.position]) or f"x{block.position}"

    def _refuse_unreadable(self, blocks: list[Block]) -> None:
        for block in blocks:
            if isinstance(block, Text) and block.categories:
                raise ValueError(
                    f"Column {self._name(block)!r} is read as 'text', and an ONNX graph cannot "
                    "split text into words. Serve this model from Python; or fit it again with "
                    'column_types that make the column a "level" or "ignore" it, or with an '
                    "embedding in its place."
                )
        mapped = [block for block in blocks if isinstance(block, Levels) and block.projection]
        if unlisted := [repr(self._name(block)) for block in mapped if block.spellings is None]:
            raise ValueError(
                f"This model has only hashes of the rare levels in column {', '.join(unlisted)}, "
                "and an ONNX graph needs their names. Fit it again."
            )

    def _part(self, block: Block, graph: Graph) -> _Part:
        name = self._name(block)
        if isinstance(block, Vectors):
            return _Part(graph.input(name, self.number_type, block.width))
        if isinstance(block, Levels) and isinstance(self.reader, LiteralReader):
            return _literal_levels(block, graph.input(name, object))
        if isinstance(block, Levels):
            return _levels(block, graph.input(name, object))
        values = graph.input(name, self.number_type).with_axis(1)
        if isinstance(block, Dates):
            return _dates(block, values)
        return _Part(values if block.categories else values.is_present().as_flags() * 0)


def _literal_levels(block: Levels, texts: Tensor) -> _Part:
    codes = {"": np.nan} | {level: code for code, level in enumerate(block.levels.tolist())}
    rows = texts.looked_up(np.array([*codes], object), np.arange(len(codes)), len(codes))
    return _Part(rows.rows_of(np.array([*codes.values(), OTHER_LEVEL])[:, None]))


def _levels(block: Levels, texts: Tensor) -> _Part:
    """Python reads each likely spelling now, and the graph looks up what it made of them."""
    spellings = _likely_spellings(block)
    gaps = sorted({" ", *GAPS}.difference(spellings))
    unseen = "?" * (2 + max(map(len, spellings), default=0))
    column = Column("", np.array([*spellings, "", unseen], object), is_categorical=True)
    part = block.read(column, Notation([]))
    n = len(spellings)
    places = np.append(np.arange(n), np.full(len(gaps), n))
    rows = texts.looked_up(np.array([*spellings, *gaps], object), places, n + 1)
    if not block.categories:  # and nor has any other column, so the matrix is a column of zeros
        return _Part(rows.rows_of(np.zeros((n + 2, 1))))
    fixed = rows.rows_of(part.fixed) if part.fixed.size else None
    if not block.projection:
        return _Part(fixed)
    assert part.contents is not None
    contents = rows.rows_of(part.codes, np.int64)
    keys = rows.rows_of(part.keys(), np.int64)
    return _Part(fixed, contents.rows_of(block.project(part.contents)), keys)


def _likely_spellings(block: Levels) -> list[str]:
    """Those of the fit; each in other cases; and a whole number as a float is printed."""
    seen = {*block.levels.tolist(), *(() if block.spellings is None else block.spellings.tolist())}
    others = {case(text) for text in seen for case in (str.lower, str.upper, str.title, folded)}
    others |= {f"{folded(text)}.0" for text in seen if is_numeral(text) and "." not in folded(text)}
    return sorted((seen | (others - GAPS)) - {""})


def _dates(block: Dates, seconds: Tensor) -> _Part:
    present = seconds.is_present()
    known = present.where(seconds, 0)
    parts = (present.where(calendar_part(known, part), np.nan) for part in block.parts)
    fixed = side_by_side([seconds, *parts])
    if not block.projection:
        return _Part(fixed)
    keys = block.projection.vocabulary.keys
    places = calendar_tokens(known).looked_up(keys, np.arange(len(keys)), len(keys))
    learned = places.rows_of(_by_token(block.projection)).summed(axis=1) * present.as_flags()
    return _Part(fixed, learned, hashed_rows(seconds, 1))


def _by_token(projection: TokenMap) -> Array:
    """What each token adds to a cell's outputs, and a last row of zeros for any other token."""
    keys = projection.vocabulary.keys
    return projection.transform(Tokens(len(keys) + 1, Entries(np.arange(len(keys)), keys)))


def _with_known_rows(reader: Reader, blocks: list[Block], parts: list[_Part]) -> list[_Part]:
    """A training row gets the outputs of maps that had not seen it, as in `KnownRows.restore`."""
    known: Any = reader.known
    cells = [part.keys for part in parts if part.keys is not None]
    keys = cells[0].graph.constant(0, np.int64)
    if fixed := [part.fixed for part in parts if part.fixed is not None]:
        keys = hashed_rows(side_by_side(fixed), reader.n_outputs - len(reader.learned_columns))
    keys = reduce(mixed, cells, keys)
    places = keys.looked_up(known.keys, np.arange(len(known.keys)), len(known.keys))
    restored = []
    for block, part in zip(blocks, parts, strict=True):
        if part.learned is not None:
            own = known.values[:, reader.sources[known.columns] == block.position]
            values = places.rows_of(np.pad(own, ((0, 1), (0, 0)), constant_values=np.nan))
            part = part._replace(learned=values.is_present().where(values, part.learned))
        restored.append(part)
    return restored

"""A graph's inputs, and the matrix that a model's reader makes of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from fastml._columns.blocks import Block, Categorical, Dates, Text, Vectors
from fastml._columns.calendar import FARTHEST, calendar_labels, place_in_cycle
from fastml._columns.hashes import GOLDEN, LAST_SHIFT, ROUNDS
from fastml._columns.legacy import LiteralReader
from fastml._columns.reader import TableReader
from fastml._columns.secrecy import readable_spellings, resolved, with_aliases
from fastml._columns.tfidf import TokenMap
from fastml._model.maps.columns import ColumnEncoder
from fastml._model.maps.map import Map
from fastml._model.onnx.graph import ROUNDING, Graph, Output, Tensor, side_by_side, write
from fastml._model.onnx.maps import apply
from fastml._numerics.tables import OTHER_LEVEL
from fastml._typing import Array

# Of a column's spread, by which a float32 input may round its values. A probability can move five
# times as far.
_MOST_BLUR = 2e-5


@dataclass
class Inputs:
    """A table of numbers is one input, "X". Any other has one for each column that is read."""

    reader: TableReader
    names: Sequence[str] | None
    fitted: Map
    float64: bool
    blur: float = 0.0  # as the fit measured it, for a map with no encoder

    @cached_property
    def number_type(self) -> type:
        """float32, unless it would round a date or a column that is far from 0."""
        encoder, blur = getattr(self.fitted, "encoder", None), self.blur
        if isinstance(encoder, ColumnEncoder):
            blur = ROUNDING * np.abs(encoder.shift * encoder.factors).max(initial=0)
            if (np.abs(np.log10(np.abs(encoder.factors[encoder.factors != 0]))) > 20).any():
                return np.float64  # the column's unit is near an end of float32's range
        is_fine = "date" in self.reader.types or blur > _MOST_BLUR
        return np.float64 if self.float64 or is_fine else np.float32

    def matrix(self, graph: Graph) -> Tensor:
        """What `TableReader.read` gives."""
        reader, number_type = self.reader, self.number_type
        graph.matrix_width = reader.n_outputs
        if set(reader.types) <= {"number", "ignore"}:
            X = graph.input("X", number_type, reader.width)
            return X.columns(reader.sources) if reader.blocks else X
        self._refuse_unreadable(reader.used)
        graph.needs_float64_if(lambda: number_type is np.float64)
        return side_by_side([part for block in reader.used for part in self._parts(block, graph)])

    @cached_property
    def _input_names(self) -> list[str]:
        """A column with no name goes by its position."""
        names = [""] * self.reader.width if self.names is None else list(self.names)
        for position in [at for at, name in enumerate(names) if not name]:
            name = f"x{position}"
            while self.names is not None and name in self.names:
                name += "_"
            names[position] = name
        return names

    def _name(self, block: Block) -> str:
        return self._input_names[block.position]

    def _refuse_unreadable(self, blocks: list[Block]) -> None:
        for block in blocks:
            if isinstance(block, Text) and block.categories:
                raise ValueError(
                    f"Column {self._name(block)!r} is read as 'text', and an ONNX graph cannot "
                    "split text into words. Serve this model from Python; or fit it again with "
                    'column_types that make the column a "level" or "ignore" it, or with an '
                    "embedding in its place."
                )
        mapped = [block for block in blocks if isinstance(block, Categorical) and block.projection]
        if unlisted := [repr(self._name(b)) for b in mapped if b.spellings is b.aliases is None]:
            raise ValueError(
                f"This model has only hashes of rare categories in column {', '.join(unlisted)}, "
                "and an ONNX graph needs their names. Fit it again."
            )

    def _parts(self, block: Block, graph: Graph) -> list[Tensor]:
        """A column's share of the matrix: what needs no target, and any learned outputs."""
        name = self._name(block)
        if isinstance(block, Vectors):
            return [graph.input(name, self.number_type, block.width)]
        if isinstance(block, Categorical):
            texts = graph.input(name, object)
            is_literal = isinstance(self.reader, LiteralReader)
            return _literal_codes(block, texts) if is_literal else _categories(block, texts)
        values = graph.input(name, self.number_type).with_axis(1)
        if isinstance(block, Dates):
            return _dates(block, values)
        return [values if block.categories else values.is_present().as_flags() * 0]


def _categories(block: Categorical, texts: Tensor) -> list[Tensor]:
    """A graph cannot fold a text, so it looks up what Python made of each spelling."""
    if block.aliases is None and block.spellings is not None:  # earlier releases stored them all
        block = with_aliases(block, block.spellings.tolist())
    readable = readable_spellings(block)
    aliases = np.empty((0, 3), np.int64) if block.aliases is None else block.aliases
    table = np.vstack([[OTHER_LEVEL, block.n_tokens], resolved(block, readable), aliases[:, 1:]])
    rows = texts.looked_up(np.array(readable, object), 1 + np.arange(len(readable)), 0)
    if len(aliases):
        later = 1 + len(readable) + np.arange(len(aliases))
        rows += _hashed(texts).looked_up(aliases[:, 0], later, 0)
    parts = [rows.rows_of(table[:, :1])] if len(block.levels) else []
    if block.projection:
        parts.append(rows.rows_of(table[:, 1], np.int64).rows_of(_by_token(block.projection)))
    # A column that gives nothing is read only if no other gives anything: the matrix is zeros.
    return parts or [rows.rows_of(np.zeros((len(table), 1)))]


def _hashed(texts: Tensor) -> Tensor:
    """`hashes.graph_hashes` of some strings. Standard ONNX has no operator for this."""
    halves = (texts.op("MurmurHash3", domain="com.microsoft", seed=s, positive=0) for s in (0, 1))
    high, low = (half.cast(np.int64) for half in halves)
    return high * texts.graph.constant(2**32, np.int64) + low


def _literal_codes(block: Categorical, texts: Tensor) -> list[Tensor]:
    """Only the exact texts. The empty one stands for a null, which a graph's input lacks."""
    codes = {"": np.nan} | {text: code for code, text in enumerate(block.levels.tolist())}
    rows = texts.looked_up(np.array([*codes], object), np.arange(len(codes)), len(codes))
    return [rows.rows_of(np.array([*codes.values(), OTHER_LEVEL])[:, None])]


def _dates(block: Dates, seconds: Tensor) -> list[Tensor]:
    present = seconds.is_present()
    known = present.where(seconds, 0)
    parts = (present.where(_calendar_part(known, part), np.nan) for part in block.parts)
    fixed = side_by_side([seconds, *parts])
    if not block.projection:
        return [fixed]
    keys = block.projection.vocabulary.keys
    places = _calendar_tokens(known).looked_up(keys, np.arange(len(keys)), len(keys))
    learned = places.rows_of(_by_token(block.projection)).sum(axis=1) * present.as_flags()
    return [fixed, learned]


def _calendar_part(seconds: Tensor, part: str) -> Tensor:
    """A weekday's code, or a phase with its sine and cosine."""
    place = place_in_cycle(seconds, part)
    if part == "weekday":
        return place
    waves = (2 * np.pi * place + np.array([0, np.pi / 2])).op("Sin")  # Cos may lack float64
    return side_by_side([place, waves])


def _calendar_tokens(seconds: Tensor) -> Tensor:
    """The hashes of each moment's labels, side by side."""
    keys = []
    hours = (seconds // 3600 * 3600).op("Clip", -FARTHEST, FARTHEST)
    for number, fields in enumerate(calendar_labels(hours)):
        start = seconds.graph.constant(number, np.int64)
        keys.append(reduce(_mixed, (field.cast(np.int64) for field in fields), start))
    return side_by_side(keys)


def _mixed(first: Tensor, second: Tensor) -> Tensor:
    """`hashes.mixed` of two int64 tensors. Signed products wrap to the bits of unsigned ones."""
    graph = first.graph
    bits = first * _signed(graph, GOLDEN) + second
    for shift, factor in ROUNDS:
        bits = _xor_shifted(bits, shift) * _signed(graph, factor)
    return _xor_shifted(bits, LAST_SHIFT)


def _signed(graph: Graph, bits: int) -> Tensor:
    return graph.constant(np.uint64(bits).view(np.int64), np.int64)


def _xor_shifted(bits: Tensor, shift: int) -> Tensor:
    """Bits ^ (bits >> shift), with zeros shifted in."""
    count = bits.graph.constant(shift, np.uint64)
    shifted = bits.cast(np.uint64).op("BitShift", count, direction="RIGHT")
    return bits.op("BitwiseXor", shifted.cast(np.int64))


def _by_token(projection: TokenMap) -> Array:
    """What each token adds to a cell's outputs, and a last row of zeros for any other token."""
    return projection.of_places(np.arange(len(projection.components) + 1))


def export(fitted: Map, n_inputs: int, path: str | os.PathLike[str]) -> None:
    """Write the map's `transform` of rows of plain numbers as an ONNX file."""
    export_from(Inputs(TableReader(n_inputs, []), None, fitted, float64=False), path)


def export_from(inputs: Inputs, path: str | os.PathLike[str]) -> None:
    """Write the `transform` of the map behind these inputs as an ONNX file."""

    def build(graph: Graph) -> dict[str, Output]:
        return {"Z": Output(apply(inputs.fitted, inputs.matrix(graph)), inputs.fitted.n_outputs)}

    write(build, path, inputs.float64)

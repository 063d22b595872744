"""The files that `fastml match` reads: one table or two, and the known pairs of their rows."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from fastml._cli import ambiguity, data, formats, frames, output
from fastml._cli.table import Sheet, clean_name, listed
from fastml._columns.ambiguity import quoted
from fastml._columns.cells import MISSING_TEXTS, Column, folded
from fastml._columns.inference import Declared, survey
from fastml._matching.records.fields import SIDES
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Table

_LABEL_NAMES = ("match", "is_match", "label", "same", "similar")
_VERDICTS = dict.fromkeys(["1", "yes", "y", "true", "t", "match", "same"], True) | dict.fromkeys(
    ["0", "-1", "no", "n", "false", "f", "no match", "non-match", "different"], False
)


@contextmanager
def about(path: str) -> Iterator[None]:
    """Let an error name its file, of which there are several."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{'Standard input' if path == '-' else path}: {error}") from None


def _sheet(options: Namespace, path: str, expected: Sequence[str], **changes: object) -> Sheet:
    own = Namespace(**vars(options) | {"table": path} | changes)
    sheet = data.with_data(formats.read(own, [clean_name(name) for name in expected]))
    for note in sheet.notes:
        output.say("note", f"{path}: {note}")
    return sheet


class Records:
    """A table, and the names of its rows: their ids, or their numbers among the rows of data."""

    def __init__(
        self, options: Namespace, path: str, id_name: str | None, expected: Sequence[str]
    ) -> None:
        self.path, self.options = path, options
        with about(path):
            self.sheet = _sheet(options, path, [id_name] if id_name else expected)
            self.id_name = self.sheet.find([id_name], "given as its id")[0] if id_name else None
            numbers = range(1, len(self.sheet.rows) + 1)
            self.ids: Sequence[object] = self._ids(self.id_name) if self.id_name else numbers

    def _ids(self, name: str) -> list[str]:
        ids, first = self.sheet.text(name), dict[str, int]()
        for text, row in zip(ids, self.sheet.rows.tolist(), strict=True):
            if not text or first.setdefault(text, row) != row:
                fault = (
                    f"repeats the id {quoted(text)} of row {first[text]}" if text else "has no id"
                )
                raise ValueError(f"Row {row} {fault}. Give each row an id of its own in {name!r}.")
        return ids

    def name_of(self, column: str) -> str | None:
        """What this table calls a column, in any letter case, if it has it."""
        try:
            return self.sheet.find([column], "")[0]
        except ValueError:
            return None

    def position(self, text: str) -> int | None:
        """The position of the row with this name. A spreadsheet may have made 7 of the id 007."""
        exact, alike = self._positions
        bare = text.removeprefix("'")  # which our own output puts before an id such as +49 170
        return exact.get(text, exact.get(bare, alike.get(folded(text))))

    @cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int | None]]:
        exact, alike = {str(name): at for at, name in enumerate(self.ids)}, dict[str, int | None]()
        for key, at in zip(map(folded, exact), exact.values(), strict=True):
            alike[key] = None if key in alike else at
        return exact, alike

    def frame(self, names: dict[str, list[str]]) -> Table:
        """Some columns, given the matcher's name for each and the ones here that form it."""
        with about(self.path):
            found = (self.sheet.find(own, "which is to be compared") for own in names.values())
            columns = [
                _joined([self.sheet.column(name, self.options.missing) for name in own])
                for own in found
            ]
            if not self.sheet.trusts_points:  # which a frame could not say
                noted = survey(data.notation_of(self.sheet, columns, self.options), Declared())[1]
                ambiguity.refuse([cell for cell in noted if cell.cure == "decimal"], self.sheet)
        cells = dict(zip(names, map(frames.as_stored, columns), strict=True))
        return frames.frame(cells, self.sheet.rows)


def _joined(parts: Sequence[Column]) -> Column:
    """One column, or the filled cells of several with spaces between."""
    if len(parts) == 1:
        return parts[0]
    texts = [
        np.where(np.isin(part.codes, part.filled), np.array(part.texts, object)[part.codes], "")
        for part in parts
    ]
    cells = (" ".join(filter(None, row)) for row in zip(*texts, strict=True))
    return Column(parts[0].name, np.fromiter(cells, object))


def known_pairs(options: Namespace, left: Records, right: Records) -> Pairs:
    """The file of --pairs, with the positions of the rows that it names."""
    with about(options.pairs):
        own_layout = {"sheet": None, "delimiter": None, "header": None}
        sheet = _sheet(options, options.pairs, SIDES, **own_layout)
        labels = _label_column(sheet)
        names = _end_columns(sheet, labels)
        if all(t.position(name) is not None for t, name in zip((left, right), names, strict=True)):
            raise ValueError("Its first row is a pair. Add a header row: left,right,match.")
        similar = np.ones(len(sheet.rows), bool)
        if labels is not None:
            is_blank = np.array([text in MISSING_TEXTS for text in sheet.text(labels)])
            sheet = sheet.without(is_blank, f"with no {labels!r}")
            if is_blank.any():
                output.say("note", f"{options.pairs}: {sheet.notes[-1]}")
            similar = _verdicts(sheet, labels)
        ends = [_positions(sheet, *each) for each in zip(names, (left, right), strict=True)]
    return Pairs(np.column_stack(ends), similar)


def _label_column(sheet: Sheet) -> str | None:
    names = {name.casefold(): name for name in sheet.columns}
    return next((names[name] for name in _LABEL_NAMES if name in names), None)


def _end_columns(sheet: Sheet, labels: str | None) -> list[str]:
    """The columns named left and right, or else the only two beside the labels."""
    others = [name for name in sheet.columns if name != labels and name not in sheet.unnamed]
    is_named = set(SIDES) <= {name.casefold() for name in others}
    if len(others) == 2 and not is_named:
        return others
    ends = sheet.find(SIDES, "for the two rows of a pair")
    # What `fastml match` wrote can be read back. Any other column might say "no match".
    written = ("left_", "right_", "probability")
    unread = [n for n in others if n not in ends and not n.casefold().startswith(written)]
    if unread and labels is None:
        raise ValueError(
            f"It has the column {listed(unread)}, and none named 'match'. Give that name to the "
            "one that says whether a pair matches. If all of them match, remove the others."
        )
    return ends


def _verdicts(sheet: Sheet, name: str) -> Array:
    texts = sheet.text(name)
    verdicts = [_VERDICTS.get(folded(text)) for text in texts]
    if None in verdicts:
        at = verdicts.index(None)
        raise ValueError(
            f"Column {name!r}, row {sheet.rows[at]}: {quoted(texts[at])} does not say whether the "
            "pair matches. Write yes or no, or 1 or 0, or leave it empty."
        )
    return np.array(verdicts)


def _positions(sheet: Sheet, name: str, table: Records) -> Array:
    texts = sheet.text(name)
    found = list(map(table.position, texts))
    if None in found:
        at = found.index(None)
        fault = (
            f"is not in the column {table.id_name!r} of {table.path}"
            if table.id_name
            else f"is not a row of {table.path}, whose rows of data count from 1 to "
            f"{len(table.ids):,}. If it is an id, name its column with --id"
        )
        raise ValueError(f"Column {name!r}, row {sheet.rows[at]}: {quoted(texts[at])} {fault}.")
    return np.array(found)

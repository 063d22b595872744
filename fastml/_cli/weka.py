"""From Weka's ARFF to a sheet. liac-arff reads it, once it is in the part of ARFF that it knows."""

import re
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np

from fastml._cli import limits
from fastml._cli.table import Sheet, clean_name, named_columns, reading, row_numbers
from fastml._columns.cells import Column
from fastml._typing import Array

is_arff = re.compile(r"(?:\s|%.*+)*+@relation\s", re.IGNORECASE).match
# To Weka, commas and white space alike only separate, and % starts a comment anywhere.
_TOKENS = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{}]|[^\s,{}%]+""").findall
_DATE_FIELDS = re.compile(r"'[^']*'|([A-Za-z])\1*")
_DIRECTIVES = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"} | {
    letter: f"%{code}" for letter, code in zip("yMdDHhmsSaEZXz", "YmdjHIMSfpazzZ", strict=True)
}


def read(text: str) -> Sheet:
    """The target is the last attribute, and nominal ones are categories."""
    import arff

    lines: list[str] = []
    patterns: list[str | None] = []  # of each attribute's dates
    weights: list[float] = []
    with reading("ARFF"):
        for line in text.split("\n"):
            tokens = [token for token in _TOKENS(line) if token[0] != "%"]
            if tokens and tokens[0].lower() == "@attribute":
                lines.append(_attribute(tokens, patterns))
            elif not tokens or (tokens[0][0] == "@" and not weights):
                lines.append(" ".join(tokens) or "%")  # so that it counts the line
            else:
                lines.append(_instance(tokens, weights))
                limits.check_cells(len(weights) * len(patterns), len(patterns))
        try:
            found = arff.loads("\n".join(lines))
        except arff.ArffException as error:  # its own wording fails if it quotes a % sign
            raise ValueError(error.message.replace("%d", str(error.line))) from None
        names, kinds = zip(*found["attributes"], strict=True)
        cells = np.array(found["data"], object).reshape(len(weights), len(names)).T
        if len(patterns) != len(names):
            raise ValueError("an @attribute is misspelled or out of place")
        typed = zip(names, map(_typed, cells, kinds, patterns), kinds, strict=True)
        columns = [Column(name, own, isinstance(kind, list)) for name, own, kind in typed]
    return Sheet(
        named_columns(columns),
        row_numbers(len(weights)),
        targets=[clean_name(names[-1])],
        weights=None if set(weights) == {1} else np.array(weights),
    )


def _attribute(tokens: list[str], patterns: list[str | None]) -> str:
    """The declaration. To Weka an integer is any number, which liac-arff would truncate."""
    name, kind, *rest = [*tokens[1:], "", ""]
    patterns.append(rest[0] if kind.lower() == "date" else None)
    if kind == "{":
        kind += ",".join(rest[: rest.index("}")] if "}" in rest else rest) + "}"
    return f"@attribute {name} {({'integer': 'real', 'date': 'string'}).get(kind.lower(), kind)}"


def _instance(tokens: list[str], weights: list[float]) -> str:
    """The row, without the weight that may end it."""
    has_weight = len(tokens) > 3 and tokens[-3::2] == ["{", "}"]
    weights.append(float(tokens[-2]) if has_weight else 1)
    tokens = tokens[:-3] if has_weight else tokens
    if tokens[0] != "{":
        return ",".join(tokens)
    return "{" + ",".join(map(" ".join, zip(tokens[1:-1:2], tokens[2:-1:2], strict=True))) + "}"


def _typed(cells: Array, kind: Any, pattern: str | None) -> Array:
    if kind in ("NUMERIC", "REAL"):
        return cells.astype(float)
    if not pattern:
        return cells
    form = _DATE_FIELDS.sub(_directive, pattern[1:-1] if pattern[0] in "'\"" else pattern)
    parsed = cache(lambda cell: cell and datetime.strptime(cell, form))
    return np.array(list(map(parsed, cells)), object)


def _directive(field: re.Match[str]) -> str:
    """A field of Java's SimpleDateFormat as one of strptime."""
    return _DIRECTIVES.get(field[0]) or _DIRECTIVES.get(field[1]) or field[0].strip("'")

import shlex

import pytest

from fastml._cli import data, limits
from fastml._cli.arguments import parser


@pytest.fixture
def one_limit(monkeypatch):
    """CSV and Parquet are held to the limits of the other formats."""
    monkeypatch.setattr(limits, "_TIMES_AS_MANY", 1)


@pytest.fixture
def read(tmp_path):
    """The features and the target that the commands take from a file with this content."""

    def read(content, options="", target="kind"):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments = ["compare", str(path), *shlex.split(options)]
        table = data.labelled(parser().parse_args(arguments + ["--target", target] * bool(target)))
        read.table = table
        read.said = "\n".join([*table.notes, *map(": ".join, table.reading)])
        return table.X, table.y

    return read

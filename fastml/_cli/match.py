"""The command that matches records."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import fastml
from fastml._cli import ambiguity, output, queries
from fastml._cli.arguments import DECIMAL_MARKS
from fastml._cli.match_tables import SIDES, Records, about, known_pairs
from fastml._cli.table import listed
from fastml._matching.records.fields import TableAmbiguityError
from fastml._matching.records.matcher import RecordMatcher
from fastml._model.storage.files import locked
from fastml._typing import Array, Table


def match(options: Namespace) -> None:
    """Find the same things in two tables, or the duplicates in one."""
    _check_options(options)
    matcher = _loaded(options) if options.model else RecordMatcher(random_state=options.seed)
    matcher.set_params(**_settings(options))
    needed = (
        [n for n, kind in matcher.column_types_.items() if kind != "ignore"]
        if options.model
        else []
    )
    tables = [Records(options, options.left, options.id, needed)]
    if options.right:
        expected = needed or list(tables[0].sheet.columns)
        tables.append(Records(options, options.right, options.right_id or options.id, expected))
    kept = _kept(tables, options)
    names, types = _compared(tables, options, needed)
    X = [table.frame(own) for table, own in zip(tables, names, strict=True)]
    left, right = X[0], X[1] if options.right else None
    with _ambiguities_in(tables, names):
        if options.pairs:
            pairs = known_pairs(options, tables[0], tables[-1])
            matcher.set_params(column_types=types or "auto").fit(left, right, pairs)
            print(matcher.summary(), file=sys.stderr)
        if options.entities:
            columns, note = _entities(matcher._entities(left, right), tables, kept)
        else:
            found = matcher.match(left, right, k=options.neighbors or "auto")
            columns, note = _matches(found, (tables[0], tables[-1]), kept)
    if options.save:
        queries.Origin(missing=options.missing).store(matcher.set_params(verbose=False))
        with locked(options.save):
            matcher.save(options.save)
    output.write_table(options.output, [columns])
    output.say("note", note)


def _check_options(options: Namespace) -> None:
    inputs = options.left, options.right, options.pairs
    output.check_destination(options.output, *inputs, options.model)
    output.check_destination(options.save, *inputs)
    if (
        options.save
        and options.output
        and Path(options.save).resolve() == Path(options.output).resolve()
    ):
        raise ValueError("--save and --output name one file. Give each its own.")
    if inputs.count("-") > 1:
        raise ValueError("Only one of the files can be standard input.")
    if not options.right and (options.right_id or options.same):
        raise ValueError("--right-id and --same need a second table.")
    if options.model and (options.type or options.ignore):
        raise ValueError("--type and --ignore need --pairs: a saved model's columns are settled.")
    if options.entities and options.neighbors:
        raise ValueError("--neighbors limits a list of pairs. Leave it out with --entities.")
    if options.neighbors is not None and options.neighbors < 1:
        raise ValueError("--neighbors must be a positive integer.")


def _loaded(options: Namespace) -> RecordMatcher:
    matcher = fastml.load(options.model)
    if not isinstance(matcher, RecordMatcher):
        raise ValueError(f"{options.model} holds no matcher. Make one with --pairs and --save.")
    if not hasattr(matcher, "feature_names_in_"):
        raise ValueError(f"The columns of {options.model} have no names. Use it from Python.")
    for field in matcher._encoding_.fields:
        field.blocks = [queries.as_asked(block, options, None) for block in field.blocks]
    options.missing = [*options.missing, *queries.Origin.of(matcher).missing]
    return matcher


def _settings(options: Namespace) -> dict[str, Any]:
    """The parameters that the options give. A saved model keeps its others."""
    rates = [(rate, p) for rate in ("precision", "recall") if (p := getattr(options, rate))]
    given = {
        "threshold": rates[0] if rates else options.threshold,
        "decimal": DECIMAL_MARKS.get(options.decimal),
        "date_order": options.date_order,
    }
    return {name: value for name, value in given.items() if value} | {
        "verbose": sys.stderr.isatty()
    }


def _parts(tables: Sequence[Records], column: str, options: Namespace) -> list[list[str]]:
    """Each table's names for a column, which is given by its name in either.

    --same may pair it with several of the other table's, such as a first and a last name.
    """
    folded = [{name.casefold() for name in pair} for pair in options.same]
    linked = set().union(*(pair for pair in folded if column.casefold() in pair))
    pairs = [pair for pair, own in zip(options.same, folded, strict=True) if own & linked]
    asked = zip(*pairs, strict=True) if pairs else [[column]] * len(tables)
    found = (map(table.name_of, names) for table, names in zip(tables, asked, strict=True))
    return [list(dict.fromkeys(filter(None, names))) for names in found]


def _in_any(
    tables: Sequence[Records], column: str, options: Namespace, why: str
) -> list[list[str]]:
    """Each table's names for a column that an option names."""
    if not any(parts := _parts(tables, column, options)):
        with about(tables[0].path):
            tables[0].sheet.find([column], f"given as {why}")
    return parts


def _kept(tables: Sequence[Records], options: Namespace) -> list[tuple[int, str]]:
    """The side and the name of each column to copy, with a column's two sides together."""
    for pair in options.same:
        for table, name in zip(tables, pair, strict=True):
            with about(table.path):
                table.sheet.find([name], "given as --same")
    found = (_in_any(tables, column, options, "--keep") for column in options.keep)
    sides = [0] if options.entities and not options.right else [0, 1]
    return [(side, name) for parts in found for side in sides for name in parts[-side]]


def _compared(
    tables: Sequence[Records], options: Namespace, needed: Sequence[str]
) -> tuple[list[dict[str, list[str]]], dict[str, str]]:
    """For each table, from the matcher's name for a column to its own; and any declared types."""
    asked = [*options.type, *((name, "ignore") for name in options.ignore)]
    types = {
        own: kind
        for name, kind in asked
        for own in _in_any(tables, name, options, "--type or --ignore")[0]
    }
    first, names = tables[0], [dict[str, list[str]]() for _ in tables]
    for column in needed or [name for name in first.sheet.columns if types.get(name) != "ignore"]:
        parts = list(zip(tables, _parts(tables, column, options), strict=True))
        is_shared = all(own and {t.id_name, *t.sheet.unnamed}.isdisjoint(own) for t, own in parts)
        if needed or (is_shared and column == parts[0][1][0]):
            for compared, (_, own) in zip(names, parts, strict=True):
                compared[column] = own or [column]
    for table in tables:
        others = table.sheet.columns.keys() - {table.id_name, *table.sheet.unnamed}
        if not needed and (
            alone := sorted(n for n in others if not all(_parts(tables, n, options)))
        ):
            output.say("note", f"Only {table.path} has {listed(alone)}. See --same to compare it.")
    if not names[0]:
        raise ValueError(
            "The tables have no column to compare. Pair them with --same COLUMN=COLUMN."
        )
    return names, {name: types[name] for name in names[0] if name in types}


@contextmanager
def _ambiguities_in(
    tables: Sequence[Records], names: Sequence[dict[str, list[str]]]
) -> Iterator[None]:
    """Report an ambiguous cell with the file's own rows and the command's options."""
    try:
        yield
    except TableAmbiguityError as error:
        table, own = tables[error.side], names[error.side]
        with about(table.path):
            ambiguity.refuse(
                [d._replace(column=own[d.column][0]) for d in error.ambiguities], table.sheet
            )


def _matches(
    found: Table, tables: Sequence[Records], kept: Sequence[tuple[int, str]]
) -> tuple[dict[str, Any], str]:
    """The columns to write, with a row for each match; and a note on them."""

    def taken(side: int, cells: Sequence[Any]) -> list[Any]:
        return [cells[at] for at in found[SIDES[side]].tolist()]

    columns: dict[str, Any] = {SIDES[side]: taken(side, tables[side].ids) for side in (0, 1)}
    columns["probability"] = np.round(found.probability.to_numpy(), 4)
    for side, name in kept:
        columns[f"{SIDES[side]}_{name}"] = taken(side, tables[side].sheet.as_written(name).tolist())
    wrong = (1 - found.probability).sum()
    return columns, f"Matches: {len(found):,}, of which about {wrong:,.0f} may be wrong."


def _entities(
    numbers: Array, tables: Sequence[Records], kept: Sequence[tuple[int, str]]
) -> tuple[dict[str, Any], str]:
    """The columns to write, with a row for each row of the tables; and a note on them."""
    sides = [side for side, table in enumerate(tables) for _ in table.ids]
    columns: dict[str, Any] = {"table": [SIDES[side] for side in sides]} if tables[1:] else {}
    columns |= {"id": [name for table in tables for name in table.ids], "entity": numbers}
    for side, name in kept:
        cells = iter(tables[side].sheet.as_written(name).tolist())
        title = f"{SIDES[side]}_{name}" if tables[1:] or name in columns else name
        columns[title] = [next(cells) if own == side else None for own in sides]
    return columns, f"Entities: {numbers.max() + 1:,}, in {len(numbers):,} rows."

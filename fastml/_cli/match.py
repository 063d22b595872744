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
from fastml._matching.records.tables import distinct_pairs
from fastml._model.storage.files import locked
from fastml._typing import Table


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
        found = matcher.match(left, right, k=options.neighbors)
    if options.pairs:
        found = _with_known(found, distinct_pairs(pairs, [len(each) for each in X]))
    if options.save:
        queries.Origin(missing=options.missing).store(matcher.set_params(verbose=False))
        with locked(options.save):
            matcher.save(options.save)
    _write(options.output, found, (tables[0], tables[-1]), kept)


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
    if options.neighbors < 1:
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


def _called(tables: Sequence[Records], column: str, options: Namespace) -> list[str | None]:
    """What each table calls a column, which is given by its name in either."""
    for pair in options.same:
        if column.casefold() in map(str.casefold, pair):
            return [table.name_of(name) for table, name in zip(tables, pair, strict=True)]
    return [table.name_of(column) for table in tables]


def _in_any(
    tables: Sequence[Records], column: str, options: Namespace, why: str
) -> list[str | None]:
    """Each table's name for a column that an option names."""
    if not any(called := _called(tables, column, options)):
        with about(tables[0].path):
            tables[0].sheet.find([column], f"given as {why}")
    return called


def _kept(tables: Sequence[Records], options: Namespace) -> list[tuple[int, str]]:
    """The side and the name of each column to copy, with a column's two sides together."""
    for pair in options.same:
        for table, name in zip(tables, pair, strict=True):
            with about(table.path):
                table.sheet.find([name], "given as --same")
    found = (_in_any(tables, column, options, "--keep") for column in options.keep)
    return [(side, called[-side]) for called in found for side in (0, 1) if called[-side]]  # type: ignore[misc]


def _compared(
    tables: Sequence[Records], options: Namespace, needed: Sequence[str]
) -> tuple[list[dict[str, str]], dict[str, str]]:
    """For each table, from the matcher's name for a column to its own; and any declared types."""
    asked = [*options.type, *((name, "ignore") for name in options.ignore)]
    types = {_in_any(tables, name, options, "--type or --ignore")[0]: kind for name, kind in asked}
    first, names = tables[0], [dict[str, str]() for _ in tables]
    for column in needed or [name for name in first.sheet.columns if types.get(name) != "ignore"]:
        called = list(zip(tables, _called(tables, column, options), strict=True))
        if needed or all(n and n != t.id_name and n not in t.sheet.unnamed for t, n in called):
            for own, (_, name) in zip(names, called, strict=True):
                own[column] = name or column
    for table, own in zip(tables, names, strict=True):
        passed = table.sheet.columns.keys() - {*own.values(), table.id_name, *table.sheet.unnamed}
        if not needed and (
            alone := sorted(n for n in passed if not all(_called(tables, n, options)))
        ):
            output.say("note", f"Only {table.path} has {listed(alone)}. See --same to compare it.")
    if not names[0]:
        raise ValueError(
            "The tables have no column to compare. Pair them with --same COLUMN=COLUMN."
        )
    return names, {name: types[name] for name in names[0] if name in types}


@contextmanager
def _ambiguities_in(tables: Sequence[Records], names: Sequence[dict[str, str]]) -> Iterator[None]:
    """Report an ambiguous cell with the file's own rows and the command's options."""
    try:
        yield
    except TableAmbiguityError as error:
        table, own = tables[error.side], names[error.side]
        with about(table.path):
            ambiguity.refuse(
                [d._replace(column=own[d.column]) for d in error.ambiguities], table.sheet
            )


def _with_known(found: Table, pairs: fastml.Pairs) -> Table:
    """The user's own verdict on a pair stands."""
    import pandas as pd

    known = pd.DataFrame(pairs.indices, columns=SIDES).assign(probability=1.0 * pairs.similar)
    both = pd.concat([known, found]).drop_duplicates(list(SIDES))
    return both[both.probability > 0].sort_values(["left", "probability"], ascending=[True, False])


def _write(
    path: str | None, found: Table, tables: Sequence[Records], kept: Sequence[tuple[int, str]]
) -> None:
    def taken(side: int, cells: Sequence[Any]) -> list[Any]:
        return [cells[at] for at in found[SIDES[side]].tolist()]

    columns: dict[str, Any] = {SIDES[side]: taken(side, tables[side].ids) for side in (0, 1)}
    columns["probability"] = np.round(found.probability.to_numpy(), 4)
    for side, name in kept:
        columns[f"{SIDES[side]}_{name}"] = taken(side, tables[side].sheet.as_written(name).tolist())
    output.write_table(path, [columns])
    wrong = (1 - found.probability).sum()
    output.say("note", f"Matches: {len(found):,}, of which about {wrong:,.0f} may be wrong.")

"""The arguments, and turning failures into one line."""

import os
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from typing import Any, NoReturn

from fastml._cli import commands
from fastml._cli.data import DECIMAL_MARKS
from fastml._cli.methods import BASELINE, NAMES
from fastml._version import __version__


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # or a new option could break a script

    def error(self, message: str) -> NoReturn:
        _say("error", f"{message}. See `{self.prog} --help`.")
        self.exit(2)


def _say(kind: str, message: object) -> None:
    line = " ".join(str(message).split())
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    print(f"fastml: {kind}: {printable}", file=sys.stderr)


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _vote_size(text: str) -> int | str:
    return text if text == "auto" else _count(text)


def _method_name(text: str) -> str:
    return text.lower().replace("-", "").replace("_", "")


def _parser() -> ArgumentParser:
    parser = _Parser(prog="fastml", description="Learn a distance from a labelled table.")
    parser.add_argument("--version", action="version", version=f"fastml {__version__}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    compare, fit, predict, transform = subparsers = [
        choices.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        for command in (commands.compare, commands.fit, commands.predict, commands.transform)
    ]
    for name, subparser in choices.choices.items():
        subparser.set_defaults(run=getattr(commands, name))

    compare.add_argument("table", nargs="?", metavar="TABLE", help="a CSV file (default: digits)")
    fit.add_argument("table", metavar="TABLE", help="a CSV file with a header row")
    for sub in (compare, fit):
        add = sub.add_argument
        add("--target", required=sub is fit, metavar="COLUMN", help="the column of class labels")
        add(
            "--neighbors",
            type=_vote_size,
            default="auto",
            metavar="K",
            help="rows that vote (default: auto)",
        )
        add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    add = compare.add_argument
    add(
        "--methods", nargs="+", type=_method_name, choices=(BASELINE, *NAMES), metavar="NAME",
        default=["sbfiml", "lmnn", "fblmnn", "auto"],
        help=f"any of {', '.join(NAMES)} (default: sbfiml lmnn fblmnn auto)",
    )  # fmt: skip
    add("--folds", type=_count, default=5, metavar="N", help="cross-validation folds (default: 5)")
    add(
        "--repeats",
        type=_count,
        metavar="N",
        help="times to repeat them (default: 3, or 1 past 1000 rows)",
    )
    add("--json", action="store_true", help="print JSON, not a table")
    add("--plot", metavar="FILE", help="also draw the result, as .png, .svg or .pdf")
    add = fit.add_argument
    add("--output", required=True, metavar="MODEL", help="where to save the model")
    add(
        "--method", type=_method_name, choices=NAMES, default="auto", metavar="NAME",
        help=f"one of {', '.join(NAMES)} (default: auto)",
    )  # fmt: skip
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a learner's parameter; may be repeated",
    )
    for sub in (predict, transform):
        sub.add_argument("model", metavar="MODEL", help="a saved model")
        sub.add_argument("table", metavar="TABLE", help="a CSV file with the model's columns")
        sub.add_argument(
            "--output", metavar="FILE", help="where to write CSV (default: standard output)"
        )
    predict.add_argument(
        "--neighbors", type=_count, metavar="K", help="also list the K nearest training rows"
    )
    for sub in subparsers:
        add = sub.add_argument
        add(
            "--ignore",
            action="append",
            default=[],
            metavar="COLUMN",
            help="a column to leave out; may be repeated",
        )
        add(
            "--decimal",
            choices=DECIMAL_MARKS,
            help="the decimal mark, if the table does not show it",
        )
        add(
            "--encoding",
            metavar="NAME",
            help="the table's encoding, if not Unicode or Windows-1252",
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(record=True) as caught:
            options.run(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # a reader such as `head` has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        name = error.filename or "the output"
        _say("error", f"Cannot use {name}: {error.strerror or error}. Check the path and the disk.")
    except (ValueError, MemoryError, ImportError) as error:
        _say("error", str(error) or "There is not enough memory. Try fewer rows.")
    else:
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _say("warning", message)
        return 0
    return 1

"""The commands' arguments."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from typing import Any, NoReturn

from fastml._cli.output import say
from fastml._columns import ORDERS, TYPES
from fastml._registry import METHODS
from fastml._version import __version__

BASELINE = "euclidean"
CLASS_NAMES = {name.lower(): name for name in METHODS}
NAMES = ("auto", *CLASS_NAMES)
DECIMAL_MARKS = {"point": ".", "comma": ","}
DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
_TABLE = "a CSV, Excel, Parquet, ARFF or LIBSVM file, or - for standard input"


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # or a new option could break a script

    def error(self, message: str) -> NoReturn:
        say("error", f"{message}. See `{self.prog} --help`.")
        self.exit(2)


def parser() -> ArgumentParser:
    """The parser of every command. Its result's `command` names one."""
    top = _Parser(prog="fastml", description="Learn a distance from a labelled table.")
    top.add_argument("--version", action="version", version=f"fastml {__version__}")
    choices = top.add_subparsers(required=True, metavar="COMMAND")
    for name, declare, purpose in (
        ("compare", _compare, "Cross-validate methods against Euclidean k-NN."),
        ("fit", _fit, "Fit a classifier or a regressor to a table, and save it."),
        ("predict", _predict, "Write each row's class or value, and any nearest training rows."),
        ("transform", _applying, "Write each row's coordinates in the learned space."),
        ("add", _add, "Index more rows under a model's metric, without learning it again."),
        ("remove", _remove, "Erase some of a model's rows."),
        ("match", _match, "Find the same things in two tables, or the duplicates in one."),
    ):
        command = choices.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(command=name, target=[], group=None, categorical=[], id=None)
        declare(command)
        if name != "remove":
            _reading(command)
    return top


def _compare(command: ArgumentParser) -> None:
    add = command.add_argument
    add("table", nargs="?", metavar="TABLE", help=f"{_TABLE} (default: a demonstration)")
    _learning(command)
    add(
        "--methods", nargs="+", type=_method_name, choices=(BASELINE, *NAMES), metavar="NAME",
        help=f"any of {', '.join(NAMES)} (default: those of sbfiml, lmnn, fblmnn and auto that "
        "suit the table)",
    )  # fmt: skip
    add("--scoring", metavar="NAME", help="a scorer of scikit-learn's (default: accuracy, or r2)")
    add("--folds", type=_count, default=5, metavar="N", help="cross-validation folds (default: 5)")
    add("--repeats", type=_count, metavar="N", help="rounds of them (default: 3; 1 past 1000 rows)")
    add("--json", action="store_true", help="print JSON, not a table")
    add("--plot", metavar="FILE", help="also draw the result, as .png, .svg or .pdf")


def _fit(command: ArgumentParser) -> None:
    add = command.add_argument
    add("table", metavar="TABLE", help=_TABLE)
    add("--output", required=True, metavar="MODEL", help="where to save the model")
    _learning(command)
    add("--id", metavar="COLUMN", help="what names a row (default: its number, from 1)")
    add(
        "--method", type=_method_name, choices=NAMES, default="auto", metavar="NAME",
        help=f"one of {', '.join(NAMES)} (default: auto)",
    )  # fmt: skip
    add(
        "--explain", action="store_true",
        help="also store every row's values, which `predict --explain` needs",
    )  # fmt: skip
    _repeated(add, "--set", "NAME=VALUE", "a learner's parameter")


def _predict(command: ArgumentParser) -> None:
    add = command.add_argument
    _applying(command)
    add("--probabilities", action="store_true", help="also write each class's probability")
    add(
        "--interval", type=_chance, nargs="?", const=0.9, metavar="P",
        help="also write bounds that hold a real value with this chance (default: 0.9)",
    )  # fmt: skip
    add("--novelty", action="store_true", help="also write how unusual each row is, from 0 to 1")
    add("--neighbors", type=_count, metavar="K", help="also list the K nearest training rows")
    add(
        "--explain", action="store_true",
        help="also write each column's share of the distance to each of those (default: to one)",
    )  # fmt: skip


def _add(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a saved model")
    add("table", metavar="TABLE", help="the new rows, with the model's columns and the target")
    _repeated(add, "--target", "COLUMN", "a column of their targets (default: as in the fit)")
    add("--id", metavar="COLUMN", help="a column of their ids (default: as in the fit)")
    _numbering(add)
    add("--output", required=True, metavar="MODEL", help="where to save it; may be the same file")


def _remove(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a saved model")
    add("ids", nargs="+", metavar="ID", help="a row's id or number, as `predict --neighbors` gives")
    add("--output", required=True, metavar="MODEL", help="where to save it; may be the same file")


def _match(command: ArgumentParser) -> None:
    add = command.add_argument
    add("left", metavar="LEFT", help="a CSV, Excel or Parquet file, or - for standard input")
    add("right", nargs="?", metavar="RIGHT", help="another (default: find LEFT's duplicates)")
    source = command.add_mutually_exclusive_group(required=True).add_argument
    source("--pairs", metavar="FILE", help="known pairs: columns left, right and perhaps match")
    source("--model", metavar="MODEL", help="a saved matcher, in place of --pairs")
    add("--id", metavar="COLUMN", help="what names a row (default: its number, from 1)")
    add("--right-id", metavar="COLUMN", help="the same in RIGHT, if it has another name there")
    add(
        "--same", action="append", default=[], type=_two_names, metavar="COLUMN=COLUMN",
        help="a column of LEFT, and its other name in RIGHT; may be repeated",
    )  # fmt: skip
    _repeated(
        add, "--keep", "COLUMN", "a column to copy into the output, from each table that has it"
    )
    add("--output", metavar="FILE", help="a .csv or .xlsx file (default: CSV on standard output)")
    add("--save", metavar="MODEL", help="also save the matcher, for --model")
    cut = command.add_mutually_exclusive_group().add_argument
    cut(
        "--threshold", type=_share, metavar="P", help="the least probability (default: the best F1)"
    )
    cut("--precision", type=_share, metavar="P", help="or the share of the output to be right")
    cut("--recall", type=_share, metavar="P", help="or the share of the matches to be found")
    add("--entities", action="store_true", help="write each row's entity, in place of the pairs")
    add("--neighbors", type=int, metavar="K", help="list only each row's K nearest (default: all)")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")


def _learning(command: ArgumentParser) -> None:
    add = command.add_argument
    _repeated(add, "--target", "COLUMN", "a column to predict")
    add("--group", metavar="COLUMN", help="hold out together the rows that share its value")
    add("--regress", action="store_true", help="the target holds real values, not classes")
    _repeated(add, "--categorical", "COLUMN", "a column whose numbers are only codes")
    add("--neighbors", type=_vote_size, default="auto", metavar="K", help="rows that vote")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")


def _applying(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a saved model")
    add("table", metavar="TABLE", help="a table with the model's columns")
    add("--output", metavar="FILE", help="a .csv or .xlsx file (default: CSV on standard output)")
    _repeated(add, "--keep", "COLUMN", "a column to copy into the output")
    _numbering(add)


def _numbering(add: Callable[..., object]) -> None:
    add("--first-index", type=int, choices=(0, 1), help="a LIBSVM file's, if it does not show it")


def _reading(command: ArgumentParser) -> None:
    add = command.add_argument_group("reading the table").add_argument
    _repeated(add, "--ignore", "COLUMN", "a column to leave out")
    add(
        "--type", action="append", default=[], type=_column_type, metavar="COLUMN=TYPE",
        help=f"read a column as one of {', '.join(TYPES)}; may be repeated",
    )  # fmt: skip
    _repeated(add, "--missing", "TEXT", "one more way in which the table writes a missing value")
    add(
        "--header", action=BooleanOptionalAction,
        help="whether a row names the columns; without one they are 1, 2 and so on",
    )  # fmt: skip
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the first with the columns)")
    add("--delimiter", choices=DELIMITERS, help="what separates cells, if that is not found")
    add("--decimal", choices=DECIMAL_MARKS, help="the decimal mark, if the table does not show it")
    add("--date-order", choices=ORDERS, help="the order in dates, if the table does not show it")
    add("--encoding", metavar="NAME", help="the encoding, if not Unicode or Windows-1252")


def _repeated(add: Callable[..., object], option: str, value: str, meaning: str) -> None:
    add(option, action="append", default=[], metavar=value, help=f"{meaning}; may be repeated")


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _column_type(text: str) -> tuple[str, str]:
    name, equals, kind = text.rpartition("=")
    if not equals or kind not in TYPES:
        raise ArgumentTypeError(f"{text!r} is not COLUMN=TYPE, with one of {', '.join(TYPES)}")
    return name, kind


def _vote_size(text: str) -> int | str:
    return text if text == "auto" else _count(text)


def _method_name(text: str) -> str:
    return text.lower().replace("-", "").replace("_", "")


def _share(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number above 0 and at most 1")


def _chance(text: str) -> float:
    if (share := _share(text)) == 1:
        raise ArgumentTypeError(f"{text!r} is not a number below 1")
    return share


def _two_names(text: str) -> tuple[str, str]:
    left, _, right = text.partition("=")
    if not (left and right):
        raise ArgumentTypeError(f"{text!r} is not COLUMN=COLUMN")
    return left, right

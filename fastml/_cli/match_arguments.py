"""The arguments of `fastml match`."""

from argparse import ArgumentParser, ArgumentTypeError

PURPOSE = "Find the same things in two tables, or the duplicates in one."


def declare(command: ArgumentParser) -> None:
    """Add them to the command's parser."""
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
    add(
        "--keep", action="append", default=[], metavar="COLUMN",
        help="a column to copy into the output, from each table that has it; may be repeated",
    )  # fmt: skip
    add("--output", metavar="FILE", help="a .csv or .xlsx file (default: CSV on standard output)")
    add("--save", metavar="MODEL", help="also save the matcher, for --model")
    cut = command.add_mutually_exclusive_group().add_argument
    cut(
        "--threshold", type=_share, metavar="P", help="the least probability (default: the best F1)"
    )
    cut("--precision", type=_share, metavar="P", help="or the share of the output to be right")
    cut("--recall", type=_share, metavar="P", help="or the share of the matches to be found")
    add(
        "--neighbors",
        type=int,
        default=5,
        metavar="K",
        help="rows to consider for each (default: 5)",
    )
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")


def _share(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number above 0 and at most 1")


def _two_names(text: str) -> tuple[str, str]:
    left, _, right = text.partition("=")
    if not (left and right):
        raise ArgumentTypeError(f"{text!r} is not COLUMN=COLUMN")
    return left, right

"""Measure the tables of the manual's result pages, and write them into those pages.

A comment such as `<!-- bench: papers.table_1 -->` names the function that gives the table below it.
"""

import re
import traceback
from argparse import ArgumentParser
from pathlib import Path

from bench.measure import in_new_process, measured
from bench.report import ROOT

PAGES = [ROOT / "docs" / "benchmarks.md", *sorted(ROOT.glob("docs/results/*.md"))]
MARKED = re.compile(r"<!-- bench: (\S+) -->\n(?:\n(?:\|.*\n)+)?")


def with_table(page: str, name: str, table: str) -> str:
    """The page's text, with this table in place of the one under its name."""
    marked = f"<!-- bench: {name} -->\n\n{table}"
    return MARKED.sub(lambda found: marked if found[1] == name else found[0], page)


def main() -> None:
    pages = {name: page for page in PAGES for name in MARKED.findall(page.read_text("utf-8"))}
    parser = ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument(
        "--only", nargs="+", choices=pages, default=pages, metavar="NAME", help=", ".join(pages)
    )
    options, failed = parser.parse_args(), []
    for name in options.only:
        try:  # apart, so that no table runs beside the threads of another's libraries
            table = in_new_process(measured, name, options.datasets.resolve())
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"{name}\n{table}", flush=True)
        pages[name].write_text(with_table(pages[name].read_text("utf-8"), name, table), "utf-8")
    if failed:
        raise SystemExit(f"These failed, and are left as they were: {' '.join(failed)}")


if __name__ == "__main__":
    main()

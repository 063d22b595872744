"""Time the exact search, the default classifier, the threads and the fits of a mapped file."""

import warnings
from argparse import ArgumentParser
from importlib.metadata import version
from pathlib import Path

import fastml
from bench import accelerated, beside_faiss, fits, neighbors, threads

PARTS = {
    "tables": lambda given: neighbors.report_tables(given.datasets),
    "narrow": lambda given: neighbors.report_narrow(given.datasets),
    "wide": lambda given: neighbors.report_wide(given.datasets),
    "embeddings": lambda given: beside_faiss.report(given.datasets),
    "accelerated": lambda given: accelerated.report(given.datasets),
    "sparse": lambda given: neighbors.report_sparse(given.datasets),
    "one": lambda given: neighbors.report_one_query(given.datasets),
    "classifier": lambda given: fits.report_classifier(given.datasets),
    "threads": lambda given: threads.report(given.datasets),
    "mapped": lambda given: fits.report_mapped(),
}
LIBRARIES = ("numpy", "scipy", "scikit-learn", "faiss-cpu", "pykdtree", "xrfm")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    warnings.simplefilter("ignore")  # of fits that reach max_iter
    fastml.show_config()
    print(*(f"{name} {version(name)}" for name in LIBRARIES))
    for name in given.only:
        PARTS[name](given)


if __name__ == "__main__":
    main()

"""The benchmarks. docs/benchmarks.md lists their commands."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for its generated records

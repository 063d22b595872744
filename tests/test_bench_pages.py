import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent


def test_each_marked_table_has_a_function_and_figures():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))
    marks = re.findall(r"<!-- bench: (\w+)\.(\w+) -->\s*(.?)", pages)
    assert marks
    for module, function, following in marks:
        source = (ROOT / "bench" / f"{module}.py").read_text("utf-8")
        assert f"def {function}(folder: Path) -> Table:" in source
        assert following == "|"


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
def test_a_run_rewrites_its_tables_and_keeps_those_that_lack_data(tmp_path):
    shutil.copytree(ROOT / "bench", tmp_path / "bench", ignore=shutil.ignore_patterns("results"))
    old = "\n\n| Old |\n| --- |\n| 1 |\n\n"
    rest = f"Between.\n\n<!-- bench: pairs.faces -->{old}After.\n"
    (page := tmp_path / "docs" / "benchmarks.md").parent.mkdir()
    page.write_text(f"Before.\n\n<!-- bench: machine.table -->{old}{rest}")
    command = [sys.executable, "-m", "bench", "--datasets", "absent"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1 and run.stderr.endswith("as they were: pairs.faces\n")
    written = page.read_text()
    assert written.startswith("Before.\n") and written.endswith(f" |\n\n{rest}")
    assert f"numpy {np.__version__}" in written and written.count("Old") == 1

import csv
import io
from pathlib import Path

import pytest

from fastml._cli.main import main

FIRST, LAST = (
    ["Ada", "Bruno", "Chen", "Dara", "Emil", "Farah"],
    ["Okafor", "Lindqvist", "Tanaka", "Moreau", "Silva"],
)
NAMES = [f"{first} {last}" for first in FIRST for last in LAST]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Left row n is right row 26 - n, for n up to 25."""
    monkeypatch.chdir(tmp_path)
    left = [f"{n + 1:03},{name},{7919 * n % 1000} Mill Road,=1+{n}" for n, name in enumerate(NAMES)]
    right = [f"r{n + 1};{name.upper()};{7919 * n % 1000} mill rd" for n, name in enumerate(NAMES)]
    Path("a.csv").write_text("\n".join(["code,name,street,note", *left]))
    Path("b.csv").write_text("\n".join(["ref;Name;address", *right[24::-1]]))
    Path("rows.csv").write_text("left,right\n" + "".join(f"{n},{26 - n}\n" for n in range(1, 9)))
    Path("ids.csv").write_text("a,b,Match\n" + "".join(f"{n},r{n},yes\n" for n in range(1, 9)))


@pytest.fixture
def run(capsys):
    def run(line):
        status, (out, err) = main(["match", *line.split()]), capsys.readouterr()
        return err if status else list(csv.DictReader(io.StringIO(out)))

    return run


def ends(rows):
    return [(row["left"], row["right"]) for row in rows]


BOTH = "a.csv b.csv --same street=address"
BY_ID = f"{BOTH} --id code --right-id ref"


def test_by_row_number(run):
    assert ends(run(f"{BOTH} --pairs rows.csv")) == [(f"{n}", f"{26 - n}") for n in range(1, 26)]


def test_by_id_with_kept_columns_and_a_saved_model(run):
    rows = run(f"{BY_ID} --pairs ids.csv --keep street --keep note --save model")
    assert ends(rows) == [(f"{n:03}", f"r{n}") for n in range(1, 26)]
    assert list(rows[0].items())[2:] == [
        ("probability", "1.0"),
        ("left_street", "0 Mill Road"),
        ("right_address", "0 mill rd"),
        ("left_note", "'=1+0"),
    ]
    assert ends(run(f"{BY_ID} --model model")) == ends(rows)


def test_the_output_can_be_reviewed_and_read_back(run):
    run(f"{BY_ID} --pairs ids.csv --keep name --output found.csv")
    header, *rows = Path("found.csv").read_text().splitlines()
    verdicts = ["yes"] * 10 + ["no"] + [""] * 14
    lines = [f"{header},match", *map(",".join, zip(rows, verdicts, strict=True))]
    Path("found.csv").write_text("\n".join(lines))
    again = ends(run(f"{BY_ID} --pairs found.csv"))
    assert again == [(f"{n:03}", f"r{n}") for n in range(1, 26) if n != 11]


def test_duplicates(run):
    lines = Path("a.csv").read_text().splitlines()
    Path("twice.csv").write_text("\n".join(lines + [f"9{line.lower()}" for line in lines[1:11]]))
    Path("known.csv").write_text("left,right\n31,1\n2,32\n3,33\n")
    found = ends(run("twice.csv --pairs known.csv --ignore code"))
    assert found == [(f"{n}", f"{n + 30}") for n in range(1, 11)]


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ("left,right\n0,1\n", "", "row 2: '0' is not a row of a.csv"),
        ("left,right\n1,r99\n", "--id code --right-id ref", "'r99' is not in the column 'ref'"),
        ("1,25\n2,24\n", "", "header row"),
        ("left,right,verdict\n1,2,no\n", "", "none named 'match'"),
        ("left,right,match\n1,25,maybe\n", "", "row 2: 'maybe' does not say"),
        ("left,right,match\n1,25,no\n", "", "must include a match"),
        ("left,right\n1,25\n", "--id code", "b.csv: The table has no column 'code'"),
        ("left,right\n1,25\n", "--keep nmae", "Did you mean 'name'"),
        ("left,right\n1,25\n", "--type name=date", "a.csv: Column 'name', row 2"),
        ("left,right\n1,25\n", "--output b.csv", "overwrite an input"),
        ("left,right\n1,25\n", "--output x --save x", "one file"),
    ],
)
def test_bad_input_is_named(run, pairs, options, message):
    Path("pairs.csv").write_text(pairs)
    assert message in run(f"{BOTH} --pairs pairs.csv {options}")


def test_a_repeated_id_is_refused(run):
    Path("a.csv").write_text("code,name\n1,Ada\n1,Bruno\n")
    assert "Row 3 repeats the id '1' of row 2" in run("a.csv --id code --pairs rows.csv")


def test_entities_of_two_tables(run):
    rows = run(f"{BY_ID} --pairs ids.csv --entities")
    entity = {row["id"]: row["entity"] for row in rows}
    assert len(rows) == 55 and len({*entity.values()}) == 30
    assert all(entity[f"{n:03}"] == entity[f"r{n}"] for n in range(1, 26))


def test_one_column_against_two(run):
    names = [",".join(name.split()) for name in NAMES[24::-1]]
    Path("b.csv").write_text("\n".join(["first,last", *names]))
    rows = run("a.csv b.csv --same name=first --same name=last --pairs rows.csv")
    assert ends(rows) == [(f"{n}", f"{26 - n}") for n in range(1, 26)]

import csv
import json
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import StringIO
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from openpyxl.utils.escape import unescape
from sklearn.datasets import dump_svmlight_file

import fastml
from fastml._cli import commands
from fastml._cli.arguments import NAMES, parser
from fastml._cli.main import main
from fastml._model.storage.files import locked


@pytest.fixture
def table(iris, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(iris[0], columns=list("abcd")).assign(
        kind=np.array(["=1+1", "007", "-1"])[iris[1]]
    )
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.fixture
def run(capsys, table):
    def run(command):
        try:
            status = main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def rows(text):
    return list(csv.reader(text.splitlines()))


def test_compare_takes_every_method(run):
    names = [name for name in NAMES if name != "mlkr"]  # which is for regression
    status, out, err = run(
        "compare t.csv --target kind --folds 2 --repeats 1 --json --plot c.png "
        f"--methods {' '.join(names)}"
    )
    methods = json.loads(out)["methods"]
    assert (status, err) == (0, "")
    assert [method["name"] for method in methods] == ["euclidean", *names]
    assert min(method["score"] for method in methods) > 0.88
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


def test_sbfiml_beats_euclidean_on_the_bundled_data():
    command = [sys.executable, "-m", "fastml", "compare", "--neighbors", "1", "--methods", "sbfiml"]
    lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    accuracy = {line[0]: float(line[1].rstrip("%")) for line in lines[3:5]}
    assert accuracy["sbfiml"] > accuracy["euclidean"]


def test_predict_matches_columns_by_name_and_keeps_labels_as_text(run, table):
    assert run("fit t.csv --target kind --output m --neighbors 1")[0] == 0
    table[["d", "kind", "a", "c", "b"]].assign(kind="", note="text").to_csv(
        "new.csv", sep=";", index=False
    )
    status, out, err = run("predict m new.csv --neighbors 2")
    header, *found = rows(out)
    assert (status, err, header[:4]) == (
        0,
        "",
        ["prediction", "neighbor_1", "label_1", "distance_1"],
    )
    assert (
        [row[0] for row in found]
        == [row[2] for row in found]
        == list(table.kind.replace("=1+1", "'=1+1"))
    )
    assert [int(row[1]) for row in found] == list(range(1, 151))


def test_transform_is_the_librarys(run, table):
    run("fit t.csv --target kind --output m --method LMNN --set n_components=2 --set init=pca")
    assert run("transform m t.csv --output z.csv") == (0, "", "")
    expected = fastml.LMNN(n_components=2, init="pca").fit_transform(
        table[list("abcd")], table.kind
    )
    assert_allclose(pd.read_csv("z.csv"), expected, atol=1e-9)


def test_a_learner_saved_from_python(run, iris):
    fastml.NCA(2).fit(*iris).save("m")
    assert "--ignore" in run("transform m t.csv")[2]
    assert len(rows(run("transform m t.csv --ignore kind")[1])) == 151
    assert "fastml transform" in run("predict m t.csv")[2]
    np.savetxt("bare.csv", iris[0], delimiter=",")
    assert "header row" in run("transform m bare.csv")[2]


def test_progress_shows_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "fits" in run("compare t.csv --target kind --methods lmnn")[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "COMMAND"),
        ("compare t.csv", "--target"),
        ("compare --target kind", "need a TABLE"),
        ("compare t.csv --target knid", "'a', 'b', 'c', 'd', 'kind'"),
        ("compare t.csv --target kind --methods svm", "lmnn"),
        ("compare t.csv --target kind --methods mlkr", "does not learn from classes"),
        ("compare t.csv --target kind --methods glml --scoring map_at_r", "no space to search"),
        ("compare t.csv --target kind --scoring best", "'best'"),
        ("compare t.csv --target kind --folds 51", "--folds"),
        ("compare t.csv --target kind --plot c.txt", ".png"),
        ("compare missing.csv --target kind", "missing.csv"),
        ("fit t.csv --target kind --output t.csv", "overwrite an input"),
        ("fit t.csv --target kind --output nowhere/m", "folder that exists"),
        ("fit t.csv --target kind --output m --set margin=1", "--method"),
        ("fit t.csv --target kind --output m --method lmnn --set k=1", "n_neighbors"),
        ("fit t.csv --target kind --output m --method sbfiml --set margin=-1", "margin must be"),
        ("fit t.csv --target kind --output m --encoding klingon", "klingon"),
        ("predict t.csv t.csv", "not a fastml model"),
    ],
)
def test_an_error_is_one_line(run, command, message):
    status, out, err = run(command)
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


@pytest.fixture
def mixed(table, rng):
    """A table whose class is in a text column, and whose value is in a column with NaN."""
    size = rng.normal(size=150).round(2)
    frame = pd.DataFrame(
        {
            "ref": [f"{at:03}" if at else "=A1" for at in range(150)],
            "noise": rng.normal(size=150).round(2),
            "size": np.where(np.arange(150) % 30, size, np.nan),
            "colour": rng.choice(["red", "Green"], 150),
            "price": (100 + 30 * size).round(),
        }
    )
    frame["ripe"] = np.where(frame.colour == "red", "yes", "no")
    frame.to_csv("mixed.csv", index=False)
    return frame


RIPENESS = "mixed.csv --target ripe --ignore ref --ignore price"
PRICE = "mixed.csv --target price --regress --ignore ref --ignore ripe"


def test_fit_says_what_it_read_and_what_matters(run, mixed):
    status, out, err = run(f"fit {RIPENESS} --output m")
    assert (status, err) == (0, "")
    assert out.startswith("mixed.csv: 150 rows, 3 features, 5 missing values, 2 classes\n")
    assert str(fastml.load("m").summary()) in out
    assert out.split("matter most:\n")[1].splitlines()[0].endswith("%  colour")


def test_other_methods_name_every_column_at_fault(run, mixed):
    for command in f"fit {RIPENESS} --output m --method nca", f"compare {RIPENESS} --methods nca":
        assert "'size' has a missing value in row 2; 'colour' is text. The auto" in run(command)[2]
    assert (
        "These do: auto" in run(f"compare {PRICE} --ignore size --ignore colour --methods nca")[2]
    )


def test_probabilities_and_kept_columns(run, mixed):
    run(f"fit {RIPENESS} --output m")
    expected = fastml.load("m").predict_proba(mixed[["noise", "size", "colour"]])
    mixed.assign(colour=mixed.colour.str.upper()).to_csv("new.csv", index=False)
    status, out, err = run("predict m new.csv --probabilities --keep ref --keep size")
    header, *found = rows(out)
    assert (status, err) == (0, "")
    assert header == ["ref", "size", "prediction", "probability_no", "probability_yes"]
    assert [row[:2] for row in found[:2]] == [["'=A1", ""], ["001", str(mixed["size"][1])]]
    assert_allclose(np.array(found)[:, 3:].astype(float), expected, atol=1e-6)

    run("predict m new.csv --probabilities --keep ref --output out.xlsx")
    cells = list(openpyxl.load_workbook("out.xlsx").active)
    assert [(row[0].value, row[0].data_type) for row in cells[1:3]] == [("=A1", "s"), ("001", "s")]
    assert_allclose([row[3].value for row in cells[1:]], expected[:, 1], atol=1e-6)

    Path("one.csv").write_text("noise,size,colour\n0,,blue\n")
    status, out, err = run("predict m one.csv")
    assert (status, len(rows(out))) == (0, 2)
    assert "row 2: 'blue' is not a category" in err


def test_regression(run, mixed):
    result = json.loads(run(f"compare {PRICE} --folds 2 --repeats 1 --json")[1])
    assert [method["name"] for method in result["methods"]] == ["euclidean", "auto"]
    assert result["guess"]["name"] == "mean"
    assert -0.2 < result["guess"]["score"] <= 0 < 0.8 < min(result["methods"][1]["scores"])
    assert run(f"fit {PRICE} --ignore size --ignore colour --output m --method mlkr")[0] == 0
    run(f"fit {PRICE} --output m")
    found = pd.read_csv(StringIO(run("predict m mixed.csv --neighbors 1")[1]))
    assert np.median(abs(found.prediction - mixed.price)) < 5
    assert list(found.label_1) == list(mixed.price[found.neighbor_1 - 1])
    assert "--probabilities" in run("predict m mixed.csv --probabilities")[2]


def test_a_search_score_is_the_librarys(run, table):
    found = json.loads(
        run("compare t.csv --target kind --methods nca --scoring map_at_r --json")[1]
    )
    learner, X = fastml.NCA(random_state=0), table[list("abcd")]
    expected = fastml.compare([learner], X, table.kind, cv=5, n_repeats=3, scoring="map_at_r")
    assert_allclose(found["methods"][1]["scores"], expected.scores[0])


def test_the_positive_class(run, table):
    table.assign(kind=["+1"] * 100 + ["-1"] * 50).to_csv("two.csv", index=False)
    out = run("compare two.csv --target kind --methods euclidean --scoring f1 --repeats 1")[1]
    assert "majority scores 0.8." in out  # a precision of 2 / 3 and a recall of 1
    assert out.endswith("is '+1'.\n")


def test_groups_keep_copies_of_a_row_out_of_its_test(run, rng):
    frame = pd.DataFrame(rng.normal(size=(60, 3))).add_prefix("x")
    frame = frame.assign(kind=list("aab") * 20, patient=range(60))
    pd.concat([frame] * 4).to_csv("visits.csv", index=False)
    command = "compare visits.csv --target kind --methods euclidean --neighbors 1 --repeats 1"
    assert "majority scores 66.67%" in run(f"{command} --ignore patient")[1]
    leaky, grouped = (
        json.loads(run(f"{command} --json --scoring balanced_accuracy {option} patient")[1])
        for option in ("--ignore", "--group")
    )
    assert (grouped["features"], grouped["guess"]["score"]) == (3, 0.5)
    assert (
        np.mean(grouped["methods"][0]["scores"])
        < 0.7
        < 0.95
        < np.mean(leaky["methods"][0]["scores"])
    )


def test_add_indexes_a_new_class(run, table):
    table[:100].to_csv("old.csv", index=False)
    table[100:].to_excel("new.xlsx", index=False)
    run("fit old.csv --target kind --output m --method lmnn --neighbors 1")
    before = run("transform m t.csv")
    assert run("add m new.xlsx --target kind --output m") == (
        0,
        "Saved m: 50 rows more, 150 in all. New classes: '-1'.\n",
        "",
    )
    assert rows(run("predict m t.csv --neighbors 1")[1])[-1][:3] == ["-1", "150", "-1"]
    assert run("transform m t.csv") == before


def test_two_adds_to_one_file_keep_each_others_rows(run, table, monkeypatch):
    run("fit t.csv --target kind --output m --method rca")
    load, both_have_read = fastml.load, threading.Barrier(2)

    def load_and_linger(path):
        model = load(path)
        with suppress(threading.BrokenBarrierError):
            both_have_read.wait(0.5)  # in vain, if the other waits for its turn
        return model

    monkeypatch.setattr(fastml, "load", load_and_linger)
    options = parser().parse_args(["add", "m", "t.csv", "--output", "m"])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(commands.add, [options] * 2))
    assert load("m").n_samples_fit_ == 450


def test_add_does_not_write_over_what_another_is_writing(run, table):
    run("fit t.csv --target kind --output m --method rca")
    with locked("both"):
        status, _, said = run("add m t.csv --output both")
    assert status and "Another command" in said and not Path("both").exists()


def test_add_to_a_model_whose_classes_are_numbers(run, iris):
    fastml.MetricKNNClassifier(fastml.LMNN(), 1).fit(*iris).save("m")
    Path("new.csv").write_text("a,b,c,d,y\n9,9,9,9,7\n1,1,1,1,2\n")
    assert run("add m new.csv --target y --output m")[0] == 0
    assert list(fastml.load("m").classes_) == [0, 1, 2, 7]
    assert "not of the same kind" in run("add m t.csv --target kind --output m")[2]


def test_new_rows_with_no_header_or_with_columns_left_out(run, table):
    table[["kind", *"abcd"]].to_csv("bare.csv", header=False, index=False)
    table[list("abcd")].to_csv("unlabelled.csv", header=False, index=False)
    run("fit bare.csv --no-header --target 1 --output m --method lmnn")
    expected = run("predict m bare.csv --no-header")
    assert len(rows(expected[1])) == 151
    assert run("predict m unlabelled.csv --no-header") == expected
    assert "--no-header" in run("predict m unlabelled.csv")[2]

    Path("train").write_text("1 1:1\n1 1:1.1\n2 5:1\n2 5:1.1\n")
    Path("test").write_text("0 5:0.9 9:4\n")
    run("fit train --output m --method nca --neighbors 1")
    assert run("predict m test") == (0, "prediction\n2\n", "")


def test_fit_holds_out_groups(run, rng):
    traits = rng.normal(size=(40, 3))
    frame = pd.DataFrame(traits.repeat(5, axis=0) + 0.3 * rng.normal(size=(200, 3))).add_prefix("x")
    frame.assign(kind=rng.choice(["a", "b"], 40).repeat(5), who=np.arange(200) // 5).to_csv(
        "v.csv", index=False
    )
    assert "2 classes, in 40 groups" in run("fit v.csv --target kind --group who --output m")[1]
    assert len(rows(run("predict m v.csv")[1])) == 201


@pytest.mark.parametrize("are_flags", [False, True])
def test_several_targets(run, table, are_flags):
    y = table[["c", "d"]] > [4, 1.6] if are_flags else table[["c", "d"]]
    typed = y.replace({True: "yes", False: "no"}) if are_flags else y
    table[["a", "b"]].join(typed).to_csv("two.csv", index=False)
    assert "2 targets" in run("fit two.csv --target c --target d --output m")[1]
    found = pd.read_csv(StringIO(run("predict m two.csv --neighbors 1")[1]))
    kind = fastml.MetricKNNClassifier if are_flags else fastml.MetricKNNRegressor
    expected = kind(random_state=0).fit(table[["a", "b"]], y).predict(table[["a", "b"]])
    assert_allclose(found[["prediction_c", "prediction_d"]], expected)
    assert_allclose(found.label_1_d, y.d[found.neighbor_1 - 1])
    assert "150 rows more" in run("add m two.csv --output m")[1]
    assert run("compare two.csv --target c --target d --folds 2 --repeats 1")[0] == 0


def test_skipped_rows_keep_their_numbers_and_missing_values_their_mark(run, table):
    table.assign(
        kind=table.kind.mask(table.index % 10 == 1), a=table.a.mask(table.index == 4, -9)
    ).to_csv("some.csv", index=False)
    assert (
        "Skipped 15 rows with no target: rows 3, 13"
        in run("fit some.csv --target kind --missing=-9 --output m")[1]
    )
    found = pd.read_csv(StringIO(run("predict m some.csv --neighbors 1")[1]))[:100]
    kept = found[found.index % 10 != 1]
    assert list(kept.neighbor_1) == list(kept.index + 1)
    assert kept.distance_1.max() < 1e-5


@pytest.mark.parametrize("method", ["auto", "lmnn"])
def test_a_row_of_missing_values_has_its_line_in_the_output(run, table, method):
    run(f"fit t.csv --target kind --output m --method {method}")
    Path("new.csv").write_text("a,b,c,d\n5,3,1,0.2\n,,,\n\n6,3,6,2\n")
    found = [row[0] for row in rows(run("predict m new.csv")[1])]
    assert (len(found), found[-1], found[2] != "") == (4, "-1", method == "auto")


def test_typed_columns_need_no_advice_again_at_prediction(run, rng):
    days, shares = rng.integers(12, size=(2, 80))
    frame = pd.DataFrame(
        {
            "id": range(80),
            "day": [f"{d + 1}/3/2024" for d in days],
            "share": [f"{s}%" for s in shares],
        }
    )
    frame.assign(y=(days + shares) / 2).to_csv("d.csv", index=False)
    assert run("fit d.csv --target y --date-order dmy --output m")[0] == 0
    assert run("compare d.csv --target y --date-order dmy --folds 2 --repeats 1")[0] == 0
    Path("new.csv").write_text("share,day\n4%,5/3/2024\n150%,5/3/2024\n")
    found = pd.read_csv(StringIO(run("predict m new.csv")[1])).prediction
    assert abs(found[0] - 4) < 0.3 and found[1] > 5


def test_signs_and_odd_characters_are_written_as_they_are(run, table):
    notes = ["a\uffffb", "\x01", "_x000D_"] * 50
    table.assign(kind=np.where(table.c > 3, "+", "-"), note=notes).to_csv("s.csv", index=False)
    run("fit s.csv --target kind --ignore note --output m")
    assert {row[0] for row in rows(run("predict m s.csv")[1])[1:]} == {"+", "-"}
    assert run("predict m s.csv --keep note --output out.xlsx")[0] == 0
    found = [row[0].value for row in openpyxl.load_workbook("out.xlsx").active][1:3]
    assert list(map(unescape, found)) == notes[:2]


def test_libsvm_whose_first_or_last_feature_is_all_zeros(run, iris):
    for X, from_zero in (
        (np.pad(iris[0], [(0, 0), (1, 0)]), True),
        (np.pad(iris[0], [(0, 0), (0, 1)]), False),
    ):
        model = fastml.MetricKNNClassifier(fastml.NCA(), 3).fit(X, iris[1])
        model.save("m")
        dump_svmlight_file(X, iris[1], "rows", zero_based=from_zero)
        assert [int(row[0]) for row in rows(run("predict m rows")[1])[1:]] == list(model.predict(X))
    model.learner_.save("m")
    assert "--first-index" in run("transform m rows")[2]
    assert_allclose(
        pd.read_csv(StringIO(run("transform m rows --first-index 1")[1])),
        model.learner_.transform(X),
    )


def test_added_labels_take_the_models_spelling(run, table):
    table.assign(kind=np.where(table.c > 3, "Large", "Small")).to_csv("s.csv", index=False)
    run("fit s.csv --target kind --output m --method lmnn")
    Path("new.csv").write_text("a,b,c,d,kind\n5,3,1,1,small\n5,3,1,1,NA\n9,9,9,9,Huge\n")
    assert run("add m new.csv --output m")[1].endswith("152 in all. New classes: 'Huge'.\n")


def test_without_the_cli_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert "cli extra" in run("compare t.csv --target kind")[2]


@pytest.mark.parametrize("method", ["auto", "lmnn"])
def test_explain_gives_pythons_shares_for_fitted_and_added_rows(method, run, table):
    if method == "auto":
        table["zone"] = ["north", "south", None] * 50
        table.to_csv("t.csv", index=False)
    table[::2].to_csv("first.csv", index=False)
    table[1::2].to_csv("more.csv", index=False)
    assert run(f"fit first.csv --target kind --method {method} --output m")[0] == 0
    assert "rows" not in fastml.load("m").table_
    assert "`fastml fit --explain`" in run("predict m t.csv --explain")[2]
    assert run(f"fit first.csv --target kind --method {method} --explain --output m")[0] == 0
    assert run("add m more.csv --output m")[0] == 0
    status, out, _ = run("predict m t.csv --neighbors 2 --explain")
    found, model, X = pd.read_csv(StringIO(out)), fastml.load("m"), table.drop(columns="kind")
    known = pd.concat([X[::2], X[1::2]]).iloc[found["neighbor_2"] - 1]
    assert status == 0
    assert (found["neighbor_2"] > 75).any()
    assert not found.filter(like="share_1_").to_numpy().any()  # each row finds itself
    assert_allclose(found[[f"share_2_{name}" for name in X]], model.explain(X, known), atol=1e-4)
    assert "share_1_a" in run("predict m t.csv --explain")[1]
    model.add(X[:1], ["007"]).save("m")
    status, _, err = run("predict m t.csv --explain")
    assert (status, "does not hold the cells" in err) == (1, True)


def weighted_arff(name, rows):
    header = "@relation r\n@attribute x numeric\n@attribute y {a,b}\n@data\n"
    Path(name).write_text(header + "".join(f"{x},{y},{{{weight}}}\n" for x, y, weight in rows))


@pytest.mark.parametrize(("weight", "label"), [(0.1, "a"), (10, "b")])
def test_add_uses_the_rows_weights(weight, label, run):
    weighted_arff("first", [(x + 0.5, "ab"[x > 9], 1) for x in range(20)])
    weighted_arff("more", [(2.6, "b", weight)])
    run("fit first --method lmnn --neighbors 3 --output m")
    assert run("add m more --output m")[::2] == (0, "")
    assert fastml.load("m").predict(pd.DataFrame({"x": [2.56]})) == [label]


def test_compare_uses_the_rows_weights(run, rng):
    weighted_arff("w", [(rng.random(), *(("b", 9), ("a", 1), ("a", 1))[i % 3]) for i in range(60)])
    status, out, err = run("compare w --methods euclidean --repeats 1 --json")
    assert (status, err) == (0, "")
    assert json.loads(out)["guess"]["score"] == pytest.approx(9 / 11)
    status, _, err = run("compare w --scoring map_at_r")
    assert (status, "have weights" in err) == (1, True)


def test_ids_name_rows_that_can_be_replaced_and_removed(run, table):
    table.insert(0, "tag", [f"{at:03}" for at in range(150)])
    table.to_csv("t.csv", index=False)
    table[5:7].assign(tag=["005", "new"], a=99.0).to_csv("new.csv", index=False)
    assert run("fit t.csv --target kind --id tag --explain --output m")[0] == 0
    assert "tag" not in fastml.load("m").feature_names_in_
    assert "Replaced 1 row" in run("add m new.csv --output m")[1]
    assert "has no row '7'" in run("remove m 000 7 --output m")[2]
    assert "2 rows fewer, 149 in all" in run("remove m 000 007 --output m")[1]
    header, *found = rows(run("predict m new.csv --explain")[1])
    assert [row[header.index("neighbor_1")] for row in found] == ["005", "new"]
    assert not any(float(cell) for row in found for cell in row[header.index("share_1_a") :])
    cells = fastml.load("m").table_["rows"]
    assert not any(
        np.isclose(cells, table.loc[at, "a":"d"].tolist()).all(1).any() for at in (0, 5, 7)
    )
    table.assign(tag="same").to_csv("t.csv", index=False)
    assert "same id in rows 2 and 3" in run("add m t.csv --output m")[2]


def test_rows_keep_their_numbers_when_others_are_removed(run, table):
    table.assign(kind=table["kind"].mask(table.index == 1)).to_csv("gap.csv", index=False)
    run("fit gap.csv --target kind --method lmnn --output m")
    assert run("remove m 1 4 --output m")[0] == 0
    table[:1].to_csv("one.csv", index=False)
    run("add m one.csv --output m")
    header, *found = rows(run("predict m t.csv --neighbors 1")[1])
    numbers = [row[header.index("neighbor_1")] for row in found]
    assert (numbers[0], numbers[2], numbers[4:]) == ("151", "3", [str(n) for n in range(5, 151)])


def test_intervals_and_novelty_are_pythons(run, table):
    run("fit t.csv --target a --output m")
    header, *found = rows(run("predict m t.csv --novelty --interval 0.8")[1])
    model, X = fastml.load("m"), table.drop(columns="a")
    assert header == ["prediction", "lower", "upper", "novelty"]
    expected = np.column_stack([model.predict_interval(X, 0.8), model.novelty(X)])
    np.testing.assert_allclose(np.array(found, float)[:, 1:], expected, atol=1e-6)
    run("fit t.csv --target kind --output m")
    assert "no --interval" in run("predict m t.csv --interval")[2]

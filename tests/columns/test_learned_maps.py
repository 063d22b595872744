"""Text, dates and many levels in the metric."""

import pickle
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit

import fastml
from fastml import AutoMetric, MetricKNNClassifier, MetricKNNRegressor
from fastml._columns import projection
from fastml._columns.fitting import Supervision, fit_reader
from fastml._columns.inference import Declared
from fastml._columns.near_duplicates import near_duplicate_groups
from fastml._columns.ridge import cross_fit
from fastml._columns.tfidf import Vocabulary
from fastml._columns.tokens import text_tokens

WORDS = np.array(
    ["".join(w) for w in np.random.default_rng(0).choice(list("abcdefghij"), (400, 6))]
)


def sentences(rng, topics):
    """Five idle words, and two of the ten that belong to each row's topic."""
    own = 10 * topics[:, None] + rng.integers(10, size=(len(topics), 2))
    return [" ".join(WORDS[row]) for row in np.c_[rng.integers(100, 400, (len(topics), 5)), own]]


@pytest.fixture(scope="module")
def reviews():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=450)
    days = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(900, size=450), "D")
    X = pd.DataFrame(
        {
            "n": range(450),
            "text": sentences(rng, y),
            "day": days.astype(str),
            "x": rng.normal(size=450),
        }
    )
    return X, y, MetricKNNClassifier().fit(X[:300], y[:300])


def test_sentences_count_as_their_one_column(reviews):
    X, y, model = reviews
    assert model.score(X[300:], y[300:]) > 0.93
    assert model.column_types_ == {"n": "ignore", "text": "text", "day": "date", "x": "number"}
    assert model.feature_importances_[0] == 0 and model.feature_importances_[1] > 0.7
    assert ["Left out", "'n': a row number or an id"] in model.summary().lines
    tensors = model.learner_.metric_tensor(X[:2])
    assert tensors.shape == (2, 4, 4) and not tensors[:, :2].any()


def test_a_training_row_finds_itself(reviews):
    X, _, model = reviews
    distances, rows = model.kneighbors(X[:300], 1)
    assert_array_equal(rows.ravel(), range(300))
    assert distances.max() < 1e-4


@pytest.mark.parametrize("kind", ["levels", "text"])
def test_so_does_a_near_copy_and_the_shares_are_of_that_distance(kind, rng):
    codes, x = rng.integers(120, size=500), rng.normal(size=500)
    X = pd.DataFrame({"x": x, "c": WORDS[codes] if kind == "levels" else sentences(rng, codes % 9)})
    model = MetricKNNRegressor().fit(X, x + codes % 9 + rng.normal(size=500))
    assert model.learner_._reader_.has_learned_columns
    copies = X.assign(x=x + 1e-6)
    distances, rows = model.kneighbors(copies, 1)
    assert_array_equal(rows.ravel(), range(500))
    assert distances.max() < 1e-4
    assert_allclose(model.predict(copies), model.predict(X), atol=1e-3)
    assert_allclose(model.explain(copies, X)[:, 0], distances.ravel() > 0)


@pytest.mark.parametrize("n_neighbors", ["auto", 5])
def test_a_row_that_is_left_out_is_not_placed_by_its_own_target(n_neighbors, rng):
    codes = rng.integers(700, size=3000)
    X, y = (
        pd.DataFrame({"zip": codes + 10_000}),
        rng.normal(size=700)[codes] + rng.normal(size=3000),
    )
    model = MetricKNNRegressor(n_neighbors=n_neighbors).fit(X[:1500], y[:1500])
    left_out = np.mean((model.predict(None) - y[:1500]) ** 2)
    assert left_out > 0.9 * np.mean((model.predict(X[1500:]) - y[1500:]) ** 2)


def test_a_rows_result_does_not_depend_on_the_others(reviews):
    X, _, model = reviews
    alone = np.vstack([model.learner_.transform(X[at : at + 1]) for at in range(298, 303)])
    assert_allclose(alone, model.learner_.transform(X)[298:303], atol=1e-5)


def test_the_order_of_the_rows_changes_nothing(reviews):
    X, y, model = reviews
    again = MetricKNNClassifier().fit(X[299::-1], y[299::-1])
    assert_allclose(again.predict_proba(X[300:]), model.predict_proba(X[300:]), atol=1e-4)


def test_text_is_saved_without_pickle_and_read_without_pandas(reviews, tmp_path):
    X, _, model = reviews
    model.save(tmp_path / "m")
    for again in fastml.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    code = (
        "import sys, fastml;"
        f"print(*fastml.load(sys.argv[1]).predict({X[300:320].to_numpy().tolist()}))"
    )
    (tmp_path / "pandas.py").write_text("raise ImportError")
    command = [sys.executable, "-W", "ignore", "-c", code, "m"]
    found = subprocess.check_output(command, cwd=tmp_path)
    assert list(map(int, found.split())) == list(model.predict(X[300:320]))


def test_onnx_refuses_text_by_name_and_passes_over_an_id(reviews, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, _, model = reviews
    with pytest.raises(ValueError, match="Column 'text' is read as 'text'"):
        model.learner_.to_onnx(tmp_path / "m")
    rows = X[["n", "x"]].to_numpy(np.float32)
    metric = AutoMetric().fit(rows, X.x > 0)
    metric.to_onnx(tmp_path / "m")
    (found,) = onnxruntime.InferenceSession(tmp_path / "m").run(None, {"X": rows})
    assert_allclose(found, metric.transform(rows), atol=1e-2)


def test_a_dask_frame_is_matched_by_name(reviews):
    X, _, model = reviews
    assert_array_equal(model.predict_proba(dd.from_pandas(X, 2)), model.predict_proba(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(dd.from_pandas(X[X.columns[::-1]], 2))


def test_column_types_reach_the_learner(reviews):
    X, y, _ = reviews
    types = {"n": "number", 1: "ignore", "day": "level"}
    model = MetricKNNRegressor(column_types=types).fit(X[:60], y[:60])
    assert list(model.column_types_.values()) == ["number", "ignore", "level", "number"]
    for wrong, message in [
        (MetricKNNClassifier(column_types={"m": "text"}), "lists 'm'"),
        (MetricKNNClassifier(column_types={"n": "word"}), "column_types must be"),
        (MetricKNNClassifier(column_types={"text": "date"}), "'text', row 0.*is not a date"),
        (MetricKNNClassifier(fastml.LMNN(), column_types=types), "needs an AutoMetric"),
    ]:
        with pytest.raises(ValueError, match=message):
            wrong.fit(X[:60], y[:60])


def test_the_weekday_and_the_hour_count(rng):
    moments = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(9000, size=700), "h")
    y = np.where(moments.day_of_week < 5, np.cos(moments.hour / 4), -1) + 0.1 * rng.normal(size=700)
    X = pd.DataFrame({"when": moments.strftime("%d/%m/%Y %H:%M")})
    assert MetricKNNRegressor().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.9


def test_many_rare_categories_keep_their_effects(rng):
    codes = rng.integers(400, size=2400)
    X, y = pd.DataFrame({"zip": codes + 10_000}), (rng.random(400) < 0.5)[codes]
    assert MetricKNNClassifier().fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.97


def test_many_categories_keep_their_own_slopes(rng):
    """No category moves the target's mean, so only one-hot columns can tell its slope."""
    codes, x = rng.integers(80, size=3000), rng.normal(size=3000)
    X = pd.DataFrame({"shop": WORDS[codes], "x": x})
    y = rng.normal(size=80)[codes] * x + 0.3 * rng.normal(size=3000)
    assert MetricKNNRegressor().fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.8


def test_a_date_that_tells_nothing_adds_no_calendar_parts(rng):
    x = rng.normal(size=300)
    X = pd.DataFrame({"x": x, "day": pd.to_datetime(rng.uniform(1.5e9, 1.6e9, 300), unit="s")})
    supervision = Supervision((x + rng.normal(size=300))[:, None], np.ones(300))
    assert fit_reader(X, Declared(), supervision).matrix.shape == (300, 2)


def test_rows_of_a_category_do_not_give_their_own_classes_away(rng):
    codes = rng.integers(120, size=4000)
    y = (rng.normal(size=(120, 10))[codes] + rng.gumbel(size=(4000, 10))).argmax(axis=1)
    X = pd.DataFrame({"shop": WORDS[codes]})
    model = MetricKNNClassifier().fit(X[:1200], y[:1200])
    claims = model.learner_.validation_scores_["chosen"], np.mean(model.predict(None) == y[:1200])
    assert max(claims) < model.score(X[1200:], y[1200:]) + 0.04


@pytest.mark.parametrize("kind", ["copies", "subjects", "groups", "cv"])
def test_no_score_comes_from_text_that_the_fit_has_seen(kind, rng):
    """Each text occurs three times running, with a class that it does not tell."""
    texts = np.repeat(sentences(rng, np.zeros(150, int)), 3)
    X, y = pd.DataFrame({"text": texts}), rng.integers(2, size=150).repeat(3)
    if kind != "copies":
        X["x"] = rng.normal(size=450)
    metric = AutoMetric(cv=TimeSeriesSplit(4) if kind == "cv" else "auto")
    metric.fit(X, y, groups=np.arange(450) // 3 if kind == "groups" else None)
    assert metric.validation_scores_["chosen"] < 0.65


def test_a_subject_that_its_text_names_stays_easy(rng):
    subjects = np.r_[np.arange(150).repeat(3), :150]
    X = pd.DataFrame({"text": np.array(sentences(rng, np.zeros(150, int)))[subjects]})
    X, y = X.assign(x=rng.normal(size=600)), rng.integers(2, size=150)[subjects]
    assert MetricKNNClassifier().fit(X[:450], y[:450]).score(X[450:], y[450:]) > 0.9


def edited(rng, originals, n_edits=1):
    """Rows of word numbers as texts, each with some words replaced."""
    rows = originals.copy()
    for _ in range(n_edits):
        rows[np.arange(len(rows)), rng.integers(rows.shape[1], size=len(rows))] = rng.integers(
            400, size=len(rows)
        )
    return pd.DataFrame({"text": [" ".join(WORDS[row]) for row in rows]})


@pytest.mark.parametrize("wrong_share", [0, 0.1])
def test_near_copies_are_held_out_together_and_stay_easy(wrong_share):
    rng = np.random.default_rng(0)
    originals, y = rng.integers(400, size=(400, 15)), rng.integers(2, size=200)
    known, new = originals[:200], originals[200:]
    noisy = y.repeat(4) ^ (rng.random(800) < wrong_share)
    model = MetricKNNClassifier().fit(edited(rng, known.repeat(4, axis=0)), noisy)
    assert model.learner_.validation_scores_["chosen"] < 0.62
    assert model.predict_proba(edited(rng, new)).max(axis=1).mean() < 0.7
    assert model.score(edited(rng, known), y) > 0.9


@pytest.mark.parametrize(("n_copies", "n_words", "n_edits"), [(4, 15, 3), (30, 8, 1)])
def test_near_duplicates_are_found_whole_and_apart_under_a_common_heading(
    n_copies, n_words, n_edits
):
    rng = np.random.default_rng(0)
    truth = np.arange(60).repeat(n_copies)
    texts = edited(rng, rng.integers(400, size=(60, n_words))[truth], n_edits).text
    texts = "thank you for writing to us , we will answer within two days : " + texts
    found = near_duplicate_groups(texts.to_numpy(object), np.ones(len(truth)), len(truth))
    assert_array_equal(truth[found], truth)
    assert np.mean(found == n_copies * truth) > 0.95


def test_a_chain_of_similar_texts_is_no_group():
    texts = np.array([" ".join(WORDS[at : at + 12]) for at in range(0, 388, 2)], object)
    assert np.bincount(near_duplicate_groups(texts, np.ones(len(texts)), 10**4)).max() < 10


def test_near_copies_that_are_their_class_keep_their_score():
    rng = np.random.default_rng(0)
    y = np.arange(20).repeat(8)
    metric = AutoMetric().fit(edited(rng, rng.integers(400, size=(20, 15))[y]), y)
    assert metric.validation_scores_["chosen"] > 0.95


@pytest.mark.parametrize("budget", [2**24, 4000])
def test_a_held_out_rows_features_ignore_the_targets_that_its_split_hides(budget, rng, monkeypatch):
    monkeypatch.setattr(projection, "_MOST_ENTRIES", budget)
    topics = rng.integers(2, size=400)
    X, rows = pd.DataFrame({"text": sentences(rng, topics)}), np.arange(400)
    y = np.where(rows < 300, topics, 1 - topics)[:, None] * 1.0  # the last rows say the opposite
    y[300:] *= 3
    supervision = Supervision(y, np.ones(400), splits=[(rows[:300], rows[300:])])
    found = fit_reader(X, Declared({0: "text"}), supervision)
    outputs = found.matrix[:, -found.reader.block(0).n_learned :]
    in_fit, held = (
        np.corrcoef(outputs[part].T, topics[part])[-1, :-1] for part in (rows < 300, rows >= 300)
    )
    telling = abs(in_fit).argmax()
    assert in_fit[telling] * held[telling] > 0.4
    assert_array_equal(found.as_read, found.reader.read(X))


def test_the_ridge_is_scikit_learns(rng, monkeypatch):
    monkeypatch.setattr("fastml._columns.ridge._PENALTIES", [1.0])
    monkeypatch.setattr("fastml._columns.ridge._TOLERANCE", 1e-5)
    monkeypatch.setattr("fastml._columns.ridge._MOST_STEPS", 100)
    tokens, cells = text_tokens(sentences(rng, np.arange(40) % 4)), np.arange(60) % 40
    features = Vocabulary.of(tokens, np.bincount(cells), 10**4).features(tokens)
    X = sparse.csr_array(features.direct + features.words @ features.ngrams).toarray()[cells]
    y, folds = rng.normal(size=(60, 2)), np.arange(60) % 3
    weights = rng.random((60, 1)) * (folds[:, None] != range(4))
    found = cross_fit(features, cells, y, weights, folds).predictions[cells]
    for model in range(4):
        expected = Ridge(1.0, fit_intercept=False).fit(X, y, weights[:, model]).predict(X)
        assert_allclose(found[:, model], expected, atol=1e-3)


def test_text_serves_pairs(rng):
    first = sentences(rng, rng.integers(10, size=100))
    X = pd.DataFrame({"name": [*first, *(text.upper()[3:] for text in first)]})
    metric = AutoMetric().fit(X, fastml.Pairs(np.c_[:60, 100:160], np.ones(60, bool)))
    nearest = metric.pairwise_distances(X[60:100], X[160:]).argmin(axis=1)
    assert np.mean(nearest == range(40)) > 0.8


def test_a_stored_model_reads_its_input_as_it_did():
    path = next(Path(__file__).parents[1].glob("released/6c539ed/*mixed*.fastml"))
    learner = getattr(model := fastml.load(path), "learner_", model)
    at, levels = next((at, each) for at, each in enumerate(learner.categories_) if each is not None)
    rows = np.zeros((2, learner.n_features_in_), object)
    rows[:, at] = levels[-1], levels[-1].swapcase() + " "
    table = pd.DataFrame(rows, columns=learner.feature_names_in_)
    assert list(learner._check_rows(table)[:, at]) == [len(levels) - 1, -1]


@pytest.mark.parametrize("n_neighbors", ["auto", 10])
@pytest.mark.parametrize("kind", ["levels", "repeated texts"])
def test_a_vote_does_not_count_the_targets_in_a_learned_column_twice(kind, n_neighbors, rng):
    codes = rng.integers(250, size=(2500, 1 if kind == "levels" else 8))
    X = pd.DataFrame({"c": [" ".join(WORDS[row]) for row in codes]})
    y = rng.normal(size=250)[codes].sum(axis=1) / codes.shape[1] ** 0.5 > rng.normal(size=2500)
    rows = np.r_[:1000, : 0 if kind == "levels" else 200]
    model = MetricKNNClassifier(n_neighbors=n_neighbors, random_state=0).fit(X.iloc[rows], y[rows])
    sureness = model.predict_proba(X[1000:]).max(axis=1).mean()
    assert sureness == pytest.approx(model.score(X[1000:], y[1000:]), abs=0.06)


def test_a_known_subject_gets_its_own_answer(rng):
    texts = np.array([" ".join(WORDS[row]) for row in rng.integers(400, size=(300, 10))])
    x, y = rng.normal(size=(2, 300))

    def visits(rows):
        return pd.DataFrame({"note": texts[rows], "x": x[rows] + 0.3 * rng.normal(size=len(rows))})

    rows = np.arange(300).repeat(3)
    model = MetricKNNRegressor(random_state=0).fit(visits(rows), (x + y)[rows])
    assert model.score(visits(np.arange(300)), x + y) > 0.97

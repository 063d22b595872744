import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastml
from fastml import plot


@pytest.fixture(autouse=True)
def no_window():
    matplotlib.use("Agg")
    yield
    pyplot.close("all")


def test_ellipses_lie_at_the_learned_distance(iris):
    X, y = iris[0][:, :2], iris[1]
    model = fastml.LMNN().fit(X, y)
    patches = plot.equidistance(model, X, y, points=X[:3], radius=0.2).patches
    circle = np.column_stack([np.cos(np.arange(7)), np.sin(np.arange(7))])
    for centre, ellipse in zip(X[:3], patches, strict=True):
        assert_allclose(
            model.pairwise_distances([centre], ellipse.get_patch_transform().transform(circle)), 0.2
        )
    assert len(plot.equidistance(fastml.GLML().fit(X, y), X).patches) == 25
    with pytest.raises(ValueError, match="two features"):
        plot.equidistance(model, iris[0])


def test_embedding_shows_every_row_and_labels_as_typed(iris):
    X, y = iris[0], np.array(["$\\oops$", "_hidden", "plain"])[iris[1]]
    raw, learned = plot.embedding(fastml.SBFIML().fit(X, y), X, y)
    raw.figure.canvas.draw()
    assert [text.get_text() for text in raw.get_legend().get_texts()] == sorted(set(y))
    assert sum(len(dots.get_offsets()) for dots in learned.collections) == 150


def test_convergence(iris):
    model = fastml.NCA().fit(*iris)
    assert_allclose(plot.convergence(model).lines[0].get_ydata(), model.objective_history_)
    model.objective_history_ = model.objective_history_[:1]
    assert "starting point" in plot.convergence(model).texts[0].get_text()
    with pytest.raises(TypeError, match="no objective_history_"):
        plot.convergence(fastml.GLML().fit(*iris))


def test_a_classifier_shows_its_learner(iris):
    X, y = iris[0][:, :2], iris[1]
    model = fastml.MetricKNNClassifier(fastml.LMNN()).fit(X, y)
    assert plot.embedding(model, X)[1].get_title() == "LMNN"
    assert plot.equidistance(model, X).patches
    assert plot.convergence(model).lines


def test_importances_are_named_bars_with_the_largest_on_top(rng):
    X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", r"$\cost$", "c"])
    model = fastml.MetricKNNClassifier().fit(X, X.iloc[:, 1] > 0)
    ax = plot.importances(model, top=2)
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[-1].get_text() == r"$\cost$"
    assert [bar.get_width() for bar in ax.patches] == sorted(model.feature_importances_)[1:]
    with pytest.raises(TypeError, match="GLML has no importances"):
        plot.importances(fastml.GLML().fit(X, X["a"] > 0))


def test_ellipses_show_on_columns_of_unlike_units(iris):
    X, y = pd.DataFrame(iris[0][:, :2] * [1, 1e5], columns=["age", "$income$"]), iris[1]
    model = fastml.LMNN().fit(X, y)
    ax = plot.equidistance(model, X, y, points=X[:1], radius=0.2)
    circle = np.column_stack([np.cos(np.arange(40)), np.sin(np.arange(40))])
    outline = pd.DataFrame(ax.patches[0].get_patch_transform().transform(circle), columns=X.columns)
    assert_allclose(model.pairwise_distances(X[:1], outline), 0.2, rtol=1e-6)
    ax = plot.equidistance(model, X, y)
    ax.figure.canvas.draw()
    assert ax.get_ylabel() == "$income$"
    assert min(min(patch.get_window_extent().size) for patch in ax.patches) > 5  # pixels


@pytest.mark.parametrize("digits", [0, 3])
def test_real_values_get_a_colour_bar(digits, rng):
    X = rng.normal(size=(100, 2))
    y = (5 * X[:, 0]).round(digits)
    model = fastml.MetricKNNRegressor().fit(X, y)
    for ax in (plot.embedding(model, X, y)[1], plot.equidistance(model, X, y)):
        (dots,) = ax.collections
        assert dots.colorbar is not None
        assert_allclose(dots.get_array(), y)
    with pytest.raises(TypeError, match=r"AutoMetric has no objective.*summary"):
        plot.convergence(model)


def test_an_explanation_names_the_cells_of_one_pair_and_stacks_several(rng):
    X = pd.DataFrame({"size": [np.nan, *rng.random(39)], "_colour": ["$red$", "blue"] * 20})
    model = fastml.MetricKNNClassifier().fit(X, X["_colour"])
    ax = plot.explanation(model, X[:1], X[1:2])
    ax.figure.canvas.draw()
    assert {text.get_text() for text in ax.get_yticklabels()} == {
        "_colour: $red$ → blue",
        f"size: (missing) → {X['size'][1]:.6g}",
    }
    assert_allclose(
        [bar.get_width() for bar in ax.patches], np.sort(model.explain(X[:1], X[1:2])[0])
    )
    ax = plot.explanation(model, X[:3], X[3:6], top=1)
    assert ax.get_legend().get_texts()[-1].get_text() == "the others"
    assert_allclose([bar.get_x() + bar.get_width() for bar in ax.patches[3:]], 1)
    assert plot.explanation(model, X[:1], X[:1]).texts[0].get_text() == "The distance is 0"


def test_a_table_with_text_and_gaps_can_be_seen(rng):
    X = pd.DataFrame({"size": [np.nan, *rng.random(39)], "colour": ["red", "blue"] * 20})
    raw, _ = plot.embedding(fastml.MetricKNNClassifier().fit(X, X["colour"]), X)
    assert np.isfinite(raw.collections[0].get_offsets()).all()
    assert len(raw.collections[0].get_offsets()) == 40


def test_booleans_and_nullable_numbers_have_ellipses(iris):
    X = pd.DataFrame({"length": iris[0][:, 0], "is_wide": iris[0][:, 1] > 3}).convert_dtypes()
    assert len(plot.equidistance(fastml.LMNN().fit(X, iris[1]), X).patches) == 25


def test_a_pipeline_that_encodes_has_a_raw_view(iris):
    X = pd.DataFrame({"x": iris[0][:, 0], "kind": np.where(iris[0][:, 1] > 3, "wide", "narrow")})
    X.loc[3, "x"] = np.nan
    encoder = make_column_transformer((SimpleImputer(), ["x"]), (OneHotEncoder(), ["kind"]))
    model = fastml.MetricKNNClassifier(make_pipeline(encoder, fastml.LMNN())).fit(X, iris[1])
    raw = plot.embedding(model, X)[0].collections[0].get_offsets()
    assert raw.shape == (150, 2) and np.isfinite(raw).all()


def test_a_label_keeps_its_digits_and_its_own_clock(rng):
    days = pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + pd.to_timedelta(np.arange(99) % 9, "D")
    X = pd.DataFrame({"price": 1_234_560.25 + np.arange(99) % 4, "day": days})
    model = fastml.MetricKNNRegressor().fit(X, X.price + days.day)
    labels = {
        label.get_text() for label in plot.explanation(model, X[:1], X[2:3]).get_yticklabels()
    }
    assert labels == {"price: 1234560.25 → 1234562.25", "day: 2024-03-01 → 2024-03-03"}


def test_a_pipeline_s_rows_are_drawn_though_fastml_would_doubt_a_column(rng):
    X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    X["day"] = rng.choice(["01/02/2020", "03/04/2020"], 60)
    encoder = make_column_transformer((OneHotEncoder(), ["day"]), remainder="passthrough")
    model = fastml.MetricKNNClassifier(encoder, 3).fit(X, X.a > 0)
    for ax in plot.embedding(model, X, X.a > 0):
        assert sum(len(dots.get_offsets()) for dots in ax.collections) == 60

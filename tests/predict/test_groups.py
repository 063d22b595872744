"""Rows that are not independent: those of one subject, or of one time."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_validate

from fastml import LMNN, AutoMetric, MetricKNNClassifier, MetricKNNRegressor, Pairs, compare


def visits(rng, n_subjects, n_visits):
    """Rows, labels and subjects. No rule gets over 0.78 of new subjects right."""
    traits, subject = (
        rng.normal(size=(n_subjects, 9)),
        np.arange(n_subjects * n_visits) % n_subjects,
    )
    y = traits[:, 0] - traits[:, 1] > 0.7 * rng.logistic(size=n_subjects)
    return rng.normal(traits[subject], 0.25), y[subject], subject


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize(("n_subjects", "n_visits"), [(150, 5), (110, 15)])
def test_new_subjects_get_the_score_that_was_reported(is_told, n_subjects, n_visits, rng):
    (X, y, subject), (new, truth, _) = visits(rng, n_subjects, n_visits), visits(rng, 1500, 1)
    model = MetricKNNClassifier().fit(X, y, groups=subject if is_told else None)
    assert model.score(new, truth) > 0.68
    assert log_loss(truth, model.predict_proba(new)) < np.log(2)
    assert model.learner_.validation_scores_["chosen"] < 0.83


def test_known_subjects_stay_easy_without_groups(rng):
    X, y, _ = visits(rng, 120, 7)
    assert MetricKNNClassifier().fit(X[:720], y[:720]).score(X[720:], y[720:]) > 0.9


def test_a_named_learners_vote_is_set_for_new_groups(rng):
    (X, y, subject), (new, truth, _) = visits(rng, 100, 6), visits(rng, 1000, 1)
    blind, told = (MetricKNNClassifier(LMNN()).fit(X, y, groups=each) for each in (None, subject))
    assert (
        log_loss(truth, told.predict_proba(new)) < 0.7 < log_loss(truth, blind.predict_proba(new))
    )


def test_a_few_large_groups(rng):
    X, site = rng.normal(size=(1800, 3)), np.arange(1800) % 3
    model = MetricKNNRegressor().fit(X, X[:, 0] ** 2, groups=site)
    assert model.score(X / 2, X[:, 0] ** 2 / 4) > 0.95


def test_under_a_time_order_the_future_is_not_scored_as_known(rng):
    X, walk = np.c_[np.arange(400) + rng.random(400), rng.normal(size=400)], rng.normal(size=400)
    shuffled, ordered = (
        MetricKNNRegressor(cv=cv).fit(X, walk.cumsum()).learner_.validation_scores_["chosen"]
        for cv in ("auto", TimeSeriesSplit(3))
    )
    assert shuffled > 0.85 > 0.6 > ordered


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0), "generator"], ids=str)
def test_any_form_of_cv(cv, iris):
    cv = KFold(3, shuffle=True, random_state=0).split(iris[0]) if cv == "generator" else cv
    assert 0.9 < MetricKNNClassifier(cv=cv).fit(*iris).learner_.validation_scores_["chosen"] < 1


def test_compare_and_metadata_routing_pass_the_groups_on(rng):
    X, y, subject = visits(rng, 40, 3)

    def n_groups(model, X, y):
        return float(dict(model.summary().lines)["Target"].split()[-2])

    found = compare(
        [MetricKNNClassifier()], X, y, cv=2, n_repeats=1, scoring=n_groups, groups=subject
    )
    assert found.scores.tolist() == [[20, 20]]
    with config_context(enable_metadata_routing=True):
        model, given = MetricKNNClassifier().set_fit_request(groups=True), {"groups": subject}
        routed = cross_validate(model, X, y, cv=GroupKFold(2), scoring=n_groups, params=given)
    assert routed["test_score"].tolist() == [20, 20]


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        ("auto", [1, 2], "groups has 2 rows"),
        ("auto", np.zeros(150), "only one group"),
        ("auto", [np.nan, *range(149)], "missing values"),
        (KFold(3), np.arange(150) % 5, "both sides"),
        ([], None, "at least one split"),
        ("five", None, "cv must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_bad_groups_or_splits_are_refused(cv, groups, message, iris):
    with pytest.raises(ValueError, match=message):
        MetricKNNClassifier(cv=cv).fit(*iris, groups=groups)


def test_pairs_take_no_groups(iris):
    with pytest.raises(ValueError, match="Pairs take no groups"):
        AutoMetric().fit(iris[0], Pairs([[0, 1], [2, 60]], [1, 0]), groups=iris[1])

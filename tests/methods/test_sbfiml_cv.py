import numpy as np
import pandas as pd
import pytest
from catalogue import one_nn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_score

from fastml import SBFIML, SBFIMLCV


def test_rings_need_a_similarity_that_sees_the_radius():
    X, y = make_circles(150, noise=0.05, factor=0.5, random_state=0)
    model = SBFIMLCV(["angular", ("gaussian", 0.25)], [0.01], random_state=0).fit(X, y)
    assert model.best_params_ == {"similarity": "gaussian", "bandwidth": 0.25, "margin": 0.01}
    assert model.best_score_ > 0.97


def test_pruning_halves_the_papers_grid_and_the_winner_is_a_longer_plain_fit(iris):
    model = SBFIMLCV(early_stopping=False, random_state=0).fit(*iris)
    assert_array_equal(np.bincount(model.cv_results_["n_folds"]), [0, 14, 7, 3, 4])
    plain = SBFIML(**model.best_params_, pull_weight=1.0, early_stopping=False, random_state=0)
    assert model.objective_ < plain.fit(*iris).objective_
    assert_array_equal(model.components_, plain.set_params(tol=1e-4).fit(*iris).components_)


def test_a_refit_that_meets_tol_has_converged_though_max_iter_ends_it(iris):
    plain = SBFIML("gaussian", margin=0.01, pull_weight=1.0, early_stopping=False, random_state=0)
    needed = plain.fit(*iris).n_iter_
    model = SBFIMLCV(["gaussian"], [0.01], max_iter=needed + 3, random_state=0)
    model.set_params(early_stopping=False).fit(*iris)
    assert (model.converged_, model.n_iter_) == (True, needed + 3)


def test_unpruned_scores_are_cross_validated_accuracies(wine):
    X, y, folds = wine[0][:, :4], wine[1], StratifiedKFold(4, shuffle=True, random_state=0)
    model = SBFIMLCV(["gaussian", "angular"], [0.1, 0.01], cv=folds, prune=False, random_state=0)
    results = model.fit(X, y).cv_results_
    papers = {"early_stopping": False, "pull_weight": 1.0, "random_state": 0}
    expected = [
        cross_val_score(one_nn(SBFIML(**setting, **papers)), X, y, cv=folds).mean()
        for setting in results["params"]
    ]
    assert_array_equal(results["n_folds"], 4)
    assert_allclose(results["mean_test_score"], expected, atol=0.04)
    assert model.best_score_ == results["mean_test_score"].max()


def test_margins_alone_on_precomputed_similarities(wine):
    model = one_nn(SBFIMLCV(["precomputed"], [0.1, 0.01], random_state=0))
    assert cross_val_score(model, rbf_kernel(wine[0]), wine[1], cv=3).mean() > 0.93


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"similarities": ["precomputed", "gaussian"]}, "stand alone"),
        ({"similarities": [("entropy", 2)]}, "perplexity"),
        ({"margins": []}, "margins"),
        ({"cv": []}, "at least one split"),
    ],
)
def test_mistakes_are_named(settings, message, iris):
    with pytest.raises(ValueError, match=message):
        SBFIMLCV(**settings).fit(*iris)


def test_a_warm_refit_takes_the_new_column_names(iris):
    first, second = (pd.DataFrame(iris[0], columns=list(names)) for names in ("abcd", "wxyz"))
    model = SBFIMLCV(["gaussian"], [0.1], warm_start=True).fit(first, iris[1]).fit(second, iris[1])
    assert len(model.transform(second)) == 150


def test_groups_stay_whole(wine, rng):
    X, y = np.repeat(wine[0][:, 2:5], 2, axis=0), np.repeat(wine[1], 2)
    X, groups = X + rng.normal(scale=0.02, size=X.shape), np.arange(len(y)) // 2
    model = SBFIMLCV(["angular"], [0.01], random_state=0)
    leaky = model.fit(X, y).best_score_
    for cv in (4, GroupKFold(4)):
        assert model.set_params(cv=cv).fit(X, y, groups=groups).best_score_ < leaky - 0.1

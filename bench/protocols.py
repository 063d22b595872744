"""The classifiers of the papers' experiments. Every setting is chosen inside the training rows."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fastml

INNER = StratifiedKFold(4, shuffle=True, random_state=0)
GAUSSIANS = [("gaussian", bandwidth) for bandwidth in (0.5, 1.0, 2.0)]
ENTROPIES = [("entropy", perplexity) for perplexity in (0.8, 0.9, 0.95)]
KERNELS = ["linear", *(("polynomial", degree) for degree in (2, 3, 4)), "angular", *GAUSSIANS]


class Chi2CV(fastml.SBFIMLCV):
    """SBFIMLCV's search, over Chi2LMNN."""

    _learner, _distance = fastml.Chi2LMNN, "chi2"


class SBMMLCV(fastml.SBFIMLCV):
    """SBFIMLCV's search, over SBMML."""

    _learner, _distance = fastml.SBMML, "sqeuclidean"


class KMLCV(SBMMLCV):
    """SBFIMLCV's search, over KML."""

    _learner = fastml.KML


def angular_kernel(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return 1 - np.arccos(np.clip(1 - np.nan_to_num(cdist(X, Y, "cosine"), nan=1), -1, 1)) / np.pi


def searched(model: Any, grid: Any) -> GridSearchCV:
    return GridSearchCV(model, grid, cv=INNER, refit=False)


class TunedSVM(ClassifierMixin, BaseEstimator):
    """An SVM on standardized rows: the SBFIML paper's grid of kernels, or a wide RBF grid."""

    def __init__(self, grid: str = "paper") -> None:
        self.grid = grid

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        d = X.shape[1]  # tau is 2 d after standardizing
        if self.grid == "rbf":
            search = searched(
                SVC(), {"C": [0.1, 1, 10, 100], "gamma": np.array([0.1, 0.3, 1, 3]) / d}
            )
        else:
            kernels = [
                {"kernel": ["linear", angular_kernel]},
                {"kernel": ["poly"], "degree": [2, 3, 4], "gamma": [1 / d], "coef0": [1]},
                {"kernel": ["rbf"], "gamma": [1 / (2 * d * width) for width in (0.5, 1, 2)]},
            ]
            grids = [kernel | {"C": [0.01, 0.1, 1, 10, 100]} for kernel in kernels]
            named = [
                {f"estimator__{key}": values for key, values in grid.items()} for grid in grids
            ]
            search = searched(OneVsRestClassifier(SVC(max_iter=200_000)), named)
        # The search sees at most 3000 rows; the winner is fitted to them all.
        scaler, some = StandardScaler().fit(X), np.random.default_rng(0).permutation(len(y))[:3000]
        best = search.fit(scaler.transform(X[some]), y[some]).best_params_
        self.model_ = make_pipeline(scaler, search.estimator.set_params(**best)).fit(X, y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict(X)


def knn(learner: Any, k: int = 1) -> fastml.MetricKNNClassifier:
    return fastml.MetricKNNClassifier(learner, k, weights="uniform", random_state=0)


# The papers standardize every set, and keep whatever their objective gives.
PAPERS = {"standardize": True, "early_stopping": False}


def anchor_methods(**sizes: float) -> dict[str, Any]:
    """SBFIML, SBMML and chi2-LMNN. A margin only scales SBMML's map, so it has just one."""
    return {
        "SBFIML": knn(fastml.SBFIMLCV(**sizes, **PAPERS)),
        "SBMML": knn(SBMMLCV([*KERNELS, *ENTROPIES], [1.0], **sizes, **PAPERS)),
        "Chi2LMNN": knn(Chi2CV(margins=[1e-8, 1e-6, 1e-4, 1e-2], **sizes, **PAPERS)),
    }


TABLE_1 = anchor_methods(n_components=0.1) | {
    "SBFIML": knn(fastml.SBFIMLCV(n_components=0.1, prune=False, **PAPERS)),  # all 112 fits
    "LMNN": knn(fastml.LMNN(**PAPERS)),
    "GLML": knn(fastml.GLML(ridge=1.0, standardize=True)),
    "PLML": knn(fastml.PLML(**PAPERS)),
    "KML": knn(KMLCV(KERNELS, [1.0], n_components=0.1, **PAPERS)),
    "SVM": TunedSVM(),
}
TABLE_2 = anchor_methods(n_anchors=0.2, n_components=0.05)


def defaults(learners: Iterable[str]) -> dict[str, Any]:
    plain = make_pipeline(StandardScaler(), KNeighborsClassifier(1))
    return {"Euclidean": plain} | {name: knn(getattr(fastml, name)()) for name in learners}


def fb_lmnn_methods(standardize: bool) -> dict[str, Any]:
    settings = PAPERS | {"standardize": standardize}
    return {
        "k-NN": knn(StandardScaler(with_std=standardize), 5),
        "LMNN": knn(fastml.LMNN(5, **settings), 5),
        "LMNN, 5 passes": knn(fastml.LMNN(5, n_passes=5, **settings), 5),
        "FB-LMNN": knn(fastml.FBLMNN(5, **settings), 5),
        "RBF SVM": TunedSVM("rbf"),
    }

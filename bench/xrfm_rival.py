"""xRFM (Beaglehole and others, 2025) with its defaults, as a scikit-learn estimator."""

import contextlib
import io
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from xrfm import xRFM


class XRFMClassifier(ClassifierMixin, BaseEstimator):
    """It needs rows to validate on, and gets a fifth of them."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        held, kept = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
        self.model_ = xRFM(device="cpu", random_state=0)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            self.model_.fit(X[kept], codes[kept], X[held], codes[held])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.model_.predict(X)]

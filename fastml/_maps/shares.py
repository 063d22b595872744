"""x -> the square roots of a kernel model's class probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fastml._data.products import embed
from fastml._data.scaling import dense
from fastml._maps.map import Map, empty_points, empty_tensors
from fastml._maps.similarity import Gaussian
from fastml._maps.stored import expect, expect_part
from fastml._runtime.memory import pieces
from fastml._typing import Array, Rows


def root_shares(logits: Array) -> Array:
    """sqrt(softmax(logits)). The least is kept large enough for its square to be normal."""
    return np.sqrt(softmax(logits, axis=1) + 1e-20)


@dataclass(eq=False)
class ShareMap(Map, tag="shares", fields=("similarity", "coefficients")):
    """The logits are s(x) @ coefficients. Distances between the roots rank as Fisher's does."""

    similarity: Gaussian
    coefficients: Array

    @property
    def n_outputs(self) -> int:
        return self.coefficients.shape[1]

    def transform(self, X: Rows) -> Array:
        points, coefficients = empty_points(X, self.n_outputs), self.coefficients
        coefficients = np.ascontiguousarray(coefficients, X.dtype)
        for piece in pieces(len(points), len(coefficients)):
            points[piece] = root_shares(embed(self.similarity.values(X[piece]), coefficients))
        return points

    def tensors(self, X: Rows) -> Array:
        """A quarter of the covariance, under the probabilities, of the logits' gradients."""
        tensors = empty_tensors(X)
        for piece in pieces(len(tensors), len(self.similarity) * X.shape[1]):
            rows = dense(X[piece]).astype(np.float64)
            S, slopes = self.similarity.slopes(rows, self.similarity.values(rows))
            roots, J = root_shares(S @ self.coefficients)[:, :, None], self.coefficients.T @ slopes
            J = roots / 2 * (J - (roots**2 * J).sum(axis=1, keepdims=True))
            tensors[piece] = J.transpose(0, 2, 1) @ J
        return tensors

    def check(self, n_inputs: int) -> None:
        expect_part("similarity", self.similarity, Gaussian, n_inputs)
        expect("coefficients", self.coefficients, len(self.similarity), None)

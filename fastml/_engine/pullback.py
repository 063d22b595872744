"""Local metrics: the similarity map's Jacobian, and what it pulls back (equation 5)."""

import numpy as np

from fastml._engine.scaling import dense
from fastml._engine.similarity import DOT, GAUSSIAN, GIVEN, SimilarityMap
from fastml._memory import pieces, require_memory
from fastml._typing import Array, Rows


def empty_tensors(X: Rows) -> Array:
    """Room for a (d, d) tensor at each row."""
    (n, d), dtype = X.shape, X.dtype
    require_memory(
        (n * dtype.itemsize + 24.0) * d * d,
        f"A {d:,} x {d:,} tensor at each of {n:,} rows",
        "Pass fewer rows at a time.",
    )
    return np.empty((n, d, d), dtype)


def pullback(mapping: SimilarityMap, L: Array | None, X: Rows) -> Array:
    """J' G J at each row, for J the Jacobian of x -> L f(x) and no L meaning the identity.

    G is the Fisher metric diag(1 / q) if the map gives distributions q, and else Euclidean.
    """
    out = empty_tensors(X)
    for piece in pieces(len(out), len(mapping.rates) * X.shape[1]):
        rows = dense(X[piece]).astype(np.float64)
        features = mapping(rows, piece.start)
        J = _jacobians(mapping, rows, features)
        if L is not None:
            features, J = features @ L.T, L @ J
        if mapping.normalized:  # an empty bin stays empty nearby, and adds nothing
            J /= np.sqrt(np.where(features > 0, features, np.inf))[:, :, None]
        out[piece] = J.transpose(0, 2, 1) @ J
    return out


def _jacobians(mapping: SimilarityMap, X: Array, features: Array) -> Array:
    """The derivatives of the features by the user's columns: shape (n, n_anchors, d)."""
    if mapping.scaler is None:
        assert mapping.kind in GIVEN
        S = X[:, mapping.anchors]
        J = np.zeros((*S.shape, X.shape[1]))
        J[:, np.arange(S.shape[1]), mapping.anchors] = 1
    else:
        S, J = _similarity_slopes(mapping, mapping.scaler(X), features)
        if mapping.scaler.mixing is not None:
            J = J @ mapping.scaler.mixing.T
        J *= mapping.scaler.factors
    if mapping.normalized:  # the quotient rule
        J -= features[:, :, None] * J.sum(axis=1, keepdims=True)
        J /= S.sum(axis=1)[:, None, None]
    return J


def _similarity_slopes(mapping: SimilarityMap, X: Array, features: Array) -> tuple[Array, Array]:
    """The similarities of scaled rows, up to a factor for each row, and their gradients."""
    Z = dense(mapping.anchors).astype(np.float64)
    if mapping.kind in GAUSSIAN:
        return features, 2 * (features * mapping.rates)[:, :, None] * (Z - X[:, None])
    if mapping.kind in DOT:
        degree = 1 if mapping.kind == "linear" else mapping.degree
        slopes = degree * (1 + mapping.dot_products(X)) ** (degree - 1) * mapping.rates
        return features, slopes[:, :, None] * Z
    S = mapping.similarities(X)
    if mapping.kind == "angular":
        # The gradient points along z's part across x, and has length 1 / (pi |x|). At the
        # origin and along an anchor there is none, and 0 stands in.
        lengths = np.linalg.norm(X, axis=1, keepdims=True)
        lengths[lengths == 0] = np.inf
        along = X / lengths
        across = Z - (along @ Z.T)[:, :, None] * along[:, None]
        widths = np.linalg.norm(across, axis=2)
        widths[widths <= 1e-7 * np.linalg.norm(Z, axis=1)] = np.inf
        return S, across / (np.pi * lengths * widths)[:, :, None]
    steps = 1e-5 * np.where(Z.std(axis=0) > 0, Z.std(axis=0), 1)  # a callable: central differences
    slopes = [
        (mapping.similarities(X + shift) - mapping.similarities(X - shift)) / (2 * step)
        for step, shift in zip(steps, np.diag(steps), strict=True)
    ]
    return S, np.stack(slopes, axis=2)

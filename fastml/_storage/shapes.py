"""Checks that a loaded model's arrays agree, before any of them sizes an allocation."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._checks import check_values
from fastml._engine.scaling import Scaler
from fastml._engine.similarity import DOT, GAUSSIAN, GIVEN, SimilarityMap


def expect(name: str, array: Any, *shape: int | None, indices_below: int | None = None) -> None:
    """Require a finite float array, or one of indices, of a shape in which None is any size."""
    fits = (isinstance(array, np.ndarray) or sparse.issparse(array)) and array.ndim == len(shape)
    if fits and all(
        0 < size == (want or size) for size, want in zip(array.shape, shape, strict=True)
    ):
        if indices_below is None and array.dtype in (np.float32, np.float64):
            return check_values(name, array)
        if (
            indices_below
            and array.dtype.kind == "i"
            and 0 <= array.min() <= array.max() < indices_below
        ):
            return None
    raise ValueError(f"its {name} has the wrong shape or type, or is out of range")


def check_scaler(scaler: Scaler, n_features: int) -> None:
    """Require a scaler of so many columns."""
    expect("scale", scaler.factors, n_features)
    if scaler.shift is not None:
        expect("shift", scaler.shift, n_features)
    if scaler.mixing is not None:
        expect("mixing", scaler.mixing, n_features, n_features)


def check_map(mapping: SimilarityMap, components: Any, n_features: int) -> None:
    """Require a similarity map of so many columns, and an L that takes its output."""
    expect("components_", components, None, None)
    n_anchors = components.shape[1]
    expect("rates", mapping.rates, n_anchors)
    if mapping.kind in GIVEN and mapping.scaler is None:
        expect("anchors", mapping.anchors, n_anchors, indices_below=n_features)
    elif mapping.kind in (*GAUSSIAN, "angular", *DOT) and mapping.scaler is not None:
        check_scaler(mapping.scaler, n_features)
        expect("anchors", mapping.anchors, n_anchors, n_features)
    else:
        raise ValueError("its similarity is unknown")
    if mapping.degree not in range(1, 5) or mapping.normalized not in (True, False):
        raise ValueError("its similarity has a setting out of range")

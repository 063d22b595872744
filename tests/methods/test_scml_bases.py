import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from fastml import compat


@pytest.mark.parametrize("seed", range(3))
def test_bases_find_a_narrow_direction_among_correlated_columns(seed):
    rng, y = np.random.default_rng(seed), np.arange(600) % 2
    X = rng.normal(size=(600, 8))
    X[:, 0] = 0.06 * y + 0.01 * X[:, 0]
    X = X @ np.linalg.qr(rng.normal(size=(8, 8)))[0]
    Z = compat.SCML_Supervised(random_state=0).fit(X[:400], y[:400]).transform(X)
    assert KNeighborsClassifier(3).fit(Z[:400], y[:400]).score(Z[400:], y[400:]) > 0.95

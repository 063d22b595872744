import pytest
from catalogue import LEARNERS
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml import compat


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        *LEARNERS,
        fastml.SBFIML("angular", solver="subgradient", n_passes=2),
        fastml.SBMML("precomputed"),
        fastml.MetricKNNClassifier(),
        fastml.MetricKNNClassifier(fastml.LMNN()),
        compat.NeighborhoodComponentsAnalysis(),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)

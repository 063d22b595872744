import pytest
from catalogue import LEARNERS
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import fastml
from fastml import compat


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        *LEARNERS,
        fastml.SBFIML("angular", solver="subgradient", n_passes=2),
        fastml.SBMML("precomputed"),
        fastml.AutoMetric(),
        fastml.MetricKNNRegressor(),
        fastml.MetricKNNClassifier(),
        fastml.MetricKNNClassifier(fastml.LMNN()),
        compat.NeighborhoodComponentsAnalysis(),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:Some classes")
def test_column_names_as_in_scikit_learn(learner):
    check_dataframe_column_names_consistency(type(learner).__name__, learner)

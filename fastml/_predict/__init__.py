"""The default metric, and the classifier and the regressor that vote under a metric."""

"""Every public name and its module.

This feeds the exports, loading, the command line, the shared tests and the benchmarks. It
imports nothing, so that the kernels need not wait for scikit-learn.
"""

METHODS = {
    "SBFIML": "_anchor.sbfiml",
    "SBFIMLCV": "_anchor.sbfiml_cv",
    "LMNN": "_linear.lmnn.estimator",
    "FBLMNN": "_linear.fblmnn",
    "NCA": "_linear.nca.estimator",
    "ITML": "_linear.itml",
    "MMC": "_linear.mmc",
    "SDML": "_linear.sdml",
    "LSML": "_linear.lsml",
    "SCML": "_linear.scml.estimator",
    "RCA": "_linear.rca",
    "LFDA": "_linear.lfda",
    "MLKR": "_linear.mlkr",
    "Covariance": "_linear.covariance",
    "ContrastiveMetric": "_linear.contrastive.estimator",
    "Chi2LMNN": "_anchor.chi2_lmnn",
    "SBMML": "_anchor.sbmml",
    "KML": "_anchor.kml",
    "GLML": "_local.glml",
    "PLML": "_local.plml.estimator",
}
ESTIMATORS = METHODS | {
    "AutoMetric": "_auto.metric",
    "MetricKNNClassifier": "_neighbors.classifier",
    "MetricKNNRegressor": "_neighbors.regressor",
    "PairClassifier": "_pairs.classifier",
    "SearchAdapter": "_adapter.estimator",
    "RecordMatcher": "_records.matcher",
}
EXPORTS = ESTIMATORS | {
    "Pairs": "_data.tuples",
    "Quadruplets": "_data.tuples",
    "Triplets": "_data.tuples",
    "compare": "_evaluation.comparison",
    "get_include": "_runtime.config",
    "load": "_loading",
    "ranking_scores": "_evaluation.ranking",
    "retrieval_scores": "_evaluation.retrieval",
    "show_config": "_runtime.config",
}
SUBMODULES = ("base", "compat", "geometry", "kernels", "plot")

"""Every public name and its module.

This feeds the exports, loading, the command line, the shared tests and the benchmarks. It
imports nothing, so that the kernels need not wait for scikit-learn.
"""

METHODS = {
    "SBFIML": "_methods.sbfiml",
    "SBFIMLCV": "_methods.sbfiml_cv",
    "LMNN": "_methods.lmnn.estimator",
    "FBLMNN": "_methods.fblmnn",
    "NCA": "_methods.nca.estimator",
    "ITML": "_methods.itml",
    "MMC": "_methods.mmc",
    "SDML": "_methods.sdml",
    "LSML": "_methods.lsml",
    "SCML": "_methods.scml.estimator",
    "RCA": "_methods.rca",
    "LFDA": "_methods.lfda",
    "MLKR": "_methods.mlkr",
    "Covariance": "_methods.covariance",
    "ContrastiveMetric": "_methods.contrastive.estimator",
    "Chi2LMNN": "_methods.chi2_lmnn",
    "SBMML": "_methods.sbmml",
    "KML": "_methods.kml",
    "GLML": "_methods.glml",
    "PLML": "_methods.plml.estimator",
}
ESTIMATORS = METHODS | {
    "AutoMetric": "_predict.auto.metric",
    "MetricKNNClassifier": "_predict.classifier",
    "MetricKNNRegressor": "_predict.regressor",
    "PairClassifier": "_matching.pairs.classifier",
    "SearchAdapter": "_matching.adapter.estimator",
    "RecordMatcher": "_matching.records.matcher",
}
EXPORTS = ESTIMATORS | {
    "Pairs": "_tasks.tuples",
    "Quadruplets": "_tasks.tuples",
    "Triplets": "_tasks.tuples",
    "compare": "_evaluation.comparison",
    "get_include": "_core.config",
    "load": "_loading",
    "ranking_scores": "_evaluation.ranking",
    "retrieval_scores": "_evaluation.retrieval",
    "show_config": "_core.config",
}
SUBMODULES = ("base", "compat", "geometry", "kernels", "plot")

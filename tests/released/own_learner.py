"""A user's learner. Stored models name this module and class, so neither may be renamed."""

import numpy as np

from fastml import base


class Stretch(base.LinearLearner):
    parameter_rules = {"power": base.Rule(lambda value: value > 0, "above 0")}

    def __init__(self, power=1.0):
        self.power = power

    def learn_map(self, X, y):
        self.scores_ = np.abs(np.corrcoef(X.T, y.codes)[-1, :-1])
        return base.LinearMap(np.diag(self.scores_**self.power))

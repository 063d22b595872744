"""A search whose probabilities are those of pairs."""

import numpy as np

from fastml._matching.records.evidence import Evidence
from fastml._matching.records.legacy.calibration import calibrate
from fastml._matching.records.search import Search
from fastml._matching.records.tables import Tables
from fastml._typing import Array

_DEFAULT_K = 5  # of those releases


class PairSearch(Search):
    """The search of a matcher whose evidence has quantiles of its `matches`."""

    lopsided = np.inf

    def __init__(self, tables: Tables, evidence: Evidence, weights: Array, k: int | None) -> None:
        super().__init__(tables, evidence, weights, k or _DEFAULT_K)
        ends = tables.pairs(self.numbers)
        self.calibration = calibrate(tables, ends, evidence.of(tables, ends), evidence)
        self._likely = ends, self.calibration.links.probabilities

    def chances(self, ends: Array) -> Array:
        chances = self.calibration.of_others(ends, self.evidence.of(self.tables, ends))
        is_met = np.isin(numbers := self.tables.numbers(ends), self.numbers)
        chances[is_met] = self._likely[1][np.searchsorted(self.numbers, numbers[is_met])]
        return chances

"""Tests of whether two classifiers differ, from their results on the same splits."""

import numpy as np
from scipy import stats

from fastml._typing import Array


def paired_t_test(differences: Array, test_to_train: float = 0.0) -> float:
    """The two-sided p-value for differences in accuracy, one for each split.

    Splits share training rows, so the plain test understates the variance. Nadeau and Bengio's
    correction adds the ratio of test rows to training rows to its factor 1 / n.
    """
    n = len(differences)
    variance = differences.var(ddof=1) * (1 / n + test_to_train)
    if variance < 1e-30:
        return 1.0 if abs(differences.mean()) < 1e-12 else 0.0
    return float(2 * stats.t.sf(abs(differences.mean()) / np.sqrt(variance), n - 1))


def mcnemar_test(right: Array, other_right: Array) -> float:
    """The exact two-sided p-value, from the rows that just one of the two gets right."""
    wins, losses = int(np.sum(right & ~other_right)), int(np.sum(other_right & ~right))
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0

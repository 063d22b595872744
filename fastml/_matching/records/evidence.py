"""What a pair's terms say for a match: log(m / u), their density among matches over strangers'."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fastml._columns.tfidf import Vocabulary
from fastml._matching.records.tables import TERM_SIGNS, Tables
from fastml._matching.records.verdicts import Verdicts
from fastml._model.stored import Reads, Shape, Stored
from fastml._numerics.parameters import COUNT, FINITE, number
from fastml._typing import Array


def bounded(evidence: Array, bound: Array) -> Array:
    """A smooth minimum: strangers agree as the terms say, or else by sheer coincidence."""
    return -np.logaddexp(-evidence, -bound)


@dataclass(eq=False)
class Evidence(
    Stored,
    tag="record evidence",
    fields=(
        *("slopes", "words", "intercept", "rates", "n_rows", "matches"),
        *("slack", "reached", "verdicts"),
    ),
):
    """A linear function of a pair's terms, which the rarity of its rows' values bounds.

    As m is at most 1, log(m / u) is at most -log(u): the rows' information. The `slack` above that
    is for things so large that they make their own values common.
    """

    slopes: Annotated[Array, Shape(len(TERM_SIGNS), "d")]
    words: Annotated[Vocabulary, Reads()]  # the slopes for differing in a word, such as "upgrade"
    intercept: Annotated[Array, Shape(1)]
    rates: Annotated[Array, Shape(2)]  # for each table, a matched row's other partners
    n_rows: Annotated[int, COUNT]  # of the fit's larger table
    matches: Annotated[Array | None, Shape(None)] = None  # only in models of earlier releases
    slack: Annotated[float | None, FINITE] = None
    # The share of held-out matches that have enough evidence for a search to count them.
    reached: Annotated[float, number(lambda value: 0 <= value <= 1, "a share")] = 1.0
    verdicts: Annotated[Verdicts | None, Reads()] = None

    def of(self, tables: Tables, ends: Array) -> Array:
        """The evidence of each pair."""
        slopes = self.words.weights(tables.vectors[0].words)
        evidence = tables.weighed(ends, self.slopes, slopes) + self.intercept
        if self.slack is None:
            return evidence
        # Smaller tables hold fewer strangers who look alike, but may hold as many relatives. So
        # they earn half of the trust that chance would give them.
        caution = max(np.log(self.n_rows / max(tables.sizes)), 0) / 2
        return bounded(evidence - caution, tables.information(ends) + self.slack)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if not 0 < self.rates.min() <= self.rates.max() < 1e9:
            raise ValueError("its rates are out of range")

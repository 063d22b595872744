"""What a pair's terms say for a match: log(m / u), their density among matches over strangers'."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fastml._columns.tfidf import Vocabulary
from fastml._core.memory import pieces
from fastml._matching.records.tables import TERM_SIGNS, Tables, conflicts
from fastml._matching.records.verdicts import Verdicts
from fastml._model.stored import Reads, Shape, Stored
from fastml._numerics.parameters import COUNT, FINITE, NON_NEGATIVE, NONE, number
from fastml._typing import Array


def bounded(evidence: Array, bound: Array, relatives: Array | float = 0.0) -> Array:
    """Strangers agree as the terms say, or by coincidence, or as relatives: their u / m add up."""
    return -np.log(np.exp(-evidence.clip(-200)) + np.exp(-bound.clip(-200, 200)) + relatives)


@dataclass(eq=False)
class Evidence(
    Stored,
    tag="record evidence",
    fields=(
        *("slopes", "words", "intercept", "rates", "n_rows", "matches"),
        *("slack", "relatives", "levels", "reached", "error", "verdicts", "strong"),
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
    slack: Annotated[float, FINITE] = 0.0
    # For each conflict, the odds in the fit's tables that a pair which is otherwise alike is of two
    # things, as spouses are; times the odds of a match among all pairs.
    relatives: Annotated[Array | None, Shape("levels", "d")] = None
    levels: Annotated[Array | None, Shape("levels", "d")] = None  # under which cells conflict
    # The share of all matches that the probabilities account for, by held-out matches.
    reached: Annotated[float, number(lambda value: 0 <= value <= 1, "a share")] = 1.0
    error: Annotated[float, NON_NEGATIVE] = 0.0  # of the log-odds, since the known matches are few
    verdicts: Annotated[Verdicts | None, Reads()] = None
    strong: Annotated[float | None, NONE | FINITE] = None  # as for the clearest known matches

    def of(self, tables: Tables, ends: Array) -> Array:
        """The evidence of each pair; minus infinity if its rows share nothing."""
        word_slopes, found = self.words.weights(tables.vectors[0].words), np.empty(len(ends))
        for piece in pieces(len(ends), self.slopes.size):
            terms = tables.terms(ends[piece])
            sums = np.einsum("ptv,tv->p", terms, self.slopes) + self.intercept
            if word_slopes.any():
                sums += tables.differences(ends[piece]) @ word_slopes
            if self.relatives is not None and self.levels is not None:
                # Each row has as many relatives in a table of any size. Smaller tables hold fewer
                # other look-alikes, and earn half of the trust that chance would give them.
                shrinkage = self.n_rows / max(tables.sizes)
                sums = bounded(
                    sums - max(np.log(shrinkage), 0) / 2,
                    tables.information(ends[piece]) + self.slack,
                    np.einsum(
                        "pc,c->p", conflicts(terms, self.levels), shrinkage * self.relatives.ravel()
                    ),
                )
            found[piece] = np.where(terms[:, 0].any(axis=1), sums, -np.inf)
        return found

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if not 0 < self.rates.min() <= self.rates.max() < 1e9:
            raise ValueError("its rates are out of range")

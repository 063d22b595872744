"""Finding the same things in two tables, or twice in one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._columns import ORDERS
from fastml._columns.cells import Columns
from fastml._columns.inference import COLUMN_TYPES, Declared
from fastml._columns.notation import Notation
from fastml._core.memory import require_memory
from fastml._core.notices import warn
from fastml._core.threads import threads
from fastml._matching.records.calibration import SearchCalibration, calibrate
from fastml._matching.records.encoding import WHOLE_ROW, Encoding
from fastml._matching.records.evidence import Evidence, MatcherFit, learn, learn_within
from fastml._matching.records.fields import find_fields
from fastml._matching.records.metric import RecordMetric
from fastml._matching.records.tables import SIDES, Tables, check_ends, checked_table, distinct_pairs
from fastml._methods.fitting.sampling import random_state_of
from fastml._model.estimator import Estimator
from fastml._model.stored import expect_part
from fastml._model.summary import Log, Summarized, Summary, counted
from fastml._numerics import tables as columns
from fastml._numerics.parameters import BOOLEAN, COUNT, NONE, SIZE, number, one_of
from fastml._tasks.thresholds import Thresholds, rate_rule
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Seed, Table

_CANDIDATES = 10  # nearest rows, that bear on a pair's probability
# A rough count of the arrays that a search keeps for each pair.
_BYTES_A_PAIR = 200
# The best F1 accepts a pair from half its own value up. Where nothing matches, that is nearly 0.
_LEAST_FOR_F1 = 0.25
# If a search finds fewer of the known matches, the pairs probably name the wrong rows.
_LEAST_NEAR = 0.25
_WAYS = {
    "spelling": "spelling",
    "words": "words",
    "codes": "words with digits",
    "whole": "equal cells",
    "value": "equal values",
    "digits": "digits",
}


class CandidateSearch(NamedTuple):
    """Every row's nearest, and what they showed."""

    tables: Tables
    numbers: Array  # of the distinct pairs, rising
    ranks: Array  # the better of each pair's places in its two rows' lists, from 0
    calibration: SearchCalibration

    @property
    def chances(self) -> Array:
        """The pairs' probabilities."""
        return self.calibration.links.probabilities


class RecordMatcher(Summarized, Estimator):
    """Learn from a few known pairs which records are the same thing, and find the rest.

    It compares every column by its spelling, words, codes and values, so it works on names that the
    fit never saw. It needs no blocking rules. A probability allows for the tables at hand: their
    sizes, how many rows have a partner, and whether either row has a better one.

    Parameters
    ----------
    threshold : "f1", float or (str, float), default="f1"
        Which pairs match: those that give the best expected F1; those from a probability up; or
        those that keep an expected rate, which is ``("precision", p)`` or ``("recall", p)``. It may
        be changed after the fit.
    column_types : "auto" or dict, default="auto"
        From some columns' names or positions to "text", "number", "date", "ignore", or "level" for
        cells that only count if they are equal. The others are told from their cells, and ids are
        left out.
    decimal : {".", ","}, optional
        The decimal mark of numbers in text, if a table does not show it, as in "1,234".
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order of dates in text, if a table does not show it, as in "01/02/2024".
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        The seed; 0 without it.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    learner_ : transformer
        The metric. ``learner_.transform(X)`` gives sparse vectors for a Euclidean index, and
        ``learner_.transform(X, n_components=1024)`` dense ones.
    column_types_ : dict
        From each column's name, or its position, to what it is compared as.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastml import Pairs, RecordMatcher
    >>> left = pd.DataFrame({"name": ["Sony PS-LX350", "Bose AM53", "Canon EOS 40D", "LG 42LH30"]})
    >>> right = pd.DataFrame({"name": ["bose am-53", "sony pslx350", "Miele S5", "Canon EOS40D"]})
    >>> matcher = RecordMatcher().fit(left, right, Pairs([[0, 1], [1, 0]], [True, True]))
    >>> matcher.match(left, right)[["left", "right"]].values.tolist()
    [[0, 1], [1, 0], [2, 3]]
    """

    parameter_rules = {
        "threshold": one_of("f1")
        | number(lambda value: 0 <= value <= 1, "from 0 to 1")
        | rate_rule("precision", "recall"),
        "column_types": COLUMN_TYPES,
        "decimal": NONE | one_of(".", ","),
        "date_order": NONE | one_of(*ORDERS),
        "verbose": BOOLEAN | SIZE,
    }
    _stored = {"encoding": "_encoding_", "evidence": "_evidence_", "summary": "_summary_"}
    threshold: Any
    column_types: Any
    decimal: str | None
    date_order: str | None
    verbose: bool | int
    random_state: Seed
    _encoding_: Encoding
    _evidence_: list[Evidence]  # the first is for two tables, and the last for one

    def __init__(
        self,
        *,
        threshold: Any = "f1",
        column_types: Any = "auto",
        decimal: str | None = None,
        date_order: str | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = False
        return tags

    @property
    def learner_(self) -> RecordMetric:
        """The metric, as a transformer."""
        check_is_fitted(self)
        return RecordMetric(self)

    @property
    def column_types_(self) -> dict[Any, str]:
        """What each column is compared as."""
        check_is_fitted(self)
        types = {field.position: field.type for field in self._encoding_.fields}
        return {name: types.get(at, "ignore") for at, name in enumerate(self._names)}

    @property
    def _names(self) -> Sequence[Any]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def fit(self, left: Table, right: Table | None, pairs: Pairs) -> Self:
        """Learn what a match looks like.

        Parameters
        ----------
        left, right : data frame of shape (n_left, n_features) and (n_right, n_features)
            The whole tables, with the same columns in any order: rows in no pair show which words
            are rare, and what a near miss looks like. For duplicates in `left`, `right` is None.
        pairs : Pairs
            Rows of `left` and of `right`, by position. Matches alone will do, and they need not be
            all that there are.

        Returns
        -------
        self
        """
        with self._fitting(), Log(self.verbose, 2) as log:
            log.step("columns")
            self._note_columns(checked_table("left", left))
            declared = Declared.of(self._names, self.column_types)
            read = self._read(left, right)
            sizes = [len(notation.columns[0]) for notation in read]
            pairs = distinct_pairs(pairs, sizes)
            fields, left_out = find_fields(read, declared, pairs.indices[pairs.similar])
            encoding, vectors = Encoding.of(fields, read)
            log.step("pairs")
            rng = random_state_of(self.random_state)
            learned = learn(Tables(vectors, sizes), pairs, encoding.weights, rng)
            if learned.near_share < _LEAST_NEAR:
                warn(
                    f"Only {learned.near_share:.0%} of the known matches are among their rows' "
                    "nearest. Check that the pairs name the right rows, and the left one first."
                )
            self._evidence_ = [learned.evidence]
            if right is not None:
                joined = Tables(vectors, [sum(sizes)])
                ends = pairs.indices + np.array([0, sizes[0]])
                shifted = Pairs(ends, pairs.similar, pairs.weights)
                within = learn_within(joined, shifted, encoding.weights, learned.weights, rng)
                self._evidence_.append(within)
            self._encoding_ = replace(encoding, weights=learned.weights)
            lines = _described(self._names, sizes, pairs, left_out, encoding, learned)
            self._summary_ = Summary(list(lines))
        return self

    def match(self, left: Table, right: Table | None = None, *, k: int = 5) -> Any:
        """Search two tables for their matches, or one for its duplicates.

        Parameters
        ----------
        left : data frame of shape (n_left, n_features)
            Records, with the columns of the fit.
        right : data frame of shape (n_right, n_features), optional
            The other table.
        k : int, default=5
            A pair is considered if either row is among the k nearest to the other.

        Returns
        -------
        data frame of shape (n_matches, 3)
            The positions of the rows, as `left` and `right`, and the `probability`; sorted by
            `left`, the likeliest first. Within one table a pair is listed once, the earlier row
            first. It is of the same library as `left`, or pandas' for an array.
        """
        COUNT.check("k", k)
        with threads(self.n_threads):
            search = self._search(left, right, k)
        chances = search.chances
        is_kept = (search.ranks < k) & (chances >= self._least(chances))
        ends, chances = search.tables.pairs(search.numbers[is_kept]), chances[is_kept]
        order = np.lexsort((-chances, ends[:, 0]))
        found = {"left": ends[order, 0], "right": ends[order, 1], "probability": chances[order]}
        frame = columns.as_frame(left)
        backend: Any = "pandas" if frame is None else frame.implementation
        return nw.from_dict(found, backend=backend).to_native()

    def predict_proba(self, left: Table, right: Table | None, indices: ArrayLike) -> Array:
        """Find the chance that each listed pair matches. It is the one that `match` gives.

        Parameters
        ----------
        left, right : data frame of shape (n_left, n_features) and (n_right, n_features)
            The tables, which are searched for each row's other candidates. `right` may be None.
        indices : array-like of int, shape (m, 2)
            Rows of `left` and of `right`, by position.

        Returns
        -------
        ndarray of shape (m, 2)
            The chances of no match and of a match.
        """
        chances = self._listed(left, right, indices)[0]
        return np.column_stack([1 - chances, chances])

    def predict(self, left: Table, right: Table | None, indices: ArrayLike) -> Array:
        """Tell which of the listed pairs match, by the threshold that `match` would use.

        Parameters
        ----------
        left, right : data frame of shape (n_left, n_features) and (n_right, n_features)
            The tables, which are searched for each row's other candidates. `right` may be None.
        indices : array-like of int, shape (m, 2)
            Rows of `left` and of `right`, by position.

        Returns
        -------
        ndarray of bool, shape (m,)
            True for a match.
        """
        chances, search = self._listed(left, right, indices)
        return chances >= self._least(search.chances)

    def _read(self, left: Table, right: Table | None) -> list[Notation]:
        """Each table's columns, in the order of the fit. One that is not compared may be absent."""
        is_fitted, read = hasattr(self, "_encoding_"), []
        needed = [f.position for f in self._encoding_.fields] if is_fitted else None
        for side, X in zip(SIDES, [left] if right is None else [left, right], strict=False):
            own, names = Columns(checked_table(side, X)), self._names
            if hasattr(self, "feature_names_in_") and all(isinstance(n, str) for n in own.names):
                place = {name: at for at, name in enumerate(own.names)}
                wanted = names if needed is None else [names[at] for at in needed]
                if missing := [name for name in wanted if name not in place]:
                    raise ValueError(
                        f"{side} has no column {', '.join(map(repr, missing))}. Both tables need "
                        f"the same columns, under the same names; it has {list(own.names)}."
                    )
                order = [place.get(name, place[wanted[0]]) for name in names]
            elif len(own) == len(names):
                order = list(range(len(own)))
            else:
                raise ValueError(f"{side} has {len(own)} columns, but {len(names)} are expected.")
            read.append(Notation([own[at] for at in order], self.decimal, self.date_order))
        return read

    def _evidence_for(self, tables: Tables) -> Evidence:
        return self._evidence_[-1 if tables.is_single else 0]

    def _search(self, left: Table, right: Table | None, k: int = _CANDIDATES) -> CandidateSearch:
        check_is_fitted(self)
        self._check_parameters()
        with Log(self.verbose, 2) as log:
            log.step("columns")
            read = self._read(left, right)
            sizes = [len(notation.columns[0]) for notation in read]
            k = min(max(k, _CANDIDATES), max(sizes))
            require_memory(_BYTES_A_PAIR * k * sum(sizes), f"A search for {k:,} rows", "Lower k.")
            tables, numbers, ranks = Tables(self._encoding_.vectors(read), sizes), [], []
            del read
            for side in log.steps(range(len(sizes)), "search"):
                ends = tables.nearest(self._encoding_.weights, k, side)
                ranks.append(np.arange(len(ends)) - np.searchsorted(ends[:, 0], ends[:, 0]))
                numbers.append(tables.numbers(ends[:, :: 1 - 2 * side]))
            log.step("probabilities")
            order = np.argsort(rank := np.concatenate(ranks), kind="stable")
            distinct, first = np.unique(np.concatenate(numbers)[order], return_index=True)
            ends = tables.pairs(distinct)
            evidence = self._evidence_for(tables)
            calibration = calibrate(tables, ends, evidence.of(tables, ends), evidence)
        return CandidateSearch(tables, distinct, rank[order[first]], calibration)

    def _listed(
        self, left: Table, right: Table | None, indices: ArrayLike
    ) -> tuple[Array, CandidateSearch]:
        ends = Pairs(indices, np.ones(np.shape(indices)[:1])).indices
        given = (checked_table("A table", X) for X in (left, right) if X is not None)
        check_ends(ends, [table.shape[0] for table in given])
        with threads(self.n_threads):
            tables, searched, _, calibration = search = self._search(left, right)
            chances = calibration.of_others(ends, self._evidence_for(tables).of(tables, ends))
        is_met = np.isin(numbers := tables.numbers(ends), searched)
        chances[is_met] = search.chances[np.searchsorted(searched, numbers[is_met])]
        if tables.is_single:
            chances[ends[:, 0] == ends[:, 1]] = 1
        return chances, search

    def _least(self, chances: Array) -> float:
        """The probability from which a pair matches, given those of all that a search met."""
        if not isinstance(self.threshold, str | tuple | list):
            return float(self.threshold)
        if not len(chances):
            return 1.0
        cuts = Thresholds.expected(chances)
        if self.threshold == "f1":
            return max(-cuts.best_f(), _LEAST_FOR_F1)
        return -cuts.keeping(*self.threshold)

    def _check_state(self) -> None:
        expect_part("encoding", self._encoding_, Encoding, self.n_features_in_)
        for evidence in (self._evidence_[0], self._evidence_[-1]):
            expect_part("evidence", evidence, Evidence, len(self._encoding_.views))
        expect_part("summary", self._summary_, Summary, 0)


def _described(
    names: Sequence[Any],
    sizes: list[int],
    pairs: Pairs,
    left_out: dict[int, str],
    encoding: Encoding,
    learned: MatcherFit,
) -> Iterator[list[str]]:
    """Each line's topic and text."""
    rows = " and ".join(f"{size:,}" for size in sizes)
    yield ["Read", f"{rows} rows of {counted(len(names), 'column')}"]
    yield ["Known", f"{counted(len(pairs), 'pair')}, of which {pairs.similar.sum():,} match"]
    for at, reason in left_out.items():
        yield ["Left out", f"{names[at]!r}: {reason}"]
    labels = {f.position: f"{names[f.position]!r} ({f.type})" for f in encoding.fields}
    labels[WHOLE_ROW] = "all the text together"
    views = encoding.views
    positions = np.array([view.position for view in views])
    shares = {at: learned.shares[positions == at].sum() for at in dict.fromkeys(positions)}
    for at in sorted(shares, key=lambda at: -shares[at]):
        best = views[np.argmax(np.where(positions == at, learned.shares, -1))]
        how = f", most by {_WAYS.get(best.kind, 'nearness')}" * bool(shares[at] >= 0.005)
        yield ["Decides", f"{shares[at]:4.0%} {labels[at]}{how}"]
    if not np.isnan(learned.first_share):
        yield ["Held out", f"no negative came before {learned.first_share:.1%} of the matches"]

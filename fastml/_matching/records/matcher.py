"""Finding the same things in two tables, or twice in one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._columns import ORDERS
from fastml._columns.cells import Columns
from fastml._columns.inference import COLUMN_TYPES, Declared
from fastml._columns.notation import Notation
from fastml._core.notices import warn
from fastml._core.threads import threads
from fastml._matching.records.encoding import WHOLE_ROW, Encoding
from fastml._matching.records.evidence import Evidence
from fastml._matching.records.fields import (
    SIDES,
    find_fields,
    hashed_cells,
    learn_cells,
    read_cells,
)
from fastml._matching.records.learning import MatcherFit, learn
from fastml._matching.records.legacy.search import PairSearch
from fastml._matching.records.metric import RecordMetric
from fastml._matching.records.search import Search
from fastml._matching.records.tables import Tables, check_ends, checked_table, distinct_pairs
from fastml._matching.records.tokens import Cells
from fastml._matching.records.vectors import Vectors
from fastml._matching.records.verdicts import Verdicts
from fastml._methods.fitting.sampling import random_state_of
from fastml._model.estimator import Estimator
from fastml._model.stored import expect_part
from fastml._model.summary import Log, Summarized, Summary, counted
from fastml._numerics import tables as columns
from fastml._numerics.parameters import AUTO, BOOLEAN, COUNT, NONE, SIZE, number, one_of
from fastml._tasks.thresholds import rate_rule
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Seed, Table

_LEAST_SHARE = 0.02  # of the evidence, for a column to be named as one that decides
# If fewer of the known matches are alike, the pairs probably name the wrong rows. Chance gives 0.2.
_LEAST_NEAR = 0.4
_WAYS = {
    "spelling": "spelling",
    "words": "words",
    "codes": "words with digits",
    "whole": "equal cells",
    "value": "equal values",
    "digits": "digits",
}


class RecordIndex:
    """A table that `RecordMatcher.index` has prepared. It serves that fit alone."""

    def __init__(self, vectors: Vectors, encoding: Encoding) -> None:
        self._vectors, self._weights = vectors, encoding.weights
        self._lists = vectors.rows.by_column  # built now, and not by the first query

    def __len__(self) -> int:
        return len(self._vectors.cells)

    def __repr__(self) -> str:
        return f"<RecordIndex of {counted(len(self), 'row')}>"


class RecordMatcher(Summarized, Estimator):
    """Learn from a few known pairs which records are the same thing, and find the rest.

    It compares every column by its spelling, words, codes and values, so it works on names that the
    fit never saw. It needs no blocking rules. A probability allows for the tables at hand: their
    sizes, how many rows their things have, how common the values are, and rival partners.

    Parameters
    ----------
    threshold : "f1", float or (str, float), default="f1"
        Which pairs match: those that give the best expected F1; those from a probability up; or
        those that keep an expected rate, which is ``("precision", p)`` or ``("recall", p)``. It may
        be changed after the fit.
    column_types : "auto" or dict, default="auto"
        From some columns' names or positions to "text", "number", "date", "ignore", or "level" for
        cells that only count if they are equal. The others are told from their cells, and ids that
        the known matches do not share are left out.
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
            all that there are. These verdicts stand whenever the same rows are searched again.

        Returns
        -------
        self
        """
        with self._fitting(), Log(self.verbose, 2) as log:
            log.step("columns")
            self._note_columns(checked_table("left", left))
            declared = Declared.of(self._names, self.column_types)
            given = [left] if right is None else [left, right]
            read = [self._read(X, side) for side, X in enumerate(given)]
            sizes = [len(notation.columns[0]) for notation in read]
            pairs = distinct_pairs(pairs, sizes)
            matches = pairs.indices[pairs.similar]
            fields, left_out = find_fields(read, declared, matches)
            cells = learn_cells(fields, read, matches)
            encoding, views = Encoding.of(fields, cells)
            keys = list(map(hashed_cells, cells))
            log.step("pairs")
            rng, tables = random_state_of(self.random_state), Tables.of(views, keys, encoding.words)
            joined = None if right is None else Tables.of(views, [np.vstack(keys)], encoding.words)
            learned = learn(tables, joined, pairs, encoding.weights, rng)
            if learned.near_share < _LEAST_NEAR:
                warn(
                    f"Only {learned.near_share:.0%} of the known matches are more alike than most "
                    "pairs. Check that the pairs name the right rows, and the left one first."
                )
            verdicts = Verdicts.of(pairs, *(each.keys for each in tables.vectors))
            kinds = filter(None, [learned.evidence, learned.within])
            self._evidence_ = [replace(each, verdicts=verdicts) for each in kinds]
            self._encoding_ = replace(encoding, weights=learned.weights)
            lines = _described(self._names, sizes, pairs, left_out, encoding, learned)
            self._summary_ = Summary(list(lines))
        return self

    def match(self, left: Table, right: Table | None = None, *, k: int | str = "auto") -> Any:
        """Search two tables for their matches, or one for its duplicates.

        Parameters
        ----------
        left : data frame of shape (n_left, n_features)
            Records, with the columns of the fit.
        right : data frame of shape (n_right, n_features), optional
            The other table, or its `index`.
        k : int or "auto", default="auto"
            List a pair only if either row is among the k nearest to the other. "auto" looks as far
            as a row's matches go.

        Returns
        -------
        data frame of shape (n_matches, 3)
            The positions of the rows, as `left` and `right`, and the `probability`; sorted by
            `left`, the likeliest first. Within one table a pair is listed once, the earlier row
            first. It is of the same library as `left`, or pandas' for an array.
        """
        (AUTO | COUNT).check("k", k)
        with threads(self.n_threads):
            search = self._search(left, right, None if isinstance(k, str) else k)
            ends, chances = search.matches(self.threshold)
        order = np.lexsort((ends[:, 1], -chances, ends[:, 0]))
        found = {"left": ends[order, 0], "right": ends[order, 1], "probability": chances[order]}
        frame = columns.as_frame(left)
        backend: Any = "pandas" if frame is None else frame.implementation
        return nw.from_dict(found, backend=backend).to_native()

    def cluster(self, table: Table) -> Array:
        """Group a table's rows into entities.

        Two groups join if their rows match on the whole, so one look-alike cannot chain them. With
        the default `threshold`, they join if that is likelier than not.

        Parameters
        ----------
        table : data frame of shape (n, n_features)
            Records, with the columns of the fit.

        Returns
        -------
        ndarray of int, shape (n,)
            Each row's entity, numbered from 0 in the order of their first rows.
        """
        return self._entities(table, None)

    def index(self, table: Table) -> RecordIndex:
        """Prepare a table once, so that new records are matched against it at once.

        Parameters
        ----------
        table : data frame of shape (n, n_features)
            Records, written as those of the fit's right table.

        Returns
        -------
        index
            To pass as `right`, with the same results as the table. It can be pickled.
        """
        check_is_fitted(self)
        with threads(self.n_threads):
            return RecordIndex(self._vectors(table, 1, self._evidence_[0]), self._encoding_)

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
        with threads(self.n_threads):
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
        with threads(self.n_threads):
            chances, search = self._listed(left, right, indices)
            return chances >= search.least(self.threshold)

    def _read(self, X: Table, side: int) -> Notation:
        """A table's columns, in the order of the fit. One that is not compared may be absent."""
        own, names = Columns(checked_table(SIDES[side], X)), self._names
        if hasattr(self, "feature_names_in_") and all(isinstance(n, str) for n in own.names):
            place, wanted = {name: at for at, name in enumerate(own.names)}, names
            if hasattr(self, "_encoding_"):
                wanted = [names[field.position] for field in self._encoding_.fields]
            if missing := [name for name in wanted if name not in place]:
                raise ValueError(
                    f"{SIDES[side]} has no column {', '.join(map(repr, missing))}. Both tables "
                    f"need the same columns, under the same names; it has {list(own.names)}."
                )
            order = [place.get(name, place[wanted[0]]) for name in names]
        elif len(own) == len(names):
            order = list(range(len(own)))
        else:
            raise ValueError(
                f"{SIDES[side]} has {len(own)} columns, but {len(names)} are expected."
            )
        return Notation([own[at] for at in order], self.decimal, self.date_order)

    def _cells(self, X: Table, side: int) -> list[Cells]:
        return read_cells(self._encoding_.fields, self._read(X, side), side)

    def _vectors(self, X: Table, side: int, evidence: Evidence, **options: Any) -> Vectors:
        cells = self._cells(X, side)
        views = self._encoding_.vectors(cells)
        return Vectors(views, hashed_cells(cells), evidence.words.keys, **options)

    def _search(self, left: Table, right: Table | None, k: int | None = None) -> Search:
        check_is_fitted(self)
        self._check_parameters()
        evidence, weights = self._evidence_[-1 if right is None else 0], self._encoding_.weights
        with Log(self.verbose, 2) as log:
            log.step("columns")
            if isinstance(right, RecordIndex):
                if not np.array_equal(right._weights, weights):
                    raise ValueError("right is the index of another fit. Call index again.")
                other: Vectors | None = right._vectors
            else:
                other = None if right is None else self._vectors(right, 1, evidence)
            own = self._vectors(left, 0, evidence, against=other, is_alone=other is None)
            log.step("search")
            kind = Search if evidence.matches is None else PairSearch
            return kind(Tables(own, other), evidence, weights, k)

    def _entities(self, left: Table, right: Table | None) -> Array:
        """The entity of each row of one table, or of two in turn."""
        with threads(self.n_threads):
            return self._search(left, right).entities(self.threshold)

    def _listed(self, left: Table, right: Table | None, indices: ArrayLike) -> tuple[Array, Search]:
        ends = Pairs(indices, np.ones(np.shape(indices)[:1])).indices
        search = self._search(left, right)
        check_ends(ends, search.tables.sizes[search.tables.is_single :])
        chances = search.chances(ends)
        if right is None:
            chances[ends[:, 0] == ends[:, 1]] = 1
        return chances, search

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
        if shares[at] >= _LEAST_SHARE:
            best = views[np.argmax(np.where(positions == at, learned.shares, -1))]
            how = _WAYS.get(best.kind, "nearness")
            yield ["Decides", f"{shares[at]:4.0%} {labels[at]}, most by {how}"]
    if learned.held_out:
        precision, recall = learned.held_out
        yield ["Held out", f"precision about {precision:.0%} and recall {recall:.0%}, pair by pair"]

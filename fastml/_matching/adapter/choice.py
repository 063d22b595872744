"""Choosing the maps, and how far documents move, by the rankings of held-out queries."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastml._matching.adapter.frame import AdapterFrame, Maps
from fastml._matching.adapter.moves import ANGLES, Moves
from fastml._matching.adapter.problem import AdapterProblem, batches
from fastml._methods.linear.principal import has_equal_lengths, thinned
from fastml._model.summary import Log
from fastml._numerics.search.corpus import Corpus
from fastml._tasks.relevance import RelevanceTask
from fastml._tasks.selection import Choice, Scores, penalty_path, select
from fastml._tasks.splits import Split, held_rows
from fastml._tasks.task import Placement, cross_score
from fastml._typing import Array

_FOLDS = 5  # so that a trial fit sees most of the few queries that a user has
_HELD_TIMES_FITTED = 400_000  # a budget: few queries need every fold, and can afford them
_PENALTIES = (8.0, 2.0, 0.5, 0.12, 0.03)  # the safest first, each a quarter of the last
_LEAST_GAIN = 0.001  # of nDCG, for which a path goes on
_TRIAL_BATCH, _LAST_BATCH = 1024, 2048  # queries; a trial is repeated for every split and penalty
_SAMPLE = 4096  # rows of each side, for their means and axes


class MapCandidate(NamedTuple):
    """For each split, maps that did not see its held queries; and what a last fit needs."""

    name: str
    out_of_fold: list[Maps]
    frame: AdapterFrame | None = None  # None for the plain metric
    penalty: float = np.inf
    start: Array | None = None


class Adapted(NamedTuple):
    """The maps to keep, the corpus to index, and the held-out scores."""

    maps: Maps
    corpus: Corpus
    scores: dict[str, float]


@dataclass
class Adaptation:
    """The stages of a fit to unit queries: the maps, then how far the documents move."""

    queries: Array
    task: RelevanceTask
    corpus: Corpus
    n_components: int | None
    reindex: bool
    seed: int
    log: Log

    def __post_init__(self) -> None:
        self.splits = self.task.splits(self.seed, _FOLDS, _HELD_TIMES_FITTED // len(self.task))
        self.some_queries = thinned(self.queries, _SAMPLE)
        self.some_documents = self.corpus[thinned(np.arange(len(self.corpus)), _SAMPLE)]

    def adapt(self) -> Adapted:
        """Try each stage on the splits, and repeat the winner with all the queries."""
        untouched = Maps.plain(self.queries.shape[1])
        plain = self._narrowed(untouched)
        if not self.splits:
            self.log.note("Chosen", "the plain metric, since no query can be held out")
            return Adapted(plain, self._indexed(plain), {"plain": np.nan, "chosen": np.nan})
        self.log.note("Held out", f"{len(held_rows(self.splits)):,} of the queries")
        first = self._unlearned("plain", untouched)
        before = first[1].value
        if self.n_components is not None:
            first = self._unlearned(f"plain, in {self.n_components} dimensions", plain)
        choices = [self._choose_maps(*first, frame) for frame in self._frames()]
        choice = max(choices, key=lambda each: each.scores[each.position].merit)
        winner, scores = choice.winner, choice.scores[choice.position]
        angle, name = 0.0, winner.name
        if self.reindex:
            turned = self._choose_angle(winner, scores)
            angle, scores = turned.winner, turned.scores[turned.position]
            name += f", and {_turn_name(angle)}" * (angle > 0)
        self.log.step("last fit")
        maps = plain if winner.frame is None else self._refitted(winner)
        corpus = self._moves(maps, np.arange(len(self.task))).by(angle) if angle else None
        self.log.note("Chosen", name)
        self.log.note(
            "Score",
            f"held-out {self.task.measure} {scores.value:.3f}, against {before:.3f} for the "
            "plain metric",
        )
        found = {"plain": before, "chosen": scores.value}
        return Adapted(maps, corpus or self._indexed(maps), found)

    def _frames(self) -> Iterator[AdapterFrame]:
        """Mapped documents lose their lengths, so where those differ, keeping them is tried too."""
        if not self.reindex or not has_equal_lengths(self.some_documents):
            yield AdapterFrame.of(self.some_queries, self.some_documents, maps_documents=False)
        if self.reindex:
            yield AdapterFrame.of(self.some_queries, self.some_documents, maps_documents=True)

    def _narrowed(self, maps: Maps) -> Maps:
        if self.n_components is None:
            return maps
        return maps.narrowed(self.some_queries, self.some_documents, self.n_components)

    def _indexed(self, maps: Maps) -> Corpus:
        return self.corpus.through(maps.documents.transform) if self.reindex else self.corpus

    def _problem(self, frame: AdapterFrame, rows: Array, size: int) -> AdapterProblem:
        asked = self.queries[rows], self.task.grades[rows]
        return AdapterProblem(frame, list(batches(frame, *asked, self.corpus, size, self.seed)))

    def _moves(self, maps: Maps, rows: Array) -> Moves:
        points = maps.queries.transform(self.queries[rows])
        return Moves.of(self._indexed(maps), points, self.task.grades[rows])

    def _place(self, split: Split, maps: Maps, corpus: Corpus) -> Placement:
        return Placement(split, corpus, maps.queries.transform(self.queries[split.held]))

    def _score(
        self, name: str, out_of_fold: list[Maps], corpora: Iterable[Corpus] | None = None
    ) -> Scores:
        corpora = map(self._indexed, out_of_fold) if corpora is None else corpora
        scores = cross_score(self._place, self.task, self.splits, out_of_fold, corpora)
        self.log.note("Tried", f"{scores.value:6.3f}  {name}")
        return scores

    def _unlearned(self, name: str, maps: Maps) -> tuple[MapCandidate, Scores]:
        self.log.step("plain")
        out_of_fold = [maps] * len(self.splits)
        return MapCandidate(name, out_of_fold), self._score(name, out_of_fold)

    def _path(self, frame: AdapterFrame) -> Iterator[MapCandidate]:
        """Fits at falling penalties, each from the last."""
        solvers = [self._problem(frame, split.fitted, _TRIAL_BATCH).solve for split in self.splits]
        penalties, starts = self.log.steps(_PENALTIES, "maps"), [frame.origin] * len(solvers)
        sides = "queries and documents" if frame.maps_documents else "queries"
        for penalty, points in penalty_path(penalties, solvers, starts):
            out_of_fold = [self._narrowed(frame.maps(point)) for point in points]
            name = f"mapped {sides}, penalty {penalty:g}"
            yield MapCandidate(name, out_of_fold, frame, penalty, np.mean(points, axis=0))

    def _choose_maps(
        self, plain: MapCandidate, known: Scores, frame: AdapterFrame
    ) -> Choice[MapCandidate]:
        def score(each: MapCandidate) -> Scores:
            return known if each is plain else self._score(each.name, each.out_of_fold)

        return select(
            chain([plain], self._path(frame)),
            score,
            1,
            _LEAST_GAIN,
            equally_safe=self.task.equally_safe,
        )

    def _choose_angle(self, winner: MapCandidate, known: Scores) -> Choice[float]:
        sides = zip(winner.out_of_fold, self.splits, strict=True)
        moves = [self._moves(maps, split.fitted) for maps, split in sides]

        def score(angle: float) -> Scores:
            if not angle:
                return known
            return self._score(
                _turn_name(angle), winner.out_of_fold, (each.by(angle) for each in moves)
            )

        angles = chain([0.0], self.log.steps(ANGLES, "documents"))
        return select(angles, score, 1, _LEAST_GAIN, equally_safe=self.task.equally_safe)

    def _refitted(self, winner: MapCandidate) -> Maps:
        assert winner.frame is not None and winner.start is not None
        problem = self._problem(winner.frame, np.arange(len(self.task)), _LAST_BATCH)
        return self._narrowed(winner.frame.maps(problem.solve(winner.penalty, winner.start)))


def _turn_name(angle: float) -> str:
    return f"documents turned towards their queries by up to {np.degrees(angle):.0f} degrees"

"""From a table's matrix and its task to the default metric."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._model.maps.columns import ColumnEncoder
from fastml._model.maps.composite import EncodedMap
from fastml._model.maps.sparse import SparseEncoder
from fastml._model.summary import Log, counted
from fastml._numerics.tables import Categories
from fastml._predict.auto.importances import importances
from fastml._predict.auto.order import WITHOUT, ForwardTrial, Later, Order
from fastml._predict.auto.scalings import compact, scalings
from fastml._predict.auto.selection import Selected, select_metric
from fastml._predict.auto.views.view import ViewProblem, plain_view
from fastml._tasks import duplicates
from fastml._tasks.duplicates import Examples
from fastml._tasks.selection import Scores, select
from fastml._tasks.splits import MOST_HELD, held_rows
from fastml._tasks.targets import Targets, TargetUnits
from fastml._tasks.task import Placement, Task, cross_score
from fastml._typing import Array, Rows

N_STEPS = 4  # that the log is told of, besides the views
_MOST_CELLS_IN_FLOAT64 = 2**23  # 64 MB


class DefaultSettings(NamedTuple):
    """What a user chose."""

    n_components: int | None
    generalize: str
    seed: int
    verbose: bool


class DefaultFit(NamedTuple):
    """The metric, and what a predictor can use of how it was found."""

    map: EncodedMap
    scores: dict[str, float]
    importances: Array
    selected: Selected
    examples: Examples | None  # None for pairs
    units: TargetUnits | None
    has_duplicates: bool
    judged_by_vote: bool
    later: Later | None  # if a column orders the rows

    def left_out_rows(self) -> tuple[Array, Array]:
        """The rows that the blend can predict as if unseen, and their places among its own."""
        assert self.examples is not None and self.selected.blend is not None
        position, rows = self.examples.position, self.selected.blend.rows
        own = np.flatnonzero(np.isin(position, rows))
        return own, np.searchsorted(rows, position[own])


def fit_default(
    X: Rows,
    categories: Categories,
    task: Task,
    settings: DefaultSettings,
    log: Log,
    known_groups: Array | None,
    order: Order | None,
) -> DefaultFit:
    """Learn from a matrix of numbers, codes and NaN, whose rows may be known to come in groups."""
    log.step("rows")
    X, seed = compact(X, categories), settings.seed
    examples, units, has_duplicates = None, None, False
    is_search = task.is_search or settings.generalize == "classes"
    if (targets := task.known_targets) is not None:
        if known_groups is not None and targets.given_splits is None:
            targets, has_duplicates = replace(targets, groups=known_groups), True
            log.note("Rows", "those that share a sentence and its target are held out together")
        targets, units = _without_outliers(targets, X, categories, log).standardized()
        examples = Examples.of(X, targets, seed, may_hold_out_copies=not is_search)
        X = examples.X
    encoders = scalings(X, categories, is_search)
    first, *others = encoders.values()
    encoded = _encoded(first, X)
    if examples is not None and targets is not None:
        if (
            targets.groups is None
            and targets.given_splits is None
            and not examples.holds_out_copies
        ):
            examples, encoded, has_duplicates = _without_near_duplicates(
                examples, encoded, not is_search, log
            )
        X, task = examples.X, examples.task.generalizing_to(settings.generalize)
        _note_rows(examples, log)
    judged = task.judged_on(encoded, (_encoded(each, X) for each in others))
    log.step("scaling")
    name = _better_scaling(encoders, X, judged, seed)
    if settings.verbose:
        log.note("Columns", f"scaled: {name}")
    encoder = encoders[name]
    problem = ViewProblem(encoded if encoder is first else _encoded(encoder, X), judged, seed)
    problem.knee = getattr(encoder, "knee", None)
    del encoded
    trial = ForwardTrial.of(problem, encoder, order)
    if trial and trial.order.is_row_number and trial.choice == WITHOUT:
        assert isinstance(encoder, ColumnEncoder)
        problem.X[:, trial.column] = encoder.factors[trial.column] = encoder.fill[trial.column] = 0
        log.note("Left out", f"{trial.order.name!r}: a row number, of no use for later rows")
        trial = None
    selected = select_metric(problem, settings.n_components, has_duplicates, log)
    if isinstance(encoder, SparseEncoder):  # no training row has a spare column
        sources = np.pad(encoder.columns, (0, encoder.n_spare))
    else:
        sources = encoder.sources
    shares = importances(selected.map, problem.X, sources, X.shape[1])
    scores, later = _note_choice(selected, judged, log, settings.verbose), None
    if trial and selected.blend:
        later = trial.later(shares)
        selected.blend.map.later, scores["later"] = later.estimate, later.scores.value
        _note_later(later, trial, log)
    fitted = EncodedMap(encoder, selected.map)
    return DefaultFit(
        fitted,
        scores,
        shares,
        selected,
        examples,
        units,
        has_duplicates,
        not judged.is_search,
        later,
    )


def _encoded(encoder: ColumnEncoder | SparseEncoder, X: Rows) -> Rows:
    if sparse.issparse(X):  # whose points are dense and wide
        return encoder.transform(X).astype(np.float32)
    if len(X) * encoder.n_outputs <= _MOST_CELLS_IN_FLOAT64:
        return encoder.transform(X)
    encoded = np.empty((len(X), encoder.n_outputs), np.float32)
    for piece in pieces(*encoded.shape):
        encoded[piece] = encoder.transform(X[piece])
    return encoded


def _without_outliers(task: Targets, X: Rows, categories: Categories, log: Log) -> Targets:
    def points() -> Rows:
        return _encoded(next(iter(scalings(X, categories, False).values())), X)

    if len(outliers := task.outliers(points)):
        size = np.abs(task.values[outliers]).max()
        log.note(
            "Left out",
            f"{counted(len(outliers), 'row')} with an outlying target, as large as {size:g}",
        )
    return task.without_rows(outliers)


def _without_near_duplicates(
    examples: Examples, encoded: Rows, finds_groups: bool, log: Log
) -> tuple[Examples, Rows, bool]:
    """Merge the rows that were made from others, and group those that come in tight clusters."""
    near, n = duplicates.NearestOthers(encoded), len(examples)
    originals = duplicates.jittered_originals(near, examples.task.strata)
    if originals is None:
        originals = duplicates.interpolated_originals(near, examples.X, examples.task.strata)
    if originals is not None:
        examples, encoded = examples.merged_into(originals), encoded[np.unique(originals)]
        log.note("Rows", f"{n - len(examples):,} are jittered or interpolated, and count as copies")
        near = duplicates.NearestOthers(encoded)
    if not finds_groups or (groups := duplicates.subject_groups(near, examples.task)) is None:
        return examples, encoded, False
    log.note("Rows", f"they form {counted(groups.max() + 1, 'tight cluster')}, each held out whole")
    examples.task = replace(examples.task, groups=groups)
    return examples, encoded, True


def _better_scaling(
    encoders: dict[str, ColumnEncoder | SparseEncoder], X: Rows, task: Task, seed: int
) -> str:
    if len(encoders) > 1 and len(task) > MOST_HELD:
        some = np.random.default_rng(seed).permutation(len(task))[:MOST_HELD]
        rows, task = task.subset(np.sort(some))
        X = X[rows]
    if len(encoders) == 1 or not (splits := task.splits(seed, enough=len(task))):
        return next(iter(encoders))

    def score(name: str) -> Scores:
        problem = ViewProblem(encoders[name].transform(X), task, seed)
        points = plain_view(problem).final.transform(problem.X) if task.is_search else problem.X
        return cross_score(lambda split: Placement(split, points), task, task.pooled(splits))

    return select(encoders, score, confidence=task.confidence).winner


def _note_rows(examples: Examples, log: Log) -> None:
    copies = examples.copies[examples.copies >= 0]
    n_rows, n_distinct = len(copies), len(np.unique(copies))
    if n_distinct < n_rows:
        usual = ", and a new copy is taken for the usual query" * examples.holds_out_copies
        log.note("Rows", f"{n_distinct:,} of {n_rows:,} are distinct{usual}")


def _note_choice(selected: Selected, task: Task, log: Log, verbose: bool) -> dict[str, float]:
    if (choice := selected.choice) is None:
        log.note("Chosen", "the plain metric, since too little is known to hold any out")
        return {"plain": np.nan, "chosen": np.nan}
    for metric, scores in zip(choice.tried, choice.scores, strict=True) if verbose else ():
        log.note("Tried", f"{scores.value:6.3f}  {metric.name}")
    found = {"plain": choice.scores[0].value, "chosen": choice.nested_value()}
    if task.confidence and not choice.position:  # whatever a less wary rule would try
        found["chosen"] = found["plain"]
    log.note("Chosen", choice.winner.name)
    if selected.blend is not None:
        log.note("Model", ", ".join(selected.blend.parts) or "the mean")
    held = held_rows(choice.winner.view.splits)
    others = f"{found['plain']:.3f} for the plain metric"
    if (targets := task.known_targets) is not None:
        found["baseline"] = targets.baseline(held).value
        others += f", {found['baseline']:.3f} for {targets.trivial_guess}"
    items = counted(len(held), f"held-out {task.item}") + task.held_out_as
    log.note("Score", f"{task.measure} {found['chosen']:.3f} on {items}; {others}")
    return found


def _note_later(later: Later, trial: ForwardTrial, log: Log) -> None:
    name, score = repr(trial.order.name), f"{trial.problem.task.measure} {later.scores.value:.3f}"
    if trial.is_sorted:
        log.note("Score", f"{score} without {name}, which numbers rows that the target sorts")
    else:
        groups = later.scores.groups
        least = min(later.scores.subset(groups == each).value for each in np.unique(groups))
        log.note("Score", f"{score} on later rows by {name}, and {least:.3f} in their worst period")
    if later.estimate:
        log.note("Later rows", f"beyond the range of {name}, predicted {trial.choice}")

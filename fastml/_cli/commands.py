"""The commands that fit, apply and edit a model."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastml
from fastml._cli import data, methods, output, queries, report
from fastml._cli.table import listed
from fastml._columns.cells import Column
from fastml._model.storage.files import locked
from fastml._model.summary import counted
from fastml._typing import Array

_FEW_ROWS = 1000  # up to here, cross-validation is repeated by default


def compare(options: Namespace) -> None:
    """Cross-validate methods against Euclidean k-NN."""
    from sklearn.dummy import DummyClassifier, DummyRegressor

    from fastml._evaluation.retrieval import RETRIEVAL_SCORES

    output.check_destination(options.plot, options.table)
    if options.plot:
        output.chart_format(options.plot)
    table = data.digits(options) if options.table is None else data.labelled(options)
    _check_folds(options.folds, table)
    if table.weights is not None and options.scoring in RETRIEVAL_SCORES:
        raise ValueError(
            f"The rows have weights, which {options.scoring} cannot use. Choose a --scoring of "
            "predictions, or remove the weights."
        )
    names = list(dict.fromkeys([methods.BASELINE, *(options.methods or methods.suited_to(table))]))
    for name in names:
        methods.check_suited(name, table)
    positive = table.positive if options.scoring else None  # f1 and the like look for a 1
    on_the_same_splits = partial(
        fastml.compare,
        X=table.X,
        y=table.y if positive is None else (table.y == positive).astype(int),
        groups=table.groups,
        sample_weight=table.weights,
        scoring=options.scoring,
        cv=options.folds,
        n_repeats=options.repeats or (3 if len(table.y) <= _FEW_ROWS else 1),
        random_state=options.seed,
    )
    learners = {name: methods.learner(name) for name in names}
    if options.scoring in RETRIEVAL_SCORES:
        models = {
            name: methods.searcher(one, table, options.seed) for name, one in learners.items()
        }
        guess = {}
    else:
        models = {
            name: methods.predictor(one, table, options.neighbors, options.seed)
            for name, one in learners.items()
        }
        name, dummy = ("mean", DummyRegressor) if table.regress else ("majority", DummyClassifier)
        guess = {"name": name, "score": float(on_the_same_splits([dummy()]).scores.mean())}
    comparison = on_the_same_splits(models, verbose=sys.stderr.isatty())
    if options.json:
        facts = report.shape(table) | {"neighbors": options.neighbors, "guess": guess or None}
        facts |= {} if positive is None else {"positive": positive}
        facts |= {"notes": [*table.notes, *(": ".join(line) for line in table.reading)]}
        print(json.dumps(facts | comparison.to_dict(), indent=2))
    else:
        print(report.of_comparison(options, table, comparison, guess))
        if positive is not None:
            print(f"The positive class, for a score that has one, is {positive!r}.")
    if options.plot:
        output.write_chart(options.plot, comparison)


def fit(options: Namespace) -> None:
    """Fit a classifier or a regressor to a table, and save it."""
    output.check_destination(options.output, options.table)
    learner = methods.learner(options.method, options.set)
    options.ignore += [options.id] if options.id else []
    table = data.labelled(options)
    methods.check_suited(options.method, table)
    if sys.stderr.isatty():
        print(f"Fitting {options.method}...", file=sys.stderr)
        if hasattr(learner, "verbose"):
            learner.set_params(verbose=True)
    model = methods.predictor(learner, table, options.neighbors, options.seed)
    X = table.as_stored if options.method == "auto" else table.X
    model.fit(X, table.y, table.weights, table.groups, ids=table.ids if options.id else None)
    rows = model.learner_._check_rows(X) if options.explain else None
    plans = {name: plan.to_fields() for name, plan in table.plans.items()}
    origin = queries.Origin(table.targets, options.missing, table.skipped, rows, plans, options.id)
    origin.store(model)
    with locked(options.output):  # or an `add` that is under way would put the old model back
        model.save(options.output)
    print(report.of_fit(options, table, model))


def predict(options: Namespace) -> None:
    """Write each row's class or value and, if asked, its nearest training rows."""
    output.check_destination(options.output, options.table, options.model)
    model = _predictor(options.model)
    if options.probabilities and not hasattr(model, "predict_proba"):
        raise ValueError(f"{options.model} predicts real values, which have no --probabilities.")
    if options.interval and not hasattr(model, "predict_interval"):
        raise ValueError(f"{options.model} predicts classes, which have no --interval.")
    asked = queries.Queries(options, model)
    if options.explain and asked.origin.rows is None:
        raise ValueError(
            f"{options.model} does not hold the cells of its rows, which --explain needs. Fit it "
            "with `fastml fit --explain`, or call its `explain` in Python."
        )
    output.write_table(options.output, _results(asked, partial(_predictions, asked)))


def _predictions(asked: queries.Queries, X: Array) -> dict[str, Array]:
    options, origin, model = asked.options, asked.origin, asked.twin
    found = model.predict(X)
    names = [] if found.ndim == 1 else _target_names(origin, found.shape[1])
    columns = _named("prediction", found, names)
    if options.probabilities:
        columns |= _named("probability", model.predict_proba(X), names or model.classes_)
    if options.interval:
        bounds = model.predict_interval(X, options.interval)
        columns |= _named("lower", bounds[..., 0], names) | _named("upper", bounds[..., 1], names)
    if options.novelty:
        columns["novelty"] = model.novelty(X)
    if n_neighbors := options.neighbors or int(options.explain):
        (distances, found), labels = model.kneighbors(X, n_neighbors), model.targets_
        for k in range(n_neighbors):
            columns[f"neighbor_{k + 1}"] = asked.names[found[:, k]]
            columns |= _named(f"label_{k + 1}", labels[found[:, k]], names)
            columns[f"distance_{k + 1}"] = distances[:, k]
            if options.explain and origin.rows is not None:
                shares = asked.learner._explain(X, origin.rows[found[:, k]])
                columns |= _shares(f"share_{k + 1}", shares, asked.model)
    return columns


def transform(options: Namespace) -> None:
    """Write each row's coordinates in the learned space."""
    output.check_destination(options.output, options.table, options.model)
    model = _loaded(options.model)
    learner = getattr(model, "learner_", model)
    if not hasattr(learner, "transform"):
        raise ValueError(
            f"{type(learner).__name__} has a metric for each row, and no space to transform to. "
            "Use `fastml predict`, or fit another method."
        )
    asked = queries.Queries(options, model)

    def components(X: Array) -> dict[str, Array]:
        Z = np.asarray(getattr(asked.twin, "learner_", asked.twin).transform(X))
        return _named("component", Z, range(1, Z.shape[1] + 1))

    output.write_table(options.output, _results(asked, components))


def add(options: Namespace) -> None:
    """Index more rows under a model's metric, without learning it again."""
    output.check_destination(options.output, options.table)
    with _editing(options):
        _add(options)


def remove(options: Namespace) -> None:
    """Erase some of a model's rows."""
    output.check_destination(options.output)
    with _editing(options):
        model = _predictor(options.model)
        origin = queries.Origin.of(model)
        known = origin.positions(model)
        if unknown := [name for name in options.ids if name not in known]:
            raise ValueError(f"{options.model} has no row {listed(unknown)}, so none was removed.")
        positions = sorted({known[name] for name in options.ids})
        model.remove(model._ids_at(np.array(positions)))
        origin.without(positions).store(model)
        model.save(options.output)
    fewer = counted(len(positions), "row")
    print(
        output.printable(f"Saved {options.output}: {fewer} fewer, {model.n_samples_fit_} in all.")
    )


def _editing(options: Namespace) -> AbstractContextManager[None]:
    """In place, a run waits and then reads the other's edits too. It must not write over them."""
    in_place = Path(options.model).resolve() == Path(options.output).resolve()
    return locked(options.output, wait=in_place)


def _add(options: Namespace) -> None:
    model = _predictor(options.model)
    asked, before = queries.Queries(options, model), getattr(model, "classes_", None)
    if options.id and not model._has_given_ids_:
        raise ValueError(f"The rows of {options.model} go by numbers. For ids, use `fit --id`.")
    options.id = options.id or asked.origin.id
    origin, (whole,) = asked.origin, map(data.with_data, asked.sheets(in_batches=False))
    for name in origin.targets if whole.omits_zeros and len(origin.targets) > 1 else ():
        whole.columns.setdefault(name, Column(name, np.zeros(len(whole.rows))))
    X, y, sheet = asked.labelled(whole, data.target_names(whole, options.target or origin.targets))
    start = (model._next_id_ or model.n_samples_fit_) + len(origin.skipped)
    places = start + np.flatnonzero(~np.isin(whole.rows, sheet.rows))
    ids, notes = None, list(sheet.notes)
    if options.id:
        texts, known, own = sheet.ids(options.id), origin.positions(model), asked.names
        replaced = [known[text] for text in texts if text in known]
        ids = [own[known[text]] if text in known else _like(own[0], text) for text in texts]
        origin = origin.without(replaced)
        notes += [f"Replaced {counted(len(replaced), 'row')} of the same id."] * bool(replaced)
    if origin.rows is not None:
        origin = origin._replace(rows=np.vstack([origin.rows, X]))
    asked.twin.add(X, y, sample_weight=sheet.weights, ids=ids)
    model = asked.with_added_rows()
    origin._replace(skipped=[*origin.skipped, *places.tolist()]).store(model)
    model.save(options.output)
    n_more = model.n_samples_fit_ - asked.model.n_samples_fit_
    print(report.of_addition(options, model, n_more, notes, before))


def _like(example: Any, text: str) -> Any:
    """A typed id as an integer or a UUID, if the model's are, and if it reads back the same."""
    with suppress(ValueError, OverflowError):
        if str(typed := type(example)(text)) == text:
            return typed
    return text


def _loaded(path: str) -> Any:
    model = fastml.load(path)
    if hasattr(model, "match"):
        raise ValueError(f"{path} holds a record matcher. Use `fastml match --model`.")
    return model


def _predictor(path: str) -> Any:
    model = _loaded(path)
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a learner, not a classifier. Use `fastml transform`.")
    if not hasattr(model, "kneighbors"):
        raise ValueError(f"{path} holds a classifier of pairs. Use it from Python.")
    return model


def _check_folds(folds: int, table: data.Labelled) -> None:
    if table.groups is not None:
        most, what = len(set(table.groups)), "the number of groups"
    elif table.regress or table.y.ndim > 1:
        most, what = len(table.y) // 2, "half the rows"
    else:
        most, what = np.unique(table.y, return_counts=True)[1].max(), "the largest class's rows"
    if not 2 <= folds <= most:
        raise ValueError(f"--folds must be from 2 to {most}, {what}.")


def _results(
    asked: queries.Queries, answer: Callable[[Array], dict[str, Array]]
) -> Iterator[dict[str, Array]]:
    """For each batch: the columns given as --keep, and its answers. An unread row has none."""
    for sheet in asked.sheets(in_batches=True):
        keep = sheet.find(asked.options.keep, "given as --keep")
        is_unread = np.isin(sheet.rows, [] if asked.takes_missing_values else [*sheet.empty_rows])
        found = answer(asked.matrix(sheet.without(is_unread)))
        for note in sheet.notes:
            output.say("note", note)
        for name in found.keys() & keep:
            raise ValueError(f"Cannot --keep {name!r}: the output has its own. Rename the column.")
        for name, values in found.items() if is_unread.any() else ():
            found[name] = np.full(len(is_unread), None)
            found[name][~is_unread] = values
        yield {name: sheet.as_written(name) for name in keep} | found


def _target_names(origin: queries.Origin, count: int) -> Sequence[Any]:
    return origin.targets if len(origin.targets) == count else range(1, count + 1)


def _named(prefix: str, values: Array, names: Iterable[Any]) -> dict[str, Array]:
    """One column under the prefix, or several under it and their names."""
    if values.ndim == 1:
        return {prefix: values}
    return {f"{prefix}_{name}": column for name, column in zip(names, values.T, strict=True)}


def _shares(prefix: str, shares: Array, model: Any) -> dict[str, Array]:
    """A column for each of those that the model reads."""
    read = np.unique(model.learner_._reader.sources)
    return _named(prefix, shares[:, read].round(4), model.feature_names_in_[read])

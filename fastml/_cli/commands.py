"""The five commands."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastml
from fastml._cli import data, methods, output, queries, report
from fastml._cli.table import Sheet
from fastml._model.storage.files import locked
from fastml._typing import Array, Table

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
    table = data.labelled(options)
    methods.check_suited(options.method, table)
    if sys.stderr.isatty():
        print(f"Fitting {options.method}...", file=sys.stderr)
        if hasattr(learner, "verbose"):
            learner.set_params(verbose=True)
    model = methods.predictor(learner, table, options.neighbors, options.seed)
    X = table.as_stored if options.method == "auto" else table.X
    model.fit(X, table.y, table.weights, table.groups)
    rows = model.learner_._check_rows(X)
    queries.Origin(table.targets, options.missing, table.skipped, rows).store(model)
    with locked(options.output):  # or an `add` that is under way would put the old model back
        model.save(options.output)
    print(report.of_fit(options, table, model))


def predict(options: Namespace) -> None:
    """Write each row's class or value and, if asked, its nearest training rows."""
    output.check_destination(options.output, options.table, options.model)
    model = _predictor(options.model)
    if options.probabilities and not hasattr(model, "predict_proba"):
        raise ValueError(f"{options.model} predicts real values, which have no --probabilities.")
    origin = queries.Origin.of(model)
    if options.explain and origin.rows is None:
        raise ValueError(
            f"{options.model} does not hold the cells of its rows, which --explain needs. Fit it "
            "again with `fastml fit`, or call its `explain` in Python."
        )
    sheet, X, is_read = _rows_to_apply(options, model)
    found = model.predict(X)
    names = [] if found.ndim == 1 else _target_names(origin, found.shape[1])
    columns = _named("prediction", found, names)
    if options.probabilities:
        columns |= _named("probability", model.predict_proba(X), names or model.classes_)
    if n_neighbors := options.neighbors or int(options.explain):
        (distances, found), labels = model.kneighbors(X, n_neighbors), model.targets_
        cells = model.learner_._check_rows(X) if options.explain else None
        for k in range(n_neighbors):
            columns[f"neighbor_{k + 1}"] = origin.row_numbers(found[:, k])
            columns |= _named(f"label_{k + 1}", labels[found[:, k]], names)
            columns[f"distance_{k + 1}"] = distances[:, k]
            if cells is not None and origin.rows is not None:
                shares = model.learner_._explain(cells, origin.rows[found[:, k]])
                columns |= _shares(f"share_{k + 1}", shares, model)
    _write(options, sheet, is_read, columns)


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
    sheet, X, is_read = _rows_to_apply(options, model)
    Z = np.asarray(learner.transform(X))
    _write(options, sheet, is_read, _named("component", Z, range(1, Z.shape[1] + 1)))


def add(options: Namespace) -> None:
    """Index more rows under a model's metric, without learning it again."""
    output.check_destination(options.output, options.table)
    # In place, a run waits and then reads the other's rows too. From another model, it would
    # write over them.
    in_place = Path(options.model).resolve() == Path(options.output).resolve()
    with locked(options.output, wait=in_place):
        _add(options)


def _add(options: Namespace) -> None:
    model = _predictor(options.model)
    origin, before = queries.Origin.of(model), getattr(model, "classes_", None)
    whole = data.with_data(queries.read_sheet(options, model))
    for name in origin.targets if whole.omits_zeros and len(origin.targets) > 1 else ():
        whole.columns.setdefault(name, np.zeros(len(whole.rows)))
    names = data.target_names(whole, options.target or origin.targets)
    X, y, sheet = queries.labelled(whole, names, options, model)
    start = model.n_samples_fit_ + len(origin.skipped)
    places = start + np.flatnonzero(~np.isin(whole.rows, sheet.rows))
    if origin.rows is not None:
        origin = origin._replace(rows=np.vstack([origin.rows, model.learner_._check_rows(X)]))
    origin._replace(skipped=[*origin.skipped, *places.tolist()]).store(model)
    model.add(X, y, sample_weight=sheet.weights).save(options.output)
    print(report.of_addition(options, model, len(y), sheet.notes, before))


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


def _rows_to_apply(options: Namespace, model: Any) -> tuple[Sheet, Table, Array]:
    """The table, and the model's columns of those rows that it can take."""
    sheet = queries.read_sheet(options, model)
    is_read = ~np.isin(
        sheet.rows, [] if queries.takes_missing_values(model) else list(sheet.empty_rows)
    )
    X = queries.features(sheet.without(~is_read), options, model)
    for note in sheet.notes:
        output.say("note", note)
    return sheet, X, is_read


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


def _write(options: Namespace, sheet: Sheet, is_read: Array, found: dict[str, Array]) -> None:
    """The columns given as --keep, and what was found. A row that was not read stays empty."""
    kept = {name: sheet.text(name) for name in sheet.find(options.keep, "given as --keep")}
    for name in kept.keys() & found.keys():
        raise ValueError(f"Cannot --keep {name!r}: the output has its own. Rename the column.")
    for name, values in () if is_read.all() else found.items():
        found[name] = np.full(len(is_read), None)
        found[name][is_read] = values
    output.write_table(options.output, {**kept, **found})

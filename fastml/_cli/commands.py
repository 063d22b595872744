"""The five commands."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import fastml
from fastml._cli import data, methods, output, report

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
    names = list(dict.fromkeys([methods.BASELINE, *(options.methods or methods.suited_to(table))]))
    for name in names:
        methods.check_suited(name, table)
    positive = table.positive if options.scoring else None  # f1 and the like look for a 1
    on_the_same_splits = partial(
        fastml.compare,
        X=table.X,
        y=table.y if positive is None else (table.y == positive).astype(int),
        groups=table.groups,
        scoring=options.scoring,
        cv=options.folds,
        n_repeats=options.repeats or (3 if len(table.y) <= _FEW_ROWS else 1),
        test="corrected_t",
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
    model.fit(table.X, table.y).save(options.output)
    print(report.of_fit(options, table, model))


def predict(options: Namespace) -> None:
    """Write each row's class or amount and, if asked, its nearest training rows."""
    output.check_destination(options.output, options.table, options.model)
    model = _predictor(options.model)
    if options.probabilities and not hasattr(model, "predict_proba"):
        raise ValueError(f"{options.model} predicts amounts, which have no --probabilities.")
    X, sheet = data.for_model(options, model)
    kept = data.carried(sheet, options)
    columns = {"prediction": model.predict(X)}
    if options.probabilities:
        names = (f"probability_{label}" for label in model.classes_)
        columns |= zip(names, model.predict_proba(X).T, strict=True)
    if options.neighbors:
        distances, found = model.kneighbors(X, options.neighbors)
        for k in range(options.neighbors):
            columns[f"neighbor_{k + 1}"] = found[:, k] + 1
            columns[f"label_{k + 1}"] = model.targets_[found[:, k]]
            columns[f"distance_{k + 1}"] = distances[:, k]
    _write(options.output, kept, columns)


def transform(options: Namespace) -> None:
    """Write each row's coordinates in the learned space."""
    output.check_destination(options.output, options.table, options.model)
    model = fastml.load(options.model)
    learner = getattr(model, "learner_", model)
    if not hasattr(learner, "transform"):
        raise ValueError(
            f"{type(learner).__name__} has a metric for each row, and no space to transform to. "
            "Use `fastml predict`, or fit another method."
        )
    X, sheet = data.for_model(options, model)
    kept = data.carried(sheet, options)
    # In a model of the first release, the names end at the classifier.
    Z = learner.transform(X if hasattr(learner, "feature_names_in_") else np.asarray(X))
    _write(options.output, kept, {f"component_{k + 1}": z for k, z in enumerate(Z.T)})


def add(options: Namespace) -> None:
    """Index more rows under a model's metric, without learning it again."""
    output.check_destination(options.output, options.table)
    model = _predictor(options.model)
    X, sheet = data.for_model(options, model)
    before = getattr(model, "classes_", None)
    y = data.targets(sheet, data.target_name(sheet, options), options, regress=before is None)
    model.add(X, y if before is None else data.as_classes(y, before)).save(options.output)
    print(report.of_addition(options, model, len(y), before))


def _predictor(path: str) -> Any:
    model = fastml.load(path)
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a learner, not a classifier. Use `fastml transform`.")
    if not hasattr(model, "kneighbors"):
        raise ValueError(f"{path} holds a classifier of pairs. Use it from Python.")
    return model


def _check_folds(folds: int, table: data.Labelled) -> None:
    if table.groups is not None:
        most, what = len(set(table.groups)), "the number of groups"
    elif table.regress:
        most, what = len(table.y) // 2, "half the rows"
    else:
        most, what = np.unique(table.y, return_counts=True)[1].max(), "the largest class's rows"
    if not 2 <= folds <= most:
        raise ValueError(f"--folds must be from 2 to {most}, {what}.")


def _write(path: str | None, kept: dict[str, Sequence[str]], found: dict[str, Any]) -> None:
    for name in kept.keys() & found.keys():
        raise ValueError(f"Cannot --keep {name!r}: the output has its own. Rename the column.")
    output.write_table(path, kept | found)

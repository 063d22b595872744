"""The four commands."""

import json
import sys
from argparse import Namespace

import numpy as np

import fastml
from fastml._cli import data, methods, output

_FEW_ROWS = 1000  # up to here, cross-validation is repeated by default


def compare(options: Namespace) -> None:
    """Cross-validate methods against Euclidean k-NN."""
    output.check_destination(options.plot, options.table)
    if options.plot:
        output.chart_format(options.plot)
    if options.table is None and (options.target or options.ignore):
        raise ValueError("--target and --ignore need a TABLE. Name the file first.")
    if options.table is None:
        from sklearn.datasets import load_digits

        (X, y), source = load_digits(return_X_y=True), "scikit-learn's digits"
    else:
        (X, y), source = data.labelled(options), options.table
    sizes = np.unique(y, return_counts=True)[1]
    if not 2 <= options.folds <= sizes.max():
        raise ValueError(f"--folds must be from 2 to {sizes.max()}, the rows of the largest class.")
    names = dict.fromkeys([methods.BASELINE, *options.methods])
    comparison = fastml.compare(
        {name: methods.classifier(name, options.neighbors, options.seed) for name in names},
        X,
        y,
        cv=options.folds,
        n_repeats=options.repeats or (3 if len(y) <= _FEW_ROWS else 1),
        test="corrected_t",
        random_state=options.seed,
        verbose=sys.stderr.isatty(),
    )
    shape = {"rows": len(y), "features": X.shape[1], "classes": len(sizes)}
    if options.json:
        print(json.dumps(shape | {"neighbors": options.neighbors} | comparison.to_dict(), indent=2))
    else:
        facts = ", ".join(f"{count} {what}" for what, count in shape.items())
        vote = (
            "k-NN, each with its own k"
            if options.neighbors == "auto"
            else f"{options.neighbors}-NN"
        )
        print(f"{source}: {facts}; {vote}\n\n{comparison}")
    if options.plot:
        output.write_chart(options.plot, comparison.to_dict())


def fit(options: Namespace) -> None:
    """Fit a classifier to a table and save it."""
    output.check_destination(options.output, options.table)
    model = methods.classifier(options.method, options.neighbors, options.seed, options.set)
    if sys.stderr.isatty():
        print(f"Fitting {options.method}...", file=sys.stderr)
        if hasattr(model.learner, "verbose"):
            model.set_params(learner__verbose=True)
    X, y = data.labelled(options)
    model.fit(X, y).save(options.output)
    print(
        f"Saved {options.output}: {options.method} on {len(y)} rows, {X.shape[1]} features and "
        f"{len(model.classes_)} classes."
    )


def predict(options: Namespace) -> None:
    """Write each row's class and, if asked, its nearest training rows."""
    output.check_destination(options.output, options.table, options.model)
    model = fastml.load(options.model)
    if not hasattr(model, "predict"):
        raise ValueError(
            f"{options.model} holds a learner, not a classifier. Use `fastml transform`."
        )
    X = data.for_model(options, model)
    columns = {"prediction": model.predict(X)}
    if options.neighbors:
        distances, found = model.kneighbors(X, options.neighbors)
        for k in range(options.neighbors):
            columns[f"neighbor_{k + 1}"] = found[:, k] + 1
            columns[f"label_{k + 1}"] = model.classes_[model._codes_[found[:, k]]]
            columns[f"distance_{k + 1}"] = distances[:, k]
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    output.write_csv(options.output, list(columns), rows)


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
    X = data.for_model(options, model)
    Z = learner.transform(X if learner is model else np.asarray(X))  # names end at the classifier
    header = [f"component_{k + 1}" for k in range(Z.shape[1])]
    output.write_csv(options.output, header, (row.tolist() for row in Z))

"""What the commands say about their work."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml._cli.data import Labelled
from fastml._cli.output import printable
from fastml._cli.table import listed
from fastml._typing import Array

# As many as fit on a line.
_LEADING_COLUMNS = 5


def shape(table: Labelled) -> dict[str, int]:
    """The counts of rows, features, and any classes or several targets."""
    counts = {"rows": len(table.y), "features": table.X.shape[1]}
    if table.y.ndim > 1:
        return counts | {"targets": table.y.shape[1]}
    return counts if table.regress else counts | {"classes": len(set(table.y))}


def of_table(source: str, table: Labelled, with_columns: bool = True) -> str:
    """What was read, so that a misreading shows."""
    facts = [_counted(count, what) for what, count in shape(table).items()]
    if n_missing := 0 if isinstance(table.X, np.ndarray) else int(table.X.isna().sum().sum()):
        facts.insert(2, _counted(n_missing, "missing values"))
    if table.regress:
        facts.append(f"values from {table.y.min():g} to {table.y.max():g}")
    if table.groups is not None:
        facts.append(_counted(len(set(table.groups)), "groups"))
    columns = [f"{topic}: {text}" for topic, text in table.reading if with_columns]
    return "\n".join(map(printable, [f"{source}: {', '.join(facts)}", *table.notes, *columns]))


def of_comparison(
    options: Namespace, table: Labelled, comparison: Any, guess: dict[str, Any]
) -> str:
    """The comparison's table, and the score of a `guess` that looks at no column."""
    vote = f"{options.neighbors}-NN".replace("auto-NN", "k-NN, each with its own k")
    first, *rest = of_table(options.table or "scikit-learn's digits", table).split("\n")
    lines = [f"{first}; {vote}" if guess else first, *rest, "", str(comparison)]
    if guess:
        score = _score(guess["score"], comparison.scoring)
        lines.append(f"Always predicting the {guess['name']} scores {score}.")
    else:
        lines.append(
            "Each held-out row searches the others. 100% means that its class comes first."
        )
    return "\n".join(lines)


def of_fit(options: Namespace, table: Labelled, model: Any) -> str:
    """What was read, how well the metric does, and which columns it rests on."""
    has_reading = hasattr(model, "column_types_")
    lines = [of_table(options.table, table, with_columns=not has_reading), "", str(model.summary())]
    if not hasattr(model.learner_, "validation_scores_"):
        lines.append(f"`fastml compare --methods {options.method}` scores it.")
    lines.append("")
    if (shares := getattr(model, "feature_importances_", None)) is not None:
        leading = np.argsort(-shares, kind="stable")[:_LEADING_COLUMNS]
        lines.append("Columns that matter most:")
        for at in leading[shares[leading] >= shares.max() / 100]:
            lines.append(f"{shares[at]:6.0%}  {printable(model.feature_names_in_[at])}")
    return "\n".join([*lines, f"Saved {options.output}: {options.method}."])


def of_addition(
    options: Namespace, model: Any, added: int, notes: Sequence[str], classes_before: Array | None
) -> str:
    """How many rows the model has now, and which classes are new: a slip makes one too."""
    line = f"Saved {options.output}: {_counted(added, 'rows')} more, {model.n_samples_fit_} in all."
    new = [] if classes_before is None else np.setdiff1d(model.classes_, classes_before).tolist()
    line += f" New classes: {listed(new)}." * bool(new)
    return "\n".join(map(printable, [*notes, line]))


def _counted(count: int, plural: str) -> str:
    singular = "class" if plural == "classes" else plural[:-1]
    return f"{count} {singular if count == 1 else plural}"


def _score(score: float, scoring: str) -> str:
    return f"{score:.2%}" if scoring == "accuracy" else f"{score:.4g}"

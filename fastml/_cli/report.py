"""What the commands say about their work."""

from argparse import Namespace
from typing import Any

import numpy as np

from fastml._cli.data import Labelled, holds_numbers
from fastml._cli.output import printable
from fastml._cli.table import listed
from fastml._typing import Array

_LEADING_COLUMNS = 5


def shape(table: Labelled) -> dict[str, int]:
    """The counts of rows, features and any classes."""
    classes = {} if table.regress else {"classes": len(set(table.y))}
    return {"rows": len(table.y), "features": table.X.shape[1]} | classes


def of_table(source: str, table: Labelled) -> str:
    """What was read, so that a misreading shows."""
    facts = [_counted(count, what) for what, count in shape(table).items()]
    if gaps := int(np.asarray(table.X != table.X).sum()):  # only NaN differs from itself
        facts.insert(2, _counted(gaps, "gaps"))
    if table.regress:
        facts.append(f"amounts from {table.y.min():g} to {table.y.max():g}")
    if table.groups is not None:
        facts.append(_counted(len(set(table.groups)), "groups"))
    lines = [f"{source}: {', '.join(facts)}"]
    if (is_text := ~holds_numbers(table.X)).any():
        lines.append(f"Read as categories: {listed(list(table.X.columns[is_text]))}")
    return "\n".join(lines)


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
    lines = [of_table(options.table, table)]
    scores = getattr(model.learner_, "validation_scores_", {"chosen": np.nan})
    if np.isfinite(scores["chosen"]):
        scoring = "R2" if table.regress else "accuracy"
        chosen, plain = (_score(scores[metric], scoring) for metric in ("chosen", "plain"))
        lines.append(f"Held-out {scoring}: {chosen}, against {plain} for the plain metric")
    else:
        lines.append(
            f"No rows were held out: `fastml compare --methods {options.method}` scores it."
        )
    if (shares := getattr(model, "feature_importances_", None)) is not None:
        leading = np.argsort(-shares, kind="stable")[:_LEADING_COLUMNS]
        lines.append("Columns that matter most:")
        for at in leading[shares[leading] >= shares.max() / 100]:
            lines.append(f"{shares[at]:6.0%}  {printable(table.X.columns[at])}")
    return "\n".join([*lines, f"Saved {options.output}: {options.method}."])


def of_addition(options: Namespace, model: Any, added: int, classes_before: Array | None) -> str:
    """How many rows the model has now, and which classes are new: a slip makes one too."""
    line = f"Saved {options.output}: {_counted(added, 'rows')} more, {model.n_samples_fit_} in all."
    new = [] if classes_before is None else np.setdiff1d(model.classes_, classes_before).tolist()
    return f"{line} New classes: {listed(new)}." if new else line


def _counted(count: int, plural: str) -> str:
    singular = "class" if plural == "classes" else plural[:-1]
    return f"{count} {singular if count == 1 else plural}"


def _score(score: float, scoring: str) -> str:
    return f"{score:.2%}" if scoring == "accuracy" else f"{score:.4g}"

"""The classifiers that the command line knows by name."""

import ast
from collections.abc import Sequence
from typing import Any

import fastml
from fastml._registry import METHODS

BASELINE = "euclidean"
_CLASS_NAMES = {name.lower(): name for name in METHODS}
NAMES = ("auto", *_CLASS_NAMES)


def classifier(name: str, n_neighbors: int | str, seed: int, settings: Sequence[str] = ()) -> Any:
    """The named method, with NAME=VALUE `settings` for its learner."""
    learner = None
    if name == BASELINE:
        from sklearn.preprocessing import StandardScaler

        learner = StandardScaler()
    elif name != "auto":
        class_name = _CLASS_NAMES[name]
        learner = getattr(fastml, class_name)(**METHODS[class_name].for_tables)
    for setting in settings:
        if learner is None:
            raise ValueError("The auto method has nothing to --set. Pick another with --method.")
        parameter, equals, text = setting.partition("=")
        if not equals or parameter not in learner.get_params():
            raise ValueError(
                f"Cannot --set {setting!r}: write NAME=VALUE, where {name}'s names are "
                f"{', '.join(learner.get_params())}."
            )
        learner.set_params(**{parameter: _value(text)})
    return fastml.MetricKNNClassifier(learner, n_neighbors, random_state=seed)


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError):
        return text

"""The methods that the command line knows by name."""

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

import fastml
from fastml._cli.arguments import BASELINE, CLASS_NAMES
from fastml._cli.data import Labelled
from fastml._cli.frames import faults, require_numbers
from fastml._columns.dates import elapsed
from fastml._typing import Table


def suited_to(table: Labelled) -> list[str]:
    """The methods to compare when none is named."""
    classic = table.y.ndim == 1 and not table.regress and not faults(table.X)
    return ["sbfiml", "lmnn", "fblmnn", "auto"] if classic else ["auto"]


def check_suited(name: str, table: Labelled) -> None:
    """Refuse a table that the method cannot learn from."""
    if name not in CLASS_NAMES:
        return
    require_numbers(table.X, name, "The auto method takes these; or --ignore them.")
    if table.y.ndim > 1:
        raise ValueError(f"{name} learns from one target. The auto method takes several.")
    if not _learns(name, table.regress):
        able = ", ".join(["auto", *(n for n in CLASS_NAMES if _learns(n, table.regress))])
        kind = "real values" if table.regress else "classes"
        raise ValueError(f"{name} does not learn from {kind}. These do: {able}.")


def _learns(name: str, regress: bool) -> bool:
    from fastml.base import Labels, Values

    kinds = getattr(fastml, CLASS_NAMES[name]).learns_from
    return not kinds or (Values if regress else Labels) in kinds


def learner(name: str, settings: Sequence[str] = ()) -> Any:
    """The named method, with NAME=VALUE `settings`."""
    if name == BASELINE:
        return _plain_encoder()
    method = fastml.AutoMetric() if name == "auto" else getattr(fastml, CLASS_NAMES[name])()
    for setting in settings:
        parameter, equals, text = setting.partition("=")
        if not equals or parameter not in method.get_params():
            raise ValueError(
                f"Cannot --set {setting!r}: write NAME=VALUE, where the names for --method {name} "
                f"are {', '.join(method.get_params())}."
            )
        method.set_params(**{parameter: _value(text)})
    return method


def searcher(method: Any, table: Labelled, seed: int) -> Any:
    """A method as a transformer, for the scores of a search."""
    if table.regress or table.y.ndim > 1:
        raise ValueError("A search is scored by one column of classes. Choose another --scoring.")
    if not hasattr(method, "transform"):
        raise ValueError(f"{type(method).__name__} has no space to search. Leave it out.")
    _inform(method, table)
    unseeded = getattr(method, "random_state", 0) is None
    return method.set_params(random_state=seed) if unseeded else method


def predictor(method: Any, table: Labelled, n_neighbors: int | str, seed: int) -> Any:
    """The nearest neighbours' vote, or their mean, under a method's metric."""
    kind = fastml.MetricKNNRegressor if table.regress else fastml.MetricKNNClassifier
    _inform(method, table)
    return kind(method, n_neighbors, random_state=seed)


def _inform(method: Any, table: Labelled) -> None:
    """Tell the default what is known of the table, where --set has not."""
    if isinstance(method, fastml.AutoMetric):
        unset = {name for name in table.settings if getattr(method, name) in ("auto", None)}
        method.set_params(**{name: table.settings[name] for name in unset})
        method.set_params(target="values" if table.regress else "classes")


def _plain_encoder() -> Any:
    """No learning: numbers standardized, with the mean where missing, and categories one-hot."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

    numbers = FunctionTransformer(_as_floats), SimpleImputer(keep_empty_features=True)
    return make_column_transformer(
        (make_pipeline(*numbers, StandardScaler()), _are_not_categories),
        remainder=OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False),
    )


def _are_not_categories(X: Table) -> list[bool]:
    if isinstance(X, np.ndarray):  # the digits, which need no pandas
        return [True] * X.shape[1]
    return [kind != "category" for kind in X.dtypes]


def _as_floats(X: Table) -> Table:
    """With dates as seconds, and a column for each place in a list."""
    if isinstance(X, np.ndarray):
        return X
    columns = (column.to_numpy() for _, column in X.items())
    return np.column_stack(
        [
            np.vstack(c) if c.dtype == object else elapsed(c) if c.dtype.kind == "M" else c
            for c in columns
        ]
    )


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError):
        return text

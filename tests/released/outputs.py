"""What a fitted model answers, as plain data to hold a later release to."""

import numpy as np
import pandas as pd
from scipy import sparse

METHODS = (
    "predict",
    "predict_proba",
    "kneighbors",
    "transform",
    "distributions",
    "pairwise_distances",
    "metric_tensor",
)


def plain(value):
    if sparse.issparse(value):
        entries = value.tocoo()
        order = np.lexsort((entries.col, entries.row))
        value = {part: getattr(entries, part)[order] for part in ("row", "col", "data")}
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return np.asarray(value).tolist()


def in_form(rows, form):
    """Rows as an "array", a "frame", "sparse" or in "float32"; or columns by name.

    Those are "mixed", with two that have a type, or a "table" of cells as they are.
    """
    if form == "table":
        return pd.DataFrame(rows)
    if form == "mixed":
        return pd.DataFrame(rows).astype({"amount": float, "day": "datetime64[ns]"})
    rows = np.array(rows, np.float32 if form == "float32" else np.float64)
    if form == "frame":
        return pd.DataFrame(rows, columns=list("abcé"))
    return sparse.csr_array(rows) if form == "sparse" else rows


def answers(model, queries, methods=METHODS):
    return {name: plain(getattr(model, name)(queries)) for name in methods if hasattr(model, name)}


def called(model, method, arguments):
    """What a method gives. A dict stands for a table, in the arguments and in the result."""
    given = (pd.DataFrame(each) if isinstance(each, dict) else each for each in arguments)
    found = getattr(model, method)(*given)
    return plain(found.to_dict("list") if isinstance(found, pd.DataFrame) else found)

"""From LIBSVM's text to a sheet, in which a column is named by its index as written."""

import re
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np

from fastml._cli import limits
from fastml._cli.table import Sheet, reading, row_numbers
from fastml._columns.cells import Column
from fastml._typing import Array

_NUMBER = r"(?i:[-+]?+(?:[.\d]++(?:e[-+]?\d++)?+|nan|inf))"
# Any labels, then index:value pairs, on each of the first two lines.
_START = re.compile(
    r"(?:[ \t]*+(?:#.*+)?\n)*+(?=.*?[\dd]:|.*+\n.*?[\dd]:)"
    rf"(?:(?:\d++(?:,\d++)++|[ \t]*+{_NUMBER}(?!:))?+(?:[ \t]++(?:qid|\d++):{_NUMBER})*+"
    r"[ \t]*+(?:#.*+)?(?:\Z|\n++)){2}"
).match
_SEVERAL_LABELS = re.compile(r"(?m)^(?:\d++,|[ \t]++\d++:)").search
# A wrong numbering shifts every column, so it is chosen only on plain evidence: three standard
# errors over these rows, or half the distance.
_ROWS_FOR_NUMBERING, _LEAST_Z, _CLEAR_RATIO = 200, 3, 2


def is_libsvm(text: str) -> bool:
    """Whether a text starts as this format does."""
    return bool(_START(text + "\n0"))  # a file may have one row


def read(text: str) -> Sheet:
    """The target is `label`, or a 0 or 1 for each of several labels. Queries are groups."""
    from sklearn.datasets import load_svmlight_file

    has_several = bool(_SEVERAL_LABELS(text))
    with reading("LIBSVM"):
        stream = BytesIO(text.encode())
        X, y, qid = load_svmlight_file(
            stream, zero_based=True, multilabel=has_several, query_id=True
        )
        if len(qid) not in (0, len(y)):
            raise ValueError("only some rows have a qid")
    labels = sorted({label for row in y for label in row}) if has_several else []
    indices, positions = np.unique(X.indices, return_inverse=True)
    limits.check_cells(len(y) * (len(indices) + len(labels)), len(indices) + len(labels))
    features = type(X)((X.data, positions, X.indptr), shape=(len(y), len(indices))).T.toarray()
    indicators = {
        f"label_{label:g}": np.array([label in row for row in y], float) for label in labels
    }
    columns = (indicators if has_several else {"label": y}) | ({"qid": qid} if len(qid) else {})
    columns |= dict(zip(map(str, indices), features, strict=True))
    return Sheet(
        {name: Column(name, values) for name, values in columns.items()},
        row_numbers(len(y)),
        targets=list(indicators) if has_several else ["label"],
        group="qid" if len(qid) else None,
        omits_zeros=True,
    )


def first_index(sheet: Sheet, model: Any, rows_from: Callable[[int], Array]) -> int:
    """Whether a file numbers a model's unnamed columns from 0 or from 1.

    If it mentions neither end, the answer is the one that puts its rows among the model's own.
    """
    if "0" in sheet.columns or str(model.n_features_in_) in sheet.columns:
        return int("0" not in sheet.columns)
    if hasattr(model, "kneighbors"):
        some = (np.nan_to_num(rows_from(first)[:_ROWS_FOR_NUMBERING]) for first in (0, 1))
        distances = np.hstack([model.kneighbors(rows, 1)[0] for rows in some])
        gains, (least, most) = distances[:, 0] - distances[:, 1], np.sort(distances.mean(axis=0))
        if abs(gains.sum()) > _LEAST_Z * np.linalg.norm(gains) or most > _CLEAR_RATIO * least:
            return int(gains.sum() > 0)
    raise ValueError(
        f"The table has neither a feature 0 nor a feature {model.n_features_in_}, so it may number "
        "them from 0 or from 1. Add --first-index 0 or --first-index 1."
    )

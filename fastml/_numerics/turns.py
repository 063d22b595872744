"""Taking turns at those calls of scikit-learn's that two Python threads must not overlap.

Its checks convert their input inside `warnings.catch_warnings`. If two threads do so at once,
the later to leave restores the other's temporary filters, for good.
"""

import os
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sklearn.utils import validation

from fastml._numerics.checks import without_tensors
from fastml._typing import Table

_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()  # the thread that held it may not exist here


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def in_turn(*inputs: Any) -> AbstractContextManager[Any]:
    """Wait for other threads, unless an input is lazy: its tasks may need turns of their own."""
    return nullcontext() if any(hasattr(each, "__dask_graph__") for each in inputs) else _lock


def check_array(X: Table, **options: Any) -> Any:
    """scikit-learn's function, in turn."""
    with in_turn(X):
        return validation.check_array(without_tensors(X), **options)


def validate_data(estimator: Any, *X_and_y: Any, **options: Any) -> Any:
    """scikit-learn's function, in turn."""
    with in_turn(*X_and_y):
        return validation.validate_data(estimator, *map(without_tensors, X_and_y), **options)

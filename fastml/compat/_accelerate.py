"""Sending scikit-learn's own neighbour searches to fastml's, for the length of a block."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

import sklearn
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier, _base

from fastml.compat._backend import Backend, Method

KNOWN_VERSIONS = ("1.6", "1.7", "1.8", "1.9")  # of scikit-learn, whose private parts this relies on

_is_inside: ContextVar[bool] = ContextVar("fastml_accelerate", default=False)


class _Patches:
    """The first block to open, in any thread, replaces the methods. The last restores them."""

    def __init__(self) -> None:
        self.lock, self.n_open, self.backend = threading.Lock(), 0, Backend(always_sorts=False)
        self.originals: dict[tuple[type, str], Method] = {}

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_open:
                for owner, name, ours in (
                    (_base.NeighborsBase, "_fit", self._fit),
                    (_base.KNeighborsMixin, "kneighbors", self.backend.kneighbors),
                    (_base.RadiusNeighborsMixin, "radius_neighbors", self.backend.radius_neighbors),
                    (KNeighborsClassifier, "predict_proba", self.backend.predict_proba),
                    (RadiusNeighborsClassifier, "predict_proba", self.backend.predict_proba),
                ):
                    self.originals[owner, name] = original = vars(owner)[name]
                    setattr(owner, name, _switch(original, ours))
            self.n_open += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.n_open -= 1
            if not self.n_open:
                for (owner, name), original in self.originals.items():
                    setattr(owner, name, original)
                self.backend.searches.clear()

    def _fit(self, original: Method, estimator: Any, X: Any, y: Any = None) -> Any:
        if _is_inside.get() and estimator.algorithm == "auto":
            return self.backend.fit(original, estimator, X, y)
        self.backend.searches.pop(id(estimator), None)
        return original(estimator, X, y)  # with any tree that was asked for by name


_patches = _Patches()


@cache
def _switch(original: Method, ours: Method) -> Method:
    @wraps(original)
    def method(estimator: Any, *arguments: Any, **options: Any) -> Any:
        # An estimator that a block has used stays served in the threads that it is passed to.
        if _patches.n_open and (_is_inside.get() or id(estimator) in _patches.backend.searches):
            return ours(original, estimator, *arguments, **options)
        return original(estimator, *arguments, **options)

    return method


@contextmanager
def accelerate() -> Iterator[None]:
    """Run scikit-learn's own neighbour searches on fastml's, inside a ``with`` block.

    ``TSNE``, ``DBSCAN``, ``Isomap``, imbalanced-learn's ``SMOTE`` and whatever else calls
    ``kneighbors`` or ``radius_neighbors`` need no change. A metric that does not reduce to the
    Euclidean distance stays with scikit-learn, as does everything under an unknown version of it.

    Blocks may nest. A block applies to its own thread, and to the estimators that it has used.
    Those hold nothing of fastml. One that is fitted inside with ``algorithm="auto"`` gets no k-d
    tree, so outside it searches by brute force.

    Examples
    --------
    >>> from sklearn.cluster import DBSCAN
    >>> from fastml.compat import accelerate
    >>> with accelerate():
    ...     DBSCAN(eps=1.5, min_samples=2).fit_predict([[0.0], [1.0], [5.0]]).tolist()
    [0, 0, -1]
    """
    if ".".join(re.split(r"\D+", sklearn.__version__)[:2]) not in KNOWN_VERSIONS:
        yield
        return
    token = _is_inside.set(True)
    try:
        with _patches:
            yield
    finally:
        _is_inside.reset(token)

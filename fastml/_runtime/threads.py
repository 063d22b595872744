"""How many threads the compiled loops use, and keeping BLAS out of their way.

BLAS's pools and OpenMP's spin against each other, so BLAS is held to one thread while fastml
works, and the loops split its products themselves.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any

import scipy.linalg.cython_blas  # noqa: F401  (loaded before threadpoolctl looks for it)
from threadpoolctl import ThreadpoolController

from fastml._core import parallel

_active: ContextVar[int | None] = ContextVar("fastml_threads", default=None)
_forked = False


@cache
def _cores() -> int:
    from joblib import cpu_count  # honours affinity and cgroup quotas; slow to import

    return int(cpu_count())


@cache
def _blas_libraries() -> list[Any]:
    # A BLAS that runs on OpenMP already stays serial inside our parallel regions.
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [blas for blas in found if getattr(blas, "threading_layer", None) != "openmp"]


def _set_blas_threads(counts: list[int]) -> None:
    for blas, count in zip(_blas_libraries(), counts, strict=True):
        # threadpoolctl 3.8 ignores every thread but the first to set a limit.
        release = getattr(blas, "clear_controlling_thread", lambda force: None)
        release(force=True)
        blas.set_num_threads(count)
        release(force=True)


class _BlasHold:
    """The limit is process-wide: the first caller in sets it, and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: list[int] = []
        self.before: list[int] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.before = [blas.get_num_threads() for blas in _blas_libraries()]
                _set_blas_threads([1] * len(self.before))
            self.holders.append(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders.remove(threading.get_ident())
            if not self.holders:
                _set_blas_threads(self.before)

    def forget_other_threads(self) -> None:
        held, self.lock = bool(self.holders), threading.Lock()
        self.holders = [holder for holder in self.holders if holder == threading.get_ident()]
        if held and not self.holders:
            _set_blas_threads(self.before)


_blas_hold = _BlasHold()


def _after_fork() -> None:
    global _forked
    _forked = True  # libgomp's pool does not survive a fork: a second thread would hang
    _blas_hold.forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def active_threads() -> int:
    """The thread count of the enclosing `threads` block, or else the default."""
    if _forked or not parallel.OPENMP:
        return 1
    return _active.get() or min(_cores(), parallel.openmp_threads())


@contextmanager
def threads(n_threads: int | None) -> Iterator[None]:
    """Run a block on `n_threads`. None or -1 keeps the enclosing count, or the default."""
    if n_threads is None or (isinstance(n_threads, Integral) and n_threads == -1):
        count = active_threads()
    elif isinstance(n_threads, Integral) and n_threads > 0:
        count = min(int(n_threads), 4 * _cores())  # libgomp aborts if it cannot start them all
    else:
        raise ValueError(f"n_threads must be a positive integer or None, not {n_threads!r}.")
    token = _active.set(count)
    try:
        with _blas_hold:
            yield
    finally:
        _active.reset(token)

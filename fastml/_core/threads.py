"""How many threads the compiled loops use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

from fastml._core import blas_threads as blas
from fastml._core import cores, parallel

_active: ContextVar[int | None] = ContextVar("fastml_threads", default=None)


def _prepare_helper() -> None:
    blas.limit_this_thread()
    cores.unbind_this_thread()


def _after_fork() -> None:
    parallel.forget_teams()
    blas.forget_other_threads()


parallel.on_helper_start(_prepare_helper)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def active_threads() -> int:
    """The thread count of the enclosing `threads` block, or else the default."""
    if not parallel.OPENMP:
        return 1
    return _active.get() or min(cores.count_cores(), cores.openmp_limit())


@contextmanager
def threads(n_threads: int | None) -> Iterator[None]:
    """Run a block on `n_threads`. None or -1 keeps the enclosing count, or the default."""
    if n_threads is None or (isinstance(n_threads, Integral) and n_threads == -1):
        count = active_threads()
    elif isinstance(n_threads, Integral) and n_threads > 0:
        # libgomp aborts if it cannot start them all.
        count = min(int(n_threads), 4 * cores.count_cores())
    else:
        raise ValueError(f"n_threads must be a positive integer or None, not {n_threads!r}.")
    token = _active.set(count)
    try:
        with blas.held():
            yield
    finally:
        _active.reset(token)

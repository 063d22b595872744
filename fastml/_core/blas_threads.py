"""Holding BLAS to one thread while fastml works.

The compiled loops split its products themselves, so that no result depends on a thread count, and
its own threads would only spin against ours. Some builds have one limit for the process, and
others one for each thread. Apple's Accelerate has none that can be set.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import scipy.linalg.cython_blas  # noqa: F401  (loaded before threadpoolctl looks for it)
from threadpoolctl import ThreadpoolController


class _Libraries(NamedTuple):
    by_process: list[Any]
    by_thread: list[Any]


def _is_by_thread(runtime: Any) -> bool:
    """Whether each thread has its own limit in an OpenMP runtime. Microsoft's has one for all."""
    return runtime.prefix != "vcomp"


@cache
def _libraries() -> _Libraries:
    controller, found = ThreadpoolController(), _Libraries([], [])
    for blas in controller.select(user_api="blas").lib_controllers:
        if blas.internal_api == "mkl":
            found.by_thread.append(blas)
        elif blas.internal_api == "openblas" and blas.threading_layer == "openmp":
            # It takes its count from OpenMP's setting.
            for runtime in controller.select(user_api="openmp").lib_controllers:
                (found.by_thread if _is_by_thread(runtime) else found.by_process).append(runtime)
        else:
            found.by_process.append(blas)
    return found


def _set_limits(libraries: list[Any], counts: list[int]) -> list[int]:
    """Set each library's thread count, and return the earlier ones."""
    before = [library.get_num_threads() for library in libraries]
    for library, count in zip(libraries, counts, strict=True):
        # threadpoolctl 3.8 ignores every thread but the first to set a limit.
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(count)
        release(force=True)
    return before


def limit_this_thread() -> list[int]:
    """Set the limits that belong to the calling thread to 1, and return the earlier ones."""
    libraries = _libraries().by_thread
    return _set_limits(libraries, [1] * len(libraries))


class _ProcessHold:
    """The first caller in sets the process's limits, and the last one out lifts them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: list[int] = []
        self.before: list[int] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                libraries = _libraries().by_process
                self.before = _set_limits(libraries, [1] * len(libraries))
            self.holders.append(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders.remove(threading.get_ident())
            if not self.holders:
                _set_limits(_libraries().by_process, self.before)


_process_hold = _ProcessHold()


@contextmanager
def held() -> Iterator[None]:
    """Run a block with every BLAS on one thread, and put the limits back."""
    with _process_hold:
        before = limit_this_thread()
        try:
            yield
        finally:
            _set_limits(_libraries().by_thread, before)


@contextmanager
def openmp_limited(count: int, owns_process: bool = False) -> Iterator[None]:
    """Limit other libraries' OpenMP loops in this thread, or in a worker process that is ours."""
    runtimes = ThreadpoolController().select(user_api="openmp").lib_controllers
    own = [runtime for runtime in runtimes if owns_process or _is_by_thread(runtime)]
    before = _set_limits(own, [count] * len(own))
    try:
        yield
    finally:
        _set_limits(own, before)


def forget_other_threads() -> None:
    """For a forked child, in which the other holders do not exist."""
    hold, was_held = _process_hold, bool(_process_hold.holders)
    hold.lock = threading.Lock()
    hold.holders = [holder for holder in hold.holders if holder == threading.get_ident()]
    if was_held and not hold.holders:
        _set_limits(_libraries().by_process, hold.before)

"""Spreading fits over joblib's workers, whichever backend is active."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed  # these carry its configuration along

from fastml._core.blas_threads import openmp_limited
from fastml._core.threads import active_threads, threads

T = TypeVar("T")


def distribute(
    function: Callable[..., T], calls: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Iterator[T]:
    """The results of the calls, in order. Concurrent calls share the cores between them."""
    n_workers = effective_n_jobs(n_jobs)
    if n_workers == 1 and n_jobs in (None, 1):
        return (function(*arguments) for arguments in calls)
    share = max(1, active_threads() // n_workers)
    tasks = (delayed(_limited)(share, os.getpid(), function, arguments) for arguments in calls)
    try:
        parallel = Parallel(n_jobs, return_as="generator")
    except ValueError:  # this backend reports only when all is done
        parallel = Parallel(n_jobs)
    return iter(parallel(tasks))


def _limited(share: int, caller: int, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    count = min(share, active_threads())  # the worker's machine may be smaller
    with threads(count), openmp_limited(count, owns_process=os.getpid() != caller):
        return function(*arguments)

"""The cores that the process may use, whatever OpenMP has bound the calling thread to.

Under OMP_PROC_BIND or OMP_PLACES, an OpenMP runtime binds the thread that loads it to one core.
From then on the process seems to have that core alone, to new threads and to later runtimes too.
Only the first runtime's list of places still names the rest.
"""

import ctypes
import os
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from fastml._core import parallel

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


class _Binding(NamedTuple):
    runtime: Any
    cores: set[int]


def _places(library: Any) -> set[int]:
    cores: set[int] = set()
    for place in range(library.omp_get_num_places()):
        numbers = (ctypes.c_int * library.omp_get_place_num_procs(place))()
        library.omp_get_place_proc_ids(place, numbers)
        cores.update(numbers)
    return cores


@cache
def _binding() -> _Binding | None:
    """The runtime that saw the most cores, if threads are bound."""
    if not (hasattr(os, "sched_setaffinity") and any(map(os.getenv, _BINDING_VARIABLES))):
        return None
    found = [
        _Binding(runtime, _places(runtime.dynlib))
        for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers
        if hasattr(runtime.dynlib, "omp_get_num_places")
    ]
    return max((each for each in found if each.cores), key=lambda b: len(b.cores), default=None)


def unbind_this_thread() -> None:
    """Let the calling thread run on any of the process's cores."""
    if binding := _binding():
        os.sched_setaffinity(0, binding.cores)


@cache
def count_cores() -> int:
    """How many cores the process may use, within any cgroup's quota."""
    from joblib import cpu_count  # slow to import

    if not _binding():
        return int(cpu_count())
    before = os.sched_getaffinity(0)
    unbind_this_thread()
    try:
        return int(cpu_count())
    finally:
        os.sched_setaffinity(0, before)


def openmp_limit() -> int:
    """The thread count that OMP_NUM_THREADS or threadpoolctl has set."""
    binding = _binding()
    return binding.runtime.get_num_threads() if binding else parallel.openmp_threads()

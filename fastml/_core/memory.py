"""Refusing work that cannot fit in memory, and cutting the rest into pieces that do."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ALWAYS_FITS = 2**27  # bytes; asking the system would take longer than such work
_PIECE_VALUES = 2**22  # 32 MiB in float64: little memory, and little of Python's time
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, for cgroups 2 and 1: the limit's file, the usage's, and the prefix of its counters.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
# Files' pages, which the kernel drops before it refuses memory. Shared memory is not among them.
_CACHE = ("active_file", "inactive_file")


def available_memory() -> int:
    """The bytes that this process can still expect to get."""
    room = [psutil.virtual_memory().available, *_room_in_cgroups()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            room.append(limit - process.memory_info().vms)
    return max(0, min(room))


def _room_in_cgroups() -> Iterator[int]:
    """What is left under the limit of the process's own group, and of each ancestor."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        limit_file, usage_file, prefix = _CGROUP_NAMES[controller]
        own = Path(path.lstrip("/"))
        for group in (_CGROUPS / controller / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # the group is not mounted, or its limit is "max"
                limit, usage = (int((group / f).read_text()) for f in (limit_file, usage_file))
                counters = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                yield limit - usage + sum(int(counters.get(prefix + key, 0)) for key in _CACHE)


def require_memory(n_bytes: float, work: str, advice: str) -> None:
    """Raise MemoryError, with the size and the remedy, unless `n_bytes` are available."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (available := available_memory()):
        raise MemoryError(
            f"{work} needs about {n_bytes / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is available. {advice}"
        )


def pieces(n_rows: int, values_per_row: int) -> Iterator[slice]:
    """Slices of rows whose temporary arrays take a few tens of megabytes."""
    step = max(1, _PIECE_VALUES // max(1, values_per_row))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))

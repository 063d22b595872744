"""Refusing work that cannot fit in memory, and cutting the rest into pieces that do."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ALWAYS_FITS = 2**27
_PIECE_VALUES = 2**22
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> float:
    """The bytes that this process can still expect to get; infinite if that is unknown."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError):
        found = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
        limits += [1024 * int(kibibytes) for kibibytes in found]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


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

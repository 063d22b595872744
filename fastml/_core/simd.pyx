"""The choice of instruction set: the best that the processor has, or FASTML_SIMD."""

import os


cdef extern from "ops.h" nogil:
    int fm_level_count()
    const char* fm_level_name(int)
    const fm_ops* fm_level_ops(int, int64_t)


cdef int chosen = fm_level_count() - 1


cdef const fm_ops* ops_for(int64_t itemsize) noexcept nogil:
    return fm_level_ops(chosen, itemsize)


def levels():
    """The levels that this processor can run, slowest first."""
    return [fm_level_name(i).decode() for i in range(fm_level_count())]


def level():
    """The level in use."""
    return fm_level_name(chosen).decode()


def set_level(name):
    """Use another level from now on."""
    global chosen
    if name not in levels():
        raise ValueError(f"FASTML_SIMD must be one of {levels()} on this processor, not {name!r}.")
    chosen = levels().index(name)


set_level(os.environ.get("FASTML_SIMD") or level())

"""Every solver's loop, and the rule that ends it. It takes the GIL only to call Python."""

from libc.stdint cimport int64_t

import numpy as np


cdef enum:
    SPAN = 5  # iterations over which progress is judged: one step on a hinge says little

WINDOW = SPAN


cdef class Descent:
    """A stream of improving points."""

    cdef int start(self) except -1:
        """Stand at the first point, and set `value`."""
        return 0

    cdef int step(self) except -1 nogil:
        """Move to the next point and return 1, or return 0 if no step helps."""
        return 0

    cdef point(self):
        """The present point, as an array that later steps leave alone."""


cdef class Iterated(Descent):
    """An iterator of (point, value)."""

    cdef object steps, latest

    def __init__(self, steps):
        self.steps = steps

    cdef int start(self) except -1:
        self.latest, self.value = next(self.steps)
        return 0

    cdef int step(self) except -1 nogil:
        with gil:
            found = next(self.steps, None)
            if found is not None:
                self.latest, self.value = found
            return found is not None

    cdef point(self):
        return self.latest


cdef bint has_stalled(const double* history, int64_t last, double tol,
                      double floor) noexcept nogil:
    # Whether the last few iterations gained less than `tol`, beside at least `floor`.
    return last >= SPAN and (
        history[last - SPAN] - history[last] < SPAN * tol * max(history[last], floor)
    )


cdef class Loop:
    cdef Descent descent
    cdef object monitor
    cdef double[::1] history

    cdef int make_room(self) except -1 with gil:
        self.history = np.resize(self.history, 2 * len(self.history))
        return 0

    cdef int is_told_to_stop(self, int64_t iteration) except -1 with gil:
        return bool(self.monitor(iteration, self.descent.value, self.descent.point().copy))


def follow(steps, stopping, monitor, double floor):
    """The last point, the values and the status of `steps` under `stopping`.

    `monitor` may be None.
    """
    cdef Loop loop = Loop()
    loop.descent = steps if isinstance(steps, Descent) else Iterated(steps)
    loop.monitor, loop.history = monitor, np.empty(256)
    cdef double max_iter = stopping.max_iter, tol = stopping.tol
    cdef double final_tol = tol / stopping.patience
    cdef bint is_watched = monitor is not None, is_stopped = False, has_converged = False
    cdef int64_t last = 0
    loop.descent.start()
    loop.history[0] = loop.descent.value
    with nogil:
        while last < max_iter:
            if not loop.descent.step():
                has_converged = True
                break
            last += 1
            if last == loop.history.shape[0]:
                loop.make_room()
            loop.history[last] = loop.descent.value
            if is_watched and loop.is_told_to_stop(last):
                is_stopped = True
                break
            if has_stalled(&loop.history[0], last, tol, floor):
                has_converged = True
                if has_stalled(&loop.history[0], last, final_tol, floor):
                    break
    status = "stopped" if is_stopped else "converged" if has_converged else "max_iter"
    return loop.descent.point(), np.asarray(loop.history[:last + 1]).tolist(), status

"""FB-LMNN's weight for each target: the least feasibility ratio over the row's impostors."""

from libc.stdint cimport int64_t

from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport ops_for

import numpy as np


cdef class Weights(Job):
    cdef Matrix rows, scratch
    cdef const int64_t[:, ::1] targets, impostors
    cdef double[:, ::1] out
    cdef double max_weight

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, j, count, width = self.rows.columns
        cdef double* a = <double*>at(self.scratch, thread)
        cdef double* b = a + width
        cdef double* squares = b + width * self.impostors.shape[1]
        for i in range(first, last):
            count = 0
            for j in range(self.impostors.shape[1]):
                if self.impostors[i, j] >= 0:
                    self.ops.combine(1, at(self.rows, i), -1, at(self.rows, self.impostors[i, j]),
                                     width, b + count * width)
                    squares[count] = self.ops.dot(b + count * width, b + count * width, width)
                    count += 1
            for j in range(self.targets.shape[1]):
                self.out[i, j] = 0
                if self.targets[i, j] >= 0:
                    self.ops.combine(1, at(self.rows, i), -1, at(self.rows, self.targets[i, j]),
                                     width, a)
                    self.out[i, j] = min(
                        self.ops.least_feasibility(a, b, squares, count, width), self.max_weight
                    )


def feasibility_weights(rows, targets, impostors, double max_weight, int n_threads):
    """The clipped ratios for float64 rows, shaped like `targets`; 0 for padding."""
    cdef Weights job = Weights()
    job.rows = readable(rows, len(targets), -1, sizeof(double))
    if len(impostors) != len(targets):
        raise ValueError("Feasibility needs targets and impostors for each row.")
    cdef int64_t per_row = impostors.shape[1] + 1
    # The last 16 values keep one thread's scratch off the next one's cache line.
    scratch = np.empty((max(n_threads, 1), per_row * (job.rows.columns + 1) + 16))
    out = np.empty(targets.shape)
    job.targets, job.impostors, job.scratch, job.out = targets, impostors, writable(scratch), out
    job.ops, job.max_weight = ops_for(sizeof(double)), max_weight
    job.run(job.rows.rows, targets.shape[1] * per_row * (5 + job.rows.columns / 8.0), n_threads)
    return out

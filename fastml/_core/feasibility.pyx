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
        cdef int64_t i, j, k = self.targets.shape[1], n_impostors = self.impostors.shape[1]
        for i in range(first, last if k else first):
            self.ops.least_feasibility(
                self.rows.data, self.rows.columns, i, &self.targets[i, 0], k,
                &self.impostors[i, 0] if n_impostors else NULL, n_impostors,
                at(self.scratch, thread), &self.out[i, 0],
            )
            for j in range(k):
                self.out[i, j] = min(self.out[i, j], self.max_weight)


def feasibility_weights(rows, targets, impostors, double max_weight, int n_threads):
    """The clipped ratios for float64 rows, shaped like `targets`; 0 for padding."""
    cdef Weights job = Weights()
    job.rows = readable(rows, len(targets), -1, sizeof(double))
    if len(impostors) != len(targets):
        raise ValueError("Feasibility needs targets and impostors for each row.")
    cdef int64_t per_row = impostors.shape[1] + 1
    # A page between two threads' scratch keeps the prefetcher of one out of the other's.
    scratch = np.empty((max(n_threads, 1), per_row * (job.rows.columns + 1) + 512))
    out = np.empty(targets.shape)
    job.targets, job.impostors, job.scratch, job.out = targets, impostors, writable(scratch), out
    job.ops, job.max_weight = ops_for(sizeof(double)), max_weight
    job.run(job.rows.rows, targets.shape[1] * per_row * (1 + job.rows.columns / 16.0), n_threads)
    return out

"""The graphical lasso, by block coordinate descent on M (Mazumder and Hastie, 2012).

The objective is tr(P M) - log det M + the sum of penalty_ij |M_ij| off the diagonal. With the
rest of M fixed as Q, the best column j is -Q u / P_jj, where u minimizes u' Q u within the box
|u - P_j| <= penalty_j. Its Schur complement is 1 / P_jj, so M stays positive definite, even if
P is not.
"""

from libc.math cimport fabs
from libc.stdint cimport int64_t

from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport ops_for

import numpy as np

cdef int MOST_ROUNDS = 200
cdef double SETTLED = 1e-15  # a round's gain in the objective, under which u is final


cdef class Columns(Job):
    cdef Matrix M, P, penalty, duals
    cdef double* u
    cdef double* image  # Q u

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i
        for i in range(first, last):
            self.image[i] = self.ops.dot(at(self.M, i), self.u, self.M.columns)

    cdef void solve_box(self, int64_t j) noexcept nogil:
        cdef const double* centre = <double*>at(self.P, j)
        cdef const double* radius = <double*>at(self.penalty, j)
        cdef int64_t i, d = self.M.rows
        cdef double pivot, moved, step, gain
        for _ in range(MOST_ROUNDS):
            gain = 0
            for i in range(d):
                pivot = (<double*>at(self.M, i))[i]
                moved = min(max(self.u[i] - self.image[i] / pivot, centre[i] - radius[i]),
                            centre[i] + radius[i])
                step = moved - self.u[i]
                if i != j and step != 0:
                    self.u[i] = moved
                    gain += pivot * step * step
                    self.ops.combine(step, at(self.M, i), 1, self.image, d, self.image)
            if gain < SETTLED * centre[j]:
                return

    cdef void replace(self, int64_t j) noexcept nogil:
        cdef const double* centre = <double*>at(self.P, j)
        cdef const double* radius = <double*>at(self.penalty, j)
        cdef double* column = <double*>at(self.M, j)
        cdef int64_t i, d = self.M.rows
        column[j] = (1 + self.ops.dot(self.u, self.image, d) / centre[j]) / centre[j]
        for i in range(d):
            if i == j:
                continue
            column[i] = -self.image[i] / centre[j]
            # Inside the box the entry is 0, but for what the descent left unsettled.
            if centre[i] - radius[i] < self.u[i] < centre[i] + radius[i] and fabs(column[i]) < 1e-6:
                column[i] = 0
            (<double*>at(self.M, i))[j] = column[i]


def sweep(M, duals, P, penalty, int n_threads):
    """Improve each column of M in turn, in place. P must have a diagonal of about 1.

    Row j of `duals` keeps column j's u from one sweep to the next; its diagonal must be 0.
    """
    cdef Columns job = Columns()
    cdef int64_t d = len(M), j, size = sizeof(double)
    job.M, job.duals = writable(M, d, d, size), writable(duals, d, d, size)
    job.P, job.penalty = readable(P, d, d, size), readable(penalty, d, d, size)
    image = np.empty(d)
    job.image, job.ops = <double*>writable(image).data, ops_for(size)
    for j in range(d):
        job.u = <double*>at(job.duals, j)
        job.run(d, 5 + d / 8.0, n_threads)
        with nogil:
            job.solve_box(j)
            job.replace(j)

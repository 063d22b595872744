"""Adam's update of a point and its two running averages, in place."""

from libc.math cimport pow, sqrt
from libc.stdint cimport int64_t

from fastml._core.matrix cimport Matrix, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport ops_for

cdef double[2] DECAY = [0.9, 0.999]  # of the gradient's mean, and of its square's
cdef double FLOOR = 1e-8  # under the root of that square


cdef enum:
    BLOCK = 4096


cdef class Update(Job):
    cdef Matrix gradient, mean, square, point
    cdef double rate, floor

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t end = min(last * BLOCK, self.point.rows * self.point.columns)
        cdef int64_t skip = first * BLOCK * self.point.itemsize
        self.ops.adam_update(
            self.gradient.data + skip, end - first * BLOCK, DECAY, self.rate, self.floor,
            self.mean.data + skip, self.square.data + skip, self.point.data + skip,
        )


def update(point, mean, square, gradient, double rate, int64_t step, int n_threads):
    """Take step number `step`, counted from 1."""
    cdef Update job = Update()
    cdef Matrix x = writable(point)
    job.point, job.ops = x, ops_for(x.itemsize)
    job.gradient = readable(gradient, x.rows, x.columns, x.itemsize)
    job.mean = writable(mean, x.rows, x.columns, x.itemsize)
    job.square = writable(square, x.rows, x.columns, x.itemsize)
    # Both averages start from zero, which these factors make up for.
    cdef double root_bias = sqrt(1 - pow(DECAY[1], step))
    job.rate, job.floor = rate * root_bias / (1 - pow(DECAY[0], step)), FLOOR * root_bias
    job.run((x.rows * x.columns + BLOCK - 1) // BLOCK, BLOCK / 2.0, n_threads)

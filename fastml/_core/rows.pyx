"""Maps and reductions that treat each row of a matrix alone."""

from cython cimport floating
from libc.math cimport M_PI
from libc.stdint cimport int64_t

from fastml._core.matrix cimport Matrix, at, put, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport fm_ops, ops_for

import numpy as np


cdef class RowMap(Job):
    cdef int apply(self, Step step, Matrix source, Matrix out, int n_threads) except -1 nogil:
        self.step, self.source, self.out, self.ops = step, source, out, ops_for(out.itemsize)
        return self.run_released(out.rows if out.columns else 0,
                                 10 + out.columns * (2 if step == PROJECT else 0.4), n_threads)

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, n = self.out.columns
        if self.step == ROOTS:
            self.ops.roots(at(self.source, first), (last - first) * n, 1, at(self.out, first))
            return
        for i in range(first, last):
            if self.step == NORMALIZE:
                self.ops.normalize(at(self.out, i), n)
            elif self.step == PROJECT:
                self.ops.project_simplex(at(self.source, i), n, at(self.out, i))
            elif self.step == SQUARE:
                self.ops.square_to_simplex(at(self.source, i), n, at(self.out, i))
            elif self.step == ROOT_GRADIENT:
                self.ops.gradient_to_root(at(self.source, i), n, at(self.out, i))
            elif self.step == MATERN:
                self.ops.materns(at(self.out, i), n)
            else:
                self.ops.angles(at(self.source, i), n, -1 / M_PI, 1, at(self.out, i))


cdef map_rows(Step step, source, out, int n_threads):
    cdef RowMap job = RowMap()
    cdef Matrix rows = readable(source)
    cdef Matrix mapped = writable(out, rows.rows, rows.columns, rows.itemsize)
    with nogil:
        job.apply(step, rows, mapped, n_threads)
    return out


def take_roots(values, int n_threads):
    """sqrt(max(values, 0)), in place."""
    return map_rows(ROOTS, values, values, n_threads)


def normalize(values, int n_threads):
    """Divide each row by its sum, in place."""
    return map_rows(NORMALIZE, values, values, n_threads)


def project_simplex(values, int n_threads):
    """The nearest point of the simplex to each row."""
    return map_rows(PROJECT, values, np.empty_like(values), n_threads)


def square_to_simplex(root, int n_threads):
    """w**2 / |w|**2 for each row w."""
    return map_rows(SQUARE, root, np.empty_like(root), n_threads)


def angular_similarities(squared, int n_threads):
    """1 - angle / pi from the squared distances of unit vectors, in place."""
    return map_rows(ANGULAR, squared, squared, n_threads)


def matern_similarities(distances, int n_threads):
    """(1 + r) exp(-r) for each distance r, in place."""
    return map_rows(MATERN, distances, distances, n_threads)


def running_sums(values, const int64_t[::1] groups, bint backwards):
    """Add to each row those before it in its group, or those after it, in place."""
    cdef Matrix rows = writable(values, len(groups))
    cdef const fm_ops* ops = ops_for(rows.itemsize)
    cdef int64_t step, i, other
    for step in range(1, rows.rows):
        i, other = (rows.rows - 1 - step, rows.rows - step) if backwards else (step, step - 1)
        if groups[i] == groups[other]:
            ops.combine(1, at(rows, other), 1, at(rows, i), rows.columns, at(rows, i))
    return values


cdef class Gaussians(Job):
    cdef Matrix squared, rates
    cdef bint normalized

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, n = self.squared.columns
        for i in range(first, last):
            self.ops.gaussians(at(self.squared, i), self.rates.data, n, self.normalized)
            if self.normalized:
                self.ops.normalize(at(self.squared, i), n)


def gaussian_similarities(squared, rates, bint normalized, int n_threads):
    """exp(-rates * squared) with a rate for each column, in place; rows may sum to 1."""
    cdef Gaussians job = Gaussians()
    job.squared, job.normalized = writable(squared), normalized
    job.rates = readable(rates, 1, job.squared.columns, job.squared.itemsize)
    job.ops = ops_for(job.squared.itemsize)
    if job.squared.columns:
        job.run(job.squared.rows, 20 + job.squared.columns, n_threads)
    return squared


cdef class EntropyRates(Job):
    cdef Matrix squared, out
    cdef double entropy

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i
        for i in range(first, last):
            put(self.out.data, i, self.out.itemsize,
                self.ops.entropy_rate(at(self.squared, i), self.squared.columns, self.entropy))


def entropy_rates(squared, double entropy, int n_threads):
    """For each row, the rate at which softmax(-rate * row) has the given entropy."""
    cdef EntropyRates job = EntropyRates()
    job.squared, job.entropy = readable(squared), entropy
    out = np.ones(job.squared.rows)
    job.out, job.ops = writable(out), ops_for(job.squared.itemsize)
    if job.squared.columns:
        job.run(job.squared.rows, 200 + 5 * job.squared.columns, n_threads)
    return out


cdef int64_t CHUNK = 2**15


cdef class Extent(Job):
    cdef Matrix values, out

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i
        for i in range(first, last):
            self.ops.extent(at(self.values, 0, i * CHUNK),
                            min(CHUNK, self.values.columns - i * CHUNK), <double*>at(self.out, i))


def extent(values, int n_threads):
    """The least and greatest value: NaN if any is not finite, and 0 if there are none."""
    if not values.size:
        return 0.0, 0.0
    cdef Extent job = Extent()
    flat = values.reshape(-1)
    job.values = readable(flat)
    out = np.empty(((job.values.columns + CHUNK - 1) // CHUNK, 2))
    job.out, job.ops = writable(out), ops_for(job.values.itemsize)
    job.run(job.out.rows, CHUNK / 4, n_threads)
    if job.out.rows == 1:
        return (<double*>job.out.data)[0], (<double*>job.out.data)[1]
    return float(out.min()), float(out.max())


cdef inline void add_powers(const floating* row, const double* factors, const double* shifts,
                            int64_t n, double* sums) noexcept nogil:
    cdef int64_t k
    cdef double value
    for k in range(n):
        value = row[k] * factors[k] - shifts[k]
        sums[k] += value
        sums[n + k] += value * value


cdef class ColumnSums(Job):
    cdef Matrix rows, parts
    cdef const double[::1] factors, shifts

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t part, i, n = self.rows.rows, d = self.rows.columns
        cdef const double* factors = &self.factors[0]
        cdef const double* shifts = &self.shifts[0]
        cdef double* sums
        for part in range(first, last):
            sums = <double*>at(self.parts, part)
            for i in range(n * part // self.parts.rows, n * (part + 1) // self.parts.rows):
                if self.rows.itemsize == 4:
                    add_powers(<float*>at(self.rows, i), factors, shifts, d, sums)
                else:
                    add_powers(<double*>at(self.rows, i), factors, shifts, d, sums)


def column_sums(rows, factors, shifts, int n_threads):
    """Each column's sum of rows * factors - shifts, and of its square, in float64."""
    cdef ColumnSums job = ColumnSums()
    job.rows, job.factors, job.shifts = readable(rows, -1, len(factors)), factors, shifts
    cdef int64_t d = job.rows.columns, n_parts = min(1 + job.rows.rows // 256, 64)
    if len(shifts) != d:
        raise ValueError("Each column needs a shift.")
    parts = np.zeros((n_parts, 2 * d + 16))  # no cache line is shared
    job.parts = writable(parts)
    job.run(n_parts if d else 0, <double>job.rows.rows * d / n_parts, n_threads)
    return parts.sum(axis=0)[:2 * d].reshape(2, d)

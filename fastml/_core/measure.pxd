# The exact distance from a query to a row, as every dense search takes it.

from libc.stdint cimport int64_t

from fastml._core.collect cimport Collector
from fastml._core.matrix cimport Matrix, at, readable
from fastml._core.simd cimport (
    FM_CHI2, FM_COSINE, FM_PRODUCT, FM_SQEUCLIDEAN, fm_distance, fm_pair, ops_for,
)


cdef struct Measure:
    Matrix queries, rows
    fm_pair function
    fm_distance distance
    unsigned char* was_read  # the collector's, or NULL


cdef inline Measure measure_for(Collector collector, queries, rows, str distance) except *:
    # The queries have the rows' type, or are float64.
    cdef Measure m
    m.queries = readable(queries, collector.n_queries)
    m.rows = readable(rows, collector.n_rows, m.queries.columns)
    m.distance = (
        FM_CHI2 if distance == "chi2" else FM_COSINE if distance == "cosine"
        else FM_PRODUCT if distance == "product" else FM_SQEUCLIDEAN
    )
    if m.queries.itemsize == m.rows.itemsize:
        m.function = ops_for(m.rows.itemsize).pair_distance
    elif m.queries.itemsize == sizeof(double) and m.distance != FM_CHI2:
        m.function = ops_for(m.rows.itemsize).distance_from_doubles
    else:
        raise ValueError(f"{rows.dtype} rows cannot be searched for {queries.dtype} queries.")
    m.was_read = NULL if collector.was_read is None else &collector.was_read[0]
    return m


cdef inline double measure(const Measure* m, int64_t query, int64_t row) noexcept nogil:
    if m.was_read and not m.was_read[row]:  # a needless store would take the line from other cores
        m.was_read[row] = True
    return m.function(m.distance, at(m.queries, query), at(m.rows, row), m.rows.columns)

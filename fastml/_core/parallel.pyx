"""The one OpenMP loop. Every threaded kernel is a Job that it runs."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid


cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define FM_OPENMP _OPENMP
    #else
    #define FM_OPENMP 0
    #define omp_get_max_threads() 1
    #endif
    """
    int FM_OPENMP
    int omp_get_max_threads()


OPENMP = FM_OPENMP  # the standard's date, or 0

# In nanoseconds: a task outweighs its scheduling, a job outweighs waking the threads, and a
# parallel region ends soon enough for Ctrl-C, which arrives only between regions.
cdef double TASK = 1e4, SERIAL_JOB = 4e4, REGION = 5e7


def openmp_threads():
    """The thread count that OMP_NUM_THREADS or threadpoolctl has set."""
    return omp_get_max_threads()


cdef class Job:
    """Independent items, each of which writes only its own output."""

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        """Do items first .. last; `thread` picks scratch memory and nothing else."""

    cdef int run(self, int64_t n_items, double item_nanoseconds, int n_threads) except -1:
        """Do all items, without the GIL. The cost is a rough guess."""
        cdef double cost = max(item_nanoseconds, 1.0)
        cdef int64_t grain = 1 + <int64_t>(TASK / cost), n_tasks = (n_items + grain - 1) // grain
        cdef int64_t per_region = max(n_threads, 1) * (1 + <int64_t>(REGION / (grain * cost)))
        cdef int64_t task, first = 0, last
        cdef bint serial = n_threads < 2 or n_tasks < 2 or n_items * cost < SERIAL_JOB
        while first < n_tasks:
            last = min(first + per_region, n_tasks)
            if serial:
                with nogil:
                    for task in range(first, last):
                        self.work(task * grain, min((task + 1) * grain, n_items), 0)
            else:
                for task in prange(first, last, nogil=True, schedule="dynamic",
                                   num_threads=n_threads):
                    self.work(task * grain, min((task + 1) * grain, n_items), threadid())
            first = last
            PyErr_CheckSignals()
        return 0

"""The one parallel loop. Every threaded kernel is a Job that it runs.

An OpenMP region ends only when all its threads arrive, so one that has lost its core would stall
every loop. Here the region never ends. Its threads are helpers, which claim tasks beside the
caller; the caller waits only for tasks that were claimed, and does the rest itself.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_INCREF
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from cython.parallel cimport parallel, threadid
from libc.stdint cimport intptr_t
from libc.stdlib cimport calloc


cdef extern from "team.h" nogil:
    int FM_OPENMP
    int omp_get_max_threads()
    int omp_get_num_threads()
    double omp_get_wtime()
    void fm_yield()
    int64_t fm_load(int64_t*)
    void fm_add(int64_t*, int64_t)
    bint fm_swap(int64_t*, int64_t, int64_t)

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)
    unsigned long PyThread_start_new_thread(void (*function)(void*) noexcept nogil, void* argument)


OPENMP = FM_OPENMP  # the standard's date, or 0

# In nanoseconds: a task outweighs its call, and tasks claimed together their claim; a job outweighs
# sharing it; and a batch of tasks ends soon enough for Ctrl-C, which arrives only between batches.
cdef double TASK = 2e3, CLAIM = 4e4, SERIAL_JOB = 1.2e4, BATCH = 5e7
# In seconds: an idle helper stays awake for the next job, a wait that outlasts the tasks by so
# much is a stall, and a job this long gains from helpers even so.
cdef double AWAKE = 3e-3, STALL = 1e-3, LONG_JOB = 3e-2
# Stalls are forgiven while the helpers have lately saved more time than that, counted up to a
# limit. After any other, short jobs run alone for this many times as long.
cdef double MOST_SAVED = 1e-2, STALLS_TO_REST = 12
cdef int64_t FRONT = 1, BACK = 2**31  # the two cursors share one word

cdef int64_t newest_team = 0  # its address; each team points at the one before
cdef object prepare_helper = lambda: None


def openmp_threads():
    """The thread count that OMP_NUM_THREADS or threadpoolctl has set."""
    return omp_get_max_threads()


def on_helper_start(function):
    """Have each new helper call this first."""
    global prepare_helper
    prepare_helper = function


def forget_teams():
    """For a forked child, in which the helpers do not exist."""
    global newest_team
    newest_team = 0


cdef struct Helper:
    int64_t is_asleep
    PyThread_type_lock alarm


cdef class Team:
    """Helpers for one caller at a time. They last as long as the process."""

    cdef void* older
    cdef int64_t is_taken
    cdef int n_helpers
    cdef Helper* helpers  # the last is the caller, whose alarm rings once, when all have started
    cdef int n_started
    cdef double saved, rest_until
    # The batch. A helper may read it only while it holds a claim.
    cdef void* job
    cdef int64_t first_task, grain, n_items, most_claimed
    cdef int64_t cursors, n_unfinished

    def __init__(self, int n_helpers):
        self.n_helpers = n_helpers
        self.helpers = <Helper*>calloc(n_helpers + 1, sizeof(Helper))
        if not self.helpers:
            raise MemoryError
        for h in range(n_helpers + 1):
            self.helpers[h].alarm = PyThread_allocate_lock()
            if not self.helpers[h].alarm:
                raise MemoryError
            PyThread_acquire_lock(self.helpers[h].alarm, WAIT_LOCK)
        # Python's own threads and locks may have been patched into coroutines, as by gevent.
        if PyThread_start_new_thread(host_team, <void*>self) == <unsigned long>-1:
            raise RuntimeError("The system would not start a thread. Set n_threads=1.")
        Py_INCREF(self)
        # No helper needs the GIL after this, so none can hold up the interpreter's exit.
        with nogil:
            PyThread_acquire_lock(self.helpers[n_helpers].alarm, WAIT_LOCK)

    cdef void host(self) noexcept:
        with nogil, parallel(num_threads=self.n_helpers):
            with gil:
                self.check_in(omp_get_num_threads())
            self.serve(threadid())

    cdef void check_in(self, int n_threads) noexcept:
        try:
            prepare_helper()
        finally:
            self.n_started += 1
            if self.n_started == n_threads:
                PyThread_release_lock(self.helpers[self.n_helpers].alarm)

    cdef void serve(self, int h) noexcept nogil:
        cdef double last_busy = 0
        while True:
            if self.do_tasks(BACK, h + 1):
                last_busy = omp_get_wtime()
            elif omp_get_wtime() - last_busy < AWAKE:
                fm_yield()
            else:
                fm_add(&self.helpers[h].is_asleep, 1)
                PyThread_acquire_lock(self.helpers[h].alarm, WAIT_LOCK)
                last_busy = omp_get_wtime()

    cdef int64_t do_tasks(self, int64_t end, int thread) noexcept nogil:
        # The caller claims from the front and helpers from the back, so that from one job to the
        # next, a row tends to stay in the same core's cache. Between distant cores a claim takes
        # a microsecond, so it is for several tasks while many remain.
        cdef int64_t cursors, front, back, count, task
        while True:
            cursors = fm_load(&self.cursors)
            front, back = cursors % BACK, cursors // BACK
            if front >= back:
                return 0
            count = min(1 + (back - front) // (2 * self.n_helpers + 2), 1 + self.most_claimed)
            if fm_swap(&self.cursors, cursors, cursors + count * (1 if end == FRONT else -BACK)):
                break
        front = self.first_task + (front if end == FRONT else back - count)
        cdef void* job = self.job
        cdef int64_t grain = self.grain, n_items = self.n_items
        for task in range(front, front + count):
            (<Job>job).work(task * grain, min((task + 1) * grain, n_items), thread)
        fm_add(&self.n_unfinished, -count)
        return count

    cdef void share(self, int64_t first_task, int64_t n_tasks) noexcept nogil:
        cdef int h
        cdef int64_t n_done = 0, count = 1
        cdef double began, per_task, patience, waited
        self.first_task = first_task
        fm_add(&self.n_unfinished, n_tasks)
        fm_add(&self.cursors, n_tasks * BACK - fm_load(&self.cursors))
        for h in range(min(self.n_helpers, n_tasks - 1)):
            if fm_swap(&self.helpers[h].is_asleep, 1, 0):
                PyThread_release_lock(self.helpers[h].alarm)
        began = omp_get_wtime()
        while count:
            count = self.do_tasks(FRONT, 0)
            n_done += count
        per_task = (omp_get_wtime() - began) / max(n_done, 1)
        patience = 2e-4 + 2 * per_task
        began, waited = omp_get_wtime(), 0
        while fm_load(&self.n_unfinished):
            waited = omp_get_wtime() - began
            if waited > patience:  # the helper may be waiting for this very core
                PyThread_acquire_lock_timed(self.helpers[self.n_helpers].alarm, 50, 0)
        self.saved = min(self.saved + (n_tasks - n_done) * per_task - waited, MOST_SAVED)
        if self.saved < 0 and waited > patience + STALL:
            self.rest_until = omp_get_wtime() + STALLS_TO_REST * min(waited, LONG_JOB)
        self.saved = max(self.saved, 0)


cdef void host_team(void* team) noexcept nogil:
    with gil:
        (<Team>team).host()


cdef void* start_team(int n_helpers) except NULL with gil:
    cdef Team team = Team(n_helpers)
    team.is_taken, team.older = 1, <void*><intptr_t>newest_team
    fm_add(&newest_team, <intptr_t><void*>team - newest_team)
    return <void*>team


cdef void* take_team(int n_helpers) except NULL nogil:
    # Only a new team needs the GIL.
    cdef void* team = <void*><intptr_t>fm_load(&newest_team)
    while team:
        if (<Team>team).n_helpers == n_helpers and fm_swap(&(<Team>team).is_taken, 0, 1):
            return team
        team = (<Team>team).older
    return start_team(n_helpers)


cdef int check_signals() except -1 with gil:
    return PyErr_CheckSignals()


cdef class Job:
    """Independent items, each of which writes only its own output."""

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        """Do items first .. last; `thread` picks scratch memory and nothing else."""

    cdef int run(self, int64_t n_items, double item_nanoseconds, int n_threads) except -1:
        """Do all items, without the GIL. The cost is a rough guess."""
        with nogil:
            self.run_released(n_items, item_nanoseconds, n_threads)
        return PyErr_CheckSignals()

    cdef int run_released(self, int64_t n_items, double item_nanoseconds,
                          int n_threads) except -1 nogil:
        """`run`, for a caller without the GIL. It looks for Ctrl-C after each batch's worth of
        work, be that in one call or in many.
        """
        cdef double cost = max(item_nanoseconds, 1.0)
        cdef int64_t grain = 1 + <int64_t>(TASK / cost), n_tasks = (n_items + grain - 1) // grain
        cdef int64_t per_batch = max(n_threads, 1) * (1 + <int64_t>(BATCH / (grain * cost)))
        cdef bint is_shared = n_threads > 1 and n_tasks > 1 and n_items * cost > SERIAL_JOB
        cdef bint is_short = n_items * cost < 1e9 * LONG_JOB
        cdef int64_t task, first = 0, last
        cdef void* team
        while first < n_tasks:
            last = min(first + per_batch, n_tasks)
            team = take_team(n_threads - 1) if FM_OPENMP and is_shared else NULL
            if not team or (is_short and omp_get_wtime() < (<Team>team).rest_until):
                for task in range(first, last):
                    self.work(task * grain, min((task + 1) * grain, n_items), 0)
            else:
                (<Team>team).job = <void*>self
                (<Team>team).grain, (<Team>team).n_items = grain, n_items
                (<Team>team).most_claimed = <int64_t>(CLAIM / (grain * cost))
                (<Team>team).share(first, last - first)
            if team:
                fm_add(&(<Team>team).is_taken, -1)
            self.unchecked += (last - first) * grain * cost / max(n_threads, 1)
            if self.unchecked >= BATCH:
                self.unchecked = 0
                check_signals()
            first = last
        return 0

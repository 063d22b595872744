/* What a team of threads needs of the platform: atomics, a clock, and a way to give up the core. */
#ifndef FM_TEAM_H
#define FM_TEAM_H

#include <stdint.h>

#ifdef _OPENMP
#include <omp.h>
#define FM_OPENMP _OPENMP
#else
#define FM_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_threads() 1
#define omp_get_wtime() 0.0
#endif

#ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void);
#define fm_yield SwitchToThread
#else
#include <sched.h>
#define fm_yield sched_yield
#endif

/* All three are sequentially consistent. fm_swap stores only if it finds what it expects. */
#ifdef _MSC_VER
#include <intrin.h>
#define fm_load(at) _InterlockedCompareExchange64(at, 0, 0)
#define fm_add(at, step) _InterlockedExchangeAdd64(at, step)
#define fm_swap(at, expected, value) (_InterlockedCompareExchange64(at, value, expected) == (expected))
#else
#define fm_load(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
#define fm_add(at, step) __atomic_fetch_add(at, step, __ATOMIC_SEQ_CST)
#define fm_swap __sync_bool_compare_and_swap
#endif

#endif

/* Which of the compiled tables this processor can run. Built with baseline flags. */
#include "arch.h"
#include "ops.h"

#ifdef _MSC_VER
#include <intrin.h>
#endif

extern const fm_ops fm_baseline_32, fm_baseline_64;
#if defined(FM_X86_64)
extern const fm_ops fm_avx2_32, fm_avx2_64, fm_avx512_32, fm_avx512_64;
#elif defined(FM_ARM64)
extern const fm_ops fm_neon_32, fm_neon_64;
#endif

static const struct {
    const char *name;
    const fm_ops *for_float, *for_double;
} levels[] = {
    {"baseline", &fm_baseline_32, &fm_baseline_64},
#if defined(FM_X86_64)
    {"avx2", &fm_avx2_32, &fm_avx2_64},
    {"avx512", &fm_avx512_32, &fm_avx512_64},
#elif defined(FM_ARM64)
    {"neon", &fm_neon_32, &fm_neon_64},
#endif
};

int fm_level_count(void) {
#if defined(FM_X86_64) && defined(_MSC_VER)
    const int fma_and_xsave = 1 << 12 | 1 << 27, avx2 = 1 << 5, avx512_f_and_bw = 1 << 16 | 1 << 30;
    const unsigned ymm_state = 0x06, zmm_state = 0xe6; /* the registers that the system saves */
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    if ((basic[2] & fma_and_xsave) != fma_and_xsave || !(extended[1] & avx2) ||
        (_xgetbv(0) & ymm_state) != ymm_state)
        return 1;
    return 2 + ((extended[1] & avx512_f_and_bw) == avx512_f_and_bw &&
                (_xgetbv(0) & zmm_state) == zmm_state);
#elif defined(FM_X86_64)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 1;
    return 2 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw"));
#else
    return sizeof levels / sizeof levels[0]; /* every aarch64 processor has NEON */
#endif
}

const char *fm_level_name(int level) { return levels[level].name; }

const fm_ops *fm_level_ops(int level, int64_t itemsize) {
    return itemsize == sizeof(float) ? levels[level].for_float : levels[level].for_double;
}

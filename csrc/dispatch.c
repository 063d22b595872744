/* Which of the compiled tables this processor can run. Built with baseline flags. */
#include "arch.h"
#include "ops.h"

#ifdef _MSC_VER
#include <intrin.h>
#elif defined(FM_ARM64) && defined(__linux__)
#include <sys/auxv.h>
#endif

extern const fm_ops fm_baseline_32, fm_baseline_64;
#if defined(FM_X86_64)
extern const fm_ops fm_avx2_32, fm_avx2_64, fm_avx512_32, fm_avx512_64, fm_vnni_32;
#elif defined(FM_ARM64)
extern const fm_ops fm_neon_32, fm_neon_64, fm_dotprod_32;
#endif

static const struct {
    const char *name;
    const fm_ops *for_float, *for_double;
} levels[] = {
    {"baseline", &fm_baseline_32, &fm_baseline_64},
#if defined(FM_X86_64)
    {"avx2", &fm_avx2_32, &fm_avx2_64},
    {"avx512", &fm_avx512_32, &fm_avx512_64},
    {"vnni", &fm_vnni_32, &fm_avx512_64},
#elif defined(FM_ARM64)
    {"neon", &fm_neon_32, &fm_neon_64},
#ifdef FM_ASKS_FOR_DOTPROD
    {"dotprod", &fm_dotprod_32, &fm_neon_64},
#endif
#endif
};

int fm_level_count(void) {
#if defined(FM_X86_64) && defined(_MSC_VER)
    const int fma_and_xsave = 1 << 12 | 1 << 27, avx2 = 1 << 5, avx512_f_and_bw = 1 << 16 | 1 << 30;
    const int vnni = 1 << 11;
    const unsigned ymm_state = 0x06, zmm_state = 0xe6; /* the registers that the system saves */
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    if ((basic[2] & fma_and_xsave) != fma_and_xsave || !(extended[1] & avx2) ||
        (_xgetbv(0) & ymm_state) != ymm_state)
        return 1;
    if ((extended[1] & avx512_f_and_bw) != avx512_f_and_bw || (_xgetbv(0) & zmm_state) != zmm_state)
        return 2;
    return extended[2] & vnni ? 4 : 3;
#elif defined(FM_X86_64)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 1;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw")) return 2;
    return __builtin_cpu_supports("avx512vnni") ? 4 : 3;
#elif defined(FM_ARM64) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? 3 : 2;
#else
    return sizeof levels / sizeof levels[0]; /* all aarch64 has NEON, and all Apple's has dotprod */
#endif
}

const char *fm_level_name(int level) { return levels[level].name; }

const fm_ops *fm_level_ops(int level, int64_t itemsize) {
    return itemsize == sizeof(float) ? levels[level].for_float : levels[level].for_double;
}

/* Sums across vectors, and exp and arcsin to within a few units in the last place. */
#ifndef FM_MATHS_H
#define FM_MATHS_H

#include "vec.h"

#define PI 3.14159265358979323846

/* Smaller values are flushed to zero, so that a product of two is never subnormal. */
#define NEGLIGIBLE BY_TYPE(1e-18f, 1e-150)
#define LOG_NEGLIGIBLE BY_TYPE(-41.4f, -345.0)

/* An array of vectors stays in registers only if the compiler unrolls every loop over it early. */
#ifdef __GNUC__
#define UNROLLED _Pragma("GCC unroll 16")
#else
#define UNROLLED
#endif

/* The sums of adjacent lanes: a's, and then b's. */
INLINE vec v_adjacent_sums(vec a, vec b) {
#if defined(FM_AVX512)
    static const real_bits lane[] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    const __m512i even = _mm512_loadu_si512(lane), odd = _mm512_or_si512(even, _mm512_set1_epi32(1));
    return v_add(OP(permutex2var)(a, even, b), OP(permutex2var)(a, odd, b));
#elif defined(FM_AVX2) && FM_BITS == 32
    const vec halves = v_add(OP(shuffle)(a, b, 0x88), OP(shuffle)(a, b, 0xdd));
    return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(halves), 0xd8));
#elif defined(FM_AVX2)
    return OP(permute4x64)(v_add(OP(unpacklo)(a, b), OP(unpackhi)(a, b)), 0xd8);
#elif defined(__SSE2__) || defined(_M_X64)
    return v_add(OP(shuffle)(a, b, BY_TYPE(0x88, 0)), OP(shuffle)(a, b, BY_TYPE(0xdd, 3)));
#elif defined(FM_NEON)
    return OP(vpaddq)(a, b);
#else
    return a + b;
#endif
}

/* The sums of LANES vectors, as one. They are overwritten. */
INLINE vec v_sums(vec *a) {
    UNROLLED for (int level = 1; level <= 4; level++)
        UNROLLED for (int k = 0; k < 8; k++)
            if (k < LANES >> level) a[k] = v_adjacent_sums(a[2 * k], a[2 * k + 1]);
    return a[0];
}

/* Horner's rule on the even and the odd terms apart, which halves the chain. n is odd. */
INLINE vec v_polynomial(vec x, const real *highest_first, int n) {
    const vec square = v_mul(x, x);
    vec even = v_set(highest_first[0]), odd = v_set(highest_first[1]);
    for (int i = 2; i < n; i += 2) even = v_fma(even, square, v_set(highest_first[i]));
    for (int i = 3; i < n; i += 2) odd = v_fma(odd, square, v_set(highest_first[i]));
    return v_fma(odd, x, even);
}

/* exp(x) for x <= 0, as 2^n exp(r) with |r| <= log(2) / 2. */
INLINE vec v_exp(vec x) {
    static const real taylor[] = {
#if FM_BITS == 64
        1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040,
#endif
        (real)(1. / 720), (real)(1. / 120), (real)(1. / 24), (real)(1. / 6), 0.5, 1, 1};
    /* Adding this rounds to an integer and leaves n's biased exponent in the low bits. */
    const vec rounder = v_set(BY_TYPE(12582912.0 + 127, 6755399441055744.0 + 1023));
    const mask matters = v_less(v_set(LOG_NEGLIGIBLE), x);
    x = v_max(x, v_set(LOG_NEGLIGIBLE));
    const vec shifted = v_fma(x, v_set(1.4426950408889634), rounder);
    const vec n = v_sub(shifted, rounder);
    /* log(2) in two parts, the first short enough for its product with n to be exact. */
    const vec r = v_fma(n, v_set(2.1219444005469058e-4), v_fma(n, v_set(-0.693359375), x));
    const vec series = v_polynomial(r, taylor, sizeof taylor / sizeof(real));
    return v_keep(matters, v_mul(series, v_to_exponent(shifted)));
}

/* The angle between two unit vectors, 2 arcsin(chord / 2), from the squared chord. */
INLINE vec v_angle(vec squared_chord) {
    /* A Chebyshev fit of (arcsin(s) / s - 1) / t, for t = s^2 in [0, 1/4]. */
    static const real fit[] = {
#if FM_BITS == 32
        0.0380850236f, 0.0265545422f, 0.0450013801f,
        0.0749885507f, 0.166666724f
#else
        0.028757851367421566, -0.014851887071247204, 0.01740087944269402,
        0.005457506718640358, 0.01032281435018578, 0.011479177415184906,
        0.013971212973552933, 0.017352392720869973, 0.02237217294214989,
        0.030381944138531247, 0.04464285714635543, 0.07499999999998433,
        0.16666666666666669
#endif
    };
    vec t = v_min(v_max(v_mul(squared_chord, v_set(0.25)), v_set(0)), v_set(1));
    vec s = v_sqrt(t);
    /* Past s = 1/2, arcsin(s) = pi / 2 - 2 arcsin(sqrt((1 - s) / 2)). */
    const mask wide = v_less(v_set(0.25), t);
    if (v_bits(wide)) {
        t = v_select(wide, v_fma(s, v_set(-0.5), v_set(0.5)), t);
        s = v_sqrt(t);
    }
    const vec arc = v_fma(v_mul(s, t), v_polynomial(t, fit, sizeof fit / sizeof(real)), s);
    return v_select(wide, v_fma(arc, v_set(-4), v_set(PI)), v_add(arc, arc));
}

#endif

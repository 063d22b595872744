/* One vector of `real`, for whichever instruction set this object is built for.
 *
 * FM_BITS (32 or 64) picks the type, and FM_AVX512, FM_AVX2 or FM_NEON the instruction set.
 * With none, x86-64 gets SSE2 and any other processor gets one lane.
 */
#ifndef FM_VEC_H
#define FM_VEC_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "ops.h"

#if FM_BITS == 32
typedef float real;
typedef uint32_t real_bits;
#define BY_TYPE(for_float, for_double) for_float
#else
typedef double real;
typedef uint64_t real_bits;
#define BY_TYPE(for_float, for_double) for_double
#endif
#define MANTISSA_BITS BY_TYPE(23, 52)
#define REAL_MAX BY_TYPE(FLT_MAX, DBL_MAX)
#define REAL_MIN BY_TYPE(FLT_MIN, DBL_MIN)

#ifdef _MSC_VER
#define INLINE static __forceinline
#define NOT_INLINE static __declspec(noinline)
#else
#define INLINE static inline __attribute__((always_inline))
#define NOT_INLINE static __attribute__((noinline))
#endif

#if defined(FM_AVX512) || defined(FM_AVX2) || defined(__SSE2__) || defined(_M_X64)
#include <immintrin.h>
#if defined(FM_AVX512)
typedef BY_TYPE(__m512, __m512d) vec;
#define OP(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
#define v_fma OP(fmadd)
#define v_less(a, b) BY_TYPE(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ))
#define v_to_exponent(a) \
    BY_TYPE(_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a), MANTISSA_BITS)), \
            _mm512_castsi512_pd(_mm512_slli_epi64(_mm512_castpd_si512(a), MANTISSA_BITS)))
#elif defined(FM_AVX2)
typedef BY_TYPE(__m256, __m256d) vec;
#define OP(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
#define v_fma OP(fmadd)
#define v_less(a, b) OP(cmp)(a, b, _CMP_LT_OQ)
#define v_to_exponent(a) \
    BY_TYPE(_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a), MANTISSA_BITS)), \
            _mm256_castsi256_pd(_mm256_slli_epi64(_mm256_castpd_si256(a), MANTISSA_BITS)))
#define FOLD_TO_128(a) \
    BY_TYPE(_mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1)), \
            _mm_add_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1)))
#else
typedef BY_TYPE(__m128, __m128d) vec;
#define OP(name) BY_TYPE(_mm_##name##_ps, _mm_##name##_pd)
#define v_fma(a, b, c) v_add(v_mul(a, b), c)
#define v_less OP(cmplt)
#define v_to_exponent(a) \
    BY_TYPE(_mm_castsi128_ps(_mm_slli_epi32(_mm_castps_si128(a), MANTISSA_BITS)), \
            _mm_castsi128_pd(_mm_slli_epi64(_mm_castpd_si128(a), MANTISSA_BITS)))
#define FOLD_TO_128(a) (a)
#endif
#define v_set(x) OP(set1)((real)(x))
#define v_load OP(loadu)
#define v_store OP(storeu)
#define v_add OP(add)
#define v_sub OP(sub)
#define v_mul OP(mul)
#define v_div OP(div)
#define v_min OP(min)
#define v_max OP(max)
#define v_sqrt OP(sqrt)
#ifdef FM_AVX512
typedef BY_TYPE(__mmask16, __mmask8) mask;
#define v_bits(m) (m)
#define v_keep OP(maskz_mov)
#define v_select(m, a, b) OP(mask_blend)(m, b, a)
#define v_sum OP(reduce_add)
#else
typedef vec mask;
#define v_bits OP(movemask)
#define v_keep OP(and)
#define v_select(m, a, b) OP(or)(OP(and)(m, a), OP(andnot)(m, b))
INLINE real v_sum(vec a) {
#if FM_BITS == 32
    __m128 half = FOLD_TO_128(a);
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_shuffle_ps(half, half, 1)));
#else
    __m128d half = FOLD_TO_128(a);
    return _mm_cvtsd_f64(_mm_add_sd(half, _mm_unpackhi_pd(half, half)));
#endif
}
#endif

#elif defined(FM_NEON)
#include <arm_neon.h>
typedef BY_TYPE(float32x4_t, float64x2_t) vec;
typedef BY_TYPE(uint32x4_t, uint64x2_t) mask;
#define OP(name) BY_TYPE(name##_f32, name##_f64)
#define v_set(x) OP(vdupq_n)((real)(x))
#define v_load(p) BY_TYPE(vld1q_f32(p), vld1q_f64(p))
#define v_store(p, a) BY_TYPE(vst1q_f32(p, a), vst1q_f64(p, a))
#define v_add OP(vaddq)
#define v_sub OP(vsubq)
#define v_mul OP(vmulq)
#define v_div OP(vdivq)
#define v_min OP(vminq)
#define v_max OP(vmaxq)
#define v_sqrt OP(vsqrtq)
#define v_sum OP(vaddvq)
#define v_less OP(vcltq)
#define v_select OP(vbslq)
#define v_fma(a, b, c) OP(vfmaq)(c, a, b)
#define v_keep(m, a) v_select(m, a, v_set(0))
#define v_to_exponent(a) \
    BY_TYPE(vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a), MANTISSA_BITS)), \
            vreinterpretq_f64_u64(vshlq_n_u64(vreinterpretq_u64_f64(a), MANTISSA_BITS)))
INLINE int v_bits(mask m) {
    static const real_bits place[] = {1, 2, 4, 8};
    return (int)BY_TYPE(vaddvq_u32(vandq_u32(m, vld1q_u32(place))),
                        vaddvq_u64(vandq_u64(m, vld1q_u64(place))));
}

#else
typedef real vec;
typedef int mask;
#define v_set(x) ((real)(x))
#define v_load(p) (*(p))
#define v_store(p, a) (*(p) = (a))
#define v_add(a, b) ((a) + (b))
#define v_sub(a, b) ((a) - (b))
#define v_mul(a, b) ((a) * (b))
#define v_div(a, b) ((a) / (b))
#define v_fma(a, b, c) ((a) * (b) + (c))
#define v_sqrt BY_TYPE(sqrtf, sqrt)
#define v_sum(a) (a)
#define v_less(a, b) ((a) < (b))
#define v_bits(m) (m)
#define v_select(m, a, b) ((m) ? (a) : (b))
#define v_keep(m, a) v_select(m, a, 0)
INLINE vec v_min(vec a, vec b) { return a < b ? a : b; }
INLINE vec v_max(vec a, vec b) { return a > b ? a : b; }
INLINE vec v_to_exponent(vec a) {
    real_bits bits;
    memcpy(&bits, &a, sizeof bits);
    bits <<= MANTISSA_BITS;
    memcpy(&a, &bits, sizeof bits);
    return a;
}
#endif

#define LANES ((int64_t)(sizeof(vec) / sizeof(real)))
#define EACH_VECTOR(at, n) for (int64_t at = 0; at < (n); at += LANES)

/* The functions below finish a row: `left` values remain, and it may be under LANES. */

#ifdef FM_AVX512
INLINE mask v_first(int64_t left) { return (mask)((1u << left) - 1); }

INLINE vec v_read_or(const real *from, int64_t left, vec fill) {
    return left >= LANES ? v_load(from) : OP(mask_loadu)(fill, v_first(left), from);
}

INLINE vec v_read(const real *from, int64_t left) { return v_read_or(from, left, v_set(0)); }

INLINE void v_write(real *to, int64_t left, vec a) {
    if (left >= LANES) v_store(to, a);
    else OP(mask_storeu)(to, v_first(left), a);
}

#define v_least OP(reduce_min)
#else
#define LANES_AT_MOST 8

INLINE mask v_first(int64_t left) {
    static const real lane[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return v_less(v_load(lane), v_set(left));
}

/* Lanes past the end read as zero. */
INLINE vec v_read(const real *from, int64_t left) {
    if (left >= LANES) return v_load(from);
#ifdef FM_AVX2
    static const int32_t window[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    const int32_t *wanted = window + 8 - left * (FM_BITS / 32);
    return OP(maskload)(from, _mm256_loadu_si256((const __m256i *)wanted));
#else
    real lanes[LANES_AT_MOST] = {0};
    for (int64_t i = 0; i < left; i++) lanes[i] = from[i];
    return v_load(lanes);
#endif
}

INLINE vec v_read_or(const real *from, int64_t left, vec fill) {
    return left >= LANES ? v_load(from) : v_select(v_first(left), v_read(from, left), fill);
}

INLINE void v_write(real *to, int64_t left, vec a) {
    if (left >= LANES) {
        v_store(to, a);
    } else {
        real lanes[LANES_AT_MOST];
        v_store(lanes, a);
        for (int64_t i = 0; i < LANES; i++)
            if (i < left) to[i] = lanes[i];
    }
}

INLINE real v_least(vec a) {
    real lanes[LANES_AT_MOST];
    v_store(lanes, a);
    for (int64_t i = 1; i < LANES; i++) lanes[0] = lanes[i] < lanes[0] ? lanes[i] : lanes[0];
    return lanes[0];
}
#endif

INLINE real v_greatest(vec a) { return -v_least(v_sub(v_set(0), a)); }

#endif

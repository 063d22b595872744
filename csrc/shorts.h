/* Products of vectors that are rounded to 16-bit integers, which multiply twice as fast as floats.
 *
 * A rounded vector is a unit, which is its length over FM_LONGEST, and then its whole multiples
 * of that unit, two to a word: value k beside value k + half. By Cauchy-Schwarz no product of two
 * overflows 32 bits, so it is exact. Rounding moves it by about 1e-5 |x| |y|, and for n values by
 * under sqrt(n) / 31000 |x| |y|. Only the float32 tables of the wide x86 levels have these.
 */
#ifndef FM_SHORTS_H
#define FM_SHORTS_H

#include "tile.h"

#if FM_BITS == 32 && (defined(FM_AVX2) || defined(FM_AVX512))
#define FM_HAS_SHORTS

#ifdef FM_AVX512
typedef __m512i words;
#define WORDS(name) _mm512_##name
#define w_of_bits _mm512_castps_si512
#define v_of_bits _mm512_castsi512_ps
#else
typedef __m256i words;
#define WORDS(name) _mm256_##name
#define w_of_bits _mm256_castps_si256
#define v_of_bits _mm256_castsi256_ps
#endif

/* Otherwise GCC copies the sums from register to register, and spills them. */
#ifdef __GNUC__
#define STAY_IN_REGISTER(sum) __asm__("" : "+v"(sum))
#else
#define STAY_IN_REGISTER(sum)
#endif

INLINE vec v_pair(vec low, vec high, vec per_unit) {
    const words a = WORDS(cvtps_epi32)(v_mul(low, per_unit));
    const words b = WORDS(cvtps_epi32)(v_mul(high, per_unit));
    const words low_half = WORDS(srli_epi32)(WORDS(slli_epi32)(a, 16), 16);
    return v_of_bits(WORDS(add_epi32)(low_half, WORDS(slli_epi32)(b, 16)));
}

/* The added length is more than what the squares can lose to underflow. */
INLINE vec v_unit(vec squared_length) {
    return v_mul(v_add(v_sqrt(squared_length), v_set(1e-15)), v_set(1.0 / FM_LONGEST));
}

/* Round n values into 1 + (n + 1) / 2 words. */
static void round_row(const float *x, int64_t n, float *out) {
    const int64_t half = (n + 1) / 2;
    const vec unit = v_unit(v_set(dot(x, x, n))), per_unit = v_div(v_set(1), unit);
    v_write(out, 1, unit);
    EACH_VECTOR(k, half) {
        const vec low = v_read(x + k, half - k), high = v_read(x + half + k, n - half - k);
        v_write(out + 1 + k, half - k, v_pair(low, high, per_unit));
    }
}

/* Round the first PANEL columns of n rows, or all `n_columns` if they are fewer, into a panel. */
static void round_columns(const float *x, int64_t n, int64_t stride, int64_t n_columns, float *out) {
    const int64_t half = (n + 1) / 2;
    memset(out, 0, (n_columns < PANEL) * (1 + half) * FM_PANEL_BYTES);
    EACH_VECTOR(c, at_most(n_columns, PANEL)) {
        const int64_t left = n_columns - c;
        vec sum[2] = {v_set(0), v_set(0)};
        for (int64_t k = 0; k < half; k++) {
            const vec low = v_read(x + k * stride + c, left);
            const vec high = half + k < n ? v_read(x + (half + k) * stride + c, left) : v_set(0);
            sum[0] = v_fma(low, low, sum[0]);
            sum[1] = v_fma(high, high, sum[1]);
        }
        const vec unit = v_unit(v_add(sum[0], sum[1])), per_unit = v_div(v_set(1), unit);
        v_store(out + c, unit);
        for (int64_t k = 0; k < half; k++) {
            const vec low = v_read(x + k * stride + c, left);
            const vec high = half + k < n ? v_read(x + (half + k) * stride + c, left) : v_set(0);
            v_store(out + (1 + k) * PANEL + c, v_pair(low, high, per_unit));
        }
    }
}

INLINE void short_block(const int height, const int across, const float *const *row,
                        const float *norm, const float *panels, const float *panel_norms,
                        int64_t column, int64_t width, float *out, int64_t stride) {
    const float *panel = panels + column / PANEL * PANEL * width + column % PANEL;
    const int64_t next = LANES == PANEL ? PANEL * width : LANES;
    words sum[FM_STRIP][ACROSS], pairs[ACROSS];
    for (int r = 0; r < height; r++)
        for (int v = 0; v < across; v++) sum[r][v] = WORDS(set1_epi32)(0);
    for (int64_t k = 1; k < width; k++) {
        if (height > 1) fm_prefetch(row[0] + (width + k) * FM_STRIP); /* the next strip */
        for (int v = 0; v < across; v++) pairs[v] = w_of_bits(v_load(panel + k * PANEL + v * next));
        for (int r = 0; r < height; r++) {
            const words own = w_of_bits(v_set(row[r][k]));
            for (int v = 0; v < across; v++) {
                sum[r][v] = WORDS(add_epi32)(sum[r][v], WORDS(madd_epi16)(own, pairs[v]));
                STAY_IN_REGISTER(sum[r][v]);
            }
        }
    }
    for (int r = 0; r < height; r++)
        for (int v = 0; v < across; v++) {
            const vec product = v_mul(WORDS(cvtepi32_ps)(sum[r][v]), v_set(row[r][0]));
            const vec norms = v_add(v_set(norm[r]), v_load(panel_norms + column + v * LANES));
            v_store(out + r * stride + column + v * LANES, v_fma(product, v_load(panel + v * next), norms));
        }
}

/* strip_distances, for rounded rows and panels of `width` words. */
static void short_strip(const void *rows, const void *norms, int64_t n_rows, const void *panels,
                        const void *panel_norms, int64_t n_columns, int64_t width, void *out,
                        int64_t stride) {
    if (n_rows == 1) EACH_BLOCK_OF_STRIP(short_block, 1)
    else EACH_BLOCK_OF_STRIP(short_block, FM_STRIP)
}

#endif
#endif

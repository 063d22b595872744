/* Products of vectors that are rounded to 8-bit integers, which multiply twice as fast as 16.
 *
 * A rounded vector is a unit, and then its whole multiples of that unit in runs. A run is a word
 * that starts its sums, and up to BYTE_RUN words of four values, one from each of its quarters.
 * Every product of two runs is exact. Only the float32 tables of the wide levels have these.
 *
 * x86 multiplies unsigned bytes by signed ones. So a row's values are raised by BYTE_OFFSET, and a
 * column's runs start at minus what that adds. Sums may wrap on the way, since their end fits.
 */
#ifndef FM_BYTES_H
#define FM_BYTES_H

#include "shorts.h"

#if defined(FM_HAS_SHORTS) || (FM_BITS == 32 && defined(FM_NEON))
#define FM_HAS_BYTES

#if defined(FM_VNNI) || defined(FM_DOTPROD)
#define SUM_BITS 32
#define BYTE_RUN 1024 /* any that fits on the stack */
#define GREATEST_BYTE 127
#else
/* Each half of a run has a 16-bit sum. Rounding its 128 values lengthens it by under 5.7, and by
 * Cauchy-Schwarz the product of two halves is under (175 + 5.7)^2 < 2^15. */
#define SUM_BITS 16
#define BYTE_RUN 64
#define LONGEST_HALF 175
#define GREATEST_BYTE 90 /* x86 saturates a pair of products, and 2 (90 + 90) 90 < 2^15 */
#endif

#if defined(FM_NEON)
#define BYTE_OFFSET 0
typedef int8x16_t bytes;
#define b_of_bits vreinterpretq_s8_f32
#if SUM_BITS == 32
typedef int32x4_t byte_sums;
#define b_start(word) vdupq_n_s32(0)
#define b_add_products vdotq_s32
#define b_total vcvtq_f32_s32
#else
typedef struct { int16x8_t low, high; } byte_sums;
#define b_start(word) ((byte_sums){vdupq_n_s16(0), vdupq_n_s16(0)})
INLINE byte_sums b_add_products(byte_sums sum, bytes a, bytes b) {
    return (byte_sums){vmlal_s8(sum.low, vget_low_s8(a), vget_low_s8(b)), vmlal_high_s8(sum.high, a, b)};
}
#define b_total(sum) vcvtq_f32_s32(vpaddq_s32(vpaddlq_s16((sum).low), vpaddlq_s16((sum).high)))
#endif
#else
#define BYTE_OFFSET GREATEST_BYTE
typedef words bytes, byte_sums;
#define b_of_bits w_of_bits
#define b_start w_of_bits
INLINE byte_sums b_add_products(byte_sums sum, bytes row, bytes column) {
#if SUM_BITS == 32
    sum = WORDS(dpbusd_epi32)(sum, row, column);
    STAY_IN_REGISTER(sum);
#elif defined(__GNUC__) /* which would otherwise copy every sum at every step */
    __asm__("vpaddw %1, %0, %0" : "+v"(sum) : "v"(WORDS(maddubs_epi16)(row, column)));
#else
    sum = WORDS(add_epi16)(sum, WORDS(maddubs_epi16)(row, column));
#endif
    return sum;
}
#define b_total(sum) \
    WORDS(cvtepi32_ps)(SUM_BITS == 32 ? (sum) : WORDS(madd_epi16)(sum, WORDS(set1_epi16)(1)))
#endif

/* The words that hold n values. */
static int64_t byte_words(int64_t n) {
    return 1 + (n + 3) / 4 + (n + 4 * BYTE_RUN - 1) / (4 * BYTE_RUN);
}

/* The least unit in which n values, and their sums, fit. */
INLINE float byte_unit(const float *x, int64_t n) {
    double range[2];
    extent(x, n, range);
    double unit = (range[1] > -range[0] ? range[1] : -range[0]) / GREATEST_BYTE;
#if SUM_BITS == 16
    for (int64_t first = 0; first < n; first += 4 * BYTE_RUN) {
        const int64_t count = at_most(n - first, 4 * BYTE_RUN), half = (count + 3) / 4 * 2;
        for (int64_t at = 0; at < count; at += half) {
            const float *values = x + first + at;
            const double least = sqrt(dot(values, values, at_most(half, count - at))) / LONGEST_HALF;
            unit = least > unit ? least : unit;
        }
    }
#endif
    return (float)(unit + 1e-18); /* more than the squares can lose to underflow */
}

/* Round n values into byte_words(n) words, as a row or as a column. `squares` gets the squared
 * lengths of the rounded vector and of its error. */
static void round_bytes(const float *x, int64_t n, int is_column, float *out, double *squares) {
    const float unit = *out++ = byte_unit(x, n);
    const vec per_unit = v_set(1 / unit), big = v_set(3 << 22); /* adding it rounds to a whole number */
    const int32_t offset = is_column ? 0 : BYTE_OFFSET;
    squares[0] = squares[1] = 0;
    for (int64_t first = 0; first < n; first += 4 * BYTE_RUN) {
        const int64_t count = at_most(n - first, 4 * BYTE_RUN), quarter = (count + 3) / 4;
        float whole[4 * BYTE_RUN];
        vec length = v_set(0), error = v_set(0);
        EACH_VECTOR(k, count) {
            const vec value = v_read(x + first + k, count - k);
            const vec multiple = v_sub(v_fma(value, per_unit, big), big);
            const vec gap = v_fma(multiple, v_set(-unit), value);
            length = v_fma(multiple, multiple, length);
            error = v_fma(gap, gap, error);
            v_store(whole + k, multiple);
        }
        squares[0] += (double)v_sum(length) * unit * unit;
        squares[1] += v_sum(error);
        uint32_t run[1 + BYTE_RUN], low = 0, high = 0;
        for (int64_t k = 0; k < quarter; k++) {
            uint32_t value[4];
            for (int q = 0; q < 4; q++) value[q] = (uint32_t)((int32_t)whole[q * quarter + k] + offset);
            low += value[0] + value[1];
            high += value[2] + value[3];
            run[1 + k] = (value[0] & 255) | (value[1] & 255) << 8 | (value[2] & 255) << 16 | value[3] << 24;
        }
        low *= 0u - BYTE_OFFSET;
        high *= 0u - BYTE_OFFSET;
        run[0] = SUM_BITS == 32 ? low + high : (low & 0xFFFF) | high << 16;
        memcpy(out, run, (1 + quarter) * sizeof *out);
        out += 1 + quarter;
    }
}

INLINE void byte_block(const int height, const int across, const float *const *row,
                       const float *norm, const float *panels, const float *panel_norms,
                       int64_t column, int64_t width, float *out, int64_t stride) {
    const float *panel = panels + column / PANEL * PANEL * width + column % PANEL;
    const int64_t next = LANES == PANEL ? PANEL * width : LANES;
    for (int64_t first = 1; first < width; first += 1 + BYTE_RUN) {
        const int64_t last = at_most(first + 1 + BYTE_RUN, width);
        byte_sums sum[FM_STRIP][ACROSS];
        bytes fours[ACROSS];
        for (int r = 0; r < height; r++)
            for (int v = 0; v < across; v++) sum[r][v] = b_start(v_load(panel + first * PANEL + v * next));
        for (int64_t k = first + 1; k < last; k++) {
            for (int v = 0; v < across; v++) fours[v] = b_of_bits(v_load(panel + k * PANEL + v * next));
            for (int r = 0; r < height; r++) {
                const bytes own = b_of_bits(v_set(row[r][k]));
                for (int v = 0; v < across; v++) sum[r][v] = b_add_products(sum[r][v], own, fours[v]);
            }
        }
        for (int r = 0; r < height; r++)
            for (int v = 0; v < across; v++) {
                float *to = out + r * stride + column + v * LANES;
                const vec product = v_mul(b_total(sum[r][v]), v_set(row[r][0]));
                const vec before = first > 1 ? v_load(to)
                                             : v_add(v_set(norm[r]), v_load(panel_norms + column + v * LANES));
                v_store(to, v_fma(product, v_load(panel + v * next), before));
            }
    }
}

/* strip_distances, for rounded rows and panels of `width` words. */
static void byte_strip(const void *rows, const void *norms, int64_t n_rows, const void *panels,
                       const void *panel_norms, int64_t n_columns, int64_t width, void *out,
                       int64_t stride) {
    if (n_rows == 1) EACH_BLOCK_OF_STRIP(byte_block, 1)
    else EACH_BLOCK_OF_STRIP(byte_block, FM_STRIP)
}

#endif
#endif

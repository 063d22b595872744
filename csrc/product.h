/* A matrix product with a narrow result, straight from its operands.
 *
 * BLAS first copies both operands into panels. With few columns to spread that over, copying
 * the large one takes nearly as long as the arithmetic.
 */
#ifndef FM_PRODUCT_H
#define FM_PRODUCT_H

#include "shorts.h"

#if defined(FM_AVX512)
#define NARROW_WIDTH 768
#elif defined(FM_AVX2)
#define NARROW_WIDTH 128
#else
#define NARROW_WIDTH 0 /* with short vectors, or on other processors, BLAS does it all */
#endif

/* A block's sums fill the registers: WIDEST vectors of SHORT rows, or fewer vectors of TALL rows. */
#define WIDEST (LANES == PANEL ? 4 : 2)
#define SHORT 6
#define TALL 8
#define BAND 24 /* rows that either kind of block divides */

/* out (height, width) = a b, or += if `is_added`, where a[i][k] is at i * stride + k * step. */
typedef struct {
    const real *a, *b;
    int64_t stride, step, height, depth, width;
    int is_added;
    real *out;
} product;

/* A band's rows by `across` vectors from `column`, of which the last has `left` values. */
INLINE void multiply_columns(const int across, const product p, int64_t column, int64_t left) {
    const int height = across == WIDEST ? SHORT : TALL;
    for (int64_t top = 0; top < p.height; top += height) {
        const real *row[TALL], *b = p.b + column;
        vec sum[TALL][WIDEST], values[WIDEST];
        UNROLLED for (int r = 0; r < height; r++) {
            row[r] = p.a + at_most(top + r, p.height - 1) * p.stride; /* the last row may repeat */
            UNROLLED for (int v = 0; v < across; v++) sum[r][v] = v_set(0);
        }
        for (int64_t k = 0; k < p.depth; k++, b += p.width) {
            UNROLLED for (int v = 0; v < across; v++)
                values[v] = v_read(b + v * LANES, v + 1 < across ? LANES : left);
            UNROLLED for (int r = 0; r < height; r++)
                UNROLLED for (int v = 0; v < across; v++)
                    sum[r][v] = v_fma(v_set(row[r][k * p.step]), values[v], sum[r][v]);
        }
        UNROLLED for (int r = 0; r < height; r++)
            UNROLLED for (int v = 0; v < across; v++) {
                if (top + r >= p.height) continue;
                const int64_t n = v + 1 < across ? LANES : left;
                real *to = p.out + (top + r) * p.width + column + v * LANES;
                v_write(to, n, p.is_added ? v_add(sum[r][v], v_read(to, n)) : sum[r][v]);
            }
    }
}

/* The vectors of the next block, when `left` columns remain. One alone would be slow. */
INLINE int64_t vectors_for(int64_t left, const int most) {
    const int64_t n = (left + LANES - 1) / LANES;
    return n == most + 1 && most > 2 ? most - 1 : at_most(n, most);
}

INLINE void multiply_band(const product p) {
    for (int64_t column = 0, across; column < p.width; column += across * LANES) {
        across = vectors_for(p.width - column, WIDEST);
        const int64_t left = p.width - column - (across - 1) * LANES;
        if (across == WIDEST) multiply_columns(WIDEST, p, column, left);
        else if (WIDEST > 3 && across == 3) multiply_columns(3, p, column, left);
        else if (WIDEST > 2 && across == 2) multiply_columns(2, p, column, left);
        else multiply_columns(1, p, column, left);
    }
}

static void narrow_product(const void *a, int64_t stride, int64_t step, const void *b, int64_t height,
                           int64_t depth, int64_t width, int is_added, void *out) {
    /* A slab of b stays in the second-level cache. A transposed a is read in more streams
     * than the processor can follow, so its slabs are thin and are fetched ahead by hand. */
    const int64_t slab = step == 1 ? 1 + (1 << 18) / (width * (int64_t)sizeof(real)) : 64;
    for (int64_t first = 0; first < depth || !first; first += slab)
        for (int64_t top = 0; top < height; top += BAND) {
            const product p = {(const real *)a + top * stride + first * step,
                               (const real *)b + first * width, stride, step,
                               at_most(BAND, height - top), at_most(slab, depth - first), width,
                               is_added || first, (real *)out + top * width};
            if (step != 1 && height - top > 3 * BAND)
                for (int64_t k = 0; k < p.depth; k++)
                    for (int64_t ahead = 2 * BAND; ahead < 3 * BAND; ahead += PANEL)
                        fm_prefetch(p.a + k * step + ahead);
            multiply_band(p);
        }
}

#ifdef FM_HAS_SHORTS
#define ROUNDED_ROWS (LANES == PANEL ? 8 : 4) /* so many by ACROSS vectors fit in the registers */

INLINE void multiply_rounded(const int across, const float *a, const float *b, int64_t n_words,
                             int64_t column, int64_t width, float least, int is_added, float *out) {
    const float *panel[3];
    UNROLLED for (int v = 0; v < across; v++) {
        const int64_t c = column + v * LANES;
        panel[v] = b + c / PANEL * PANEL * n_words + c % PANEL;
    }
    for (int64_t top = 0; top < PANEL; top += ROUNDED_ROWS) {
        words sum[ROUNDED_ROWS][3], pairs[3];
        UNROLLED for (int r = 0; r < ROUNDED_ROWS; r++)
            UNROLLED for (int v = 0; v < across; v++) sum[r][v] = WORDS(set1_epi32)(0);
        /* The strips fetch the next panel of a between them. */
        const float *ahead = a + (PANEL + top) * n_words;
        for (int64_t k = PANEL; k < n_words * PANEL; k += PANEL, ahead += ROUNDED_ROWS) {
            fm_prefetch(ahead);
            UNROLLED for (int v = 0; v < across; v++) pairs[v] = w_of_bits(v_load(panel[v] + k));
            UNROLLED for (int r = 0; r < ROUNDED_ROWS; r++) {
                const words own = w_of_bits(v_set(a[k + top + r]));
                UNROLLED for (int v = 0; v < across; v++) {
#ifdef __AVX512VNNI__
                    sum[r][v] = WORDS(dpwssd_epi32)(sum[r][v], own, pairs[v]);
#else
                    sum[r][v] = WORDS(add_epi32)(sum[r][v], WORDS(madd_epi16)(own, pairs[v]));
#endif
                    STAY_IN_REGISTER(sum[r][v]);
                }
            }
        }
        UNROLLED for (int r = 0; r < ROUNDED_ROWS; r++)
            UNROLLED for (int v = 0; v < across; v++) {
                const int64_t left = width - column - v * LANES;
                float *to = out + (top + r) * width + column + v * LANES;
                const vec units = v_max(WORDS(cvtepi32_ps)(sum[r][v]), v_set(least));
                const vec before = is_added ? v_read(to, left) : v_set(0);
                v_write(to, left, v_fma(v_mul(units, v_set(a[top + r])), v_load(panel[v]), before));
            }
    }
}

/* out (PANEL, width) = a' b, or += if `is_added`, for one panel a and some panels b, as
 * round_columns makes them. A product is raised to at least `least`, in its two vectors' units. */
static void rounded_product(const float *a, const float *b, int64_t n_words, int64_t width,
                            float least, int is_added, float *out) {
    for (int64_t column = 0, across; column < width; column += across * LANES) {
        across = vectors_for(width - column, ACROSS);
        if (across == 3) multiply_rounded(3, a, b, n_words, column, width, least, is_added, out);
        else if (across == 2) multiply_rounded(2, a, b, n_words, column, width, least, is_added, out);
        else multiply_rounded(1, a, b, n_words, column, width, least, is_added, out);
    }
}
#endif

INLINE void sum_of_rows(const int across, const real *weights, const int64_t *rows, int64_t count,
                        const real *b, int64_t width, int64_t left, real *out) {
    vec sum[4];
    for (int v = 0; v < across; v++) sum[v] = v_set(0);
    for (int64_t e = 0; e < count; e++)
        for (int v = 0; v < across; v++)
            sum[v] = v_fma(v_set(weights[e]), v_read(b + rows[e] * width + v * LANES, left), sum[v]);
    for (int v = 0; v < across; v++) v_write(out + v * LANES, left, sum[v]);
}

/* out = the sum of weights[e] b[rows[e]]: one sparse row times a matrix. */
static void sparse_row_product(const void *weights, const int64_t *rows, int64_t count,
                               const void *b, int64_t width, void *out) {
    int64_t c = 0;
    for (; c + 4 * LANES <= width; c += 4 * LANES)
        sum_of_rows(4, weights, rows, count, (const real *)b + c, width, LANES, (real *)out + c);
    for (; c < width; c += LANES)
        sum_of_rows(1, weights, rows, count, (const real *)b + c, width, width - c, (real *)out + c);
}

#endif

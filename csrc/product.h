/* A matrix product with a narrow result, straight from its operands.
 *
 * BLAS first copies both operands into panels. With few columns to spread that over, copying
 * the large one takes nearly as long as the arithmetic.
 */
#ifndef FM_PRODUCT_H
#define FM_PRODUCT_H

#include "tile.h"

#if defined(FM_AVX512)
#define NARROW_WIDTH 768
#elif defined(FM_AVX2)
#define NARROW_WIDTH 128
#else
#define NARROW_WIDTH 0 /* with short vectors, or on other processors, BLAS does it all */
#endif

/* Add to a strip of rows by `across` vectors of columns; the last vector has `left` values. */
INLINE void add_block(const int across, const real *const *row, int64_t step, int64_t n_rows,
                      const real *b, int64_t depth, int64_t width, int64_t left, real *out) {
    vec sum[FM_STRIP][ACROSS], values[ACROSS];
    for (int r = 0; r < FM_STRIP; r++)
        for (int v = 0; v < across; v++) sum[r][v] = v_set(0);
    for (int64_t k = 0; k < depth; k++, b += width) {
        for (int v = 0; v < across; v++)
            values[v] = v_read(b + v * LANES, v + 1 < across ? LANES : left);
        for (int r = 0; r < FM_STRIP; r++)
            for (int v = 0; v < across; v++)
                sum[r][v] = v_fma(v_set(row[r][k * step]), values[v], sum[r][v]);
    }
    /* Were `sum` indexed by a loop of unknown length, it would not stay in registers. */
    real block[FM_STRIP][ACROSS][LANES];
    for (int r = 0; r < FM_STRIP; r++)
        for (int v = 0; v < across; v++) v_store(block[r][v], sum[r][v]);
    for (int r = 0; r < at_most(n_rows, FM_STRIP); r++)
        for (int v = 0; v < across; v++) {
            const int64_t n = v + 1 < across ? LANES : left;
            real *to = out + r * width + v * LANES;
            v_write(to, n, v_add(v_load(block[r][v]), v_read(to, n)));
        }
}

INLINE void add_strip(const real *const *row, int64_t step, int64_t n_rows, const real *b,
                      int64_t depth, int64_t width, real *out) {
    for (int64_t left = width; left > 0; left -= ACROSS * LANES) {
        const real *from = b + width - left;
        real *to = out + width - left;
        if (left > (ACROSS - 1) * LANES)
            add_block(ACROSS, row, step, n_rows, from, depth, width, left - (ACROSS - 1) * LANES, to);
        else if (left > LANES)
            add_block(2, row, step, n_rows, from, depth, width, left - LANES, to);
        else
            add_block(1, row, step, n_rows, from, depth, width, left, to);
    }
}

/* out (height, width) += a b, for b (depth, width), where a[i][k] is at i * stride + k * step. */
static void narrow_product(const void *a, int64_t stride, int64_t step, const void *b,
                           int64_t height, int64_t depth, int64_t width, void *out) {
    /* A slab of b stays in the second-level cache. A transposed a is read in more streams
     * than the processor can follow, so its slabs are thin and are fetched ahead by hand. */
    const int64_t slab = step == 1 ? 1 + (1 << 18) / (width * (int64_t)sizeof(real)) : 48;
    for (int64_t first = 0; first < depth; first += slab)
        for (int64_t top = 0; top < height; top += FM_STRIP) {
            const int64_t n_rows = height - top, n = at_most(slab, depth - first);
            const real *row[FM_STRIP];
            for (int r = 0; r < FM_STRIP; r++)
                row[r] = (const real *)a + (top + at_most(r, n_rows - 1)) * stride + first * step;
            if (step != 1 && n_rows > 2 * PANEL)
                for (int64_t k = 0; k < n; k++) fm_prefetch(row[0] + k * step + 2 * PANEL);
            add_strip(row, step, n_rows, (const real *)b + first * width, n, width,
                      (real *)out + top * width);
        }
}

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

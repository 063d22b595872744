/* Distances from a few rows to many, and the test that picks the near ones. */
#ifndef FM_TILE_H
#define FM_TILE_H

#include "rows.h"

#define PANEL ((int64_t)(FM_PANEL_BYTES / sizeof(real)))

/* (p - q) / (p + q), and 0 for an empty bin */
INLINE vec v_contrast(vec p, vec q) {
    return v_div(v_sub(p, q), v_max(v_add(p, q), v_set(REAL_MIN)));
}

/* The vectors of columns whose sums, for a whole strip, fit in the registers. */
#define ACROSS (LANES == PANEL ? 3 : 2)

INLINE void block_of(const int height, const int across, const real *const *row, const real *norm,
                     const real *panels, const real *panel_norms, int64_t column, int64_t width,
                     real *out, int64_t stride) {
    const real *panel = panels + column / PANEL * PANEL * width + column % PANEL;
    const int64_t next = LANES == PANEL ? PANEL * width : LANES;
    vec sum[FM_STRIP][ACROSS], features[ACROSS];
    for (int r = 0; r < height; r++)
        for (int v = 0; v < across; v++)
            sum[r][v] = v_add(v_set(norm[r]), v_load(panel_norms + column + v * LANES));
    for (int64_t k = 0; k < width; k++, panel += PANEL) {
        for (int v = 0; v < across; v++) features[v] = v_load(panel + v * next);
        for (int r = 0; r < height; r++)
            for (int v = 0; v < across; v++) sum[r][v] = v_fma(v_set(row[r][k]), features[v], sum[r][v]);
    }
    for (int r = 0; r < height; r++)
        for (int v = 0; v < across; v++) v_store(out + r * stride + column + v * LANES, sum[r][v]);
}

/* The body of a function with the arguments of strip_distances. A short strip repeats its last row. */
#define EACH_BLOCK_OF_STRIP(block, height)                                                    \
    {                                                                                         \
        const real *row[FM_STRIP];                                                            \
        real norm[FM_STRIP];                                                                  \
        for (int r = 0; r < height; r++) {                                                    \
            row[r] = (const real *)rows + at_most(r, n_rows - 1) * width;                     \
            norm[r] = ((const real *)norms)[at_most(r, n_rows - 1)];                          \
        }                                                                                     \
        int64_t column = 0;                                                                   \
        for (; column + (ACROSS - 1) * LANES < n_columns; column += ACROSS * LANES)           \
            block(height, ACROSS, row, norm, panels, panel_norms, column, width, out, stride); \
        if (ACROSS > 2 && column + LANES < n_columns)                                         \
            block(height, 2, row, norm, panels, panel_norms, column, width, out, stride);     \
        else if (column < n_columns)                                                          \
            block(height, 1, row, norm, panels, panel_norms, column, width, out, stride);     \
    }

/* |x|^2 + |y|^2 - 2 x . y for up to FM_STRIP rows x and whole panels of rows y. A panel
 * holds -2 y for PANEL rows, feature by feature, so a strip's sums stay in registers. */
static void strip_distances(const void *rows, const void *norms, int64_t n_rows,
                            const void *panels, const void *panel_norms, int64_t n_columns,
                            int64_t width, void *out, int64_t stride) {
    if (n_rows == 1) EACH_BLOCK_OF_STRIP(block_of, 1)
    else EACH_BLOCK_OF_STRIP(block_of, FM_STRIP)
}

/* List the positions whose value is under `limit` or under their own entry of `limits`. */
static int64_t select_below(const void *values, int64_t n, double limit, const void *limits,
                            int32_t *out) {
    const real *x = values, *own = limits;
    const vec shared = v_set(limit);
    int64_t count = 0;
    for (int64_t first = 0; first < n; first += 64, x += 64, own += 64) {
        const int64_t left = n - first;
        uint64_t hits = 0;
        if (left >= 64) {
            EACH_VECTOR(i, 64)
                hits |= (uint64_t)v_bits(v_less(v_load(x + i), v_max(shared, v_load(own + i)))) << i;
        } else {
            EACH_VECTOR(i, left) {
                const vec bound = v_max(shared, v_read(own + i, left - i));
                hits |= (uint64_t)v_bits(v_less(v_read(x + i, left - i), bound)) << i;
            }
            hits &= ((uint64_t)1 << left) - 1;
        }
        for (; hits; hits &= hits - 1) out[count++] = (int32_t)first + fm_lowest_bit(hits);
    }
    return count;
}

/* Add one vector's terms to a squared Euclidean distance, or to twice a chi-squared one. */
INLINE vec v_distance_terms(const int chi2, vec p, vec q, vec sum) {
    const vec gap = v_sub(p, q);
    return v_fma(gap, chi2 ? v_contrast(p, q) : gap, sum);
}

INLINE double distance_of(const int chi2, const real *x, const real *y, int64_t width) {
    double total = 0;
    for (int64_t i = 0; i < width;) {
        const int64_t end = at_most(i + RUN, width);
        vec sum[2] = {v_set(0), v_set(0)};
        for (; i + 2 * LANES <= end; i += 2 * LANES)
            for (int k = 0; k < 2; k++)
                sum[k] = v_distance_terms(chi2, v_load(x + i + k * LANES), v_load(y + i + k * LANES), sum[k]);
        for (; i < end; i += LANES)
            sum[0] = v_distance_terms(chi2, v_read(x + i, end - i), v_read(y + i, end - i), sum[0]);
        total += v_sum(v_add(sum[0], sum[1]));
    }
    return chi2 ? total / 2 : total;
}

#define WIDE 64 /* values, from which a sum in double keeps several vectors of terms */

/* Add value i's terms: its squared difference, or its product and, for a cosine, its squares. */
INLINE void add_terms(const fm_distance distance, const int is_double, const void *a, const real *b,
                      int64_t i, double *sum, double *a_square, double *b_square) {
    const double x = is_double ? ((const double *)a)[i] : ((const real *)a)[i], y = b[i];
    *sum += distance == FM_SQEUCLIDEAN ? (x - y) * (x - y) : x * y;
    if (distance == FM_COSINE) {
        *a_square += x * x;
        *b_square += y * y;
    }
}

INLINE void fold_to_eight(double *sum) {
    for (int k = 0; k < 8; k++) sum[k] = (sum[k] + sum[k + 16]) + (sum[k + 8] + sum[k + 24]);
}

INLINE double sum_of_eight(const double *sum) {
    return ((sum[0] + sum[4]) + (sum[1] + sum[5])) + ((sum[2] + sum[6]) + (sum[3] + sum[7]));
}

/* In double, so that the order of neighbours is that of the same rows in float64. */
INLINE double in_double(const fm_distance distance, const int is_double, const void *a,
                        const real *b, int64_t width) {
    double sum[32] = {0}, a_square[32] = {0}, b_square[32] = {0};
    int64_t i = 0;
    if (width >= WIDE) { /* more sums, so that none waits for its last addition */
        for (; i + 32 <= width; i += 32) {
#pragma omp simd
            for (int k = 0; k < 32; k++)
                add_terms(distance, is_double, a, b, i + k, sum + k, a_square + k, b_square + k);
        }
        fold_to_eight(sum);
        fold_to_eight(a_square);
        fold_to_eight(b_square);
    }
    for (; i + 8 <= width; i += 8) {
#pragma omp simd
        for (int k = 0; k < 8; k++)
            add_terms(distance, is_double, a, b, i + k, sum + k, a_square + k, b_square + k);
    }
    double total = sum_of_eight(sum), a_total = sum_of_eight(a_square), b_total = sum_of_eight(b_square);
    for (; i < width; i++) add_terms(distance, is_double, a, b, i, &total, &a_total, &b_total);
    if (distance == FM_COSINE) return fm_squared_chord(total, a_total, b_total);
    return distance == FM_PRODUCT ? -2 * total : total;
}

INLINE double any_in_double(fm_distance distance, const int is_double, const void *a,
                            const real *b, int64_t width) {
    if (distance == FM_COSINE) return in_double(FM_COSINE, is_double, a, b, width);
    if (distance == FM_PRODUCT) return in_double(FM_PRODUCT, is_double, a, b, width);
    return in_double(FM_SQEUCLIDEAN, is_double, a, b, width);
}

/* Apart, so that the commonest distance need not save registers for these. */
NOT_INLINE double other_distance(fm_distance distance, const real *a, const real *b, int64_t width) {
    return distance == FM_CHI2 ? distance_of(1, a, b, width) : any_in_double(distance, 0, a, b, width);
}

/* Any distance but Fisher's. The Euclidean is summed from differences: nothing cancels. */
static double pair_distance(fm_distance distance, const void *a, const void *b, int64_t width) {
    if (distance == FM_SQEUCLIDEAN && FM_BITS == 64) return distance_of(0, a, b, width);
    if (distance == FM_SQEUCLIDEAN && width < WIDE) return in_double(FM_SQEUCLIDEAN, 0, a, b, width);
    return other_distance(distance, a, b, width);
}

/* pair_distance from a row of doubles, but for the chi-squared distance. */
static double distance_from_doubles(fm_distance distance, const void *a, const void *b, int64_t width) {
    return any_in_double(distance, 1, a, b, width);
}

/* (row - centre) factor, rounded only at the end. `to_unit` first scales the row to length 1, and
 * the result says whether it could not, for a row of zeros. */
static int centre_row(const void *row, int64_t width, int to_unit, const double *centre,
                      double factor, float *out) {
    const real *x = row;
    const double square = to_unit ? other_distance(FM_PRODUCT, x, x, width) / -2 : 0;
    const double gain = square > 0 ? 1 / sqrt(square) : 1;
    for (int64_t first = 0; width >= 8 && first < width; first += 8) {
        const int64_t at = at_most(first, width - 8); /* the last eight may overlap */
#pragma omp simd
        for (int k = 0; k < 8; k++) out[at + k] = (float)((x[at + k] * gain - centre[at + k]) * factor);
    }
    for (int64_t k = 0; width < 8 && k < width; k++) out[k] = (float)((x[k] * gain - centre[k]) * factor);
    return to_unit && square == 0;
}

/* A number that a row's copies share, and that almost any change to it changes. */
static uint64_t hash_row(const void *row, int64_t width) {
    uint64_t total = 0;
    uint32_t key = 0, word;
    for (int64_t k = 0; k < width * (FM_BITS / 32); k++) {
        memcpy(&word, (const char *)row + 4 * k, 4);
        word += key += 0x9E3779B9u; /* the golden ratio, which spreads the places' keys */
        total += (uint64_t)word * ((word << 15 | word >> 17) ^ key);
    }
    return total;
}

/* The chi-squared distances from one row to n consecutive others. */
static void chi2_row(const void *row, const void *others, int64_t n, int64_t width, void *out) {
    for (int64_t j = 0; j < n; j++)
        ((real *)out)[j] = (real)distance_of(1, row, (const real *)others + j * width, width);
}

#endif

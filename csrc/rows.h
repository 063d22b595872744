/* Reductions and elementwise maps over one run of values. */
#ifndef FM_ROWS_H
#define FM_ROWS_H

#include "maths.h"

/* Lanes add this many values in their own type before the sum moves to a double. */
#define RUN 1024

INLINE int64_t at_most(int64_t a, int64_t b) { return a < b ? a : b; }

/* The least and the greatest of n >= 1 values; both NaN if any value is not finite. */
static void extent(const void *values, int64_t n, double *least_greatest) {
    const real *x = values;
    const vec fill = v_set(x[0]);
    vec least = fill, greatest = fill, poison = v_set(0);
    EACH_VECTOR(i, n) {
        const vec a = v_read_or(x + i, n - i, fill);
        least = v_min(least, a);
        greatest = v_max(greatest, a);
        poison = v_add(poison, v_sub(a, a));
    }
    least_greatest[0] = v_least(least) + v_sum(poison);
    least_greatest[1] = v_greatest(greatest) + v_sum(poison);
}

static double dot(const void *a, const void *b, int64_t n) {
    const real *x = a, *y = b;
    double total = 0;
    for (int64_t i = 0; i < n;) {
        const int64_t end = at_most(i + RUN, n);
        vec sum[4] = {v_set(0), v_set(0), v_set(0), v_set(0)};
        for (; i + 4 * LANES <= end; i += 4 * LANES)
            for (int k = 0; k < 4; k++)
                sum[k] = v_fma(v_load(x + i + k * LANES), v_load(y + i + k * LANES), sum[k]);
        for (; i < end; i += LANES)
            sum[0] = v_fma(v_read(x + i, end - i), v_read(y + i, end - i), sum[0]);
        total += v_sum(v_add(v_add(sum[0], sum[1]), v_add(sum[2], sum[3])));
    }
    return total;
}

/* out = alpha a + beta b */
static void combine(double alpha, const void *a, double beta, const void *b, int64_t n, void *out) {
    const real *x = a, *y = b;
    EACH_VECTOR(i, n) {
        const vec scaled = v_mul(v_set(beta), v_read(y + i, n - i));
        v_write((real *)out + i, n - i, v_fma(v_set(alpha), v_read(x + i, n - i), scaled));
    }
}

/* out = scale sqrt(max(values, 0)) */
static void roots(const void *values, int64_t n, double scale, void *out) {
    EACH_VECTOR(i, n) {
        const vec a = v_max(v_read((const real *)values + i, n - i), v_set(0));
        v_write((real *)out + i, n - i, v_mul(v_sqrt(a), v_set(scale)));
    }
}

/* out = offset + scale angle, for unit vectors whose squared distances are given */
static void angles(const void *squared_chords, int64_t n, double scale, double offset, void *out) {
    EACH_VECTOR(i, n) {
        const vec angle = v_angle(v_read((const real *)squared_chords + i, n - i));
        v_write((real *)out + i, n - i, v_max(v_fma(angle, v_set(scale), v_set(offset)), v_set(0)));
    }
}

#endif

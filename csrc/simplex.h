/* Three ways onto the probability simplex: divide, project, or square. */
#ifndef FM_SIMPLEX_H
#define FM_SIMPLEX_H

#include "rows.h"

/* The sum of max(x - level, 0), and in `count` the number of its positive terms. */
INLINE double excess_over(const real *x, int64_t n, real level, double *count) {
    double total = *count = 0;
    for (int64_t first = 0; first < n; first += RUN) {
        const int64_t length = at_most(RUN, n - first);
        vec sum = v_set(0), above = v_set(0);
        EACH_VECTOR(i, length) {
            const vec over = v_sub(v_read_or(x + first + i, length - i, v_set(level)), v_set(level));
            sum = v_add(sum, v_max(over, v_set(0)));
            above = v_add(above, v_keep(v_less(v_set(0), over), v_set(1)));
        }
        total += v_sum(sum);
        *count += v_sum(above);
    }
    return total;
}

/* Divide non-negative values by their sum, which must be positive. */
static void normalize(void *values, int64_t n) {
    double count;
    combine(1 / excess_over(values, n, 0, &count), values, 0, values, n, values);
}

/* The nearest point of the simplex is max(x - level, 0), at the level where that sums to 1.
 * The sum is convex and piecewise linear in the level, so Newton's method from below
 * (Michelot, 1986) lands on it exactly, in a few passes and with no sort. */
static void project_simplex(const void *values, int64_t n, void *out) {
    const real *x = values;
    real *p = out;
    double range[2], count, last_count = INFINITY;
    extent(x, n, range);
    /* A shift changes nothing, and next to a large maximum the 1 would be rounded away. */
    if (fabs(range[1]) > 2) {
        EACH_VECTOR(i, n) v_write(p + i, n - i, v_sub(v_read(x + i, n - i), v_set(range[1])));
        x = p;
        range[1] = 0;
    }
    real level = (real)(range[1] - 1);
    double excess = excess_over(x, n, level, &count);
    /* A count that stops falling marks the right piece; two more steps mend rounded sums. */
    for (int spare = 2; count < last_count || (fabs(excess - 1) > BY_TYPE(2e-7, 4e-16) && spare--);) {
        level += (real)((excess - 1) / count);
        last_count = count;
        excess = excess_over(x, n, level, &count);
    }
    /* The excess is 1 but for the rounding of the level, which the division removes. */
    EACH_VECTOR(i, n) {
        const vec over = v_max(v_sub(v_read(x + i, n - i), v_set(level)), v_set(0));
        v_write(p + i, n - i, v_mul(over, v_set(1 / excess)));
    }
}

/* p = w^2 / |w|^2 */
static void square_to_simplex(const void *root, int64_t n, void *out) {
    const real *w = root;
    const vec inverse = v_set(1 / dot(w, w, n));
    EACH_VECTOR(i, n) {
        const vec a = v_read(w + i, n - i), p = v_mul(v_mul(a, a), inverse);
        v_write((real *)out + i, n - i, v_keep(v_less(v_set(NEGLIGIBLE), p), p));
    }
}

/* Its chain rule, in place: dw = 2 w (dp - dp . p) / |w|^2 */
static void gradient_to_root(const void *root, int64_t n, void *gradient) {
    const real *w = root;
    real *g = gradient;
    const double inverse = 1 / dot(w, w, n);
    vec along = v_set(0);
    EACH_VECTOR(i, n) {
        const vec a = v_read(w + i, n - i);
        along = v_fma(v_mul(a, a), v_read(g + i, n - i), along);
    }
    const vec mean = v_set(v_sum(along) * inverse), factor = v_set(2 * inverse);
    EACH_VECTOR(i, n) {
        const vec centred = v_sub(v_read(g + i, n - i), mean);
        v_write(g + i, n - i, v_mul(v_mul(v_read(w + i, n - i), factor), centred));
    }
}

#endif

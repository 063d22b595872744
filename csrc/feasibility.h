/* FB-LMNN's ratio r = -lambda_min / lambda_max of a a' - b b'. */
#ifndef FM_FEASIBILITY_H
#define FM_FEASIBILITY_H

#include "rows.h"

/* Angles, and relative differences of length, below this are taken for rounding. */
#define ROUNDING BY_TYPE(1e-5, 1e-12)

INLINE double short_dot(const real *a, const real *b, int64_t n) {
    vec sum = v_set(0);
    int64_t i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        for (int k = 0; k < 4; k++) sum = v_fma(v_load(a + i + k * LANES), v_load(b + i + k * LANES), sum);
    for (; i < n; i += LANES) sum = v_fma(v_read(a + i, n - i), v_read(b + i, n - i), sum);
    return v_sum(sum);
}

/* |b - along a|^2 */
INLINE double residual_square(const real *a, const real *b, double along, int64_t n) {
    vec sum = v_set(0);
    EACH_VECTOR(i, n) {
        const vec rest = v_fma(v_set(-along), v_read(a + i, n - i), v_read(b + i, n - i));
        sum = v_fma(rest, rest, sum);
    }
    return v_sum(sum);
}

/* The eigenvalues are (t +- sqrt(t^2 + 4 g)) / 2, with t = |a|^2 - |b|^2 and
 * g = |a|^2 |b|^2 - (a . b)^2, so r falls as the "tension" t |t| / g rises. Where g cancels,
 * it is found again as |a|^2 |b across a|^2. */
INLINE double tension(const real *a, const real *b, double aa, double bb, int64_t width) {
    const double ab = short_dot(a, b, width), t = aa - bb;
    double g = aa * bb - ab * ab;
    if (g <= BY_TYPE(0.25, 1e-3) * aa * bb) {
        g = aa > 0 ? aa * residual_square(a, b, ab / aa, width) : 0;
        if (g <= ROUNDING * ROUNDING * aa * bb) return t >= -ROUNDING * aa ? INFINITY : -INFINITY;
    }
    return t * fabs(t) / g;
}

/* The eigenvalues' product is -g, so r follows from the one that is larger in size. */
INLINE double ratio_at(double tension) {
    const double larger = (sqrt(fabs(tension)) + sqrt(fabs(tension) + 4)) / 2;
    const double ratios[2] = {larger * larger, 1 / (larger * larger)};
    return ratios[tension > 0];
}

static double feasibility(const void *a, const void *b, int64_t width) {
    return ratio_at(tension(a, b, short_dot(a, a, width), short_dot(b, b, width), width));
}

/* out = x - y, and its squared length */
INLINE real difference(const real *x, const real *y, int64_t width, real *out) {
    vec sum = v_set(0);
    EACH_VECTOR(i, width) {
        const vec gap = v_sub(v_read(x + i, width - i), v_read(y + i, width - i));
        v_write(out + i, width - i, gap);
        sum = v_fma(gap, gap, sum);
    }
    return v_sum(sum);
}

/* For each of row i's targets, the least r over its impostors; 0 for an index of -1. The
 * scratch holds (n_impostors + 1) (width + 1) values, and 64 bytes more. */
static void least_feasibility(const void *rows, int64_t width, int64_t i, const int64_t *targets,
                              int64_t n_targets, const int64_t *impostors, int64_t n_impostors,
                              void *scratch, double *out) {
    const real *x = rows;
    real *a = (real *)(((uintptr_t)scratch + 63) & ~(uintptr_t)63); /* on a cache line */
    real *b = a + width, *squares = b + n_impostors * width;
    int64_t count = 0;
    for (int64_t j = 0; j < n_targets; j++) /* half of the time would go to waiting for them */
        for (int64_t at = 0; targets[j] >= 0 && at <= at_most(width, 32); at += 8)
            fm_prefetch(x + targets[j] * width + at);
    for (int64_t l = 0; l < n_impostors; l++)
        if (impostors[l] >= 0) {
            squares[count] =
                difference(x + i * width, x + impostors[l] * width, width, b + count * width);
            count++;
        }
    for (int64_t j = 0; j < n_targets; j++) {
        out[j] = INFINITY;
        if (targets[j] < 0) continue;
        const double aa = difference(x + i * width, x + targets[j] * width, width, a);
        double worst = -INFINITY;
        for (int64_t l = 0; l < count; l++) {
            const double found = tension(a, b + l * width, aa, squares[l], width);
            worst = found > worst ? found : worst;
        }
        out[j] = worst;
    }
    for (int64_t j = 0; j < n_targets; j++) out[j] = ratio_at(out[j]);
}

#endif

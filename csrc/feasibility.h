/* FB-LMNN's ratio r = -lambda_min / lambda_max of a a' - b b'. */
#ifndef FM_FEASIBILITY_H
#define FM_FEASIBILITY_H

#include "rows.h"

/* Angles, and relative differences of length, below this are taken for rounding. */
#define ROUNDING BY_TYPE(1e-5, 1e-12)

INLINE double short_dot(const real *a, const real *b, int64_t n) {
    vec sum = v_set(0);
    EACH_VECTOR(i, n) sum = v_fma(v_read(a + i, n - i), v_read(b + i, n - i), sum);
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
 * g = |a|^2 |b|^2 - (a . b)^2. Their product is -g, so r follows from the one that is
 * larger in size, which does not cancel. Where g does, it is |a|^2 |b across a|^2. */
INLINE double feasibility(const real *a, const real *b, double aa, double bb, int64_t width) {
    if (bb == 0) return 0;
    if (aa == 0) return INFINITY;
    const double ab = short_dot(a, b, width), t = aa - bb;
    double g = aa * bb - ab * ab;
    if (g < BY_TYPE(0.25, 1e-3) * aa * bb) {
        g = aa * residual_square(a, b, ab / aa, width);
        if (g <= ROUNDING * ROUNDING * aa * bb) return t >= -ROUNDING * aa ? 0 : INFINITY;
    }
    const double larger = (fabs(t) + sqrt(t * t + 4 * g)) / 2;
    const double sides[2] = {g, larger * larger};
    return sides[t < 0] / sides[t >= 0];
}

/* The least r over n consecutive vectors b, whose squared norms are given. */
static double least_feasibility(const void *to_target, const void *to_impostors,
                                const double *impostor_squares, int64_t n, int64_t width) {
    const double aa = short_dot(to_target, to_target, width);
    double least = INFINITY;
    for (int64_t l = 0; l < n; l++) {
        const real *b = (const real *)to_impostors + l * width;
        const double r = feasibility(to_target, b, aa, impostor_squares[l], width);
        least = r < least ? r : least;
    }
    return least;
}

#endif

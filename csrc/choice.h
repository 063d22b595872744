/* One query's soft choice among candidates, and the slopes of a loss of that choice. */
#ifndef FM_CHOICE_H
#define FM_CHOICE_H

#include "rows.h"

/* Added under the root, so that an unsquared distance has a slope at 0. */
#define SMOOTHING 1e-4

/* Whether whole numbers are equal. */
INLINE mask v_same(vec a, vec b) {
    const vec gap = v_sub(a, b);
    return v_less(v_mul(gap, gap), v_set(0.25));
}

/* Turn squared distances into distances, and find the nearest candidate of each group. */
INLINE void measure(const int by_class, const int squared, fm_choice *c) {
    real *distance = c->distance;
    const real *weight = c->weight, *target = c->target;
    const vec far = v_set(REAL_MAX), own_class = v_set(c->own_class);
    const int64_t n = c->n;
    vec least[2] = {far, far};
    EACH_VECTOR(j, n) {
        vec d = v_max(v_read(distance + j, n - j), v_set(0));
        if (!squared) d = v_sqrt(v_add(d, v_set(SMOOTHING)));
        v_write(distance + j, n - j, d);
        d = v_select(v_less(v_set(0), v_read(weight + j, n - j)), d, far);
        if (by_class) {
            const mask same = v_same(v_read(target + j, n - j), own_class);
            least[1] = v_min(least[1], v_select(same, d, far));
            d = v_select(same, far, d);
        }
        least[0] = v_min(least[0], d);
    }
    for (int k = 0; k < 2; k++) c->least[k] = v_least(least[k]);
}

INLINE void weigh(const int by_class, fm_choice *c) {
    const real *distance = c->distance, *weight = c->weight, *target = c->target;
    real *odds = c->odds;
    const vec own_class = v_set(c->own_class), zero = v_set(0);
    const vec least[2] = {v_set(c->least[0]), v_set(c->least[1])};
    c->total[0] = c->total[1] = c->class_weight = c->moment = 0;
    for (int64_t j = 0; j < c->n;) {
        const int64_t end = at_most(j + RUN, c->n);
        vec total[2] = {zero, zero}, class_weight = zero, moment = zero;
        for (; j < end; j += LANES) {
            const vec d = v_read(distance + j, end - j), w = v_read(weight + j, end - j);
            const vec t = v_read(target + j, end - j);
            const mask same = v_same(t, own_class);
            const vec shift = by_class ? v_select(same, least[1], least[0]) : least[0];
            const vec e = v_mul(w, v_exp(v_min(v_sub(shift, d), zero)));
            v_write(odds + j, end - j, e);
            if (by_class) {
                total[0] = v_add(total[0], v_select(same, zero, e));
                total[1] = v_add(total[1], v_keep(same, e));
                class_weight = v_add(class_weight, v_keep(same, w));
                moment = v_fma(v_keep(same, w), d, moment);
            } else {
                total[0] = v_add(total[0], e);
                moment = v_fma(e, t, moment);
            }
        }
        for (int k = 0; k < 2; k++) c->total[k] += v_sum(total[k]);
        c->class_weight += v_sum(class_weight);
        c->moment += v_sum(moment);
    }
}

/* Fill in a choice from its squared distances. The query's class has its own shift, so that
 * its share has a logarithm however far away it is. */
static void choice_odds(fm_choice *c) {
    if (c->by_class) {
        if (c->squared) measure(1, 1, c); else measure(1, 0, c);
        weigh(1, c);
    } else {
        if (c->squared) measure(0, 1, c); else measure(0, 0, c);
        weigh(0, c);
    }
}

INLINE double slopes_of(const int by_class, const int squared, const fm_choice *c,
                        const double *factor) {
    real *distance = c->distance;
    const real *weight = c->weight, *target = c->target, *odds = c->odds;
    const vec own_class = v_set(c->own_class);
    const vec a = v_set(factor[0]), b = v_set(factor[1]), pull = v_set(factor[2]);
    const int64_t n = c->n;
    vec sum = v_set(0);
    EACH_VECTOR(j, n) {
        const vec e = v_read(odds + j, n - j), t = v_read(target + j, n - j);
        vec slope;
        if (by_class) {
            const vec within = v_fma(e, b, v_mul(v_read(weight + j, n - j), pull));
            slope = v_select(v_same(t, own_class), within, v_mul(e, a));
        } else {
            slope = v_mul(v_mul(e, a), v_sub(t, b));
        }
        slope = squared ? v_add(slope, slope) : v_div(slope, v_read_or(distance + j, n - j, v_set(1)));
        v_write(distance + j, n - j, slope);
        sum = v_add(sum, slope);
    }
    return v_sum(sum);
}

/* Replace each distance by W, such that the gradient by the query is the sum of
 * W (query - candidate), and return the sum of W. For factors (a, b, pull), the loss's
 * derivative by a distance is
 *     a odds                   outside the query's class,
 *     b odds + pull weight     inside it,
 *     a odds (target - b)      for real targets. */
static double choice_slopes(const fm_choice *c, const double *factor) {
    if (c->by_class) return c->squared ? slopes_of(1, 1, c, factor) : slopes_of(1, 0, c, factor);
    return c->squared ? slopes_of(0, 1, c, factor) : slopes_of(0, 0, c, factor);
}

#endif

/* The update of Adam (Kingma and Ba, 2015), in one pass. */
#ifndef FM_ADAM_H
#define FM_ADAM_H

#include "maths.h"

/* `decay` holds the two averages' rates. The caller folds their bias into `rate` and `floor`. */
static void adam_update(const void *gradient, int64_t n, const double *decay, double rate,
                        double floor, void *mean, void *square, void *point) {
    real *first = mean, *second = square, *x = point;
    const vec keep[2] = {v_set(decay[0]), v_set(decay[1])};
    const vec take[2] = {v_set(1 - decay[0]), v_set(1 - decay[1])};
    EACH_VECTOR(i, n) {
        const vec g = v_read((const real *)gradient + i, n - i);
        vec m = v_fma(keep[0], v_read(first + i, n - i), v_mul(take[0], g));
        vec v = v_fma(keep[1], v_read(second + i, n - i), v_mul(take[1], v_mul(g, g)));
        /* A sparse column's averages would decay into subnormal numbers, which are slow. */
        m = v_keep(v_less(v_set(NEGLIGIBLE), v_max(m, v_sub(v_set(0), m))), m);
        v = v_max(v, v_set(NEGLIGIBLE * NEGLIGIBLE));
        v_write(first + i, n - i, m);
        v_write(second + i, n - i, v);
        const vec step = v_div(m, v_add(v_sqrt(v), v_set(floor)));
        v_write(x + i, n - i, v_fma(v_set(-rate), step, v_read(x + i, n - i)));
    }
}

#endif

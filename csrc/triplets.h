/* The large-margin loss and its subgradient, on a block of a triplet graph's rows.
 *
 * triplet_loss turns the triplets into one weight for each edge: the loss's derivative by
 * that edge's length. Once every block has done so, triplet_gradient sums each row's
 * edges, outgoing and incoming, and so writes to no other row.
 */
#ifndef FM_TRIPLETS_H
#define FM_TRIPLETS_H

#include "tile.h"

/* The Fisher distance has two singularities. Points whose roots are closer than
 * COINCIDENT take the subgradient 0; a root under ROOT_FLOOR divides as ROOT_FLOOR. */
#define COINCIDENT BY_TYPE(2e-7, 1e-14)
#define ROOT_FLOOR 1e-6

#define BATCH 256 /* edges with a non-zero weight that are summed together */

/* The passes are compiled apart for each of these, so that their inner loops test none. */
typedef enum { PLAIN, CHI2, MIXED } form;

INLINE real mixing_of(const form how, const fm_triplets *g, int64_t row, int64_t part) {
    return how == MIXED ? ((const real *)g->mixing)[row * g->n_parts + part] : 1;
}

/* Find the lengths of row i's edges, four at a time, or add one part's to them.
 * Stores may run on into later rows, up to `limit`. */
INLINE void measure_edges(const form how, const fm_triplets *g, int64_t i, int64_t part,
                          int64_t limit) {
    const int64_t width = g->width, stride = width * g->n_parts, end = g->start[i + 1];
    const real *rows = (const real *)g->embedded + part * width, *own = rows + i * stride;
    const real scale = how == CHI2 ? 0.5f : mixing_of(how, g, i, part);
    const int32_t *neighbor = g->neighbor;
    real *length = g->length;
    if (scale == 0) return;
    for (int64_t e = g->start[i]; e < end; e += 4) {
        const real *other[4];
        vec sum[4];
        real total[4];
        for (int k = 0; k < 4; k++) {
            other[k] = rows + neighbor[e + k] * stride;
            sum[k] = v_set(0);
        }
        int64_t c = 0;
        for (; c + LANES <= width; c += LANES)
            for (int k = 0; k < 4; k++)
                sum[k] = v_distance_terms(how == CHI2, v_load(own + c), v_load(other[k] + c), sum[k]);
        if (c < width)
            for (int k = 0; k < 4; k++) {
                const vec p = v_read(own + c, width - c), q = v_read(other[k] + c, width - c);
                sum[k] = v_distance_terms(how == CHI2, p, q, sum[k]);
            }
        v_four_sums(sum, total);
        if (how != MIXED && e + 4 <= limit)
            for (int k = 0; k < 4; k++) length[e + k] = scale * total[k];
        else
            for (int k = 0; k < at_most(4, end - e); k++)
                length[e + k] = (how == MIXED ? length[e + k] : 0) + scale * total[k];
    }
}

/* Squared chords c become Fisher distances d, with dd/dc = 1 / sqrt(c (1 - c / 4)). */
INLINE void chords_to_fisher(real *length, real *chain, int64_t n) {
    const vec floor = v_set(COINCIDENT * COINCIDENT);
    EACH_VECTOR(e, n) {
        const vec c = v_read(length + e, n - e), angle = v_angle(c);
        const vec square = v_max(v_mul(c, v_fma(c, v_set(-0.25), v_set(1))), floor);
        v_write(length + e, n - e, v_add(angle, angle));
        v_write(chain + e, n - e, v_keep(v_less(floor, square), v_div(v_set(1), v_sqrt(square))));
    }
}

/* The loss of `count` of row i's targets, from number j, and what they add to its edges'
 * weights. Stores may run on into later rows, up to `limit`. */
INLINE double weigh_edges(const int count, const int squared, const fm_triplets *g, int64_t i,
                          int64_t j, int64_t limit) {
    const int64_t first = g->start[i] + j, end = g->start[i + 1];
    const double *importance = g->target_weight + i * g->n_targets + j;
    const double push = g->push * g->impostor_share[i] * (squared ? 2 : 1);
    const real *length = g->length;
    real *weight = g->weight, attraction[4];
    const vec zero = v_set(0), margin = v_set(g->margin);
    vec near[4], price[4], forces[4] = {zero, zero, zero, zero}, cost = zero;
    for (int k = 0; k < count; k++) {
        near[k] = v_set(length[first + k]);
        price[k] = v_set(push * importance[k]);
    }
    for (int64_t e = first - j + g->n_targets; e < end; e += LANES) {
        const mask is_own = v_first(at_most(end - e, LANES));
        const vec allowed = v_sub(v_read(length + e, limit - e), margin);
        vec repulsion = j ? v_read(weight + e, limit - e) : zero;
        for (int k = 0; k < count; k++) {
            const vec violation = v_keep(is_own, v_max(v_sub(near[k], allowed), zero));
            const vec force = squared ? v_mul(price[k], violation)
                                      : v_keep(v_less(zero, violation), price[k]);
            cost = v_fma(force, violation, cost);
            repulsion = v_sub(repulsion, force);
            forces[k] = v_add(forces[k], force);
        }
        v_write(weight + e, limit - e, repulsion);
    }
    v_four_sums(forces, attraction);
    double loss = v_sum(cost) * (squared ? 0.5 : 1);
    for (int k = 0; k < count; k++) {
        weight[first + k] = (real)(g->pull * importance[k]) + attraction[k];
        loss += g->pull * importance[k] * length[first + k];
    }
    return loss;
}

INLINE double weigh_rows(const int squared, const fm_triplets *g, int64_t first, int64_t last) {
    double loss = 0;
    for (int64_t i = first; i < last; i++) {
        int64_t j = 0;
        for (; j + 3 <= g->n_targets; j += 3) loss += weigh_edges(3, squared, g, i, j, g->start[last]);
        for (; j < g->n_targets; j++) loss += weigh_edges(1, squared, g, i, j, g->start[last]);
    }
    return loss;
}

INLINE void measure_rows(const form how, const fm_triplets *g, int64_t first, int64_t last) {
    for (int64_t i = first; i < last; i++)
        for (int64_t part = 0; part < (how == MIXED ? g->n_parts : 1); part++)
            measure_edges(how, g, i, part, g->start[last]);
}

static double triplet_loss(const fm_triplets *g, int64_t first, int64_t last) {
    const int64_t offset = g->start[first], n_edges = g->start[last] - offset;
    real *length = (real *)g->length + offset, *weight = (real *)g->weight + offset;
    real *chain = g->distance == FM_FISHER ? (real *)g->chain + offset : NULL;
    if (g->mixing) {
        memset(length, 0, n_edges * sizeof(real));
        measure_rows(MIXED, g, first, last);
    } else if (g->distance == FM_CHI2) measure_rows(CHI2, g, first, last);
    else measure_rows(PLAIN, g, first, last);
    if (chain) chords_to_fisher(length, chain, n_edges);
    if (!g->n_targets) memset(weight, 0, n_edges * sizeof(real));
    const double loss = g->squared ? weigh_rows(1, g, first, last) : weigh_rows(0, g, first, last);
    if (chain)
        EACH_VECTOR(e, n_edges) {
            const int64_t left = n_edges - e;
            v_write(weight + e, left, v_mul(v_read(weight + e, left), v_read(chain + e, left)));
        }
    return loss;
}

/* Half the derivative by p of (p - q)^2, or of (p - q)^2 / (2 (p + q)). */
INLINE vec v_half_slope(const int chi2, vec p, vec q) {
    if (!chi2) return v_sub(p, q);
    const vec r = v_contrast(p, q);
    return v_mul(r, v_fma(r, v_set(-0.25), v_set(0.5)));
}

/* The sum of weight[e] d(length to other[e]) / d(own), in `across` vectors from column c, of which
 * the last has `left` values. It goes to `out`, or is added. Stores may run on for `room` values. */
INLINE void add_columns(const int chi2, const int across, const real *own, const real *const *other,
                        const real *weight, int64_t count, int64_t c, int64_t left, int is_added,
                        real *out, int64_t room) {
    vec p[4], sum[4];
    for (int k = 0; k < across; k++) {
        p[k] = v_read(own + c + k * LANES, k + 1 < across ? LANES : left);
        sum[k] = v_set(0);
    }
    for (int64_t e = 0; e < count; e++)
        for (int k = 0; k < across; k++) {
            const vec q = v_read(other[e] + c + k * LANES, k + 1 < across ? LANES : left);
            sum[k] = v_fma(v_set(weight[e]), v_half_slope(chi2, p[k], q), sum[k]);
        }
    for (int k = 0; k < across; k++, c += LANES) {
        const vec before = is_added ? v_read(out + c, room - c) : v_set(0);
        v_write(out + c, room - c, v_fma(sum[k], v_set(2), before));
    }
}

INLINE void add_edges(const int chi2, const real *own, const real *const *other, const real *weight,
                      int64_t count, int64_t width, int is_added, real *out, int64_t room) {
#define ADD(across, left) add_columns(chi2, across, own, other, weight, count, c, left, is_added, out, room)
    int64_t c = 0;
    for (; c + 4 * LANES <= width; c += 4 * LANES) ADD(4, LANES);
    if (c + 3 * LANES < width) ADD(4, width - c - 3 * LANES);
    else if (c + 2 * LANES < width) ADD(3, width - c - 2 * LANES);
    else if (c + LANES < width) ADD(2, width - c - LANES);
    else if (c < width) ADD(1, width - c);
#undef ADD
}

INLINE int is_not_zero(real value) {
    real_bits bits;
    memcpy(&bits, &value, sizeof bits);
    return bits << 1 != 0;
}

/* Most weights are zero, at random: the batch is filled without a branch on them. */
INLINE void sum_edges(const form how, const fm_triplets *g, int64_t i, int64_t part, int64_t last) {
    const int64_t width = g->width, stride = width * g->n_parts, at = i * stride + part * width;
    const real *rows = (const real *)g->embedded + part * width, *weight = g->weight;
    const real *other[BATCH], own_mixing = mixing_of(how, g, i, part);
    const int32_t *neighbor = g->neighbor, *in_owner = g->in_owner;
    const int64_t *in_edge = g->in_edge;
    real kept[BATCH];
    int64_t e = g->start[i], in = g->in_start[i];
    for (int is_added = 0; !is_added || e < g->start[i + 1] || in < g->in_start[i + 1]; is_added = 1) {
        int64_t count = 0;
        for (const int64_t end = at_most(g->start[i + 1], e + BATCH / 2); e < end; e++) {
            const real w = weight[e] * own_mixing;
            other[count] = rows + neighbor[e] * stride;
            kept[count] = w;
            count += is_not_zero(w);
        }
        for (const int64_t end = at_most(g->in_start[i + 1], in + BATCH / 2); in < end; in++) {
            const real w = weight[in_edge[in]] * mixing_of(how, g, in_owner[in], part);
            other[count] = rows + in_owner[in] * stride;
            kept[count] = w;
            count += is_not_zero(w);
        }
        add_edges(how == CHI2, rows + i * stride, other, kept, count, width, is_added,
                  (real *)g->gradient + at, last * stride - at);
    }
}

INLINE void sum_rows(const form how, const fm_triplets *g, int64_t first, int64_t last) {
    for (int64_t i = first; i < last; i++)
        for (int64_t part = 0; part < (how == MIXED ? g->n_parts : 1); part++)
            sum_edges(how, g, i, part, last);
}

static void triplet_gradient(const fm_triplets *g, int64_t first, int64_t last) {
    const int64_t stride = g->width * g->n_parts, n = (last - first) * stride;
    const real *root = (const real *)g->embedded + first * stride;
    real *out = (real *)g->gradient + first * stride;
    if (g->mixing) sum_rows(MIXED, g, first, last);
    else if (g->distance == FM_CHI2) sum_rows(CHI2, g, first, last);
    else sum_rows(PLAIN, g, first, last);
    if (g->distance == FM_FISHER) /* d sqrt(z) / dz = 1 / (2 sqrt(z)) */
        EACH_VECTOR(c, n) {
            const vec u = v_max(v_read(root + c, n - c), v_set(ROOT_FLOOR));
            v_write(out + c, n - c, v_div(v_read(out + c, n - c), v_add(u, u)));
        }
}

#endif

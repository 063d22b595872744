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

#define BATCH 128 /* edges with a non-zero weight that are summed together */

INLINE real mixing_of(const fm_triplets *g, int64_t row, int64_t part) {
    return g->mixing ? ((const real *)g->mixing)[row * g->n_parts + part] : 1;
}

/* Add to the lengths of row i's edges, four at a time. */
INLINE void measure_edges(const int chi2, const fm_triplets *g, int64_t i, int64_t part) {
    const int64_t width = g->width, stride = width * g->n_parts, end = g->start[i + 1];
    const real *rows = (const real *)g->embedded + part * width, *own = rows + i * stride;
    const real scale = mixing_of(g, i, part) * (chi2 ? 0.5f : 1);
    real *length = g->length;
    if (scale == 0) return;
    for (int64_t e = g->start[i]; e < end; e += 4) {
        const real *other[4];
        vec sum[4];
        for (int k = 0; k < 4; k++) {
            other[k] = rows + g->neighbor[at_most(e + k, end - 1)] * stride;
            sum[k] = v_set(0);
        }
        EACH_VECTOR(c, width) {
            const vec p = v_read(own + c, width - c);
            for (int k = 0; k < 4; k++)
                sum[k] = v_distance_terms(chi2, p, v_read(other[k] + c, width - c), sum[k]);
        }
        for (int k = 0; k < 4; k++)
            if (e + k < end) length[e + k] += scale * v_sum(sum[k]);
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

/* Row i's loss, and its edges' weights. Stores may run on into later rows, up to `limit`. */
INLINE double weigh_edges(const fm_triplets *g, int64_t i, int64_t limit) {
    const int64_t n_targets = g->n_targets, first = g->start[i], end = g->start[i + 1];
    const double *importance = g->target_weight + i * n_targets;
    const double push = g->push * g->impostor_share[i];
    const real *length = g->length;
    real *weight = g->weight, farthest = 0;
    const vec margin = v_set(g->margin);
    double loss = 0;
    for (int64_t j = 0; j < n_targets; j++) {
        weight[first + j] = (real)(g->pull * importance[j]);
        loss += g->pull * importance[j] * length[first + j];
        farthest = length[first + j] > farthest ? length[first + j] : farthest;
    }
    for (int64_t e = first + n_targets; e < end; e += LANES) {
        const vec allowed = v_sub(v_read_or(length + e, end - e, v_set(REAL_MAX)), margin);
        vec repulsion = v_set(0), cost = v_set(0);
        if (v_bits(v_less(allowed, v_set(farthest)))) {
            for (int64_t j = 0; j < n_targets; j++) {
                const vec violation = v_max(v_sub(v_set(length[first + j]), allowed), v_set(0));
                const vec price = v_set(push * importance[j]);
                const vec force = g->squared ? v_mul(v_add(price, price), violation)
                                             : v_keep(v_less(v_set(0), violation), price);
                cost = v_fma(force, violation, cost);
                repulsion = v_sub(repulsion, force);
                weight[first + j] += v_sum(force);
            }
            loss += v_sum(cost) * (g->squared ? 0.5 : 1);
        }
        v_write(weight + e, limit - e, repulsion);
    }
    return loss;
}

static double triplet_loss(const fm_triplets *g, int64_t first, int64_t last) {
    const int64_t offset = g->start[first], n_edges = g->start[last] - offset;
    real *length = (real *)g->length + offset, *weight = (real *)g->weight + offset;
    real *chain = g->distance == FM_FISHER ? (real *)g->chain + offset : NULL;
    double loss = 0;
    memset(length, 0, n_edges * sizeof(real));
    for (int64_t i = first; i < last; i++)
        for (int64_t part = 0; part < g->n_parts; part++) {
            if (g->distance == FM_CHI2) measure_edges(1, g, i, part);
            else measure_edges(0, g, i, part);
        }
    if (chain) chords_to_fisher(length, chain, n_edges);
    for (int64_t i = first; i < last; i++) loss += weigh_edges(g, i, g->start[last]);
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

/* out += sum of weight[e] d(length to other[e]) / d(own) */
INLINE void add_edges(const int chi2, const real *own, const real *const *other,
                      const real *weight, int64_t count, int64_t width, real *out) {
    int64_t c = 0;
    for (; c + 2 * LANES <= width; c += 2 * LANES) {
        const vec p[2] = {v_load(own + c), v_load(own + c + LANES)};
        vec sum[2] = {v_set(0), v_set(0)};
        for (int64_t e = 0; e < count; e++)
            for (int k = 0; k < 2; k++) {
                const vec slope = v_half_slope(chi2, p[k], v_load(other[e] + c + k * LANES));
                sum[k] = v_fma(v_set(weight[e]), slope, sum[k]);
            }
        for (int k = 0; k < 2; k++)
            v_store(out + c + k * LANES, v_fma(sum[k], v_set(2), v_load(out + c + k * LANES)));
    }
    for (; c < width; c += LANES) {
        const vec p = v_read(own + c, width - c);
        vec sum = v_set(0);
        for (int64_t e = 0; e < count; e++)
            sum = v_fma(v_set(weight[e]), v_half_slope(chi2, p, v_read(other[e] + c, width - c)), sum);
        v_write(out + c, width - c, v_fma(sum, v_set(2), v_read(out + c, width - c)));
    }
}

/* Most weights are zero, at random: the batch is filled without a branch on them. */
INLINE void sum_edges(const int chi2, const fm_triplets *g, int64_t i, int64_t part) {
    const int64_t width = g->width, stride = width * g->n_parts;
    const real *rows = (const real *)g->embedded + part * width, *weight = g->weight;
    const real *other[BATCH], own_mixing = mixing_of(g, i, part);
    real kept[BATCH];
    int64_t e = g->start[i], in = g->in_start[i];
    while (e < g->start[i + 1] || in < g->in_start[i + 1]) {
        int64_t count = 0;
        for (const int64_t end = at_most(g->start[i + 1], e + BATCH / 2); e < end; e++) {
            const real w = weight[e] * own_mixing;
            other[count] = rows + g->neighbor[e] * stride;
            kept[count] = w;
            count += w != 0;
        }
        for (const int64_t end = at_most(g->in_start[i + 1], in + BATCH / 2); in < end; in++) {
            const real w = weight[g->in_edge[in]] * mixing_of(g, g->in_owner[in], part);
            other[count] = rows + g->in_owner[in] * stride;
            kept[count] = w;
            count += w != 0;
        }
        add_edges(chi2, rows + i * stride, other, kept, count, width,
                  (real *)g->gradient + i * stride + part * width);
    }
}

static void triplet_gradient(const fm_triplets *g, int64_t first, int64_t last) {
    const int64_t stride = g->width * g->n_parts, n = (last - first) * stride;
    const real *root = (const real *)g->embedded + first * stride;
    real *out = (real *)g->gradient + first * stride;
    memset(out, 0, n * sizeof(real));
    for (int64_t i = first; i < last; i++)
        for (int64_t part = 0; part < g->n_parts; part++) {
            if (g->distance == FM_CHI2) sum_edges(1, g, i, part);
            else sum_edges(0, g, i, part);
        }
    if (g->distance == FM_FISHER) /* d sqrt(z) / dz = 1 / (2 sqrt(z)) */
        EACH_VECTOR(c, n) {
            const vec u = v_max(v_read(root + c, n - c), v_set(ROOT_FLOOR));
            v_write(out + c, n - c, v_div(v_read(out + c, n - c), v_add(u, u)));
        }
}

#endif

/* The large-margin loss and its subgradient, on a part of a triplet graph.
 *
 * triplet_loss turns the triplets into one weight for each edge: the loss's derivative by
 * that edge's length. Once every slice has done so, triplet_gradient sums each row's
 * edges, outgoing and incoming, and so writes to no other row.
 *
 * A row has few edges, so a loop over them would mostly mispredict its end. Instead, the lanes of
 * a vector hold different rows, and rows with equally many edges are taken together.
 */
#ifndef FM_TRIPLETS_H
#define FM_TRIPLETS_H

#include "tile.h"

/* The Fisher distance has two singularities. Points whose roots are closer than
 * COINCIDENT take the subgradient 0; a root under ROOT_FLOOR divides as ROOT_FLOOR. */
#define COINCIDENT BY_TYPE(2e-7, 1e-14)
#define ROOT_FLOOR 1e-6

#define BATCH 256                          /* edges with a non-zero weight that are summed together */
#define TOGETHER (LANES < 4 ? LANES : 4)   /* edges whose rows' addresses fit in the registers */

/* The lengths of the edges from owner[l] to neighbor[l], for each lane l. */
INLINE vec v_lengths(const int chi2, const real *rows, const int64_t width, const int32_t *owner,
                     const int32_t *neighbor) {
    vec sum[LANES];
    UNROLLED for (int l = 0; l < LANES; l += TOGETHER) {
        const real *p[TOGETHER], *q[TOGETHER];
        for (int k = 0; k < TOGETHER; k++) {
            p[k] = rows + owner[l + k] * width;
            q[k] = rows + neighbor[l + k] * width;
            sum[l + k] = v_set(0);
        }
        int64_t c = 0;
        for (; c + LANES <= width; c += LANES)
            for (int k = 0; k < TOGETHER; k++)
                sum[l + k] = v_distance_terms(chi2, v_load(p[k] + c), v_load(q[k] + c), sum[l + k]);
        if (c < width)
            for (int k = 0; k < TOGETHER; k++)
                sum[l + k] = v_distance_terms(chi2, v_read(p[k] + c, width - c),
                                              v_read(q[k] + c, width - c), sum[l + k]);
    }
    return chi2 ? v_mul(v_sums(sum), v_set(0.5)) : v_sums(sum);
}

INLINE void measure_slice(const int chi2, const fm_triplets *g, int64_t slice, const int64_t width) {
    const int32_t *owner = g->owner + slice * FM_SLICE;
    for (int64_t e = g->start[slice]; e < g->start[slice + 1]; e += LANES)
        v_store((real *)g->length + e,
                v_lengths(chi2, g->embedded, width, owner + e % FM_SLICE, g->neighbor + e));
}

/* Most of a row's mixing weights are 0, so here the rows are taken one at a time. */
static void measure_mixed_slice(const fm_triplets *g, int64_t slice) {
    const int64_t first = g->start[slice], end = g->start[slice + 1], stride = g->width * g->n_parts;
    real *length = g->length;
    memset(length + first, 0, (end - first) * sizeof(real));
    for (int lane = 0; lane < FM_SLICE; lane++)
        for (int64_t i = g->owner[slice * FM_SLICE + lane], part = 0; part < g->n_parts; part++) {
            const real *rows = (const real *)g->embedded + part * g->width;
            const real mixing = ((const real *)g->mixing)[i * g->n_parts + part];
            for (int64_t e = first + lane; mixing != 0 && e < end; e += FM_SLICE)
                length[e] += mixing * (real)distance_of(0, rows + i * stride,
                                                        rows + g->neighbor[e] * stride, g->width);
        }
}

/* Squared chords c become Fisher distances d, with dd/dc = 1 / sqrt(c (1 - c / 4)). */
INLINE void chords_to_fisher(real *length, real *chain, int64_t n) {
    const vec floor = v_set(COINCIDENT * COINCIDENT);
    EACH_VECTOR(e, n) {
        const vec c = v_load(length + e), angle = v_angle(c);
        const vec square = v_max(v_mul(c, v_fma(c, v_set(-0.25), v_set(1))), floor);
        v_store(length + e, v_add(angle, angle));
        v_store(chain + e, v_keep(v_less(floor, square), v_div(v_set(1), v_sqrt(square))));
    }
}

/* The loss of a vector of a slice's lanes, and their edges' weights. */
INLINE vec v_weigh_edges(const int squared, const fm_triplets *g, int64_t slice, int64_t lane) {
    const int64_t first = g->start[slice] + lane, n_targets = g->n_targets;
    const int64_t n_slots = (g->start[slice + 1] - g->start[slice]) / FM_SLICE;
    const real *length = (const real *)g->length + first;
    real *weight = (real *)g->weight + first;
    const vec zero = v_set(0), margin = v_set(g->margin);
    const vec n_listed = v_load((const real *)g->n_listed + slice * FM_SLICE + lane);
    vec loss = zero;
    for (int64_t t = 0; t < n_targets; t++) {
        const int64_t at = (slice * n_targets + t) * FM_SLICE + lane;
        const vec pull = v_load((const real *)g->pull + at), push = v_load((const real *)g->push + at);
        const vec near = v_load(length + t * FM_SLICE);
        vec attraction = pull, cost = zero, place = zero;
        for (int64_t e = n_targets * FM_SLICE; e < n_slots * FM_SLICE; e += FM_SLICE) {
            const vec shortfall = v_sub(near, v_sub(v_load(length + e), margin));
            const vec violation = v_keep(v_less(place, n_listed), v_max(shortfall, zero));
            const vec force = squared ? v_mul(v_add(push, push), violation)
                                      : v_keep(v_less(zero, violation), push);
            cost = v_fma(force, violation, cost);
            attraction = v_add(attraction, force);
            v_store(weight + e, v_sub(t ? v_load(weight + e) : zero, force));
            place = v_add(place, v_set(1));
        }
        v_store(weight + t * FM_SLICE, attraction);
        loss = v_add(loss, v_fma(cost, v_set(squared ? 0.5 : 1), v_mul(pull, near)));
    }
    return loss;
}

static double triplet_loss(const fm_triplets *g, int64_t slice) {
    const int64_t first = g->start[slice], n_edges = g->start[slice + 1] - first;
    real *weight = (real *)g->weight + first;
    real *chain = g->distance == FM_FISHER ? (real *)g->chain + first : NULL;
    double loss = 0;
    if (g->mixing) measure_mixed_slice(g, slice);
    else if (g->distance == FM_CHI2) measure_slice(1, g, slice, g->width);
    else if (g->width == LANES) measure_slice(0, g, slice, LANES);
    else if (g->width == 2 * LANES) measure_slice(0, g, slice, 2 * LANES);
    else measure_slice(0, g, slice, g->width);
    if (chain) chords_to_fisher((real *)g->length + first, chain, n_edges);
    EACH_VECTOR(lane, FM_SLICE)
        loss += v_sum(g->squared ? v_weigh_edges(1, g, slice, lane) : v_weigh_edges(0, g, slice, lane));
    if (chain) EACH_VECTOR(e, n_edges) v_store(weight + e, v_mul(v_load(weight + e), v_load(chain + e)));
    return loss;
}

/* Half the derivative by p of (p - q)^2, or of (p - q)^2 / (2 (p + q)). */
INLINE vec v_half_slope(const int chi2, vec p, vec q) {
    if (!chi2) return v_sub(p, q);
    const vec r = v_contrast(p, q);
    return v_mul(r, v_fma(r, v_set(-0.25), v_set(0.5)));
}

/* Some of row i's links and their weights, for the part of the rows at `rows` and of `out`. */
typedef struct {
    const real *rows, *weight;
    const fm_link *links;
    int64_t i, stride, count;
    int is_fisher, is_added;
    real *out;
} bundle;

/* The sum of weight d(length) / d(row i), in `across` vectors from column c, of which the last has
 * `left` values. */
INLINE void add_columns(const int chi2, const int across, const bundle b, int64_t c, int64_t left) {
    vec p[4], sum[4];
    for (int k = 0; k < across; k++) {
        p[k] = v_read(b.rows + b.i * b.stride + c + k * LANES, k + 1 < across ? LANES : left);
        sum[k] = v_set(0);
    }
    for (int64_t e = 0; e < b.count; e++) {
        const real *other = b.rows + b.links[e].other * b.stride + c;
        const vec weight = v_set(b.weight[b.links[e].edge]);
        for (int k = 0; k < across; k++) {
            const vec q = v_read(other + k * LANES, k + 1 < across ? LANES : left);
            sum[k] = v_fma(weight, v_half_slope(chi2, p[k], q), sum[k]);
        }
    }
    for (int k = 0; k < across; k++) {
        const int64_t n = k + 1 < across ? LANES : left;
        real *out = b.out + b.i * b.stride + c + k * LANES;
        /* d sqrt(z) / dz = 1 / (2 sqrt(z)) */
        const vec slope = b.is_fisher ? v_div(sum[k], v_max(p[k], v_set(ROOT_FLOOR))) : v_add(sum[k], sum[k]);
        v_write(out, n, b.is_added ? v_add(slope, v_read(out, n)) : slope);
    }
}

INLINE void add_edges(const int chi2, const bundle b, const int64_t width) {
    int64_t c = 0;
    for (; c + 4 * LANES <= width; c += 4 * LANES) add_columns(chi2, 4, b, c, LANES);
    if (c + 3 * LANES < width) add_columns(chi2, 4, b, c, width - c - 3 * LANES);
    else if (c + 2 * LANES < width) add_columns(chi2, 3, b, c, width - c - 2 * LANES);
    else if (c + LANES < width) add_columns(chi2, 2, b, c, width - c - LANES);
    else if (c < width) add_columns(chi2, 1, b, c, width - c);
}

INLINE bundle bundle_at(const fm_triplets *g, int64_t place, const int64_t stride) {
    const int64_t first = g->link_start[place], count = g->link_start[place + 1] - first;
    return (bundle){g->embedded, g->weight, g->links + first, g->order[place], stride, count,
                    g->distance == FM_FISHER, 0, g->gradient};
}

INLINE int is_not_zero(real value) {
    real_bits bits;
    memcpy(&bits, &value, sizeof bits);
    return bits << 1 != 0;
}

/* Leave out the edges of weight 0. They come at random, so the batch is filled without a branch. */
INLINE void add_active_edges(const int chi2, const int is_mixed, const fm_triplets *g, int64_t place,
                             int64_t part) {
    const bundle all = bundle_at(g, place, g->width * g->n_parts);
    fm_link links[BATCH];
    real weight[BATCH];
    bundle active = all;
    active.rows += part * g->width, active.out += part * g->width;
    active.links = links, active.weight = weight;
    for (int64_t e = 0; !active.is_added || e < all.count; active.is_added = 1) {
        active.count = 0;
        for (const int64_t end = at_most(all.count, e + BATCH); e < end; e++) {
            const fm_link link = all.links[e];
            real w = all.weight[link.edge];
            if (is_mixed) {
                const int64_t owner = g->neighbor[link.edge] == link.other ? all.i : link.other;
                w *= ((const real *)g->mixing)[owner * g->n_parts + part];
            }
            links[active.count] = (fm_link){link.other, (int32_t)active.count};
            weight[active.count] = w;
            active.count += is_not_zero(w);
        }
        add_edges(chi2, active, g->width);
    }
}

INLINE void add_every_edge(const fm_triplets *g, int64_t first, int64_t last, const int64_t width) {
    for (int64_t place = first; place < last; place++) add_edges(0, bundle_at(g, place, width), width);
}

/* The gradient of the rows order[first .. last]. A short row costs less to add than to leave out. */
static void triplet_gradient(const fm_triplets *g, int64_t first, int64_t last) {
    if (g->mixing || g->distance == FM_CHI2 || g->width > 4 * LANES)
        for (int64_t place = first; place < last; place++) {
            if (g->mixing)
                for (int64_t part = 0; part < g->n_parts; part++) add_active_edges(0, 1, g, place, part);
            else if (g->distance == FM_CHI2) add_active_edges(1, 0, g, place, 0);
            else add_active_edges(0, 0, g, place, 0);
        }
    else if (g->width == LANES) add_every_edge(g, first, last, LANES);
    else if (g->width == 2 * LANES) add_every_edge(g, first, last, 2 * LANES);
    else add_every_edge(g, first, last, g->width);
}

#endif

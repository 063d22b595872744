/* Squared distances from a few queries to a tree's boxes and leaves.
 *
 * Query q is at point[q], and wants what is under limit[q]. `active` lists the queries to test.
 * Every sum is of squared differences, so nothing cancels and a partial sum is a lower bound.
 */
#ifndef FM_TREE_H
#define FM_TREE_H

#include "rows.h"

#define FAN_VECTORS (FM_FAN / LANES)
#define LEAF_VECTORS (FM_LEAF / LANES)

/* A node holds, for each of `depth` axes, its boxes' least values and then their greatest.
 * wanted[a] gets a bit for each box under the limit of query active[a], and `least` each box's
 * least such distance. */
static void box_distances(const void *const *point, const void *limit, const int32_t *active,
                          int64_t n, const void *node, int64_t depth, uint16_t *wanted,
                          void *least) {
    vec nearest[FAN_VECTORS];
    for (int v = 0; v < FAN_VECTORS; v++) nearest[v] = v_set(INFINITY);
    for (int64_t a = 0; a < n; a++) {
        const int32_t q = active[a];
        const real *x = point[q], *sides = node;
        vec sum[FAN_VECTORS];
        for (int v = 0; v < FAN_VECTORS; v++) sum[v] = v_set(0);
        for (int64_t k = 0; k < depth; k++, sides += 2 * FM_FAN)
            for (int v = 0; v < FAN_VECTORS; v++) {
                const vec at = v_set(x[k]), above = v_max(at, v_load(sides + v * LANES));
                const vec gap = v_sub(at, v_min(above, v_load(sides + FM_FAN + v * LANES)));
                sum[v] = v_fma(gap, gap, sum[v]);
            }
        unsigned bits = 0;
        for (int v = 0; v < FAN_VECTORS; v++) {
            const mask is_near = v_less(sum[v], v_set(((const real *)limit)[q]));
            nearest[v] = v_min(nearest[v], v_select(is_near, sum[v], v_set(INFINITY)));
            bits |= (unsigned)v_bits(is_near) << v * LANES;
        }
        wanted[a] = (uint16_t)bits;
    }
    for (int v = 0; v < FAN_VECTORS; v++) v_store((real *)least + v * LANES, nearest[v]);
}

/* Add axes first .. last to the sums of `height` queries, and list those that still have a row. */
INLINE int64_t add_axes(const int height, const void *const *point, const real *limit,
                        const int32_t *active, const real *leaf, int64_t first, int64_t last,
                        real *out, int32_t *kept) {
    const int32_t q[2] = {active[0], active[height - 1]};
    const real *x[2] = {point[q[0]], point[q[1]]};
    vec sum[2][LEAF_VECTORS];
    for (int r = 0; r < height; r++)
        for (int v = 0; v < LEAF_VECTORS; v++)
            sum[r][v] = first ? v_load(out + q[r] * FM_LEAF + v * LANES) : v_set(0);
    for (int64_t k = first; k < last; k++)
        for (int v = 0; v < LEAF_VECTORS; v++)
            for (int r = 0; r < height; r++) {
                const vec gap = v_sub(v_load(leaf + k * FM_LEAF + v * LANES), v_set(x[r][k]));
                sum[r][v] = v_fma(gap, gap, sum[r][v]);
            }
    int64_t count = 0;
    for (int r = 0; r < height; r++) {
        vec least = sum[r][0];
        for (int v = 0; v < LEAF_VECTORS; v++) {
            least = v_min(least, sum[r][v]);
            v_store(out + q[r] * FM_LEAF + v * LANES, sum[r][v]);
        }
        kept[count] = q[r];
        count += v_bits(v_less(least, v_set(limit[q[r]]))) != 0;
    }
    return count;
}

INLINE int64_t add_axes_to_all(const void *const *point, const real *limit, int32_t *active,
                               int64_t n, const real *leaf, int64_t first, int64_t last, real *out) {
    int64_t a = 0, count = 0;
    for (; a + 2 <= n; a += 2)
        count += add_axes(2, point, limit, active + a, leaf, first, last, out, active + count);
    if (a < n) count += add_axes(1, point, limit, active + a, leaf, first, last, out, active + count);
    return count;
}

/* A leaf holds its rows axis by axis, widest first, so most queries drop out after a few axes.
 * Those with a row under their limit stay in `active`, with their distances in their row of
 * `out`. Returns how many they are, and adds the axes that were summed to `work`. */
static int64_t leaf_distances(const void *const *point, const void *limit, int32_t *active,
                              int64_t n, const void *leaf, int64_t width, void *out,
                              int64_t *work) {
    for (int64_t first = 0, last; first < width && n; first = last) {
        last = first + 8 + first / 2;
        if (last + 4 > width) last = width;
        *work += n * (last - first);
        n = last == 8 ? add_axes_to_all(point, limit, active, n, leaf, 0, 8, out) /* unrolled */
                      : add_axes_to_all(point, limit, active, n, leaf, first, last, out);
    }
    return n;
}

/* List the positions of a leaf's distances that are under `limit`: if `in_order`, least first but
 * for their last few bits. */
static int64_t leaf_hits(const void *values, double limit, int in_order, int32_t *out) {
    uint64_t hits = 0;
    EACH_VECTOR(i, FM_LEAF)
        hits |= (uint64_t)v_bits(v_less(v_load((const real *)values + i), v_set(limit))) << i;
    int64_t count = 0;
    if (!in_order || !(hits & (hits - 1))) {
        for (; hits; hits &= hits - 1) out[count++] = fm_lowest_bit(hits);
        return count;
    }
    /* A key is a normal number that rises with the value and ends in its position. Keys are
     * distinct, so counting the lesser ones sorts them, with no branch to mispredict. */
    real key[FM_LEAF] = {0}, rank[FM_LEAF];
    int32_t position[FM_LEAF];
    for (; hits; hits &= hits - 1, count++) {
        real_bits bits;
        position[count] = fm_lowest_bit(hits);
        memcpy(&bits, (const real *)values + position[count], sizeof bits);
        bits = bits / (2 * FM_LEAF) * FM_LEAF + position[count] + ((real_bits)1 << MANTISSA_BITS);
        memcpy(key + count, &bits, sizeof bits);
    }
    EACH_VECTOR(first, count) {
        vec lesser = v_set(0);
        for (int64_t i = 0; i < count; i++)
            lesser = v_add(lesser, v_keep(v_less(v_set(key[i]), v_load(key + first)), v_set(1)));
        v_store(rank + first, lesser);
    }
    for (int64_t i = 0; i < count; i++) out[(int)rank[i]] = position[i];
    return count;
}

#endif

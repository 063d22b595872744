/* The SIMD primitives: one table for each floating type and instruction set.
 *
 * Every `void *` points at values of the table's type. Nothing here allocates, starts a
 * thread or checks its arguments. Each primitive is described where it is defined.
 */
#ifndef FM_OPS_H
#define FM_OPS_H

#include <math.h>
#include <stdint.h>

#define FM_STRIP 6        /* rows that the distance micro-kernel holds in registers */
#define FM_PANEL_BYTES 64 /* one feature of a packed panel, at every level */
#define FM_LONGEST 32000  /* the length of a vector that is rounded to 16 bits */
#define FM_LEAF 32        /* rows in a tree's leaf */
#define FM_FAN 16         /* boxes in a tree's node */

#ifdef _MSC_VER
#include <intrin.h>
#define fm_prefetch(address) (void)(address)
static inline int fm_lowest_bit(uint64_t word) { unsigned long at; _BitScanForward64(&at, word); return (int)at; }
#else
#define fm_prefetch __builtin_prefetch
#define fm_lowest_bit __builtin_ctzll
#endif

/* FM_COSINE is fm_squared_chord, and FM_PRODUCT is -2 x . y. Only searches take those two. */
typedef enum { FM_SQEUCLIDEAN, FM_FISHER, FM_CHI2, FM_COSINE, FM_PRODUCT } fm_distance;

/* Twice the cosine distance, from two rows' product and squared lengths. The squared cosine takes
 * one rounding, so whole numbers at equal angles tie. A row of zeros is at a right angle to all. */
static inline double fm_squared_chord(double product, double a_square, double b_square) {
    if (product == 0) return 2;
    const double square = product * product / (a_square * b_square);
    const double cosine = square < 1 ? sqrt(square) : 1;
    return product > 0 ? 2 - 2 * cosine : 2 + 2 * cosine;
}

#define FM_SLICE 16 /* lanes of a triplet graph that are weighed together */

/* An edge, as one of its two rows sees it. */
typedef struct {
    int32_t other, edge;
} fm_link;

/* The triplets of a large-margin objective, as a graph on embedded rows. */
typedef struct {
    /* A lane is a row, its n_targets targets and some of its impostors. Slice s holds the edges
     * start[s] .. start[s + 1]: the first of each of its lanes, then the second, and so on. */
    const int64_t *start;
    const int32_t *owner, *neighbor; /* the row of each lane, and the one that each edge points at */
    int64_t n_targets;
    const void *n_listed;    /* each lane's impostors; any later edges are padding */
    const void *pull, *push; /* (n_slices, n_targets, FM_SLICE): the weights of the two terms */
    /* Row order[p] is at an end of the edges links[link_start[p] .. link_start[p + 1]]. */
    const int32_t *order;
    const int64_t *link_start;
    const fm_link *links;

    fm_distance distance;
    double margin;
    int squared; /* whether a violation costs its square */

    /* A row is n_parts runs of `width` values. With `mixing` (n, n_parts), an edge's
     * length is the sum of its parts' lengths, weighted by the owner's row. */
    int64_t width, n_parts;
    const void *mixing;

    const void *embedded;  /* for FM_FISHER, the square roots */
    void *gradient;        /* shaped like `embedded` */
    void *length, *weight; /* scratch, one value for each edge */
    void *chain;           /* for FM_FISHER alone: each length's slope by its squared chord */
} fm_triplets;

/* A query picks one of n candidates with probability proportional to weight exp(-distance).
 * Group 1 is the query's class, and group 0 the rest: everyone, unless `by_class`. */
typedef struct {
    int64_t n;
    const void *weight, *target; /* (n,); a target is a class's number, or a real value */
    int by_class, squared;
    double own_class;
    void *distance; /* (n,); squared on entry */

    void *odds;                /* (n,): weight exp(its group's least distance - distance) */
    double least[2], total[2]; /* each group's least distance, and the sum of its odds */
    double class_weight;       /* the weight of group 1 */
    double moment; /* by class, group 1's sum of weight distance; else the sum of odds target */
} fm_choice;

typedef void (*fm_strip)(const void *rows, const void *norms, int64_t n_rows, const void *panels,
                         const void *panel_norms, int64_t n_columns, int64_t width, void *out,
                         int64_t stride);

typedef double (*fm_pair)(fm_distance distance, const void *a, const void *b, int64_t width);

typedef struct {
    /* tile.h */
    fm_strip strip_distances;
    int64_t (*select_below)(const void *values, int64_t n, double limit, const void *limits,
                            int32_t *out);
    fm_pair pair_distance, distance_from_doubles;
    int (*centre_row)(const void *row, int64_t width, int to_unit, const double *centre,
                      double factor, float *out);
    uint64_t (*hash_row)(const void *row, int64_t width);
    void (*chi2_row)(const void *row, const void *others, int64_t n, int64_t width, void *out);

    /* shorts.h; NULL in the tables that lack them */
    void (*round_row)(const float *x, int64_t n, float *out);
    void (*round_columns)(const float *x, int64_t n, int64_t stride, int64_t n_columns, float *out);
    fm_strip short_strip;

    /* bytes.h; NULL in the tables that lack them */
    int64_t (*byte_words)(int64_t n);
    void (*round_bytes)(const float *x, int64_t n, int is_column, float *out, double *squares);
    fm_strip byte_strip;

    /* tree.h */
    void (*box_distances)(const void *const *point, const void *limit, const int32_t *active,
                          int64_t n, const void *node, int64_t depth, uint16_t *wanted,
                          void *least);
    int64_t (*leaf_distances)(const void *const *point, const void *limit, int32_t *active,
                              int64_t n, const void *leaf, int64_t width, void *out,
                              int64_t *work);
    int64_t (*leaf_hits)(const void *values, double limit, int in_order, int32_t *out);

    /* product.h */
    int64_t lanes;        /* the values in a vector */
    int64_t narrow_width; /* the most columns at which narrow_product beats BLAS; may be 0 */
    void (*narrow_product)(const void *a, int64_t stride, int64_t step, const void *b,
                           int64_t height, int64_t depth, int64_t width, int is_added, void *out);
    void (*rounded_product)(const float *a, const float *b, int64_t n_words, int64_t width,
                            float least, int is_added, float *out); /* NULL without shorts.h */
    void (*sparse_row_product)(const void *weights, const int64_t *rows, int64_t count,
                               const void *b, int64_t width, void *out);

    /* triplets.h */
    double (*triplet_loss)(const fm_triplets *graph, int64_t slice);
    void (*triplet_gradient)(const fm_triplets *graph, int64_t first, int64_t last);

    /* rows.h */
    void (*extent)(const void *values, int64_t n, double *least_greatest);
    double (*dot)(const void *a, const void *b, int64_t n);
    void (*combine)(double alpha, const void *a, double beta, const void *b, int64_t n, void *out);
    void (*roots)(const void *values, int64_t n, double scale, void *out);
    void (*angles)(const void *squared_chords, int64_t n, double scale, double offset, void *out);

    /* simplex.h */
    void (*normalize)(void *values, int64_t n);
    void (*project_simplex)(const void *values, int64_t n, void *out);
    void (*square_to_simplex)(const void *root, int64_t n, void *out);
    void (*gradient_to_root)(const void *root, int64_t n, void *gradient);

    /* softmax.h */
    void (*gaussians)(void *squared, const void *rates, int64_t n, int relative);
    void (*materns)(void *distances, int64_t n);
    double (*exp_sum)(const void *values, int64_t n, double shift);
    double (*entropy_rate)(const void *squared, int64_t n, double entropy);
    void (*softmax_weights)(const void *squared, int64_t n, double shift, double factor,
                            const void *shifts, const void *factors, void *out);

    /* choice.h */
    void (*choice_odds)(fm_choice *choice);
    double (*choice_slopes)(const fm_choice *choice, const double *factor);

    /* adam.h */
    void (*adam_update)(const void *gradient, int64_t n, const double *decay, double rate,
                        double floor, void *mean, void *square, void *point);

    /* feasibility.h */
    double (*feasibility)(const void *a, const void *b, int64_t width);
    void (*least_feasibility)(const void *rows, int64_t width, int64_t i, const int64_t *targets,
                              int64_t n_targets, const int64_t *impostors, int64_t n_impostors,
                              void *scratch, double *out);
} fm_ops;

/* The levels that this processor can run are numbered from 0, slowest first. */
int fm_level_count(void);
const char *fm_level_name(int level);
const fm_ops *fm_level_ops(int level, int64_t itemsize);

#endif

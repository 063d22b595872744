/* Compiled once for each floating type and instruction set; FM_TABLE names the result. */
#include "arch.h"

/* VNNI is AVX-512, and DOTPROD is NEON, with one more instruction: a product of bytes. */
#if defined(FM_VNNI)
#define FM_AVX512
#elif defined(FM_DOTPROD) && defined(FM_ASKS_FOR_DOTPROD)
#define FM_NEON
#endif

#if defined(FM_BASELINE) || (defined(FM_NEON) && defined(FM_ARM64)) || \
    ((defined(FM_AVX2) || defined(FM_AVX512)) && defined(FM_X86_64))
#include "adam.h"
#include "bytes.h"
#include "choice.h"
#include "feasibility.h"
#include "product.h"
#include "rows.h"
#include "shorts.h"
#include "simplex.h"
#include "softmax.h"
#include "tile.h"
#include "tree.h"
#include "triplets.h"

const fm_ops FM_TABLE = {
    .strip_distances = strip_distances,
    .select_below = select_below,
    .pair_distance = pair_distance,
    .distance_from_doubles = distance_from_doubles,
    .centre_row = centre_row,
    .hash_row = hash_row,
    .chi2_row = chi2_row,
#ifdef FM_HAS_SHORTS
    .round_row = round_row,
    .round_columns = round_columns,
    .short_strip = short_strip,
#endif
#ifdef FM_HAS_BYTES
    .byte_words = byte_words,
    .round_bytes = round_bytes,
    .byte_strip = byte_strip,
#endif
    .box_distances = box_distances,
    .leaf_distances = leaf_distances,
    .leaf_hits = leaf_hits,
    .lanes = LANES,
    .narrow_width = NARROW_WIDTH,
    .narrow_product = narrow_product,
#ifdef FM_HAS_SHORTS
    .rounded_product = rounded_product,
#endif
    .sparse_row_product = sparse_row_product,
    .triplet_loss = triplet_loss,
    .triplet_gradient = triplet_gradient,
    .extent = extent,
    .dot = dot,
    .combine = combine,
    .roots = roots,
    .angles = angles,
    .normalize = normalize,
    .project_simplex = project_simplex,
    .square_to_simplex = square_to_simplex,
    .gradient_to_root = gradient_to_root,
    .gaussians = gaussians,
    .materns = materns,
    .exp_sum = exp_sum,
    .entropy_rate = entropy_rate,
    .softmax_weights = softmax_weights,
    .choice_odds = choice_odds,
    .choice_slopes = choice_slopes,
    .adam_update = adam_update,
    .feasibility = feasibility,
    .least_feasibility = least_feasibility,
};
#else
const char FM_TABLE = 0; /* another architecture's level; C allows no empty file */
#endif

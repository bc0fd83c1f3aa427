// Skinny matmul, for results too small to fill the device: group_k work-items share each block's K, and
// add up their sums through local memory in a fixed order.
//
//     K:  | item 0 | item 1 | ... | item group_k - 1 | item 0 | ...      k0 words each
//
//   m0, n0            a work-item's block of the result
//   k0                words along K in one step
//   group_m, group_n  blocks in a work-group
//   group_k           work-items on each block
//   steps             steps unrolled together, so that their loads overlap
//   vector            words in one load
//   rhs_image         read the RHS through an image
//   split_k           parts of K, each with its own work-groups

#include "matmul/block.h"
#include "matmul/epilogue.h"

#define BLOCKS (group_m * group_n)
#define ITEMS (BLOCKS * group_k)
#define TILE_M (group_m * m0)
#define TILE_N (group_n * n0)

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void matmul(MATMUL_PARAMETERS) {
    __local sum_t slices[group_k * SLICE_PITCH(TILE_M, TILE_N)];
    const Tile tile = find_tile(sizes, grid, ITEMS, TILE_M, TILE_N);

    // Neighbouring work-items read neighbouring memory in the larger operand.
    const bool k_first = LHS_IS_LARGER ? LHS_ALONG_K : RHS_ALONG_K;
    const uint item = get_local_id(0);
    const int slice = k_first ? item % group_k : item / BLOCKS, place = k_first ? item / group_k : item % BLOCKS;
    const int row = place / group_n * m0, column = place % group_n * n0;

    Block block;
    multiply_operands(&block, OPEN_LHS(tile), OPEN_RHS(tile), texture, tile.row + row, tile.column + column,
                      tile.k_first + slice * k0, group_k * k0);

    __local sum_t *corner = slices + slice * SLICE_PITCH(TILE_M, TILE_N) + row * TILE_N + column;
    EACH_SUM(i, j) corner[i * TILE_N + j] = sum_of(&block, i, j, scalars);
    const Output output = OPEN_OUTPUT(tile.batch, tile.split);
    emit_slices(&output, tile, slices, group_k, TILE_M, TILE_N, ITEMS);
}

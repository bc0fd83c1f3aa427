// Direct matmul: each work-item sums its own block in registers, straight from global memory.
//
//                       n0
//                     +----+----+        m0, n0            a work-item's block of the result
//                 k0  |    |    |        k0                words along K in one step
//                     +----+----+        group_m, group_n  blocks in a work-group
//            k0                          vector            words in one load
//       m0 [    ]     [sums]    |        rhs_image         read the RHS through an image
//          [    ]     |    |    |        rhs_packed        read it from panels of n0 columns (prepare.cl)
//                     +----+----+        split_k           parts of K, each with its own work-groups

#include "matmul/block.h"
#include "matmul/epilogue.h"

#define ITEMS (group_m * group_n)
#define ROW(i) (row + (i))
#define COLUMN(j) (column + (j))

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void matmul(MATMUL_PARAMETERS) {
    const Tile tile = find_tile(sizes, grid, ITEMS, group_m * m0, group_n * n0);
    const uint item = get_local_id(0);
    const index_t row = tile.row + item / group_n * m0, column = tile.column + item % group_n * n0;
    if (row >= sizes.m || column >= sizes.n) return;

    const Operand lhs = OPEN_LHS(tile);
    Operand rhs = OPEN_RHS(tile);
    if (rhs_packed) rhs = packed_panel(rhs, sizes, column, n0);

    Block block;
    multiply_operands(&block, lhs, rhs, texture, row, rhs_packed ? 0 : column, tile.k_first, k0);

    const Output output = OPEN_OUTPUT(tile.batch, tile.split);
    EMIT_BLOCK(output, block, ROW, COLUMN)
}

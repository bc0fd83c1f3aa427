// Blocked matmul, for CPUs: one work-item takes a whole tile, in pieces that fit each level of the cache.
//
//                     n0
//                   +----+----+----+      for each tile_k of K           the panels, in the second level
//            tile_k |   panels     |        for each strip of the LHS    one strip, in the first
//        tile_k     +----+----+----+          for each panel of the RHS  one block, in registers
//   m0 [ strip ]    [sums]         |
//      [       ]    |              | tile_m
//                   +----+----+----+
//                        tile_n
//
//   m0, n0                  the block of the result that is summed in registers
//   k0                      words along K in one step: 1, or `vector` if both operands lie along K
//   vector                  words in a register
//   tile_m, tile_n, tile_k  the most that a tile takes at once; the host evens them out over the problem
//   rhs_staged              copy each tile_k of the panels to local memory first
//   rhs_packed              read panels that prepare.cl made; with neither, the RHS is read where it lies
//   transposed              compute the result's transpose: the operands, and M and N, change places
//   prefetching             ask for the next strip, panels and results while multiplying these
//   split_k                 parts of K, each with its own work-items

#pragma clang diagnostic ignored "-Wpsabi"  // about passing long vectors, though every function is inlined

#include "cpu/prefetch.h"
#include "cpu/registers.h"

#if transposed
#define OPEN_STRIPS OPEN_RHS
#define OPEN_PANELS OPEN_LHS
#else
#define OPEN_STRIPS OPEN_LHS
#define OPEN_PANELS OPEN_RHS
#endif

INLINE Tile tile_of(Sizes sizes, Grid grid, count_t group, int rows, int columns) {
    Tile tile = tile_of_group(sizes, grid, group, transposed ? columns : rows, transposed ? rows : columns);
    const index_t row = tile.row;
    if (transposed) tile.row = tile.column, tile.column = row;
    return tile;
}

INLINE Operand panel_of(Operand rhs, Sizes sizes, index_t column, index_t k, int depth) {
    return rhs_packed ? part_of(packed_panel(rhs, sizes, column, n0), 0, k, depth) : part_of(rhs, column, k, depth);
}

INLINE Ahead panels_ahead(Operand first, Sizes sizes, int columns, int turns) {
    if (rhs_packed) return runs_ahead(first.data, steps_over(columns, n0), first.k_end * n0, sizes.k * n0, turns);
    return part_ahead(first, columns, turns);
}

INLINE void prefetch_results(const Output *output, index_t row, index_t column) {
    UNROLL for (int i = 0; i < m0; i++) UNROLL for (int j = 0; j < n0; j += CACHE_LINE / sizeof(*output->out))
        PREFETCH(output->out + ((long)(row + i) * output->out_strides.row + column + j), true);
}

// Without the hint, Intel's compiler vectorizes the vectors again.
__kernel __attribute__((reqd_work_group_size(1, 1, 1))) __attribute__((vec_type_hint(sums_t)))
void matmul(MATMUL_PARAMETERS, int tile_m, int tile_n, int tile_k) {
    __local word_t panels[rhs_staged ? PANELS_BYTES / sizeof(word_t) : 1] __attribute__((aligned(CACHE_LINE)));
    WORD_ARRAY(strip, STRIP_WORDS);
    Block blocks[BLOCKS_BYTES / sizeof(Block)] __attribute__((aligned(CACHE_LINE)));

    // Runtimes give each thread a run of work-groups, so the following tile is most likely this thread's too.
    const Tile tile = tile_of(sizes, grid, get_global_id(0), tile_m, tile_n);
    const Tile following = tile_of(sizes, grid, get_global_id(0) + 1, tile_m, tile_n);
    const Operand lhs = OPEN_STRIPS(tile), rhs = OPEN_PANELS(tile);
    const Output output = OPEN_OUTPUT(tile.batch, tile.split);
    const int rows = min((index_t)tile_m, lhs.x_count - tile.row);
    const int columns = min((index_t)tile_n, rhs.x_count - tile.column);
    const int down = steps_over(rows, m0), across = steps_over(columns, n0);

    Factors from = {.strip = strip};
    sum_t surplus = 0;
#if QUANTIZED
    const int2 zeros = {HAS_LHS_ZERO ? scalars.lhs_zero : 0, HAS_RHS_ZERO ? scalars.rhs_zero : 0};
    from.lhs_zero = zeros[transposed], from.rhs_zero = zeros[!transposed];
    // The epilogue adds the zero points' product for every k. The terms have it already, even past K's end.
    surplus = steps_over(tile.k_end - 4 * tile.k_first, 4 * k0) * 4 * k0 * zeros.x * zeros.y;
#endif

    bool is_last = false;
    for (index_t k = tile.k_first; !is_last; k += tile_k) {
        const bool is_first = k == tile.k_first;
        is_last = (k + tile_k) * WORD_ELEMENTS >= tile.k_end;
        if (rhs_staged)
            stage_panels(panels, PANEL_PITCH(tile_k), part_of(rhs, tile.column, k, tile_k), columns, from.rhs_zero);

        const Tile next = is_last ? following : tile;
        const index_t next_k = is_last ? following.k_first : k + tile_k;
        const Operand next_lhs = part_of(OPEN_STRIPS(next), next.row, next_k, tile_k);
        const Operand next_rhs = panel_of(OPEN_PANELS(next), sizes, next.column, next_k, tile_k);
        Ahead next_panels = panels_ahead(next_rhs, sizes, tile_n, down * across);

        for (int i = 0; i < rows; i += m0) {
            from.lhs = part_of(lhs, tile.row + i, k, tile_k);
            if (LHS_STAGED) stage_strip(strip, from.lhs, from.lhs_zero);
            Ahead next_strip = part_ahead(i + m0 < rows ? from_x(from.lhs, m0) : next_lhs, m0, across);

            // Sums wait for the next tile_k, if there is one.
            Block *block = blocks + (is_first && is_last ? 0 : i / m0 * across);
            from.panel = panels;
            for (int j = 0; j < columns; j += n0, block++, from.panel += PANEL_PITCH(tile_k)) {
                if (prefetching) {
                    take_turn(&next_strip);
                    take_turn(&next_panels);
                    if (is_last && !transposed) prefetch_results(&output, tile.row + i + m0, tile.column + j);
                }
                from.rhs = panel_of(rhs, sizes, tile.column + j, k, tile_k);
                multiply_block(block, is_first, from, rows - i, columns - j);
                if (is_last) emit_block(&output, block, tile.row + i, tile.column + j, min(m0, rows - i), surplus);
            }
        }
    }
}

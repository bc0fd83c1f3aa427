// The second launch of a split K: adds the parts in order, so every run gives the same bits.

#include "matmul/epilogue.h"

__kernel void add_splits(OUTPUT_PARAMETERS) {
    const count_t runs = (count_t)(sizes.n + EMIT - 1) / EMIT, at = get_global_id(0);
    const count_t line = at / runs, batch = line / sizes.m;
    if (batch >= sizes.batches) return;
    const index_t row = line % sizes.m, column = at % runs * EMIT;

    const Output output = OPEN_OUTPUT(batch, 0);
    __global const sum_t *part = output.partials + row * sizes.partials_pitch + column;
    const index_t part_size = sizes.batches * sizes.m * sizes.partials_pitch;
    const Columns columns = open_columns(&output, column);
    totals_t total = 0;
    _Pragma("unroll 8") for (index_t split = 0; split < sizes.splits; split++)
        total += CONVERT(TOTAL, EMIT)(*(__global const emitted_t *)(part + split * part_size));
    store_results(&output, row, columns, total);
}

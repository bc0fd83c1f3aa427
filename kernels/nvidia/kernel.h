// The kernel that both matrix-unit families run.
//
//   tile_m, tile_n     a work-group's part of the result
//   warps_m, warps_n   warps that share it
//   stage_bytes        bytes along K in a stage
//   stages             stages in shared memory
//   products           matrix products for each step: 1, or for F32 2 or 3 (split_floats.h)
//   split_k            parts of K, each with its own work-groups
//
// Before including it, a family defines:
//
//   reserve_shared     gives the address of SHARED_BYTES of shared memory
//   publish_writes     makes this work-item's writes to shared memory visible to the units
//   start_products     multiplies one stage into registers
//   PRODUCTS_ARE_ASYNCHRONOUS    whether that returns before they are done
//   finish_products    waits for them: for all, or for all but the last STAGES_IN_FLIGHT stages'

#include "matmul/epilogue.h"
#include "nvidia/feed.h"
#if IS_F32
#include "nvidia/split_floats.h"
#else
#include "nvidia/native_types.h"
#endif

// The sums leave through shared memory, a band of rows at a time, to be stored as whole lines.
#define BAND_ROWS (16 * warps_m)
#define BAND_PITCH (4 * (tile_n + 8))

// Each work-item keeps to one run of columns, so that all that depends on those is worked out once.
#define RUNS (tile_n / EMIT)
#define ROWS_AT_ONCE (ITEMS > RUNS ? ITEMS / RUNS : 1)
#define READS_AT_ONCE (BAND_ROWS >= 4 * ROWS_AT_ONCE ? 4 : 2)

INLINE emitted_t read_sums(uint from) {
#if EMIT == 4
    return AS(SUM, 4)(read_chunk(from));
#else
    return AS(SUM, 1)(read_word(from));
#endif
}

INLINE void emit_run(const Output *output, index_t row, Columns columns, uint from, int first, bool is_split) {
    const int rows = min(output->sizes.m - row, (index_t)BAND_ROWS);
    _Pragma("unroll 1") for (; first < rows; first += READS_AT_ONCE * ROWS_AT_ONCE) {
        emitted_t sums[READS_AT_ONCE];
        UNROLL for (int i = 0; i < READS_AT_ONCE; i++)
            sums[i] = read_sums(from + min(first + i * ROWS_AT_ONCE, BAND_ROWS - 1) * BAND_PITCH);
        UNROLL for (int i = 0; i < READS_AT_ONCE; i++) {
            const int at = first + i * ROWS_AT_ONCE;
            if (at < rows && is_split) store_partials(output, row + at, columns.first, sums[i]);
            else if (at < rows) store_results(output, row + at, columns, CONVERT(TOTAL, EMIT)(sums[i]));
        }
    }
}

INLINE void emit_band(const Output *output, index_t row, index_t column, uint band) {
    EACH_TURN(turn, place, ROWS_AT_ONCE * RUNS) {
        const int in_tile = place % RUNS * EMIT, from = band + 4 * in_tile;
        if (column + in_tile >= output->sizes.n) return;
        const Columns columns = open_columns(output, column + in_tile);
        // A loop for each case, since the compiler would leave the tests inside one.
        if (output->sizes.splits > 1) emit_run(output, row, columns, from, place / RUNS, true);
        else if (columns.is_narrow) emit_run(output, row, columns, from, place / RUNS, false);
        else emit_run(output, row, columns, from, place / RUNS, false);
    }
}

__kernel __attribute__((reqd_work_group_size(ITEMS + 32 * PRODUCER, 1, 1)))
void matmul(MATMUL_PARAMETERS) {
    const uint shared = reserve_shared();
    const Warp warp = find_warp();
    const Tile tile = find_tile(sizes, grid, ITEMS + 32 * PRODUCER, tile_m, tile_n);
    Feed feed = open_feed(OPEN_LHS(tile), OPEN_RHS(tile), texture, tile, shared);
    if (PRODUCER && warp.index == ITEMS / 32) return;

    sum_t sums[FRAGMENTS][SUMS];
    multiply_tile(sums, &feed, tile, warp, scalars);

    const Output output = OPEN_OUTPUT(tile.batch, tile.split);
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {
        UNROLL for (int j = 0; j < SUMS; j += 2)
            asm volatile("st.shared.v2.b32 [%0], {%1, %2};"
                         ::"r"(shared + (warp.row + SUM_ROW(j)) * BAND_PITCH + 4 * (warp.column + SUM_COLUMN(j))),
                         "r"(as_uint(sums[i][j])), "r"(as_uint(sums[i][j + 1])));
        wait_for_items();
        emit_band(&output, tile.row + i * BAND_ROWS, tile.column, shared);
        if (i + 1 < FRAGMENTS) wait_for_items();
    }
}

// The kernel that both matrix-unit families run.
//
//   swapped            the RHS is the units' first operand, A, and the LHS is B. Only A can be bytes that lie
//                      across K, and only B can be narrower than 64 for wgmma
//   tile_m, tile_n     a work-group's part of A and of B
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

// The sums leave through shared memory, a band of A at a time, to be stored as whole lines of the result.
#define BAND_ROWS (OF_A(16 * warps_m, tile_n))
#define BAND_COLUMNS (OF_B(16 * warps_m, tile_n))
#define BAND_PITCH (4 * (BAND_COLUMNS + (swapped || ROWS_ARE_PAIRED ? 4 : 8)))  // against bank conflicts
#define NEXT_IN_ROW (!swapped ? 1 : ROWS_ARE_PAIRED ? 2 : 0)  // how far on a lane's sums have it, if they do

INLINE void write_band(const sum_t sums[SUMS], uint band, Warp warp) {
    UNROLL for (int j = 0; j < SUMS; j++) {
        const uint in_a = warp.row + SUM_ROW(j), in_b = warp.column + SUM_COLUMN(j);
        const uint to = band + OF_A(in_a, in_b) * BAND_PITCH + 4 * OF_B(in_a, in_b);
        if (!NEXT_IN_ROW) write_word(to, as_uint(sums[j]));
        else if (!(j & NEXT_IN_ROW))
            asm volatile("st.shared.v2.b32 [%0], {%1, %2};"
                         ::"r"(to), "r"(as_uint(sums[j])), "r"(as_uint(sums[j + NEXT_IN_ROW])));
    }
}

// Each work-item keeps to one run of columns, so that all that depends on those is worked out once.
#define RUNS (BAND_COLUMNS / EMIT)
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
    // Not from the global id: seeing that a warp agrees on it, the assembler keeps the loop in scalar registers.
    const count_t group = get_group_id(0) + get_global_offset(0) / (ITEMS + 32 * PRODUCER);
    const Tile tile = tile_of_group(sizes, grid, group, OF_A(tile_m, tile_n), OF_B(tile_m, tile_n));
    Feed feed = open_feed(OPEN_LHS(tile), OPEN_RHS(tile), texture, tile, shared);
#if PRODUCER
    if (warp.index >= ITEMS / 32) {
        if (PRODUCER == 4) asm volatile(HOPPER "setmaxnreg.dec.sync.aligned.u32 32;");
        produce(&feed);
        return;
    }
    if (PRODUCER == 4) asm volatile(HOPPER "setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
#endif

    sum_t sums[FRAGMENTS][SUMS];
    multiply_tile(sums, &feed, tile, warp, scalars);

    const Output output = OPEN_OUTPUT(tile.batch, tile.split);
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {
        write_band(sums[i], shared, warp);
        wait_for_items();
        emit_band(&output, tile.row + OF_A(i * BAND_ROWS, 0), tile.column + OF_B(i * BAND_COLUMNS, 0), shared);
        if (i + 1 < FRAGMENTS) wait_for_items();
    }
}

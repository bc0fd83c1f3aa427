// multiply_tile for the types that the units take as they are: F16, BF16, and signed and unsigned bytes.

#include "nvidia/feed.h"
#include "nvidia/warps.h"

#if QUANTIZED
#define DOT_ONES(type, word, sum) asm("dp4a." type "." type " %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word))

// Adds the bytes of a staged row to `sum`.
INLINE int add_bytes(int sum, uint operand, uint x, bool is_unsigned) {
    UNROLL for (int first = 0; first < STAGE_K; first += 64) {
        uint words[16];
        UNROLL for (int i = 0; i < 4; i++)
            vstore4(read_chunk(operand + place_of(true, x, first + 16 * i)), i, words);
        UNROLL for (int i = 0; i < 16; i++) {
            if (is_unsigned) DOT_ONES("u32", words[i], sum);
            else DOT_ONES("s32", words[i], sum);
        }
    }
    return sum;
}
#endif

INLINE void multiply_tile(sum_t sums[FRAGMENTS][SUMS], Feed *feed, Tile tile, Warp warp, Scalars scalars) {
    int lhs_bytes[TURNS(tile_m)] = {0}, rhs_bytes[TURNS(tile_n)] = {0};
    EACH_SUM(i, j) sums[i][j] = 0;
    _Pragma("unroll 1") for (bool is_first = true; has_stage(feed); is_first = false) {
        Factors factors;
        factors.lhs = take_stage(feed, !PRODUCER);
        factors.rhs = factors.lhs + LHS_BYTES;
        if (!PRODUCER) fill_stage(feed);
        start_products(sums, &factors, warp);
#if QUANTIZED
        if (HAS_RHS_ZERO) EACH_TURN(turn, x, tile_m)
            lhs_bytes[turn] = add_bytes(lhs_bytes[turn], factors.lhs, x, TYPE_ID(LHS_TYPE) == ID_U8);
        if (HAS_LHS_ZERO) EACH_TURN(turn, x, tile_n)
            rhs_bytes[turn] = add_bytes(rhs_bytes[turn], factors.rhs, x, TYPE_ID(RHS_TYPE) == ID_U8);
#endif
        finish_products(sums, !STAGES_IN_FLIGHT);
        if (!is_first) release_stage(feed);
    }
    finish_products(sums, true);
    wait_for_items();

#if QUANTIZED && (HAS_LHS_ZERO || HAS_RHS_ZERO)
    // The zero points' terms, as in block.h.
    const uint of_rows = feed->shared, of_columns = of_rows + 4 * tile_m;
    EACH_TURN(turn, x, tile_m) write_word(of_rows + 4 * x, scalars.rhs_zero * lhs_bytes[turn]);
    EACH_TURN(turn, x, tile_n) write_word(of_columns + 4 * x, scalars.lhs_zero * rhs_bytes[turn]);
    wait_for_items();
    int row_terms[2], column_terms[2];
    EACH_SUM(i, j) {
        if (j == 0 || j == 2) row_terms[j / 2] = read_word(of_rows + 4 * (FRAGMENT_ROW(i) + SUM_ROW(j)));
        if (j % 4 < 2) column_terms[j % 2] = read_word(of_columns + 4 * (warp.column + SUM_COLUMN(j)));
        sums[i][j] -= row_terms[j / 2 % 2] + column_terms[j % 2];
    }
    wait_for_items();
#endif
}

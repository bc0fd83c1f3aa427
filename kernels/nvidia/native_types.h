// multiply_tile for the types that the units take as they are: F16, BF16, and signed and unsigned bytes.
//
// Each zero point's term is the other operand's bytes added up along K, as in block.h. A's pass through
// registers for that. B's must be read once more, which slows the products: shared memory is what bounds them.

#include "nvidia/feed.h"
#include "nvidia/warps.h"

#if QUANTIZED
#define ADDS_UP_A OF_B(HAS_LHS_ZERO, HAS_RHS_ZERO)
#define ADDS_UP_B OF_A(HAS_LHS_ZERO, HAS_RHS_ZERO)

typedef struct {
    int of_a[FRAGMENTS][2];  // this lane's share of its two rows
    int of_b[TURNS(tile_n)];
} ByteSums;

INLINE int add_bytes(int sum, uint word, int type) {
    if (type == ID_U8) asm("dp4a.u32.u32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word));
    else asm("dp4a.s32.s32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word));
    return sum;
}

INLINE void load_a(Factors *factors, ByteSums *bytes, Warp warp) {
    EACH_FRAGMENT(i, step)
        load_fragment(factors->parts[0][i][step], factors->a, A_ALONG_K, true, FRAGMENT_ROW(i), step, warp);
    if (ADDS_UP_A) EACH_FRAGMENT(i, step) UNROLL for (int j = 0; j < 4; j++)
        bytes->of_a[i][j % 2] =
            add_bytes(bytes->of_a[i][j % 2], factors->parts[0][i][step][j], TYPE_ID(OF_A(LHS_TYPE, RHS_TYPE)));
}

INLINE void add_up_b(const Factors *factors, ByteSums *bytes) {
    if (ADDS_UP_B) EACH_TURN(turn, x, tile_n) UNROLL for (int first = 0; first < STAGE_K; first += 64) {
        uint words[16];
        UNROLL for (int i = 0; i < 4; i++)
            vstore4(read_chunk(factors->b + place_of(true, x, first + 16 * i)), i, words);
        UNROLL for (int i = 0; i < 16; i++)
            bytes->of_b[turn] = add_bytes(bytes->of_b[turn], words[i], TYPE_ID(OF_B(LHS_TYPE, RHS_TYPE)));
    }
}

INLINE int add_up_four_lanes(int sum) {
    UNROLL for (int apart = 1; apart < 4; apart *= 2)
        asm volatile("{.reg .b32 other; shfl.sync.bfly.b32 other, %0, %1, 31, -1; add.s32 %0, %0, other;}"
                     : "+r"(sum) : "r"(apart));
    return sum;
}

INLINE void subtract_zero_terms(int sums[FRAGMENTS][SUMS], ByteSums *bytes, uint shared, Warp warp,
                                Scalars scalars) {
    const int a_zero = OF_A(scalars.lhs_zero, scalars.rhs_zero), b_zero = OF_B(scalars.lhs_zero, scalars.rhs_zero);
    if (ADDS_UP_B) {
        EACH_TURN(turn, x, tile_n) write_word(shared + 4 * x, a_zero * bytes->of_b[turn]);
        wait_for_items();
    }
    int row_terms[2] = {0}, column_terms[2] = {0};
    EACH_SUM(i, j) {
        if (ADDS_UP_A && (j == 0 || j == 2)) row_terms[j / 2] = b_zero * add_up_four_lanes(bytes->of_a[i][j / 2]);
        if (ADDS_UP_B && j % 4 < 2) column_terms[j % 2] = read_word(shared + 4 * (warp.column + SUM_COLUMN(j)));
        sums[i][j] -= row_terms[j / 2 % 2] + column_terms[j % 2];
    }
    if (ADDS_UP_B) wait_for_items();
}
#define IF_QUANTIZED(statement) statement
#else
#define IF_QUANTIZED(statement)
#endif

// Where no earlier stage's products keep the units busy, this one's must start first.
#define FILLS_LATE (PRODUCTS_ARE_ASYNCHRONOUS && A_IN_REGISTERS)

INLINE void multiply_tile(sum_t sums[FRAGMENTS][SUMS], Feed *feed, Tile tile, Warp warp, Scalars scalars) {
    IF_QUANTIZED(ByteSums bytes = {0});
    EACH_SUM(i, j) sums[i][j] = 0;
    _Pragma("unroll 1") for (bool is_first = true; has_stage(feed); is_first = false) {
        Factors factors;
        factors.a = take_stage(feed, !PRODUCER);
        factors.b = factors.a + A_BYTES;
        if (!STAGES_IN_FLIGHT && !is_first) release_stage(feed);
        if (!PRODUCER && !FILLS_LATE) fill_stage(feed);
        IF_QUANTIZED(if (A_IN_REGISTERS) load_a(&factors, &bytes, warp));
        start_products(sums, &factors, warp);
        if (!PRODUCER && FILLS_LATE) fill_stage(feed);
        IF_QUANTIZED(add_up_b(&factors, &bytes));
        finish_products(sums, !STAGES_IN_FLIGHT);
        if (STAGES_IN_FLIGHT && !is_first) release_stage(feed);
    }
    finish_products(sums, true);
    wait_for_items();
    IF_QUANTIZED(subtract_zero_terms(sums, &bytes, feed->shared, warp, scalars));
}

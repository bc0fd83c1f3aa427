// Tiled matmul: a work-group stages tile_k words of both operands in local memory, and multiplies one
// stage while it fetches the next.
//
//   global memory --fetch--> registers --decode--> local [k][x], two stages --> fragments --> block
//
//   m0, n0            a work-item's block of the result, spread over the tile in runs of up to four
//   group_m, group_n  blocks in a work-group
//   group_k           work-items on each block, each taking its own slice of every stage
//   tile_k            words along K in a stage
//   vector            words in one load from global memory
//   rhs_image         read the RHS through an image
//   split_k           parts of K, each with its own work-groups

#define k0 1
#include "matmul/block.h"
#include "matmul/epilogue.h"

#define BLOCKS (group_m * group_n)
#define ITEMS (BLOCKS * group_k)
#define TILE_M (group_m * m0)
#define TILE_N (group_n * n0)
#define DEPTH (tile_k / group_k)

#if m0 % 4 == 0
#define RUN_M 4
#else
#define RUN_M 2
#endif
#define RUN_N 4
#define SPREAD(at, run, group) ((at) / (run) * (run) * (group) + (at) % (run))
#define ROW(i) (tile.row + row + SPREAD(i, RUN_M, group_m))
#define COLUMN(j) (tile.column + column + SPREAD(j, RUN_N, group_n))

// An operand that lies along K is transposed as it is staged. Skewing every four lines spreads those
// stores over the banks.
#define SKEW (tile_k > 32 ? 4 : 128 / tile_k)
#define LINE(k, width) ((k) * (width) + (k) / 4 * SKEW)
#define LHS_WORDS LINE(tile_k, TILE_M)
#define STAGE_WORDS (LHS_WORDS + LINE(tile_k, TILE_N))
#define SLICE_WORDS (group_k > 1 ? group_k * SLICE_PITCH(TILE_M, TILE_N) : 0)

// A stage is moved in pieces of `vector` words, which work-items take in turn, in the order of memory.
#define PIECES(width) ((width) * tile_k / vector)
#define SHARE(width) ((PIECES(width) + ITEMS - 1) / ITEMS)
#define EACH_PIECE(i, width)                      \
    UNROLL for (int i = 0; i < SHARE(width); i++) \
        if ((i + 1) * ITEMS <= PIECES(width) || get_local_id(0) + i * ITEMS < PIECES(width))

INLINE int2 piece_at(Operand operand, int i, int width) {
    const uint first = ((uint)get_local_id(0) + i * ITEMS) * vector;
    return operand.along_k ? (int2)(first / tile_k, first % tile_k) : (int2)(first % width, first / width);
}

#define FETCH_STAGE(operand, fetched, x_first, k_first, width, check_k)                    \
    EACH_PIECE(i, width) {                                                                 \
        const int2 at = piece_at(operand, i, width);                                       \
        fetched[i] = fetch(operand, texture, (x_first) + at.x, (k_first) + at.y, check_k); \
    }

INLINE void stage_piece(Operand operand, raw_t fetched, int2 at, int width, __local word_t *stage) {
    WORD_ARRAY(words, vector);
    *(words_t *)words = decode(operand, fetched);
    __local word_t *to = stage + LINE(at.y, width) + at.x;
    UNROLL for (int i = 0; i < vector; i++) {
        if (operand.along_k)
            to[LINE(i, width)] = words[i];
        else if (i % 4 == 0)
            *(__local WIDE(WORD, 4) *)(to + i) = *(WIDE(WORD, 4) *)(words + i);
    }
}

#define STORE_STAGE(stage)                                                                           \
    EACH_PIECE(i, TILE_M) stage_piece(lhs, lhs_fetched[i], piece_at(lhs, i, TILE_M), TILE_M, stage); \
    EACH_PIECE(i, TILE_N) stage_piece(rhs, rhs_fetched[i], piece_at(rhs, i, TILE_N), TILE_N, stage + LHS_WORDS);

typedef struct {
    WORD_ARRAY(lhs, m0);
    WORD_ARRAY(rhs, n0);
} Fragments;

INLINE void read_fragments(Fragments *to, __local const word_t *lhs, __local const word_t *rhs, int k) {
    UNROLL for (int i = 0; i < m0; i += RUN_M)
        *(WIDE(WORD, RUN_M) *)(to->lhs + i) =
            *(__local const WIDE(WORD, RUN_M) *)(lhs + LINE(k, TILE_M) + i * group_m);
    UNROLL for (int j = 0; j < n0; j += RUN_N)
        *(WIDE(WORD, RUN_N) *)(to->rhs + j) =
            *(__local const WIDE(WORD, RUN_N) *)(rhs + LINE(k, TILE_N) + j * group_n);
}

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void matmul(MATMUL_PARAMETERS) {
    __local word_t memory[2 * STAGE_WORDS > SLICE_WORDS ? 2 * STAGE_WORDS : SLICE_WORDS]
        __attribute__((aligned(16)));
    const Tile tile = find_tile(sizes, grid, ITEMS, TILE_M, TILE_N);
    const Operand lhs = OPEN_LHS(tile), rhs = OPEN_RHS(tile);

    // Neighbours form squares of four, so pairs of them read the same fragments, which banks serve at once.
    const uint item = get_local_id(0), slice = item / BLOCKS, place = item % BLOCKS;
    const int row = (place / (2 * group_n) * 2 + place % 2) * RUN_M, column = place / 2 % group_n * RUN_N;
    __local const word_t *lhs_start = memory + LINE(slice * DEPTH, TILE_M) + row;
    __local const word_t *rhs_start = memory + LHS_WORDS + LINE(slice * DEPTH, TILE_N) + column;

    // K's last stage, the only one that can be ragged, goes first, so the loop's loads need no tests.
    const index_t last = max(tile.k_end - 1, (index_t)0) / (tile_k * WORD_ELEMENTS) * tile_k;
    raw_t lhs_fetched[SHARE(TILE_M)], rhs_fetched[SHARE(TILE_N)];
    FETCH_STAGE(lhs, lhs_fetched, tile.row, last, TILE_M, true)
    FETCH_STAGE(rhs, rhs_fetched, tile.column, last, TILE_N, true)
    STORE_STAGE(memory)
    barrier(CLK_LOCAL_MEM_FENCE);

    Block block;
    clear_block(&block);
    Fragments fragments[2];
    read_fragments(&fragments[0], lhs_start, rhs_start, 0);
    int stage = 0;
    _Pragma("unroll 1") for (index_t k = tile.k_first; k <= last; k += tile_k) {
        if (k < last) {
            FETCH_STAGE(lhs, lhs_fetched, tile.row, k, TILE_M, false)
            FETCH_STAGE(rhs, rhs_fetched, tile.column, k, TILE_N, false)
        }
        UNROLL for (int step = 1; step < DEPTH; step++) {
            read_fragments(&fragments[step % 2], lhs_start + stage, rhs_start + stage, step);
            multiply_block(&block, fragments[1 - step % 2].lhs, fragments[1 - step % 2].rhs);
        }
        // The last step comes after the barrier, to cover the wait for the next stage's first fragments.
        stage = STAGE_WORDS - stage;
        STORE_STAGE(memory + stage)
        barrier(CLK_LOCAL_MEM_FENCE);
        read_fragments(&fragments[0], lhs_start + stage, rhs_start + stage, 0);
        multiply_block(&block, fragments[1].lhs, fragments[1].rhs);
    }

    const Output output = OPEN_OUTPUT(tile.batch, tile.split);
#if group_k > 1
    barrier(CLK_LOCAL_MEM_FENCE);
    __local sum_t *slices = (__local sum_t *)memory;
    __local sum_t *corner = slices + slice * SLICE_PITCH(TILE_M, TILE_N) + row * TILE_N + column;
    EACH_SUM(i, j)
        corner[SPREAD(i, RUN_M, group_m) * TILE_N + SPREAD(j, RUN_N, group_n)] = sum_of(&block, i, j, scalars);
    emit_slices(&output, tile, slices, group_k, TILE_M, TILE_N, ITEMS);
#else
    EMIT_BLOCK(output, block, ROW, COLUMN)
#endif
}

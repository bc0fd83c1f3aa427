// The kernel that both matrix-unit families run. Before including it, a family defines:
//
//   STAGES_IN_FLIGHT   how many stages' products may still be running when finish_products returns
//   STARTS_ASYNCHRONOUSLY  whether start_products returns before they are done
//   reserve_shared     gives the address of SHARED_BYTES of shared memory
//   publish_stage      makes this work-item's writes to a stage visible to the units
//   start_products     multiplies a stage into registers
//   finish_products    waits for that, or with `all`, for every stage's
//
//   tile_m, tile_n     a work-group's part of the result
//   warps_m, warps_n   warps that share it
//   stage_bytes        bytes along K in a stage
//   stages             stages in shared memory
//   products           matrix products for each step: 1, or for F32 2 or 3 (split_floats.h)
//   split_k            parts of K, each with its own work-groups

#include "matmul/epilogue.h"
#include "nvidia/warps.h"
#if IS_F32
#include "nvidia/split_floats.h"
#define WRITE_STAGED(is_lhs) write_split(to, chunk, is_lhs, &least)
#else
#define WRITE_STAGED(is_lhs) write_chunk(to, chunk)
#endif

#define AHEAD (stages - 1 - STAGES_IN_FLIGHT)

#if LHS_COPY
#define COPY_LHS(k, stage) COPY_STAGE(lhs, LHS_COPY, tile.row, k, tile_m, stage)
#else
#define COPY_LHS(k, stage)
#endif
#if RHS_COPY
#define COPY_RHS(k, stage) COPY_STAGE(rhs, RHS_COPY, tile.column, k, tile_n, (stage) + LHS_BYTES)
#else
#define COPY_RHS(k, stage)
#endif
#define COPY_BOTH(k, stage)                             \
    if ((k) < k_end) {                                  \
        COPY_LHS(k, stage) COPY_RHS(k, stage)           \
    }                                                   \
    asm volatile("cp.async.commit_group;" ::: "memory");
#define FETCH_BOTH(k)                                                                   \
    if (!LHS_COPY) FETCH_STAGE(lhs, LHS_ALONG_K, lhs_fetched, tile.row, k, tile_m)      \
    if (!RHS_COPY) FETCH_STAGE(rhs, RHS_ALONG_K, rhs_fetched, tile.column, k, tile_n)
#define STORE_BOTH(stage, write_lhs, write_rhs)                                                         \
    if (!LHS_COPY) STORE_STAGE(lhs, LHS_ALONG_K, lhs_fetched, tile_m, stage, write_lhs)                 \
    if (!RHS_COPY) STORE_STAGE(rhs, RHS_ALONG_K, rhs_fetched, tile_n, (stage) + LHS_BYTES, write_rhs)

// The sums leave through shared memory, a warp's 16 rows by BAND columns at a time, to be stored as whole lines.
#define BAND (WARP_N % 64 == 0 ? 64 : WARP_N % 32 == 0 ? 32 : 16)
#define BAND_PITCH (4 * (BAND + 8))
#define ZERO_TERMS (ITEMS / 32 * 16 * BAND_PITCH)  // after the bands: what zero points take from each row and column

#if QUANTIZED
#define DOT_ONES(type, word, sum) asm("dp4a." type "." type " %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word))

// Adds the bytes of a staged row to `sum`.
INLINE int add_bytes(int sum, uint plane, uint x, bool is_unsigned) {
    UNROLL for (int k_bytes = 0; k_bytes < stage_bytes; k_bytes += 16) {
        const uint4 chunk = read_chunk(plane + place_of(false, x, k_bytes));
        const uint words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
        UNROLL for (int i = 0; i < 4; i++) {
            if (is_unsigned) DOT_ONES("u32", words[i], sum);
            else DOT_ONES("s32", words[i], sum);
        }
    }
    return sum;
}

INLINE void write_word(uint to, int word) { asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word)); }
#endif

INLINE uint read_word(uint from) {
    uint word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(from));
    return word;
}

#if EMIT == 4
#define READ_SUMS(from) AS(SUM, 4)(read_chunk(from))
#else
#define READ_SUMS(from) AS(SUM, 1)(read_word(from))
#endif

INLINE void emit_sums(const Output *output, Tile tile, Warp warp, sum_t sums[FRAGMENTS][SUMS], uint shared) {
    const uint band = shared + warp.index * 16 * BAND_PITCH;
    UNROLL for (int i = 0; i < FRAGMENTS; i++) UNROLL for (int first = 0; first < WARP_N; first += BAND) {
        UNROLL for (int j = 0; j < BAND / 2; j += 2)
            asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(band + SUM_ROW(j) * BAND_PITCH + 4 * SUM_COLUMN(j)),
                         "r"(as_uint(sums[i][first / 2 + j])), "r"(as_uint(sums[i][first / 2 + j + 1])));
        asm volatile("bar.warp.sync -1;" ::: "memory");
        _Pragma("unroll 4") for (uint turn = 0; turn < 16 * BAND; turn += 32 * EMIT) {
            const uint at = turn + warp.lane * EMIT;
            const uint row = FRAGMENT_ROW(i) + at / BAND, column = warp.column + first + at % BAND;
            emitted_t emitted = READ_SUMS(band + at / BAND * BAND_PITCH + at % BAND * 4);
#if QUANTIZED
            if (HAS_RHS_ZERO) emitted -= (int)read_word(shared + ZERO_TERMS + 4 * row);
            if (HAS_LHS_ZERO) emitted -= READ_SUMS(shared + ZERO_TERMS + 4 * (tile_m + column));
#endif
            emit(output, tile.row + row, tile.column + column, emitted);
        }
        asm volatile("bar.warp.sync -1;" ::: "memory");
    }
}

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void matmul(MATMUL_PARAMETERS) {
    const uint shared = reserve_shared();
    const Warp warp = find_warp();
    const Tile tile = find_tile(sizes, ITEMS, tile_m, tile_n);
    const index_t k_end = (tile.k_end + WORD_ELEMENTS - 1) / WORD_ELEMENTS;
    Operand lhs = OPEN_LHS(tile), rhs = OPEN_RHS(tile);
    lhs.is_unsigned = rhs.is_unsigned = false;  // the units take either kind of byte as it is

    // Fill the pipeline: copies run AHEAD stages before the products, and registers two.
    UNROLL for (int step = 0; step < AHEAD; step++) { COPY_BOTH(tile.k_first + step * DEPTH, shared + step * STAGE_BYTES) }
    raw_t lhs_fetched[FETCHED(LHS_ALONG_K, tile_m)], rhs_fetched[FETCHED(RHS_ALONG_K, tile_n)];
    uint least = UINT_MAX;
    FETCH_BOTH(tile.k_first)
    STORE_BOTH(shared, WRITE_STAGED(true), WRITE_STAGED(false))
    FETCH_BOTH(tile.k_first + DEPTH)

    sum_t sums[FRAGMENTS][SUMS], stage_sums[FRAGMENTS][SUMS];
    EACH_SUM(i, j) sums[i][j] = stage_sums[i][j] = 0;
    int lhs_bytes[TURNS(tile_m)] = {0}, rhs_bytes[TURNS(tile_n)] = {0};
    uint stage = shared, copied = shared + AHEAD * STAGE_BYTES;
#define NEXT(stage) (stage + STAGE_BYTES == shared + stages * STAGE_BYTES ? shared : stage + STAGE_BYTES)

    _Pragma("unroll 1") for (index_t k = tile.k_first; k < k_end; k += DEPTH) {
        asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
        publish_stage();
        barrier(CLK_LOCAL_MEM_FENCE);

        if (!STARTS_ASYNCHRONOUSLY) { COPY_BOTH(k + AHEAD * DEPTH, copied) }
        start_products(IS_F32 ? stage_sums : sums, stage, warp);
        if (STARTS_ASYNCHRONOUSLY) { COPY_BOTH(k + AHEAD * DEPTH, copied) }
        if (k + DEPTH < k_end) {
            STORE_BOTH(NEXT(stage), WRITE_STAGED(true), WRITE_STAGED(false))
            FETCH_BOTH(k + 2 * DEPTH)
        }
#if QUANTIZED
        if (HAS_RHS_ZERO) EACH_TURN(turn, x, tile_m)
            lhs_bytes[turn] = add_bytes(lhs_bytes[turn], stage, x, TYPE_ID(LHS_TYPE) == ID_U8);
        if (HAS_LHS_ZERO) EACH_TURN(turn, x, tile_n)
            rhs_bytes[turn] = add_bytes(rhs_bytes[turn], stage + LHS_BYTES, x, TYPE_ID(RHS_TYPE) == ID_U8);
#endif
        finish_products(IS_F32 ? stage_sums : sums, false);
        if (IS_F32) EACH_SUM(i, j) sums[i][j] += stage_sums[i][j];
        stage = NEXT(stage), copied = NEXT(copied);
    }
    if (STAGES_IN_FLIGHT) finish_products(sums, true);
    barrier(CLK_LOCAL_MEM_FENCE);

#if IS_F32
    if (splitting_failed(sums, least)) {
        EACH_SUM(i, j) sums[i][j] = 0;
        _Pragma("unroll 1") for (index_t k = tile.k_first; k < k_end; k += DEPTH) {
            FETCH_BOTH(k)
            STORE_BOTH(shared, write_chunk(to, chunk), write_chunk(to, chunk))
            barrier(CLK_LOCAL_MEM_FENCE);
            multiply_plainly(sums, shared, warp);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
#elif QUANTIZED
    EACH_TURN(turn, x, tile_m) write_word(shared + ZERO_TERMS + 4 * x, scalars.rhs_zero * lhs_bytes[turn]);
    EACH_TURN(turn, x, tile_n) write_word(shared + ZERO_TERMS + 4 * (tile_m + x), scalars.lhs_zero * rhs_bytes[turn]);
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    const Output output = OPEN_OUTPUT(tile.batch, tile.split);
    emit_sums(&output, tile, warp, sums, shared);
}

// Which sums of a tile each work-item holds. mma.sync and wgmma agree on this.
//
// A warp has FRAGMENTS bands of 16 rows by WARP_N columns. In each 16 by 8 piece of a band, a lane has two
// neighbouring columns of one row, and the same two of the row 8 below.

#include "nvidia/stages.h"

#define FRAGMENTS (tile_m / (16 * warps_m))
#define WARP_N (tile_n / warps_n)
#define SUMS (WARP_N / 2)
#define EACH_SUM(i, j) UNROLL for (int i = 0; i < FRAGMENTS; i++) UNROLL for (int j = 0; j < SUMS; j++)

typedef struct {
    uint index, lane, row, column;
} Warp;

#define FRAGMENT_ROW(i) (warp.row + (i) * 16 * warps_m)
#define SUM_ROW(j) (warp.lane / 4 + (j) / 2 % 2 * 8)
#define SUM_COLUMN(j) ((j) / 4 * 8 + warp.lane % 4 * 2 + (j) % 2)

INLINE Warp find_warp(void) {
    uint index = get_local_id(0) / 32;
    // From lane 0, so that the assembler knows that it is the same across the warp.
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(index));
    const Warp warp = {index, get_local_id(0) % 32, index % warps_m * 16, index / warps_m * WARP_N};
    return warp;
}

#if QUANTIZED
#define SUM_REGISTER "+r"
#else
#define SUM_REGISTER "+f"
#endif

// One instruction takes 32 bytes along K.
#define STEP_K (32 / ELEMENT_BYTES)
#define EACH_STEP(step) UNROLL for (int step = 0; step < stage_bytes / 32; step++)

// 16 values of x by one step, as the four registers that mma.sync, and wgmma for its LHS, take.
INLINE void load_fragment(uint *to, uint operand, bool along_k, bool is_lhs, uint x, int step, Warp warp) {
    if (IS_F32 && !along_k) {  // ldmatrix transposes only 16-bit elements
        UNROLL for (int i = 0; i < 4; i++)
            to[i] = read_word(operand +
                              place_of(false, x + SUM_ROW(2 * i), step * STEP_K + i / 2 * 4 + warp.lane % 4));
        return;
    }
    const uint matrix = warp.lane / 8, line = warp.lane % 8;
    const uint at_x = x + (is_lhs ? matrix % 2 : matrix / 2) * 8 + (along_k ? line : 0);
    const uint at_k = step * STEP_K + (is_lhs ? matrix / 2 : matrix % 2) * (STEP_K / 2) + (along_k ? 0 : line);
#define LDMATRIX(how)                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                      \
                 : "r"(operand + place_of(along_k, at_x, at_k)))
    if (along_k) LDMATRIX("");
    else LDMATRIX(".trans");
}

// What one stage multiplies: both operands in shared memory, or for F32 the LHS's two parts in registers and
// the RHS's in two planes that lie along K (split_floats.h).
typedef struct {
    uint lhs, rhs;
    uint parts[2][FRAGMENTS][stage_bytes / 32][4];
} Factors;

#define PLANE_BYTES (tile_n * stage_bytes)
#define RHS_FACTOR_ALONG_K (IS_F32 || RHS_ALONG_K)

// PRODUCT(instruction, the LHS's part, the RHS's part, step, whether to keep the sums so far).
// The units truncate as they accumulate, so an F32 stage starts from zero and takes the small terms first.
#define EACH_PRODUCT(PRODUCT)                                                \
    if (products == 3) EACH_STEP(step) {                                     \
        PRODUCT(MAIN, 1, 0, step, step > 0)                                  \
        PRODUCT(MAIN, 0, 1, step, true)                                      \
    }                                                                        \
    if (products == 2) EACH_STEP(step) PRODUCT(PAIRED, 1, 1, step, step > 0) \
    EACH_STEP(step) PRODUCT(MAIN, 0, 0, step, true)

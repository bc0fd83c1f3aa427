// Which sums of a tile each work-item holds. mma.sync and wgmma agree on this.
//
// A warp has FRAGMENTS bands of 16 rows by WARP_N columns. In each 16 by 8 piece of a band, a lane has two
// neighbouring columns of one row, and the same two of the row 8 below. Rows here are A's, and columns B's.

#include "nvidia/stages.h"

#define FRAGMENTS (tile_m / (16 * warps_m))
#define WARP_N (tile_n / warps_n)
#define SUMS (WARP_N / 2)
#define EACH_SUM(i, j) UNROLL for (int i = 0; i < FRAGMENTS; i++) UNROLL for (int j = 0; j < SUMS; j++)

typedef struct {
    uint index, lane, row, column;
} Warp;

#define FRAGMENT_ROW(i) (warp.row + (i) * 16 * warps_m)
// Bytes that lie across K are loaded in pairs, which makes a lane's two rows neighbours instead.
#define ROWS_ARE_PAIRED (QUANTIZED && !A_ALONG_K)
#define SUM_ROW(j) (ROWS_ARE_PAIRED ? warp.lane / 4 * 2 + (j) / 2 % 2 : warp.lane / 4 + (j) / 2 % 2 * 8)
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

#define LDMATRIX(how, to, from)                                                            \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from))

// ldmatrix transposes pairs of bytes, so each register it fills has two k of two x, and two of those hold the
// four k that a lane needs. Half of the lanes take their pairs of k in reverse, to meet every bank.
INLINE void load_bytes_across_k(uint *to, uint operand, uint x, int step, Warp warp) {
    const uint matrix = warp.lane / 8, line = warp.lane % 8, picks = warp.lane % 4 < 2 ? 0x6420 : 0x2064;
    const uint k = step * STEP_K + matrix / 2 * 16 + line / 2 * 4 + (matrix % 2 ^ line / 4) * 2 + line % 2;
    uint pairs[4];
    LDMATRIX(".trans", pairs, operand + place_of(false, x, k));
    UNROLL for (int i = 0; i < 4; i++)
        asm("prmt.b32 %0, %1, %2, %3;"
            : "=r"(to[i]) : "r"(pairs[i & 2]), "r"(pairs[i | 1]), "r"(picks + i % 2 * 0x1111));
}

// 16 values of x by one step, as the four registers that mma.sync, and wgmma for A, take.
INLINE void load_fragment(uint *to, uint operand, bool along_k, bool is_a, uint x, int step, Warp warp) {
    const uint matrix = warp.lane / 8, line = warp.lane % 8;
    const uint at_x = x + (is_a ? matrix % 2 : matrix / 2) * 8, k = step * STEP_K;
    const uint at_k = k + (is_a ? matrix / 2 : matrix % 2) * (STEP_K / 2);
    if (along_k) LDMATRIX("", to, operand + place_of(true, at_x + line, at_k));
    else if (ELEMENT_BYTES == 2) LDMATRIX(".trans", to, operand + place_of(false, at_x, at_k + line));
    else if (QUANTIZED) load_bytes_across_k(to, operand, x, step, warp);
    else UNROLL for (int i = 0; i < 4; i++)
        to[i] = read_word(operand + place_of(false, x + SUM_ROW(2 * i), k + i / 2 * 4 + warp.lane % 4));
}

#define EACH_FRAGMENT(i, step) UNROLL for (int i = 0; i < FRAGMENTS; i++) EACH_STEP(step)

// What one stage multiplies: both operands in shared memory, or with A_IN_REGISTERS only B. Bytes then take the
// first of the parts. F32 takes both, and has B's two in planes that lie along K (split_floats.h).
typedef struct {
    uint a, b;
    uint parts[2][FRAGMENTS][stage_bytes / 32][4];
} Factors;

#define PLANE_BYTES (tile_n * stage_bytes)
#define B_FACTOR_ALONG_K (IS_F32 || B_ALONG_K)

// PRODUCT(instruction, A's part, B's part, step, whether to keep the sums so far).
// The units truncate as they accumulate, so an F32 stage starts from zero and takes the small terms first.
#define EACH_PRODUCT(PRODUCT)                                                \
    if (products == 3) EACH_STEP(step) {                                     \
        PRODUCT(MAIN, 1, 0, step, step > 0)                                  \
        PRODUCT(MAIN, 0, 1, step, true)                                      \
    }                                                                        \
    if (products == 2) EACH_STEP(step) PRODUCT(PAIRED, 1, 1, step, step > 0) \
    EACH_STEP(step) PRODUCT(MAIN, 0, 0, step, true)

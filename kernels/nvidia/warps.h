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

// The units truncate as they accumulate. For F32, each stage therefore starts from zero in registers of its
// own, takes the small terms first, and joins the sums by ordinary addition. PRODUCT names a product by the
// planes of the LHS and the RHS that it takes.
#define FIRST 0
#define SECOND BOTH_BYTES
#define EACH_STEP(k_bytes) UNROLL for (int k_bytes = 0; k_bytes < stage_bytes; k_bytes += 32)
#define EACH_PRODUCT(PRODUCT)                                                                 \
    if (products == 3) EACH_STEP(k_bytes) {                                                   \
        PRODUCT(MAIN, SECOND, FIRST, k_bytes, k_bytes > 0)                                    \
        PRODUCT(MAIN, FIRST, SECOND, k_bytes, true)                                           \
    }                                                                                         \
    if (products == 2) EACH_STEP(k_bytes) PRODUCT(PAIRED, SECOND, SECOND, k_bytes, k_bytes > 0) \
    EACH_STEP(k_bytes) PRODUCT(MAIN, FIRST, FIRST, k_bytes, true)

// Matmul on the matrix units of SM 8.0 and later: each warp loads its fragments with ldmatrix and
// multiplies them with mma.sync. pipeline.h has the kernel and its parameters.

#include "nvidia/warps.h"

#define STAGES_IN_FLIGHT 0
#define STARTS_ASYNCHRONOUSLY false

#define TEXT_(words) #words
#define TEXT(words) TEXT_(words)
#define MAIN "mma.sync.aligned.m16n8k" TEXT(STEP) ".row.col." TEXT(TYPES) "." TEXT(SUM_TYPE)
#define PAIRED "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"

INLINE uint reserve_shared(void) {
    uint address;
    asm volatile(".shared .align 16 .b8 ring[%1]; mov.u32 %0, ring;" : "=r"(address) : "n"(SHARED_BYTES));
    return address;
}

INLINE void publish_stage(void) {}
INLINE void finish_products(sum_t sums[FRAGMENTS][SUMS], bool all) {}

// 16 rows by 32 bytes along K, as four 8 by 16-byte matrices in the order that mma.sync wants them.
INLINE void load_fragment(uint to[4], uint plane, bool in_panels, bool is_lhs, uint x, uint k_bytes, Warp warp) {
    const uint matrix = warp.lane / 8, line = warp.lane % 8;
    x += (is_lhs ? matrix % 2 : matrix / 2) * 8 + (in_panels ? 0 : line);
    k_bytes += (is_lhs ? matrix / 2 : matrix % 2) * 16 + (in_panels ? 2 * line : 0);
    const uint from = plane + place_of(in_panels, x, k_bytes);
#define LDMATRIX(how)                                                                   \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from))
    if (in_panels) LDMATRIX(".trans");
    else LDMATRIX("");
}

#define MMA(instruction, sum, a, b)                                                                   \
    asm(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                \
        : SUM_REGISTER((sum)[0]), SUM_REGISTER((sum)[1]), SUM_REGISTER((sum)[2]), SUM_REGISTER((sum)[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"((b)[0]), "r"((b)[1]))

#define PRODUCT(instruction, lhs_plane, rhs_plane, k_bytes, keep)                                             \
    {                                                                                                         \
        uint a[FRAGMENTS][4], b[4];                                                                           \
        if (!(keep)) EACH_SUM(i, j) sums[i][j] = 0;                                                           \
        UNROLL for (int i = 0; i < FRAGMENTS; i++)                                                            \
            load_fragment(a[i], stage + lhs_plane, IN_PANELS(LHS_ALONG_K), true, FRAGMENT_ROW(i), k_bytes, warp); \
        UNROLL for (int j = 0; j < WARP_N; j += 16) {                                                         \
            load_fragment(b, stage + LHS_BYTES + rhs_plane, IN_PANELS(RHS_ALONG_K), false, warp.column + j, k_bytes, warp); \
            UNROLL for (int i = 0; i < FRAGMENTS; i++) {                                                      \
                MMA(instruction, sums[i] + j / 2, a[i], b);                                                   \
                MMA(instruction, sums[i] + j / 2 + 4, a[i], b + 2);                                           \
            }                                                                                                 \
        }                                                                                                     \
    }

INLINE void start_products(sum_t sums[FRAGMENTS][SUMS], uint stage, Warp warp) { EACH_PRODUCT(PRODUCT) }

#include "nvidia/pipeline.h"

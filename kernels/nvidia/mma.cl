// Matmul on the matrix units of SM 8.0 and later: each warp loads its fragments with ldmatrix and
// multiplies them with mma.sync. kernel.h has the kernel and its parameters.

#include "nvidia/warps.h"

#define PRODUCTS_ARE_ASYNCHRONOUS false
#define STAGES_IN_FLIGHT 0

#define TEXT_(words) #words
#define TEXT(words) TEXT_(words)
#define MAIN "mma.sync.aligned." TEXT(INSTRUCTION)
#define PAIRED "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"

INLINE uint reserve_shared(void) {
    uint address;
    asm volatile(".shared .align 16 .b8 ring[%1]; mov.u32 %0, ring;" : "=r"(address) : "n"(SHARED_BYTES));
    return address;
}

INLINE void publish_writes(void) {}
INLINE void finish_products(sum_t sums[FRAGMENTS][SUMS], bool all) {}

#define MMA(instruction, sum, a, b)                                                                      \
    asm(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
        : SUM_REGISTER((sum)[0]), SUM_REGISTER((sum)[1]), SUM_REGISTER((sum)[2]), SUM_REGISTER((sum)[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"((b)[0]), "r"((b)[1]))

#define PRODUCT(instruction, a_part, b_part, step, keep)                                       \
    {                                                                                          \
        if (!(keep)) EACH_SUM(i, j) sums[i][j] = 0;                                            \
        if (!A_IN_REGISTERS) UNROLL for (int i = 0; i < FRAGMENTS; i++)                        \
            load_fragment(factors->parts[0][i][step], factors->a, A_ALONG_K, true,             \
                          FRAGMENT_ROW(i), step, warp);                                        \
        UNROLL for (int j = 0; j < WARP_N; j += 16) {                                          \
            uint b[4];                                                                         \
            load_fragment(b, factors->b + b_part * PLANE_BYTES, B_FACTOR_ALONG_K, false,       \
                          warp.column + j, step, warp);                                        \
            UNROLL for (int i = 0; i < FRAGMENTS; i++) {                                       \
                MMA(instruction, sums[i] + j / 2, factors->parts[a_part][i][step], b);         \
                MMA(instruction, sums[i] + j / 2 + 4, factors->parts[a_part][i][step], b + 2); \
            }                                                                                  \
        }                                                                                      \
    }

INLINE void start_products(sum_t sums[FRAGMENTS][SUMS], Factors *factors, Warp warp) { EACH_PRODUCT(PRODUCT) }

#include "nvidia/kernel.h"

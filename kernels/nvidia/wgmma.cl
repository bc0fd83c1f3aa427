// Matmul on Hopper's matrix units: each four warps multiply from shared memory with wgmma, which runs on
// while they stage what comes next. kernel.h has the kernel and its parameters, but for this one:
//
//   copy_engine   fill the stages with the copy engine, where the operands' alignment allows (feed.h)
//
// The instructions themselves, MAIN and PAIRED, come from Python: their operand lists depend on the tile.

#include "nvidia/hopper.h"
#include "nvidia/warps.h"

#define PRODUCTS_ARE_ASYNCHRONOUS true
#define STAGES_IN_FLIGHT ((stages > 2 || PRODUCER) && !A_IN_REGISTERS)

INLINE uint reserve_shared(void) {
    uint address;
    asm volatile(HOPPER ".shared .align 1024 .b8 ring[%1]; mov.u32 %0, ring;" : "=r"(address) : "n"(SHARED_BYTES));
    return address;
}

INLINE void publish_writes(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Tells wgmma where a matrix starts, how far apart its panels and its groups of 8 lines are, and its swizzle.
INLINE ulong descriptor(uint operand, bool along_k, uint x, int step) {
    const uint line_bytes = along_k ? stage_bytes : 128, panel_bytes = along_k ? 16 : PANEL_BYTES;
    const uint swizzle = line_bytes == 128 ? 1 : 2;
    const uint start = (operand + x * stage_bytes) / 16 + step * (along_k ? 32 : STEP_K * 128) / 16;
    return as_ulong((uint2)(start + (panel_bytes / 16 << 16), 8 * line_bytes / 16 | swizzle << 30));
}

#if A_IN_REGISTERS
#define A_FACTOR(part, i, step) factors->parts[part][i][step]
#else
#define A_FACTOR(part, i, step) descriptor(factors->a, A_ALONG_K, FRAGMENT_ROW(i) / 64 * 64, step)
#endif

#define PRODUCT(instruction, a_part, b_part, step, keep)                                             \
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {                                                     \
        const ulong b =                                                                              \
            descriptor(factors->b, B_FACTOR_ALONG_K, warp.column, step) + b_part * PLANE_BYTES / 16; \
        if (keep) instruction(sums[i], A_FACTOR(a_part, i, step), b, "1");                           \
        else instruction(sums[i], A_FACTOR(a_part, i, step), b, "0");                                \
    }

// The compiler cannot see products running, and must not move other work on their registers in among them.
INLINE void pin(sum_t sums[FRAGMENTS][SUMS]) {
    EACH_SUM(i, j) asm volatile("" : SUM_REGISTER(sums[i][j])::"memory");
}

INLINE void start_products(sum_t sums[FRAGMENTS][SUMS], Factors *factors, Warp warp) {
    pin(sums);
    if (A_IN_REGISTERS) EACH_FRAGMENT(i, step) UNROLL for (int j = 0; j < (IS_F32 ? 8 : 4); j++)
        asm volatile("" : "+r"(factors->parts[j / 4][i][step][j % 4]));
    asm volatile(HOPPER "wgmma.fence.sync.aligned;" ::: "memory");
    EACH_PRODUCT(PRODUCT)
    asm volatile(HOPPER "wgmma.commit_group.sync.aligned;" ::: "memory");
}

INLINE void finish_products(sum_t sums[FRAGMENTS][SUMS], bool all) {
    if (all) {
        asm volatile(HOPPER "wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(sums);
    } else {
        asm volatile(HOPPER "wgmma.wait_group.sync.aligned 1;" ::: "memory");
    }
}

#include "nvidia/kernel.h"

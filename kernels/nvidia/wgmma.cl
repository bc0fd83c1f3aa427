// Matmul on Hopper's matrix units: four warps multiply straight from shared memory with wgmma, while they
// stage what comes next. pipeline.h has the kernel and its parameters.
//
// NVIDIA's OpenCL compiler does not target sm_90a, so HOPPER hides such lines from it in a comment, which
// tuner/operators/matmul/nvidia.py takes off the PTX. It also writes the macros MAIN and PAIRED, the
// instructions themselves, whose operand lists depend on the tile.

#include "nvidia/warps.h"

#define HOPPER "//sm_90a "
#define STAGES_IN_FLIGHT (stages > 2)
#define STARTS_ASYNCHRONOUSLY true

INLINE uint reserve_shared(void) {
    uint address;
    asm volatile(HOPPER ".shared .align 1024 .b8 ring[%1]; mov.u32 %0, ring;" : "=r"(address) : "n"(SHARED_BYTES));
    return address;
}

INLINE void publish_stage(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Tells wgmma where a matrix starts, how far apart its panels and its groups of 8 lines are, and its swizzle.
INLINE ulong descriptor(uint plane, bool in_panels, uint x, uint k_bytes) {
    const uint start = plane + x * stage_bytes + (in_panels ? 64 * k_bytes : k_bytes);
    const uint line_bytes = in_panels ? 128 : stage_bytes, panel_bytes = in_panels ? PANEL_BYTES : 16;
    const uint swizzle = line_bytes == 128 ? 1 : 2;
    return as_ulong((uint2)(start / 16 + (panel_bytes / 16 << 16), 8 * line_bytes / 16 | swizzle << 30));
}

#define PRODUCT(instruction, lhs_plane, rhs_plane, k_bytes, keep)                                             \
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {                                                              \
        const ulong a = descriptor(stage + lhs_plane, IN_PANELS(LHS_ALONG_K), FRAGMENT_ROW(i) / 64 * 64, k_bytes); \
        const ulong b = descriptor(stage + LHS_BYTES + rhs_plane, IN_PANELS(RHS_ALONG_K), warp.column, k_bytes); \
        if (keep) instruction(sums[i], a, b, "1");                                                            \
        else instruction(sums[i], a, b, "0");                                                                 \
    }

// The compiler must not move its own uses of the sums past the products, which it cannot see running.
INLINE void pin(sum_t sums[FRAGMENTS][SUMS]) { EACH_SUM(i, j) asm volatile("" : SUM_REGISTER(sums[i][j])::"memory"); }

INLINE void start_products(sum_t sums[FRAGMENTS][SUMS], uint stage, Warp warp) {
    pin(sums);
    asm volatile(HOPPER "wgmma.fence.sync.aligned;" ::: "memory");
    EACH_PRODUCT(PRODUCT)
    asm volatile(HOPPER "wgmma.commit_group.sync.aligned;" ::: "memory");
}

INLINE void finish_products(sum_t sums[FRAGMENTS][SUMS], bool all) {
    if (STAGES_IN_FLIGHT && !all) {
        asm volatile(HOPPER "wgmma.wait_group.sync.aligned 1;" ::: "memory");
    } else {
        asm volatile(HOPPER "wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(sums);
    }
}

#include "nvidia/pipeline.h"

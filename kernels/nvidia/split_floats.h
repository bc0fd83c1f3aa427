// F32 on units that multiply only 11 bits: x = high + low, where high is x rounded to TF32.
//
//   a b = a_high b_high + a_low b_high + a_high b_low, less a_low b_low, which is under 2^-22 of it.
//
// With products = 3, each term is a TF32 product. With products = 2, the two small terms share one BF16
// product, by pairing (a_low, a_high) with (b_high, b_low) along K.

#include "nvidia/stages.h"

// Below 2^-110, a low part would lose bits as a subnormal.
#define LEAST_SPLIT_EXPONENT 17u

INLINE uint second_plane(float high, float low, bool is_lhs) {
    if (products == 3) return as_uint(low);
    uint pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(is_lhs ? high : low), "f"(is_lhs ? low : high));
    return pair;
}

// Keeps in `least` twice the bits of the smallest magnitude met, less one so that zero does not count.
INLINE void write_split(uint to, uint4 bits, bool is_lhs, uint *least) {
    const float4 high = as_float4((bits + 0x1000u) & 0xffffe000u), low = as_float4(bits) - high;
    write_chunk(to, as_uint4(high));
    write_chunk(to + BOTH_BYTES, (uint4)(second_plane(high.x, low.x, is_lhs), second_plane(high.y, low.y, is_lhs),
                                         second_plane(high.z, low.z, is_lhs), second_plane(high.w, low.w, is_lhs)));
    const uint4 order = bits * 2u - 1u;
    *least = min(min(*least, min(order.x, order.y)), min(order.z, order.w));
}

// Infinities, NaN and values that round up to infinity all leave a sum that is not finite.
INLINE bool splitting_failed(float sums[FRAGMENTS][SUMS], uint least) {
    float zero_if_finite = 0;
    EACH_SUM(i, j) zero_if_finite = fma(sums[i][j], 0.0f, zero_if_finite);
    uint anywhere = zero_if_finite != 0 || least < (LEAST_SPLIT_EXPONENT << 24) - 1;
    asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; bar.red.or.pred p, 0, p; selp.u32 %0, 1, 0, p;}"
                 : "+r"(anywhere)::"memory");
    return anywhere;
}

// What such a tile gets instead: ordinary float32 arithmetic on a stage that was not split.
INLINE void multiply_plainly(float sums[FRAGMENTS][SUMS], uint stage, Warp warp) {
    _Pragma("unroll 1") for (uint k_bytes = 0; k_bytes < stage_bytes; k_bytes += 16) {
        UNROLL for (int i = 0; i < FRAGMENTS; i++) {
            float4 a[2], b[2];
            UNROLL for (int r = 0; r < 2; r++)
                a[r] = as_float4(read_chunk(stage + place_of(false, FRAGMENT_ROW(i) + SUM_ROW(2 * r), k_bytes)));
            UNROLL for (int j = 0; j < SUMS; j++) {
                if (j % 4 < 2)
                    b[j % 2] = as_float4(read_chunk(stage + LHS_BYTES + place_of(false, warp.column + SUM_COLUMN(j), k_bytes)));
                const float4 x = a[j / 2 % 2], y = b[j % 2];
                sums[i][j] = fma(x.w, y.w, fma(x.z, y.z, fma(x.y, y.y, fma(x.x, y.x, sums[i][j]))));
            }
        }
    }
}

// multiply_tile for F32, on units that multiply only 11 bits: x = high + low, where high is x rounded to TF32.
//
//   a b = a_high b_high + a_low b_high + a_high b_low, less a_low b_low, which is under 2^-22 of it.
//
// With products = 3, each term is a TF32 product. With products = 2, the two small terms share one BF16
// product, by pairing (a_low, a_high) with (b_high, b_low) along K.

#include "nvidia/feed.h"
#include "nvidia/warps.h"

// Below 2^-110, a low part would lose bits as a subnormal.
#define LEAST_SPLIT_EXPONENT 17u

// `least` keeps twice the bits of the smallest magnitude met, less one so that zero does not count.
INLINE void split(const uint *values, bool is_a, uint *highs, uint *lows, uint *least) {
    UNROLL for (int i = 0; i < 4; i++) {
        highs[i] = (values[i] + 0x1000) & 0xffffe000;
        const float high = as_float(highs[i]), low = as_float(values[i]) - high;
        lows[i] = as_uint(low);
        if (products == 2)
            asm("cvt.rn.bf16x2.f32 %0, %1, %2;"
                : "=r"(lows[i]) : "f"(is_a ? high : low), "f"(is_a ? low : high));
        *least = min(*least, values[i] * 2 - 1);
    }
}

#define B_CHUNKS (PLANE_BYTES / 16)
#define B_CHUNK_AT(chunk)                                                      \
    (B_ALONG_K ? (uint2)((chunk) / (STAGE_K / 4), (chunk) % (STAGE_K / 4) * 4) \
               : (uint2)((chunk) % tile_n, (chunk) / tile_n * 4))

typedef uint AValues[FRAGMENTS][stage_bytes / 32][4];

// Splits a stage's B into two planes, and takes its A into registers.
INLINE void unload_stage(Feed *feed, uint stage, uint planes, AValues a_values, Warp warp, uint *least) {
    if (!PRODUCER) fill_stage(feed);
    uint values[TURNS(B_CHUNKS)][4], highs[4], lows[4];
    EACH_TURN(turn, chunk, B_CHUNKS) {
        const uint2 at = B_CHUNK_AT(chunk);
        if (B_ALONG_K)
            vstore4(read_chunk(stage + A_BYTES + place_of(true, at.x, at.y)), 0, values[turn]);
        else
            UNROLL for (int i = 0; i < 4; i++)
                values[turn][i] = read_word(stage + A_BYTES + place_of(false, at.x, at.y + i));
    }
    EACH_FRAGMENT(i, step) load_fragment(a_values[i][step], stage, A_ALONG_K, true, FRAGMENT_ROW(i), step, warp);
    EACH_TURN(turn, chunk, B_CHUNKS) {
        const uint2 at = B_CHUNK_AT(chunk);
        split(values[turn], false, highs, lows, least);
        write_chunk(planes + place_of(true, at.x, at.y), highs);
        write_chunk(planes + PLANE_BYTES + place_of(true, at.x, at.y), lows);
    }
}

// Infinities, NaN and values that round up to infinity all leave a sum that is not finite.
INLINE bool splitting_failed(float sums[FRAGMENTS][SUMS], uint least) {
    float zero_if_finite[4] = {0};
    EACH_SUM(i, j) zero_if_finite[j % 4] = fma(sums[i][j], 0.0f, zero_if_finite[j % 4]);
    uint anywhere = (zero_if_finite[0] + zero_if_finite[1]) + (zero_if_finite[2] + zero_if_finite[3]) != 0 ||
                    least < (LEAST_SPLIT_EXPONENT << 24) - 1;
    asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; bar.red.or.pred p, 1, %1, p; selp.u32 %0, 1, 0, p;}"
                 : "+r"(anywhere) : "n"(ITEMS) : "memory");
    return anywhere;
}

// What such a tile gets instead: ordinary float32 arithmetic.
INLINE void multiply_plainly(float sums[FRAGMENTS][SUMS], Feed *feed, Tile tile, Warp warp) {
    EACH_SUM(i, j) sums[i][j] = 0;
    for (start_feed(feed, tile); has_stage(feed);) {
        const uint stage = take_stage(feed, true);
        fill_stage(feed);
        _Pragma("unroll 1") for (uint k = 0; k < STAGE_K; k++) UNROLL for (int i = 0; i < FRAGMENTS; i++) {
            float a[2], b[2];
            UNROLL for (int j = 0; j < SUMS; j++) {
                if (j == 0 || j == 2)
                    a[j / 2] = as_float(read_word(stage + place_of(A_ALONG_K, FRAGMENT_ROW(i) + SUM_ROW(j), k)));
                if (j % 4 < 2)
                    b[j % 2] = as_float(read_word(stage + A_BYTES +
                                                  place_of(B_ALONG_K, warp.column + SUM_COLUMN(j), k)));
                sums[i][j] = fma(a[j / 2 % 2], b[j % 2], sums[i][j]);
            }
        }
    }
    wait_for_items();
}

// While the units multiply one pair of planes, the work-items fill the other from the next stage. Starting
// products holds a warp up until they are nearly done, so every other four warps take the two in reverse order.
INLINE void multiply_tile(float sums[FRAGMENTS][SUMS], Feed *feed, Tile tile, Warp warp, Scalars scalars) {
    const bool multiplies_last = PRODUCTS_ARE_ASYNCHRONOUS && ITEMS > 128 && warp.index / 4 % 2 == 1;
    const uint planes = feed->shared + RING_BYTES;
    float stage_sums[FRAGMENTS][SUMS];
    EACH_SUM(i, j) sums[i][j] = stage_sums[i][j] = 0;
    uint least = UINT_MAX;
    AValues a_values;
    Factors factors;
    factors.b = planes;
#define ADD_STAGE_SUMS EACH_SUM(i, j) sums[i][j] += stage_sums[i][j];
#define SPLIT_A            \
    EACH_FRAGMENT(i, step) \
        split(a_values[i][step], true, factors.parts[0][i][step], factors.parts[1][i][step], &least);

    unload_stage(feed, take_stage(feed, !PRODUCER), planes, a_values, warp, &least);
    _Pragma("unroll 1") for (bool has_next = true; has_next;) {
        if (!multiplies_last) SPLIT_A
        has_next = has_stage(feed);
        const uint stage = take_stage(feed, true), next_planes = 2 * (planes + PLANE_BYTES) - factors.b;
        if (has_next) release_stage(feed);
        if (multiplies_last) {
            ADD_STAGE_SUMS
            SPLIT_A
            if (has_next) unload_stage(feed, stage, next_planes, a_values, warp, &least);
        }
        start_products(stage_sums, &factors, warp);
        if (!multiplies_last && has_next) unload_stage(feed, stage, next_planes, a_values, warp, &least);
        finish_products(stage_sums, true);
        if (!multiplies_last) ADD_STAGE_SUMS
        factors.b = next_planes;
    }
    if (multiplies_last) ADD_STAGE_SUMS
    if (splitting_failed(sums, least)) multiply_plainly(sums, feed, tile, warp);
}

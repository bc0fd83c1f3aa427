// The m0 by n0 sums that one work-item holds, and the step that adds k0 words of each operand to them.

#include "matmul/operands.h"

typedef WIDE(SUM, vector) sums_t;

#if !QUANTIZED
#define MULTIPLY_ADD(width, a, b, sum) ((a) * (b) + (sum))
INLINE float multiply_add(float a, float b, float sum) { return MULTIPLY_ADD(1, a, b, sum); }
#else
#define BYTE(width, words, i) (AS(int, width)((words) << (24 - 8 * i)) >> 24)
#define BYTE_PRODUCT(width, a, b, i) (BYTE(width, a, i) * BYTE(width, b, i))
#define MULTIPLY_ADD(width, a, b, sum)                                     \
    ((sum) + BYTE_PRODUCT(width, a, b, 0) + BYTE_PRODUCT(width, a, b, 1) + \
     BYTE_PRODUCT(width, a, b, 2) + BYTE_PRODUCT(width, a, b, 3))
#if DOT_NVIDIA
#include "nvidia/dot.h"
#elif DOT_KHR
INLINE int multiply_add(uint a, uint b, int sum) { return sum + dot_4x8packed_ss_int(a, b); }
#elif DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
INLINE int multiply_add(uint a, uint b, int sum) { return sum + arm_dot(as_char4(a), as_char4(b)); }
#else
INLINE int multiply_add(uint a, uint b, int sum) { return MULTIPLY_ADD(1, a, b, sum); }
#endif
#endif

// A CPU is only fast on explicit vectors. They run along N if they can, and else along K, each lane
// keeping a sum of its own until the end. Elsewhere the arithmetic is scalar.
#define VECTORS_ALONG_N (EXPLICIT_VECTORS && n0 % vector == 0 && (k0 == 1 || !RHS_ALONG_K))
#define VECTORS_ALONG_K (EXPLICIT_VECTORS && k0 % vector == 0 && LHS_ALONG_K && RHS_ALONG_K)
#if EXPLICIT_VECTORS
#define VECTOR_HINT __attribute__((vec_type_hint(sums_t)))  // or Intel's compiler vectorizes them again
#else
#define VECTOR_HINT
#endif
#define LANES (VECTORS_ALONG_K ? vector : 1)

typedef struct {
    sum_t sums[m0][n0 * LANES] __attribute__((aligned(sizeof(sums_t))));
    sum_t lhs_sums[m0], rhs_sums[n0];  // of the bytes alone, where the other operand has a zero point
} Block;

#define EACH_SUM(i, j) UNROLL for (int i = 0; i < m0; i++) UNROLL for (int j = 0; j < n0; j++)

INLINE void clear_block(Block *block) {
    EACH_SUM(i, j) {
        UNROLL for (int lane = 0; lane < LANES; lane++) block->sums[i][j * LANES + lane] = 0;
        block->lhs_sums[i] = block->rhs_sums[j] = 0;
    }
}

#define LHS_WORD(i, k) lhs[BLOCK_INDEX(LHS_ALONG_K, i, k, m0, k0)]
#define RHS_WORD(j, k) rhs[BLOCK_INDEX(RHS_ALONG_K, j, k, n0, k0)]

INLINE void multiply_block(Block *block, const word_t *lhs, const word_t *rhs) {
    const bool along_n = VECTORS_ALONG_N, along_k = VECTORS_ALONG_K;
    UNROLL for (int k = 0; k < k0; k += LANES) {
        EACH_SUM(i, j) {
            sum_t *sum = &block->sums[i][j * LANES];
            if (!along_n && !along_k) {
                *sum = multiply_add(LHS_WORD(i, k), RHS_WORD(j, k), *sum);
            } else if (along_k || j % vector == 0) {
                const words_t a = along_k ? *(const words_t *)&LHS_WORD(i, k) : (words_t)LHS_WORD(i, k);
                const words_t b = *(const words_t *)&RHS_WORD(j, k);
                *(sums_t *)sum = MULTIPLY_ADD(vector, a, b, *(sums_t *)sum);
            }
        }
    }
#if QUANTIZED
    UNROLL for (int k = 0; k < k0; k++) {
        UNROLL for (int i = 0; i < m0 * HAS_RHS_ZERO; i++)
            block->lhs_sums[i] = multiply_add(LHS_WORD(i, k), 0x01010101, block->lhs_sums[i]);
        UNROLL for (int j = 0; j < n0 * HAS_LHS_ZERO; j++)
            block->rhs_sums[j] = multiply_add(RHS_WORD(j, k), 0x01010101, block->rhs_sums[j]);
    }
#endif
}

// (l - zl)(r - zr) is lr - zr l - zl r + zl zr. The last term is the same for all, so the epilogue adds it.
INLINE sum_t sum_of(const Block *block, int i, int j, Scalars scalars) {
    sum_t sum = block->sums[i][j * LANES];
    UNROLL for (int lane = 1; lane < LANES; lane++) sum += block->sums[i][j * LANES + lane];
#if QUANTIZED
    sum -= scalars.rhs_zero * block->lhs_sums[i] + scalars.lhs_zero * block->rhs_sums[j];
#endif
    return sum;
}

INLINE void multiply_step(Block *block, Operand lhs, Operand rhs, texture_t texture, index_t row, index_t column,
                          index_t k, bool check_k) {
    WORD_ARRAY(lhs_words, m0 * k0);
    WORD_ARRAY(rhs_words, n0 * k0);
    LOAD_BLOCK(lhs, LHS_ALONG_K, row, k, m0, k0, check_k, lhs_words)
    LOAD_BLOCK(rhs, RHS_ALONG_K, column, k, n0, k0, check_k, rhs_words)
    multiply_block(block, lhs_words, rhs_words);
}

#ifndef steps
#define steps 1
#endif
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)

// Sums k0 words in every `stride`, from word k to the tile's end, straight from global memory.
INLINE void multiply_operands(Block *block, Operand lhs, Operand rhs, texture_t texture, index_t row,
                              index_t column, index_t k, int stride) {
    clear_block(block);
    const index_t last_whole = lhs.k_end / WORD_ELEMENTS - k0;
    UNROLL_BY(steps) for (; k <= last_whole; k += stride)
        multiply_step(block, lhs, rhs, texture, row, column, k, false);
    const bool can_be_ragged = k0 * WORD_ELEMENTS > 1;
    if (can_be_ragged && k * WORD_ELEMENTS < lhs.k_end)
        multiply_step(block, lhs, rhs, texture, row, column, k, true);
}

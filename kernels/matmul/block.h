// The m0 by n0 sums that one work-item holds, and the step that adds k0 words of each operand to them.

#include "matmul/operands.h"

#if !QUANTIZED
INLINE float multiply_add(float a, float b, float sum) { return a * b + sum; }
#elif DOT_NVIDIA
#include "nvidia/dot.h"
#elif DOT_KHR
INLINE int multiply_add(uint a, uint b, int sum) { return sum + dot_4x8packed_ss_int(a, b); }
#elif DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
INLINE int multiply_add(uint a, uint b, int sum) { return sum + arm_dot(as_char4(a), as_char4(b)); }
#else
#define BYTE(word, i) (as_int((word) << (24 - 8 * i)) >> 24)
#define BYTE_PRODUCT(a, b, i) (BYTE(a, i) * BYTE(b, i))
INLINE int multiply_add(uint a, uint b, int sum) {
    return sum + BYTE_PRODUCT(a, b, 0) + BYTE_PRODUCT(a, b, 1) + BYTE_PRODUCT(a, b, 2) + BYTE_PRODUCT(a, b, 3);
}
#endif

typedef struct {
    sum_t sums[m0][n0];
    sum_t lhs_sums[m0], rhs_sums[n0];  // of the bytes alone, where the other operand has a zero point
} Block;

#define EACH_SUM(i, j) UNROLL for (int i = 0; i < m0; i++) UNROLL for (int j = 0; j < n0; j++)

INLINE void clear_block(Block *block) {
    EACH_SUM(i, j) block->sums[i][j] = block->lhs_sums[i] = block->rhs_sums[j] = 0;
}

#define LHS_WORD(i, k) lhs[BLOCK_INDEX(LHS_ALONG_K, i, k, m0, k0)]
#define RHS_WORD(j, k) rhs[BLOCK_INDEX(RHS_ALONG_K, j, k, n0, k0)]

INLINE void multiply_block(Block *block, const word_t *lhs, const word_t *rhs) {
    UNROLL for (int k = 0; k < k0; k++)
        EACH_SUM(i, j) block->sums[i][j] = multiply_add(LHS_WORD(i, k), RHS_WORD(j, k), block->sums[i][j]);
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
    sum_t sum = block->sums[i][j];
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

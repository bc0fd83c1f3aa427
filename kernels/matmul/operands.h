// Reading either operand, in any layout, from a buffer or an image.
//
// An operand is seen as x by k, where x is M for the LHS and N for the RHS. An x past the edge reads some
// other x instead, which costs no test in a loop, and the epilogue discards the sums that it gives.
// A k past the edge must read zero; that takes a test, which callers ask for only on K's last step.

#include "matmul/arguments.h"

#ifndef rhs_image
#define rhs_image 0
#endif
#if rhs_image
#define texture_t __read_only image2d_t
#else
#define texture_t __global const void *
#endif

#define MATMUL_PARAMETERS                                                                              \
    OUTPUT_PARAMETERS, TENSOR(const element_t *restrict, lhs), TENSOR(const element_t *restrict, rhs), \
        texture_t texture, Grid grid

typedef WIDE(WORD, vector) words_t;
#define WORD_ARRAY(name, count) word_t name[count] __attribute__((aligned(sizeof(words_t))))

#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)

typedef struct {
    __global const element_t *data;
    index_t x_stride, k_stride, x_count, k_end;
    int first_line;  // of this matrix in the image
    // These are constants, and fold away.
    bool along_k;    // neighbours in memory are neighbours along K
    bool in_image, is_unsigned;
    int access;
} Operand;

INLINE Operand open_operand(__global const element_t *data, index_t x_stride, index_t k_stride, index_t x_count,
                            Tile tile, bool along_k, int access, bool is_unsigned) {
    Operand operand = {data, x_stride, k_stride, x_count, tile.k_end, 0, along_k, false, is_unsigned, access};
    if (access != STRIDED && along_k) operand.k_stride = 1;
    if (access != STRIDED && !along_k) operand.x_stride = 1;
    return operand;
}

INLINE Operand in_image(Operand operand, index_t first_line) {
    operand.in_image = rhs_image;
    operand.first_line = first_line;
    return operand;
}

#define OPEN_LHS(tile)                                                                                     \
    open_operand(MATRIX(lhs, tile.batch), lhs_strides.row, lhs_strides.column, sizes.m, tile, LHS_ALONG_K, \
                 LHS_ACCESS, TYPE_ID(LHS_TYPE) == ID_U8)
// The RHS's batch strides count lines when it is an image.
#define OPEN_RHS(tile)                                                                                 \
    in_image(open_operand(MATRIX(rhs, tile.batch), rhs_strides.column, rhs_strides.row, sizes.n, tile, \
                          RHS_ALONG_K, RHS_ACCESS, TYPE_ID(RHS_TYPE) == ID_U8),                        \
             batch_offset(sizes, rhs_strides, tile.batch))

// The panel of a packed RHS (prepare.cl) that starts at a column, as a matrix of its own.
INLINE Operand packed_panel(Operand rhs, Sizes sizes, index_t column, int width) {
    rhs.data += column * sizes.k;
    rhs.x_count = rhs.k_stride = width;
    return rhs;
}

// Here k is in elements.
INLINE __global const element_t *address_of(Operand operand, index_t x, index_t k) {
    return operand.data + (x * operand.x_stride + k * operand.k_stride);
}

// The bits of the four elements that start at x, k.
INLINE uint4 read_pixel(Operand operand, texture_t texture, index_t x, index_t k) {
#if rhs_image
    const sampler_t sampler = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
    const int line = operand.along_k ? x : k, pixel = (count_t)(operand.along_k ? k : x) / 4;
    return read_imageui(texture, sampler, (int2)(pixel, operand.first_line + line));
#else
    return 0;
#endif
}

// Each of these defines, with k in words:
//   load_word   one word
//   fetch       `vector` words that are neighbours in memory, as raw_t
//   decode      raw_t as words. It is a step of its own so that a prefetch need not wait for its data.
#if QUANTIZED
#include "matmul/load_bytes.h"
#else
#include "matmul/load_floats.h"
#endif

// Where word x, k of a block of xs by ks lies: blocks keep the order of memory.
#define BLOCK_INDEX(along_k, x, k, xs, ks) ((along_k) ? (x) * (ks) + (k) : (k) * (xs) + (x))

#define LOAD_BLOCK(operand, along_k, x, k, xs, ks, check_k, block)                                     \
    UNROLL for (int at = 0; at < (xs) * (ks); at += ((along_k) ? (ks) : (xs)) % vector ? 1 : vector) { \
        const index_t at_x = (x) + ((along_k) ? at / (ks) : at % (xs));                                \
        const index_t at_k = (k) + ((along_k) ? at % (ks) : at / (xs));                                \
        if (((along_k) ? (ks) : (xs)) % vector)                                                        \
            block[at] = load_word(operand, at_x, at_k, check_k);                                       \
        else                                                                                           \
            *(words_t *)(block + at) = decode(operand, fetch(operand, texture, at_x, at_k, check_k));  \
    }

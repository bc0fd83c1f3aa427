// The arguments that every matmul kernel takes, and how a work-group finds its tile among them.
// tuner/operators/matmul/arguments.py packs these structs. All counts and strides are in elements.

#include "elements.h"

#define QUANTIZED (!IS_FLOAT(LHS_TYPE))

typedef INDEX index_t;  // int, or long where a tensor spans 2^31 elements
typedef unsigned INDEX count_t;

// A word is what one multiply-add takes from each operand: a float, or four bytes along K.
// Kernels count along K in words, and so serve every element type.
#if QUANTIZED
#define WORD_ELEMENTS 4
#define WORD uint
#define SUM int
typedef uchar element_t;
#else
#define WORD_ELEMENTS 1
#define WORD float
#define SUM float
typedef STORED(LHS_TYPE) element_t;
#endif
typedef WORD word_t;
typedef SUM sum_t;

// How a tensor's innermost axis may be read or written. Each class is a build of its own.
#define STRIDED 0    // one element at a time, at any stride
#define SCALARS 1    // one at a time, side by side
#define UNALIGNED 2  // by vloadn, but one at a time at the edge
#define ALIGNED 3    // as aligned vectors, none of which crosses the edge

typedef struct {
    index_t m, n, k, batches;
    index_t splits, split_k_elements;  // K is cut into parts of this length, each with its own work-groups
    index_t partials_pitch;
    index_t batch_shape[4];
} Sizes;

typedef struct {
    index_t row, column, batch[4];
} Strides;

typedef struct {
    float alpha, beta;  // with quantized operands, alpha is the scale unless there is one for each column
    float activation_a, activation_b;
    int lhs_zero, rhs_zero;  // as signed bytes
    int out_zero, out_low, out_high;
    int bias_room;  // the largest bias that keeps every total under 2^29; negative if none does
} Scalars;

#define TENSOR(pointer, name) __global pointer name##_data, long name##_offset, Strides name##_strides
#define MATRIX(name, index) (name##_data + name##_offset + batch_offset(sizes, name##_strides, index))

#define OUTPUT_PARAMETERS                                                                               \
    Sizes sizes, Scalars scalars, TENSOR(STORED(OUT_TYPE) *, out), TENSOR(const STORED(OUT_TYPE) *, c), \
        TENSOR(const STORED(BIAS_TYPE) *restrict, bias), __global const float *restrict scales,         \
        __global sum_t *restrict partials

INLINE long batch_offset(Sizes sizes, Strides strides, count_t batch) {
    long offset = 0;
    UNROLL for (int axis = 3; axis > 4 - BATCH_AXES; axis--) {
        offset += (long)(batch % sizes.batch_shape[axis]) * strides.batch[axis];
        batch /= sizes.batch_shape[axis];
    }
    return offset + (long)batch * strides.batch[4 - BATCH_AXES];
}

typedef struct {
    index_t row, column, batch, split;
    index_t k_first;  // in words
    index_t k_end;    // in elements
} Tile;

typedef struct {
    count_t value, multiplier, shift;
} Divisor;

// A division costs a short kernel as much as a trip to memory, so the host sends a reciprocal.
INLINE count_t divide(count_t count, Divisor by) { return mul_hi(2 * count, by.multiplier) >> by.shift; }

// How many work-groups make up a line of tiles, one part of a matrix's K, and a matrix. Lines run along the
// shorter side, so that neighbours share their part of the larger operand in the cache.
typedef struct {
    Divisor line, part, matrix;
} Grid;

// Launches are one-dimensional, so no size runs into a grid's limits.
INLINE Tile tile_of_group(Sizes sizes, Grid grid, count_t group, int rows, int columns) {
    const count_t line = divide(group, grid.line), part = divide(group, grid.part);
    const count_t along = group - line * grid.line.value,
                  across = divide(group - part * grid.part.value, grid.line);

    Tile tile;
    tile.row = (sizes.m < sizes.n ? along : across) * rows;
    tile.column = (sizes.m < sizes.n ? across : along) * columns;
    tile.batch = divide(group, grid.matrix);
    tile.split = part - tile.batch * sizes.splits;
    const index_t k_start = tile.split * sizes.split_k_elements;
    tile.k_first = k_start / WORD_ELEMENTS;
    tile.k_end = min(sizes.k, k_start + sizes.split_k_elements);
    return tile;
}

INLINE Tile find_tile(Sizes sizes, Grid grid, int group_items, int rows, int columns) {
    return tile_of_group(sizes, grid, get_global_id(0) / group_items, rows, columns);
}

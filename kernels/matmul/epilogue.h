// From sums to results, for every family: scale, add c and the bias, activate or requantize, and store.
// It works on EMIT neighbouring columns at once.

#include "matmul/arguments.h"
#define ACTIVATION_WIDTH EMIT
#define ACTIVATION_IS_SHORT (TYPE_ID(OUT_TYPE) != ID_F32)
#include "activation.h"

// Quantized totals are 64-bit: each part of a split K fits in 32, but the whole and its bias may not.
#if QUANTIZED
#define TOTAL long
#else
#define TOTAL float
#endif
typedef WIDE(TOTAL, EMIT) totals_t;
typedef WIDE(SUM, EMIT) emitted_t;
typedef WIDE(float, EMIT) floats_t;
typedef WIDE(int, EMIT) ints_t;
typedef WIDE(STORED(OUT_TYPE), EMIT) results_t;

typedef struct {
    __global STORED(OUT_TYPE) *out;
    __global const STORED(OUT_TYPE) *c;
    __global const STORED(BIAS_TYPE) *bias;
    __global const float *scales;
    __global sum_t *partials;
    Strides out_strides, c_strides, bias_strides;
    Sizes sizes;
    Scalars scalars;
} Output;

#define OPEN_OUTPUT(batch, split)                                                                        \
    {MATRIX(out, batch), MATRIX(c, batch), bias_data + bias_offset, scales,                              \
     partials + ((long)(split) * sizes.batches + (batch)) * sizes.m * sizes.partials_pitch, out_strides, \
     c_strides, bias_strides, sizes, scalars}

// Declares `name` as EMIT columns of a row. Those past the edge repeat the last.
#define READ_COLUMNS(type, name, row_start, stride)                                           \
    type name##_lanes[EMIT];                                                                  \
    UNROLL for (int lane = 0; lane < EMIT; lane++)                                            \
        name##_lanes[lane] = (row_start)[min(column + lane, output->sizes.n - 1) * (stride)]; \
    const WIDE(type, EMIT) name = VLOAD(EMIT, name##_lanes)

// All that is the same down a run of EMIT columns.
typedef struct {
    index_t first;
    floats_t scale, bias;
    totals_t offset;  // of quantized sums: the zero points' constant term, and an integer bias
    bool is_narrow;   // 32 bits are enough for every total and its requantization, as they nearly always are
} Columns;

// A scale is mantissa * 2^-24 * 2^-shift.
INLINE ints_t mantissa_of(floats_t scale) { return (AS(int, EMIT)(scale) & 0x7fffff) | 0x800000; }
INLINE ints_t shift_of(floats_t scale) { return 126 - (AS(int, EMIT)(scale) >> 23); }

INLINE Columns open_columns(const Output *output, index_t column) {
    Columns columns = {column, output->scalars.alpha, 0, 0, false};
#if HAS_SCALES
    READ_COLUMNS(float, scale, output->scales, 1);
    columns.scale = scale;
#endif
#if HAS_BIAS
    READ_COLUMNS(STORED(BIAS_TYPE), bias, output->bias, output->bias_strides.column);
#if IS_FLOAT(BIAS_TYPE)
    columns.bias = TO_FLOAT(BIAS_TYPE, EMIT)(bias);
#else
    columns.offset = CONVERT(long, EMIT)(bias);
#endif
#endif
#if QUANTIZED
    const long room = output->scalars.bias_room;
    // Each of these terms is negative where 32 bits may not do.
    ints_t excess = CONVERT(int, EMIT)(((room - columns.offset) | (room + columns.offset)) >> 32);
    if (!IS_FLOAT(OUT_TYPE)) excess |= (shift_of(columns.scale) - 1) | (21 - shift_of(columns.scale));
    columns.is_narrow = !any(excess);
    columns.offset += (long)output->sizes.k * output->scalars.lhs_zero * output->scalars.rhs_zero;
#endif
    return columns;
}

#if !IS_FLOAT(OUT_TYPE)
// Oclgrind misreads clamp()'s limits unless they are vectors too.
INLINE totals_t limited(totals_t x, long low, long high) { return clamp(x, (totals_t)low, (totals_t)high); }

// total * scale + zero in Arm Compute Library's fixed point, with its two roundings, as unbounded integers
// give it. Results past 2^30 are cut short, since they saturate anyway.
INLINE ints_t requantize(totals_t total, floats_t scale, int zero, bool is_narrow) {
    const ints_t shift = shift_of(scale), mantissa = mantissa_of(scale);
    if (is_narrow) {
        // In halves, one shift does both roundings: a half more for the first, and for the second
        // half a step, less one below zero.
        const ints_t narrow = 4 * CONVERT(int, EMIT)(total), step = (ints_t)1 << shift;
        return (mul_hi(narrow, mantissa << 7) + (1 + (2 * zero + 1) * step) + 2 * (narrow >> 31)) >> (shift + 1);
    }

    const totals_t factor = CONVERT(long, EMIT)(mantissa), most = 1 << 30;
    // Past these limits every total saturates, or rounds to zero.
    const totals_t by = CONVERT(long, EMIT)(shift), left = limited(-by, 0, 12), right = limited(by, 0, 62);
    total = by < 0 ? limited(total, -4096, 4096) << left : total;
    // In two parts, since the whole product can pass 64 bits.
    const totals_t scaled = (total >> 24) * factor + (((total & 0xffffff) * factor + 0x800000) >> 24);
    const totals_t magnitude = min((max(scaled, -scaled) + ((totals_t)1 << right >> 1)) >> right, most);
    return CONVERT(int, EMIT)(scaled < 0 ? -magnitude : magnitude) + zero;
}
#endif

INLINE results_t results_of(const Output *output, index_t row, Columns columns, totals_t total) {
    const Scalars scalars = output->scalars;
    if (QUANTIZED) total += columns.offset;
#if IS_FLOAT(OUT_TYPE)
    const floats_t sum = QUANTIZED && columns.is_narrow ? CONVERT(float, EMIT)(CONVERT(int, EMIT)(total))
                                                        : CONVERT(float, EMIT)(total);
    floats_t value = columns.scale * sum;
#if HAS_C
    const index_t column = columns.first;
    READ_COLUMNS(STORED(OUT_TYPE), c, output->c + row * output->c_strides.row, output->c_strides.column);
    value += scalars.beta * TO_FLOAT(OUT_TYPE, EMIT)(c);
#endif
    if (HAS_BIAS && IS_FLOAT(BIAS_TYPE)) value += columns.bias;
    return FROM_FLOAT(OUT_TYPE, EMIT)(activate(value, scalars.activation_a, scalars.activation_b));
#else
    const ints_t value = requantize(total, columns.scale, scalars.out_zero, columns.is_narrow);
    return CONVERT(STORED(OUT_TYPE), EMIT)(min(max(value, (ints_t)scalars.out_low), (ints_t)scalars.out_high));
#endif
}

INLINE void store_results(const Output *output, index_t row, Columns columns, totals_t total) {
    const results_t results = results_of(output, row, columns, total);
    const index_t column = columns.first;
    const index_t stride = OUT_ACCESS == STRIDED ? output->out_strides.column : 1;
    __global STORED(OUT_TYPE) *to = output->out + (row * output->out_strides.row + column * stride);
    if (OUT_ACCESS == ALIGNED) {
        *(__global results_t *)to = results;
    } else if (OUT_ACCESS == UNALIGNED && column + EMIT <= output->sizes.n) {
        VSTORE(EMIT, results, to);
    } else {
        STORED(OUT_TYPE) lanes[EMIT];
        VSTORE(EMIT, results, lanes);
        UNROLL for (int lane = 0; lane < EMIT; lane++)
            if (lane == 0 || column + lane < output->sizes.n) to[lane * stride] = lanes[lane];
    }
}

// With a split K, sums wait in `partials` for add_splits.cl.
INLINE void store_partials(const Output *output, index_t row, index_t column, emitted_t sums) {
    *(__global emitted_t *)(output->partials + (row * output->sizes.partials_pitch + column)) = sums;
}

INLINE void emit(const Output *output, index_t row, index_t column, emitted_t sums) {
    if (row >= output->sizes.m || column >= output->sizes.n) return;
    if (output->sizes.splits > 1) store_partials(output, row, column, sums);
    else store_results(output, row, open_columns(output, column), CONVERT(TOTAL, EMIT)(sums));
}

// Emits a work-item's m0 by n0 block. ROW(i) and COLUMN(j) say where its sums lie in the result.
#define EMIT_BLOCK(output, block, ROW, COLUMN)                                                            \
    UNROLL for (int i = 0; i < m0; i++) UNROLL for (int j = 0; j < n0; j += EMIT) {                       \
        sum_t sums[EMIT];                                                                                 \
        UNROLL for (int lane = 0; lane < EMIT; lane++) sums[lane] = sum_of(&block, i, j + lane, scalars); \
        emit(&output, ROW(i), COLUMN(j), VLOAD(EMIT, sums));                                              \
    }

// The odd pitch keeps work-items that write different slices out of each other's banks.
#define SLICE_PITCH(rows, columns) ((rows) * (columns) | 1)

#if EMIT == 1
// Adds up the `slices` copies of a tile that a work-group left in local memory, in order, and emits it.
INLINE void emit_slices(const Output *output, Tile tile, __local const sum_t *sums, int slices, int rows,
                        int columns, int group_items) {
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = get_local_id(0); at < rows * columns; at += group_items) {
        sum_t sum = sums[at];
        for (int slice = 1; slice < slices; slice++) sum += sums[slice * SLICE_PITCH(rows, columns) + at];
        emit(output, tile.row + at / columns, tile.column + at % columns, sum);
    }
}
#endif

// out = OPERATION(lhs, rhs), element by element. walk.h describes the work's layout and the parameters.
//
//   OPERATION                            one of the expressions below
//   OUT_ACCESS, LHS_ACCESS, RHS_ACCESS   how each tensor lies, from walk.h

#pragma OPENCL FP_CONTRACT OFF

#include "streaming/values.h"

#define operation_add(x, y) x + y
#define operation_subtract(x, y) x - y
#define operation_multiply(x, y) x * y
#define operation_squared_difference(x, y) (x - y) * (x - y)
#define operation_maximum(x, y) x > y || is_nan(x) ? x : y
#define operation_minimum(x, y) x < y || is_nan(x) ? x : y
#define operation_divide(x, y) divided(x, y)
#define operation_power(x, y) (LANES == 1 ? pow(x, y) : short_pow(x, y))
#define operation_matrix_add(x, y) x + number * y

#if IS_FLOAT(TYPE)

#define is_nan(x) (x != x)
#define divided(x, y) x / y

#if !USE_PTX
#define short_log2 log2
#endif

// pow() for a result with 11 significant bits at most, in half the instructions.
INLINE values_t short_pow(values_t x, values_t y) {
    const values_t usual = exp2(y * short_log2(fabs(x)));
    const values_t size = y == 0.0f || x == 1.0f || (x == -1.0f && isinf(y)) ? (values_t)1.0f : usual;
    const values_t parity = fabs(y - 2.0f * rint(0.5f * y));  // 0 if even, 1 if odd, NaN if infinite
    const values_t negative_base = parity > 0.0f && x < 0.0f && x > -INFINITY ? (values_t)NAN : size;
    return parity == 1.0f ? copysign(size, x) : negative_base;
}

#else

#define is_nan(x) 0
// Dividing by 0, or the lowest integer by -1, traps on some devices.
#define divided(x, y) \
    y == 0 ? (values_t)0 : y == -1 ? as_values(-as_words(x)) : x / (y == 0 || y == -1 ? (values_t)1 : y)

#endif

INLINE words_t combine(
    words_t lhs, words_t rhs, VALUE number, const decoding_t lhs_decoding, const decoding_t rhs_decoding,
    const encoding_t encoding
) {
    words_t result = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        const values_t x = LHS_ACCESS == CONSTANT ? (values_t)number : decode(lhs, lane, lhs_decoding);
        const values_t y = RHS_ACCESS == CONSTANT ? (values_t)number : decode(rhs, lane, rhs_decoding);
        result |= (encode(OPERATION(x, y), encoding) & LANE_MASK) << lane * LANE_BITS;
    }
    return result;
}

// `number` is the value of a CONSTANT operand, or matrix addition's beta.
WALK_KERNEL void elementwise(
    const shape_t shape,
    __global ELEMENT *out, long out_offset, const strides_t out_strides,
    __global const ELEMENT *lhs, long lhs_offset, const strides_t lhs_strides,
    __global const ELEMENT *rhs, long rhs_offset, const strides_t rhs_strides,
    VALUE number, const decoding_t lhs_decoding, const decoding_t rhs_decoding, const encoding_t encoding
) {
    out += out_offset;
    lhs += lhs_offset;
    rhs += rhs_offset;

    // `out` may be an input, so the compiler would not move a load above a store itself.
    words_t x[vectors_per_item], y[vectors_per_item];
    FOR_EACH_VECTOR(shape, turn, index) x[turn] = load_vector(lhs, shape, lhs_strides, LHS_ACCESS, index);
    FOR_EACH_VECTOR(shape, turn, index) y[turn] = load_vector(rhs, shape, rhs_strides, RHS_ACCESS, index);
    FOR_EACH_VECTOR(shape, turn, index) {
        const words_t result = combine(x[turn], y[turn], number, lhs_decoding, rhs_decoding, encoding);
        store_vector(result, out, shape, out_strides, OUT_ACCESS, index);
    }

    if (has_tail_element(shape)) {
        const INDEX index = tail_element(shape);
        const words_t last_x = load_element(lhs, shape, lhs_strides, LHS_ACCESS, index);
        const words_t last_y = load_element(rhs, shape, rhs_strides, RHS_ACCESS, index);
        uint result[vector_words];
        VSTORE(vector_words, combine(last_x, last_y, number, lhs_decoding, rhs_decoding, encoding), result);
        out[position(shape, out_strides, OUT_ACCESS, index)] = result[0];
    }
}

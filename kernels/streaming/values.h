// decode() gives the values in one lane of a vector's words, and encode() gives the bits that store values.
//
//   TYPE           the elements' type, from elements.h
//   QUANTIZED      whether its integers stand for real numbers
//   USE_PTX        whether NVIDIA's own instructions are there
//   SATURATE_ONLY  whether one of them may store a quantized byte: no activation, and nothing can overflow

#include "elements.h"
#include "streaming/walk.h"
#define ACTIVATION_WIDTH vector_words
#include "activation.h"

#define IS_SIGNED (TYPE_ID(TYPE) == ID_S8 || TYPE_ID(TYPE) == ID_S16 || TYPE_ID(TYPE) == ID_S32)

#if QUANTIZED || IS_FLOAT(TYPE)
#define VALUE float
#elif IS_SIGNED
#define VALUE int
#else
#define VALUE uint
#endif
typedef WIDE(VALUE, vector_words) values_t;
#define as_values AS(VALUE, vector_words)
#define as_words AS(uint, vector_words)

typedef struct {
    float scale, zero_point;
} decoding_t;

typedef struct {
    float a, b;                                  // the activation's constants
    float prescale, lowest, highest;             // a quantized result times `prescale` is kept within these
    float divisor, reciprocal, zero_point;       // `divisor` is its scale times `prescale`
} encoding_t;

#if USE_PTX
#include "nvidia/lanes.h"
#endif

#if QUANTIZED

// Conversion and division instructions are too slow for memory's pace. These sums give the same bits.
#define SIGN_BIT (IS_SIGNED ? 1u << (LANE_BITS - 1) : 0u)

INLINE values_t decode(words_t words, int lane, const decoding_t decoding) {
    // A lane becomes the low bits of a float whose exponent makes them count whole units.
    const int shift = lane * LANE_BITS % 16;
    const uint zero = as_uint(0x1p23f / (1 << shift)) | SIGN_BIT << shift;
    const values_t raised = as_values((words >> (lane * LANE_BITS - shift) & LANE_MASK << shift) ^ zero);
    return (raised - (as_float(zero) + decoding.zero_point)) * decoding.scale;
}

// One correction rounds the quotient correctly (Brisebarre, Muller and Raina, 2004).
INLINE values_t steps_of(values_t x, const encoding_t encoding) {
    const values_t guess = x * encoding.reciprocal;
    const values_t excess = fma(guess, (values_t)-encoding.divisor, x);
    return fma(excess, (values_t)encoding.reciprocal, guess) + encoding.zero_point;
}

INLINE words_t encode(values_t real, const encoding_t encoding) {
#if SATURATE_ONLY
    return saturated(as_words(steps_of(real, encoding)));
#else
    const values_t lowest = encoding.lowest, highest = encoding.highest;
    const values_t clamped = fmin(fmax(real * encoding.prescale, lowest), highest);
    return as_words(steps_of(clamped, encoding) + 0x1.8p23f);  // this sum rounds to a whole number
#endif
}

#elif !IS_FLOAT(TYPE)

INLINE values_t decode(words_t words, int lane, const decoding_t decoding) {
    return as_values(words << (LANES - 1 - lane) * LANE_BITS) >> (32 - LANE_BITS);
}

INLINE words_t encode(values_t values, const encoding_t encoding) { return as_words(values); }

#else

#if TYPE_ID(TYPE) == ID_F32
#define floats_of as_values
#define bits_of as_words
#elif USE_PTX
#define floats_of(bits) as_values(widened(bits))
#define bits_of(floats) narrowed(as_words(floats))
#else
#define floats_of(bits) TO_FLOAT(TYPE, vector_words)(CONVERT(ushort, vector_words)(bits))
#define bits_of(floats) CONVERT(uint, vector_words)(FROM_FLOAT(TYPE, vector_words)(floats))
#endif

INLINE values_t decode(words_t words, int lane, const decoding_t decoding) {
    return floats_of(words >> lane * LANE_BITS);
}

INLINE words_t encode(values_t values, const encoding_t encoding) {
    return bits_of(activate(values, encoding.a, encoding.b));
}

#endif

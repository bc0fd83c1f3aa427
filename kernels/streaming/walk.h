// Walks a result in flat order, a vector at a time, and finds the same elements in every other tensor.
//
//   result   |....vector....|....vector....|....vector....|tail|     whole vectors ignore the ends of rows;
//   rows     |--------row--------|--------row--------|---row---|     the tail goes one element to a work-item
//
// A vector is 32-bit words, which each hold LANES elements, so narrow types move as fast as wide ones.
//
//   vector_words      words in a vector
//   vectors_per_item  vectors that a work-item loads before it stores the first
//   ELEMENT           the unsigned type as wide as one element
//   RANK              axes of the walk, after merging
//   INDEX, DISTANCE   uint and int, or ulong and long where 31 bits are too few
//   ANY_ALIGNMENT     whether a vector may start at any address, as on a CPU

#include "vectors.h"

#define LANES (4 / (int)sizeof(ELEMENT))
#define LANE_BITS (32 / LANES)
#define LANE_MASK (0xffffffffu >> (32 - LANE_BITS))
#define WIDTH (LANES * vector_words)
#define MAX_RANK 6

// How a tensor's elements lie within a vector of the result. Python picks the first that applies.
#define CONSTANT 0      // it is a kernel argument
#define FLAT 1          // as in a dense result
#define RUN 2           // side by side
#define REPEAT 3        // they are one element
#define SPLIT_RUN 4     // side by side, but misaligned, or in two runs where a row ends
#define SPLIT_REPEAT 5  // one element, or two where a row ends
#define SCATTERED 6     // anywhere

typedef WIDE(uint, vector_words) words_t;

#if ANY_ALIGNMENT
typedef struct __attribute__((packed)) { words_t words; } vector_t;
// The hint stops CPU compilers from vectorizing again, across work-items.
#define WALK_KERNEL __kernel __attribute__((vec_type_hint(uint4)))
#define UNROLL_WORDS _Pragma("nounroll")
#else
typedef struct { words_t words; } vector_t;
#define WALK_KERNEL __kernel
#define UNROLL_WORDS UNROLL
#endif

// Entry k divides a flat index by the size of the last k + 1 axes together.
typedef struct {
    INDEX count, columns, multiplier[MAX_RANK - 1], shift[MAX_RANK - 1];
} shape_t;

// `jump[k]` is added to the position each time that quotient k grows. Negative ones wrap around.
typedef struct {
    INDEX step, jump[MAX_RANK - 1];
} strides_t;

INLINE INDEX quotient(const shape_t shape, int k, INDEX index) {
    return mul_hi(index, shape.multiplier[k]) >> shape.shift[k];
}

INLINE DISTANCE position(const shape_t shape, const strides_t strides, int access, INDEX index) {
    if (access == FLAT) return index;
    INDEX sum = access == SCATTERED ? index * strides.step : access == RUN || access == SPLIT_RUN ? index : 0;
    UNROLL for (int k = 0; k < RANK - 1; k++) sum += quotient(shape, k, index) * strides.jump[k];
    return sum;
}

INLINE INDEX left_in_row(const shape_t shape, INDEX index) {
    return (RANK > 1 ? quotient(shape, 0, index) + 1 : 1) * shape.columns - index;
}

// A work-group's items take neighbouring vectors, then the next as many.
INLINE INDEX vector_of_item(int turn) {
    const INDEX place = get_local_id(0);
    return ((INDEX)get_global_id(0) - place) * vectors_per_item + turn * (INDEX)get_local_size(0) + place;
}

#define FOR_EACH_VECTOR(shape, turn, index)                        \
    UNROLL for (int turn = 0; turn < vectors_per_item; turn++)     \
        for (INDEX index = vector_of_item(turn) * WIDTH, once = 1; \
             once && index < shape.count / WIDTH * WIDTH; once = 0)

INLINE bool has_tail_element(const shape_t shape) { return get_global_id(0) < shape.count % WIDTH; }
INLINE INDEX tail_element(const shape_t shape) { return shape.count - 1 - get_global_id(0); }

// Sets `vector` from an expression for its element `e`.
#define GATHER(vector, e, element)                                     \
    {                                                                  \
        uint gathered[vector_words];                                   \
        UNROLL_WORDS for (int word = 0; word < vector_words; word++) { \
            uint bits = 0;                                             \
            UNROLL for (int lane = 0; lane < LANES; lane++) {          \
                const int e = word * LANES + lane;                     \
                bits |= (uint)(element) << lane * LANE_BITS;           \
            }                                                          \
            gathered[word] = bits;                                     \
        }                                                              \
        vector = VLOAD(vector_words, gathered);                        \
    }

INLINE words_t load_run(__global const ELEMENT *from) { return ((__global const vector_t *)from)->words; }

// load_misaligned_run() may read this many elements, so its row must still have them.
#define MISALIGNED_REACH (ANY_ALIGNMENT || LANES == 1 ? WIDTH : WIDTH + LANES)

// Loads whole words and shifts them into place: a load for each byte would saturate the cache.
INLINE words_t load_misaligned_run(__global const ELEMENT *from) {
    if (ANY_ALIGNMENT) return load_run(from);
    if (LANES == 1) return VLOAD(vector_words, (__global const uint *)from);
    const uint skew = (uintptr_t)from % 4;
    __global const uint *first = (__global const uint *)((__global const uchar *)from - skew);
    return VLOAD(vector_words, first) >> 8 * skew | VLOAD(vector_words, first + 1) << 1 << (31 - 8 * skew);
}

INLINE words_t repeated(ELEMENT element) { return (words_t)(element * (0xffffffffu / LANE_MASK)); }

// Ones in the bits of the first `count` elements.
INLINE words_t leading_mask(int count) {
    const int starts[16] = {0, 32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448, 480};
    const WIDE(int, vector_words) bits = count * LANE_BITS - VLOAD(vector_words, starts);
    const words_t some = ((words_t)1 << AS(uint, vector_words)(bits)) - 1;
    return bits <= 0 ? (words_t)0 : bits >= 32 ? (words_t)0xffffffffu : some;
}

INLINE words_t load_vector(
    __global const ELEMENT *tensor, const shape_t shape, const strides_t strides, int access, INDEX index
) {
    if (access == CONSTANT) return 0;
    const DISTANCE first = position(shape, strides, access, index);
    if (access == FLAT || access == RUN) return load_run(tensor + first);
    if (access == REPEAT) return repeated(tensor[first]);

    const int left = min(left_in_row(shape, index), (INDEX)MISALIGNED_REACH);
    const DISTANCE last = position(shape, strides, access, index + WIDTH - 1);
    if (access == SPLIT_REPEAT)
        return bitselect(repeated(tensor[last]), repeated(tensor[first]), leading_mask(left));
    if (access == SPLIT_RUN && left == MISALIGNED_REACH) return load_misaligned_run(tensor + first);

    words_t vector;
    if (access == SPLIT_RUN) GATHER(vector, e, (tensor + (e < left ? first : last - (WIDTH - 1)))[e])
    else GATHER(vector, e, tensor[position(shape, strides, access, index + e)])
    return vector;
}

INLINE uint load_element(
    __global const ELEMENT *tensor, const shape_t shape, const strides_t strides, int access, INDEX index
) {
    return access == CONSTANT ? 0 : tensor[position(shape, strides, access, index)];
}

INLINE void store_vector(
    words_t vector, __global ELEMENT *tensor, const shape_t shape, const strides_t strides, int access,
    INDEX index
) {
    const bool unbroken = ANY_ALIGNMENT && access == SPLIT_RUN && left_in_row(shape, index) >= WIDTH;
    if (access == FLAT || access == RUN || unbroken) {
        ((__global vector_t *)(tensor + position(shape, strides, access, index)))->words = vector;
        return;
    }
    uint words[vector_words];
    VSTORE(vector_words, vector, words);
    UNROLL_WORDS for (int e = 0; e < WIDTH; e++)
        tensor[position(shape, strides, access, index + e)] = words[e / LANES] >> e % LANES * LANE_BITS;
}

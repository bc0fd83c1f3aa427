// What a CPU's vector units multiply, and how it is read from a part of an operand.
//
// A term is a float, or a pair of 16-bit integers whose two products are added, which x86 does in one
// instruction. A word of four bytes makes two such terms, with the zero point already taken off.

#include "matmul/operands.h"

#define TERMS (QUANTIZED ? 2 : 1)
#define EACH_TERM(term) UNROLL for (int term = 0; term < TERMS; term++)

typedef WIDE(SUM, vector) sums_t;

#if QUANTIZED
// These can be longer than any of OpenCL's own vectors.
typedef short halves_t __attribute__((ext_vector_type(2 * vector)));
typedef int products_t __attribute__((ext_vector_type(2 * vector)));
typedef words_t loose_words_t __attribute__((aligned(1)));
#define HALVES(words) __builtin_astype(words, halves_t)

INLINE words_t terms_of(words_t words, int term, int zero) {
    const halves_t high_bytes = term ? HALVES(words) : HALVES(words) << (halves_t)8;
    return __builtin_astype((high_bytes >> (halves_t)8) - (short)zero, words_t);
}

INLINE sums_t multiply_add(words_t a, words_t b, sums_t sums) {
#if defined(__AVX2__) && vector == 8
    return sums + __builtin_ia32_pmaddwd256(HALVES(a), HALVES(b));
#elif defined(__AVX512BW__) && vector == 16
    return sums + __builtin_ia32_pmaddwd512(HALVES(a), HALVES(b));
#elif defined(__SPIR__)  // Intel's compiler hides those instructions, but finds them in this
    const products_t products =
        __builtin_convertvector(HALVES(a), products_t) * __builtin_convertvector(HALVES(b), products_t);
    return sums + (products.even + products.odd);
#else
    const sums_t x = AS(int, vector)(a), y = AS(int, vector)(b);
    return sums + (x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16);
#endif
}
#else
INLINE words_t terms_of(words_t words, int term, int zero) { return words; }
INLINE sums_t multiply_add(words_t a, words_t b, sums_t sums) { return a * b + sums; }
#endif

INLINE int steps_over(int count, int step) { return (uint)(count + step - 1) / step; }

// The part of an operand that starts at x and word k, and is at most `depth` words long.
INLINE Operand part_of(Operand operand, index_t x, index_t k, int depth) {
    operand.data = address_of(operand, x, k * WORD_ELEMENTS);
    operand.x_count -= x;
    operand.k_end = min(operand.k_end - k * WORD_ELEMENTS, (index_t)depth * WORD_ELEMENTS);
    return operand;
}

INLINE Operand from_x(Operand part, int x) {
    part.data += (long)x * part.x_stride;
    part.x_count -= x;
    return part;
}

// With a width that the compiler knows, no load tests for the edge.
INLINE Operand with_width(Operand part, int width) {
    part.x_count = width;
    return part;
}

// `vector` words that are neighbours in memory, from x at the part's first k.
INLINE words_t read_words(Operand part, int x, bool check_k) {
#if QUANTIZED
    // fetch() gives the same words, but on a CPU it is half as quick, and takes seconds to compile.
    WORD_ARRAY(run, vector);
    if (part.access == STRIDED || check_k || (!part.along_k && x + vector > part.x_count)) {
        UNROLL_BY(1) for (int i = 0; i < vector; i++)
            run[i] = load_word(part, x + (part.along_k ? 0 : i), part.along_k ? i : 0, check_k);
        return *(words_t *)run;
    }
    if (part.along_k)
        return *(__global const loose_words_t *)address_of(part, min((index_t)x, part.x_count - 1), 0) ^ flip_of(part);
    words_t words = 0;
    UNROLL for (int k = 0; k < 4; k++) words |= CONVERT(uint, vector)(VLOAD(vector, address_of(part, x, k))) << 8 * k;
    return words ^ flip_of(part);
#else
    return decode(part, fetch(part, 0, x, 0, check_k));
#endif
}

// Loops move a part along and read at its start, since compilers make slow addresses of a 32-bit k.
INLINE void advance(Operand *part, int words) { part->data += (long)words * WORD_ELEMENTS * part->k_stride; }

// Uses up a part, running `statements` for each `step` words of it. Only the last step can need check_k.
#define EACH_STEP(part, step, unrolled, statements)                                                   \
    UNROLL_BY(unrolled) for (uint left = (uint)part.k_end / ((step) * WORD_ELEMENTS); left; left--) { \
        const bool check_k = false;                                                                   \
        statements;                                                                                   \
        advance(&part, step);                                                                         \
    }                                                                                                 \
    part.k_end = (uint)part.k_end % ((step) * WORD_ELEMENTS);                                         \
    if (part.k_end) {                                                                                 \
        const bool check_k = true;                                                                    \
        statements;                                                                                   \
    }

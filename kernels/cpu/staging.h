// Copies of the operands' current parts, as terms, laid out to stay in the cache and be read in order.

#include "cpu/terms.h"

#define STRIP_ALONG_K (transposed ? RHS_ALONG_K : LHS_ALONG_K)
#define PANEL_ALONG_K (transposed ? LHS_ALONG_K : RHS_ALONG_K)

// A strip is m0 rows of the LHS. It keeps the order of memory, and has a plane for each term.
#define STRIP_WIDTH (STRIP_ALONG_K ? m0 : (m0 + vector - 1) / vector * vector)
#define STRIP_DEPTH (MOST_STRIP_DEPTH + 16)  // a power of two would put its rows in the same cache sets
#define STRIP_AT(i, k, term) \
    ((term) * STRIP_WIDTH * STRIP_DEPTH + BLOCK_INDEX(STRIP_ALONG_K, i, k, STRIP_WIDTH, STRIP_DEPTH))
#define STRIP_WORDS STRIP_AT(0, 0, TERMS)

// A panel is n0 columns of the RHS, one k after another. A spare k keeps panels in different sets too.
#define PANEL_AT(j, k, term) (((k) * TERMS + (term)) * n0 + (j))
#define PANEL_PITCH(depth) PANEL_AT(0, (depth) + 1, 0)

INLINE void stage_strip_step(word_t *to, Operand lhs, int zero, bool check_k) {
    UNROLL for (int i = 0; i < m0; i += STRIP_ALONG_K ? 1 : vector) {
        const words_t words = read_words(lhs, i, check_k);
        EACH_TERM(term) *(words_t *)(to + STRIP_AT(i, 0, term)) = terms_of(words, term, zero);
    }
}

INLINE void stage_strip(word_t *to, Operand lhs, int zero) {
    const int step = STRIP_ALONG_K ? vector : 1;
    EACH_STEP(lhs, step, 1, stage_strip_step(to, lhs, zero, check_k); to += STRIP_AT(0, step, 0))
}

#if PANEL_ALONG_K
// Transposes four columns of `vector` words.
INLINE void stage_four(__local word_t *to, Operand rhs, int zero, bool check_k) {
    words_t words[4];
    UNROLL for (int j = 0; j < 4; j++) words[j] = read_words(rhs, j, check_k);
    EACH_TERM(term) {
        words_t terms[4];
        UNROLL for (int j = 0; j < 4; j++) terms[j] = terms_of(words[j], term, zero);
        UNROLL for (int k = 0; k < vector; k++)
            *(__local WIDE(WORD, 4) *)(to + PANEL_AT(0, k, term)) =
                (WIDE(WORD, 4))(terms[0][k], terms[1][k], terms[2][k], terms[3][k]);
    }
}

INLINE void stage_panels(__local word_t *panels, int pitch, Operand rhs, int columns, int zero) {
    for (int j = 0; j < steps_over(columns, vector) * vector; j += 4) {
        Operand four = from_x(rhs, min(j, columns - 1));
        __local word_t *to = panels + j / n0 * pitch + j % n0;
        EACH_STEP(four, vector, 1, stage_four(to, four, zero, check_k); to += PANEL_AT(0, vector, 0))
    }
}
#else
INLINE void stage_run(__local word_t *to, Operand rhs, int j, int zero, bool check_k) {
    const words_t words = read_words(rhs, j, check_k);
    EACH_TERM(term) *(__local words_t *)(to + PANEL_AT(j, 0, term)) = terms_of(words, term, zero);
}

INLINE void stage_row(__local word_t *to, int pitch, Operand rhs, uint columns, int zero, bool check_k) {
    UNROLL_BY(1) for (uint left = columns / n0; left; left--, to += pitch, rhs = from_x(rhs, n0))
        UNROLL for (int j = 0; j < n0; j += vector) stage_run(to, with_width(rhs, n0), j, zero, check_k);
    UNROLL_BY(1) for (int j = 0; j < columns % n0; j += vector) stage_run(to, rhs, j, zero, check_k);
}

INLINE void stage_panels(__local word_t *to, int pitch, Operand rhs, int columns, int zero) {
    EACH_STEP(rhs, 1, 1, stage_row(to, pitch, rhs, columns, zero, check_k); to += PANEL_AT(0, 1, 0))
}
#endif

// The m0 by n0 sums that fit in registers: adding a strip times a panel to them, and emitting them.
//
// With k0 = 1, a register holds `vector` neighbouring columns. With k0 = vector it holds one column, and
// each lane sums its own share of K.

#include "cpu/staging.h"
#include "matmul/epilogue.h"

#define SPAN (vector / k0)     // columns in a register
#define REGISTERS (n0 / SPAN)  // in a row of the block
#define FEWER_ROWS ((2 * m0 + 2) / 3)
#define LHS_STAGED (k0 == 1)

typedef struct {
    sums_t sums[m0][REGISTERS];
} Block;

// A strip and a panel, each where it lies and where it may have been staged.
typedef struct {
    Operand lhs, rhs;
    const word_t *strip;
    __local const word_t *panel;
    int lhs_zero, rhs_zero;
} Factors;

INLINE words_t lhs_terms(const Factors *from, int i, int term, bool check_k) {
    if (LHS_STAGED) return from->strip[STRIP_AT(i, 0, term)];
    return terms_of(read_words(from->lhs, i, check_k), term, from->lhs_zero);
}

INLINE words_t rhs_terms(const Factors *from, int j, int term, bool check_k) {
    if (rhs_staged) return *(__local const words_t *)(from->panel + PANEL_AT(j, 0, term));
    return terms_of(read_words(from->rhs, j, check_k), term, from->rhs_zero);
}

// `rows` and `registers` are constants wherever this is used.
#define EACH_REGISTER(i, j) \
    UNROLL for (int i = 0; i < m0; i++) UNROLL for (int j = 0; j < REGISTERS; j++) if (i < rows && j < registers)

INLINE void multiply_step(Block *block, Factors *from, int rows, int registers, bool check_k) {
    from->lhs.k_end = from->rhs.k_end;
    EACH_TERM(term) {
        words_t rhs[REGISTERS];
        UNROLL for (int j = 0; j < REGISTERS; j++) if (j < registers) rhs[j] = rhs_terms(from, j * SPAN, term, check_k);
        UNROLL for (int i = 0; i < m0; i++) if (i < rows) {
            const words_t lhs = lhs_terms(from, i, term, check_k);
            UNROLL for (int j = 0; j < REGISTERS; j++) if (j < registers)
                block->sums[i][j] = multiply_add(lhs, rhs[j], block->sums[i][j]);
        }
    }
    advance(&from->lhs, k0);
    from->strip += STRIP_AT(0, k0, 0);
    from->panel += PANEL_AT(0, k0, 0);
}

INLINE void multiply_corner(Block *kept, bool is_first, Factors from, int rows, int first, int registers) {
    Block block;
    EACH_REGISTER(i, j) block.sums[i][j] = 0;
    if (!is_first) EACH_REGISTER(i, j) block.sums[i][j] = kept->sums[i][first + j];
    EACH_STEP(from.rhs, k0, (k0 > 1 ? 1 : 4 / TERMS), multiply_step(&block, &from, rows, registers, check_k))
    EACH_REGISTER(i, j) kept->sums[i][first + j] = block.sums[i][j];
}

// `rows` and `columns` are what is left of the tile. At its edges, a corner of the block is enough.
INLINE void multiply_block(Block *block, bool is_first, Factors from, int rows, int columns) {
    const bool is_padded = rhs_staged || rhs_packed;
    if (columns > n0 - (is_padded ? SPAN : 1)) {
        from.rhs = with_width(from.rhs, n0);
        if (rows > FEWER_ROWS || FEWER_ROWS == m0) multiply_corner(block, is_first, from, m0, 0, REGISTERS);
        else multiply_corner(block, is_first, from, FEWER_ROWS, 0, REGISTERS);
        return;
    }
    UNROLL_BY(1) for (int j = 0; j * SPAN < columns; j++) {
        multiply_corner(block, is_first, from, m0, j, 1);
        from.rhs = from_x(from.rhs, SPAN);
        from.panel += SPAN;
    }
}

// The sums of EMIT columns from j on.
INLINE emitted_t sums_of(const Block *block, int i, int j) {
#if EMIT > 1
    return block->sums[i][j / SPAN];
#else
    sum_t sum = 0;
    UNROLL for (int lane = 0; lane < k0; lane++) sum += block->sums[i][j / SPAN][j % SPAN + lane];
    return sum;
#endif
}

// The output from a block's corner on. Knowing its width and its steps, the compiler moves whole vectors.
INLINE Output output_of_block(Output output, index_t row, index_t column) {
    output.out += row * output.out_strides.row + column * output.out_strides.column;
    output.c += row * output.c_strides.row + column;
    output.bias += column;
    output.scales += column;
    output.bias_strides.column = output.c_strides.column = 1;
    output.sizes.n = n0;
    return output;
}

INLINE void emit_block(const Output *output, const Block *block, index_t row, index_t column, int rows,
                       sum_t surplus) {
    const bool is_dense =
        (!HAS_BIAS || output->bias_strides.column == 1) && (!HAS_C || output->c_strides.column == 1);
    if (EMIT > 1 && is_dense && output->sizes.splits == 1 && column + n0 <= output->sizes.n) {
        const Output own = output_of_block(*output, row, column);
        UNROLL_BY((QUANTIZED ? 1 : REGISTERS)) for (int j = 0; j < n0; j += EMIT) {
            const Columns columns = open_columns(&own, j);
            UNROLL_BY(1) for (int i = 0; i < rows; i++)
                store_results(&own, i, columns, CONVERT(TOTAL, EMIT)(sums_of(block, i, j) - surplus));
        }
        return;
    }
    UNROLL_BY(1) for (int i = 0; i < rows; i++) UNROLL_BY(1) for (int j = 0; j < n0; j += EMIT) {
        const emitted_t sums = sums_of(block, i, j) - surplus;
        emit(output, transposed ? column + j : row + i, transposed ? row + i : column + j, sums);
    }
}

// Copies of the RHS in the forms that some configurations read. Both move bits, as BITS, and pad with zeros.

#include "matmul/arguments.h"

#define ZERO (TYPE_ID(RHS_TYPE) == ID_U8 ? 0x80 : 0)  // load_bytes.h flips unsigned bytes

#if PANEL
// Panels of PANEL columns, each K rows long and dense. A work-item copies PANEL_STEP rows of one.
__kernel void pack(Sizes sizes, TENSOR(const BITS *restrict, rhs), __global BITS *restrict packed) {
    const count_t steps = (count_t)(sizes.k + PANEL_STEP - 1) / PANEL_STEP;
    const count_t panels = (count_t)(sizes.n + PANEL - 1) / PANEL;
    const count_t at = get_global_id(0), panel = at / steps, batch = panel / panels;
    if (batch >= sizes.batches) return;
    const index_t first_row = at % steps * PANEL_STEP, first_column = panel % panels * PANEL;
    const int rows = min((index_t)PANEL_STEP, sizes.k - first_row);

    __global const BITS *from = MATRIX(rhs, batch) + first_row * rhs_strides.row;
    __global BITS *to = packed + ((long)panel * sizes.k + first_row) * PANEL;
    if (rhs_strides.column == 1 && first_column + PANEL <= sizes.n) {
        for (int row = 0; row < rows; row++)
            UNROLL for (int j = 0; j < PANEL; j++)
                to[row * PANEL + j] = from[row * rhs_strides.row + first_column + j];
        return;
    }
    for (int j = 0; j < PANEL; j++) {
        const index_t column = first_column + j;
        for (int row = 0; row < rows; row++)
            to[row * PANEL + j] =
                column < sizes.n ? from[row * rhs_strides.row + column * rhs_strides.column] : ZERO;
    }
}
#else
// Four elements to a pixel along the stored innermost axis, with the matrices one below another.
__kernel void to_image(Sizes sizes, TENSOR(const BITS *restrict, rhs), __write_only image2d_t image) {
    const index_t length = RHS_ALONG_K ? sizes.k : sizes.n, lines = RHS_ALONG_K ? sizes.n : sizes.k;
    const index_t step = RHS_ALONG_K ? rhs_strides.row : rhs_strides.column;
    const index_t pitch = RHS_ALONG_K ? rhs_strides.column : rhs_strides.row;
    const count_t width = (count_t)(length + 3) / 4, at = get_global_id(0);
    const index_t x = at % width, y = at / width;
    if (y >= sizes.batches * lines) return;

    __global const BITS *line = MATRIX(rhs, y / lines) + y % lines * pitch;
    uint bits[4];
    UNROLL for (int i = 0; i < 4; i++) bits[i] = 4 * x + i < length ? line[(4 * x + i) * step] : ZERO;
    write_imageui(image, (int2)((int)x, (int)y), vload4(0, bits));
}
#endif

// Copies an operand that the matrix units cannot be fed from into lines of whole 16-byte chunks.
//
// Either operand comes as the LHS here: sizes.m counts its x, and sizes.batches its matrices.

#include "matmul/operands.h"

#define COPY_PARAMETERS                                                                               \
    Sizes sizes, TENSOR(const element_t *restrict, lhs), __global uint4 *restrict chunks, long lines, \
        long line_chunks

// The units take either kind of byte as it is, so none is flipped.
#define OPEN_MATRIX(batch)                                                                                   \
    open_operand(MATRIX(lhs, batch), lhs_strides.row, lhs_strides.column, sizes.m, (Tile){.k_end = sizes.k}, \
                 LHS_ALONG_K, LHS_ACCESS, false)

#if LHS_ALONG_K || !QUANTIZED
__kernel void realign(COPY_PARAMETERS) {
    const count_t at = get_global_id(0), chunk = at % (count_t)line_chunks, rest = at / (count_t)line_chunks;
    const count_t line = rest % (count_t)lines, batch = rest / (count_t)lines;
    if (batch >= sizes.batches) return;
    const Operand operand = OPEN_MATRIX(batch);
    chunks[at] = as_uint4(LHS_ALONG_K ? fetch(operand, 0, line, chunk * vector, true)
                                      : fetch(operand, 0, chunk * vector, line, true));
}
#else
// Bytes that lie across K come out along it, since the units transpose only 16-bit elements. A work-group
// turns a square of 128 by 128 in local memory, so that it both reads and writes whole cache lines.
__kernel __attribute__((reqd_work_group_size(256, 1, 1))) void realign(COPY_PARAMETERS) {
    __local uint4 square[128][8];  // swizzled against bank conflicts
    const count_t group = get_global_id(0) / 256, across = (lines + 127) / 128, down = (line_chunks + 7) / 8;
    const count_t first_line = group % across * 128, first_chunk = group / across % down * 8;
    const count_t batch = group / across / down;
    const uint item = get_local_id(0), lane = item % 32, warp = item / 32;

    const Operand operand = OPEN_MATRIX(batch);
    uint4 words[4];
    UNROLL for (int k = 0; k < 4; k++)
        words[k] = fetch(operand, 0, first_line + 4 * lane, 4 * (first_chunk + warp) + k, true);
    UNROLL for (int k = 0; k < 4; k++) words[k] = decode(operand, words[k]);
    square[4 * lane + 0][warp ^ lane % 8] = (uint4)(words[0].x, words[1].x, words[2].x, words[3].x);
    square[4 * lane + 1][warp ^ lane % 8] = (uint4)(words[0].y, words[1].y, words[2].y, words[3].y);
    square[4 * lane + 2][warp ^ lane % 8] = (uint4)(words[0].z, words[1].z, words[2].z, words[3].z);
    square[4 * lane + 3][warp ^ lane % 8] = (uint4)(words[0].w, words[1].w, words[2].w, words[3].w);
    barrier(CLK_LOCAL_MEM_FENCE);

    UNROLL for (int turn = 0; turn < 4; turn++) {
        const uint line = 32 * turn + item / 8, chunk = item % 8;
        if (first_line + line < lines && first_chunk + chunk < line_chunks)
            chunks[(batch * lines + first_line + line) * line_chunks + first_chunk + chunk] =
                square[line][chunk ^ line / 4 % 8];
    }
}
#endif

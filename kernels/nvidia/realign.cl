// Copies an operand that the matrix units cannot be fed from into lines of whole 16-byte chunks.
// Bytes that lie across K come out along it, since the units transpose only 16-bit elements.
//
// Either operand comes as the LHS here: sizes.m counts its x, and sizes.batches its matrices.

#include "matmul/operands.h"

#define TRANSPOSES (QUANTIZED && !LHS_ALONG_K)

__kernel void realign(Sizes sizes, TENSOR(const element_t *restrict, lhs), __global uint4 *restrict chunks,
                      long lines, long line_chunks) {
    // When transposing, a work-item makes one chunk of each of four lines, and a warp takes 8 by 4 of those,
    // so that it both reads and writes whole sectors.
    const count_t at = get_global_id(0), in_group = TRANSPOSES ? 4 : line_chunks;
    const count_t line_count = TRANSPOSES ? lines / 4 : lines, groups = line_chunks / in_group;
    const count_t line = at / in_group % line_count * (TRANSPOSES ? 4 : 1), rest = at / in_group / line_count;
    const count_t chunk = rest % groups * in_group + at % in_group, batch = rest / groups;
    if (batch >= sizes.batches) return;

    const Tile whole = {.batch = batch, .k_end = sizes.k};
    Operand operand = OPEN_LHS(whole);
    operand.is_unsigned = false;  // the units take either kind of byte as it is
    __global uint4 *to = chunks + ((long)batch * lines + line) * line_chunks + chunk;
#if TRANSPOSES
    uint4 words[4];
    UNROLL for (int k = 0; k < 4; k++) words[k] = decode(operand, fetch(operand, 0, line, 4 * chunk + k, true));
    to[0] = (uint4)(words[0].x, words[1].x, words[2].x, words[3].x);
    to[line_chunks] = (uint4)(words[0].y, words[1].y, words[2].y, words[3].y);
    to[2 * line_chunks] = (uint4)(words[0].z, words[1].z, words[2].z, words[3].z);
    to[3 * line_chunks] = (uint4)(words[0].w, words[1].w, words[2].w, words[3].w);
#else
    *to = LHS_ALONG_K ? fetch(operand, 0, line, chunk * vector, true)
                      : fetch(operand, 0, chunk * vector, line, true);
#endif
}

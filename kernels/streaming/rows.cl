// out = table[indices] for a CPU: each work-item copies one row, as memcpy() would.
//
//   row   |....piece....|....piece....|....piece....|
//                                          |....piece....|     the last piece overlaps the one before it
//
//   piece_words   32-bit words in a piece. No row is shorter
//   ROW_NUMBER    int or long, the type of `indices`

#include "vectors.h"

typedef WIDE(uint, piece_words) words_t;
typedef struct __attribute__((packed)) { words_t words; } piece_t;

// Offsets and strides count elements. The hint stops the compiler from vectorizing across work-items.
__kernel __attribute__((vec_type_hint(uint4))) void copy_rows(
    __global uchar *out, long out_offset, long out_stride,
    __global const uchar *table, long table_offset, long table_stride,
    __global const ROW_NUMBER *indices, long indices_offset, long indices_stride,
    long lookups, long rows, long columns, long element_bytes
) {
    const long lookup = get_global_id(0);
    if (lookup >= lookups) return;
    const long number = indices[indices_offset + lookup * indices_stride];
    const ulong row = number < 0 ? number + rows : number;
    const bool found = row < rows;

    const long first = table_offset + (found ? (long)row : 0) * table_stride;
    __global const uchar *from = table + first * element_bytes;
    __global uchar *to = out + (out_offset + lookup * out_stride) * element_bytes;
    const long piece = sizeof(piece_t), last = columns * element_bytes - piece;
    for (long start = 0; start < last + piece; start += piece) {
        const long at = min(start, last);
        ((__global piece_t *)(to + at))->words = found ? ((__global const piece_t *)(from + at))->words : 0;
    }
}

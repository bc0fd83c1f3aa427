// out = table[indices]. walk.h describes the work's layout and the parameters.
//
// The walk covers the result. `indices` has stride 0 along the table's axes, and the table along theirs.
//
//   ROW_NUMBER                  int or long, the type of `indices`
//   OUT_ACCESS, TABLE_ACCESS    how each lies, from walk.h

#include "streaming/walk.h"

typedef struct {
    __global const ELEMENT *table;
    __global const ROW_NUMBER *indices;
    long rows, row_stride;
    strides_t table_strides, indices_strides;
} lookup_t;

// The row for an element of the result. One that is not below `rows` is out of range.
INLINE ulong row_of(const lookup_t lookup, const shape_t shape, INDEX index) {
    const int access = TABLE_ACCESS == SCATTERED ? SCATTERED : REPEAT;
    const long row = lookup.indices[position(shape, lookup.indices_strides, access, index)];
    return row < 0 ? row + lookup.rows : row;
}

INLINE __global const ELEMENT *source_of(const lookup_t lookup, const shape_t shape, ulong row, INDEX index) {
    const DISTANCE within_row = position(shape, lookup.table_strides, TABLE_ACCESS, index);
    return lookup.table + (long)row * lookup.row_stride + within_row;
}

INLINE ELEMENT look_up_element(const lookup_t lookup, const shape_t shape, INDEX index) {
    const ulong row = row_of(lookup, shape, index);
    return row < lookup.rows ? *source_of(lookup, shape, row, index) : 0;
}

INLINE words_t look_up_vector(const lookup_t lookup, const shape_t shape, ulong row, INDEX index) {
    words_t vector = 0;
    if (TABLE_ACCESS == SCATTERED) {
        GATHER(vector, e, look_up_element(lookup, shape, index + e))
        return vector;
    }
    const bool found = row < lookup.rows;
    __global const ELEMENT *first = source_of(lookup, shape, found ? row : 0, index);
    if (TABLE_ACCESS != SPLIT_RUN) return found ? load_run(first) : vector;
    const int left = min(left_in_row(shape, index), (INDEX)MISALIGNED_REACH);
    if (left == MISALIGNED_REACH) return found ? load_misaligned_run(first) : vector;

    const ulong next_row = row_of(lookup, shape, index + WIDTH - 1);
    const bool next_found = next_row < lookup.rows;
    __global const ELEMENT *last = source_of(lookup, shape, next_found ? next_row : 0, index + WIDTH - 1);
    GATHER(vector, e, (e < left ? found : next_found) ? (e < left ? first : last - (WIDTH - 1))[e] : 0)
    return vector;
}

WALK_KERNEL void embedding_lookup(
    const shape_t shape,
    __global ELEMENT *out, long out_offset, const strides_t out_strides,
    __global const ELEMENT *table, long table_offset, const strides_t table_strides,
    __global const ROW_NUMBER *indices, long indices_offset, const strides_t indices_strides,
    long rows, long row_stride
) {
    out += out_offset;
    const lookup_t lookup = {
        table + table_offset, indices + indices_offset, rows, row_stride, table_strides, indices_strides
    };

    // Each phase waits for memory once, however many vectors there are.
    ulong row[vectors_per_item];
    words_t vector[vectors_per_item];
    FOR_EACH_VECTOR(shape, turn, index) row[turn] = row_of(lookup, shape, index);
    FOR_EACH_VECTOR(shape, turn, index) vector[turn] = look_up_vector(lookup, shape, row[turn], index);
    FOR_EACH_VECTOR(shape, turn, index)
        store_vector(vector[turn], out, shape, out_strides, OUT_ACCESS, index);

    if (has_tail_element(shape)) {
        const INDEX index = tail_element(shape);
        out[position(shape, out_strides, OUT_ACCESS, index)] = look_up_element(lookup, shape, index);
    }
}

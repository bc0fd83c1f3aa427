// Staging both operands in shared memory, in the layouts that ldmatrix and wgmma read.
//
// A stage holds stage_bytes along K of each row of a tile. Its 16-byte chunks are swizzled, so that reading
// down a column meets every bank. A 16-bit operand that lies across K stays that way, in panels 64 wide;
// the matrix units transpose it. Other types are transposed on their way through registers.
//
// An operand with aligned rows is copied asynchronously, LHS_COPY or RHS_COPY bytes at a time. Where that
// is 0 it goes through registers, as F32 always does, since it is split into two planes there.

#include "matmul/operands.h"

#define IS_F32 (TYPE_ID(LHS_TYPE) == ID_F32)
#define ELEMENT_BYTES ((int)sizeof(element_t))
#define WORD_BYTES (ELEMENT_BYTES * WORD_ELEMENTS)
#define DEPTH (stage_bytes / WORD_BYTES)
#define CHUNKS (stage_bytes / 16)
#define ITEMS (32 * warps_m * warps_n)

#define IN_PANELS(along_k) (ELEMENT_BYTES == 2 && !(along_k))
#define PANEL_BYTES (64 * stage_bytes)
#define PLANE_BYTES(along_k, width) (IN_PANELS(along_k) ? ((width) + 63) / 64 * PANEL_BYTES : (width) * stage_bytes)
#define LHS_BYTES PLANE_BYTES(LHS_ALONG_K, tile_m)
#define BOTH_BYTES (LHS_BYTES + PLANE_BYTES(RHS_ALONG_K, tile_n))
#define STAGE_BYTES (BOTH_BYTES * (IS_F32 ? 2 : 1))

// Where row x has the element that is `k_bytes` into the stage.
INLINE uint place_of(bool in_panels, uint x, uint k_bytes) {
    const uint plain = in_panels ? x / 64 * PANEL_BYTES + k_bytes * 64 + x % 64 * 2 : x * stage_bytes + k_bytes;
    return plain ^ (plain >> 7 & (in_panels ? 7 : CHUNKS - 1)) << 4;
}

INLINE uint4 read_chunk(uint from) {
    uint x, y, z, w;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(from));
    return (uint4)(x, y, z, w);
}

INLINE void write_chunk(uint to, uint4 bits) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}

// Work-items take `count` things in turn.
#define TURNS(count) (((count) + ITEMS - 1) / ITEMS)
#define EACH_TURN(turn, at, count)                                                   \
    UNROLL for (uint turn = 0, at = get_local_id(0); turn < TURNS(count); turn++, at += ITEMS) \
        if ((turn + 1) * ITEMS <= (count) || at < (count))

// The x and the bytes along K at which a piece of `bytes` starts, counting pieces in the order of memory.
INLINE uint2 piece_at(Operand operand, uint piece, uint bytes, uint width) {
    const uint in_line = operand.along_k ? stage_bytes / bytes : width * ELEMENT_BYTES / bytes;
    const uint line = piece / in_line, start = piece % in_line * bytes;
    return operand.along_k ? (uint2)(line, start) : (uint2)(start / ELEMENT_BYTES, line * ELEMENT_BYTES);
}

// `size` is `bytes`, or 0 to write zeros.
INLINE void copy_async(uint to, __global const element_t *from, int bytes, int size) {
    if (bytes == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size));
    if (bytes == 8) asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from), "r"(size));
    if (bytes == 4) asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(size));
}

// In these, k is the stage's first word, and `plane` is the operand's part of the stage.
#define COPY_STAGE(operand, bytes, x_first, k, width, plane)                                                  \
    EACH_TURN(turn, piece, (width) * stage_bytes / (bytes)) {                                                 \
        const uint2 at = piece_at(operand, piece, bytes, width);                                              \
        const index_t at_x = (x_first) + at.x, at_k = (k) * WORD_ELEMENTS + at.y / ELEMENT_BYTES;             \
        copy_async((plane) + place_of(IN_PANELS(operand.along_k), at.x, at.y), address_of(operand, at_x, at_k), \
                   bytes, at_x < operand.x_count && at_k < operand.k_end ? (bytes) : 0);                      \
    }

// Through registers, a unit is one chunk, or a square of four where the operand must be transposed.
#define SQUARE(along_k) (ELEMENT_BYTES != 2 && !(along_k) ? 4 : 1)
#define UNITS(along_k, width) ((width) * CHUNKS / SQUARE(along_k))
#define FETCHED(along_k, width) (TURNS(UNITS(along_k, width)) * SQUARE(along_k))

INLINE uint2 unit_at(Operand operand, uint unit, uint width) {
    if (SQUARE(operand.along_k) == 1) return piece_at(operand, unit, 16, width);
    // A warp takes eight squares along x by four along K: whole sectors to load, and no bank twice to store.
    return (uint2)(unit / 4 % (width / 4) * 4, (unit / width * 4 + unit % 4) * 16);
}

#define FETCH_STAGE(operand, along_k, fetched, x_first, k, width)                                             \
    EACH_TURN(turn, unit, UNITS(along_k, width)) {                                                            \
        const uint2 at = unit_at(operand, unit, width);                                                       \
        UNROLL for (int i = 0; i < SQUARE(along_k); i++) fetched[turn * SQUARE(along_k) + i] =                \
            fetch(operand, texture, (x_first) + at.x, (k) + at.y / WORD_BYTES + i, true);                     \
    }

// Chunk i of a unit.
INLINE uint4 chunk_of(Operand operand, const raw_t *unit, int i) {
#if !QUANTIZED && !IS_F32
    return unit[0];
#else
    if (operand.along_k) return as_uint4(unit[0]);
    uint words[4][4];
    UNROLL for (int k = 0; k < 4; k++) {
        const uint4 line = as_uint4(decode(operand, unit[k]));
        words[0][k] = line.x, words[1][k] = line.y, words[2][k] = line.z, words[3][k] = line.w;
    }
    return (uint4)(words[i][0], words[i][1], words[i][2], words[i][3]);
#endif
}

// `write` is a statement that stores `chunk` at `to`.
#define STORE_STAGE(operand, along_k, fetched, width, plane, write)                                           \
    EACH_TURN(turn, unit, UNITS(along_k, width)) {                                                            \
        const uint2 at = unit_at(operand, unit, width);                                                       \
        UNROLL for (int i = 0; i < SQUARE(along_k); i++) {                                                    \
            const uint to = (plane) + place_of(IN_PANELS(along_k), at.x + i, at.y);                           \
            const uint4 chunk = chunk_of(operand, fetched + turn * SQUARE(along_k), i);                       \
            write;                                                                                            \
        }                                                                                                     \
    }

// How operands lie in shared memory: as the copy engine writes them, and as ldmatrix and wgmma read them.
//
// A stage holds stage_bytes along K of each row of a tile, in the order of global memory:
//
//   along K    one line of stage_bytes for each x
//   across K   panels that are 128 bytes wide, with one line for each k
//
// The 16-byte chunks of a line are swizzled, so that reading down a column meets every bank.

#include "matmul/operands.h"

// The units multiply A, which is tile_m long, by B. Those are the LHS and the RHS, unless they are swapped.
#if swapped
#define OF_A(of_lhs, of_rhs) of_rhs
#else
#define OF_A(of_lhs, of_rhs) of_lhs
#endif
#define OF_B(of_lhs, of_rhs) OF_A(of_rhs, of_lhs)
#define A_ALONG_K OF_A(LHS_ALONG_K, RHS_ALONG_K)
#define B_ALONG_K OF_B(LHS_ALONG_K, RHS_ALONG_K)

#define IS_F32 (TYPE_ID(LHS_TYPE) == ID_F32)
#define ELEMENT_BYTES ((int)sizeof(element_t))
#define STAGE_K (stage_bytes / ELEMENT_BYTES)
#define ITEMS (32 * warps_m * warps_n)  // that multiply; a PRODUCER warp comes on top

#define PANEL_X (128 / ELEMENT_BYTES)
#define PANEL_BYTES (128 * STAGE_K)
#define PANELS(width) (((width) + PANEL_X - 1) / PANEL_X)
#define OPERAND_BYTES(along_k, width) ((along_k) ? (width) * stage_bytes : PANELS(width) * PANEL_BYTES)
#define A_BYTES OPERAND_BYTES(A_ALONG_K, tile_m)
#define STAGE_BYTES (A_BYTES + OPERAND_BYTES(B_ALONG_K, tile_n))

INLINE uint swizzled(bool along_k, uint plain) {
    return plain ^ (plain >> 7 & (along_k ? stage_bytes / 16 - 1 : 7)) << 4;
}

// Where the element x, k of a stage lies.
INLINE uint place_of(bool along_k, uint x, uint k) {
    return swizzled(along_k, along_k ? x * stage_bytes + k * ELEMENT_BYTES
                                     : x / PANEL_X * PANEL_BYTES + k * 128 + x % PANEL_X * ELEMENT_BYTES);
}

// Work-items take `count` things in turn.
#define TURNS(count) (((count) + ITEMS - 1) / ITEMS)
#define EACH_TURN(turn, at, count)                                                             \
    UNROLL for (uint turn = 0, at = get_local_id(0); turn < TURNS(count); turn++, at += ITEMS) \
        if ((turn + 1) * ITEMS <= (count) || at < (count))

INLINE void wait_for_items(void) { asm volatile("bar.sync 1, %0;" ::"n"(ITEMS) : "memory"); }

INLINE uint read_word(uint from) {
    uint word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(from));
    return word;
}

INLINE void write_word(uint to, uint word) { asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word)); }

INLINE uint4 read_chunk(uint from) {
    uint x, y, z, w;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(from));
    return (uint4)(x, y, z, w);
}

INLINE void write_chunk(uint to, const uint *words) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3]));
}

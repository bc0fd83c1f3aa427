// A ring of stages, filled asynchronously before they are used. All three ways fill with zeros past an edge.
//
//   COPY_ENGINE and PRODUCER   a warp of its own has Hopper's copy engine refill each slot once it is released
//   COPY_ENGINE alone          the first work-item does so after a barrier, where no registers are left for a warp
//   neither                    after a barrier, every work-item copies pieces of A_COPY and B_COPY bytes
//
// PRODUCER counts warps: one, or four where they must hand their registers over, which takes four.

#include "nvidia/stages.h"

#define AHEAD (stages - 1 - STAGES_IN_FLIGHT)
#define RING_BYTES (stages * STAGE_BYTES)
// Each slot has two barriers: the copy engine signals that it is full, and the warps that it is free.
#define FULL(feed, slot) ((feed)->shared + SHARED_BYTES - 16 * stages + 8 * (slot))
#define FREE(feed, slot) FULL(feed, stages + (slot))

typedef struct {
    Operand a, b;
    __global const uchar *maps;
    index_t a_start, b_start;  // the tile's first x in each
    uint shared;
    index_t fill_k, take_k;  // in elements
    uint fill_slot, take_slot, lap;
} Feed;

#if COPY_ENGINE
#define IS_COPIER (get_local_id(0) == 0)

// The last two coordinates say how far the matrix is from the map (tensor_maps.cl).
INLINE void copy_operand(const Feed *feed, Operand operand, index_t x, int width, bool is_a, uint to) {
    __global const uchar *map = feed->maps + 128 * !is_a;
    const ulong distance = (ulong)operand.data - (ulong)map;
    UNROLL for (int panel = 0; panel < (operand.along_k ? 1 : PANELS(width)); panel++) {
        // A box that is wholly past the edge repeats the first instead.
        const int start = x + panel * PANEL_X < operand.x_count ? x + panel * PANEL_X : x;
        const int across = operand.along_k ? feed->fill_k : start;
        const int down = operand.along_k ? x : feed->fill_k;
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to + panel * PANEL_BYTES),
                     "l"(map), "r"(across), "r"(down), "r"((uint)(distance >> 4) & 0x3fffffff),
                     "r"((uint)(distance >> 34)), "r"(FULL(feed, feed->fill_slot)) : "memory");
    }
}

// Bounded, so that a fault ends the kernel instead of hanging the device.
INLINE void await_arrival(uint arrival, uint lap) {
    asm volatile("{.reg .pred done; .reg .u32 tries; mov.u32 tries, 0;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1, 1000; @done bra arrived;\n"
                 "add.u32 tries, tries, 1; setp.eq.u32 done, tries, 1000000; @!done bra again; trap;\n"
                 "arrived: }" ::"r"(arrival), "r"(lap) : "memory");
}
#else
// These copies are most of a stage's instructions. With a power of two of work-items taking lines in the order
// of shared memory, each one's pieces lie at constant distances from its first.
#define COPIERS (ITEMS % 3 ? ITEMS : ITEMS / 3 * 2)
#define IS_COPIER (COPIERS == ITEMS || get_local_id(0) < COPIERS)

INLINE uint2 line_start(bool along_k, uint line) {
    return along_k ? (uint2)(line, 0) : (uint2)(line / STAGE_K * PANEL_X, line % STAGE_K);
}

// Zeros stand in for a line past the last, and for what is past `length` elements. Copying all of a piece or
// none takes far fewer instructions than cutting it.
INLINE void copy_piece(uint to, __global const element_t *from, int bytes, bool is_cut, int line, int lines,
                       int length) {
#define COPY(cache, size)                                                                                   \
    if (bytes == size && is_cut)                                                                            \
        asm volatile("cp.async." cache ".shared.global [%0], [%1], " #size ", %2;"                          \
                     ::"r"(to), "l"(from), "r"(line < lines ? clamp(length * ELEMENT_BYTES, 0, size) : 0)); \
    else if (bytes == size)                                                                                 \
        asm volatile("{.reg .pred is_past; setp.ge.s32 is_past, %2, %3;"                                    \
                     "cp.async." cache ".shared.global [%0], [%1], " #size ", is_past;}"                    \
                     ::"r"(to), "l"(from), "r"(line), "r"(length > 0 ? lines : 0));
    COPY("cg", 16) COPY("ca", 8) COPY("ca", 4)
}

INLINE void copy_operand(const Feed *feed, Operand operand, index_t x, int width, bool is_a, uint to) {
    const bool along_k = operand.along_k, is_cut = is_a ? A_IS_CUT : B_IS_CUT;
    const uint bytes = is_a ? A_COPY : B_COPY, line_bytes = along_k ? stage_bytes : 128;
    const uint lines = OPERAND_BYTES(along_k, width) / line_bytes, at_once = COPIERS * bytes / line_bytes;
    const uint piece = (uint)get_local_id(0) * bytes, line = piece / line_bytes;
    const uint in_line = piece % line_bytes / ELEMENT_BYTES;
    const uint2 first = line_start(along_k, line) + (along_k ? (uint2)(0, in_line) : (uint2)(in_line, 0));
    __global const element_t *from = address_of(operand, x + first.x, feed->fill_k + first.y);
    const int xs_left = min(operand.x_count - x, (index_t)width) - first.x;
    const int ks_left = min(operand.k_end - feed->fill_k, (index_t)STAGE_K) - first.y;
    UNROLL for (uint passed = 0; passed < lines; passed += at_once) {
        const int2 on = as_int2(line_start(along_k, passed));
        const uint place = swizzled(along_k, piece + passed % 8 * line_bytes) + passed / 8 * 8 * line_bytes;
        if (passed + at_once <= lines || line < lines - passed)
            copy_piece(to + place, from + ((long)on.x * operand.x_stride + (long)on.y * operand.k_stride), bytes,
                       is_cut, along_k ? on.x : on.y, along_k ? xs_left : ks_left,
                       along_k ? ks_left : xs_left - on.x);
    }
}
#endif

INLINE void copy_stage(Feed *feed, bool is_copier) {
    if (is_copier) {
        const uint stage = feed->shared + feed->fill_slot * STAGE_BYTES;
#if COPY_ENGINE
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(FULL(feed, feed->fill_slot)),
                     "n"(STAGE_BYTES) : "memory");
#endif
        copy_operand(feed, feed->a, feed->a_start, tile_m, true, stage);
        copy_operand(feed, feed->b, feed->b_start, tile_n, false, stage + A_BYTES);
    }
    feed->fill_k += STAGE_K;
    feed->fill_slot = feed->fill_slot + 1 == stages ? 0 : feed->fill_slot + 1;
}

// Without a producer: starts the copies for the next stage that K has, into the slot that the last barrier freed.
INLINE void fill_stage(Feed *feed) {
    if (feed->fill_k < feed->a.k_end) copy_stage(feed, IS_COPIER);
    if (!COPY_ENGINE) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Without a producer: starts at the tile's first k, also when every stage has been taken before.
INLINE void start_feed(Feed *feed, Tile tile) {
    feed->fill_k = feed->take_k = tile.k_first * WORD_ELEMENTS;
    feed->fill_slot = feed->take_slot;
    _Pragma("unroll 1") for (int stage = 0; stage < AHEAD; stage++) fill_stage(feed);
}

// With a producer: this warp is done with the stage before the one that it last took. Its reads of that must
// have returned, since the copy engine does not wait for them.
INLINE void release_stage(const Feed *feed) {
#if PRODUCER
    const uint slot = feed->take_slot + (feed->take_slot < 2 ? stages : 0) - 2;
    if (get_local_id(0) % 32 == 0)
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(FREE(feed, slot)) : "memory");
#endif
}

INLINE bool has_stage(const Feed *feed) { return feed->take_k < feed->a.k_end; }

// Waits for the next stage, if K has one, and gives its address. Only a producer can do without the barrier.
INLINE uint take_stage(Feed *feed, bool with_barrier) {
    if (!COPY_ENGINE) asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
    if (!COPY_ENGINE || IS_F32) publish_writes();
    if (with_barrier) wait_for_items();
    const uint stage = feed->shared + feed->take_slot * STAGE_BYTES;
    if (has_stage(feed)) {
#if COPY_ENGINE
        await_arrival(FULL(feed, feed->take_slot), feed->lap);
#endif
        feed->take_k += STAGE_K;
        if (++feed->take_slot == stages) feed->take_slot = 0, feed->lap ^= 1;
    }
    return stage;
}

INLINE Feed open_feed(Operand lhs, Operand rhs, __global const uchar *maps, Tile tile, uint shared) {
    const index_t k = tile.k_first * WORD_ELEMENTS;
    Feed feed = {OF_A(lhs, rhs), OF_B(lhs, rhs), maps, OF_A(tile.row, tile.column), OF_B(tile.row, tile.column),
                 shared, k, k, 0, 0, 0};
#if COPY_ENGINE
    const uint lane = get_local_id(0) - (PRODUCER ? ITEMS : 0);
    if (lane < 2 * stages) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                     ::"r"(FULL(&feed, lane)), "r"(lane < stages ? 1 : ITEMS / 32));
        publish_writes();
    }
    if (lane < 32) asm volatile("bar.warp.sync -1;" ::: "memory");
    if (lane == 0) UNROLL for (int map = 0; map < 2; map++)
        asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(maps + 128 * map) : "memory");
#endif
    if (PRODUCER) barrier(CLK_LOCAL_MEM_FENCE);
    else start_feed(&feed, tile);
    return feed;
}

#if PRODUCER
// All that the producer does.
INLINE void produce(Feed *feed) {
    const bool is_copier = get_local_id(0) == ITEMS;
    _Pragma("unroll 1") for (uint lap = 1; is_copier && feed->fill_k < feed->a.k_end; lap ^= !feed->fill_slot) {
        await_arrival(FREE(feed, feed->fill_slot), lap);  // the lap before the first counts as over
        copy_stage(feed, true);
    }
}
#endif

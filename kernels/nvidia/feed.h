// A ring of stages, filled asynchronously before they are used. All three ways fill with zeros past an edge.
//
//   COPY_ENGINE and PRODUCER   a warp of its own has Hopper's copy engine refill each slot once it is released
//   COPY_ENGINE alone          the first work-item does so after a barrier, where no registers are left for a warp
//   neither                    after a barrier, every work-item copies pieces of LHS_COPY and RHS_COPY bytes

#include "nvidia/stages.h"

#define AHEAD (stages - 1 - STAGES_IN_FLIGHT)
#define RING_BYTES (stages * STAGE_BYTES)
// Each slot has two barriers: the copy engine signals that it is full, and the warps that it is free.
#define FULL(feed, slot) ((feed)->shared + SHARED_BYTES - 16 * stages + 8 * (slot))
#define FREE(feed, slot) FULL(feed, stages + (slot))

typedef struct {
    Operand lhs, rhs;
    __global const uchar *maps;
    index_t row, column;
    uint shared;
    index_t fill_k, take_k;  // in elements
    uint fill_slot, take_slot, lap;
} Feed;

#if COPY_ENGINE
// The last two coordinates say how far the matrix is from the map (tensor_maps.cl).
INLINE void copy_operand(const Feed *feed, Operand operand, index_t x, int width, bool is_lhs, uint to) {
    __global const uchar *map = feed->maps + 128 * !is_lhs;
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
INLINE void copy_operand(const Feed *feed, Operand operand, index_t x, int width, bool is_lhs, uint to) {
    const int bytes = is_lhs ? LHS_COPY : RHS_COPY, size = bytes / ELEMENT_BYTES;
    EACH_TURN(turn, piece, width * stage_bytes / bytes) {
        const uint2 at = piece_at(operand.along_k, piece, size, width);
        const index_t at_x = x + at.x, at_k = feed->fill_k + at.y;
        const index_t xs_left = operand.x_count - at_x, ks_left = operand.k_end - at_k;
        const int inside = clamp(operand.along_k ? ks_left : xs_left, (index_t)0, (index_t)size) * ELEMENT_BYTES;
#define COPY(cache, bytes)                                                                                \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], " bytes ", %2;"                            \
                 ::"r"(to + place_of(operand.along_k, at.x, at.y)), "l"(address_of(operand, at_x, at_k)), \
                 "r"((operand.along_k ? xs_left : ks_left) > 0 ? inside : 0))
        if (bytes == 16) COPY("cg", "16");
        if (bytes == 8) COPY("ca", "8");
        if (bytes == 4) COPY("ca", "4");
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
        copy_operand(feed, feed->lhs, feed->row, tile_m, true, stage);
        copy_operand(feed, feed->rhs, feed->column, tile_n, false, stage + LHS_BYTES);
    }
    feed->fill_k += STAGE_K;
    feed->fill_slot = feed->fill_slot + 1 == stages ? 0 : feed->fill_slot + 1;
}

// Without a producer: starts the copies for the next stage that K has, into the slot that the last barrier freed.
INLINE void fill_stage(Feed *feed) {
    if (feed->fill_k < feed->lhs.k_end) copy_stage(feed, !COPY_ENGINE || get_local_id(0) == 0);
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

INLINE bool has_stage(const Feed *feed) { return feed->take_k < feed->lhs.k_end; }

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

// Starts the feed. A producer runs all of it in here.
INLINE Feed open_feed(Operand lhs, Operand rhs, __global const uchar *maps, Tile tile, uint shared) {
    const index_t k = tile.k_first * WORD_ELEMENTS;
    Feed feed = {lhs, rhs, maps, tile.row, tile.column, shared, k, k, 0, 0, 0};
#if COPY_ENGINE
    const bool is_copier = get_local_id(0) == PRODUCER * ITEMS;
    const uint lane = get_local_id(0) - PRODUCER * ITEMS;
    if (lane < 2 * stages) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                     ::"r"(FULL(&feed, lane)), "r"(lane < stages ? 1 : ITEMS / 32));
        publish_writes();
    }
    if (lane < 32) asm volatile("bar.warp.sync -1;" ::: "memory");
    if (is_copier) UNROLL for (int map = 0; map < 2; map++)
        asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(maps + 128 * map) : "memory");
#endif
#if PRODUCER
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("unroll 1") for (uint lap = 1; is_copier && feed.fill_k < lhs.k_end; lap ^= feed.fill_slot == 0) {
        await_arrival(FREE(&feed, feed.fill_slot), lap);  // the lap before the first counts as over
        copy_stage(&feed, true);
    }
#else
    start_feed(&feed, tile);
#endif
    return feed;
}

// What the tuning engine runs around a candidate: a gate before timing it, a scan and a gather after it.
//
// A tensor under check lies between two guards, in a buffer that is a whole number of uint4:
//
//     | guard | the tensor's bytes | guard |
//     0       begin                end     16 * vectors

// Keeps the queue busy while the host enqueues the launches to be timed.
kernel void gate(global uint *sink, uint turns) {
    uint state = turns;
    for (uint turn = 0; turn < turns; turn++) state = (state ^ state >> 15) * 2246822519u + turn;
    *sink = state;
}

enum { CHECKSUM, DAMAGED_GUARDS, POISON_LEFT };

bool holds_poison(uint4 bits, uint element_bytes, uint poison) {
    if (element_bytes == 1) return any(as_uchar16(bits) == (uchar16)((uchar)poison));
    if (element_bytes == 2) return any(as_ushort8(bits) == (ushort8)((ushort)poison));
    return any(bits == (uint4)(poison));
}

bool damages_guard(global const uchar *bytes, long first, long begin, long end, uchar guard) {
    bool damaged = false;
    for (long at = first; at < first + 16; at++) damaged |= (at < begin || at >= end) && bytes[at] != guard;
    return damaged;
}

// Adds to the three counters at findings[slot]. Each work-group reads `span` neighbouring vectors.
// `guard` and `poison` are a byte, repeated.
kernel void scan(global const uint4 *memory, long vectors, long span, long begin, long end, uint element_bytes,
                 uint guard, uint poison, global uint *findings, uint slot) {
    local uint group[3];
    if (get_local_id(0) == 0) group[CHECKSUM] = group[DAMAGED_GUARDS] = group[POISON_LEFT] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    const long first = get_group_id(0) * span, last = min(first + span, vectors);
    uint4 sums = 0;
    bool damaged = false, poisoned = false;
    for (long at = first + get_local_id(0); at < last; at += get_local_size(0)) {
        const uint4 bits = memory[at];
        const uint4 mixed = (bits ^ bits >> 16) * 2246822519u + (uint)at * 2654435761u + (uint4)(1, 2, 3, 4);
        sums += (mixed ^ mixed >> 15) * 3266489917u;
        poisoned |= holds_poison(bits, element_bytes, poison);
        if (16 * at < begin || 16 * at + 16 > end)
            damaged |= damages_guard((global const uchar *)memory, 16 * at, begin, end, (uchar)guard);
    }

    atomic_add(group + CHECKSUM, sums.x + sums.y + sums.z + sums.w);
    if (damaged) atomic_inc(group + DAMAGED_GUARDS);
    if (poisoned) atomic_inc(group + POISON_LEFT);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        for (int counter = 0; counter < 3; counter++)
            if (group[counter]) atomic_add(findings + slot + counter, group[counter]);
}

// Copies the elements at `where` to findings[start...], so that one small read brings them to the host.
kernel void gather(global const uchar *tensor, uint element_bytes, global const long *where, long count,
                   global uchar *findings, long start) {
    const long at = get_global_id(0);
    if (at >= count) return;
    for (uint byte = 0; byte < element_bytes; byte++)
        findings[start + at * element_bytes + byte] = tensor[where[at] * element_bytes + byte];
}

// Fills in the copy engine's 128-byte description of an operand's matrices.
//
// The map starts at its own address, and has two more axes that step by 16 bytes and by 16 GiB. Addresses wrap,
// so with those a kernel reaches a matrix wherever it is: one map serves every buffer and batch, and is made once.

#include "nvidia/hopper.h"

#define SET(field, ...) asm volatile(HOPPER "tensormap.replace.tile." field :: "l"(map), __VA_ARGS__ : "memory")
#define SET_AXIS(axis, size, box)                                       \
    SET("global_dim.global.b1024.b32 [%0], " #axis ", %1;", "r"(size)); \
    SET("box_dim.global.b1024.b32 [%0], " #axis ", %1;", "r"(box));     \
    SET("element_stride.global.b1024.b32 [%0], " #axis ", %1;", "r"(1))
#define SET_STRIDE(axis, bytes) SET("global_stride.global.b1024.b64 [%0], " #axis ", %1;", "l"(bytes))

__kernel void describe(__global uint *maps, int index, int length, int lines, long pitch_bytes, int box_length,
                       int box_lines) {
    __global uint *map = maps + 32 * index;
    for (int word = 0; word < 32; word++) map[word] = 0;
    SET("global_address.global.b1024.b64 [%0], %1;", "l"(map));
    SET("rank.global.b1024.b32 [%0], %1;", "r"(3));
    SET("elemtype.global.b1024.b32 [%0], %1;", "n"(ELEMENT_BYTES / 2));  // unsigned, of 1, 2 or 4 bytes
    SET_AXIS(0, length, box_length);
    SET_AXIS(1, lines, box_lines);
    SET_AXIS(2, 1 << 30, 1);
    SET_AXIS(3, 1 << 30, 1);
    SET_STRIDE(0, pitch_bytes);
    SET_STRIDE(1, 16L);
    SET_STRIDE(2, 1L << 34);
    if (box_length * ELEMENT_BYTES == 128) SET("swizzle_mode.global.b1024.b32 [%0], %1;", "n"(3));
    else SET("swizzle_mode.global.b1024.b32 [%0], %1;", "n"(2));
    asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
}

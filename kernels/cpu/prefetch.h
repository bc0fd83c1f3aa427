// Asks for the memory that comes next, a share at each turn between multiplications, so that it arrives
// while they run. A CPU's own prefetcher only follows reads that have begun. Any address is safe to ask for.

#include "cpu/terms.h"

#define CACHE_LINE 64
#define LINE_PAIR (2 * CACHE_LINE)
// OpenCL's own prefetch() is a call on Intel's runtime, and nothing on PoCL.
#define PREFETCH(address, is_written) __builtin_prefetch(address, is_written, 2)

// Runs of `length` bytes that start `pitch` apart.
typedef struct {
    __global const char *run;
    long pitch;
    int length, at;
    int left, share;  // in pairs of lines, which halves the counting
} Ahead;

INLINE Ahead runs_ahead(__global const element_t *first, int runs, int length, long pitch, int turns) {
    Ahead ahead = {(__global const char *)first, pitch * sizeof(element_t), length * sizeof(element_t)};
    if (((size_t)first | ahead.pitch) % CACHE_LINE) ahead.length += CACHE_LINE - 1;
    ahead.left = runs * steps_over(ahead.length, LINE_PAIR);
    ahead.share = steps_over(ahead.left, turns);
    return ahead;
}

INLINE Ahead part_ahead(Operand part, int most_width, int turns) {
    const int width = part.access == STRIDED ? 0 : min((index_t)most_width, part.x_count);
    return part.along_k ? runs_ahead(part.data, width, part.k_end, part.x_stride, turns)
                        : runs_ahead(part.data, part.k_end, width, part.k_stride, turns);
}

INLINE void take_turn(Ahead *ahead) {
    if (ahead->left <= 0) return;
    ahead->left -= ahead->share;
    UNROLL_BY(1) for (int pair = 0; pair < ahead->share; pair++) {
        PREFETCH(ahead->run + ahead->at, false);
        PREFETCH(ahead->run + ahead->at + CACHE_LINE, false);
        ahead->at += LINE_PAIR;
        if (ahead->at >= ahead->length) ahead->at = 0, ahead->run += ahead->pitch;
    }
}

// Vectors whose width is a macro and may be 1, so that code is written once for every width.

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
// Unrolling is a hint, and PoCL would print these two on the user's terminal.
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wconstant-logical-operand"

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

#define SUFFIX_1
#define SUFFIX_2 2
#define SUFFIX_4 4
#define SUFFIX_8 8
#define SUFFIX_16 16

// WIDE(float, 4) is float4 and WIDE(float, 1) is float. It widens as_ and convert_ functions too.
#define WIDE(name, width) PASTE(name, PASTE(SUFFIX_, width))
#define CONVERT(type, width) WIDE(PASTE(convert_, type), width)
#define AS(type, width) WIDE(PASTE(as_, type), width)

// These need only the alignment of one element.
#define vload1(index, from) ((from)[index])
#define vstore1(value, index, to) ((to)[index] = (value))
#define VLOAD_(width) vload##width  // not by PASTE: PoCL defines the bare names as macros
#define VSTORE_(width) vstore##width
#define VLOAD(width, from) VLOAD_(width)(0, from)
#define VSTORE(width, value, to) VSTORE_(width)(value, 0, to)

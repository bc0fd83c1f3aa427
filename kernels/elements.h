// Element types. Memory holds an element's raw bits, and arithmetic is on its value, so F16 and BF16 work
// on devices that have neither. Python names a tensor's type with an option such as -DLHS_TYPE=F16.

#include "vectors.h"

// Numbers, so that #if can compare types.
#define TYPE_ID(type) PASTE(ID_, type)
#define ID_F32 1
#define ID_F16 2
#define ID_BF16 3
#define ID_U8 4
#define ID_S8 5
#define ID_U16 6
#define ID_S16 7
#define ID_U32 8
#define ID_S32 9
#define IS_FLOAT(type) (TYPE_ID(type) <= ID_BF16)

// The C type that holds one element in memory.
#define STORED(type) PASTE(STORED_, type)
#define STORED_F32 float
#define STORED_F16 ushort
#define STORED_BF16 ushort
#define STORED_U8 uchar
#define STORED_S8 char
#define STORED_U16 ushort
#define STORED_S16 short
#define STORED_U32 uint
#define STORED_S32 int

// TO_FLOAT(type, width)(stored) is exact; FROM_FLOAT(type, width)(floats) rounds to nearest even.
#define TO_FLOAT(type, width) PASTE(PASTE(float_of_, type), PASTE(_, width))
#define FROM_FLOAT(type, width) PASTE(PASTE(type, _of_float_), width)

#define DEFINE_FLOAT_CONVERSIONS(n)                                                     \
    INLINE WIDE(float, n) float_of_F32_##n(WIDE(float, n) stored) { return stored; }    \
    INLINE WIDE(float, n) F32_of_float_##n(WIDE(float, n) value) { return value; }      \
    INLINE WIDE(float, n) float_of_F16_##n(WIDE(ushort, n) stored) {                    \
        return WIDE(vload_half, n)(0, (const __private half *)&stored);                 \
    }                                                                                   \
    INLINE WIDE(ushort, n) F16_of_float_##n(WIDE(float, n) value) {                     \
        WIDE(ushort, n) stored;                                                         \
        PASTE(WIDE(vstore_half, n), _rte)(value, 0, (__private half *)&stored);         \
        return stored;                                                                  \
    }                                                                                   \
    INLINE WIDE(float, n) float_of_BF16_##n(WIDE(ushort, n) stored) {                   \
        return AS(float, n)(CONVERT(uint, n)(stored) << 16);                            \
    }                                                                                   \
    INLINE WIDE(ushort, n) BF16_of_float_##n(WIDE(float, n) value) {                    \
        const WIDE(uint, n) bits = AS(uint, n)(value);                                  \
        const WIDE(uint, n) rounded = bits + 0x7fffu + (bits >> 16 & 1u);               \
        return CONVERT(ushort, n)((value != value ? bits | 0x400000u : rounded) >> 16); \
    }

DEFINE_FLOAT_CONVERSIONS(1)
DEFINE_FLOAT_CONVERSIONS(2)
DEFINE_FLOAT_CONVERSIONS(4)
DEFINE_FLOAT_CONVERSIONS(8)
DEFINE_FLOAT_CONVERSIONS(16)

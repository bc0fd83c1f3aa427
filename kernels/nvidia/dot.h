// The dot product of four signed bytes, on SM 6.1 and later.

INLINE int multiply_add(uint a, uint b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

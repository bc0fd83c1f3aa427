// Single instructions for what the streaming kernels would otherwise spend many on.

// A function that puts each word of a vector through PTX code, as its %0.
#define DEFINE_PTX(name, code)                                                                    \
    INLINE words_t name(words_t vector) {                                                         \
        uint words[vector_words];                                                                 \
        VSTORE(vector_words, vector, words);                                                      \
        UNROLL for (int word = 0; word < vector_words; word++) __asm__(code : "+r"(words[word])); \
        return VLOAD(vector_words, words);                                                        \
    }

// From a float's bits to the nearest byte, which is what SATURATE_ONLY allows.
#if IS_SIGNED
DEFINE_PTX(saturated, "cvt.rni.sat.s8.f32 %0, %0;")
#else
DEFINE_PTX(saturated, "cvt.rni.sat.u8.f32 %0, %0;")
#endif

// Between a 16-bit float in a word's low half and a float's bits.
#if TYPE_ID(TYPE) == ID_F16
DEFINE_PTX(widened, "{ .reg .b16 low, high; mov.b32 {low, high}, %0; cvt.f32.f16 %0, low; }")
DEFINE_PTX(narrowed, "cvt.rn.f16x2.f32 %0, %0, %0;")
#else
#define widened(bits) ((bits) << 16)
DEFINE_PTX(narrowed, "cvt.rn.bf16x2.f32 %0, %0, %0;")
#endif

#if IS_FLOAT(TYPE)
DEFINE_PTX(rough_log2, "lg2.approx.f32 %0, %0;")

// The instruction's error is absolute near 1, so there a series takes over.
INLINE values_t short_log2(values_t x) {
    const values_t d = x - 1.0f;
    values_t series = fma(d, (values_t)(-M_LOG2E_F / 4), (values_t)(M_LOG2E_F / 3));
    series = fma(d, fma(d, series, (values_t)(-M_LOG2E_F / 2)), (values_t)M_LOG2E_F);
    return fabs(d) < 0.0625f ? d * series : as_values(rough_log2(as_words(x)));
}
#endif

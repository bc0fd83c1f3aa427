// Loads of F32, F16 and BF16. operands.h says what they must do.

// Whole registers, or compilers unpack 16-bit elements as soon as they are loaded.
#if TYPE_ID(LHS_TYPE) == ID_F32
#define RAW WIDE(float, vector)
#define ELEMENTS_OF_PIXEL as_float4
#else
#define HALVED_4 2
#define HALVED_8 4
#define HALVED_16 8
#define RAW WIDE(uint, PASTE(HALVED_, vector))
#define ELEMENTS_OF_PIXEL convert_ushort4
#endif
typedef RAW raw_t;

INLINE element_t read_element(Operand operand, index_t x, index_t k, bool check_k) {
    if (check_k && k >= operand.k_end) return 0;
    return *address_of(operand, min(x, operand.x_count - 1), k);
}

INLINE word_t load_word(Operand operand, index_t x, index_t k, bool check_k) {
    return TO_FLOAT(LHS_TYPE, 1)(read_element(operand, x, k, check_k));
}

INLINE raw_t fetch(Operand operand, texture_t texture, index_t x, index_t k, bool check_k) {
    const int dk = operand.along_k, dx = !dk;
    if (operand.along_k) x = min(x, operand.x_count - 1);

    if (operand.access == ALIGNED && !operand.in_image) {
        if (check_k && k >= operand.k_end) return 0;
        return *(__global const raw_t *)address_of(operand, dx ? min(x, operand.x_count - vector) : x, k);
    }
    if (operand.access == UNALIGNED && (dk || x + vector <= operand.x_count) &&
        (!check_k || k + dk * (vector - 1) < operand.k_end))
        return PASTE(as_, RAW)(VLOAD(vector, address_of(operand, x, k)));

    union {
        element_t one[vector];
        WIDE(STORED(LHS_TYPE), 4) four[vector / 4];
        raw_t all;
    } run;
    if (operand.in_image) {
        UNROLL for (int i = 0; i < vector; i += 4) {
            const bool past_end = check_k && k + dk * i >= operand.k_end;
            run.four[i / 4] =
                ELEMENTS_OF_PIXEL(past_end ? (uint4)0 : read_pixel(operand, texture, x + dx * i, k + dk * i));
        }
    } else {
        UNROLL for (int i = 0; i < vector; i++) run.one[i] = read_element(operand, x + dx * i, k + dk * i, check_k);
    }
    return run.all;
}

INLINE words_t decode(Operand operand, raw_t raw) {
    return TO_FLOAT(LHS_TYPE, vector)(AS(STORED(LHS_TYPE), vector)(raw));
}

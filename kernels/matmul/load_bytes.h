// Loads of 8-bit operands. operands.h says what they must do.
//
// Unsigned bytes become signed ones by flipping their top bit (the zero points move with them), so one
// signed dot product serves every mix of types.

typedef words_t raw_t;

// The flip, which is also the stored value that decodes to zero.
INLINE uint flip_of(Operand operand) { return operand.is_unsigned ? 0x80808080u : 0; }

// Four bytes from x, k (in elements) on, a step of dx, dk apart.
INLINE uint gather_bytes(Operand operand, index_t x, index_t k, int dx, int dk, bool check_k) {
    uint bytes = 0;
    UNROLL for (int i = 0; i < 4; i++) {
        const bool past_end = check_k && k + dk * i >= operand.k_end;
        const index_t inside = min(x + dx * i, operand.x_count - 1);
        bytes |= (past_end ? flip_of(operand) & 0xff : *address_of(operand, inside, k + dk * i)) << 8 * i;
    }
    return bytes;
}

// Four bytes that are neighbours in a buffer.
INLINE uint read_bytes(Operand operand, index_t x, index_t k, bool check_k) {
    const int dk = operand.along_k, dx = !dk;
    if (operand.along_k) x = min(x, operand.x_count - 1);
    if (operand.access == ALIGNED) {
        if (check_k && k >= operand.k_end) return flip_of(operand);
        return *(__global const uint *)address_of(operand, dx ? min(x, operand.x_count - 4) : x, k);
    }
    if (operand.access == UNALIGNED && (dk || x + 4 <= operand.x_count) && (!check_k || k + dk * 3 < operand.k_end))
        return as_uint(vload4(0, address_of(operand, x, k)));
    return gather_bytes(operand, x, k, dx, dk, check_k);
}

INLINE word_t load_word(Operand operand, index_t x, index_t k, bool check_k) {
    return flip_of(operand) ^ (operand.along_k ? read_bytes(operand, x, 4 * k, check_k)
                                               : gather_bytes(operand, x, 4 * k, 0, 1, check_k));
}

// Across K, each four of the result are a square of bytes: four values of k by four of x.
INLINE raw_t fetch(Operand operand, texture_t texture, index_t x, index_t k, bool check_k) {
    if (operand.along_k) x = min(x, operand.x_count - 1);
    if (operand.along_k && operand.access == ALIGNED && !operand.in_image) {
        if (check_k && 4 * k >= operand.k_end) return flip_of(operand);
        return *(__global const raw_t *)address_of(operand, x, 4 * k);
    }
    WORD_ARRAY(run, vector);
    UNROLL for (int i = 0; i < vector; i++) {
        const index_t at_x = operand.along_k ? x : x + i / 4 * 4, at_k = 4 * k + (operand.along_k ? 4 * i : i % 4);
        if (!operand.in_image)
            run[i] = read_bytes(operand, at_x, at_k, check_k);
        else if (check_k && at_k >= operand.k_end)
            run[i] = flip_of(operand);
        else
            run[i] = as_uint(convert_uchar4(read_pixel(operand, texture, at_x, at_k)));
    }
    return *(raw_t *)run;
}

INLINE uint4 transpose_bytes(uint4 lines) {
    const uint2 even = (lines.xz & 0x00ff00ffu) | (lines.yw << 8 & 0xff00ff00u);
    const uint2 odd = (lines.xz >> 8 & 0x00ff00ffu) | (lines.yw & 0xff00ff00u);
    const uint2 first = (uint2)(even.x, odd.x), second = (uint2)(even.y, odd.y);
    return (uint4)((first & 0xffffu) | second << 16, first >> 16 | (second & 0xffff0000u));
}

INLINE words_t decode(Operand operand, raw_t raw) {
    union {
        raw_t all;
        uint4 square[vector / 4];
    } run = {raw};
    if (!operand.along_k)
        UNROLL for (int i = 0; i < vector / 4; i++) run.square[i] = transpose_bytes(run.square[i]);
    return run.all ^ flip_of(operand);
}

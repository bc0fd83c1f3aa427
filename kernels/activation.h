// activate(x, a, b) on ACTIVATION_WIDTH floats at once, for the function that -DACTIVATION names.
// None overflows on the way to a finite result. Comparisons keep NaN, which fmax() and clamp() would lose.

#include "vectors.h"

typedef WIDE(float, ACTIVATION_WIDTH) activated_t;

#define DEFINE_ACTIVATION(name, formula) \
    INLINE activated_t activation_##name(activated_t x, float a, float b) { return formula; }

INLINE activated_t at_least(activated_t x, float low) { return x < low ? (activated_t)low : x; }
INLINE activated_t at_most(activated_t x, float high) { return x > high ? (activated_t)high : x; }

INLINE activated_t sigmoid_of(activated_t x) {
    const activated_t tail = exp(-fabs(x));
    return (x < 0.0f ? tail : (activated_t)1.0f) / (1.0f + tail);
}

// For a 16-bit result, in a third of erfc()'s instructions. The polynomial is a minimax fit to log2 of the
// normal distribution's tail, and leaves an error under two float32 ulp of x.
INLINE activated_t short_gelu(activated_t x) {
    const float terms[] = {-4.96119924e-07f, 5.80356254e-06f, -4.19166327e-07f, -6.50208327e-04f, 7.80803384e-03f,
                           -5.30433357e-02f, -4.5902881e-01f, -1.15112388f, -1.0f};
    const activated_t size = fmin(fabs(x), (activated_t)14.0f);
    activated_t exponent = 1.3579661e-08f;
    UNROLL for (int i = 0; i < 9; i++) exponent = exponent * size + terms[i];
    return at_least(x, 0.0f) - size * exp2(exponent);
}

DEFINE_ACTIVATION(identity, x)
DEFINE_ACTIVATION(relu, at_least(x, 0.0f))
DEFINE_ACTIVATION(bounded_relu, at_most(at_least(x, 0.0f), a))
DEFINE_ACTIVATION(lu_bounded_relu, at_most(at_least(x, b), a))
DEFINE_ACTIVATION(leaky_relu, x < 0.0f ? a * x : x)
DEFINE_ACTIVATION(soft_relu, at_least(x, 0.0f) + log1p(exp(-fabs(x))))
DEFINE_ACTIVATION(elu, x < 0.0f ? a * expm1(x) : x)
DEFINE_ACTIVATION(logistic, sigmoid_of(x))
DEFINE_ACTIVATION(tanh, a * tanh(b * x))
DEFINE_ACTIVATION(abs, fabs(x))
DEFINE_ACTIVATION(square, x * x)
DEFINE_ACTIVATION(sqrt, sqrt(x))
DEFINE_ACTIVATION(linear, a * x + b)
DEFINE_ACTIVATION(hard_swish, x * (at_most(at_least(x + 3.0f, 0.0f), 6.0f) * (1.0f / 6.0f)))
DEFINE_ACTIVATION(swish, x * sigmoid_of(a * x))
#if ACTIVATION_IS_SHORT
DEFINE_ACTIVATION(gelu, short_gelu(x))
#else
DEFINE_ACTIVATION(gelu, 0.5f * x * erfc(x * -M_SQRT1_2_F))
#endif
DEFINE_ACTIVATION(gelu_tanh, x * sigmoid_of(x * (1.5957691216f + 0.0713548163f * x * x)))

#define activate ACTIVATION  // such as activation_relu

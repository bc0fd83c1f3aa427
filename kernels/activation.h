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
DEFINE_ACTIVATION(gelu, 0.5f * x * erfc(x * -M_SQRT1_2_F))
DEFINE_ACTIVATION(gelu_tanh, x * sigmoid_of(x * (1.5957691216f + 0.0713548163f * x * x)))

#define activate ACTIVATION  // such as activation_relu

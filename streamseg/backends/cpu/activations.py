"""The hyperbolic tangent and the sigmoid of a vector, to within 1e-6."""

from streamseg.backends.cpu.simd import Vector, maximum, minimum, multiply_add
from streamseg.jit import inner

_SATURATION = 9.0
_NUMERATOR = 1.3354459e-08, 2.0608935e-05, 0.0034955791, 0.13381018, 1.0
_DENOMINATOR = 7.7764753e-07, 0.00032856202, 0.025876949, 0.46714333, 1.0
"""These polynomials in the argument's square, highest power first, were fitted for the least relative error."""


@inner
def tanh(x: Vector) -> Vector:
    x = minimum(maximum(x, -_SATURATION), _SATURATION)
    square, (a, b, c, d, e), (f, g, h, i, j) = x * x, _NUMERATOR, _DENOMINATOR
    numerator = (((a * square + b) * square + c) * square + d) * square + e
    denominator = (((f * square + g) * square + h) * square + i) * square + j
    return x * numerator / denominator


@inner
def sigmoid(x: Vector) -> Vector:
    return multiply_add(0.5, 0.5, tanh(0.5 * x))

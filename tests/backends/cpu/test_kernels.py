"""The CPU's compiled loops against NumPy in float64, at sizes that do not fill their tiles."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from streamseg.backends.cpu.integers import multiply_integers, packed_integers
from streamseg.backends.cpu.matrices import multiply, packed
from streamseg.backends.cpu.winograd import convolve, transformed
from streamseg.models.weights import Layer
from tests.support import ROOT


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@given(st.integers(1, 130), st.integers(1, 20), st.integers(1, 40), st.integers(1, 5))
def test_a_product_with_more_inputs_than_channels_is_a_convolution(rows, channels, outputs, taps):
    x, weight, bias = normal(rows + taps - 1, channels), normal(outputs, channels, taps), normal(outputs)
    found = multiply(x, packed(weight, bias))
    expected = np.einsum("rct,oct->ro", sliding_window_view(x, taps, axis=0), weight, dtype=np.float64) + bias
    np.testing.assert_allclose(found[:, :outputs], expected, atol=1e-4)
    np.testing.assert_array_equal(multiply(x[1:], packed(weight, bias)), found[1:])


@given(st.integers(1, 19), st.integers(1, 19), st.sampled_from([(1, 1), (2, 1), (2, 2)]), st.booleans())
def test_winograds_convolution_equals_the_plain_one(height, width, stride, with_skip):
    x, layer = normal(height, width, 16), Layer(normal(32, 16, 3, 3), normal(32))
    patches = sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))[:: stride[0], :: stride[1]]
    expected = np.einsum("hwcij,ocij->hwo", patches, layer.weight, dtype=np.float64) + layer.bias
    skip = normal(*expected.shape)
    found = convolve(x, transformed(layer, stride), stride, skip if with_skip else skip[:0])
    np.testing.assert_allclose(found, np.maximum(expected + with_skip * skip, 0), atol=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("used", [1, 2, 3, 7, 32, 192])
def test_integer_sums_do_not_overflow_when_the_inputs_are_the_weights(sign, used):
    """That is when a sum is largest. The rows differ in level, and one is silent."""
    pattern = (np.arange(192) < used).astype(np.float32)
    x, weight = np.outer([1, 0, 1e-6, 1e6, 3], pattern).astype(np.float32), np.tile(sign * pattern, (16, 1))
    found = multiply_integers(x, packed_integers(weight, np.zeros(16, np.float32), 0 * pattern))
    np.testing.assert_allclose(found, x @ weight.T, rtol=0.04)


def test_the_integer_product_is_close_and_its_weights_rounding_cancels_for_the_usual_input():
    x, weight, bias = normal(61, 192).clip(0), normal(48, 192), normal(48)
    expected = x @ weight.T + bias
    errors = multiply_integers(x, packed_integers(weight, bias, x.mean(axis=0))) - expected
    assert errors.std() < 0.015 * expected.std()
    assert errors.mean(axis=0).std() < 0.002 * expected.std()


@pytest.mark.slow
def test_a_processor_without_avx2_gets_the_same_integers_from_plain_instructions():
    program = """
import sys
from tests.backends.cpu.test_kernels import integer_product
sys.stdout.buffer.write(integer_product().tobytes())
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    found = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)
    np.testing.assert_allclose(np.frombuffer(found, np.float32), integer_product().ravel(), atol=1e-4)


def integer_product():
    x = normal(5, 128).clip(0)
    return multiply_integers(x, packed_integers(normal(32, 128), normal(32), x[0]))

"""CAM++'s weights are made to suit FP16 without changing the network. These tests need no GPU."""

import numpy as np
import pytest

from streamseg.backends.cuda.embedder_rounding import centre_tdnn, fit_norm, round_taps
from streamseg.errors import ModelError
from streamseg.models.load import load_embedder
from streamseg.models.weights import Affine
from tests.support import embedder_oracle as oracle


def rounded(values):
    return values.astype(np.float16).astype(float)


def test_taps_keep_their_sum():
    weight = np.random.default_rng(0).normal(size=(32, 32, 3, 3)).astype(np.float32)
    found = round_taps(weight)
    np.testing.assert_array_equal(found, rounded(found))
    np.testing.assert_allclose(found, weight, rtol=0, atol=2**-8)
    assert (found - weight).sum((2, 3)).std() < 0.1 * (rounded(weight) - weight).sum((2, 3)).std()


def test_a_fitted_norm_is_the_same_norm_within_a_fraction_of_fp16s_step():
    scale, shift = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
    scale[:2], shift[1:3] = (0, 1e-12), 0
    fitted, factors = fit_norm(Affine(scale, shift))
    assert (factors > 0).all()
    np.testing.assert_allclose(rounded(fitted.scale) / factors, scale, rtol=3e-7, atol=1e-7)
    assert (rounded(fitted.shift) / factors - shift).std() < 0.2 * (rounded(shift) - shift).std()


def test_a_norm_beyond_fp16_is_refused():
    with pytest.raises(ModelError, match="FP16"):
        fit_norm(Affine(np.float32([1, 1e5]), np.float32([0, 0])))


def test_centring_changes_nothing_that_a_layer_sees(models):
    weights = load_embedder("campplus", models)
    centred, floor = centre_tdnn(weights)
    assert np.median(floor) < -0.1
    sums, later = np.split(np.random.default_rng(0).normal(0, 0.3, (512, 50)), [128])
    before = np.vstack([oracle.relu(sums + weights.tdnn.bias[:, None]), later])
    after = np.vstack([np.maximum(sums + centred.tdnn.bias[:, None], floor[:, None]), later])
    old, new = weights.blocks[0], centred.blocks[0]
    for one, other in zip([*old.layers, old], [*new.layers, new], strict=True):
        inputs = len(one.norm.scale)
        np.testing.assert_allclose(
            oracle.activate(after[:inputs], other.norm), oracle.activate(before[:inputs], one.norm), atol=1e-4
        )

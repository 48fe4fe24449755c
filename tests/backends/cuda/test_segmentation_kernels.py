"""Every kernel of the segmentation network against float64, each from the input that it really had."""

import numpy as np
import pytest
from scipy.special import log_softmax

from streamseg.backends.base import Window, Write
from streamseg.backends.cuda.packing import EMPHASIS
from streamseg.models.load import load_segmentation
from streamseg.models.weights import POWERSET, Affine, LstmLayer
from tests.support import exact, speech

pytestmark = pytest.mark.gpu

WINDOW = 160_000
CAPACITY = 1 << 18
POSITION = 3 * CAPACITY - 70_001
SPANS = [(0, WINDOW), (100_003, 190_000), (40_500, 40_500 + WINDOW)]


@pytest.fixture(scope="module")
def weights(models):
    return load_segmentation(models)


@pytest.fixture(scope="module")
def audio():
    return speech(start_s=6, end_s=19) + np.float32(0.02)


@pytest.fixture(scope="module", params=[None, 75], ids=["native", "sm_75"])
def device(request):
    from streamseg.backends.cuda.device import Device

    return Device(arch=request.param)


@pytest.fixture(scope="module", params=["few", "many"])
def seen(request, device, weights, audio):
    """What each stage left for the last three windows of a batch; `many` is too many for `recur_single`."""
    from streamseg.backends.cuda.rings import Rings
    from streamseg.backends.cuda.segmenter import Chain, DeviceWeights, Workspace
    from streamseg.backends.cuda.uploader import Uploader

    windows = len(SPANS) + (device.multiprocessors // 2 if request.param == "many" else 0)
    rings, uploaded, work = Rings(device), DeviceWeights(device, weights), Workspace(device, windows)
    ring, uploader = rings.open(CAPACITY), Uploader(device, rings)
    spans = [(0, 50_000)] * (windows - len(SPANS)) + SPANS
    cuts = [Window(ring, POSITION + start, POSITION + end) for start, end in spans]
    uploader.stage([Write(ring, POSITION, audio)], cuts, windows)
    uploader.launch(windows)
    outputs = {
        "measure_windows": {"sums": work.sums},
        "unfold": {"emphasised": work.emphasised, "anchors": work.anchors},
        "sinc_pool": {"pooled": work.pooled[0]},
        "conv_pool_first": {"pooled": work.pooled[1]},
        "conv_pool_second": {"pooled": work.pooled[2]},
        "normalize": {"states": work.features},
        "project_features": {"gates": work.gates},
        "project_states": {"gates": work.gates},
        "recur_batch" if request.param == "many" else "recur_single": {"states": work.states},
        "classify": {"log_probabilities": work.log_probabilities},
    }
    seen, chain = {}, Chain(device, uploaded, work, windows)
    for stage in chain.front(uploader.message, 0) + chain.back():
        for array in outputs[stage.name].values():
            poison = np.full(array[-3:].shape, np.nan, array.dtype)
            device.copy(array[-3:], poison)
            device.wait()
        stage.launch()
        for key, array in outputs[stage.name].items():
            seen.setdefault(key, []).append(device.download(array[-3:]).astype(float))
    return seen | {"scores": work.scores[-3:].copy()}


@pytest.fixture(scope="module")
def windows(audio):
    return np.stack([np.pad(audio[start:end], (WINDOW - end + start, 0)) for start, end in SPANS]).astype(float)


def assert_close(found, expected, tolerance):
    """Check the relative error of every window and channel, and that no single value is far off."""
    assert found.shape == expected.shape
    size = np.sqrt(np.mean(expected**2, axis=1, keepdims=True))
    error = (found - expected) / (size + 0.1 * size.mean())
    assert np.sqrt(np.mean(error**2, axis=1)).max() <= tolerance
    assert np.abs(error).max() <= 30 * tolerance


def centred(x):
    return x - x.mean(axis=1, keepdims=True)


def test_measure_windows(seen, windows):
    expected = np.stack([windows.sum(axis=1), (windows**2).sum(axis=1)], axis=1)
    np.testing.assert_allclose(seen["sums"][0].sum(axis=1), expected, rtol=1e-10)


def test_unfold(seen, windows):
    x = exact.normalise(windows, Affine(1, 0))
    assert_close(seen["anchors"][0], x[:, ::10], 5e-4)
    assert_close(seen["emphasised"][0][:, 1:], x[:, 1:] - EMPHASIS * x[:, :-1], 5e-4)


def test_sinc_pool(seen, windows, weights):
    x = exact.normalise(windows[..., None], weights.wave_norm)
    expected = exact.pool(np.abs(exact.convolve(x, weights.sinc[:, None], 10)))
    assert_close(centred(seen["pooled"][0]), centred(expected), 2e-3)


@pytest.mark.parametrize("stage", [0, 1])
def test_conv_pool(seen, weights, stage):
    conv, found = weights.convs[stage], seen["pooled"][stage + 1]
    x = exact.leaky(exact.normalise(seen["pooled"][stage][..., : conv.weight.shape[1]], weights.norms[stage]))
    assert_close(centred(found[..., :60]), centred(exact.pool(exact.convolve(x, conv.weight))), 2e-3)
    assert not found[..., 60:].any()


def test_normalize(seen, weights):
    expected = exact.leaky(exact.normalise(seen["pooled"][2][..., :60], weights.norms[2]))
    assert_close(seen["states"][0][..., :60], expected, 1e-3)
    assert not seen["states"][0][..., 60:].any()


def gates_of(seen, layer):
    """Return the gates as `[windows, frames, 1024]`, in the order of the model's rows."""
    entry, forget, candidate, output = np.moveaxis(seen["gates"][layer], 4, 0)
    return np.stack([2 * entry, 2 * output, 2 * forget, candidate], axis=3).reshape(len(SPANS), 589, 1024)


@pytest.mark.parametrize("layer", range(4))
def test_lstm_input(seen, weights, layer):
    matrix = weights.lstm[layer].input.reshape(1024, -1)
    expected = seen["states"][layer][..., : matrix.shape[1]] @ matrix.T + weights.lstm[layer].bias.ravel()
    assert_close(gates_of(seen, layer), expected, 2e-3)


@pytest.mark.parametrize("layer", range(4))
def test_recurrence(seen, weights, layer):
    gates_pass_through = LstmLayer(
        np.eye(1024).reshape(2, 512, 1024), weights.lstm[layer].recurrent, np.zeros((2, 512))
    )
    expected = np.concatenate([exact.lstm(gates_of(seen, layer), gates_pass_through, way) for way in (0, 1)], axis=2)
    error = np.abs(seen["states"][layer + 1] - expected)
    assert error.mean(axis=(1, 2)).max() <= 5e-4
    assert error.max() <= 0.1


def test_classify(seen, weights):
    x = seen["states"][4]
    for layer in weights.dense:
        x = exact.leaky(x @ layer.weight.T + layer.bias)
    expected = log_softmax(x @ weights.classifier.weight.T + weights.classifier.bias, axis=2)
    np.testing.assert_allclose(seen["log_probabilities"][0], expected, atol=0.02)
    speaking = np.array([[slot in speakers for speakers in POWERSET] for slot in range(3)])
    np.testing.assert_allclose(
        seen["scores"], speaking @ np.exp(seen["log_probabilities"][0]).swapaxes(1, 2), atol=1e-5
    )

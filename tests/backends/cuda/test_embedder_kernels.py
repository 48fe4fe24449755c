"""Each of the embedders' kernels against float64, as compiled for this card and for a T4."""

import numpy as np
import pytest

from streamseg.models.load import load_embedder
from streamseg.models.weights import Layer
from tests.support import embedder_oracle as oracle
from tests.support import speech

pytestmark = pytest.mark.gpu
SPARE = 64
"""Values after each output, which must stay as they were."""


@pytest.fixture(scope="module", params=[None, 75], ids=["native", "sm_75"])
def device(request):
    from streamseg.backends.cuda.device import Device

    return Device(arch=request.param)


@pytest.fixture(scope="module")
def layers():
    from streamseg.backends.cuda import embedder_layers

    return embedder_layers


@pytest.fixture
def random():
    return np.random.default_rng(3)


def random_layer(random, *shape):
    weight = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float16)
    return Layer(weight.astype(np.float32), random.normal(size=shape[0]).astype(np.float32))


def poisoned(device, like, dtype=np.float16):
    return device.upload(np.full(np.size(like) + SPARE, np.nan, dtype))


def assert_holds(device, array, expected, rtol=1e-3, atol=1e-4):
    """The default tolerance is that of one rounding to FP16."""
    found = device.download(array)
    np.testing.assert_allclose(found[:-SPARE].reshape(np.shape(expected)), expected, rtol, atol)
    assert np.isnan(found[-SPARE:]).all()


@pytest.mark.parametrize("samples", [8000, 8159, 19440])
@pytest.mark.parametrize(("taper", "gain"), [("povey", 1.0), ("hamming", 32768.0)])
def test_filterbank_joins_pieces_across_the_rings_end(device, layers, random, taper, gain, samples):
    from streamseg.backends.cuda.rings import Rings

    rings, audio = Rings(device), speech(start_s=7)[: 1 << 16]
    ring = rings.open(len(audio))
    device.copy(rings.array(ring), audio)
    pieces = random.integers(0, 1 << 40, (3, -(-samples // 270)))
    pieces[:, 5] = 9 * len(audio) - 100
    table = device.pinned((3, 2 + pieces.shape[1]), np.int64)
    table[:] = np.hstack([rings.describe(np.full(3, ring)), pieces])
    clips = audio[(pieces[:, :, None] + np.arange(270)) % len(audio)].reshape(3, -1)[:, :samples]
    expected = np.array([oracle.log_mel(clip * gain, taper) for clip in clips])

    output, filterbank = poisoned(device, expected, np.float32), layers.Filterbank(device, taper, gain)
    filterbank(table, output, expected.shape[1])
    assert_holds(device, output, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("frames", [49, 120, 301])
def test_stem(device, layers, random, frames):
    features = random.normal(-9, 3, (2, frames, 80)).astype(np.float32)
    layer = random_layer(random, 32, 1, 3, 3)
    expected = [oracle.stem(clip, layer).T for clip in features]
    source, output, stem = device.upload(features), poisoned(device, expected), layers.Stem(device, layer)
    stem(source, output, 2, frames)
    assert_holds(device, output, expected)


CONVOLUTIONS = [
    # file, inputs, bands, outputs, taps, stride, shortcut
    ("campplus", 32, 80, 32, (3, 3), (2, 1), True),
    ("campplus", 32, 40, 32, (3, 3), (1, 1), False),
    ("campplus", 32, 40, 32, (3, 3), (2, 1), True),
    ("campplus", 32, 20, 32, (3, 3), (1, 1), False),
    ("campplus", 32, 20, 32, (3, 3), (2, 1), False),
    ("campplus", 320, 1, 128, (1, 5), (1, 2), False),
    ("builtin", 32, 80, 32, (3, 3), (2, 2), True),
    ("builtin", 32, 40, 32, (3, 3), (1, 1), False),
    ("builtin", 32, 40, 64, (3, 3), (2, 2), True),
    ("builtin", 64, 20, 64, (3, 3), (1, 1), False),
    ("builtin", 64, 20, 128, (3, 3), (2, 2), True),
    ("builtin", 128, 10, 128, (3, 3), (1, 1), False),
    ("resnet34", 32, 80, 32, (3, 3), (1, 1), False),
    ("resnet34", 32, 80, 64, (3, 3), (2, 2), True),
    ("resnet34", 64, 40, 64, (3, 3), (1, 1), False),
    ("resnet34", 64, 40, 128, (3, 3), (2, 2), True),
    ("resnet34", 128, 20, 128, (3, 3), (1, 1), False),
    ("resnet34", 128, 20, 256, (3, 3), (2, 2), True),
    ("resnet34", 256, 10, 256, (3, 3), (1, 1), False),
]


@pytest.mark.parametrize(("clips", "frames", "multiprocessors"), [(1, 6, 132), (3, 37, 2)], ids=["short", "many tiles"])
@pytest.mark.parametrize("shape", CONVOLUTIONS, ids=str)
def test_convolution(device, layers, random, monkeypatch, shape, clips, frames, multiprocessors):
    file, inputs, bands, outputs, taps, stride, has_shortcut = shape
    monkeypatch.setattr(device, "multiprocessors", multiprocessors)
    layer = random_layer(random, outputs, inputs, *taps)
    shortcut = random_layer(random, outputs, inputs, 1, 1) if has_shortcut else None
    floor = 0 if has_shortcut else random.normal(0, 0.3, outputs).astype(np.float32)
    if shortcut:
        shortcut.weight[:] *= random.uniform(0.9, 1.1, shortcut.weight.shape)  # it keeps more digits than FP16 has
    convolution = layers.Convolution(device, f"conv2d_{file}", layer, bands, stride, shortcut, floor)
    x = random.normal(size=(clips, frames, bands, inputs)).astype(np.float16)
    sums = np.array([oracle.conv2d(clip.T, layer, stride).T for clip in x])

    source, output, side = device.upload(x), poisoned(device, sums), poisoned(device, sums)
    assert convolution(source, output, clips, frames, shortcut=side) == sums.shape[1]
    assert_holds(device, output, np.maximum(sums, floor))
    if shortcut:
        assert_holds(device, side, [oracle.conv2d(clip.T, shortcut, stride).T for clip in x])
    else:
        residual = random.normal(size=sums.shape).astype(np.float16)
        device.copy(output, residual)
        device.wait()
        convolution(source, output, clips, frames, residual=output)
        assert_holds(device, output, np.maximum(sums + residual, floor))


@pytest.mark.parametrize("multiprocessors", [132, 1], ids=["few", "many"])
@pytest.mark.parametrize(("clips", "frames"), [(1, 25), (7, 60), (2, 61), (1, 100), (1, 201)])
def test_dense_blocks_fill_the_whole_board(device, models, random, monkeypatch, clips, frames, multiprocessors):
    from streamseg.backends.cuda.embedder_dense import DenseBlocks

    monkeypatch.setattr(device, "multiprocessors", multiprocessors)
    blocks = load_embedder("campplus", models).blocks
    dense = DenseBlocks(device, blocks)
    # A level that drifts gives every segment a gate of its own.
    x = (oracle.relu(random.normal(size=(clips, frames, 128))) * np.linspace(0.2, 1, frames)[:, None]).astype("f2")

    board = device.zeros((clips, frames, dense.pitch), np.float16)
    dense.clear(board, clips, frames)
    start = device.download(board)
    assert (start.view(np.uint16) == 0xFFFF).all()
    start[:, :, :128] = x
    results = []
    for _ in range(2):
        device.copy(board, start)
        device.wait()
        dense(board, clips, frames)
        results.append(device.download(board))
    np.testing.assert_array_equal(*results)

    for clip in results[0]:
        for expected, found in steps(clip.T, blocks):
            assert np.linalg.norm(found - expected) < 3e-3 * np.linalg.norm(expected)


def steps(board, blocks):
    """What each layer and transit should make of its inputs on the board, and what it made."""
    start, end = 0, 128
    for block in blocks:
        for layer in block.layers:
            yield oracle.dense_layer(board[start:end], layer, block.dilation), board[end : end + 32]
            end += 32
        expected = oracle.transit(board[start:end], block)
        start, end = end, end + len(expected)
        yield expected, board[start:end]
    assert end == len(board)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("frames", [6, 60, 131])
def test_pooling(device, layers, random, frames, masked):
    x = random.normal(1, 2, (3, frames, 200)).astype(np.float16)
    x[:, :, 0], x[:, :, 1] = 1000, -1
    mask = (random.uniform(0.1, 1, (3, frames)) * (np.arange(frames) % 3 > 0)).astype(np.float32)
    expected = [oracle.statistics(oracle.relu(x[i, :, :128].T), mask[i] if masked else None) for i in range(3)]
    source, weights, output = device.upload(x), device.upload(mask), poisoned(device, expected)
    layers.Pooling(device, 128)(source, output, 3, frames, 200, weights if masked else None)
    assert_holds(device, output, expected, atol=3e-4)


@pytest.mark.parametrize(
    ("clips", "inputs", "outputs"), [(1, 1024, 192), (19, 1024, 192), (9, 2560, 192), (9, 5120, 256)]
)
def test_projection(device, layers, random, clips, inputs, outputs):
    layer, x = random_layer(random, outputs, inputs), random.normal(size=(clips, inputs)).astype(np.float16)
    expected = oracle.dense(x.T.astype(float), layer).T
    source, output = device.upload(x), poisoned(device, expected, np.float32)
    projection = layers.Projection(device, layer)
    projection(source, output, clips)
    assert_holds(device, output, expected, rtol=0, atol=2e-5)

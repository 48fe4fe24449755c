"""segmentation-3.0 from its tensors, named as PyTorch or as the ONNX export names them."""

import re

import numpy as np

from streamseg.models.tensors import BadWeightsError, Doubles, Tensors, affine, frozen, layer
from streamseg.models.weights import Affine, Layer, LstmLayer, SegmentationWeights
from streamseg.timebase import SAMPLE_RATE

_LSTM_INPUTS = (60, 256, 256, 256)
_DENSE = (("linear.0", 128, 256), ("linear.1", 128, 128), ("classifier", 7, 128))
_LEAST_HZ = 50
"""These are the lowest edge and the narrowest band of a Sinc filter."""
_FOLDED_SINC = "/sincnet/conv1d.0/Concat_2_output_0"
"""The published ONNX file has the finished filters under this name, and not their bands."""


def segmentation_weights(tensors: Tensors) -> SegmentationWeights:
    exported = not any(name.startswith("lstm.") for name in tensors.names())
    *dense, classifier = _exported_dense(tensors) if exported else _original_dense(tensors)
    return SegmentationWeights(
        wave_norm=_norm(tensors, "sincnet.wav_norm1d", 1),
        sinc=frozen(_sinc_filters(tensors)),
        norms=tuple(_norm(tensors, f"sincnet.norm1d.{i}", channels) for i, channels in enumerate((80, 60, 60))),
        convs=(_layer(tensors, "sincnet.conv1d.1", 60, 80, 5), _layer(tensors, "sincnet.conv1d.2", 60, 60, 5)),
        lstm=tuple(_exported_lstm(tensors) if exported else _original_lstm(tensors)),
        dense=tuple(dense),
        classifier=classifier,
    )


def _norm(tensors: Tensors, name: str, channels: int) -> Affine:
    return affine(tensors.take(f"{name}.weight", channels), tensors.take(f"{name}.bias", channels))


def _layer(tensors: Tensors, name: str, *shape: int) -> Layer:
    return layer(tensors.take(f"{name}.weight", *shape), tensors.take(f"{name}.bias", shape[0]))


def _sinc_filters(tensors: Tensors) -> Doubles:
    """Return forty learned bands, each as a cosine and a sine filter.

    The file holds the first half of the time axis.
    """
    if _FOLDED_SINC in tensors.names():
        return tensors.take(_FOLDED_SINC, 80, 1, 251)[:, 0]
    prefix = "sincnet.conv1d.0.filterbank"
    low_hz = _LEAST_HZ + np.abs(tensors.take(f"{prefix}.low_hz_", 40, 1))
    high_hz = np.minimum(low_hz + _LEAST_HZ + np.abs(tensors.take(f"{prefix}.band_hz_", 40, 1)), SAMPLE_RATE / 2)
    radians_per_hz = tensors.take(f"{prefix}.n_", 1, 125)
    envelope = tensors.take(f"{prefix}.window_", 125) / (radians_per_hz * (high_hz - low_hz))
    half = (np.exp(1j * high_hz * radians_per_hz) - np.exp(1j * low_hz * radians_per_hz)) * -1j * envelope
    analytic = np.hstack([half, np.ones((40, 1)), half[:, ::-1].conj()])
    return np.vstack([analytic.real, analytic.imag])


def _original_dense(tensors: Tensors) -> list[Layer]:
    return [_layer(tensors, name, outputs, inputs) for name, outputs, inputs in _DENSE]


def _original_lstm(tensors: Tensors) -> list[LstmLayer]:
    def both_directions(name: str, *columns: int) -> Doubles:
        pair = np.stack([tensors.take(f"lstm.{name}{way}", 512, *columns) for way in ("", "_reverse")])
        input_gate, forget, cell, output = np.split(pair, 4, axis=1)
        return np.concatenate([input_gate, output, forget, cell], axis=1)

    return [
        LstmLayer(
            input=frozen(both_directions(f"weight_ih_l{i}", inputs)),
            recurrent=frozen(both_directions(f"weight_hh_l{i}", 128)),
            bias=frozen(both_directions(f"bias_ih_l{i}") + both_directions(f"bias_hh_l{i}")),
        )
        for i, inputs in enumerate(_LSTM_INPUTS)
    ]


def _generated_names(tensors: Tensors, prefix: str, count: int) -> list[str]:
    """An export numbers the tensors that it rewrites. The numbers vary between exports; their order does not."""
    names = [name for name in tensors.names() if re.fullmatch(prefix + "[0-9]{1,9}", name)]
    if len(names) != count:
        raise BadWeightsError(f"it has {len(names)} tensors named {prefix}N, not {count}")
    return sorted(names, key=lambda name: int(name.removeprefix(prefix)))


def _exported_dense(tensors: Tensors) -> list[Layer]:
    matrices = _generated_names(tensors, "onnx::MatMul_", len(_DENSE))
    return [
        layer(tensors.take(matrix, inputs, outputs).T, tensors.take(f"{name}.bias", outputs))
        for matrix, (name, outputs, inputs) in zip(matrices, _DENSE, strict=True)
    ]


def _exported_lstm(tensors: Tensors) -> list[LstmLayer]:
    names = _generated_names(tensors, "onnx::LSTM_", 3 * len(_LSTM_INPUTS))
    return [
        LstmLayer(
            input=frozen(tensors.take(names[3 * i + 1], 2, 512, inputs)),
            recurrent=frozen(tensors.take(names[3 * i + 2], 2, 512, 128)),
            bias=frozen(tensors.take(names[3 * i], 2, 1024).reshape(2, 2, 512).sum(axis=1)),
        )
        for i, inputs in enumerate(_LSTM_INPUTS)
    ]

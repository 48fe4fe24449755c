"""Convert a Whisper model from Transformers' form to CTranslate2's. CTranslate2's own converter needs PyTorch."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

_KEPT = ["tokenizer.json", "preprocessor_config.json"]
FILES = ["config.json", "generation_config.json", *_KEPT, "model.safetensors"]


def convert(original: Path, converted: Path) -> None:
    """Read `FILES` from one folder and write the model to another, with the 8-bit weights that it runs on."""
    shape = json.loads((original / "config.json").read_bytes())
    generation = json.loads((original / "generation_config.json").read_bytes())
    spec = WhisperSpec(
        *(shape[f"{half}_{n}"] for half in ("encoder", "decoder") for n in ("layers", "attention_heads"))
    )
    _fill(spec, load_file(original / "model.safetensors"))

    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())  # English-only models have none.
    ids = Tokenizer.from_file(str(original / "tokenizer.json")).get_vocab()
    # Older tokenizers lack the timestamps.
    timestamps = [f"<|{n * 0.02:.2f}|>" for n in range(shape["vocab_size"] - len(ids))]
    spec.register_vocabulary(sorted(ids, key=ids.__getitem__) + timestamps)

    spec.validate()
    spec.optimize(quantization="int8")
    converted.mkdir(exist_ok=True)
    spec.save(str(converted))
    for name in _KEPT:
        shutil.copy(original / name, converted)


def _fill(spec: Any, tensors: Mapping[str, NDArray[Any]]) -> None:
    def put(target: Any, *names: str) -> None:
        """CTranslate2 fuses projections by stacking them. Whisper's keys have no bias."""
        weights = [tensors[f"model.{name}.weight"] for name in names]
        biases = [
            tensors.get(f"model.{name}.bias", np.zeros(len(weight), weight.dtype))
            for name, weight in zip(names, weights, strict=True)
        ]
        for key, parts in zip(
            ("gamma", "beta") if "norm" in names[0] else ("weight", "bias"), (weights, biases), strict=True
        ):
            setattr(target, key, np.concatenate(parts))

    def put_attention(target: Any, name: str, fused: list[list[str]]) -> None:
        put(target.layer_norm, f"{name}_layer_norm")
        for linear, projections in zip(target.linear, [*fused, ["out"]], strict=True):
            put(linear, *(f"{name}.{projection}_proj" for projection in projections))

    put(spec.encoder.conv1, "encoder.conv1")
    put(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = tensors["model.decoder.embed_tokens.weight"]
    for half in ("encoder", "decoder"):
        stack = getattr(spec, half)
        stack.position_encodings.encodings = tensors[f"model.{half}.embed_positions.weight"]
        put(stack.layer_norm, f"{half}.layer_norm")
        for index, layer in enumerate(stack.layer):
            name = f"{half}.layers.{index}"
            put_attention(layer.self_attention, f"{name}.self_attn", [["q", "k", "v"]])
            if half == "decoder":
                put_attention(layer.attention, f"{name}.encoder_attn", [["q"], ["k", "v"]])
            put(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            put(layer.ffn.linear_0, f"{name}.fc1")
            put(layer.ffn.linear_1, f"{name}.fc2")

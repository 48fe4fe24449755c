"""The published files of each model: names, addresses, sizes and digests."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from streamseg.errors import ModelError

HUGGING_FACE, MODELSCOPE = "HF_ENDPOINT", "MODELSCOPE_ENDPOINT"
_HUBS = {HUGGING_FACE: "https://huggingface.co", MODELSCOPE: "https://modelscope.cn"}
"""This holds each hub under the variable that names a mirror of it."""
_SPEAKRS = "avencera/speakrs-models/resolve/67f963b6a1d94fcd4678948237b3cc8bd69bf1d8"


class MissingModelError(ModelError):
    """A model is not here and cannot be fetched. `cause` says why in a few words, for a notice."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class ModelFile:
    name: str
    size: int
    sha256: str
    hub: str
    path: str
    gated: bool = False
    """Its hub wants an account, so it is downloaded only with a token."""

    @property
    def url(self) -> str:
        return f"{hub_address(self.hub)}/{self.path}"

    def matches(self, data: bytes) -> bool:
        return len(data) == self.size and hashlib.sha256(data).hexdigest() == self.sha256


MODELS: dict[str, tuple[ModelFile, ...]] = {
    "segmentation": (
        ModelFile(
            "segmentation-3.0.safetensors",
            5_897_576,
            "88e7883cf56f679170e162419efddf970f929915281ebce80e351c42b5a7115d",
            HUGGING_FACE,
            f"{_SPEAKRS}/segmentation-3.0.safetensors",
        ),
        ModelFile(
            "segmentation-3.0.onnx",
            5_986_908,
            "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
            HUGGING_FACE,
            "onnx-community/pyannote-segmentation-3.0/resolve/main/onnx/model.onnx",
        ),
        ModelFile(
            "pytorch_model.bin",
            5_905_440,
            "da85c29829d4002daedd676e012936488234d9255e65e86dfab9bec6b1729298",
            HUGGING_FACE,
            "pyannote/segmentation-3.0/resolve/main/pytorch_model.bin",
            gated=True,
        ),
    ),
    "campplus": (
        ModelFile(
            "campplus_cn_en_common.pt",
            28_044_640,
            "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
            MODELSCOPE,
            "models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0/campplus_cn_en_common.pt",
        ),
    ),
    "resnet34": (
        ModelFile(
            "wespeaker-multimask-tail.safetensors",
            26_527_656,
            "b97b090ceebcf10924732ad4552a2d867d76d38dcc1409a13687a6ba71ff1ef3",
            HUGGING_FACE,
            f"{_SPEAKRS}/wespeaker-multimask-tail.safetensors",
        ),
    ),
}
"""Any one file of a model will do. They are tried in this order."""


def hub_address(hub: str) -> str:
    return (os.environ.get(hub) or _HUBS[hub]).rstrip("/")


def cache_folder() -> Path:
    return platformdirs.user_cache_path("streamseg", appauthor=False) / "models"


def file_names(model: str) -> str:
    """Return the names that a model may have in a folder, for messages."""
    first, *others = (file.name for file in MODELS[model])
    return f"{first} (or {' or '.join(others)})" if others else first


def find_published(model: str, folder: Path) -> Path | None:
    """Return the first of the model's files in `folder` that is exactly as published."""
    for file in MODELS[model]:
        path = folder / file.name
        with contextlib.suppress(OSError):
            if path.stat().st_size == file.size and file.matches(path.read_bytes()):
                return path
    return None

"""Every setting, with its limits and its default."""

import math
import re
import socket
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import msgspec

from streamseg.errors import SettingsError
from streamseg.options import MAX_SPEAKERS, StreamOptions
from streamseg.text import check_stream_name, fit_stream_name
from streamseg.timebase import PYANNOTE, Geometry

MAX_LATENCY_S = 5.0
CPU_HOP_S = 0.25
GPU_HOP_S = 0.1
Embedder: TypeAlias = Literal["auto", "campplus", "builtin", "resnet34", "none"]
_SECRETS = {"token", "mqtt", "mqtt_password", "sources", "asr_url", "asr_key"}


class _Default(IntEnum):
    """A default that reads as its number, and can still be told from the same number given by the user."""

    MAX_SPEAKERS = MAX_SPEAKERS

    def __repr__(self) -> str:
        return str(self.value)


class _DefaultText(StrEnum):
    """A default that reads as its text, and can still be told from the same text given by the user."""

    ASR_MODEL = "base"

    def __repr__(self) -> str:
        return repr(self.value)


def _require_range(key: str, value: float | None, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:  # NaN fails too.
        raise SettingsError(f"{key} is {value}.", f"Give a value from {least:g} to {most:g}.")


def frames_of(hop_s: float, latency_s: float, geometry: Geometry = PYANNOTE) -> tuple[int, int]:
    """Return the hop and the latency in whole frames. The hop is rounded; the latency is never exceeded."""
    hop_frames = max(1, round(hop_s / geometry.frame_s))
    latency_frames = math.floor(latency_s / geometry.frame_s + 1e-6)
    if latency_frames < hop_frames + geometry.blind_frames:
        least = math.ceil((hop_frames + geometry.blind_frames) * geometry.frame_s * 1000) / 1000
        raise SettingsError(
            f"latency is {latency_s:g} s, but a hop of {hop_s:g} s needs at least {least:g} s (a hop and two frames).",
            "Raise the latency or shorten the hop.",
        )
    return hop_frames, latency_frames


def stream_options(settings: "Settings", device: str, geometry: Geometry) -> StreamOptions:
    """`max_speakers` is a limit only if the user gave it."""
    hop_s = settings.hop or (CPU_HOP_S if device == "cpu" else GPU_HOP_S)
    limit = None if isinstance(settings.max_speakers, _Default) else settings.max_speakers
    return StreamOptions(*frames_of(hop_s, settings.latency, geometry), limit, settings.speakers)


def card_index(settings: "Settings") -> int:
    return int(settings.device.partition(":")[2] or 0)


def remote_model(settings: "Settings") -> str:
    """Return the model that `asr_url` is asked for. Our own default would mean nothing there."""
    return "whisper-1" if isinstance(settings.asr_model, _DefaultText) else settings.asr_model


def models_folder(settings: "Settings") -> Path | None:
    return Path(settings.models) if settings.models else None


class StandingSource(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `[[sources]]` table: a microphone or URL that `serve` keeps open."""

    name: str
    source: str
    encoding: str | None = None
    rate: int | None = None
    channels: int | None = None
    channel: int | None = None
    split_channels: bool = False
    hop: float | None = None
    latency: float | None = None
    max_speakers: int | None = None
    speakers: int | None = None
    keep: bool = False
    record: bool = False
    captions: bool = False
    drafts: bool = False
    language: str | None = None
    vocabulary: str | None = None

    def __post_init__(self) -> None:
        check_stream_name(self.name)


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All settings; `config.toml` explains each. Times are in seconds. A bad value raises `SettingsError`."""

    device: str = "auto"
    hop: float | None = None
    latency: float = 1.0
    embedder: Embedder = "auto"
    max_speakers: int = _Default.MAX_SPEAKERS
    speakers: int | None = None
    revise: bool = False
    calibration: str | None = None
    models: str | None = None
    voices: str | None = None
    optional_voices: bool = False
    threads: int = 0
    whole_windows: bool = False
    eager: bool = False
    max_lag: float = 2.0
    node: str | None = None

    mqtt: str | None = None
    mqtt_prefix: str = "streamseg"
    mqtt_username: str | None = None
    mqtt_password: str | None = None
    mqtt_ca: str | None = None
    mqtt_cert: str | None = None
    mqtt_key: str | None = None
    home_assistant: bool = False
    home_assistant_prefix: str = "homeassistant"

    host: str = "127.0.0.1"
    port: int = 8765
    token: str | None = None
    no_token: bool = False
    allow_origin: tuple[str, ...] = ()
    allow_host: tuple[str, ...] = ()
    tls_cert: str | None = None
    tls_key: str | None = None
    audiosocket_port: int | None = None
    audiosocket_allow: tuple[str, ...] = ()
    workers: int = 1
    max_streams: int = 1000
    max_subscribers: int = 1000
    idle_timeout: float = 60.0
    resume_grace: float = 30.0
    server_asr_model: str | None = None
    max_transcriptions: int | None = None
    meetings: str | None = None
    keep_meetings: float | None = None
    max_archive_bytes: int = 50_000_000_000
    sources: tuple[StandingSource, ...] = ()

    asr_model: str = _DefaultText.ASR_MODEL
    asr_device: str = "auto"
    asr_url: str | None = None
    asr_key: str | None = None
    language: str | None = None
    vocabulary: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", self.device):
            raise SettingsError(f"device is {self.device!r}.", "Give auto, cpu, cuda or cuda:N.")
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", self.asr_device):
            raise SettingsError(f"asr_device is {self.asr_device!r:.40}.", "Give auto, cpu, cuda or cuda:N.")
        if self.asr_url and not re.fullmatch(r"https?://[^/\s]\S*", self.asr_url, re.IGNORECASE):
            raise SettingsError("asr_url is no HTTP address.", "Give one such as http://localhost:8000/v1.")
        if self.embedder not in get_args(Embedder):
            raise SettingsError(f"embedder is {self.embedder!r}.", "Give auto, campplus, builtin, resnet34 or none.")
        _require_range("hop", self.hop, PYANNOTE.frame_s / 2, MAX_LATENCY_S)
        _require_range("latency", self.latency, (1 + PYANNOTE.blind_frames) * PYANNOTE.frame_s - 1e-9, MAX_LATENCY_S)
        if self.hop is not None:
            frames_of(self.hop, self.latency)
        _require_range("max_speakers", self.max_speakers, 1, MAX_SPEAKERS)
        _require_range("speakers", self.speakers, 1, MAX_SPEAKERS)
        if self.speakers and self.speakers > self.max_speakers:
            raise SettingsError(
                f"speakers is {self.speakers}, but max_speakers is {self.max_speakers}.", "Give only one."
            )
        _require_range("threads", self.threads, 0, 256)
        _require_range("max_lag", self.max_lag, 0.5, 60)
        _require_range("port", self.port, 0, 65535)
        _require_range("audiosocket_port", self.audiosocket_port, 0, 65535)
        _require_range("workers", self.workers, 1, 64)
        _require_range("max_streams", self.max_streams, 1, 100_000)
        _require_range("max_subscribers", self.max_subscribers, 0, 100_000)
        _require_range("max_transcriptions", self.max_transcriptions, 1, 100_000)
        _require_range("keep_meetings", self.keep_meetings, 0, 36_500)
        _require_range("max_archive_bytes", self.max_archive_bytes, 1e6, 1e13)
        _require_range("idle_timeout", self.idle_timeout, 0.1, 86_400)
        _require_range("resume_grace", self.resume_grace, 0, 3600)
        if self.node is not None and not re.fullmatch(r"[A-Za-z0-9_.-]{1,200}", self.node):
            raise SettingsError(f"node is {self.node!r}.", "Use 1 to 200 of A-Z, a-z, 0-9, _, . and -.")
        for key in ("mqtt_prefix", "home_assistant_prefix"):
            prefix = getattr(self, key)
            if len(prefix) > 200 or not prefix.isprintable() or not re.fullmatch(r"[^/+#$]+(/[^/+#]+)*", prefix):
                raise SettingsError(
                    f"{key} is {prefix!r}.", "Give up to 200 characters of topic levels, without + or #."
                )

    def with_node(self, suffix: object) -> "Settings":
        """Return these settings, with `node` as the host's name plus `suffix` unless it is set."""
        host = fit_stream_name(socket.gethostname().partition(".")[0])
        return msgspec.structs.replace(self, node=self.node or f"{host}-{suffix}")

    def __repr__(self) -> str:
        shown = {
            key: "***" if key in _SECRETS and value else value for key, value in msgspec.structs.asdict(self).items()
        }
        return f"Settings({', '.join(f'{key}={value!r}' for key, value in shown.items())})"

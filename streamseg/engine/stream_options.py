"""The options that `Engine.open`, `play` and `listen` share."""

from collections.abc import Callable
from typing import TypedDict

from msgspec.structs import replace

from streamseg.config import override
from streamseg.engine.sample import Known
from streamseg.settings import Settings
from streamseg.timebase import Floats


class Tuning(TypedDict, total=False):
    """The settings that a stream may have otherwise than its engine."""

    hop: float | None
    latency: float | None
    max_speakers: int | None
    speakers: int | None
    revise: bool | None


class Options(Tuning, total=False):
    known: Known | None
    """This stream uses these voices in place of the stored ones. An array has the rate of the stream's audio."""
    on_audio: Callable[[float, Floats], None] | None
    """It is called with the start and the samples of all audio, as 16 kHz mono that it must not change."""


def tuned(settings: Settings, options: Options) -> Settings:
    """The settings of one stream. Its own `max_speakers` replaces the engine's `speakers`."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"A stream has no option {min(unknown)!r}. It has {', '.join(Options.__annotations__)}.")
    speakers = None if options.get("max_speakers") else settings.speakers
    return override(replace(settings, speakers=speakers), {key: options.get(key) for key in Tuning.__optional_keys__})

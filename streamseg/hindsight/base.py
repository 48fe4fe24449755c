"""What the second pass is given, and what it gives back."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from streamseg.errors import SettingsError
from streamseg.pipeline.pipeline import Pipeline
from streamseg.settings import MAX_SPEAKERS
from streamseg.timebase import Floats
from streamseg.voices.naming import KnownVoices

_Result = TypeVar("_Result")
Part: TypeAlias = tuple[Callable[[Floats], None], Floats]
"""A function, and the audio to give it, at once or in pieces."""


class SpeakerCounts(NamedTuple):
    """How many people speak. Both are the same if the user knows the number."""

    least: int
    most: int


class Device(Protocol):
    """An engine's networks, which live streams may be using too."""

    @property
    def pipeline(self) -> Pipeline:
        """Use it, and its backend, only inside `run`."""

    @property
    def shared(self) -> bool:
        """Whether streams are running. They wait for a whole step, so then a step must be short."""

    async def run(self, step: Callable[[], _Result]) -> _Result:
        """Call `step` on the backend's thread, between two batches. Even if cancelled, it waits for a started step."""


class Found(NamedTuple):
    """`turns` are (speaker, first sample, end sample), in any order. Speakers are any numbers; some have `names`."""

    turns: list[tuple[int, int, int]]
    names: dict[int, str]
    scores: Mapping[str, float] = MappingProxyType({})
    """How well each name fits."""


class Listening(Protocol):
    """Takes a recording through the networks. Only `people` may be called off the backend's thread."""

    most_samples: int
    """How much audio one pass of the networks takes."""

    @property
    def padding(self) -> int:
        """How many zeros the last windows still need after the audio."""

    def parts(self, audio: Floats) -> list[Part]:
        """The work of hearing the next audio. What is found does not depend on how it is divided."""

    def finish(self, most_samples: int) -> None:
        """After all audio, go through some of the `padding`. When none is left, everything has been heard."""

    def close(self) -> None:
        """Give back the device's memory."""

    def forget(self, frame: int) -> None:
        """Let go of what ends before a frame."""

    def people(self, counts: SpeakerCounts, voices: KnownVoices) -> tuple[Found, int]:
        """Everyone so far, and the frame up to which no later audio can add a turn."""


def speaker_counts(speakers: int | None, least: int | None, most: int | None, default_most: int) -> SpeakerCounts:
    """The user's three optional numbers, checked."""
    for key, value in {"speakers": speakers, "min_speakers": least, "max_speakers": most}.items():
        if value is not None and (isinstance(value, bool) or value not in range(1, MAX_SPEAKERS + 1)):
            raise SettingsError(f"{key} is {value!r:.40}. Give a whole number from 1 to {MAX_SPEAKERS}.")
    if least and most and least > most:
        raise SettingsError(f"min_speakers is {least}, but max_speakers is {most}. Give the smaller number first.")
    if speakers and not (least or 1) <= speakers <= (most or MAX_SPEAKERS):
        raise SettingsError(
            f"speakers is {speakers}, outside min_speakers to max_speakers. Give the one or the others."
        )
    return SpeakerCounts(int(speakers or least or 1), int(speakers or most or max(default_most, least or 1)))

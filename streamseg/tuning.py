"""Tries calibrations on a user's own recordings, with one pass of the segmentation and the embedder."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from streamseg.calibration import load_calibration
from streamseg.errors import SettingsError
from streamseg.loading import open_pipeline
from streamseg.meeting.events import TurnEnded
from streamseg.settings import Settings, stream_options
from streamseg.timebase import Floats
from streamseg.voices.choice import settle_embedder

if TYPE_CHECKING:
    from streamseg.diarization.observations import Observations


class Tuner:
    """`add` recordings, then score the `trials`. Use it in a `with`, on one thread. Everything in it blocks."""

    def __init__(self, settings: Settings) -> None:
        settings = settle_embedder(settings)
        if settings.embedder == "none":
            raise SettingsError("With --embedder none there is nothing to tune.", "Choose another embedder.")
        self._calibration = load_calibration(settings)
        self._pipeline = pipeline = open_pipeline(replace(settings, calibration=None))
        self._options = stream_options(settings, pipeline.device, pipeline.geometry)
        self._recordings: list[Observations] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pipeline.close()

    def add(self, audio: Floats) -> None:
        """Run the networks over a recording: float32, mono, 16 kHz."""
        from streamseg.replay import observe

        self._recordings.append(observe(self._pipeline, audio, self._options))

    def trials(self) -> Iterator[tuple[str, list[list[tuple[str, float, float]]]]]:
        """Yield the text of a calibration file, and the (speaker, start, end) that it gives for each recording.

        The first trial has the calibration that is in use.
        """
        from streamseg.replay import events_of, replay_live

        for calibration in self._calibration.variations():
            pipeline = self._pipeline.with_weights(calibration.applied_to(self._pipeline.weights))
            runs = (events_of(pipeline, each) for each in replay_live(pipeline, self._recordings, self._options))
            turns = [[(e.speaker, e.start, e.end) for e in events if isinstance(e, TurnEnded)] for events in runs]
            yield calibration.text(), turns

"""The streams of a running engine: it starts each one with all its parts, and knows it until its last event."""

import secrets
from datetime import UTC, datetime
from typing import NamedTuple

from streamseg.audio.pcm import AudioFormat, Converter
from streamseg.diarization.base import SpeakerCounts
from streamseg.engine.feeder import Feeder
from streamseg.engine.lane import Lane
from streamseg.engine.readers import Readers
from streamseg.engine.reviser import Reviser
from streamseg.engine.run import Run, Setup
from streamseg.engine.scheduler import Scheduler
from streamseg.engine.stream import Stream
from streamseg.errors import SettingsError, StreamsegError
from streamseg.settings import Settings, stream_options
from streamseg.text import check_stream_name
from streamseg.voices.naming import KnownVoices

QUEUE_EVENTS = 4096


class Entry(NamedTuple):
    """The parts of one stream. Users get only the first."""

    stream: Stream
    feeder: Feeder
    lane: Lane


class Registry:
    """It keeps `streams` up to date with those that have a name. One without a name is an enrolment."""

    def __init__(self, scheduler: Scheduler, voices: KnownVoices, streams: dict[str, Stream]) -> None:
        self.scheduler, self.voices, self.readers = scheduler, voices, Readers(scheduler.wake)
        self.closing = False
        self._streams = streams
        self._entries: dict[str, Entry] = {}  # The keys are the ids of their runs.

    def require_running(self) -> None:
        if (failure := self.scheduler.failure) or self.closing:
            raise failure or StreamsegError("The engine has stopped.", "Use it inside its `async with`.")

    def start(
        self,
        name: str | None,
        settings: Settings,
        format: AudioFormat | None = None,
        *,
        live: bool = False,
        bulk: bool = False,
        backlog: int = QUEUE_EVENTS,
        offset: float = 0.0,
    ) -> Entry:
        """Start a stream. `bulk` says that its audio will come faster than real time."""
        converter = Converter(format or AudioFormat())
        if name is not None and (other := self._streams.get(check_stream_name(name))):
            raise SettingsError(
                f"A stream named {name} is still ending. Wait for its stream_ended, or rename this one."
                if other.ended
                else f"A stream named {name} is running. End it, or choose another name."
            )
        self.require_running()
        scheduler, voices, pipeline = self.scheduler, self.voices, self.scheduler.pipeline
        voices.refresh()  # A file can be over before the next regular look, and must not get a forgotten name.
        options = stream_options(settings, pipeline.device, pipeline.geometry)
        setup = Setup(
            node=settings.node or "",
            device=pipeline.device,
            embedder=pipeline.embedder,
            geometry=pipeline.geometry,
            options=options,
            latency_s=settings.latency,
            max_lag_s=settings.max_lag,
            batch_hops=pipeline.most_hops(options.hop_frames, bulk=bulk),
        )
        id, readers = secrets.token_hex(8), self.readers if name else Readers(scheduler.wake)
        run = Run(name or "enroll", id, setup, readers, live=live, backlog=backlog)
        counts = SpeakerCounts(settings.speakers or 1, settings.speakers or settings.max_speakers)
        reviser = Reviser(run, pipeline, counts, bulk=bulk) if settings.revise else None
        feeder = Feeder(run, scheduler, converter, lambda: self._forget(id, name))
        stream = Stream(run, feeder, scheduler, voices)
        lane = scheduler.runs[run] = Lane(run, bulk, voices.gallery if name else lambda: None, reviser)
        entry = self._entries[id] = Entry(stream, feeder, lane)
        if name:
            self._streams[name] = stream
        run.start(datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"), offset)
        return entry

    async def wait_if_ending(self, name: str) -> None:
        """Wait until a stream of this name that takes no more audio has published its last event."""
        if (stream := self._streams.get(name)) and stream.ended:
            await self._entries[stream.run].feeder.finished()

    async def end_all(self) -> None:
        entries = list(self._entries.values())
        for entry in entries:
            entry.stream.end("stopped")
        for entry in entries:
            await entry.feeder.finished()

    def _forget(self, id: str, name: str | None) -> None:
        self._entries.pop(id).stream.on_event = None
        if name:
            del self._streams[name]

"""One stream's whole life: the audio that waits, its speakers and their names, and the events that tell of it.

Nothing here waits or reads a clock. `Stream` brings the audio and the time, and the scheduler brings the decisions.
"""

import logging
import math
import secrets
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from streamseg.engine.channels import Channels
from streamseg.engine.inbox import Finish, Hop, Inbox, Restart, Step
from streamseg.engine.names import recognise
from streamseg.engine.narrator import Narrator
from streamseg.engine.pace import Pace
from streamseg.engine.readers import Readers
from streamseg.engine.reviser import Reviser
from streamseg.errors import SettingsError, StreamsegError
from streamseg.events import (
    Event,
    SpeakerNamed,
    SpeakerUnnamed,
    State,
    StreamEnded,
    StreamStarted,
    StreamWarning,
    TurnEnded,
)
from streamseg.hindsight.base import SpeakerCounts
from streamseg.pipeline.pipeline import Pipeline
from streamseg.settings import CPU_HOP_S, GPU_HOP_S, Settings, frames_of, id_limit
from streamseg.sources.base import Loss, Notice, Piece
from streamseg.sources.mixing import fit_channels
from streamseg.state import StreamState
from streamseg.timebase import SAMPLE_RATE, Floats, seconds
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.decision import Decision, Voiceprint, speaker_number
from streamseg.voices.naming import KnownVoices

MAX_BURST_S = 10.0
"""How much more than `max_lag` a live stream may have waiting, however lately it came."""
STATE_EVERY_S = 5.0
"""Subscribers who want states get one at least this often, for its time and talk times."""

log = logging.getLogger(__name__)


class Run:
    """A `live` run skips ahead when the device is behind; any other makes its writer wait. `bulk` marks a file."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        pipeline: Pipeline,
        voices: KnownVoices,
        readers: Readers,
        *,
        live: bool,
        bulk: bool,
        backlog: int,
    ) -> None:
        default_hop_s = CPU_HOP_S if pipeline.device == "cpu" else GPU_HOP_S
        hop_frames, latency_frames = frames_of(settings.hop or default_hop_s, settings.latency, pipeline.geometry)
        self.name, self.id, self.live, self.bulk = name, secrets.token_hex(4), live, bulk
        self.options = StreamOptions(hop_frames, latency_frames, id_limit(settings), settings.speakers)
        self.inbox = Inbox(hop_frames, pipeline.geometry)
        self.queue = readers.queue(backlog, wait=True)
        self.state, self.voices = StreamState(), voices
        counts = SpeakerCounts(settings.speakers or 1, settings.speakers or settings.max_speakers)
        self.reviser = Reviser(pipeline, counts, voices, bulk=bulk) if settings.revise else None
        self.slots: list[int] = []
        """The place of each of its channels in the pipeline, from its first batch to its last."""
        self.last_voiceprints: list[dict[int, Voiceprint]] = [{}]
        self.newest_audio: Floats = np.zeros(1, np.float32)
        self.hop_time_s = 0.0
        self.on_audio: Callable[[float, Floats], None] | None = None
        self.on_event: Callable[[Event], None] | None = None
        self.on_progress: Callable[[], None] | None = None
        """Called when a writer who waits should look again: there is room, the reader is behind, or the run is over."""

        self._settings, self._pipeline, self._readers = settings, pipeline, readers
        self._narrator, self._pace = Narrator(pipeline.geometry), Pace()
        self._channels: Channels | None = None
        self._unnamed: set[str] = set()
        self._seq, self._state_sent_at = -1, 0.0
        self._outage = self._outage_sent = False
        self._hop_samples = hop_frames * pipeline.geometry.frame_samples
        self._batch_hops = pipeline.most_hops(hop_frames, bulk=bulk)
        self._lag_hops = math.ceil(settings.max_lag * SAMPLE_RATE / self._hop_samples)

    @property
    def speakers(self) -> set[str]:
        return self._narrator.speakers

    @property
    def ended(self) -> bool:
        """Whether it takes no more audio."""
        return self.inbox.ended

    @property
    def finished(self) -> bool:
        """Whether its last event is out."""
        return self.state.ended

    @property
    def lag_s(self) -> float:
        return seconds(self.inbox.hops * self._hop_samples)

    @property
    def batch_samples(self) -> int:
        """The most audio that one batch takes from it."""
        return self._batch_hops * self._hop_samples

    @property
    def ahead(self) -> bool:
        """Whether its audio comes faster than it is decided."""
        return not self.live and self.inbox.hops > self._lag_hops

    @property
    def full(self) -> bool:
        """Whether its writer should wait."""
        return not self.ended and self.inbox.hops > self._lag_hops + self._batch_hops

    @property
    def held_back(self) -> bool:
        """Whether it waits for a reader who must lose nothing. An ended run does not: what it has left is bounded."""
        return not self.live and not self.ended and (self.queue.holds_back or self._readers.holds_back(self.name))

    def snapshot(self) -> State:
        state = self.state
        return State(
            stream=self.name,
            run=self.id,
            seq=self._seq,
            at=state.at,
            speaking=state.speaking,
            floor=state.floor,
            names=dict(state.names),
            talk_time=state.talk_time,
            node=self._settings.node or "",
            ended=state.ended,
            outage=self._outage or UNSET,
        )

    def start(self, utc: datetime, offset: float = 0.0) -> None:
        self.publish(
            StreamStarted(
                time=utc.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
                hop=seconds(self._hop_samples),
                latency=self._settings.latency,
                device=self._pipeline.device,
                embedder=self._pipeline.embedder,
                offset=offset or UNSET,
            )
        )

    def split(self, channels: int) -> None:
        """Hear this many channels apart, unless the stream has begun otherwise."""
        if channels > 1 and not self._channels and not self.inbox.begun:
            limit = self.options.speakers or self.options.max_speakers
            self.inbox.shape, self._channels = (channels,), Channels(channels, self._pipeline.geometry, limit)
            self.options = self.options._replace(max_speakers=limit, speakers=None)  # a channel may hold only some
            if self.reviser:
                self.reviser.split(channels)

    def accept(self, piece: Piece, now: float, declared_rate: int | None = None) -> None:
        inbox = self.inbox
        if inbox.ended:
            return
        if isinstance(piece, Loss):
            inbox.lose(piece.samples, piece.reason, now)
            self._pace.interrupt()
        elif isinstance(piece, Notice):
            if piece.outage:
                inbox.cut(now)
            self._outage |= piece.outage or (piece.code == "source_lost" and not inbox.received)
            inbox.warn(piece.code, piece.message)
        elif len(piece):
            if piece.ndim > 1 or inbox.shape:
                piece = self._fit(piece)
            if self.live:
                self._keep_up(len(piece), declared_rate, now)
            inbox.add(piece, now)
            self.newest_audio, self._outage = piece, False
            if self.on_audio:
                self.on_audio(seconds(inbox.received - len(piece)), piece.mean(axis=1) if inbox.shape else piece)

    def end(self, reason: str, now: float) -> None:
        if not self.ended:
            self.inbox.finish(reason, now)
            self._progress()

    def take(self, hops: int) -> list[Step]:
        """Hand the oldest steps to a batch. Each comes back to `complete`, in order."""
        self._progress()
        if self.inbox.shape:
            hops = max(1, hops // self.inbox.shape[0])
        return self.inbox.take(min(hops, self._batch_hops))

    def complete(self, step: Step, decisions: Iterator[Decision]) -> None:
        """Publish the events of a step. A hop takes the next of `decisions` for each of its channels."""
        if isinstance(step, Hop):
            if self._channels:
                each = [next(decisions) for _ in range(step.samples.shape[1])]
                decision = self._channels.join(step.samples, step.position, each)
            else:
                decision = next(decisions)
            self._publish_all(self._narrator.tell(decision, step.last_sample))
            for speaker, heard in decision.learned.items():
                if speaker in self.speakers and (named := recognise(self.voices, speaker, heard, self.state.names)):
                    self.publish_found([named])
        elif isinstance(step, Restart):
            self.publish(self._narrator.restart(step.sample))
        elif isinstance(step, Finish):
            self._finish(seconds(step.samples), step.reason)
        else:
            self.publish(step)
        if self.queue.holds_back:
            self._progress()

    def abort(self, error: StreamsegError | None = None) -> None:
        """End at what was last published, without the device."""
        self.inbox.ended = True
        if error:
            self.publish(StreamWarning(code="device_failed", message=str(error)))
        for speaker, start in list(self.state.turns.items()):
            self.publish(TurnEnded(speaker=speaker, start=start, end=self.state.at))
        self._finish(self.state.at, "error" if error else "stopped")

    def name_speaker(self, speaker: str, name: str) -> None:
        self._require_running(speaker)
        self.publish(SpeakerNamed(speaker=speaker, name=name, score=1.0))

    def unname_speaker(self, speaker: str) -> None:
        self._require_running(speaker)
        self._unnamed.add(speaker)
        self.publish(SpeakerUnnamed(speaker=speaker))

    def merge_speakers(self, speaker: str, into: str) -> None:
        """Only between batches, as it changes the pipeline."""
        self._require_running(speaker, into)
        if speaker == into:
            raise SettingsError(f"{speaker} cannot be merged into itself. Name two different speakers.")
        if self._channels:
            self._channels.merge(speaker, into)
        elif self.slots:  # it has none while its last revision is made
            self._pipeline.merge(self.slots[0], speaker_number(speaker), speaker_number(into))
        if self.reviser:
            self.reviser.merged_by_user.add(into)
        self._publish_all(self._narrator.merge(speaker, into))

    def voiceprint(self, speaker: str) -> Voiceprint | None:
        """Only between batches, as it reads the pipeline."""
        self._require(speaker)
        found = [self._pipeline.voiceprints(slot) for slot in self.slots] or self.last_voiceprints
        return (self._channels.voiceprints(found) if self._channels else found[0]).get(speaker_number(speaker))

    def publish(self, event: Event) -> None:
        """Number an event and send it to every reader."""
        if not self.finished:
            self._call_back(self._send(event))

    def publish_found(self, events: Iterable[Event]) -> None:
        """Publish what the engine has found, except a name for someone whose name a user has taken back."""
        for event in events:
            if not (isinstance(event, SpeakerNamed) and event.speaker in map(self.state.resolve, self._unnamed)):
                self.publish(event)

    def _fit(self, audio: Floats) -> Floats:
        """`audio` with the stream's channels. The first audio says how many there are."""
        if audio.ndim > 1:
            self.split(audio.shape[1])
        return fit_channels(audio, self.inbox.shape[0]) if self.inbox.shape else audio.mean(axis=1)

    def _publish_all(self, events: Iterable[Event]) -> None:
        for event in events:
            self.publish(event)

    def _finish(self, duration_s: float, reason: str) -> None:
        ended = StreamEnded(duration=duration_s, reason=reason, talk_time=self.state.talk_time)
        self._call_back(self._stamp(ended))  # first, so that the callback can still publish
        self._send(ended)
        self.queue.close()
        self._progress()
        self.on_audio = self.on_event = self.on_progress = self.reviser = None

    def _stamp(self, event: Event) -> Event:
        return replace(event, stream=self.name, run=self.id, seq=self._seq + 1)

    def _send(self, event: Event) -> Event:
        event = self._stamp(event)
        self._seq = event.seq
        if self.reviser:
            self.reviser.note(event)
        changed = self.state.add(event) or not event.seq or self.state.at - self._state_sent_at >= STATE_EVERY_S
        if changed := changed or self._outage != self._outage_sent:
            self._state_sent_at, self._outage_sent = self.state.at, self._outage
        self.queue.put(event, can_wait=not self.live)
        self._readers.send(event, self.snapshot if changed else None, can_wait=not self.live)
        return event

    def _call_back(self, event: Event) -> None:
        if self.on_event:
            try:
                self.on_event(event)
            except Exception:  # one stream's callback must not fail the engine
                log.exception("on_event of the stream %s failed and is not called again.", self.name)
                self.on_event = None

    def _progress(self) -> None:
        if self.on_progress:
            self.on_progress()

    def _keep_up(self, samples: int, declared_rate: int | None, now: float) -> None:
        since, max_lag_s = self.inbox.waiting_since, self._settings.max_lag
        if since is not None and (now - since > max_lag_s or self.lag_s > max_lag_s + MAX_BURST_S):
            self.inbox.skip(now)
        if pace := self._pace.hear(seconds(samples), now):
            message = f"Audio arrives at {pace:.1f} times real time"
            if declared_rate:
                message += f", as if it were {round(declared_rate * pace, -3):.0f} Hz and not {declared_rate} Hz"
            self.inbox.warn("pace", f"{message}. Check its rate, channels and encoding.")

    def _require_running(self, *speakers: str) -> None:
        if self.finished:
            raise SettingsError(f"The stream {self.name} has ended, so its speakers cannot be changed.")
        for speaker in speakers:
            self._require(speaker)

    def _require(self, speaker: str) -> None:
        if speaker not in self.speakers:
            listed = ", ".join(sorted(self.speakers, key=speaker_number)) or "none yet"
            raise SettingsError(f"The stream {self.name} has no speaker {speaker[:20]!r}. Its speakers: {listed}.")

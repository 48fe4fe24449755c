"""One stream's whole life: the audio that waits, its speakers and their names, and the events that tell of it.

Nothing here waits or reads a clock. `Stream` brings the audio and the time, and the scheduler brings the decisions.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from streamseg.audio.items import Item, Loss, Notice
from streamseg.audio.mixing import fit_channels
from streamseg.diarization.base import Decision, Hop, Speakers, Voiceprint, speaker_number
from streamseg.engine.event_builder import EventBuilder
from streamseg.engine.inbox import Finish, Inbox, Restart, Step
from streamseg.engine.pace import Pace
from streamseg.engine.readers import Readers
from streamseg.errors import SettingsError, StreamsegError
from streamseg.meeting.events import (
    Event,
    SpeakerNamed,
    SpeakerUnnamed,
    State,
    StreamEnded,
    StreamStarted,
    StreamWarning,
    TurnEnded,
)
from streamseg.meeting.state import StreamState
from streamseg.options import StreamOptions
from streamseg.timebase import SAMPLE_RATE, Floats, Geometry, seconds

MAX_BURST_S = 10.0
"""A live stream may have this much more than `max_lag` waiting, however recently the audio came."""
STATE_EVERY_S = 5.0
"""Subscribers who want states get one at least this often, for its time and talk times."""
USAGE_S = 2.0
"""A run's use of the device is averaged over about this long."""


class Setup(NamedTuple):
    """This holds what a run needs to know of its engine and its settings."""

    node: str
    device: str
    embedder: str
    geometry: Geometry
    options: StreamOptions
    latency_s: float
    max_lag_s: float
    batch_hops: int
    """The most hops that one batch takes from it."""


class Run:
    """A `live` run skips ahead when the device is behind; any other makes its writer wait."""

    def __init__(self, name: str, id: str, setup: Setup, readers: Readers, *, live: bool, backlog: int) -> None:
        self.name, self.id, self.live, self.options = name, id, live, setup.options
        self.inbox = Inbox(setup.options.hop_frames, setup.geometry)
        self.queue = readers.queue(backlog, wait=True)
        self.state = StreamState()
        self.people: Speakers | None = None
        """The diarizer's side of its speakers, from its first batch on."""
        self.merged_by_user: set[str] = set()
        """The user has merged others into these ids, so a revision does not split them."""
        self.newest_audio: Floats = np.zeros(1, np.float32)
        self.hop_time_s = 0.0
        self.on_audio: Callable[[float, Floats], None] | None = None
        self.on_channels: Callable[[float, Floats], None] | None = None
        self.on_event: Callable[[Event], None] | None = None
        self.on_sent: Callable[[Event], None] | None = None
        """It is called with each event before its readers get it."""
        self.on_progress: Callable[[], None] | None = None
        """It is called when a waiting writer should look again: there is room, a reader is behind, or it is over."""

        self._setup, self._readers = setup, readers
        self._event_builder, self._pace = EventBuilder(setup.geometry), Pace()
        self._unnamed: set[str] = set()
        self._seq, self._state_sent_at = -1, 0.0
        self._outage = self._outage_sent = False
        self._usage = self._used_at = 0.0
        self._hop_samples, self._batch_hops = setup.options.hop_frames * setup.geometry.frame_samples, setup.batch_hops
        self._lag_hops = math.ceil(setup.max_lag_s * SAMPLE_RATE / self._hop_samples)

    @property
    def speakers(self) -> Collection[str]:
        return self._event_builder.speakers.keys() | self.state.names.keys()

    @property
    def ended(self) -> bool:
        """Return whether the run takes no more audio."""
        return self.inbox.ended

    @property
    def finished(self) -> bool:
        """Return whether the run has published its last event."""
        return self.state.ended

    @property
    def hop_s(self) -> float:
        return seconds(self._hop_samples)

    @property
    def lag_s(self) -> float:
        return seconds(self.inbox.hops * self._hop_samples)

    @property
    def batch_samples(self) -> int:
        """The most audio that one batch takes from it."""
        return self._batch_hops * self._hop_samples

    @property
    def ahead(self) -> bool:
        """Return whether the run's audio comes faster than it is processed."""
        return not self.live and self.inbox.hops > self._lag_hops

    @property
    def full(self) -> bool:
        """Return whether the run's writer should wait."""
        return not self.ended and self.inbox.hops > self._lag_hops + self._batch_hops

    @property
    def held_back(self) -> bool:
        """Return whether the run waits for a reader who must lose nothing.

        An ended run never waits: what it has left is bounded.
        """
        return not self.live and not self.ended and (self.queue.holds_back or self._readers.holds_back(self.name))

    def usage(self, now: float) -> float:
        """Return how many windows a second the run has lately put in batches."""
        return self._usage * math.exp((self._used_at - now) / USAGE_S)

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
            node=self._setup.node,
            ended=state.ended,
            outage=self._outage or UNSET,
        )

    def start(self, time: str, offset: float = 0.0) -> None:
        setup = self._setup
        self.publish(
            StreamStarted(
                time=time,
                hop=self.hop_s,
                latency=setup.latency_s,
                device=setup.device,
                embedder=setup.embedder,
                offset=offset or UNSET,
            )
        )

    def split(self, channels: int) -> None:
        """Diarize this many channels apart, unless the stream has begun otherwise."""
        if channels > 1 and not self.inbox.shape and not self.inbox.begun:
            self.inbox.shape = (channels,)

    def accept(self, item: Item, now: float, declared_rate: int | None = None, excused_until: float = 0.0) -> None:
        """What a live run has waited before `excused_until` does not count towards `max_lag`."""
        inbox = self.inbox
        if inbox.ended:
            return
        if isinstance(item, Loss):
            inbox.lose(item.samples, item.reason, now)
            self._pace.interrupt()
        elif isinstance(item, Notice):
            if item.outage:
                inbox.cut(now)
            self._outage |= item.outage or (item.code == "source_lost" and not inbox.received)
            inbox.warn(item.code, item.message)
        elif len(item):
            if item.ndim > 1 or inbox.shape:
                item = self._fit(item)
            if self.live:
                self._keep_up(len(item), declared_rate, now, excused_until)
            if not len(item := inbox.add(item, now)):
                return
            self.newest_audio, self._outage = item, False
            if self.on_channels:
                self.on_channels(seconds(inbox.received - len(item)), item)
            if self.on_audio:
                self.on_audio(seconds(inbox.received - len(item)), item.mean(axis=1) if inbox.shape else item)

    def end(self, reason: str, now: float) -> None:
        if not self.ended:
            self.inbox.finish(reason, now)
            self._progress()

    def take(self, windows: int, now: float) -> list[Step]:
        """Hand the oldest steps to a batch. Each comes back to `complete`, in order."""
        inbox = self.inbox
        self._progress()
        waiting, channels = inbox.hops, inbox.channels
        steps = inbox.take(min(windows // channels or 1, self._batch_hops))
        self._usage, self._used_at = self.usage(now) + (waiting - inbox.hops) * channels / USAGE_S, now
        return steps

    def complete(self, step: Step, decisions: Iterator[Decision]) -> None:
        """Publish the events of a step. A hop takes the next of `decisions`."""
        if isinstance(step, Hop):
            for event in self._event_builder.build(next(decisions), step.last_sample):
                self.publish(event)
        elif isinstance(step, Restart):
            self.publish(self._event_builder.restart(step.sample))
        elif isinstance(step, Finish):
            self._finish(seconds(step.samples), step.reason)
        else:
            self.publish(step)
        if not self.live and self.queue.holds_back:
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
        """Call this, and the three that follow, only between batches, because they use `people`."""
        self._require_running(speaker).name(speaker, name)
        self.publish(SpeakerNamed(speaker=speaker, name=name, score=1.0))

    def unname_speaker(self, speaker: str) -> None:
        self._require_running(speaker).name(speaker, None)
        self._unnamed.add(speaker)
        self.publish(SpeakerUnnamed(speaker=speaker))

    def merge_speakers(self, speaker: str, into: str) -> None:
        people = self._require_running(speaker, into)
        if speaker == into:
            raise SettingsError(f"{speaker} cannot be merged into itself.", "Name two different speakers.")
        people.merge(speaker, into)
        self.merged_by_user.add(into)
        for event in self._event_builder.merge(speaker, into):
            self.publish(event)

    def voiceprint(self, speaker: str) -> Voiceprint | None:
        return self._require(speaker).voiceprint(speaker)

    def publish(self, event: Event) -> None:
        """Number an event and send it to every reader."""
        if not self.state.ended:
            event = self._send(event)
            if self.on_event:
                self.on_event(event)

    def publish_found(self, events: Iterable[Event]) -> None:
        """Publish what hindsight has found, except a name for someone whose name a user has taken back."""
        for event in events:
            if not (isinstance(event, SpeakerNamed) and event.speaker in map(self.state.resolve, self._unnamed)):
                self.publish(event)

    def _fit(self, audio: Floats) -> Floats:
        """Return `audio` with the stream's number of channels, which the first audio sets."""
        if audio.ndim > 1:
            self.split(audio.shape[1])
        return fit_channels(audio, self.inbox.shape[0]) if self.inbox.shape else audio.mean(axis=1)

    def _finish(self, duration_s: float, reason: str) -> None:
        ended = StreamEnded(duration=duration_s, reason=reason, talk_time=self.state.talk_time)
        if self.on_event:
            self.on_event(self._stamp(ended))  # This comes first, so that the callback can still publish.
        self._send(ended)
        self.queue.close()
        self._progress()
        self.on_audio = self.on_channels = self.on_event = self.on_progress = self.on_sent = None

    def _stamp(self, event: Event) -> Event:
        return replace(event, stream=self.name, run=self.id, seq=self._seq + 1)

    def _send(self, event: Event) -> Event:
        event, state = self._stamp(event), self.state
        self._seq += 1
        if self.on_sent:
            self.on_sent(event)
        changed = state.add(event) or not self._seq or state.at - self._state_sent_at >= STATE_EVERY_S
        if changed := changed or self._outage != self._outage_sent:
            self._state_sent_at, self._outage_sent = state.at, self._outage
        self.queue.put(event, can_wait=not self.live)
        self._readers.send(event, self.snapshot if changed else None, can_wait=not self.live)
        return event

    def _progress(self) -> None:
        if self.on_progress:
            self.on_progress()

    def _keep_up(self, samples: int, declared_rate: int | None, now: float, excused_until: float) -> None:
        since, max_lag_s = self.inbox.waiting_since, self._setup.max_lag_s
        if since is not None and (now - max(since, excused_until) > max_lag_s or self.lag_s > max_lag_s + MAX_BURST_S):
            self.inbox.skip(now)
        if pace := self._pace.add_packet(seconds(samples), now):
            message = f"Audio arrives at {pace:.1f} times real time"
            if declared_rate:
                message += f", as if it were {round(declared_rate * pace, -3):.0f} Hz and not {declared_rate} Hz"
            self.inbox.warn("pace", f"{message}. Check its rate, channels and encoding.")

    def _require_running(self, *speakers: str) -> Speakers:
        if self.finished:
            raise SettingsError(f"The stream {self.name} has ended, so its speakers cannot be changed.")
        return self._require(*speakers)

    def _require(self, *speakers: str) -> Speakers:
        for speaker in speakers:
            if speaker not in self.speakers:
                listed = ", ".join(sorted(self.speakers, key=speaker_number)) or "none yet"
                raise SettingsError(f"The stream {self.name} has no speaker {speaker[:20]!r}. Its speakers: {listed}.")
        assert self.people
        return self.people

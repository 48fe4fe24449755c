"""One process of the load generator: it plays its share of the streams at real pace and times their events."""

import asyncio
import contextlib
import gc
import heapq
import resource
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import NamedTuple

import msgspec
import numpy as np
import uvloop

import streamseg
from benchmarks.load_socket import Socket
from streamseg.timebase import BLIND_FRAMES, FRAME_SAMPLES, SAMPLE_RATE

LONGEST_MS = 10_000
"""Histograms have a bin for each millisecond. The last also takes the audio that no event ever covered."""
SAMPLED_STREAMS = 50
"""A process times this many of its streams for a trial. Timing all of them would make its packets late."""
END_WAIT_S = 8.0
LAST_WORDS_S = 2.0
"""The words of this much at the end are not timed, because the end of a stream hurries their captions."""


@dataclass(frozen=True)
class Plan:
    """Without `through_serve`, each process plays to an engine of its own."""

    through_serve: bool
    settings: dict
    speech: str
    packet_s: float
    captions: bool = False


class Play(NamedTuple):
    """An order to play the streams whose numbers are below `streams`. New ones start one by one over `ramp_s`."""

    streams: int
    ramp_s: float
    url: str | None


class Measure(NamedTuple):
    """An order to answer with `Timings` for a span of the monotonic clock. The `last` one ends the streams first."""

    begin: float
    end: float
    last: bool


@dataclass
class Timings:
    """Histograms in milliseconds, by name, and counts of what went wrong."""

    histograms: dict = field(default_factory=dict)
    faults: Counter = field(default_factory=Counter)

    def count(self, name, seconds):
        bins = np.ceil(np.clip(np.asarray(seconds) * 1000, 0, LONGEST_MS)).astype(int)
        self.histograms[name] = self.histograms.get(name, 0) + np.bincount(bins, minlength=LONGEST_MS + 1)

    def merge(self, other):
        self.faults.update(other.faults)
        for name, histogram in other.histograms.items():
            self.histograms[name] = self.histograms.get(name, 0) + histogram

    def percentile_ms(self, name, percent):
        total = np.cumsum(self.histograms.get(name, 0))
        return int(np.searchsorted(total, total[-1] * percent / 100)) if total[-1] else LONGEST_MS


class _Seen(msgspec.Struct, gc=False):
    type: str
    start: float = 0.0
    end: float = 0.0
    final: bool = False
    text: str = ""
    code: str = ""


_decode = msgspec.json.Decoder(_Seen).decode


class Player:
    """One stream's record: when each packet left, and when each `frames` event came and how far it reached."""

    def __init__(self, number, plan, speech):
        self.number, self.name = number, f"load-{number}"
        self.packet_samples = round(plan.packet_s * SAMPLE_RATE)
        self.send = self.end = self.reading = None
        self.sent, self.late = [], []
        self.reached = {False: ([], []), True: ([], [])}  # By `final`, it has the events' ends and arrivals.
        self.texts = []  # This has each caption and draft, with its arrival.
        self.gaps, self.warnings = 0, Counter()
        self.ended = False
        self._speech, self._at = speech, int(number * 0.618034 % 1 * len(speech))

    def next_packet(self):
        if self._at + self.packet_samples > len(self._speech):
            self._at = 0
        self._at += self.packet_samples
        return self._speech[self._at - self.packet_samples : self._at].tobytes()

    def receive(self, kind, event):
        if kind == "frames":
            ends, arrivals = self.reached[event.final]
            ends.append(event.end)
            arrivals.append(time.monotonic())
        elif kind in ("caption", "caption_draft"):
            self.texts.append((event, time.monotonic()))
        elif kind == "warning" and event.code != "pace":
            self.warnings[event.code] += 1
        self.gaps += kind == "gap"
        self.ended = kind == "stream_ended"

    def report(self, timings, begin, end):
        """Add the samples that were sent from `begin` to `end`: the first of each frame, which waits longest."""
        if not self.sent:
            timings.faults["not started"] += 1
            return
        sent = np.array(self.sent)
        samples = np.arange(0, len(sent) * self.packet_samples, FRAME_SAMPLES)
        left = sent[samples // self.packet_samples]
        measured = (begin <= left) & (left < end)
        for name, final in (("final", True), ("lag", False)):
            ends, arrivals = self.reached[final]
            ends = np.round(np.array(ends) * SAMPLE_RATE).astype(int)
            lags = np.array([*arrivals, np.inf])[np.searchsorted(ends, samples, "right")] - left
            timings.count(name, lags[measured])
        timings.count("warm_up", lags[left < begin])
        last_packets = (ends + BLIND_FRAMES * FRAME_SAMPLES - 1) // self.packet_samples
        complete = sent[last_packets.clip(max=len(sent) - 1)]
        timings.count("response", (np.array(arrivals) - complete)[(begin <= complete) & (complete < end)])
        timings.count("late", np.array(self.late)[(begin <= sent) & (sent < end)])
        timings.faults.update(gaps=self.gaps, **self.warnings)
        self._report_words(timings, sent, begin, end - LAST_WORDS_S)

    def _report_words(self, timings, sent, begin, end):
        """A caption's words share its time by their lengths. A word is in the first draft that reaches its middle."""
        for caption, arrival in self.texts:
            lengths = np.array([len(word) + 1 for word in caption.text.split()] if caption.type == "caption" else [])
            edges = caption.start + (caption.end - caption.start) * np.r_[0, lengths.cumsum()] / max(lengths.sum(), 1)
            for start_s, end_s in pairwise(edges):
                spoken = sent[0] + end_s - self.packet_samples / SAMPLE_RATE
                if begin <= spoken < end:
                    middle_s = (start_s + end_s) / 2
                    first = next(at for each, at in self.texts if each.text and each.start <= middle_s <= each.end)
                    timings.count("draft", [first - spoken])
                    timings.count("caption", [arrival - spoken])


async def _through_socket(player, url, captions):
    socket = Socket(lambda text: player.receive((event := _decode(text)).type, event))
    await socket.open(f"{url}/v1/streams/{player.name}?live=1" + "&captions=1&drafts=1" * captions)
    player.send, player.end = socket.send, socket.end
    reason = await socket.closed
    if not player.ended:
        raise ConnectionError(reason)


async def _through_engine(player, engine):
    stream = engine.open(player.name, live=True)
    player.send, player.end = stream.try_write, stream.end
    async for event in stream:
        player.receive(event.__struct_config__.tag, event)


class _Players:
    """All players of one process. `numbers` are those of the streams that are its share."""

    def __init__(self, plan, numbers, engine):
        self._plan, self._numbers, self._engine = plan, numbers, engine
        self._speech = np.asarray(np.load(plan.speech, mmap_mode="r"))
        self._playing, self._due, self._streams, self._url = {}, [], 0, None

    def play(self, order):
        now, before, self._streams, self._url = time.monotonic(), self._streams, order.streams, order.url
        for number in self._numbers:
            if before <= number < order.streams:
                self._playing[number] = Player(number, self._plan, self._speech)
                start_s = order.ramp_s * (number - before) / (order.streams - before)
                heapq.heappush(self._due, (now + start_s + self._plan.packet_s * (number * 0.618034 % 1), number))
            elif order.streams <= number < before and (player := self._playing.pop(number)).end:
                player.end()

    async def measure(self, order):
        players, timings = list(self._playing.values()), Timings()
        if order.last:
            self.play(Play(0, 0, None))
            if readers := [player.reading for player in players if player.reading]:
                await asyncio.wait(readers, timeout=END_WAIT_S)
            timings.faults.update(repr(task.exception())[:200] for task in readers if task.done() and task.exception())
            timings.faults["unfinished"] = sum(not player.ended for player in players)
        for player in players if order.last else players[:: len(players) // SAMPLED_STREAMS + 1]:
            player.report(timings, order.begin, order.end)
        return timings

    async def pace(self):
        """One loop sends every packet when it is due. A stream's clock starts when it is open."""
        due, packet_s = self._due, self._plan.packet_s
        while True:
            await asyncio.sleep(max(0.001, due[0][0] - time.monotonic()) if due else 0.01)
            now = time.monotonic()
            while due and due[0][0] <= now:
                at, number = due[0]
                if not (player := self._playing.get(number)):
                    heapq.heappop(due)
                    continue
                heapq.heapreplace(due, (at + packet_s, number))
                if player.send:
                    packet = player.next_packet()
                    player.sent.append(time.monotonic())
                    player.late.append(player.sent[-1] - at)
                    player.send(packet)
                elif not player.reading:
                    player.reading = asyncio.create_task(self._read(player))

    async def _read(self, player):
        if self._engine:
            await _through_engine(player, self._engine)
        else:
            await _through_socket(player, self._url, self._plan.captions)


async def _obey(plan, numbers, pipe):
    async with contextlib.nullcontext() if plan.through_serve else streamseg.Engine(**plan.settings) as engine:
        players = _Players(plan, numbers, engine)
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)  # `serve` does the same.
        pipe.send("ready")
        pacing = asyncio.create_task(players.pace())
        while order := await asyncio.to_thread(_next_order, pipe):
            if type(order) is Play:
                players.play(order)
            else:
                pipe.send(await players.measure(order))
        pacing.cancel()


def _next_order(pipe):
    with contextlib.suppress(EOFError):
        return pipe.recv()


def play(plan: Plan, numbers: range, pipe: Connection):
    """Say "ready" on `pipe`, and carry out the orders that come from it until it closes."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    uvloop.run(_obey(plan, numbers, pipe))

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

import msgspec
import numpy as np
import uvloop

import streamseg
from benchmarks.load_socket import Socket
from streamseg.timebase import BLIND_FRAMES, FRAME_SAMPLES, SAMPLE_RATE

LONGEST_MS = 10_000
"""Histograms have a bin for each millisecond. The last also takes the audio that no event ever covered."""
TAIL_S = 1.5
"""Streams play on for this long after the measured time, so that its last samples meet the same load."""
END_WAIT_S = 8.0
LAST_WORDS_S = 2.0
"""The words of this much at the end are not timed, because the end of a stream hurries their captions."""


@dataclass(frozen=True)
class Plan:
    """Stream `n` of `streams` starts `n / streams` of the way through the ramp. `url` is None for the engine alone."""

    streams: int
    url: str | None
    settings: dict
    speech: str
    packet_s: float
    ramp_s: float
    warm_up_s: float
    seconds: float
    captions: bool = False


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
        self.name = f"load-{number}"
        self.start_s = plan.ramp_s * number / plan.streams + plan.packet_s * (number * 0.618034 % 1)
        self.packet_samples = round(plan.packet_s * SAMPLE_RATE)
        self.send = self.end = None
        self.sent, self.late = [], []
        self.reached = {False: ([], []), True: ([], [])}  # provisional and final: ends, arrivals
        self.texts = []  # Each caption and draft, with its arrival.
        self.gaps, self.warnings = 0, Counter()
        self.ended = False
        self._speech, self._at = speech, int(number * 0.618034 % 1 * len(speech))

    def next_packet(self):
        if self._at + self.packet_samples > len(self._speech):
            self._at = 0
        self._at += self.packet_samples
        return self._speech[self._at - self.packet_samples : self._at].tobytes()

    def hear(self, kind, event):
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
        timings.faults.update(gaps=self.gaps, unfinished=not self.ended, **self.warnings)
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


async def _through_socket(player, plan):
    socket = Socket(lambda text: player.hear((event := _decode(text)).type, event))
    await socket.open(f"{plan.url}/v1/streams/{player.name}?live=1" + "&captions=1&drafts=1" * plan.captions)
    player.send, player.end = socket.send, socket.end
    reason = await socket.closed
    if not player.ended:
        raise ConnectionError(reason)


async def _through_engine(player, engine):
    stream = engine.open(player.name, live=True)
    player.send, player.end = stream.try_write, stream.end
    async for event in stream:
        player.hear(event.__struct_config__.tag, event)


async def _pace(players, plan, began, join):
    """One loop sends every packet when it is due, then ends the streams. A stream's clock starts when it is open."""
    due = [(began + player.start_s, index) for index, player in enumerate(players)]
    heapq.heapify(due)
    joined, stop = set(), began + plan.warm_up_s + plan.seconds + TAIL_S
    while (now := time.monotonic()) < stop:
        await asyncio.sleep(max(0.001, due[0][0] - now))
        now = time.monotonic()
        while due[0][0] <= now:
            at, index = due[0]
            heapq.heapreplace(due, (at + plan.packet_s, index))
            player = players[index]
            if index not in joined:
                joined.add(index)
                join(player)
            elif player.send:
                packet = player.next_packet()
                player.sent.append(time.monotonic())
                player.late.append(player.sent[-1] - at)
                player.send(packet)
    for player in players:
        if player.send:
            player.end()


async def _play(plan, numbers, pipe):
    speech = np.asarray(np.load(plan.speech, mmap_mode="r"))
    players = [Player(number, plan, speech) for number in numbers]
    timings, readers = Timings(), []
    async with contextlib.nullcontext() if plan.url else streamseg.Engine(**plan.settings) as engine:

        def join(player):
            reading = _through_engine(player, engine) if engine else _through_socket(player, plan)
            readers.append(asyncio.create_task(reading))

        gc.freeze()
        gc.set_threshold(50_000, 20, 100)  # as `serve` does
        pipe.send("ready")
        began = pipe.recv()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(began - time.monotonic() + plan.warm_up_s + plan.seconds + TAIL_S + END_WAIT_S):
                await _pace(players, plan, began, join)
                await asyncio.wait(readers)
        timings.faults.update(repr(task.exception())[:200] for task in readers if task.done() and task.exception())
        for player in players:
            player.report(timings, began + plan.warm_up_s, began + plan.warm_up_s + plan.seconds)
        pipe.send(timings)
        for task in readers:
            task.cancel()


def play(plan: Plan, numbers: range, pipe: Connection):
    """Says "ready" on `pipe`, is told when to begin by the machine's monotonic clock, and answers with `Timings`."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    uvloop.run(_play(plan, numbers, pipe))

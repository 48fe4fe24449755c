"""Says who speaks in live streams, hop by hop, from their observations.

Each step is written for one channel in `memory.py`, `vote.py` and `labels.py`. `batch.py` takes all the streams
of a batch through those steps in one compiled call. This file does what that call leaves: it asks the network, for
all streams at once, and keeps the rosters of ids and names.
"""

from collections.abc import Sequence
from itertools import compress, islice
from typing import NamedTuple, TypeAlias

import numpy as np

from streamseg.backends.base import NO_CLIPS, Network, Request
from streamseg.diarization import batch, forecast
from streamseg.diarization.base import Decision, speaker_id
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.memory import PERSONS
from streamseg.diarization.observations import Observations
from streamseg.diarization.roster import Roster
from streamseg.diarization.table import Table
from streamseg.diarization.vote import Channel, new_channel
from streamseg.models.diarizer import DiarizerWeights
from streamseg.options import StreamOptions
from streamseg.timebase import Flags, Indices

_PROBABILITIES = (np.arange(1001) / 1000).astype(object)
"""All events share these numbers, which saves making sixty new ones in every hop."""


class LiveDiarizer(NamedTuple):
    """One stream's part of `LiveDiarizers`. People on different channels are never one person."""

    channels: Sequence[Channel]
    slots: list[int]
    roster: Roster


Shares: TypeAlias = Sequence[tuple[LiveDiarizer, int, Gallery | None]]
"""Each share has a stream, the number of its hops in the batch, and the voices that it should know."""


class LiveDiarizers:
    """Without `look_ahead`, the network gets one new clip of a channel at a time."""

    def __init__(self, network: Network, weights: DiarizerWeights, frame_s: float, *, look_ahead: bool = True) -> None:
        self._network, self._frame_s, self._ahead = network, frame_s, forecast.MOST_AHEAD if look_ahead else 1
        self._thresholds, self._confidence = weights.thresholds, weights.tensors["confidence"]
        self._dimensions = len(weights.tensors["projection"])
        self._table = Table(forecast.new_state(new_channel(0, 0, 0)))

    def add(self, options: StreamOptions, count: int) -> LiveDiarizer:
        """Add a stream of `count` channels."""
        most = max(options.speakers - count + 1, 1) if options.speakers else PERSONS
        memories = [self._network.open_memory(forecast.NETWORK_ROWS) for _ in range(count)]
        channels = [new_channel(self._dimensions, memory, most) for memory in memories]
        slots = [self._table.add(forecast.new_state(channel)) for channel in channels]
        return LiveDiarizer(channels, slots, Roster(channels, options, self._frame_s))

    def remove(self, diarizer: LiveDiarizer) -> None:
        """Remove a stream. Its `roster` can still be asked for voiceprints."""
        for channel, slot in zip(diarizer.channels, diarizer.slots, strict=True):
            self._network.close_memory(channel.network_memory)
            self._table.remove(slot)

    def decide(self, shares: Shares, observations: Observations) -> list[list[Decision]]:
        """Return each stream's decision for each of its hops."""
        states, work, answers = self._table.states, _new_batch(shares, observations), forecast.NO_FORECAST
        decided: list[list[Decision]] = [[] for _ in shares]
        with_news: set[int] = set()
        while True:
            batch.advance(states, work, observations, answers, self._thresholds, self._confidence)
            _add_decisions(work, shares, with_news, decided)
            tasks = work.tasks[: work.counts[0]]
            if not len(tasks):
                return decided
            # A new forecast replaces the last, so the network is asked only when no stream can go on without it.
            if others := [task for task in tasks.tolist() if task[0] != batch.COMPARE]:
                self._do_tasks(others, shares, work.slots, observations)
                with_news.update(task[1] for task in others)
            else:
                fields, places = forecast.request_clips(
                    states, work.cursors, work.slots, observations, tasks, self._ahead
                )
                request = Request(*fields)
                answers = forecast.Forecast(places, request.keys, self._network.run(request))

    def _do_tasks(self, tasks: list[list[int]], shares: Shares, slots: Indices, observations: Observations) -> None:
        to_cluster: dict[int, list[tuple[int, Roster, Channel]]] = {}
        for kind, stream, row, person in tasks:
            (channels, _, roster), _, gallery = shares[stream]
            channel = channels[observations.rows["channel"][row]]
            if kind == batch.FOLLOW_MERGES:
                roster.follow_merges(channel)
            elif kind == batch.ADMIT:
                roster.admit(channel, person)
            elif kind == batch.IDENTIFY:
                assert gallery
                roster.identify_speakers(channel, gallery)
            else:
                to_cluster.setdefault(kind, []).append((slots[row], roster, channel))
        for kind, due in to_cluster.items():
            vanished = self._cluster(np.array([slot for slot, _, _ in due]), cut=kind == batch.CLUSTER_AT_CUT)
            for _, roster, channel in compress(due, vanished):
                roster.follow_merges(channel)

    def _cluster(self, slots: Indices, *, cut: bool) -> Flags:
        states = self._table.states
        fields, rows = forecast.request_memories(states, slots)
        request = Request(*NO_CLIPS, *fields)
        scores = self._network.run(request)
        order = np.lexsort((-scores.weight, request.blocks))
        return forecast.cluster_memories(
            states, slots, request.blocks, rows, scores, order, self._thresholds, self._frame_s, cut
        )


def _new_batch(shares: Shares, observations: Observations) -> batch.Batch:
    slots, cursors = list[int](), list[int]()
    for (_, own, _), hops, gallery in shares:
        first = len(slots)
        slots += own * hops
        cursors += first, len(slots), len(own), bool(gallery), 0, 0, 0
    rows = len(slots)
    return batch.Batch(
        cursors=np.array(cursors, np.int64).view(batch.CURSOR),
        slots=np.array(slots, np.int64),
        tasks=np.empty((2 * rows, 4), np.int64),
        hops=np.empty((rows, 5), np.int64),
        speakers=np.empty(PERSONS * rows, np.int64),
        confidence=np.empty(PERSONS * rows),
        levels=np.empty(PERSONS * len(observations.probability), np.int16),
        counts=np.empty(4, np.int64),
    )


def _add_decisions(work: batch.Batch, shares: Shares, with_news: set[int], decided: list[list[Decision]]) -> None:
    """Add the hops that `advance` has just labelled. The rosters of the streams `with_news` may have changed."""
    _, hops, speakers, levels = work.counts.tolist()
    if not hops:
        return
    entries = zip(map(speaker_id, work.speakers[:speakers].tolist()), work.confidence[:speakers].tolist(), strict=True)
    probabilities, first = _PROBABILITIES.take(work.levels[:levels]), 0
    for stream, start, final, frames, count in zip(*work.hops[:hops].T.tolist(), strict=True):
        activity, confidence = {}, {}
        for speaker, log_odds in islice(entries, count):
            activity[speaker], confidence[speaker] = probabilities[first : (first := first + frames)].tolist(), log_odds
        _, slots, roster = shares[stream][0]
        channels = {speaker: roster.channel_of(speaker) for speaker in activity} if len(slots) > 1 else None
        merged, notices = roster.take_news() if stream in with_news else ((), ())
        decided[stream].append(Decision(start, final, frames, activity, confidence, merged, notices, channels))

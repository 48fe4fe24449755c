"""Says who speaks in live streams, hop by hop, from their observations.

Each step is written for one channel in `memory.py`, `vote.py` and `labels.py`. `batch.py` repeats it for all the
streams that have come to that step, so that they share one call to the compiled code and one to the network.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from streamseg.backends.base import NO_CLIPS, Network, Request
from streamseg.diarization import batch
from streamseg.diarization.base import Decision, speaker_id
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.memory import PERSONS
from streamseg.diarization.observations import Observations
from streamseg.diarization.roster import Roster
from streamseg.diarization.table import Table
from streamseg.diarization.vote import Channel, new_channel
from streamseg.models.diarizer import MOST_KEYS, DiarizerWeights
from streamseg.options import StreamOptions
from streamseg.timebase import Indices

_PROBABILITIES = (np.arange(1001) / 1000).astype(object)
"""All events share these numbers, which saves making sixty new ones in every hop."""


class LiveDiarizer(NamedTuple):
    """One stream's part of `LiveDiarizers`. People on different channels are never one person."""

    channels: Sequence[Channel]
    slots: Sequence[int]
    roster: Roster


Shares: TypeAlias = Sequence[tuple[LiveDiarizer, int, Gallery | None]]
"""For each stream in a batch, how many hops it has there, and the voices that it should know."""


class _Rows(NamedTuple):
    """A batch's observations, with the slot, the stream and the known voices of each row."""

    observations: Observations
    slots: Indices
    owners: Sequence[tuple[LiveDiarizer, int, Gallery | None]]

    def channel(self, row: int) -> tuple[Roster, Channel]:
        diarizer = self.owners[row][0]
        return diarizer.roster, diarizer.channels[self.observations.rows[row]["channel"]]


class LiveDiarizers:
    def __init__(self, network: Network, weights: DiarizerWeights, frame_s: float) -> None:
        self._network, self._frame_s = network, frame_s
        self._tensors, self._thresholds = weights
        self._dimensions = len(weights.tensors["projection"])
        self._table = Table(new_channel(0, 0, 0))

    def add(self, options: StreamOptions, count: int) -> LiveDiarizer:
        """For a stream of `count` channels."""
        most = max(options.speakers - count + 1, 1) if options.speakers else PERSONS
        channels = [new_channel(self._dimensions, self._network.open_memory(MOST_KEYS), most) for _ in range(count)]
        return LiveDiarizer(channels, list(map(self._table.add, channels)), Roster(channels, options, self._frame_s))

    def remove(self, diarizer: LiveDiarizer) -> None:
        """Its `roster` can still be asked for voiceprints."""
        for channel, slot in zip(diarizer.channels, diarizer.slots, strict=True):
            self._network.close_memory(channel.network_memory)
            self._table.remove(slot)

    def decide(self, shares: Shares, observations: Observations) -> list[list[Decision]]:
        """Each stream's decision for each of its hops. The first hops of all streams go together, and so on."""
        slots, owners, rounds = list[int](), [], list[list[int]]()
        for share in shares:
            for hop in range(share[1]):
                if hop == len(rounds):
                    rounds.append([])
                for slot in share[0].slots:
                    rounds[hop].append(len(slots))
                    slots.append(slot)
                    owners.append(share)
        batch_rows = _Rows(observations, np.array(slots, np.int64), owners)
        clips, cuts = observations.rows["clips"].tolist(), observations.rows["cut"].tolist()
        decided = {id(share): list[Decision]() for share in shares}
        for rows in rounds:
            clip = 0
            while with_clip := [row for row in rows if clips[row] > clip]:
                self._add_clips(batch_rows, np.array(with_clip), clip)
                clip += 1
            if ended := [row for row in rows if cuts[row] and batch_rows.channel(row)[1].unclustered[0]]:
                self._recluster(batch_rows, np.array(ended), cut=True)
            self._admit(batch_rows, chosen := np.array(rows))
            for row in rows:
                if (gallery := owners[row][2]) and (clips[row] or cuts[row]):
                    roster, channel = batch_rows.channel(row)
                    roster.identify_speakers(channel, gallery)
            for row, decision in self._label(batch_rows, chosen):
                decided[id(owners[row])].append(decision)
        return list(decided.values())

    def _add_clips(self, of: _Rows, rows: Indices, clip: int) -> None:
        """Remember one new clip of each of the rows, vote on it, and cluster the memories that are due."""
        states, slots, observations = self._table.states, of.slots[rows], of.observations
        request = Request(*batch.remember_clips(states, slots, observations, rows, clip))
        vanished, due = batch.vote_on_clips(states, slots, request, self._network.run(request), self._thresholds)
        self._follow_merges(of, rows[vanished])
        if len(rows := rows[due]):
            self._recluster(of, rows, cut=False)

    def _recluster(self, of: _Rows, rows: Indices, *, cut: bool) -> None:
        states, slots = self._table.states, of.slots[rows]
        request = Request(*NO_CLIPS, *batch.compare_memories(states, slots))
        scores = self._network.run(request)
        order = np.lexsort((-scores.weight, request.blocks))
        vanished = batch.recluster_memories(states, slots, request, scores, order, self._thresholds, self._frame_s, cut)
        self._follow_merges(of, rows[vanished])

    def _follow_merges(self, of: _Rows, rows: Indices) -> None:
        for roster, channel in map(of.channel, rows.tolist()):
            roster.follow_merges(channel)

    def _admit(self, of: _Rows, rows: Indices) -> None:
        """People get their ids one at a time, in the order in which they have spoken."""
        while newcomers := batch.first_newcomers(self._table.states, of.slots, of.observations, rows).tolist():
            for row, person in newcomers:
                roster, channel = of.channel(row)
                roster.admit(channel, person)

    def _label(self, of: _Rows, rows: Indices) -> list[tuple[int, Decision]]:
        """The first row and the decision of each stream's hop."""
        arguments = self._table.states, of.slots, of.observations, rows, self._thresholds, self._tensors["confidence"]
        hops, speakers, log_odds, thousandths = batch.label_hops(*arguments)
        entries = zip(speakers.tolist(), log_odds.tolist(), strict=True)
        levels, first, decisions = _PROBABILITIES.take(thousandths).tolist(), 0, []
        for row, start, final, frames, count in hops.tolist():
            activity, confidence = {}, {}
            for _ in range(count):
                number, odds = next(entries)
                speaker = speaker_id(number)
                activity[speaker], confidence[speaker] = levels[first : (first := first + frames)], odds
            _, slots, roster = of.owners[row][0]
            channels = {speaker: roster.channel_of(speaker) for speaker in activity} if len(slots) > 1 else None
            merged, notices = roster.take_news()
            decisions.append((row, Decision(start, final, frames, activity, confidence, merged, notices, channels)))
        return decisions

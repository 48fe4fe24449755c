"""The people of each stream: when a stranger becomes one, what is learned of whom, and when they split or merge."""

import math
from collections.abc import Callable

import numpy as np

from streamseg.timebase import Flags, Floats, Geometry, Indices
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.evidence import saturate
from streamseg.tracking.fitted import Fitted, lengths
from streamseg.tracking.gallery import Gallery
from streamseg.tracking.hearing import Heard, hear
from streamseg.tracking.ids import Ids
from streamseg.tracking.memory import FIRST, MOST_PEOPLE, NOBODY, STRANGER, WIDTHS, People, Recent
from streamseg.tracking.observer import ClipTable
from streamseg.tracking.regrouping import HYSTERESIS, Review, review
from streamseg.tracking.slots import Slotted, in_groups, in_rounds

LEAST_FRAMES = 27
"""Less speech makes no person, unless it is a known voice."""
RIPE_FRAMES = 72
"""A clip is learned once it is this old, when later ones share no audio with it and have had their say on it."""
OVERDUE_FRAMES = 300
"""A clip that is in doubt stays on probation until it is this old. Then it goes to the likeliest person."""
SURE = 0.6
_BATCH_FRAMES = 30  # ripe clips wait this much longer, so that a few are learned at once
_SPAN_FRAMES = 120  # those that are learned at once lie this near together
OVERLOOKED_COSINE = 0.45
FAINT_FRAMES, FAINT_RATIO = 80, 3.5
"""Someone with less learned, who has spoken so many times longer than they were heard alone, has a faint voiceprint."""
LEAST_HALF_FRAMES = 60
"""Less speech is not split off as a person."""
YOUNG_FRAMES = 400
REGROUP_FRAMES = 100
"""A stream is regrouped when it has learned this much more, and whenever it learns of someone young."""
LATE_ODDS, LATE_FRAMES = 3.0, 2500
"""Most people speak early. A newcomer needs up to so much higher log odds, and half of that after so much speech."""
LINE_ODDS = 6.0
"""Times `Thresholds.line`, how much lower they may be on a telephone, where everyone sounds alike."""
OVERLAP_ODDS = 0.6
"""How much higher they must be for an utterance that has been in overlap, where two voices sound like a third."""
EXPECTED_ODDS = 0.3
"""What it adds to the log odds of another person that the user has announced more than have spoken."""
EXPECTED_KINSHIP = 0.04
"""And how much more akin two halves may then be, and still be split."""
OUSTING_SHARE = 0.7
"""Once all are there, a newcomer must say this share of another person's speech to take their place."""
OTHER_TRACK_KINSHIP = 0.3
"""Two people whom the network has on different tracks must be this much more akin to be merged."""
KNOWN_ODDS = 4.0
"""What it adds that the voice is like an enrolled one who has not spoken yet."""
KNOWN_SHARE = 0.75
"""How near that likeness must come to the one that gives a name."""


def _nobody() -> None:
    return None


class Identities(Slotted):
    def __init__(self, fitted: Fitted, geometry: Geometry) -> None:
        self.fitted, self._frame_s = fitted, geometry.frame_s
        self.recent, self.people = Recent(len(fitted.basis)), People(fitted)
        self.ids = Ids(self.recent, self.people)
        self.gallery: Callable[[], Gallery | None] = _nobody
        """The enrolled voices, if there are any."""
        self._expected: Indices = np.zeros(0, np.int64)  # how many people will speak, or 0
        self._unreviewed: Floats = np.zeros(0, np.float32)

    def open(self, slot: int, options: StreamOptions) -> None:
        for state in self, self.recent, self.people:
            state.clear(slot)
        self.ids.open(slot, options.max_speakers)
        self.recent.label[slot] = FIRST  # so that a first word has a speaker at once
        self.people.width[slot], self._expected[slot] = WIDTHS[0], options.speakers or 0

    def take(self, slots: Indices, clips: ClipTable, vectors: Floats) -> None:
        """Take in clips of the streams in `slots`. Those of one stream are adjacent and in order."""
        for batch in in_rounds(slots):
            for _, rows in in_groups(self.people.width[slots[batch]]):
                self._learn(slots[batch[rows]], clips["stop"][batch[rows]])
            for _, rows in in_groups(self.people.width[slots[batch]]):
                some = batch[rows]
                self._admit(slots[some], self._hear(slots[some], clips[some], vectors[some]))
            self._relabel(slots[batch])

    def declare_one(self, slot: int, person: int, into: int) -> None:
        """Merge two people for the user, for good."""
        self._merge(slot, person, into)
        self.ids.numbers[slot, person], self.people.pinned[slot, into] = 0, True
        self._expected[slot] -= self._expected[slot] > 1
        self._relabel(np.array([slot]))

    def totals(self, slots: Indices | int, persons: Indices, clips: Flags | bool = True) -> tuple[Floats, Floats]:
        """All that is known of some people's voices, summed, and the frames behind it. Recent `clips` count too."""
        recent = self.recent
        weights = recent.weight[slots] * ((recent.passage[slots] == 0) & clips) * recent.hindsight[slots, persons]
        totals = self.people.total[slots, persons] + (weights[:, None] @ recent.vector[slots])[:, 0]
        return totals, self.people.weight[slots, persons] + weights.sum(axis=1)

    def _hear(self, slots: Indices, clips: ClipTable, vectors: Floats) -> Heard:
        return hear(self.fitted, self.recent, self.people, slots, clips, vectors)

    def _review(self, slots: Indices, persons: Indices) -> Review:
        return review(self.people, slots, persons)

    def _relabel(self, slots: Indices) -> None:
        people, width = self.people, self.people.width[slots].max()
        chances = self.recent.hindsight[slots, :width]
        labels = FIRST + np.where(people.present[slots, FIRST:width, None], chances[:, FIRST:], -1).argmax(axis=1)
        labels[chances[:, NOBODY] > 1 / (1 + math.exp(-self.fitted.thresholds.no_voice))] = NOBODY
        # A stranger's words wait for an id of their own rather than go out under someone's name.
        labels[(chances[:, STRANGER] > 0.5) & people.enrolled[slots[:, None], labels]] = NOBODY
        self.recent.label[slots] = labels

    def _is_awaited(self, slots: Indices) -> Flags:
        """Whether the user has announced more people than have spoken."""
        awaited: Flags = self.people.present[slots].sum(axis=1) < self._expected[slots]
        return awaited

    def _least_odds(self, slots: Indices, utterances: Floats) -> Floats:
        """The log odds at which a stranger gets an id."""
        thresholds, people, width = self.fitted.thresholds, self.people, self.people.width[slots[0]]
        line = self.fitted.on_a_line(people.total[slots, :width].sum(axis=1) + utterances)
        late = saturate(people.weight[slots, :width].sum(axis=1), LATE_FRAMES)
        odds: Floats = thresholds.newcomer + LATE_ODDS * late - LINE_ODDS * thresholds.line * line
        return odds

    def _admit(self, slots: Indices, heard: Heard) -> None:
        margins = heard.stranger_odds - self._least_odds(slots, heard.utterance)
        if self._expected[slots].any():
            margins = margins + EXPECTED_ODDS * self._is_awaited(slots)
        gallery = self.gallery()
        for row in np.flatnonzero((margins > (-KNOWN_ODDS if gallery else 0)) & (heard.frames > 0)).tolist():
            slot, frames = int(slots[row]), float(heard.frames[row])
            chain = self.recent.chain[slot, heard.places[row]]
            own, overlapped = chain > 0.3, chain.max(where=self.recent.overlap[slot] > 0, initial=0)
            known = gallery and self._is_known_newcomer(slot, gallery, heard.utterance[row], frames, own)
            if not (known or (margins[row] > OVERLAP_ODDS * overlapped and frames >= LEAST_FRAMES)):
                continue
            new = None if known else self._overlooked(slot, heard.utterance[row]) or self._faint(slot)
            if new is None and self._make_room(slot, frames):
                new = self.people.add(slot)
            if new is not None:
                others = np.flatnonzero(self.people.present[slot]).tolist() if known else []
                for source in *others, STRANGER:  # clips that have been learned stay with their person
                    self.recent.hand_over(slot, source, new, own & (self.recent.passage[slot] == 0))

    def _overlooked(self, slot: int, utterance: Floats) -> int | None:
        """Someone whom this sounds like, though the judges cannot tell.

        That is a newcomer of whom nothing is learned yet, or a person who has several voices since the user's merge.
        """
        people = self.people
        persons = np.flatnonzero(people.present[slot] & (people.weight[slot] < LEAST_FRAMES))
        merged = people.pinned[slot, people.owner[slot]]
        totals = np.vstack([self.totals(slot, persons)[0], people.passage[slot, merged]])
        cosines = totals @ utterance / (lengths(totals) * lengths(utterance))
        if cosines.max(initial=0) < OVERLOOKED_COSINE:
            return None
        return int(np.append(persons, people.owner[slot, merged])[cosines.argmax()])

    def _faint(self, slot: int) -> int | None:
        """Someone who was hardly heard alone. A stranger may well be them, and takes their id rather than a new one."""
        people = self.people
        persons = np.flatnonzero(people.present[slot] & ~people.pinned[slot] & ~people.enrolled[slot])
        alone = np.maximum(self.totals(slot, persons)[1], LEAST_FRAMES)
        faint = (people.weight[slot, persons] < FAINT_FRAMES) & (people.lately[slot, persons] > FAINT_RATIO * alone)
        return int(persons[faint.argmax()]) if faint.any() else None

    def _least_score(self, gallery: Gallery, frames: float) -> float:
        """The score above which this much speech is treated as an enrolled voice's."""
        return KNOWN_SHARE * gallery.least_score(self._frame_s * frames)

    def _is_known_newcomer(self, slot: int, gallery: Gallery, utterance: Floats, frames: float, own: Flags) -> bool:
        """Whether an utterance is like an enrolled voice that none of the people has. Notes who has one.

        Its `own` clips do not count for the people, or it would be most like whoever has just been given them.
        """
        persons = np.flatnonzero(self.people.present[slot])
        totals, weights = self.totals(slot, persons)
        voices = np.vstack([totals, utterance])
        voices /= lengths(voices)[:, None]
        scores = gallery.scores(voices)
        least = [self._least_score(gallery, weight) for weight in [*weights.tolist(), frames]]
        best, enough = scores.argmax(axis=1), scores.max(axis=1) > least
        self.people.enrolled[slot, persons] = enough[:-1]
        before = self.totals(slot, persons, ~own)[0]
        is_nearest = scores[-1].max() > (before @ voices[-1] / lengths(before)).max(initial=0)
        return bool(len(persons) and enough[-1] and is_nearest and best[-1] not in best[:-1][enough[:-1]])

    def _make_room(self, slot: int, frames: float) -> bool:
        """Whether someone new with this much speech can be added.

        Once all who were announced are there, they may take the place of whoever has said least, who was a mistake.
        """
        persons = np.flatnonzero(self.people.present[slot])
        if not 0 < self._expected[slot] <= len(persons):
            return bool(self._expected[slot]) or (len(persons) < MOST_PEOPLE and self.ids.has_room(slot))
        totals, weights = self.totals(slot, persons)
        least = weights.argmin()
        if len(persons) == 1 or OUSTING_SHARE * weights[least] >= frames:
            return False
        fits = totals @ totals[least] / lengths(totals)
        fits[least] = -np.inf
        self._merge(slot, persons[least], persons[fits.argmax()])
        return True

    def _learn(self, slots: Indices, now: Indices) -> None:
        """Learn the ripe clips of one person in each stream: the one who has the oldest."""
        recent, people = self.recent, self.people
        ages = (now[:, None] - recent.stop[slots]) * ((recent.weight[slots] > 0) & (recent.passage[slots] == 0))
        if ages.max() <= RIPE_FRAMES + _BATCH_FRAMES:
            return
        labels = recent.label[slots]
        sure = recent.hindsight[slots[:, None], labels, np.arange(labels.shape[1])] > SURE
        ages *= (ages > np.where(sure, RIPE_FRAMES, OVERDUE_FRAMES)) & people.present[slots[:, None], labels]
        rows = np.flatnonzero(ages.max(axis=1) > RIPE_FRAMES + _BATCH_FRAMES)
        if not len(rows):
            return
        slots, labels, ages = slots[rows], labels[rows], ages[rows]
        rows, oldest = np.arange(len(slots)), ages.argmax(axis=1)
        persons = labels[rows, oldest]
        ripe = (labels == persons[:, None]) & (ages > np.maximum(ages[rows, oldest, None] - _SPAN_FRAMES, 0))
        ripe &= recent.chain[slots, :, oldest] > 0.5
        weights = recent.weight[slots] * ripe
        totals, weight = (weights[:, None] @ recent.vector[slots])[:, 0], weights.sum(axis=1)
        starts, stops = recent.start[slots, oldest], (recent.stop[slots] * ripe).max(axis=1)
        passages = people.learn(slots, persons, totals, weight, starts, stops)
        recent.passage[slots] += ripe * (passages[:, None] + 1)

        self._unreviewed[slots] += weight
        due = (self._unreviewed[slots] >= REGROUP_FRAMES) | (people.weight[slots, persons] < YOUNG_FRAMES)
        if due.any():
            self._regroup(slots[due], persons[due])

    def _regroup(self, slots: Indices, persons: Indices) -> None:
        self._unreviewed[slots] = 0
        found = self._review(slots, persons)
        apart, together = found.margins(self.fitted)
        leaning = EXPECTED_KINSHIP * (self._expected[slots] > 0)
        merge_by = together[np.arange(len(slots)), persons] - leaning[:, None]
        split_by = apart[:, 0, 1] + np.where(self._is_awaited(slots), leaning, -leaning)
        # A half that is more akin to someone else than to the other half is theirs.
        stray_by = np.minimum(
            together[:, :FIRST, FIRST:], found.kinship[:, :FIRST, FIRST:] - found.kinship[:, :1, 1:2] - HYSTERESIS
        )
        margins = np.stack([merge_by.max(axis=1), stray_by.max(axis=(1, 2)), split_by])
        for row in np.flatnonzero(margins.max(axis=0) > 0).tolist():
            slot, person = int(slots[row]), int(persons[row])
            merges, strays, _ = margins[:, row] > 0
            if merges:
                other = int(merge_by[row].argmax())
                if merge_by[row, other] > OTHER_TRACK_KINSHIP * self.recent.apartness(slot, person, other):
                    self._join(slot, person, other)
            elif self.people.pinned[slot, person] or not found.halves[row].any(axis=1).all():
                continue
            elif strays:
                half, other = np.unravel_index(stray_by[row].argmax(), stray_by[row].shape)
                self.people.give(slot, found.halves[row, half], FIRST + int(other))
            else:
                self._split(slot, person, found.halves[row])

    def _join(self, slot: int, one: int, other: int) -> None:
        """Whoever has said more keeps their id. If a number of people was announced, the other id is used again."""
        shown = self.ids.numbers[slot] > 0
        person, into = sorted((one, other), key=lambda each: (shown[each], self.people.weight[slot, each]))
        if not self._expected[slot]:
            self.ids.retire(slot, person, into)
        self._merge(slot, person, into)

    def _merge(self, slot: int, person: int, into: int) -> None:
        self.people.merge(slot, person, into)
        self.recent.hand_over(slot, person, into)

    def _split(self, slot: int, person: int, halves: Flags) -> None:
        """The half with less speech becomes a new person, unless that would take a known voice from its name."""
        people, weights = self.people, halves @ self.people.passage_weight[slot]
        if weights.min() < LEAST_HALF_FRAMES or not self._make_room(slot, weights.min()):
            return
        first = int(np.where(halves, people.stop[slot], np.inf).min(axis=1).argmin())
        leaves = int(weights.argmin())
        if gallery := self.gallery():
            voice = halves[[first]] @ people.passage[slot]
            least = self._least_score(gallery, weights[first])
            leaves = 1 - first if gallery.scores(voice / lengths(voice)).max() > least else leaves
        new = people.add(slot)
        people.give(slot, halves[leaves], new)
        totals = people.total[slot, [person, new]]
        fits = self.recent.vector[slot] @ totals.T / lengths(totals)
        self.recent.hand_over(slot, person, new, fits[:, 1] > fits[:, 0])
        people.lately[slot, [person, new]] = people.lately[slot, person] / 2
        people.shape[slot, :, new] = people.shape[slot, :, person]

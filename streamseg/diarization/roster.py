"""The ids and names of a live stream's people, across its channels."""

from collections.abc import Sequence

import numpy as np

from streamseg.diarization.base import Voiceprint, speaker_id, speaker_number
from streamseg.diarization.gallery import Gallery
from streamseg.diarization.labels import REFUSED
from streamseg.diarization.memory import NOBODY, add_voice, forget, last_frames
from streamseg.diarization.vote import Channel
from streamseg.meeting.events import Event, SpeakerNamed, SpeakerUnnamed, StreamWarning
from streamseg.models.diarizer import MOST_KEYS
from streamseg.options import MAX_SPEAKERS, StreamOptions


class Roster:
    """See `Speakers` for what users call. An id is given once, and never to another person."""

    def __init__(self, channels: Sequence[Channel], options: StreamOptions, frame_s: float) -> None:
        self.present: set[int] = set()
        """The ids of those who are remembered."""
        self._channels, self._frame_s = channels, frame_s
        self._limit, self._warns = options.speakers or options.max_speakers, not options.speakers
        self._issued = 0
        self._names: dict[int, str] = {}
        self._set_by_user: set[int] = set()
        self._merged: list[tuple[str, str]] = []
        self._notices: list[Event] = []

    def take_news(self) -> tuple[Sequence[tuple[str, str]], Sequence[Event]]:
        """The merges and the notices since the last decision."""
        if not (self._merged or self._notices):
            return (), ()
        news, self._merged, self._notices = (self._merged, self._notices), [], []
        return news

    def admit(self, channel: Channel, person: int) -> None:
        """Give an id to someone who has spoken. Under a limit, one is kept for each channel that has none yet."""
        is_first = channel.persons.ids.max() <= 0
        kept = 0 if is_first else sum(other.persons.ids.max() <= 0 for other in self._channels)
        if self._limit is None or len(self.present) + kept < self._limit:
            self._issued += 1
            self.present.add(self._issued)
            channel.persons.ids[person] = self._issued
            self._forget_someone(channel)
            return
        channel.persons.ids[person] = max(self.present) if is_first else REFUSED
        channel.unclustered[0] = MOST_KEYS  # Two ids may be one person, and a clustering would then free one.
        self._update_flags()
        if self._warns:
            self._warns = False
            message = (
                f"The limit of {self._limit} on speakers is reached, so a further voice goes to the one that it is "
                "most like. Raise max_speakers to tell them apart."
            )
            self._notices.append(StreamWarning(code="speaker_limit", message=message))

    def follow_merges(self, channel: Channel) -> None:
        """Pass on the id of each person whose clips have all gone to others. Of two ids, one with a name is kept."""
        ids, has_clips = channel.persons.ids, last_frames(channel.memory) >= 0
        for person in np.flatnonzero((ids > 0) & ~has_clips).tolist():
            number, heir = int(ids[person]), int(channel.successors[person])
            if self._issued == 1 and not has_clips.any():
                continue  # The first voice gets its id at once. If that was only a noise, the id waits for a person.
            ids[person] = channel.namesakes[person] = 0
            if heir != NOBODY and has_clips[heir] and ids[heir] <= 0:
                ids[heir] = number
            elif not any(number in other.persons.ids for other in self._channels):
                if heir != NOBODY and has_clips[heir]:
                    gone, kept = sorted((number, int(ids[heir])), key=self._names.__contains__)
                    self._merged.append((speaker_id(gone), speaker_id(kept)))
                    self.merge(*self._merged[-1])
                else:
                    self._remove(number)
        self._update_flags()

    def identify_speakers(self, channel: Channel, gallery: Gallery) -> None:
        """Look at whoever has spoken lately on a channel or, just after a clustering, at everyone."""
        ids = channel.persons.ids
        if channel.unclustered[0]:
            ids = ids[channel.labels.person[channel.labels.person != NOBODY]]
        for number in sorted(set(ids[ids > 0].tolist())):
            self._identify(number, gallery)

    def _identify(self, number: int, gallery: Gallery) -> None:
        """Give an id the name of the known voice that it is, or take back one that it has turned out not to be."""
        speaker = speaker_id(number)
        if number in self._set_by_user or not (voiceprint := self.voiceprint(speaker)):
            return
        if number in self._names and gallery.rules_out(voiceprint, self._names[number]):
            self._take_back_name(number)
        if number in self._names:
            return
        match = gallery.match(voiceprint)
        holder = next((other for other, name in self._names.items() if match and name == match.name), 0)
        if match and holder and holder not in self._set_by_user:
            held = self.voiceprint(speaker_id(holder))
            if held and gallery.prefers(voiceprint, held, match.name):  # The two had shared an id until a split.
                self._take_back_name(holder)
                holder = 0
        for channel in self._channels:
            channel.namesakes[channel.persons.ids == number] = holder
        if match and not holder:
            self._set_name(number, match.name)
            self._notices.append(SpeakerNamed(speaker=speaker, name=match.name, score=match.score))

    def _take_back_name(self, number: int) -> None:
        self._set_name(number, None)
        self._notices.append(SpeakerUnnamed(speaker=speaker_id(number)))

    def merge(self, speaker: str, into: str) -> None:
        gone, kept = speaker_number(speaker), speaker_number(into)
        for channel in self._channels:
            channel.persons.ids[channel.persons.ids == gone] = kept
        if gone in self.present:
            self.present.add(kept)
        if gone in self._set_by_user and kept not in self._names:
            self._set_by_user.add(kept)
        if gone in self._names:
            self._names.setdefault(kept, self._names[gone])
        self._remove(gone)

    def name(self, speaker: str, name: str | None) -> None:
        if (number := speaker_number(speaker)) in self.present:
            self._set_by_user.add(number)
            self._set_name(number, name)

    def channel_of(self, speaker: str) -> int:
        """The first channel that a speaker is on."""
        return next(index for index, each in enumerate(self._channels) if speaker_number(speaker) in each.persons.ids)

    def voiceprint(self, speaker: str) -> Voiceprint | None:
        number, frames = speaker_number(speaker), 0.0
        total = np.zeros(self._channels[0].memory.embeddings.shape[1], np.float32)
        for memory, _, persons, *_ in self._channels:
            frames += add_voice(total, memory.embeddings, memory.person, memory.clean_frames, persons.ids == number)
        return Voiceprint.of(total, frames * self._frame_s)

    def _set_name(self, number: int, name: str | None) -> None:
        if name:
            self._names[number] = name
        else:
            self._names.pop(number, None)
        self._update_flags()

    def _update_flags(self) -> None:
        for channel in self._channels:
            channel.persons.named[:] = [number in self._names for number in channel.persons.ids.tolist()]

    def _remove(self, number: int) -> None:
        """Free an id's place, so that people who were refused an id may ask again."""
        self.present.discard(number)
        self._set_by_user.discard(number)
        for channel in self._channels:
            channel.persons.ids[channel.persons.ids == REFUSED] = 0
        self._set_name(number, None)

    def _forget_someone(self, channel: Channel) -> None:
        """If a channel has too many people, forget the one who has been silent longest.

        People with names are forgotten last.
        """
        ids, named = channel.persons
        if len(persons := np.flatnonzero(ids > 0)) > MAX_SPEAKERS:
            person = int(persons[np.lexsort((last_frames(channel.memory)[persons], named[persons]))[0]])
            forget(channel.memory, person)
            channel.labels.person[channel.labels.person == person] = NOBODY
            channel.successors[person] = NOBODY
            self.follow_merges(channel)

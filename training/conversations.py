"""Simulated conversations: real turn-taking, voiced by read speech, in a room or over a line.

The people of one conversation are often alike and mostly share a channel, or their microphones would give them away.
In some conversations a channel changes, someone is quiet or whispers, everything echoes, or music interrupts. A
conversation's `hardship`, from 0 to 1, sets how much its voices waver and how much noise and reverberation it has.
"""

import zlib
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import torch

from training import corpora, effects
from training.effects import RATE, ROOM_SAMPLES
from training.sounds import add_breaths_and_knocks, interlude_sound
from training.turn_taking import KINDS, draw_turns

SECONDS = {40: 0.12, 90: 0.3, 160: 0.38, 288: 0.2}
SPEEDS = (0.9, 1.0, 1.11)
"""A speaker at another speed is another voice, though never in the same conversation."""
SEGMENT_SAMPLES, SOURCE_SAMPLES = 48_000, 73_728
LEAST_COSINE = 0.55
"""An utterance with a lower mean cosine to its speaker's others is left out. Common Voice's speakers record over days
and on several devices, and some of its accounts were used by several people."""
MOST_REPEATS = 2.0
"""A speaker gets a part only if it needs at most this many times the speech that we have of them."""
OUTBURSTS = 0.03
"""This share of even a steady speaker's segments is far from their usual voice."""
VALIDATION_SHARE = 0.15


class Segment(NamedTuple):
    """A stretch of speech without a breath. A `voice` means the same in every conversation."""

    voice: str
    start: float
    end: float
    telephone: bool
    whispered: bool


class Conversation(NamedTuple):
    audio: np.ndarray
    segments: list[Segment]


class Material:
    """Conversations are made of this material. The speakers for `validation` differ from those for training."""

    def __init__(self, folder, *, unheard_only, validation):
        self.noises, self.rooms = corpora.noises(folder), corpora.rooms(folder)
        self.turn_taking = corpora.turn_taking(folder)
        by_speaker = defaultdict(list)
        for utterance, voiceprint in zip(corpora.speech(folder), corpora.voiceprints(folder), strict=True):
            validates = zlib.adler32(utterance.speaker.encode()) % 97 < 97 * VALIDATION_SHARE
            if validates == validation and (utterance.held_out or not unheard_only):
                by_speaker[utterance.speaker].append((utterance, voiceprint))
        self.names, self.speech, groups, means = sorted(by_speaker), [], [], []
        for name in self.names:
            utterances, voiceprints = zip(*by_speaker[name], strict=True)
            kept = _of_one_session(np.array(voiceprints))
            total = np.array(voiceprints)[kept].sum(0)
            means.append(total / np.linalg.norm(total))
            self.speech.append([utterances[index].audio for index in kept])
            groups.append("children" if utterances[0].child else utterances[0].corpus)
        self.groups, self.voiceprints = np.array(groups), np.array(means)
        self.seconds = np.array([sum(map(len, own)) / RATE for own in self.speech])


class Simulator:
    def __init__(self, material, device):
        self._material, self._device = material, device
        self._noises = torch.from_numpy(material.noises).to(device)

    def conversation(self, seed):
        random = np.random.default_rng(seed)
        torch.manual_seed(seed)
        hardship = random.random()
        kind = random.choice(list(KINDS), p=list(KINDS.values()))
        seconds = int(random.choice(list(SECONDS), p=list(SECONDS.values())))
        turns = draw_turns(random, self._material.turn_taking, kind, seconds)
        talk = Counter()
        for who, start, end in turns:
            talk[who] += end - start
        people = sorted(talk)
        voices = self._cast(random, [talk[who] for who in people])
        parts = [
            (person, *part)
            for person, who in enumerate(people)
            for part in self._fill(random, voices[person][0], [turn[1:] for turn in turns if turn[0] == who])
        ]
        persons, turn_numbers, places = np.array([part[:3] for part in parts]).T
        sources = [part[3] for part in parts]
        turn_numbers = np.unique(persons * 10_000 + turn_numbers, return_inverse=True)[1]

        telephone = random.random() < (0.7 if kind in ("call", "pair") else 0.2)
        buses, on_line = self._channels(random, persons, places / RATE, telephone)
        whispered_share = random.uniform(0.1, 0.4) * (random.random() < 0.1)
        whispers = (random.random(turn_numbers.max() + 1) < whispered_share)[turn_numbers]
        speeds = np.array([speed for _, speed in voices])[persons]
        sounds = self._voice(random, sources, speeds, turn_numbers, whispers, hardship)
        sounds = effects.convolved(sounds, self._responses(random, persons, telephone, len(sounds), hardship))
        gains = self._gains(random, persons, turn_numbers, np.array([len(source) for source in sources]))

        mix = torch.zeros(2, seconds * RATE + SEGMENT_SAMPLES + ROOM_SAMPLES, device=self._device)
        interlude_at, interlude = self._interlude(random, places, places + [len(source) for source in sources])
        mix[0, interlude_at:][: len(interlude)] = interlude[: mix.shape[1] - interlude_at]
        places, segments = places + len(interlude) * (places >= interlude_at), []
        for index in np.flatnonzero(places < (seconds - 0.2) * RATE).tolist():
            at, (speaker, speed) = int(places[index]), voices[persons[index]]
            mix[int(buses[index]), at : at + sounds.shape[1]].add_(sounds[index], alpha=float(gains[index]))
            times = at / RATE, min((at + len(sources[index])) / RATE, seconds)
            flags = bool(on_line[buses[index]]), bool(whispers[index])
            segments.append(Segment(f"{self._material.names[speaker]}@{speed}", *times, *flags))
        add_breaths_and_knocks(random, self._noises, mix[0])
        audio = self._transmit(random, mix[:, : seconds * RATE], on_line[: buses.max() + 1], hardship)
        return Conversation(audio, segments)

    def _cast(self, random, talk_s):
        """A (speaker, speed) for each part. They are mostly from one corpus, and often each other's nearest."""
        material = self._material
        group = material.groups[random.choice(len(material.groups), p=_shares(material.seconds.clip(max=40)))]
        preference = (
            material.voiceprints @ material.voiceprints[random.choice(np.flatnonzero(material.groups == group))]
        )
        preference += random.normal(0, random.choice([0.04, 0.15, 1]), len(preference))
        preference += 9 * (material.groups == group) * (group == "children" or random.random() < 0.6)
        usual, voices = random.choice(SPEEDS, p=[0.2, 0.6, 0.2]), {}
        for part in np.argsort(talk_s)[::-1]:
            lacking = (talk_s[part] / (MOST_REPEATS * material.seconds) - 1).clip(min=0)
            speaker = int((preference - 20 * lacking).argmax())
            preference[speaker] = -np.inf
            speed = usual if random.random() < 0.8 else random.choice(SPEEDS)
            voices[part] = speaker, float(min(speed, SPEEDS[0]) if material.groups[speaker] == "children" else speed)
        return [voices[part] for part in range(len(talk_s))]

    def _fill(self, random, speaker, spans):
        """The speaker's utterances cut to fill their turns, with breaths between: (turn, first sample, audio)."""
        supply = self._material.speech[speaker]
        supply, parts, rest = [supply[index] for index in random.permutation(len(supply))], [], ()
        for turn, (start, end) in enumerate(spans):
            at, stop = round(start * RATE), round(end * RATE)
            while stop - at > RATE // 8:
                if len(rest) < RATE // 2:
                    supply.append(rest := supply.pop(0))
                audio, rest = np.split(rest, [min(stop - at, SEGMENT_SAMPLES)])
                parts.append((turn, at, audio))
                at += len(audio) + (0 if len(rest) else round(random.uniform(0, 0.4) * RATE))
        return parts

    def _voice(self, random, sources, speeds, turns, whispers, hardship):
        """People talk less evenly than they read, and least so in short remarks: pitch, timbre and effort wander."""
        count, lengths = len(sources), np.array([len(source) for source in sources])
        draws = 0.75 * random.normal(size=(turns.max() + 1, 4))[turns] + 0.65 * random.normal(size=(count, 4))
        variety = random.random() * (hardship**2 + 0.6 * (lengths < RATE))
        draws = draws.clip(-2, 2) * np.where(random.random(count) < OUTBURSTS, 2, variety)[:, None]
        pitch, timbre = np.exp(0.06 * draws[:, 0]), np.exp(0.012 * draws[:, 1])
        padded = -(-count // 32) * 32  # Each size of batch needs its own plan for the Fourier transforms.
        table = np.ones((padded, 4), np.float32)
        table[:count] = np.column_stack(
            [(speeds * pitch).clip(max=1.5), timbre / pitch, 0.12 * draws[:, [0, 2]].sum(1), lengths]
        )
        speed, formants, effort, ends = torch.from_numpy(table).to(self._device).T[..., None]

        rows = np.zeros((padded, 4), np.int64)
        rows[:count, 0], rows[:, 1] = (
            lengths.cumsum() - lengths,
            np.pad(lengths, (0, padded - count), constant_values=1),
        )
        firsts, periods, _, _ = torch.from_numpy(rows).to(self._device).T[..., None]
        places = torch.arange(SOURCE_SAMPLES, device=self._device)
        audio = torch.from_numpy(np.concatenate(sources)).to(self._device)[firsts + places % periods]
        audio = effects.with_effort(
            effects.with_formants(effects.at_speed(audio, speed, SEGMENT_SAMPLES), formants), effort
        )
        if whispers.any():
            chosen = torch.from_numpy(np.pad(whispers, (0, padded - count))).to(self._device)[:, None]
            audio = torch.where(
                chosen, random.uniform(0.4, 1.2) * effects.whispered(audio, int(random.choice([128, 256, 512]))), audio
            )
        return audio * (torch.minimum(places[:SEGMENT_SAMPLES], ends - places[:SEGMENT_SAMPLES]) / 240).clamp(0, 1)

    def _gains(self, random, persons, turns, lengths):
        """Levels differ between people and between turns. Short remarks are softer, and some people far quieter."""
        by_person = random.normal(0, random.uniform(0, 4), persons.max() + 1)
        if random.random() < 0.08:
            by_person[random.integers(len(by_person))] -= random.uniform(12, 32)
        variety = random.uniform(0.5, 4)
        decibels = by_person[persons] + random.normal(0, variety, turns.max() + 1)[turns]
        decibels += random.normal(0, variety / 2, len(turns)) - (lengths < RATE) * random.uniform(
            0, 2 * variety, len(turns)
        )
        return 10 ** (decibels / 20)

    def _responses(self, random, persons, telephone, count, hardship):
        """An impulse response for each segment: none, or one room's, from one place or from a place for each person."""
        in_a_room = random.random() < hardship * (0.2 if telephone else 0.8)
        kind = random.choice(["measured", "synthetic"]) if in_a_room else "dry"
        if kind == "measured":
            room = self._material.rooms[random.integers(len(self._material.rooms))]
            responses = torch.from_numpy(room).to(self._device).float()
        else:
            responses = effects.room_responses(self._noises[:1], kind == "synthetic")
            responses = responses / responses.norm()
        seats = random.integers(len(responses), size=persons.max() + 1 if random.random() < 0.6 else 1)
        responses = responses[torch.from_numpy(np.resize(seats[persons % len(seats)], count)).to(self._device)]
        if random.random() < 0.1 * hardship:  # The call was recorded from both ends.
            responses = responses + random.uniform(0.4, 0.9) * responses.roll(int(random.integers(800, 5000)), 1)
        return responses

    def _channels(self, random, persons, times, telephone):
        """Choose which of two channels each segment goes through, and whether each of those is a telephone."""
        twist = random.choice(["none", "two ends", "caller", "change", "one changes"], p=[0.68, 0.14, 0.04, 0.09, 0.05])
        theirs, later = persons == random.choice(persons), times > random.uniform(5, max(0.7 * times.max(), 6))
        second = {"none": times < 0, "change": later, "one changes": theirs & later}.get(twist, theirs)
        return second.astype(int), np.array([telephone, telephone if twist == "two ends" else not telephone])

    def _transmit(self, random, mix, on_line, hardship):
        """Pass the mix through microphones and lines, add noise, and bring it to a usual level.

        An idle channel is mostly switched off, or its noise would fill the band that a telephone leaves empty.
        """
        audio, impulse, quieter_db = 0, torch.ones(1, 1, device=self._device), 20 * (1 - hardship)
        is_on = effects.switched(mix) | (random.random() < 0.3)
        for bus, gate, telephone in zip(mix[:, None], is_on, on_line.tolist(), strict=False):
            line = torch.tensor([[telephone]], device=self._device)
            if random.random() < 0.7:
                bus = bus.std() * effects.through_channel(bus, impulse, self._noises, line, quieter_db)
                is_sharp = telephone and random.random() < 0.3
            else:
                is_sharp = telephone
            hiss = torch.randn_like(bus) * bus.std() * 10 ** (random.uniform(-65, -14 - quieter_db) / 20)
            audio = audio + gate * (effects.sharply_filtered(bus) if is_sharp else bus + hiss * (not telephone))[0]
        audio = (audio / audio.std() * 10 ** (random.uniform(-42, -20) / 20)).clamp(-1, 1)
        return ((audio * 32768).round() / 32768 if random.random() < 0.5 else audio).cpu().numpy()

    def _interlude(self, random, starts, ends):
        """Return the sample at which music or noise interrupts a pause, and that sound.

        This happens in a third of the conversations.
        """
        if random.random() > 0.35:
            return 0, self._noises[:0]
        at = random.choice([0, *(end for end in ends if not ((starts < end) & (end < ends)).any())])
        return at * (random.random() < 0.8), interlude_sound(random, self._noises)


def _of_one_session(voiceprints):
    """The indices that are left when the odd one out is dropped, until all reach `LEAST_COSINE`."""
    cosines, kept = voiceprints @ voiceprints.T, np.arange(len(voiceprints))
    while len(kept) > 1:
        means = (cosines[np.ix_(kept, kept)].sum(1) - 1) / (len(kept) - 1)
        if means.min() >= LEAST_COSINE:
            break
        kept = np.delete(kept, means.argmin())
    return kept


def _shares(values):
    return values / values.sum()

"""Simulated conversations: real turn-taking, voiced by speakers whom the built-in embedder has never heard.

Everyone in a conversation goes through one channel, or their microphones would give them away. In a few, one person
calls in or the channel changes. Some have an interlude of music, tones or noise.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file

from reference.builtin import builtin
from streamseg.models.builtin import PATH
from training import effects
from training.effects import RATE

KINDS = {"meeting": 0.27, "call": 0.3, "broadcast": 0.1, "panel": 0.28, "monologue": 0.05}
MOST_PEOPLE = 12
SPEEDS = (0.9, 1.0, 1.11)
"""A speaker at another speed is another voice."""
PIECE_SAMPLES = 48_000


class Conversation(NamedTuple):
    audio: np.ndarray
    turns: list[tuple[str, float, float]]
    """The speaker of a turn is the name of a voice, which means the same in every conversation."""
    telephone: bool | None
    """None where some of it is."""


class Simulator:
    def __init__(self, utterances, noises, turn_taking, device):
        self._turn_taking, self._device, self._noises = turn_taking, device, torch.from_numpy(noises).to(device)
        self._speech = defaultdict(list)
        for utterance in utterances:
            if utterance.held_out:
                self._speech[utterance.speaker].append(utterance.audio)
        self._speakers = np.array(sorted(self._speech))
        weights = {name: value.to(device) for name, value in load_file(PATH).items()}
        samples = [np.resize(np.concatenate(self._speech[name]), 8 * RATE) for name in self._speakers]
        samples = torch.tensor(np.array(samples), device=device)
        prints = torch.cat([builtin(weights, part, part.new_ones(len(part), 1, 1))[:, 0] for part in samples.split(16)])
        self._likeness = torch.nn.functional.cosine_similarity(prints[:, None], prints, dim=2).cpu().numpy()

    def conversation(self, seed):
        random = np.random.default_rng(seed)
        torch.manual_seed(seed)
        kind = random.choice(list(KINDS), p=list(KINDS.values()))
        seconds = random.choice([60, 120, 180, 240, 420], p=[0.2, 0.3, 0.3, 0.15, 0.05])
        turns = self._turns(random, kind, seconds)
        people = sorted({who for who, _, _ in turns})
        variety, twist = random.uniform(0.2, 1.3), random.choice(["", "caller", "change"], p=[0.82, 0.1, 0.08])
        voices = self._cast(random, len(people), steady=bool(twist))
        change_s = random.uniform(8, seconds * 0.7)

        buses, spoken = torch.zeros(2, (seconds + 1) * RATE, device=self._device), []
        for person, (speaker, speed) in zip(people, voices, strict=True):
            gain = 10 ** (random.normal(0, 2.5) / 20)
            pieces = self._pieces(random, speaker, [(start, end) for who, start, end in turns if who == person])
            for (at, _), sound in zip(pieces, self._voice(random, pieces, speed, variety), strict=True):
                apart = (twist == "caller" and person == people[0]) or (twist == "change" and at > change_s * RATE)
                buses[int(apart), at : at + len(sound)] += gain * sound
                spoken.append((f"{speaker}@{speed}", at / RATE, (at + len(sound)) / RATE))

        if random.random() < 0.35:
            quiet = [0.0] + [end for _, _, end in spoken if not any(a < end < b for _, a, b in spoken)]
            at_s, interlude = random.choice(quiet), self._interlude(random)
            at, added_s = round(at_s * RATE), len(interlude) / RATE
            buses = torch.cat([buses[:, :at], torch.stack([interlude, 0 * interlude]), buses[:, at:]], 1)
            spoken = [(who, a + added_s * (a >= at_s), b + added_s * (a >= at_s)) for who, a, b in spoken]

        telephone = random.random() < (0.7 if kind == "call" else 0.2)
        audio = self._heard(random, buses[:1], telephone)
        if twist:
            audio = audio + self._heard(random, buses[1:], not telephone)
        audio = audio / audio.std() + torch.randn_like(audio) * 10 ** (random.uniform(-60, -40) / 20) * (not telephone)
        audio = (audio * 10 ** (random.uniform(-36, -20) / 20)).clamp(-1, 1)
        return Conversation(audio.cpu().numpy(), spoken, None if twist else telephone)

    def _cast(self, random, count, *, steady):
        """Voices that are often alike, as (speaker, speed): near neighbours, or one speaker at two speeds.

        speechocean762's speakers, whose ids are short, share an accent and each keep to one device.
        """
        one_corpus = steady or random.random() < 0.4
        pool = np.flatnonzero([len(name) == 4 or not one_corpus for name in self._speakers])
        nearness = self._likeness[random.choice(pool), pool] + random.normal(
            0, random.choice([0.03, 0.15, 1]), len(pool)
        )
        usual, voices = random.choice(SPEEDS), []
        for speaker in self._speakers[pool[np.argsort(-nearness)[:count]]]:
            voice = speaker, usual if random.random() < 0.7 else random.choice(SPEEDS)
            if voices and random.random() < 0.15:
                twin = voices[random.integers(len(voices))][0], random.choice(SPEEDS)
                voice = voice if twin in voices else twin
            voices.append(voice)
        return [voices[index] for index in random.permutation(count)]

    def _turns(self, random, kind, seconds):
        """A stretch of a real recording's turns. Calls keep two people of a meeting, and panels shorten long turns."""
        while True:
            recordings = self._turn_taking["broadcasts" if kind in ("broadcast", "panel") else "meetings"]
            turns = sorted(recordings[random.integers(len(recordings))], key=lambda turn: turn[1])
            most = {"call": 2, "monologue": 1}.get(kind, MOST_PEOPLE)
            kept = random.permutation(sorted({who for who, _, _ in turns}))[:most]
            turns = [turn for turn in turns[random.integers(len(turns)) // 2 :] if turn[0] in kept]
            longest_turn = random.uniform(3, 10) if kind in ("panel", "call") else 60
            stretch, removed, latest = [], turns[0][1] - 0.5 if turns else 0, 0.0
            for who, start, end in turns:
                removed += max(start - removed - latest - random.uniform(0.3, 2), 0)  # a long silence
                start = max(start - removed, 0)
                end = min(end - removed, start + longest_turn * random.uniform(0.5, 1), seconds)
                start = max([start, *(until for other, _, until in stretch[-8:] if other == who)])
                if end - start > 0.15:
                    stretch.append((who, start, end))
                    latest = max(latest, end)
            if latest > 0.6 * seconds:
                return stretch

    def _pieces(self, random, speaker, spans):
        """The speaker's utterances cut to fill their turns, with breaths between: (first sample, audio)."""
        supply = self._speech[speaker]
        supply, pieces, rest = [supply[index] for index in random.permutation(len(supply))], [], ()
        for start, end in spans:
            at, stop = round(start * RATE), round(end * RATE)
            while stop - at > RATE // 8:
                if len(rest) < RATE // 2:
                    supply.append(rest := supply.pop(0))
                piece, rest = np.split(rest, [min(stop - at, PIECE_SAMPLES)])
                pieces.append((at, piece))
                at += len(piece) + (0 if len(rest) else round(random.uniform(0, 0.35) * RATE))
        return pieces

    def _voice(self, random, pieces, speed, variety):
        """People talk less evenly than they read, and least so in short remarks: pitch, timbre and level wander."""
        if not pieces:
            return []
        lengths = np.array([len(piece) for _, piece in pieces])
        spread = variety * np.where(lengths < RATE, 1.8, 1)[:, None] * random.normal(size=(len(pieces), 3)).clip(-2, 2)
        pitch, timbre, gain = (
            torch.tensor(np.exp(spread * [0.05, 0.012, 0.25]), device=self._device).float().T[..., None]
        )
        audio = torch.tensor(np.array([np.resize(piece, 73_728) for _, piece in pieces]), device=self._device)
        audio = effects.with_formants(effects.at_speed(audio, speed * pitch, PIECE_SAMPLES), timbre / pitch) * gain
        places, ends = torch.arange(PIECE_SAMPLES, device=self._device), torch.tensor(lengths, device=self._device)
        audio = audio * (torch.minimum(places, ends[:, None] - places) / 240).clamp(0, 1)
        return [sound[:length] for sound, length in zip(audio, lengths, strict=True)]

    def _interlude(self, random):
        samples = round(random.uniform(4, 14) * RATE)
        if random.random() < 0.3:
            sound = self._noises[random.integers(len(self._noises) - samples) :][:samples]
            return sound * random.uniform(0.4, 1.5)
        times = torch.arange(samples, device=self._device) / RATE
        harmonics = torch.arange(1, 25, device=self._device)[:, None]
        sound = torch.zeros_like(times)
        for _ in range(random.integers(1, 4)):  # instruments
            beat_s, base = random.uniform(0.15, 1.2), random.uniform(90, 500)
            notes = torch.tensor(base * 2 ** (random.integers(0, 13, 100) / 12), device=self._device)
            hertz = notes[(times / beat_s).long()] * (1 + random.choice([0, 0.004, 0.02]) * torch.sin(35 * times))
            weights = harmonics ** -(random.uniform(0.7, 2.3) ** 2) * (0.3 + torch.rand(24, 1, device=self._device))
            weights = weights * (harmonics * hertz < random.uniform(1500, 7000))
            tone = (weights * torch.sin(harmonics * (2 * np.pi * hertz / RATE).cumsum(0))).sum(0).float()
            since = times % beat_s
            shape = (since / random.uniform(0.003, 0.06)).clamp(max=1) * ((beat_s - since) / 0.04).clamp(max=1)
            sound += tone * shape * (-since * random.uniform(0, 6)).exp()
        return sound / sound.std() * random.uniform(0.02, 0.08)

    def _heard(self, random, bus, telephone):
        responses = effects.room_responses(bus, 0.1 if telephone else 0.4)
        if random.random() < 0.06:  # recorded from both ends
            responses[0, random.integers(800, 5000)] += random.uniform(0.4, 0.9)
        line = torch.tensor([[telephone]], device=self._device)
        return effects.through_channel(bus, responses, self._noises, line)[0] * bus.std()

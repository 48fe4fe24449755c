"""How often a short clip gets its speaker's name, and how often a stranger's gets one.

    python -m benchmarks.identify [--embedder builtin] [--trials 300] [--corpora CORPORA] [--cache FILE]

Everyone is enrolled from the first 10 s that they speak alone, and clips are unbroken speech from the rest. Each clip
is tried with five known voices, once with its speaker among them and once without. The others are taken from the
same recording first. With the corpora of training/README.md, it is also tried with 1,000 known voices.
"""

import argparse
import asyncio
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streamseg
from benchmarks.copies import phone
from benchmarks.speakers import RATE, Player, cached, enrolled_voices, recordings_of
from streamseg.diarization.gallery import Gallery
from streamseg.models.diarizer import DiarizerWeights
from streamseg.voices.identity import identity_of
from streamseg.voices.nearest import nearest_voice
from training import corpora as training_corpora

SAMPLE_S, HOUSEHOLD, CROWD = 10, 5, 1000
TELEVISION_DB, TELEVISION_S = -10, 1.5
"""The television is this much fainter than the speaker, and is alone for so long before and after them."""
CONDITIONS = {
    "`composed`, 1 s": ("composed", 1, None),
    "`composed`, 2 s": ("composed", 2, None),
    "`composed`, 2 s over a television": ("composed", 2, "television"),
    "`composed`, 2 s over a telephone": ("composed", 2, "telephone"),
    "`real` and `field`, 1 s": (("real", "field"), 1, None),
    "`real` and `field`, 2 s": (("real", "field"), 2, None),
}


def people_of(recordings):
    """Return each speaker's sample, and their other speech as (recording, positions)."""
    samples, rests = {}, {}
    for recording in recordings:
        for who in recording.talks:
            at = recording.alone(who)
            if who not in samples and len(at) > (SAMPLE_S + 2) * RATE:
                samples[who], at = recording.audio[at[: SAMPLE_S * RATE]], at[SAMPLE_S * RATE :]
            rests.setdefault(who, []).append((recording, at))
    return samples, rests


def clips(rests, kind, seconds, effect, count):
    """Yield each clip with its speaker, the others in its recording, and whoever is on the television.

    People take turns.
    """
    random, size, places = np.random.default_rng(0), seconds * RATE, {}
    for who, parts in rests.items():
        for recording, at in parts:
            starts = at[: -size : RATE // 2][at[size :: RATE // 2] - at[: -size : RATE // 2] == size]
            if recording.name.startswith(kind) and len(starts):
                places.setdefault(who, []).extend((recording, start) for start in starts)
    order = [(turn, who, place) for who in places for turn, place in enumerate(random.permutation(len(places[who])))]
    for _, who, place in sorted(order)[:count]:
        (recording, start), presenter = places[who][place], None
        audio = recording.audio[start : start + size] / 32768
        if effect == "telephone":
            audio = phone(audio)
        elif effect == "television":
            presenter, margin = random.choice([other for other in places if other != who]), round(TELEVISION_S * RATE)
            speech = np.concatenate([source.audio[at] for source, at in rests[presenter]])
            sound = np.resize(np.roll(speech, -random.integers(len(speech))), size + 2 * margin)
            audio = np.pad(audio, margin) + sound / sound.std() * audio.std() * 10 ** (TELEVISION_DB / 20)
        yield audio, who, set(recording.talks), presenter


async def enrol(samples, **settings):
    with tempfile.TemporaryDirectory() as folder:
        async with streamseg.Engine(voices=folder, **settings) as engine:
            return await enrolled_voices(engine, samples)


def voiceprints(trials, corpora, **settings):
    """Return the voiceprints of the enrolled people, the crowd and each condition's clips.

    They hardly depend on the diarizer.
    """
    samples, rests = people_of(recordings_of(["composed", "real", "field"]))
    enrolled, crowd, backend = asyncio.run(enrol(samples, **settings)), {}, Player(**settings).pipeline.backend
    print(f"Accepted {len(enrolled)} of {len(samples)} samples.")

    def of_nearest(audio):
        nearest = nearest_voice(backend, audio.astype(np.float32))
        return nearest and nearest.voiceprint

    for each in training_corpora.speech(corpora, shards=4) if corpora else ():
        is_wanted = len(crowd) < CROWD and each.speaker not in crowd and len(each.audio) > 2 * RATE
        if is_wanted and (voiceprint := of_nearest(each.audio[: 5 * RATE])):
            crowd[each.speaker] = voiceprint
    rests = {who: rests[who] for who in enrolled}
    tried = {
        title: [(of_nearest(audio), *about) for audio, *about in clips(rests, *condition, trials)]
        for title, condition in CONDITIONS.items()
    }
    return enrolled, crowd, tried


class Part(NamedTuple):
    """This shows only some of a gallery's voices, because a new gallery for each trial would take minutes."""

    gallery: Gallery
    names: list[str]

    def odds(self, voiceprint):
        odds = dict(zip(self.gallery.names, self.gallery.odds(voiceprint).tolist(), strict=True))
        return np.array([odds[name] for name in self.names], np.float32)


def report(weights, enrolled, crowd, tried):
    print("| Clips | Known voices | Trials | Named | Given another's name | Strangers named |\n" + "|---" * 6 + "|")
    random, guesses, everyone = np.random.default_rng(0), [], Gallery(weights, enrolled | crowd)
    for count in (HOUSEHOLD, CROWD) if crowd else (HOUSEHOLD,):
        for title, trials in tried.items():
            peers, results = sorted({who for _, who, _, _ in trials}), []
            for voiceprint, who, present, presenter in trials:
                others = sorted(random.permutation(peers).tolist(), key=lambda other: other not in present)
                others = [other for other in others if other not in (who, presenter)] + list(crowd)
                for names in [who, *others[: count - 1]], others[:count]:
                    identity = identity_of(voiceprint, Part(everyone, names))
                    results.append((identity.name == who, identity.name not in (who, None)))
                    guesses += [(best.probability, best.name == who) for best in identity.candidates[:1]]
            (named, swapped), (_, strangers) = np.reshape(results, (-1, 2, 2)).mean(axis=0)
            print(f"| {title} | {count} | {len(trials)} | {named:.1%} | {swapped:.1%} | {strangers:.1%} |", flush=True)
        probabilities, right = np.array(guesses).T
        ranges, guesses = (probabilities * 5).astype(int).clip(max=4), []
        pairs = [f"{probabilities[ranges == n].mean():.2f}: {right[ranges == n].mean():.2f}" for n in np.unique(ranges)]
        print(f"The best candidate's probability, and the share that are right: {', '.join(pairs)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="campplus")
    parser.add_argument("--trials", type=int, default=300, help="clips for each row, if the recordings hold so many")
    parser.add_argument("--corpora", type=Path, help="the training corpora, whose speakers make up 1,000 voices")
    parser.add_argument("--cache", type=Path, help="keep the voiceprints in this file, or take them from it")
    arguments = vars(parser.parse_args())
    made = cached(arguments.pop("cache"), lambda: voiceprints(**arguments))
    report(DiarizerWeights.of(arguments["embedder"]), *made)

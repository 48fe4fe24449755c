"""How many enrolled voices are named, how soon, and how many strangers are misnamed; and which samples are refused.

    python -m benchmarks.naming [--device cpu] [--embedder builtin] [--telephone] [--sample 5] [--cache FILE]

Each speaker is enrolled from the end of a recording: of another one where they speak in two. A recording is played only
up to the first audio that anyone was enrolled from. It is played twice, with either half of its speakers enrolled
and the other half strangers, while everyone from the other recordings is enrolled too.
"""

import argparse
import asyncio
import itertools
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import streamseg
from benchmarks.copies import phone
from benchmarks.speakers import RATE, Player, cached, enrolled_voices, recordings_of

LEAST_PLAYED_S = 5
"""Someone who speaks for less in the part that is played is no trial for being named."""


def samples_of(recordings, sample_s):
    """Return the last recording in which each speaker talks enough, and the positions of their sample there."""
    size = round(sample_s * RATE)
    return {
        who: (recording, at[-size:])
        for recording in recordings
        for who in recording.talks
        if len(at := recording.alone(who)) > size + LEAST_PLAYED_S * RATE
    }


def played_samples(recording, samples):
    return min([at[0] for source, at in samples.values() if source is recording], default=len(recording.audio))


async def enrol(recordings, samples, **settings):
    """The voiceprints of the samples that are accepted, and for each sample of two people whether it is."""
    pairs = [
        np.concatenate([each.audio[each.alone(who)[-3 * RATE :]] for who in pair])
        for each in recordings
        for pair in itertools.pairwise(who for who in each.talks if len(each.alone(who)) > 3 * RATE)
    ]
    with tempfile.TemporaryDirectory() as folder:
        async with streamseg.Engine(voices=folder, **settings) as engine:
            mixed = [bool(await enrolled_voices(engine, {"pair": pair})) for pair in pairs]
            return await enrolled_voices(engine, {who: each.audio[at] for who, (each, at) in samples.items()}), mixed


def names_given(recording, events):
    """Describe each `speaker_named`.

    Yield the name, who the id truly was, how long they had spoken, and whether the name was kept.
    """
    timeline, named, turns, taken_back, played_s = streamseg.Timeline(), [], [], set(), 0.0
    for event in events:
        timeline.add(event)
        if isinstance(event, streamseg.Frames):
            played_s = event.end
        elif isinstance(event, streamseg.TurnEnded):
            turns.append(event)
        elif isinstance(event, streamseg.SpeakerNamed):
            named.append((event, round(played_s * RATE)))
        elif isinstance(event, streamseg.SpeakerUnnamed):
            taken_back |= {at for each, at in named if each.speaker == event.speaker}
    for event, at in named:
        own = [
            slice(round(turn.start * RATE), round(turn.end * RATE))
            for turn in turns
            if timeline.resolve(turn.speaker) == timeline.resolve(event.speaker)
        ]
        truly = max(recording.talks, key=lambda speaker: sum(recording.talks[speaker][span].sum() for span in own))
        yield event.name, truly, recording.talks[truly][:at].sum() / RATE, at not in taken_back


def report(player, recordings, samples, voices, observations):
    counts, waits = {each.kind: Counter() for each in recordings}, {each.kind: [] for each in recordings}
    for recording, half in itertools.product(recordings, (0, 1)):
        known = {who: voice for who, voice in voices.items() if who not in sorted(recording.talks)[half::2]}
        results = list(names_given(recording, player.events(observations[recording.name], known)))
        end, count = played_samples(recording, samples), counts[recording.kind]
        for who, talks in recording.talks.items():
            right = [spoken_s for name, truly, spoken_s, kept in results if name == truly == who and kept]
            wrongly = [kept for name, truly, _, kept in results if name != truly == who]
            count.update(corrected=wrongly.count(False))
            if who not in known:
                count.update(strangers=int(talks[:end].any()), misnamed=any(wrongly))
            elif talks[:end].sum() >= LEAST_PLAYED_S * RATE:
                count.update(enrolled=1, named=bool(right), soon=any(each <= 5 for each in right), swapped=any(wrongly))
                waits[recording.kind] += right[:1]
    print(
        "| | Enrolled | Named | Within 5 s | Median wait | Given another's name | Strangers | Misnamed | "
        "Wrong names taken back |\n" + "|---" * 9 + "|"
    )
    for kind, n in counts.items():
        wait = f"{np.median(waits[kind]):.1f} s" if waits[kind] else "-"
        cells = [kind, n["enrolled"], n["named"], n["soon"], wait, n["swapped"], n["strangers"], n["misnamed"]]
        cells.append(n["corrected"])
        print("|", " | ".join(str(cell if isinstance(cell, str) else int(cell)) for cell in cells), "|")


def measure(sets, sample, telephone, cache, **settings):
    recordings, player = recordings_of(sets), Player(**settings)
    samples = samples_of(recordings, sample)

    def observe():
        played = {each.name: each.audio[: played_samples(each, samples)] / 32768 for each in recordings}
        return {name: player.observe(phone(audio) if telephone else audio) for name, audio in played.items()}

    observations = cached(cache, observe)
    voices, mixed = asyncio.run(enrol(recordings, samples, **settings))
    print(f"Accepted {len(voices)} of {len(samples)} samples of one person.")
    print(f"Accepted {sum(mixed)} of {len(mixed)} samples of two people, 3 s each.")
    report(player, recordings, samples, voices, observations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="auto")
    parser.add_argument("--sets", nargs="+", choices=["composed", "real", "field"], default=["composed", "real"])
    parser.add_argument("--telephone", action="store_true", help="play the meetings, but not the samples, over a line")
    parser.add_argument("--sample", type=float, default=5, help="seconds of speech to enrol from")
    parser.add_argument("--cache", type=Path, help="keep the observations in this file, or take them from it")
    measure(**vars(parser.parse_args()))

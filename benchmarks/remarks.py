"""How often a stranger's one-second remark goes out under the name of the enrolled user, and how often the user's does.

    python -m benchmarks.remarks [--device cpu] [--embedder builtin] [--sets composed real field] [--cache FILE]

The user is enrolled from the last 5 s that they speak alone in a recording. In each trial they speak for 6 s, someone
of the same recording makes a remark, and they go on for 2 s. Half a second of silence lies between the turns.
"""

import argparse
import asyncio
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import streamseg
from benchmarks.speakers import RATE, Player, cached, enrolled_voices, recordings_of

SAMPLE_S, BEFORE_S, AFTER_S, PAUSE_S = 5, 6, 2, 0.5
REMARK = BEFORE_S + PAUSE_S, BEFORE_S + PAUSE_S + 1


def trials(recording, user):
    """Yield whether each remark is the user's own, and the audio. Remarks are taken from unbroken speech."""
    own, pause = recording.alone(user)[: -SAMPLE_S * RATE], np.zeros(round(PAUSE_S * RATE), np.int16)
    before, after, rest = np.split(own, [BEFORE_S * RATE, (BEFORE_S + AFTER_S) * RATE])
    for who in recording.talks:
        at = rest if who == user else recording.alone(who)
        starts = at[: -RATE : RATE // 2][at[RATE :: RATE // 2] - at[: -RATE : RATE // 2] == RATE]
        for first in np.random.default_rng(len(own)).permutation(starts)[: 2 if who == user else 1]:
            remark = recording.audio[first : first + RATE]
            yield who == user, np.concatenate([recording.audio[before], pause, remark, pause, recording.audio[after]])


def users(sets):
    for recording in recordings_of(sets):
        for user in recording.talks:
            if len(at := recording.alone(user)) > (SAMPLE_S + BEFORE_S + AFTER_S) * RATE:
                yield recording, user, recording.audio[at[-SAMPLE_S * RATE :]]


def is_named(events):
    """Return whether most of the remark's speech has the user's name in the end."""
    state, seconds = streamseg.Timeline(), Counter()
    for event in events:
        state.add(event)
    names = {}
    for event in events:
        if isinstance(event, streamseg.SpeakerNamed | streamseg.SpeakerUnnamed):
            names[state.resolve(event.speaker)] = isinstance(event, streamseg.SpeakerNamed)
    for turn in (event for event in events if isinstance(event, streamseg.TurnEnded)):
        shared_s = min(turn.end, REMARK[1]) - max(turn.start, REMARK[0])
        seconds[names.get(state.resolve(turn.speaker), False)] += max(shared_s, 0)
    return seconds[True] > seconds[False]


async def prepare(player, sets, **settings):
    """For each user whose sample is accepted, return their set, their known voice, and their trials' observations."""
    prepared = []
    with tempfile.TemporaryDirectory() as folder:
        async with streamseg.Engine(voices=folder, **settings) as engine:
            for recording, user, sample in users(sets):
                if known := await enrolled_voices(engine, {"User": sample}):
                    observed = [(own, player.observe(audio / 32768)) for own, audio in trials(recording, user)]
                    prepared.append((recording.kind, known, observed))
    return prepared


def report(player, prepared):
    print("| | Strangers' remarks | Named | The user's remarks | Named |\n" + "|---" * 5 + "|")
    named = {kind: {False: [], True: []} for kind, _, _ in prepared}
    for kind, known, observed in prepared:
        for own, observations in observed:
            named[kind][own].append(is_named(player.events(observations, known)))
    for kind, results in named.items():
        print(f"| {kind} |", " | ".join(f"{len(each)} | {sum(each)}" for each in results.values()), "|")


def measure(sets, cache, **settings):
    player = Player(**settings)
    report(player, cached(cache, lambda: asyncio.run(prepare(player, sets, **settings))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="auto")
    parser.add_argument(
        "--sets", nargs="+", choices=["composed", "real", "field"], default=["composed", "real", "field"]
    )
    parser.add_argument("--cache", type=Path, help="keep the voiceprints and observations in this file, or use it")
    measure(**vars(parser.parse_args()))

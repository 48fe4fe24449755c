"""Diarization error and speaker counts on the corpus and on altered copies of it, through the engine.

    python -m benchmarks.accuracy [--device cpu] [--embedder builtin] [--sets composed real] [--copies 5] [--offline]

Collar 0, overlap scored, live labels as first made final, and people counted after the merges.
On one CPU core a copy of the corpus takes about seven minutes.
"""

import argparse
import asyncio
import dataclasses
import tempfile

import numpy as np
import soundfile

import streamseg
from benchmarks.audio import corpus
from benchmarks.copies import COPIES, RATE, copy, dull, from_48k, phone, room
from streamseg.apps.evaluation.live_labels import LiveLabels
from streamseg.apps.evaluation.rttm import read_labels
from streamseg.apps.evaluation.scoring import Score, Turn, score

HEADER = "| | DER | Miss | False alarm | Confusion | First copy | Widest range | Speakers | Count off by |\n"
HEADER += "|---" * 9 + "|"
SETS = {
    "composed": (["composed"], np.asarray),
    "real": (["real"], np.asarray),
    "field": (["field"], np.asarray),
    "loose": (["loose"], np.asarray),
    "phone": (["composed", "real"], phone),
    "room": (["composed", "real"], room),
    "composed-48k": (["composed"], from_48k),
    "real-48k": (["real"], from_48k),
    "composed-dull": (["composed"], dull),
    "real-dull": (["real"], dull),
}


def recordings(name):
    """The name, audio and true turns of each recording of a set."""
    kinds, channel = SETS[name]
    for rttm in sorted(rttm for kind in kinds for rttm in corpus().glob(f"{kind}-*.rttm")):
        (path,) = (path for path in rttm.parent.glob(f"{rttm.stem}.*") if path != rttm)
        yield rttm.stem, channel(soundfile.read(path, dtype="float32")[0]).astype(np.float32), read_labels(rttm).turns


async def live_labels(engine, name, audio, speakers=None):
    stream, labels = engine.open(name, speakers=speakers), LiveLabels()

    async def write():
        await stream.write(audio)
        stream.end()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(write())
        async for event in stream:
            labels.add(event)
    if engine.failure:
        raise engine.failure
    return labels


async def scored(engine, name, audio, truth, speakers=None, *, offline=False):
    if offline:
        meeting = await engine.diarize(audio, rate=RATE, speakers=speakers)
        return score(truth, [Turn(turn.speaker, turn.start, turn.end) for turn in meeting.turns])
    labels = await live_labels(engine, name, audio, speakers)
    merged = score(truth, labels.merged_turns)
    counts = {name: getattr(merged, name) for name in ("found_speakers", "miscounted_speakers")}
    return dataclasses.replace(score(truth, labels.turns), **counts)


def print_row(label, scores):
    """Print one row of the table from `scores[recording][copy]`."""
    each = [one for copies in scores for one in copies]
    total, first = sum(each, Score()), sum((copies[0] for copies in scores), Score())
    parts = (total.percent(seconds) for seconds in (total.miss_s, total.false_alarm_s, total.confusion_s))
    ranges = [np.ptp([one.der for one in copies]) for copies in scores if copies[0].speech_s >= 60]
    figures = [f"{value:.1f}" for value in (total.der, *parts, first.der, max(ranges, default=0))]
    cells = [label, *figures, f"{total.found_speakers} of {total.true_speakers}", f"{total.count_error:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


async def measure(sets, *, copies, files, announce, offline, **settings):
    cycles = []
    async with streamseg.Engine(**settings) as engine:
        engine.on_cycle = cycles.append
        hop, latency = engine.settings.hop or "default", engine.settings.latency
        print(f"{engine.device}, {engine.embedder}, hop {hop}, latency {latency:g} s, {copies} copies\n")
        print(HEADER)
        audio_s = 0.0
        for name in sets:
            scores = []
            for recording, audio, truth in recordings(name):
                speakers = len({turn.speaker for turn in truth}) if announce else None
                each = (
                    scored(engine, f"{recording}-{index}", copy(audio, index), truth, speakers, offline=offline)
                    for index in range(copies)
                )
                scores.append(await asyncio.gather(*each))
                audio_s += copies * len(audio) / RATE
                if files:
                    print_row(recording, scores[-1:])
            print_row(f"**{name}**" if files else name, scores)
    if not offline:
        print(f"\n{sum(cycle.clips for cycle in cycles) / audio_s:.2f} clips per second of audio")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="auto")
    parser.add_argument("--copies", type=int, choices=range(1, len(COPIES) + 1), default=1)
    parser.add_argument("--announce", action="store_true", help="give the true number of people, as --speakers")
    parser.add_argument("--offline", action="store_true", help="with hindsight, as `diarize`")
    parser.add_argument("--hop", type=float, help="seconds (default: the device's)")
    parser.add_argument("--whole-windows", action="store_true", help="without the CPU's shortcuts")
    parser.add_argument("--latency", type=float, default=1.0)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--files", action="store_true", help="also print each recording")
    arguments = parser.parse_args()
    corpus()  # says that it is missing before any model is loaded
    with tempfile.TemporaryDirectory() as no_voices:
        asyncio.run(measure(**vars(arguments), voices=no_voices))


if __name__ == "__main__":
    main()

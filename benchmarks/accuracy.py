"""Diarization error and speaker counts on the corpus and on altered copies of it, through the engine.

    python -m benchmarks.accuracy [--device cpu] [--hop 0.25] [--latency 1] [--sets composed real phone room] [--files]

Collar 0, overlap scored, labels as first made final. On one CPU core a copy of the corpus takes about seven minutes.
"""

import argparse
import asyncio
import tempfile

import numpy as np
import soundfile
import soxr
from scipy.fft import next_fast_len
from scipy.signal import butter, oaconvolve, resample, sosfilt

import streamseg
from benchmarks.audio import corpus
from streamseg.apps.evaluation.heard import Heard
from streamseg.apps.evaluation.rttm import read_rttm
from streamseg.apps.evaluation.scoring import Score, score
from streamseg.sources.resample import Resampler

RATE = 16_000
REVERBERATION_S = 0.5
NOISE_DB = -20


def phone(audio):
    """300 to 3400 Hz at 8 kHz, in 8-bit mu-law."""
    narrow = sosfilt(butter(4, [300, 3400], "band", fs=8000, output="sos"), soxr.resample(audio, RATE, 8000))
    codes = np.round(127 * np.log1p(255 * np.abs(narrow).clip(max=1)) / np.log(256))
    return soxr.resample(np.sign(narrow) * (256 ** (codes / 127) - 1) / 255, 8000, RATE)


def room(audio):
    """One reverberation for everyone, as strong as the direct sound, and white noise."""
    random = np.random.default_rng(0)
    times = np.arange(round(REVERBERATION_S * RATE)) / RATE
    response = random.standard_normal(len(times)) * 10 ** (-3 * times / REVERBERATION_S) * (times > 0.0025)
    response /= np.linalg.norm(response)
    response[0] = 1
    wet = oaconvolve(audio, response)[: len(audio)]
    return audio.std() * (wet / wet.std() + 10 ** (NOISE_DB / 20) * random.standard_normal(len(audio)))


def from_48k(audio):
    """Taken to 48 kHz with its whole band, and brought back as a microphone's audio is."""
    padded = np.pad(audio, (0, next_fast_len(len(audio), real=True) - len(audio)))
    return Resampler(3 * RATE).resample(resample(padded, 3 * len(padded))[: 3 * len(audio)], last=True)


def dull(audio):
    """Without the band above 7.6 kHz, as many resamplers leave it."""
    return soxr.resample(soxr.resample(audio, RATE, 3 * RATE), 3 * RATE, RATE)


SETS = {
    "composed": ("composed-*", np.asarray),
    "real": ("real-*", np.asarray),
    "phone": ("*", phone),
    "room": ("*", room),
    "composed-48k": ("composed-*", from_48k),
    "real-48k": ("real-*", from_48k),
    "composed-dull": ("composed-*", dull),
    "real-dull": ("real-*", dull),
}


def recordings(name):
    """The name, audio and true turns of each recording of a set."""
    pattern, channel = SETS[name]
    for rttm in sorted(corpus().glob(f"{pattern}.rttm")):
        (path,) = (path for path in rttm.parent.glob(f"{rttm.stem}.*") if path != rttm)
        yield rttm.stem, channel(soundfile.read(path, dtype="float32")[0]).astype(np.float32), read_rttm(rttm)


async def hear(engine, name, audio):
    stream, heard = engine.open(name), Heard()

    async def write():
        await stream.write(audio)
        stream.end()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(write())
        async for event in stream:
            heard.add(event)
    if engine.failure:
        raise engine.failure
    return heard


def print_row(label, scores):
    total = sum(scores, Score())
    parts = (total.percent(seconds) for seconds in (total.miss_s, total.false_alarm_s, total.confusion_s))
    counts = f"{total.found_speakers} of {total.true_speakers}"
    worst = max(one.miscounted_speakers for one in scores)
    cells = [label, *(f"{value:.1f}" for value in (total.der, *parts)), counts, f"{total.count_error:.2f}", str(worst)]
    print(f"| {' | '.join(cells)} |", flush=True)


async def measure(sets, *, files, **settings):
    cycles = []
    async with streamseg.Engine(**settings) as engine:
        engine.on_cycle = cycles.append
        print(f"{engine.device}, hop {engine.settings.hop or 'default'}, latency {engine.settings.latency:g} s\n")
        print("| | DER | Miss | False alarm | Confusion | Speakers | Count off by | At worst |\n" + "|---" * 8 + "|")
        audio_s = 0.0
        for name in sets:
            scores = []
            for recording, audio, truth in recordings(name):
                heard = await hear(engine, f"{name}-{recording}", audio)
                scores.append(score(truth, heard.turns, heard.ids))
                audio_s += len(audio) / RATE
                if files:
                    print_row(recording, scores[-1:])
            print_row(f"**{name}**" if files else name, scores)
    print(f"\n{sum(cycle.clips for cycle in cycles) / audio_s:.2f} clips per second of audio")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--hop", type=float, help="seconds (default: the device's)")
    parser.add_argument("--latency", type=float, default=1.0)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--files", action="store_true", help="also print each recording")
    arguments = parser.parse_args()
    corpus()  # says that it is missing before any model is loaded
    with tempfile.TemporaryDirectory() as no_voices:
        asyncio.run(measure(**vars(arguments), voices=no_voices))


if __name__ == "__main__":
    main()

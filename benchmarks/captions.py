"""Captions: the share of words with the wrong speaker, and the delay from a word to its caption.

    python -m benchmarks.captions speakers    # the public corpus's composed meetings, at full speed
    python -m benchmarks.captions delay       # the bundled meeting, in real time

The words and their times are model-labelled: Whisper base transcribes each recording once, into `.cache/`.
"""

import argparse
import asyncio
import io
import json
import time
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment

import streamseg
from benchmarks.audio import corpus
from streamseg import CAPTION_FORMATS, Captioner
from streamseg.apps.captions.recogniser import Recogniser
from streamseg.apps.captions.session import Session
from streamseg.apps.captions.transcriber import Transcriber, recogniser_thread
from streamseg.apps.evaluation.rttm import read_rttm
from streamseg.transcript.spelling import glued
from streamseg.transcript.words import Word
from tests import support
from tests.support import whisper

MOST_WRONG = 0.05
DELAY_S = 120.0


def words_of(recording):
    """The recording's words as a user of `--words` would have them: from Whisper alone, which knows no speakers."""
    cache = whisper.CACHE / "words" / f"{recording.stem}.json"
    if not cache.exists():
        from faster_whisper import WhisperModel

        model = WhisperModel(str(whisper.fetch("base")), device="cpu", compute_type="int8")
        options = {"beam_size": 1, "temperature": 0.0, "condition_on_previous_text": False}
        audio, _ = soundfile.read(recording, dtype="float32")
        segments, _ = model.transcribe(audio, language="en", word_timestamps=True, **options)
        words = glued([Word(w.word, float(w.start), float(w.end)) for segment in segments for w in segment.words])
        cache.parent.mkdir(exist_ok=True)
        cache.write_text(json.dumps(words))
    return sorted((Word(*word) for word in json.loads(cache.read_text())), key=lambda word: word.start)


def caption_indices(words, captions):
    """Each word with the number of the caption that holds its last letter. Captions keep the words' order."""
    ends = np.cumsum([len("".join(caption.text.split())) for caption in captions])
    letters = np.cumsum([len("".join(word.word.split())) for word in words])
    assert letters[-1] == ends[-1], "the captions lost or gained text"
    return zip(words, np.searchsorted(ends, letters), strict=True)


def true_speaker(word, turns):
    """Who the reference has speaking most during `word`; "overlap" if two ever speak at once, "silence" if none."""
    start, end = word.start, max(word.end, word.start + 0.001)
    parts = [(max(start, t.start), min(end, t.end), t.speaker) for t in turns if t.start < end and start < t.end]
    if any(a[2] != b[2] and max(a[0], b[0]) < min(a[1], b[1]) for a, b in combinations(parts, 2)):
        return "overlap"
    talk = Counter()
    for began, stopped, speaker in parts:
        talk[speaker] += stopped - began
    return max(talk, key=talk.get, default="silence")


def count(words, captions, turns):
    """Ids are matched one to one to true speakers, as they were written. A word with no speaker is wrong."""
    pairs = Counter((true_speaker(word, turns), captions[n].speaker) for word, n in caption_indices(words, captions))
    totals = Counter()
    for (truth, _), number in pairs.items():
        totals[truth if truth in ("overlap", "silence") else "scored"] += number
    people, ids = {turn.speaker for turn in turns}, {caption.speaker for caption in captions} - {None}
    agreed = np.array([[pairs[person, id] for id in ids] for person in people])
    totals["wrong"] = totals["scored"] - int(agreed[linear_sum_assignment(agreed, maximize=True)].sum())
    return totals


def report(name, totals):
    share = totals["wrong"] / totals["scored"]
    left_out = f"left out: {totals['overlap']} in overlap, {totals['silence']} in silence"
    print(f"{name:28} {totals['wrong']:4} of {totals['scored']:4} words wrong {share:6.1%}   {left_out}", flush=True)
    return share


async def speakers(engine, args):
    totals = Counter()
    for recording in sorted(args.corpus.glob("composed-*.opus")):
        words, captioner = words_of(recording), Captioner()
        captions = captioner.add_words(words)
        async for event in engine.listen(recording):
            captions += captioner.add_event(event)
        counted = count(words, captions, read_rttm(recording.with_suffix(".rttm")))
        report(recording.stem, counted)
        totals += counted
    return int(report("all", totals) > MOST_WRONG)


class Stopwatch(io.BytesIO):
    """A file that notes when each caption reaches it, on the audio's clock."""

    def __init__(self):
        super().__init__()
        self.zero, self.times = float("inf"), []

    def hear(self, start_s, samples):
        self.zero = min(self.zero, time.monotonic() - start_s - len(samples) / 16_000)

    def now(self):
        return time.monotonic() - self.zero

    def write(self, data):
        self.times += [self.now()] * data.count(b"\n")
        return super().write(data)


class InstantWords:
    """A recogniser that takes no time: each word comes as it ends."""

    whole_utterances = False

    def __init__(self, words, watch):
        self.words, self.watch = iter(words), watch

    async def read(self):
        word = next(self.words, None)
        while word and self.watch.now() < word.end:
            await asyncio.sleep(0.01)
        return word and [word]

    async def follow(self, event):
        pass

    def stop(self):
        pass


async def time_captions(engine, recording, name, watch, source, words):
    def hear(start_s, samples):
        watch.hear(start_s, samples)
        if isinstance(source, Transcriber):
            source.add_audio(start_s, samples)
        if start_s > DELAY_S:
            asyncio.get_running_loop().call_soon(stream.end)

    async with engine.play(streamseg.Source(recording, realtime=True), on_audio=hear) as stream:
        await Session(stream, source, CAPTION_FORMATS["jsonl"](), watch).run()
    captions = [streamseg.decode_event(line) for line in watch.getvalue().splitlines()]
    each = [watch.times[n] - word.end for word, n in caption_indices(words, captions)]
    last = [written - caption.end for written, caption in zip(watch.times, captions, strict=True)]
    figures = [f"median {np.median(delays):.1f} s, p95 {np.percentile(delays, 95):.1f} s" for delays in (each, last)]
    print(f"{name:14} {len(each)} words: {figures[0]}; last words of {len(last)} cues: {figures[1]}", flush=True)


async def time_whisper(engine, recording, size):
    thread, words = recogniser_thread(), []
    recogniser = thread.submit(Recogniser, str(whisper.fetch(size)), "en", engine.settings.threads).result()

    def transcribe(utterance):
        heard = recogniser.transcribe(utterance)
        words.extend(heard)
        return heard

    transcriber = Transcriber(transcribe, thread, "join")
    await time_captions(engine, recording, f"Whisper {size}", Stopwatch(), transcriber, words)


async def delay(engine, args):
    recording, watch = args.recording, Stopwatch()
    words = [word for word in words_of(recording) if word.end < DELAY_S]
    await time_captions(engine, recording, "--words", watch, InstantWords(words, watch), words)
    for size in args.sizes:
        await time_whisper(engine, recording, size)
    return 0


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["speakers", "delay"])
    parser.add_argument("--recording", type=Path, default=support.recording("meeting"), help="the one to time")
    parser.add_argument("--sizes", nargs="*", default=["tiny", "base"], help="the Whisper models to time")
    args = parser.parse_args()
    args.corpus = corpus() if args.measure == "speakers" else None
    async with streamseg.Engine() as engine:
        return await {"speakers": speakers, "delay": delay}[args.measure](engine, args)


if __name__ == "__main__":
    raise SystemExit(asyncio.run(main()))

"""The share of words that get the wrong speaker and the share that are lost, live and for files.

    python -m benchmarks.captions synthetic    # after python -m scripts.make_conversations
    python -m benchmarks.captions corpus       # the public corpus's composed meetings
    python -m benchmarks.captions hour         # instead, how long `diarize --transcribe` takes for an hour of speech

A word is lost if the transcript lacks it or has another in its place. Of those that are there, one is wrong if its id,
as it was written at the time, is not its speaker's; ids are matched to people one to one. The corpus's words are
model-labelled: Whisper `base` transcribes each whole recording once, into `.cache/`, and a word is the speaker's whom
the RTTM has then. Where it has two or none, the word counts only as lost or found.

`file` is `diarize --transcribe`. `live` is a stream whose recogniser takes no time, and `--words` is one that is given
the file's words as they end. Their delays are therefore the least possible; `benchmarks.load` times the real ones.
"""

import argparse
import asyncio
import json
import re
import subprocess
import tempfile
import time
from collections import Counter, deque
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment

from benchmarks.audio import as_pcm, corpus, joined
from streamseg import Captioner, Engine, Frames, Hints, Meeting, StreamEnded, Transcriber, Transcript, Word
from streamseg.apps.evaluation.rttm import read_labels
from streamseg.timebase import SAMPLE_RATE
from streamseg.transcript.spelling import glued
from streamseg.transcript.transcriber import open_recogniser
from streamseg.transcript.transcription import Slots, Transcription
from tests.support import STREAMSEG, whisper

REACH_S = 0.4
"""A sentence's words are looked for this far beyond its ends."""
LOOP_TURNS = 6


def known_sentences(recording):
    """Return each sentence of a synthetic conversation, as one `Word` with its speaker."""
    rows = (line.split("\t") for line in recording.with_suffix(".tsv").read_text().splitlines()[1:])
    return [Word(text, float(start), float(end), voice) for start, end, voice, text in rows]


def labelled_sentences(recording, device):
    """The same for a recording of the corpus, where a sentence is a run of words with one speaker or with none."""
    cache = whisper.CACHE / "words" / f"{recording.stem}.json"
    if not cache.exists():
        from faster_whisper import WhisperModel

        model = WhisperModel(str(whisper.fetch("base")), device=device)
        options = {"beam_size": 1, "temperature": 0.0, "condition_on_previous_text": False}
        audio, _ = soundfile.read(recording, dtype="float32")
        segments, _ = model.transcribe(audio, language="en", word_timestamps=True, **options)
        cache.parent.mkdir(exist_ok=True)
        cache.write_text(json.dumps([(w.word, w.start, w.end) for segment in segments for w in segment.words]))
    turns = read_labels(recording.with_suffix(".rttm")).turns

    def speaker(word):
        speakers = {turn.speaker for turn in turns if turn.start < word.end + 0.001 and word.start < turn.end}
        return speakers.pop() if len(speakers) == 1 else None

    runs = [(who, list(run)) for who, run in groupby(glued([Word(*w) for w in json.loads(cache.read_text())]), speaker)]
    return [Word(" ".join(word.word for word in run), run[0].start, run[-1].end, who) for who, run in runs]


def spelling(text):
    return re.sub(r"\W", "", text.lower())


def true_speakers(words, sentences):
    """Return the true speaker of each word that was really said, by its index.

    In overlap, the longer match wins a word.
    """
    matches = []
    for sentence in sentences:
        near = [
            n for n, w in enumerate(words) if sentence.start - REACH_S <= w.end and w.start <= sentence.end + REACH_S
        ]
        texts = [spelling(text) for text in sentence.word.split()], [spelling(words[n].word) for n in near]
        for _, first, length in SequenceMatcher(None, *texts, autojunk=False).get_matching_blocks():
            matches += [(length, n, sentence.speaker) for n in near[first : first + length]]
    return {n: speaker for _, n, speaker in sorted(matches, key=lambda match: match[0])}


def count(words, sentences):
    truth = true_speakers(words, sentences)
    pairs = Counter((person, words[n].speaker) for n, person in truth.items() if person)
    people, ids = {person for person, _ in pairs}, {id for _, id in pairs if id}
    agreed = np.array([[pairs[person, id] for id in ids] for person in people])
    wrong = pairs.total() - int(agreed[linear_sum_assignment(agreed, maximize=True)].sum())
    said = sum(len(sentence.word.split()) for sentence in sentences)
    return Counter(said=said, lost=said - len(truth), scored=pairs.total(), wrong=wrong, extra=len(words) - len(truth))


class WatchedRecogniser:
    """This wraps a recogniser, so that one stream's calls can be waited for."""

    def __init__(self, recogniser):
        self._recogniser, self._calls, self.slots = recogniser, set(), recogniser.slots

    async def transcribe(self, request):
        self._calls.add(call := asyncio.create_task(self._recogniser.transcribe(request)))
        return await call

    async def idle(self):
        """A transcription takes a few turns of the event loop to make its next call."""
        while True:
            for _ in range(LOOP_TURNS):
                await asyncio.sleep(0)
            if not self._calls:
                return
            self._calls -= (await asyncio.wait(self._calls))[0]


async def live_words(recogniser, audio, events):
    """The final words, each with its delay. The stream stands still while the recogniser works."""
    recogniser = WatchedRecogniser(recogniser)
    transcription = Transcription(recogniser, Slots(recogniser.slots), Hints(("en",)), live=True, hop_s=events[0].hop)
    timed, finished, given = [], asyncio.Event(), 0

    def read(report):
        if isinstance(report, Transcript) and report.final:
            timed.extend((word, given / SAMPLE_RATE - word.end) for word in report.words)

    transcription.readers.append(read)
    for event in events:
        if isinstance(event, Frames) and not event.final:
            transcription.add_audio(given / SAMPLE_RATE, audio[given : (given := round(event.end * SAMPLE_RATE))])
        elif isinstance(event, StreamEnded) and given < len(audio):
            transcription.add_audio(given / SAMPLE_RATE, audio[given : (given := len(audio))])
        transcription.see(event)
        if isinstance(event, Frames) and not event.final:
            await recogniser.idle()
    transcription.finish(events[-1].duration, finished.set)
    await finished.wait()
    transcription.close()
    return timed


def given_words(words, events):
    """The words with the speakers of their captions, each with its delay."""
    captioner, unsent, uncaptioned, timed, now_s = Captioner(), deque(words), deque(words), [], 0.0
    for event in events:
        now_s = event.duration if isinstance(event, StreamEnded) else max(now_s, getattr(event, "end", 0.0))
        ended = [unsent.popleft() for word in list(unsent) if word.end <= now_s or isinstance(event, StreamEnded)]
        for caption in captioner.add_words(ended) + captioner.add_event(event):
            letters = len("".join(caption.text.split()))
            while letters > 0:
                word = uncaptioned.popleft()
                timed.append((Word(word.word, word.start, word.end, caption.speaker), now_s - word.end))
                letters -= len("".join(word.word.split()))
    return timed


async def measure(engine, transcriber, recogniser, recording):
    """Return the words and their delays for each way of transcribing."""
    events = [event async for event in engine.listen(recording)]
    audio, _ = soundfile.read(recording, dtype="float32")
    meeting, live = await asyncio.gather(transcriber.diarize(engine, recording), live_words(recogniser, audio, events))
    given = given_words(sorted(meeting.words, key=lambda word: word.start), events)
    return {"file": [(word, np.nan) for word in meeting.words], "live": live, "--words": given}


def report(way, totals, delays):
    wrong = f"{totals['wrong']:3} of {totals['scored']} wrong, {totals['wrong'] / totals['scored']:.2%}"
    lost = f"{totals['lost']:3} of {totals['said']} lost, {totals['lost'] / totals['said']:.1%}"
    print(f"{way:8} {wrong};  {lost};  {totals['extra']} not said;  median delay {np.median(delays):.1f} s", flush=True)


def time_hour(size):
    """Time the command from its start to its exit. The speech is the bundled recordings, joined and repeated."""
    with tempfile.TemporaryDirectory() as folder:
        recording, result = Path(folder, "hour.wav"), Path(folder, "hour.json")
        soundfile.write(recording, np.resize(as_pcm(joined()), 3600 * SAMPLE_RATE), SAMPLE_RATE)
        command = [*STREAMSEG, "diarize", recording, "--transcribe", "--asr-model", whisper.fetch(size)]
        began = time.perf_counter()
        subprocess.run([*command, "--output", result], check=True)
        print(f"An hour with {size}: {time.perf_counter() - began:.1f} s, {len(Meeting.load(result).words)} words")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=["synthetic", "corpus", "hour"])
    parser.add_argument("--only", default="*", metavar="GLOB", help="the names of the recordings to take")
    parser.add_argument("--size", default="base", help="the Whisper model")
    args = parser.parse_args()
    if args.set == "hour":
        time_hour(args.size)
        return
    is_synthetic = args.set == "synthetic"
    folder, pattern = (whisper.CACHE / "conversations", "{}.flac") if is_synthetic else (corpus(), "composed-{}.opus")
    if not (recordings := sorted(folder.glob(pattern.format(args.only)))):
        raise SystemExit(f"{folder} has no such recordings.")
    async with (
        Engine(hop=0.25) as engine,
        Transcriber(asr_model=whisper.fetch(args.size), language="en") as transcriber,
    ):
        device = transcriber.device.partition(":")[0]
        truths = [known_sentences(path) if is_synthetic else labelled_sentences(path, device) for path in recordings]
        recogniser = await open_recogniser(transcriber.settings)
        results = await asyncio.gather(*(measure(engine, transcriber, recogniser, path) for path in recordings))
        await recogniser.close()
    for way in results[0]:
        counts = (count([word for word, _ in each[way]], truth) for each, truth in zip(results, truths, strict=True))
        report(way, sum(counts, Counter()), [delay for each in results for _, delay in each[way]])


if __name__ == "__main__":
    asyncio.run(main())

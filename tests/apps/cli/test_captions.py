"""The command, run on the first two lines of the demo clip: one voice, then another.

Where the words are given, the scripted pipeline gets two tones instead.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from collections import deque
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
import soxr
import srt
import webvtt

from tests.support import ROOT, STREAMSEG, whisper
from tests.support.broker import Broker
from tests.support.pulse import Pulse
from tests.support.scripted_pipeline import voices

FIRST = "Good morning. Before we start, how did the night go at the observatory?"
SECOND = "Better than <b>we</b> expected & the clouds cleared just after midnight"
CAPTIONS = [*STREAMSEG, "captions"]
RAW = ["-", "--embedder", "none"]


def spread(text, start, end):
    edges = np.linspace(start, end, len(text.split()) + 1).round(2).tolist()
    return [{"start": edges[n], "end": edges[n + 1], "word": word} for n, word in enumerate(text.split())]


WORDS = spread(FIRST, 0.5, 4.4) + spread(SECOND, 5.5, 8.8)


def jsonl(words):
    return "".join(json.dumps(word) + "\n" for word in words).encode()


@pytest.fixture(scope="module")
def pcm():
    audio, rate = soundfile.read(ROOT / "apps/monitor/demo.opus", dtype="int16")
    return soxr.resample(audio[: int(11.3 * rate)], rate, 16000)


@pytest.fixture
def clip(pcm, tmp_path):
    soundfile.write(tmp_path / "clip.wav", pcm, 16000)
    return tmp_path / "clip.wav"


@pytest.fixture
def tones(tmp_path):
    soundfile.write(tmp_path / "clip.wav", voices((1, 0.4, 4.6), (2, 5.3, 11), seconds=11.3), 16000)
    return tmp_path / "clip.wav"


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.jsonl").write_bytes(jsonl(WORDS))
    return tmp_path / "words.jsonl"


@pytest.fixture(scope="module")
def tiny():
    return ["--asr-model", whisper.fetch()]


def run(*arguments, status=0, input=b"", command=CAPTIONS):
    done = subprocess.run([*command, *arguments], input=input, capture_output=True)
    assert done.returncode == status, done.stderr
    assert b"Traceback" not in done.stderr
    return done.stdout.decode(), done.stderr.decode()


@contextmanager
def running(*arguments, env=None):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*CAPTIONS, *arguments], bufsize=0, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def send(process, data):
    view = memoryview(data).cast("B")
    while view:
        view = view[process.stdin.write(view) :]


def by_speaker(pairs):
    said = {}
    for speaker, text in pairs:
        said[speaker] = " ".join([*said.get(speaker, "").split(), *text.split()])
    return said


READERS = {
    "text": lambda out: re.findall(r"^\d\d:\d\d:\d\d\.\d  (\w+): (.*)$", out, re.MULTILINE),
    "vtt": lambda out: [(cue.voice, cue.text) for cue in webvtt.from_string(out)],
    "srt": lambda out: [cue.content.replace("\u2060", "").split(": ", 1) for cue in srt.parse(out)],
    "jsonl": lambda out: [(cue["speaker"], cue["text"]) for cue in map(json.loads, out.splitlines())],
}


@pytest.mark.parametrize("format", READERS)
def test_words_get_their_speakers_and_an_independent_parser_reads_them_back(tones, words, format, no_networks):
    out, _ = run(tones, "--words", words, "--format", format)
    assert by_speaker(READERS[format](out)) == {"S1": FIRST, "S2": SECOND}


def test_whispers_json_on_a_pipe_as_powershell_saves_it(tones, no_networks):
    document = {"segments": [{"words": [{**word, "word": " " + word["word"]} for word in WORDS]}]}
    out, _ = run(tones, "--words", "-", input=json.dumps(document, indent=2).replace("\n", "\r\n").encode("utf-16"))
    assert by_speaker(READERS["text"](out)) == {"S1": FIRST, "S2": SECOND}


def test_words_behind_the_audio_are_captioned_as_they_come_and_a_broken_line_is_skipped(tones, no_networks):
    with running(tones, "--words", "-", "--embedder", "none") as process:
        send(process, jsonl(WORDS[-2:]))
        assert process.stdout.readline().endswith(b": after midnight\n")
        send(process, b"oops\n" + jsonl(WORDS[:1]))
        assert process.stdout.readline().endswith(b"S1: Good\n")
        out, errors = process.communicate()
    assert (out, process.returncode) == (b"", 1)
    assert b"stdin, line 3: it is not JSON" in errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_words_ahead_on_a_fifo_wait_for_live_audio_and_a_signal_flushes_only_words_with_audio(
    pcm, tmp_path, number, no_networks
):
    os.mkfifo(fifo := tmp_path / "words")
    words = spread("This one is a whole sentence. And this", 0.5, 2.5) + spread("runs on", 2.5, 9)[:1]
    with running(*RAW, "--words", fifo) as process, open(fifo, "wb", buffering=0) as recogniser:
        recogniser.write(jsonl(words + spread("never heard", 7, 8)))
        send(process, pcm[: 4 * 16000])
        assert process.stdout.readline().endswith(b"S1: This one is a whole sentence.\n")
        process.send_signal(number)
        assert process.stdout.read().endswith(b"S1: And this runs\n")
        assert process.wait() == 0


def test_a_closed_pipe_ends_quietly(tones, no_networks):
    with running(tones, "--words", "-", "--format", "vtt", "--embedder", "none") as process:
        assert process.stdout.readline() == b"WEBVTT\n"
        process.stdout.close()
        send(process, jsonl(WORDS))
        assert process.wait() == 0
        assert not re.search(rb"(?i)error|exception|traceback", process.stderr.read())


@pytest.mark.slow
def test_more_words_than_may_wait_are_all_kept_and_those_after_the_audio_get_a_warning(words, no_networks):
    words.write_bytes(jsonl(spread("word " * 60_000, 0, 20_000)))
    out, errors = run(*RAW, "--words", words, input=bytes(32_000))
    assert out.count("word") == 60_000
    assert "The audio ends at 1.0 s" in errors


def test_bad_words_are_refused_before_anything_is_written(tones, words, no_networks):
    words.write_bytes(jsonl(WORDS[:2]) + b'{"start": 3, "word": "a"}\n')
    for arguments, message in [
        ([tones, "--words", words], 'words.jsonl, line 3: its "end" is missing'),
        ([tones, "--words", tones], "clip.wav, line 1: it is not"),
        ([tones, "--words", words.parent], "cannot be read"),
        ([tones, "--words", "absent.json"], "absent.json cannot be read"),
        (["-", "--words", "-"], "cannot both come from stdin"),
    ]:
        out, errors = run(*arguments, "--format", "vtt", status=2)
        assert out == ""
        assert message in errors


def test_whisper_transcribes_a_file_and_finds_its_language(clip, tiny, models):
    out, _ = run(clip, *tiny, "--format", "jsonl")
    said = by_speaker(READERS["jsonl"](out))
    assert re.match(r"good morning.*observatory", said["S1"].lower())
    assert re.search(r"we expected.*clouds cleared.*five good hours", said["S2"].lower())
    assert {json.loads(line)["language"] for line in out.splitlines()} == {"en"}


@pytest.mark.slow
def test_whisper_captions_live_audio_before_it_ends_and_ctrl_c_flushes_the_rest(pcm, tiny, no_networks):
    with running(*RAW, *tiny, "--language", "en-GB") as process:
        send(process, pcm[: 8 * 16000])
        assert b"Good morning" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert b"expected" in process.stdout.read()
        assert process.wait() == 0


@pytest.mark.slow
def test_a_microphone_is_captioned_while_it_runs(clip, tiny, no_networks):
    arguments = ["mic", *tiny, "--language", "en", "--format", "vtt", "--embedder", "none", "--max-lag", "60"]
    with Pulse() as pulse, running(*arguments, env=os.environ | pulse.environment) as process:
        assert process.stdout.readline() == b"WEBVTT\n"
        pulse.play(clip)
        assert any(re.search(rb"night|expected|clouds|hours", line) for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0


@pytest.mark.slow
def test_silence_and_hiss_produce_no_text(tiny, models):
    audio = np.r_[np.zeros(48_000), np.random.default_rng(0).normal(0, 100, 48_000)].astype(np.int16)
    assert run(*RAW, *tiny, "--format", "vtt", input=audio.tobytes())[0] == "WEBVTT\n\n"


def test_without_the_extra_the_remedy_is_named(clip, no_networks):
    script = "import sys; sys.modules['faster_whisper'] = None; from streamseg.apps.cli.main import main; exit(main())"
    _, errors = run("captions", clip, status=2, command=[sys.executable, "-c", script])
    assert ".[captions]" in errors
    assert "--words" in errors


def test_the_manuals_ten_lines_add_speakers_to_words(tones, no_networks):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/recogniser.md").read_text(), re.DOTALL)
    assert len([line for line in code.splitlines() if line]) <= 10
    exec(code, daemon := {})
    shown = []
    asyncio.run(daemon["add_speakers"](tones, deque(WORDS), lambda *pair: shown.append(pair)))
    assert by_speaker(shown) == {"S1": FIRST, "S2": SECOND}


@pytest.mark.slow
async def test_only_the_flag_publishes_captions_and_late_ones_come_before_the_end(tones, words, tmp_path, no_networks):
    with Broker(tmp_path) as broker:
        async with broker.listen() as inbox:
            (tmp_path / "old.toml").write_text(f'mqtt = "{broker.url}"')
            await asyncio.to_thread(run, tones, "--words", words, "--config", tmp_path / "old.toml", "--name", "old")
            with running(tones, "--words", "-", "--mqtt", broker.url) as process:
                await inbox.until(lambda: sum(e["type"] == "turn_ended" for e in inbox.events("+/clip/events")) == 2)
                await asyncio.to_thread(process.communicate, jsonl(WORDS))
            await inbox.until(lambda: inbox.events("+/clip/events")[-1]["type"] == "stream_ended")
    events = inbox.events("+/clip/events")
    assert " ".join(event["text"] for event in events if event["type"] == "caption") == f"{FIRST} {SECOND}"
    assert [event["seq"] for event in events] == sorted({event["seq"] for event in events})
    assert (process.returncode, inbox.payloads("+/old/#")) == (0, [])

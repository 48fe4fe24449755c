"""`streamseg run`, as a user runs it."""

import os
import select
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
import soundfile

from streamseg import StreamWarning, TurnEnded, TurnStarted, decode_event
from tests.support import STREAMSEG, recording, speech
from tests.support.broker import Broker
from tests.support.contract import check_run, comparable, of, parse

QUICK = ["--embedder", "none"]


def streamseg(*arguments, **options):
    done = subprocess.run([*STREAMSEG, *map(str, arguments)], capture_output=True, **options)
    assert b"Traceback" not in done.stderr
    return done


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*STREAMSEG, "run", *map(str, arguments), *QUICK], **pipes)


@pytest.fixture
def pcm():
    return (speech(start_s=11.1, end_s=13.6) * 32768).astype("<i2")


@pytest.fixture
def wav(tmp_path, pcm):
    soundfile.write(tmp_path / "Team call (1).wav", pcm, 16000)
    return tmp_path / "Team call (1).wav"


@pytest.mark.slow
def test_a_file_stdin_and_rttm_tell_the_same(wav, pcm, models):
    events = check_run(parse(streamseg("run", wav, *QUICK).stdout))
    piped = parse(streamseg("run", "-", *QUICK, input=pcm.tobytes()).stdout)
    assert comparable(piped) == comparable(events)
    assert (events[0].stream, piped[0].stream, events[-1].reason) == ("Team_call_1", "stdin", "end")
    lines = streamseg("run", wav, *QUICK, "--format", "rttm", "--name", "x").stdout.decode().splitlines()
    turns = of(TurnEnded, events)
    assert turns
    assert [line.split()[:4] for line in lines] == [["SPEAKER", "x", "1", f"{round(t.start, 3):.3f}"] for t in turns]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_every_turn_while_stdin_is_still_open(pcm, number, no_networks):
    with start("-") as process:
        process.stdin.write(pcm.tobytes())
        process.stdin.flush()
        events = []
        while not of(TurnStarted, events):
            events.append(decode_event(process.stdout.readline()))
        process.send_signal(number)
        events += parse(process.stdout.read())
        assert (process.wait(), process.stderr.read()) == (0, b"")
    assert check_run(events)[-1].reason == "interrupted"


def test_a_closed_pipe_ends_quietly(models):
    with start(recording("meeting")) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_a_failure(wav, no_networks):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*STREAMSEG, "run", wav, *QUICK], stdout=full, stderr=subprocess.PIPE)
    message = b"streamseg: error: Cannot write the output: No space left on device. Make room, or write elsewhere.\n"
    assert (done.returncode, done.stderr) == (1, message)


def test_nan_samples_are_told_and_the_rest_is_used(pcm, no_networks):
    audio = (pcm / 32768).astype("<f4")
    audio[100:200] = np.nan
    done = streamseg("run", "-", "--encoding", "f32le", *QUICK, input=audio.tobytes())
    assert b"NaN" in done.stderr
    assert of(TurnEnded, check_run(parse(done.stdout)))


def test_a_truncated_recording_yields_what_it_holds(wav, no_networks):
    wav.write_bytes(wav.read_bytes()[: 44 + 48_000])
    done = streamseg("run", wav, *QUICK)
    events = check_run(parse(done.stdout))
    assert (done.returncode, events[-1].duration, len(of(StreamWarning, events))) == (0, 1.5, 1)


@pytest.mark.parametrize("contents", [b"", b"Dear diary,\n" * 500])
def test_a_file_without_audio_is_named(tmp_path, contents, no_networks):
    (tmp_path / "notes.wav").write_bytes(contents)
    done = streamseg("run", tmp_path / "notes.wav", *QUICK)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)
    assert b"notes.wav" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hop", "-1"], b"hop is -1"),
        (["--hop", "2"], b"Raise the latency"),
        (["--latency", "0.1"], b"needs at least 0.287 s"),
        (["--max-speakers", "two"], b"max_speakers"),
        (["--name", "a/b"], b"stream name"),
        (["--rate", "0"], b"rate is 0"),
        (["--mqtt", "http://127.0.0.1"], b"Give mqtt://HOST[:PORT]"),
        (["--config", "nowhere.toml"], b"nowhere.toml"),
    ],
)
def test_a_bad_setting_exits_with_2(wav, flags, message, no_networks):
    done = streamseg("run", wav, *QUICK, *flags)
    assert (done.returncode, done.stdout) == (2, b"")
    assert message in done.stderr


def test_the_file_in_the_working_folder_is_read_and_flags_beat_it(wav, no_networks):
    (wav.parent / "config.toml").write_text('hop = 0.54\nlatency = 2\nembedder = "none"')
    started = parse(streamseg("run", wav, "--latency", "3", cwd=wav.parent).stdout)[0]
    assert (started.hop, started.latency) == (0.54, 3)


def test_a_missing_model_gets_one_line(wav, tmp_path, models):
    done = streamseg("run", wav, "--models", tmp_path, "--embedder", "campplus")
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"segmentation-3.0.safetensors" in done.stderr
    auto = streamseg("run", wav, "--models", tmp_path)
    assert (auto.returncode, auto.stderr) == (1, done.stderr)


def test_auto_says_why_it_chose_the_cpu_and_cuda_never_falls_back(wav, models):
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    auto = streamseg("run", wav, *QUICK, "--device", "auto", env=no_gpu)
    assert b"Using the CPU, because" in auto.stderr
    assert parse(auto.stdout)[0].device == "cpu"
    cuda = streamseg("run", wav, *QUICK, "--device", "cuda", env=no_gpu)
    assert (cuda.returncode, cuda.stdout) == (1, b"")


@pytest.mark.slow
def test_an_hour_takes_no_more_memory_than_six_minutes(pcm, models):
    """The audio is mostly digital silence, to be quick. benchmarks.files does this with speech."""
    two_minutes = pcm.tobytes().ljust(2 * 16000 * 120, b"\0")
    with start("-", "--format", "rttm") as process:
        used = []
        for part in range(30):
            process.stdin.write(two_minutes if part in (0, 1, 2, 28) else bytes(len(two_minutes)))
            used.append(psutil.Process(process.pid).memory_info().rss)
        process.stdin.close()
        assert process.wait() == 0
    assert used[-1] - used[2] < 10 << 20


@pytest.mark.slow
def test_a_signal_ends_a_run_whose_stdout_nobody_reads(tmp_path, no_networks):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(16000 * 300, np.int16), 16000)  # Its events overfill a pipe.
    reading, writing = os.pipe()
    command = [*STREAMSEG, "run", tmp_path / "quiet.wav", *QUICK]
    with subprocess.Popen(command, stdout=writing, stderr=subprocess.PIPE) as process, open(reading), open(writing):
        while select.select([], [writing], [], 0)[1] and process.poll() is None:
            time.sleep(0.05)
        process.terminate()
        assert process.wait() == 1
        assert b"stdout was stuck" in process.stderr.read()


def test_closed_standard_streams_are_the_null_device(wav, no_networks):
    def run(*arguments):
        return subprocess.run(["sh", "-c", '"$@" <&- >&-', "sh", *STREAMSEG, *arguments, *QUICK], capture_output=True)

    done = run("run", wav)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"stdin is empty" in run("run", "-").stderr


def test_home_assistant_without_a_broker_is_not_ignored_in_silence(wav, no_networks):
    assert b"no broker is set" in streamseg("run", wav, *QUICK, "--home-assistant").stderr
    assert b"no broker is set" in streamseg("serve", "--home-assistant", "--tls-key", "stops-it-early").stderr


def test_a_misspelt_flag_does_not_show_its_password(wav, no_networks):
    done = streamseg("run", wav, "--mqt", "mqtt://ada:hunter2@127.0.0.1")
    assert done.returncode == 2
    assert b"--mqt mqtt://***@127.0.0.1" in done.stderr


@pytest.mark.slow
def test_sigterm_with_a_stalled_broker_exits_with_1(tmp_path, no_networks):
    with Broker(tmp_path) as broker, start("-", "--live", "--mqtt", broker.url) as process:
        process.stdout.readline()
        broker.freeze()
        process.terminate()
        assert (process.wait(60), b"were not published" in process.stderr.read()) == (1, True)

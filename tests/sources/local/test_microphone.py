"""The microphone, through PortAudio and a real PulseAudio whose only source is 44.1 kHz stereo."""

import asyncio
import itertools
import logging
import os
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest

from benchmarks.calls import CONDITIONS, call, leaked
from benchmarks.channels import turns_of
from streamseg import Engine, Frames, Source, SourceError, microphones
from streamseg.sources.local.capture import choose
from tests.support import STREAMSEG
from tests.support.pulse import NAME, Pulse
from tests.support.recordings import BackgroundReader, Collected, encode, match, read, talk


@pytest.fixture
def pulse(monkeypatch):
    with Pulse(rate=44100, channels=2) as pulse:
        for key, value in pulse.environment.items():
            monkeypatch.setenv(key, value)
        yield pulse


def recorders():
    return [child for child in psutil.Process().children() if any("capture.py" in word for word in child.cmdline())]


async def has_speech(pulse, received, tmp_path):
    start = len(received.items)
    player = pulse.play(encode(talk(1.5), tmp_path / "speech.wav", "-ar 44100 -ac 2"))
    await received.until(lambda: player.poll() is not None)
    enough = received.seconds + 0.7
    await received.until(lambda: received.seconds > enough)
    audio = Collected(received.items[start:]).audio
    return max(match(talk(1.5)[at : at + 4000], audio)[1] for at in range(0, 20000, 4000)) > 0.95


async def test_it_is_opened_at_its_own_rate_and_mixed_and_resampled(pulse, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    source = Source("mic")
    async with BackgroundReader(source) as received:
        assert await has_speech(pulse, received, tmp_path)
        (recorder,) = recorders()
    assert "44100 Hz, 2 channel" in caplog.text
    assert (source.name, source.live) == ("mic", True)
    await asyncio.to_thread(psutil.wait_procs, [recorder], 30)
    assert not recorder.is_running()


@pytest.mark.parametrize("fault", ["unplugged", "stalled"])
@pytest.mark.slow
async def test_a_loss_is_reported_and_the_microphone_reopened_by_name_with_one_gap(pulse, tmp_path, fault):
    async with BackgroundReader(Source("mic:DESK")) as received:
        await received.until(lambda: received.seconds > 0.3)
        if fault == "stalled":  # PortAudio says nothing of this.
            pulse.server.send_signal(signal.SIGSTOP)
        else:
            pulse.unplug()
        lost = time.monotonic()
        await received.until(lambda: "source_lost" in received.codes)
        pulse.unplug()
        await asyncio.sleep(lost + 2 - time.monotonic())
        plugged = time.monotonic()
        pulse.plug()
        await received.until(
            lambda: received.after_loss().seconds and any(x.reason == "source_lost" for x in received.losses)
        )
        back = time.monotonic()
        assert await has_speech(pulse, received, tmp_path)
    # A null sink is silent, which may draw a warning of its own.
    ((code, message, outage),) = (notice for notice in received.notices if notice.code != "no_signal")
    assert (code, outage) == ("source_lost", True)
    assert "DESK" in message
    (loss,) = (loss for loss in received.losses if loss.reason != "overflow")
    assert plugged - lost - 0.5 < loss.samples / 16000 < back - lost + 0.5


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["unplugged", "stalled"])
async def test_a_loss_is_a_warning_event_within_two_seconds(pulse, models, number):
    """A busy machine can only add to the delay, so one try in five that keeps the limit shows that we do."""
    delays = []
    async with Engine(embedder="none") as engine:
        while len(delays) < 5 and min(delays, default=2) >= 2:
            async with engine.play("mic") as stream:
                await anext(event async for event in stream if isinstance(event, Frames))
                pulse.server.send_signal(number)
                lost = time.monotonic()
                await anext(event async for event in stream if getattr(event, "code", None) == "source_lost")
                delays.append(time.monotonic() - lost)
            pulse.unplug()
            pulse.plug()
    assert min(delays) < 2, delays


async def test_a_name_that_fits_nothing_is_refused_with_those_that_exist(pulse):
    with pytest.raises(SourceError, match=rf"'headset'.*{NAME}.*streamseg devices"):
        await read("mic:headset")


def test_devices_lists_what_can_be_given_as_a_source(pulse):
    assert sum(mic.default for mic in microphones()) == 1
    done = subprocess.run([*STREAMSEG, "devices"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"mic:{NAME} " in done.stdout and "(default)" in done.stdout


async def test_without_portaudio_the_remedy_is_given(tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(SourceError, match="libportaudio2"):
        microphones()
    with pytest.raises(SourceError, match="libportaudio2"):
        await read("mic")


def test_choosing_by_name():
    names = ["USB Mic: Audio (hw:2,0)", "USB Mic Pro: Audio (hw:3,0)", "default", "sysdefault"]
    mics = [{"name": name, "default": name == "default"} for name in names]
    assert choose("", mics)["name"] == choose("Default", mics)["name"] == "default"
    assert choose("pro", mics)["name"] == names[1]
    assert choose("USB Mic: Audio (hw:1,0)", mics)["name"] == names[0]  # Its number has changed.
    with pytest.raises(LookupError, match="fits several"):
        choose("usb", mics)
    with pytest.raises(LookupError, match="no microphone"):
        choose("", [])


async def test_exact_zeros_are_a_warning_from_a_microphone_but_not_from_the_output(pulse):
    async with BackgroundReader(Source("system")) as system, BackgroundReader(Source("mic")) as mic:
        await mic.until(lambda: mic.notices)
        assert 3 <= mic.seconds < 4.5
        await system.until(lambda: system.seconds > 3.5)
    assert (mic.codes, system.codes) == (["no_signal"], []) and "macOS" in mic.notices[0].message


async def test_system_is_a_file_of_that_name_or_needs_a_sound_server(tmp_path, monkeypatch):
    monkeypatch.setenv("PULSE_SERVER", f"unix:{tmp_path}/none")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SourceError, match="PulseAudio"):
        await read("system")
    encode(talk(1), tmp_path / "system", "-f wav")
    assert (await read("system")).seconds == 1


@pytest.mark.slow
async def test_a_video_call_whose_loudspeakers_leak_has_two_people(pulse, models, tmp_path):
    audio, truth = call([["john"], ["cori"]])
    received = leaked(audio, CONDITIONS["loudspeaker -10 dB, 120 ms"])[: round((truth[2][2] - 2) * 16000)]
    near, far = (encode(received[:, n], tmp_path / f"{n}.wav") for n in range(2))
    async with BackgroundReader(Source(["mic", "system"])) as live:  # Diarizing now would starve the players.
        await live.until(lambda: live.seconds > 0.5)
        for player in [pulse.play(far, "speakers"), pulse.play(near)]:
            await asyncio.to_thread(player.wait)
        enough = live.seconds + 0.5
        await live.until(lambda: live.seconds > enough)
    recorded = np.concatenate([item for item in live.items if isinstance(item, np.ndarray)])
    async with Engine(hop=0.5) as engine:
        turns = await turns_of(engine, recorded, split=True)
    assert [speaker for speaker, _ in itertools.groupby(turn.speaker for turn in turns)] == ["S1", "S2", "S1"]
    far_s = sum(end - start for speaker, start, end in turns if speaker == "S2")
    assert far_s == pytest.approx(truth[1][2] - truth[1][1], abs=0.7)

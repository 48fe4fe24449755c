import asyncio
import os
import socket
import struct
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from streamseg import AudioFormat, SettingsError, Source, SourceError
from tests.support.recordings import BackgroundReader, encode, ffmpeg, match, read, s16le, talk

LOSSLESS = [
    ("wav", ""),
    ("wav", "-c:a pcm_s24le"),
    ("wav", "-c:a pcm_f32le"),
    ("wav", "-c:a pcm_f64le"),
    ("wav", "-rf64 always"),
    ("flac", ""),
    ("aiff", ""),
    ("m4a", "-c:a alac"),
]
LOSSY = [
    ("wav", "-ar 44100 -ac 2"),
    ("wav", "-ar 8000 -c:a pcm_mulaw"),
    ("wav", "-c:a pcm_u8"),
    ("mp3", "-ar 44100 -ac 2"),
    ("mp3", "-q:a 2 -write_xing 0"),
    ("ogg", "-ar 22050"),
    ("opus", ""),
    ("webm", ""),
    ("m4a", "-ar 48000"),
    ("aac", ""),
    ("ts", ""),
    ("wma", "-b:a 64k"),
]


@pytest.mark.parametrize(("suffix", "options"), LOSSLESS)
async def test_a_lossless_file_gives_its_samples(tmp_path, suffix, options):
    received = await read(encode(talk(), tmp_path / f"a.{suffix}", options))
    assert np.array_equal(received.audio, talk())
    assert not received.notices and not received.losses


@pytest.mark.parametrize("suffix", ["opus", "webm"])
async def test_opus_made_from_16_khz_keeps_its_highest_band(tmp_path, suffix):
    tone = (0.3 * np.sin(2 * np.pi * 7800 / 16000 * np.arange(32000))).astype(np.float32)
    received = await read(encode(tone, tmp_path / f"a.{suffix}", "-c:a libopus -b:a 64k"))
    assert received.seconds == pytest.approx(2, abs=0.02)
    assert received.audio[8000:24000].std() > 0.5 * tone.std()


@pytest.mark.parametrize("suffix", ["mka", "flac"])
async def test_tags_that_are_not_utf8_do_no_harm(tmp_path, suffix):
    path = encode(talk(1), tmp_path / f"a.{suffix}", "-c:a flac -metadata title=cafe-noir")
    assert b"cafe-noir" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe-noir", "café-noir".encode("latin-1")))
    assert np.array_equal((await read(path)).audio, talk(1))


@pytest.mark.parametrize(("suffix", "options"), LOSSY)
async def test_other_files_give_their_speech_in_place(tmp_path, suffix, options):
    received = await read(encode(talk(), tmp_path / f"a.{suffix}", options))
    start, correlation = match(talk()[16000:48000], received.audio)
    assert (start, received.seconds) == pytest.approx((1, 4), abs=0.15)
    assert correlation > 0.9
    assert not received.notices and not received.losses


@pytest.mark.parametrize(("suffix", "channels"), [("wav", 2), ("flac", 6), ("wv", 8), ("wav", 20)])
async def test_any_layout_is_mixed_or_picked(tmp_path, suffix, channels):
    audio = np.zeros((16000, channels), np.float32)
    audio[:, -1] = talk(1)
    path = encode(audio, tmp_path / f"a.{suffix}")
    assert (await read(path)).audio == pytest.approx(talk(1) / channels)
    assert np.array_equal((await read(path, channel=channels)).audio, talk(1))
    with pytest.raises(SettingsError, match=f"has only {channels}"):
        await read(path, channel=channels + 1)


async def test_a_change_of_rate_within_a_file_is_followed(tmp_path):
    parts = [encode(talk(2), "-", f"-f adts {options}") for options in ("-ar 48000 -ac 2", "-ar 22050")]
    (path := tmp_path / "joined.aac").write_bytes(b"".join(parts))
    received = await read(path)
    assert received.seconds == pytest.approx(4, abs=0.2)
    assert match(talk(1), received.audio[30000:])[1] > 0.9


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("wav", ""),
        ("wav", "-c:a pcm_s24le"),
        ("flac", ""),
        ("mp3", ""),
        ("ogg", ""),
        ("opus", ""),
        ("webm", ""),
        ("aiff", ""),
        ("m4a", "-movflags faststart"),
    ],
)
async def test_a_truncated_file_gives_what_it_holds_and_says_so(tmp_path, suffix, options):
    path = encode(talk(10), tmp_path / f"a.{suffix}", options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10 | 1])
    received = await read(path)
    assert 4.5 < received.seconds < 6.5
    assert received.codes == ["truncated"]
    assert match(received.audio[8000:64000], talk(10))[1] > 0.9


@pytest.mark.parametrize(("suffix", "size"), [("flac", 300), ("mp3", 3000), ("opus", 300), ("webm", 3000)])
async def test_a_damaged_file_is_read_past_the_damage(tmp_path, suffix, size):
    path = encode(talk(20), tmp_path / f"a.{suffix}")
    data = bytearray(path.read_bytes())
    data[len(data) // 3 : len(data) // 3 + size] = np.random.default_rng(0).bytes(size)
    path.write_bytes(data)
    received = await read(path)
    assert received.codes == ["damaged"]
    start_s, correlation = match(talk(20)[-48000:-16000], received.audio)
    assert correlation > 0.9
    if suffix != "mp3":  # MP3 has no timestamps.
        assert start_s + sum(loss.samples for loss in received.losses) / 16000 == pytest.approx(17, abs=0.01)


@pytest.mark.parametrize(("stated", "codes"), [(0, []), (0xFFFFFFFF, []), (32000, ["damaged"])])
async def test_a_wav_whose_recorder_never_finished_the_header_is_read_whole(tmp_path, stated, codes):
    soundfile.write(path := tmp_path / "a.wav", talk(), 16000)
    data = path.read_bytes()
    path.write_bytes(data[:40] + struct.pack("<I", stated) + data[44:])
    received = await read(path)
    assert (received.seconds, received.codes) == (4, codes)


async def test_tags_after_a_wav_are_not_audio(tmp_path):
    path = encode(talk(1), tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + b"LIST\x0c\0\0\0INFOabcdefgh")
    received = await read(path)
    assert (received.seconds, received.codes) == (1, [])


async def test_a_gap_in_the_timestamps_is_a_loss(tmp_path):
    received = await read(encode(talk(), tmp_path / "a.mka", r"-af asetpts=PTS+gte(T\,2)*3/TB -c:a pcm_s16le"))
    assert [(round(loss.samples / 16000, 2), loss.reason) for loss in received.losses] == [(3, "missing")]
    assert received.seconds == 4


async def test_nan_in_a_file_is_told(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.array([0.5, np.nan] * 100), 16000, "FLOAT")
    received = await read(path)
    assert (received.audio.tolist(), received.codes) == ([0.5, 0] * 100, ["bad_samples"])


@pytest.mark.parametrize(
    "name", ["10:30 call.flac", "-a.flac", "Zoë 会議.flac", "concat:a|b", "mic:1.flac", "%d.png", "\udcff.flac"]
)
async def test_any_file_name_will_do(tmp_path, monkeypatch, name):
    encode(talk(1), tmp_path / "plain.flac").rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert (await read(name)).seconds == 1


async def test_a_file_states_its_name_and_length(tmp_path):
    async with Source(encode(talk(), tmp_path / "team call.flac")) as source:
        assert (source.name, source.duration, source.live, source.paced) == ("team_call", 4, False, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"Minutes of the meeting\n" * 500, "not audio"),
        (np.random.default_rng(1).bytes(200_000), "not audio"),
        (b"RIFF\x24\0\0\0WAVEfmt ", "not audio"),
        (
            b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0" + struct.pack("<HHIIHH", 1, 1, 8000, 0, 2, 16) + b"data\0\0\0\0",
            "no audio",
        ),
        (b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0" + struct.pack("<HHIIHH", 1, 0, 0, 0, 2, 16) + b"data\0\0\0\0ab", "0 Hz"),
    ],
    ids=["empty", "text", "noise", "half a header", "only a header", "no rate"],
)
async def test_a_file_without_audio_is_refused_on_opening(tmp_path, content, message):
    (path := tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(SourceError, match=rf"a\.wav.*{message}"):
        await Source(path).__aenter__()


def test_a_missing_file_and_a_folder_are_refused_at_once(tmp_path):
    with pytest.raises(SourceError, match="does not exist"):
        Source(tmp_path / "a.wav")
    with pytest.raises(SourceError, match="is a folder"):
        Source(tmp_path)


async def test_a_video_gives_its_sound_or_an_error(tmp_path):
    picture, sound = ["-f", "lavfi", "-i", "color=s=32x32:d=3"], encode(talk(2), tmp_path / "a.wav")
    subprocess.run(ffmpeg(*picture, "-i", sound, "-c:a", "flac", tmp_path / "a.mkv", "-an", tmp_path / "mute.mp4"))
    received = await read(tmp_path / "a.mkv")
    assert (round(received.seconds, 1), received.codes) == (2, [])
    with pytest.raises(SourceError, match="no sound track"):
        await read(tmp_path / "mute.mp4")


async def test_a_playlist_reaches_no_file_and_no_server(tmp_path, monkeypatch):
    encode(talk(1), tmp_path / "private.ts")
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        for text in (
            "ffconcat version 1.0\nfile private.ts\n",
            *(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{to}\n#EXT-X-ENDLIST\n" for to in ("private.ts", url)),
        ):
            Path("list.m3u8").write_text(text)
            with pytest.raises(SourceError):
                await read("list.m3u8")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_a_headerless_file_needs_its_format_and_a_header_beats_one(tmp_path):
    (raw := tmp_path / "a.raw").write_bytes(s16le(talk()))
    assert np.array_equal((await read(raw, format=AudioFormat())).audio, talk())
    with pytest.raises(SourceError, match="--encoding"):
        await read(raw)
    received = await read(encode(talk(), tmp_path / "a.flac"), format=AudioFormat(rate=48000))
    assert (received.seconds, received.codes) == (4, ["format_ignored"])


def through_stdin(data):
    """The samples that a process reads from a pipe, and whether it loaded PyAV."""
    code = """
import asyncio, sys, streamseg
async def main():
    async with streamseg.Source("-") as source:
        async for item in source:
            sys.stdout.buffer.write(item.tobytes())
asyncio.run(main())
sys.exit(3 if "av" in sys.modules else 0)
"""
    done = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True)
    assert not done.stderr
    return np.frombuffer(done.stdout, np.float32), done.returncode == 3


@pytest.mark.parametrize("kind", ["s16le", "wav"])
def test_plain_audio_on_stdin_needs_no_pyav(kind):
    audio, loaded = through_stdin(encode(talk(), "-", f"-f {kind}"))
    assert np.array_equal(audio, talk())
    assert not loaded


@pytest.fixture
def pipe():
    """The path of a pipe, as a shell's <(...) gives it, and its writing end."""
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as end:
        yield f"/dev/fd/{reading}", end
    os.close(reading)


@pytest.mark.parametrize("kind", ["s16le", "wav", "ogg", "flac", "mp3", "mp3 -id3v2_version 0", "adts", "mpegts"])
async def test_a_pipe_is_recognised_and_passed_on_while_it_is_open(pipe, kind):
    path, end = pipe
    async with BackgroundReader(Source(path)) as received:
        await asyncio.to_thread(end.write, encode(talk(1.8), "-", f"-f {kind}"))
        await received.until(lambda: received.seconds > (0.5 if kind == "flac" else 1.3))
    assert match(received.audio[3000:8000], talk())[1] > 0.9


async def test_an_mp4_that_needs_seeking_is_refused_on_a_pipe_with_the_remedy(pipe, tmp_path):
    path, end = pipe
    data = encode(talk(20), tmp_path / "a.m4a").read_bytes()
    threading.Thread(target=lambda: (end.write(data), end.close())).start()
    with pytest.raises(SourceError, match="Give it as a file"):
        await read(path)


async def test_every_sample_of_a_live_pipe_is_passed_on_at_once(pipe):
    path, end = pipe
    async with BackgroundReader(Source(path)) as received:
        for count in (1, 2, 3):
            end.write(bytes(32))
            await received.until(lambda count=count: len(received.audio) == 16 * count)


async def test_leaving_a_silent_pipe_ends_its_thread(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    before = set(threading.enumerate())
    async with BackgroundReader(Source(tmp_path / "pipe")):
        (thread,) = set(threading.enumerate()) - before
    thread.join(30)
    assert not thread.is_alive()


async def test_realtime_gives_no_sample_early_and_does_not_drift(tmp_path):
    path = encode(talk(2), tmp_path / "a.wav")
    lateness, given = [], 0
    async with Source(path, realtime=True) as source:
        assert source.paced and not source.live
        started = time.monotonic()
        async for item in source:
            given += len(item)
            lateness.append(time.monotonic() - started - given / 16000)
            if len(lateness) == 10:
                await asyncio.sleep(1)  # The reader is slow once, and the source must catch up.
    assert min(lateness) > -0.005
    assert min(lateness[10:]) < 0.5


@pytest.mark.parametrize("suffix", ["raw", "flac"])
async def test_memory_does_not_grow_with_length(tmp_path, suffix):
    async def peak(seconds):
        path, format = tmp_path / f"{seconds}.{suffix}", AudioFormat() if suffix == "raw" else None
        soundfile.write(path, np.zeros(seconds * 16000, np.int16), 16000, "PCM_16")
        tracemalloc.start()
        async with Source(path, format=format) as waiting, Source(path, format=format) as first:
            for source in first, waiting:  # The second has had the time to decode everything ahead of its reader.
                assert sum([len(item) async for item in source]) == seconds * 16000
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    await peak(1)  # The first run imports modules.
    assert await peak(600) < 12 << 20  # The samples of ten minutes take 37 MiB.

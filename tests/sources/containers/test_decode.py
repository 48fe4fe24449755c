"""Audio that would be lost or misread without a word."""

import os
import subprocess
import threading

import numpy as np
import pytest

from streamseg import AudioFormat, Engine, SettingsError, Source
from tests.support.recordings import chunked, encode, ffmpeg, match, read, talk
from tests.support.web import web_server


def slices(tmp_path, suffix, *options):
    parts = np.array_split(talk(3), len(options))
    return b"".join(
        encode(part, tmp_path / f"a.{suffix}", each).read_bytes() for part, each in zip(parts, options, strict=True)
    )


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("wav", ["", "", ""]),
        ("wav", ["-c:a pcm_s24le", "-c:a pcm_s24le", "-c:a pcm_f32le"]),
        ("aiff", ["", ""]),
        ("caf", ["", ""]),
        ("w64", ["", ""]),
        ("wav", ["-rf64 always"] * 2),
        ("m4a", ["-c:a alac -movflags faststart"] * 2),
    ],
)
async def test_appended_files_are_read_whole_from_a_file_a_pipe_and_the_web(tmp_path, monkeypatch, suffix, options):
    monkeypatch.setenv("no_proxy", "*")
    (path := tmp_path / f"joined.{suffix}").write_bytes(slices(tmp_path, suffix, *options))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(path.read_bytes(),), daemon=True).start()
    with web_server(tmp_path) as url:
        for source in (path, pipe, f"{url}/{path.name}"):
            received = await read(source)
            assert np.array_equal(received.audio, talk(3)) and not received.notices, source


@pytest.mark.parametrize("size", [1003, 32_080, 1 << 20])
async def test_appended_wav_that_states_no_length_is_read_by_each_header(size):
    data = encode(talk(1), "-", "-f wav") + encode(talk(2), "-", "-c:a pcm_f32le -f wav")
    received = await read(chunked(data, size), format=AudioFormat("container"))
    assert np.array_equal(received.audio, np.concatenate([talk(1), talk(2)])) and not received.notices


async def test_appended_wav_with_tags_between_comes_whole_through_a_pipe(tmp_path):
    data = slices(tmp_path, "wav", "", "").replace(b"RIFF", b"LIST\4\0\0\0INFORIFF")[12:]
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    assert np.array_equal((await read(pipe)).audio, talk(3))


@pytest.mark.parametrize(("magic", "frames"), [(b"#!AMR\n", [(7, 31), (8, 5)]), (b"#!AMR-WB\n", [(8, 60), (9, 5)])])
async def test_the_pauses_of_amr_are_silence(tmp_path, magic, frames):
    voiced, noise, nothing = (bytes([type << 3 | 4]) + bytes(size) for type, size in [*frames, (15, 0)])
    (path := tmp_path / "a.amr").write_bytes(magic + voiced * 25 + (noise + nothing * 9) * 5 + voiced * 25)
    received = await read(path)
    assert (received.seconds, received.notices, received.losses) == (2, [], [])
    assert not received.audio[9000:23000].any()


@pytest.fixture
def two_tracks(tmp_path):
    one, other = encode(talk(2), tmp_path / "a.wav"), encode(-talk(1), tmp_path / "b.wav")
    options = ["-map", "0", "-map", "1", "-c:a", "flac", "-metadata:s:a:1", "language=deu"]
    subprocess.run(ffmpeg("-i", one, "-itsoffset", 0.5, "-i", other, *options, tmp_path / "a.mkv"), check=True)
    return tmp_path / "a.mkv"


async def test_tracks_are_listed_picked_or_received_side_by_side(two_tracks):
    (notice,) = (await read(two_tracks)).notices
    assert "2 (flac, 1 channel(s), deu)" in notice.message and "--track N" in notice.message
    second = await read(two_tracks, track=2)
    assert np.array_equal(second.audio, -talk(1)) and not second.notices
    both = np.concatenate((await read(two_tracks, split_channels=True)).items)
    assert np.array_equal(both.T, [talk(2), np.pad(-talk(1), 8000)])
    for path, track in ((two_tracks, 3), (two_tracks.with_name("a.wav"), 2), (two_tracks, 0)):
        with pytest.raises(SettingsError, match=f"track is {track}"):
            await read(path, track=track)


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts"])
async def test_sound_that_starts_after_the_picture_tells_its_offset(tmp_path, no_networks, suffix):
    sound, path = encode(talk(2), tmp_path / "a.wav"), tmp_path / f"a.{suffix}"
    inputs = "-f", "lavfi", "-i", "color=s=16x16:r=5:d=4", "-itsoffset", 1.5, "-i", sound
    subprocess.run(ffmpeg(*inputs, "-c:v", "mpeg4", "-c:a", "aac", path), check=True)
    async with Engine() as engine:
        started, *_ = [event async for event in engine.listen(Source(path))]
    assert started.offset + match(talk(1), (await read(path)).audio)[0] == pytest.approx(1.5, abs=0.01)

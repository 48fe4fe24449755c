import asyncio
import functools
import threading

import numpy as np
import pytest

from streamseg import AudioFormat, Source, SourceError, StreamsegError
from streamseg.sources.chunks import MAX_BYTES_WITHOUT_AUDIO
from tests.support.recordings import BackgroundReader, Collected, chunked, encode, match, read, s16le, talk

CONTAINER = AudioFormat("container")
KINDS = {
    "webm": "-f webm -live 1 -c:a libopus -b:a 24k -cluster_time_limit 500",
    "ogg": "-f ogg -c:a libopus -page_duration 100000",
    "vorbis": "-f ogg -ar 44100 -ac 2 -page_duration 100000",
    "mp4": "-f mp4 -c:a aac -ar 48000 -movflags frag_keyframe+empty_moov+default_base_moof -frag_duration 500000",
    "pcm": "-f matroska -live 1 -c:a pcm_f32le",
}


@functools.cache
def recording(kind, seconds=2):
    return encode(talk(seconds), "-", KINDS[kind])


async def test_headerless_chunks_need_no_thread():
    before = threading.active_count()
    async with Source(chunked(s16le(talk()), 333)) as source:
        assert threading.active_count() <= before
        assert np.array_equal(Collected([item async for item in source]).audio, talk())


@pytest.mark.parametrize(("kind", "size"), [("webm", 1), ("webm", 777), ("ogg", 13), ("vorbis", 100), ("pcm", 1001)])
async def test_a_container_cut_at_any_byte_is_decoded_whole(kind, size):
    whole = await read(chunked(recording(kind), 1 << 30), format=CONTAINER)
    cut = await read(chunked(recording(kind), size), format=CONTAINER)
    assert np.array_equal(cut.audio, whole.audio)
    assert cut.seconds == pytest.approx(2, abs=0.03)
    assert match(talk(1), cut.audio) == pytest.approx((0, 1), abs=0.05)
    assert not cut.notices


@pytest.mark.parametrize("kind", ["webm", "ogg"])
async def test_audio_is_given_before_more_bytes_are_asked_for(kind):
    data, received, behind_s = recording(kind), Collected(), []

    async def client():
        for start in range(0, len(data), 200):
            yield data[start : start + 200]
            if start in (1600, 2400, 4000):
                so_far = await read(chunked(data[: start + 200], 1 << 30), format=CONTAINER)
                behind_s.append(so_far.seconds - received.seconds)

    async with Source(client(), format=CONTAINER) as source:
        async for item in source:
            received.items.append(item)
    assert max(behind_s) < 0.06  # The resampler holds this much.


@pytest.mark.parametrize("kind", ["webm", "ogg"])
async def test_a_recording_without_its_start_is_refused(kind):
    with pytest.raises(SourceError, match="header"):
        await read(chunked(recording(kind)[1000:], 500), format=CONTAINER)


async def test_ogg_pages_without_the_first_are_refused():
    data = recording("ogg")
    with pytest.raises(SourceError, match=r"header|no sound"):
        await read(chunked(data[data.index(b"OggS", 1000) :], 500), format=CONTAINER)


@pytest.mark.parametrize(
    "data", [b"ffconcat version 1.0\nfile a.wav\n", b"#EXTM3U\n#EXTINF:1,\na.ts\n", b"RIFF....WAVE"]
)
@pytest.mark.parametrize("disguise", [b"", b"OggS", b"\x1a\x45\xdf\xa3", b"\0\0\0\x08ftyp", b"RIFF"])
async def test_no_other_format_is_opened(data, disguise):
    with pytest.raises(SourceError, match=r"does not start with a WebM|header that is incomplete"):
        await read(chunked(disguise + data, 7), format=CONTAINER)


@pytest.mark.parametrize("options", [KINDS["mp4"], "-f wav -ar 44100", "-f wav -c:a pcm_s24le"])
async def test_safaris_mp4_and_wav_are_containers_too(options):
    received = await read(chunked(encode(talk(2), "-", options), 777), format=CONTAINER)
    assert received.seconds == pytest.approx(2, abs=0.05)
    assert match(talk(1), received.audio) == pytest.approx((0, 1), abs=0.05)
    assert not received.notices


async def test_an_mp4_whose_index_comes_last_is_refused_for_that(tmp_path):
    encode(talk(12), tmp_path / "a.mp4", "-c:a aac -ar 48000 -b:a 128k")
    with pytest.raises(SourceError, match="index comes last"):
        await read(chunked((tmp_path / "a.mp4").read_bytes(), 4000), format=CONTAINER)


async def test_an_unusual_codec_is_refused():
    with pytest.raises(SourceError, match="codec wavpack"):
        await read(chunked(encode(talk(1), "-", "-f matroska -c:a wavpack"), 999), format=CONTAINER)


async def test_no_bytes_are_no_audio():
    assert not (await read(chunked(b"", 1), format=CONTAINER)).items


@pytest.mark.parametrize("kind", ["webm", "ogg"])
async def test_endless_junk_is_refused_within_the_limit(kind):
    sent, data = 0, recording(kind)

    async def client():
        nonlocal sent
        yield data
        while True:
            sent += 65536
            yield bytes(65536)

    with pytest.raises(SourceError):
        await read(client(), format=CONTAINER)
    assert sent <= MAX_BYTES_WITHOUT_AUDIO + 2 * 65536


@pytest.mark.parametrize("kind", KINDS)
async def test_damaged_bytes_give_finite_audio_or_a_clear_error(kind):
    random = np.random.default_rng(0)
    outcomes = set()
    for _ in range(40):
        data = np.frombuffer(recording(kind)[:12000], np.uint8).copy()
        data[(random.random(4) ** 4 * len(data)).astype(int)] = random.integers(256, size=4)
        try:
            outcomes.add(bool(np.isfinite((await read(chunked(data.tobytes(), 4000), format=CONTAINER)).audio).all()))
        except StreamsegError:
            outcomes.add("refused")
    assert "refused" in outcomes and False not in outcomes


async def test_a_reader_that_waits_holds_the_sender_back():
    taken, data = 0, recording("webm")

    async def client():
        nonlocal taken
        async for chunk in chunked(data, 500):
            taken += 1
            yield chunk

    async with Source(client(), format=CONTAINER) as source:
        await anext(aiter(source))
        await read(chunked(data, 500), format=CONTAINER)  # There was time to decode all of it.
        assert taken <= 3


async def test_the_senders_failure_comes_after_its_audio():
    data = recording("webm")

    async def client():
        yield data
        raise ConnectionResetError

    received = Collected()
    with pytest.raises(ConnectionResetError):
        async with Source(client(), format=CONTAINER) as source:
            async for item in source:
                received.items.append(item)
    assert received.seconds > 1.9


async def test_leaving_a_silent_client_ends_the_thread():
    data = recording("webm")

    async def client():
        yield data
        await asyncio.Event().wait()

    before = set(threading.enumerate())
    async with BackgroundReader(Source(client(), format=CONTAINER)) as received:
        await received.until(lambda: received.seconds > 1)
        (thread,) = set(threading.enumerate()) - before
    thread.join(30)
    assert not thread.is_alive()

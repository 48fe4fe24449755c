"""Audio and messages on `/v1/streams/{name}`."""

import asyncio
import json

import numpy as np
import pytest

from streamseg import Engine, encode_event
from tests.support.server import content, of_type, pcm, silence, tones, transcode

SLOW = "hop=0.5"


async def test_a_stream_gives_the_events_of_the_library_however_it_is_cut(models, server):
    audio = pcm(6.5, 9.0)
    async with Engine(embedder="none") as engine:
        stream = engine.open("alone")
        await stream.write(audio)
        stream.end()
        expected = [json.loads(encode_event(event)) async for event in stream]
    assert of_type(expected, "turn_ended")
    for size in (333, len(audio)):
        assert content(await server.stream("room", audio, size=size)) == content(expected)
    assert server.clients[-1].closed_with == (1000, "")


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("encoding=f32le&rate=48000&channels=2", "-f f32le -ar 48000 -ac 2"),
        ("rate=44100", "-f s16le -ar 44100"),
        ("encoding=mulaw&rate=8000", "-f mulaw -ar 8000"),
        ("encoding=alaw&rate=8000", "-f alaw -ar 8000"),
        ("encoding=container", "-f webm -c:a libopus -live 1"),
        ("encoding=container", "-f ogg -c:a libopus"),
    ],
)
async def test_every_encoding_is_heard_when_cut_at_any_byte(server, query, options):
    audio = transcode(tones((1, 0, 1), (2, 1, 2)), *options.split())
    events = await server.stream("room", audio, f"{SLOW}&{query}", size=251)
    assert events[-1]["duration"] == pytest.approx(2, abs=0.03)
    assert events[-1]["talk_time"] == pytest.approx({"S1": 1, "S2": 1}, abs=0.1)
    assert not of_type(events, "warning", "gap")


async def test_a_container_gives_events_before_it_ends(server):
    client = await server.connect(f"/v1/streams/room?encoding=container&{SLOW}")
    await client.play(transcode(pcm(11, 14), "-f", "webm", "-c:a", "libopus", "-live", "1"))
    await client.read("turn_started")


async def test_a_container_cannot_name_a_file_or_an_address(server, tmp_path):
    visits = []
    bait = await asyncio.start_server(lambda reader, writer: visits.append(writer.close()), "127.0.0.1", 0)
    url = f"http://127.0.0.1:{bait.sockets[0].getsockname()[1]}/a.ts"
    (tmp_path / "secret.wav").write_bytes(transcode(pcm(11, 12), "-f", "wav"))
    playlists = [
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
        f"ffconcat version 1.0\nfile '{tmp_path}/secret.wav'\n",
    ]
    async with bait:
        for playlist in playlists:
            events = await server.stream("room", playlist.encode(), "encoding=container")
            assert (events[-1]["duration"], events[-1]["reason"]) == (0, "error")
            code, reason = server.clients[-1].closed_with
            assert code == 1008
            assert "WebM, Ogg, MP4, FLAC or WAV header" in reason
    assert visits == []


async def test_bad_audio_harms_no_other_stream(server):
    audio = pcm(11, 13)
    noise = np.random.default_rng(0).bytes(32_000)
    alone = await server.stream("good", audio, SLOW)
    beside, floats, _ = await asyncio.gather(
        server.stream("good", audio, SLOW),
        server.stream("floats", noise, f"encoding=f32le&{SLOW}"),
        server.stream("webm", b"\x1a\x45\xdf\xa3" + noise, "encoding=container", size=1 << 20),
    )
    assert content(beside) == content(alone)
    assert [event["code"] for event in of_type(floats, "warning")] == ["bad_samples"]


@pytest.mark.parametrize("end", [b"", {"type": "end"}])
@pytest.mark.parametrize("query", ["", "encoding=container"])
async def test_a_stream_without_audio_starts_and_ends(server, end, query):
    client = await server.connect(f"/v1/streams/room?{query}")
    await client.send(end, silence(1))
    assert [(event["type"], event["seq"]) for event in await client.rest()] == [
        ("stream_started", 0),
        ("stream_ended", 1),
    ]
    assert client.closed_with == (1000, "")


async def test_the_query_tunes_one_stream_and_may_hold_the_clients_own_keys(server):
    events = await server.stream("room", tones((1, 0, 2), (2, 2, 4)), "hop=0.54&latency=2&max_speakers=1&trackID=7")
    assert (events[0]["hop"], events[0]["latency"]) == (0.54, 2)
    assert list(events[-1]["talk_time"]) == ["S1"]


@pytest.mark.parametrize("half", [".5", "+.5", "%2B0.50", "5e-1", "00.5%20"])
async def test_numbers_in_the_query_are_taken_as_people_write_them(server, half):
    events = await server.stream("room", silence(1), f"hop={half}&latency=2.&rate=08_000&live=False&channels=")
    assert (events[0]["hop"], events[0]["latency"]) == (pytest.approx(0.5, abs=0.01), 2)
    assert events[-1]["duration"] == 2


async def test_stray_text_does_not_end_a_stream(server):
    client = await server.connect("/v1/streams/room")
    bad = ["hello", "", "[]", "[" * 100_000, {"type": "dance"}, {"type": "name"}, {"type": "words", "words": [1]}]
    await client.send(silence(1), {"muted": True}, *bad, {"muted": False}, silence(1))
    events = await client.finish()
    assert [event["code"] for event in of_type(events, "warning")] == ["bad_message"] * len(bad)
    assert (events[0]["type"], events[-1]["duration"]) == ("stream_started", 2)
    assert [event["seq"] for event in events] == sorted(event["seq"] for event in events)


async def test_audio_in_a_text_frame_closes_the_connection_without_a_traceback(server):
    client = await server.connect("/v1/streams/room")
    await client.socket.send(b"\xff\xfe", text=True)
    await client.rest()
    assert client.closed_with[0] == 1007


async def test_a_producer_names_and_merges_speakers(server):
    watcher = await server.watch()
    client = await server.connect(f"/v1/streams/room?{SLOW}")
    await client.play(tones((1, 0, 2), (2, 2.5, 6)))
    await client.read("turn_started", lambda event: event["speaker"] == "S2")
    await client.send(
        {"type": "name", "speaker": "S1", "name": "Zoë <b>"},
        {"type": "name", "speaker": "S9", "name": "Nobody"},
        {"type": "merge", "speaker": "S2", "into": "S1"},
    )
    events = await client.finish()
    await watcher.read("stream_ended")
    for seen in (events, watcher.events):
        assert [(event["speaker"], event["name"]) for event in of_type(seen, "speaker_named")] == [("S1", "Zoë <b>")]
        assert [(event["speaker"], event["into"]) for event in of_type(seen, "speaker_merged")] == [("S2", "S1")]
        assert "S2" not in seen[-1]["talk_time"]
    assert ["S9" in event["message"] for event in of_type(events, "warning")] == [True]
    assert not of_type(watcher.events, "warning")


async def test_words_come_back_as_captions_with_their_speaker(server):
    def words(start, *texts):
        timed = [{"start": start + i / 4, "end": start + (i + 1) / 4, "word": text} for i, text in enumerate(texts)]
        return {"type": "words", "words": timed}

    client = await server.connect(f"/v1/streams/room?{SLOW}")
    await client.play(pcm(11, 14))
    await client.read("frames", lambda event: event["final"] and event["end"] > 1.5)
    await client.send({"type": "name", "speaker": "S1", "name": "Ada"}, words(0.25, "after", "its", "audio"))
    caption = await client.read("caption")  # It comes without any more audio.
    assert [caption[key] for key in ("start", "end", "speaker", "name", "text")] == [
        0.25,
        1,
        "S1",
        "Ada",
        "after its audio",
    ]
    await client.send(words(2.5, "undecided"))
    *_, last_caption, end = await client.finish()
    assert (last_caption["text"], last_caption["speaker"], end["type"]) == ("undecided", "S1", "stream_ended")


async def test_a_live_stream_at_the_wrong_rate_is_told_its_pace(server):
    client = await server.connect("/v1/streams/room?live=1")
    clock = asyncio.get_running_loop().time

    async def send_48_khz():
        began = clock()
        for packet in range(10_000):
            await client.send(bytes(9600))
            await asyncio.sleep(began + (packet + 1) / 10 - clock())

    sender = asyncio.create_task(send_48_khz())
    warning = await client.read("warning")
    sender.cancel()
    assert warning["code"] == "pace"
    assert "not 16000 Hz" in warning["message"]

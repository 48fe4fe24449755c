"""`serve --asr-model` and `?captions=1`."""

import asyncio
import re

import pytest

from streamseg import SettingsError, StandingSource, Transcription
from streamseg.transcript import transcription
from tests.support import whisper
from tests.support.scripted_recogniser import words_between
from tests.support.server import daemon, flac, of_type, pcm, serving, silence, tones, transcode, until

TALK = tones((1, 0.5, 2.5), (2, 3.5, 15))
WORDS = words_between(0.5, 2.5) + words_between(3.5, 15)


def said(events, speaker=None):
    captions = [caption for caption in of_type(events, "caption") if speaker in (None, caption["speaker"])]
    return " ".join(caption["text"] for caption in captions).split()


async def test_every_word_is_captioned_once_before_the_end(transcribing):
    watcher = await transcribing.watch()
    events = await transcribing.stream("a", TALK, "captions=1")
    assert (said(events, "S1"), said(events)) == (words_between(0.5, 2.5), WORDS)
    assert events[-1]["type"] == "stream_ended"
    await watcher.read("stream_ended")
    assert said(watcher.events) == WORDS
    assert [word["word"] for word in (await transcribing.get("/v1/streams/a/meeting")).json()["words"]] == WORDS


async def test_a_container_is_captioned(transcribing):
    audio = transcode(TALK, "-c:a", "libopus", "-f", "webm")
    assert said(await transcribing.stream("a", audio, "captions=1&encoding=container")) == WORDS


async def test_only_those_who_ask_are_transcribed(transcribing, recogniser):
    assert said(await transcribing.stream("a", TALK)) == recogniser.calls == []
    assert (await transcribing.get("/healthz")).json()["transcribes"] is True


async def test_the_setting_of_the_captions_command_does_not_turn_it_on():
    async with serving(asr_model="tiny") as server:
        assert (await server.get("/healthz")).json()["transcribes"] is False
        code, reason = await server.refusal("/v1/streams/a?captions=1")
        assert (code, "--asr-model" in reason) == (1008, True)


async def test_a_place_is_limited_and_given_back(recogniser):
    async with serving(server_asr_model="scripted", max_transcriptions=1) as server:
        first = await server.connect("/v1/streams/a?captions=1")
        await first.read("stream_started")
        code, reason = await server.refusal("/v1/streams/b?captions=1")
        assert (code, "max_transcriptions is 1" in reason) == (1013, True)
        assert (await server.stream("b", silence(1)))[-1]["type"] == "stream_ended"
        first.drop()
        await until(lambda: server.service.streams.away)
        assert said(await server.stream("a", TALK, "captions=1")) == WORDS
        assert await server.metric("streamseg_transcriptions") == 0


async def test_a_stalled_recogniser_delays_no_hop_and_loses_nothing(transcribing, recogniser):
    client = await transcribing.connect("/v1/streams/a?captions=1")
    with recogniser.busy:
        await client.play(tones((1, 0, 70)))
        await client.read("frames", lambda frames: frames["end"] > 69)
        assert said(client.events) == []
    assert said(await client.finish()) == words_between(0, 70)


async def test_a_producer_far_ahead_of_the_recogniser_waits(transcribing, recogniser, monkeypatch):
    monkeypatch.setattr(transcription, "MAX_WAITING_S", 10)
    room, waiting = Transcription.room, asyncio.Event()

    async def watched_room(self):
        if not self.has_room:
            waiting.set()
        await room(self)

    monkeypatch.setattr(Transcription, "room", watched_room)
    client = await transcribing.connect("/v1/streams/a?captions=1")
    with recogniser.busy:
        sending = asyncio.create_task(client.play(tones((1, 0, 40))))
        await until(waiting.is_set)
        assert transcribing.service.streams["a"].stream.received < 20
    await sending
    assert said(await client.finish()) == words_between(0, 40)


async def test_a_live_stream_skips_words_and_is_told(transcribing, recogniser):
    client = await transcribing.connect("/v1/streams/a?captions=1&live=1")
    with recogniser.busy:
        for second in range(0, 35, 5):
            await client.play(tones((1, 0, 5)))
            await client.read("frames", lambda frames, end_s=second + 4: frames["end"] > end_s)
    events = await client.finish()
    (warning,) = [warning for warning in of_type(events, "warning") if warning["code"] == "captions_skipped"]
    resumed_s = float(re.search(r"from 0\.0 s to ([\d.]+) s", warning["message"])[1])
    assert 14 <= resumed_s < 16  # It is 14 s behind the first batch of frames that is over 28 s ahead.
    assert (said(events), of_type(events, "gap")) in [(words_between(resumed_s + off, 35), []) for off in (-0.1, 0.1)]


async def test_a_failure_of_the_recogniser_is_told_and_the_stream_goes_on(transcribing, recogniser):
    def fail_once(utterance):
        del recogniser.recognise
        raise RuntimeError("out of memory")

    recogniser.recognise = fail_once
    client = await transcribing.connect("/v1/streams/a?captions=1")
    await client.play(tones((1, 0, 1)) + silence(2))
    assert "out of memory" in (await client.read("warning"))["message"]
    await client.play(tones((1, 0, 1)))
    assert said(await client.finish()) == words_between(3, 4)


async def test_the_last_words_survive_a_drop_and_a_shutdown(transcribing):
    first = await transcribing.connect("/v1/streams/a?captions=1")
    key = (await first.read("stream_started"))["resume"]
    await first.play(tones((1, 0, 2)))
    await first.read("frames", lambda frames: frames["end"] > 1.7)
    first.drop()
    second = await transcribing.connect(f"/v1/streams/a?captions=1&resume={key}")
    await second.read("caption")
    assert said(second.events) == words_between(0, 2)
    other = await transcribing.connect("/v1/streams/b?captions=1")
    await other.play(tones((1, 0, 2)))
    await other.read("frames", lambda frames: frames["end"] > 1.7)
    await transcribing.service.drain()
    assert said(await other.rest()) == words_between(0, 2)


async def test_drafts_are_for_a_stream_that_asks_and_its_hints_reach_the_recogniser(transcribing, recogniser):
    client = await transcribing.connect("/v1/streams/a?captions=1&drafts=1&language=es,en&vocabulary=Ada%2C+Numba")
    await client.play(tones((1, 0, 2)))
    draft = await client.read("caption_draft")
    assert (draft["text"][:3], draft["speaker"], draft["language"]) == ("w0.", "S1", "es")
    events = await client.finish()
    assert (of_type(events, "caption")[0]["language"], of_type(events, "caption_draft")[-1]["text"]) == ("es", "")
    assert {request.hints for request in recogniser.requests} == {(("es", "en"), "Ada, Numba")}
    assert of_type(await transcribing.stream("b", TALK, "captions=1"), "caption_draft") == []


async def test_late_captions_show_in_a_warning_the_health_and_the_metrics(transcribing, recogniser):
    async def late():
        return (await transcribing.get("/healthz")).json()["captions_late"], await transcribing.metric(
            "streamseg_captions_late"
        )

    client = await transcribing.connect("/v1/streams/a?captions=1&live=1")
    assert await late() == (0, 0)
    with recogniser.busy:
        for second in range(0, 12, 4):
            await client.play(tones((1, 0, 4)))
            await client.read("frames", lambda frames, end_s=second + 3: frames["end"] > end_s)
        await until(lambda: transcribing.service.recognition.late)
        assert await late() == (1, 1)
    await until(lambda: not transcribing.service.recognition.late)
    assert await late() == (0, 0)
    events = await client.finish()
    assert [each["code"] for each in of_type(events, "warning") if each["code"] != "pace"] == ["captions_late"]
    assert said(events) == words_between(0, 12)
    assert await transcribing.metric("streamseg_caption_delay_seconds_sum") > 1


async def test_each_split_channel_takes_a_place(transcribing):
    path = "/v1/streams/a?captions=1&split_channels=1&channels=5"
    assert "max_transcriptions is 4" in (await transcribing.refusal(path))[1]


async def test_a_configured_source_is_captioned(recogniser, tmp_path):
    (path := tmp_path / "talk.flac").write_bytes(flac((1, 0, 1)))
    source = StandingSource(name="hall", source=str(path), captions=True, language="es", vocabulary="Ada")
    async with serving(server_asr_model="scripted", sources=[source]) as server:
        await until(lambda: not server.service.streams)
        assert [word["word"] for word in (await server.get("/v1/streams/hall/meeting")).json()["words"]] == [
            "W0.",
            "W1.",
        ]
    assert recogniser.requests[0].hints == (("es",), "Ada")
    with pytest.raises(SettingsError, match=r"source hall cannot be served.*--asr-model"):
        await serving(sources=[source]).__aenter__()


async def test_bad_requests(transcribing):
    assert "no language 'xx'" in (await transcribing.refusal("/v1/streams/a?captions=1&language=xx"))[1]
    client = await transcribing.connect("/v1/streams/a?captions=1")
    await client.send({"type": "words", "words": []})
    assert "without captions=1" in (await client.read("warning"))["message"]


@pytest.mark.slow
async def test_the_command_captions_real_speech(models, tmp_path):
    async with daemon(tmp_path, "--asr-model", str(whisper.fetch()), "--language", "en") as server:
        events = await server.stream("a", pcm(18.7, 24.7), "captions=1")
    assert "come and play it" in " ".join(said(events, "S1"))
    assert "you bring a van" in " ".join(said(events, "S2"))

"""Deepgram's WebSocket, with the scripted recogniser. `test_clients.py` has the real one, and the real clients."""

import asyncio
import contextlib
import hashlib
import io
import json
from urllib.parse import urlencode

import av
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from streamseg.apps.server.protocols import outbox
from tests.support.deepgram import as_file, post, stereo
from tests.support.scripted_recogniser import words_between
from tests.support.server import flac, of_type, serving, silence, tones, transcode, until

LIVE = "/v1/listen?model=nova-3&encoding=linear16&sample_rate=16000&punctuate=true&diarize=true"
TURNS = (1, 0.5, 2.5), (2, 2.5, 4), (1, 6, 15)
WORDS = words_between(0.5, 4) + words_between(6, 15)
SPEAKERS = [0] * 4 + [1] * 3 + [0] * 18
CLOSE, FINALIZE = {"type": "CloseStream"}, {"type": "Finalize"}


def words_of(result):
    return result["channel"]["alternatives"][0]["words"]


def finals(messages, channel=0):
    return [each for each in of_type(messages, "Results") if each["is_final"] and each["channel_index"][0] == channel]


def said(messages, key="punctuated_word", channel=0):
    return [word[key] for result in finals(messages, channel) for word in words_of(result)]


async def listen(server, path, audio, size=3200, **options):
    client = await server.connect(path, **options)
    await client.play(audio, size)
    await client.send(CLOSE)
    await client.rest()
    assert client.closed_with == (1000, "")
    return client.events


async def speak(server, client, audio):
    """A quarter of a second at a time, each once the server has processed the last."""
    (session,) = server.service.streams.values()
    for start in range(0, len(audio), 8000):
        until_s = session.stream.received + len(audio[start : start + 8000]) / 32000
        await client.send(audio[start : start + 8000])
        await until(lambda until_s=until_s: session.stream.received > until_s - 1e-6 and not session.stream.lag)


async def denial(server, path, **options):
    with pytest.raises(InvalidStatus) as denied:
        await server.connect(path, **options)
    response = denied.value.response
    body = json.loads(response.body)
    assert (response.headers["dg-error"], response.headers["dg-request-id"]) == (body["err_msg"], body["request_id"])
    return response.status_code, body["err_msg"]


async def test_every_word_is_final_once_with_its_speaker(transcribing):
    audio = tones(*TURNS)
    messages = await listen(transcribing, LIVE, audio)
    assert (said(messages), said(messages, "speaker")) == (WORDS, SPEAKERS)
    assert finals(messages) == messages[:-1]
    end_s = 0
    for result in finals(messages):
        assert result["start"] == pytest.approx(end_s)
        end_s += result["duration"]
        assert len({word["speaker"] for word in words_of(result)}) <= 1
        assert all(result["start"] <= word["start"] <= word["end"] <= end_s + 1e-6 for word in words_of(result))
    assert messages[-2]["speech_final"]
    expected = {"type": "Metadata", "duration": 15, "channels": 1, "sha256": hashlib.sha256(audio).hexdigest()}
    assert expected.items() <= messages[-1].items()
    assert messages[-1]["request_id"] == messages[0]["metadata"]["request_id"]


async def test_speakers_and_punctuation_are_only_for_those_who_ask(transcribing):
    path = "/v1/listen?encoding=linear16&sample_rate=16000"
    plain = (await listen(transcribing, path, tones((1, 0, 1))))[0]["channel"]["alternatives"][0]
    assert (plain["transcript"], set(plain["words"][0])) == ("w0 w1", {"word", "start", "end", "confidence"})
    newer = await listen(transcribing, path + "&diarize_model=latest&smart_format=true&redact=false", tones((1, 0, 1)))
    assert (said(newer), said(newer, "speaker")) == (["W0.", "W1."], [0, 0])


async def test_interim_results_come_first_and_start_at_the_last_final(transcribing):
    client = await transcribing.connect(LIVE + "&interim_results=true&vad_events=true")
    await speak(transcribing, client, tones((1, 1, 8)))
    messages = await client.finish()
    assert (messages[0]["type"], messages[0]["timestamp"]) == ("SpeechStarted", pytest.approx(1, abs=0.1))
    assert (messages[1]["is_final"], words_of(messages[1])[0]["punctuated_word"]) == (False, "w2.")
    end_s = 0
    for result in of_type(messages, "Results"):
        assert result["start"] == pytest.approx(end_s)
        end_s += result["duration"] * result["is_final"]
    assert said(messages) == words_between(1, 8)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "W0. W1. | W4. W5. | W14. W15. |"),
        ("endpointing=2000", "W0. W1. W4. W5. | W14. W15. |"),
        ("endpointing=false&utterance_end_ms=2000", "W0. W1. W4. W5. 3.0 W14. W15."),
    ],
)
@pytest.mark.parametrize("paced", [True, False])
async def test_the_ends_of_speech(transcribing, query, expected, paced):
    client, audio = await transcribing.connect(f"{LIVE}&{query}"), tones((1, 0, 1), (1, 2, 3), (1, 7, 8))
    await (speak(transcribing, client, audio) if paced else client.play(audio))
    marks = []
    for message in (await client.finish())[:-1]:
        is_end = message["type"] == "UtteranceEnd"
        marks += [str(message["last_word_end"])] if is_end else said([message]) + ["|"] * message["speech_final"]
    assert " ".join(marks) == expected


async def test_a_pause_that_passed_while_the_recogniser_was_busy_ends_the_utterance(transcribing, recogniser):
    client = await transcribing.connect(LIVE + "&utterance_end_ms=1000&vad_events=true")
    with recogniser.busy:
        await speak(transcribing, client, tones((1, 0, 1)) + silence(3))
    assert (await client.read("UtteranceEnd"))["last_word_end"] == 1
    assert [message["type"] for message in client.events] == ["SpeechStarted", "Results", "UtteranceEnd"]


async def test_finalize_is_always_answered_and_costs_neither_a_gap_nor_the_speakers(transcribing):
    watcher, client = await transcribing.watch(), await transcribing.connect(LIVE)
    audio, sent = tones(*TURNS), 0
    for until_s in (0, 2, 2, 4, 5.5, 8):
        await client.play(audio[sent : (sent := round(until_s * 32000))])
        await client.send(FINALIZE)
        await client.read("Results", lambda result: result["from_finalize"])
        assert said(client.events) == [word for word in WORDS if word in words_between(0, until_s)]
    await client.play(audio[sent:])
    messages = await client.finish()
    assert (said(messages), said(messages, "speaker")) == (WORDS, SPEAKERS)
    await watcher.read("stream_ended")
    undisturbed = await transcribing.stream("same", audio)
    told = [
        [(e["type"], e.get("speaker"), e["start"], e["end"]) for e in of_type(events, "turn_ended", "gap")]
        for events in (watcher.events, undisturbed)
    ]
    assert told[0] == told[1] != []


@pytest.mark.parametrize("container", [False, True])
async def test_each_channel_has_its_own_results(transcribing, container):
    path, audio = LIVE + "&channels=2", stereo().tobytes()
    if container:
        path, audio = "/v1/listen?punctuate=true", as_file(stereo(), "WAV")
    messages = await listen(transcribing, path + "&multichannel=true", audio, size=3203)
    assert [said(messages, channel=channel) for channel in (0, 1)] == [words_between(0.5, 2.5), words_between(2, 5)]
    assert ({tuple(each["channel_index"]) for each in messages[:-1]}, messages[-1]["channels"]) == ({(0, 2), (1, 2)}, 2)
    assert said(await listen(transcribing, path, audio)) == words_between(0.5, 5)


@pytest.mark.parametrize("multichannel", ["true", "false"])
async def test_words_after_a_loss_in_a_container_keep_their_times(transcribing, multichannel):
    lose = "-af", "aselect='not(between(t,2,5))'", "-ac", "2", "-c:a", "libopus", "-f", "webm", "-live", "1"
    webm = transcode(tones((1, 0.5, 1.5), (2, 6, 7)) + silence(0.5), *lose)
    messages = await listen(transcribing, f"/v1/listen?punctuate=true&multichannel={multichannel}", webm)
    for channel in range(2 if multichannel == "true" else 1):
        assert said(messages, channel=channel) == words_between(0.5, 1.5) + words_between(6, 7)


async def test_finalize_takes_a_channel(transcribing):
    client = await transcribing.connect(LIVE + "&channels=2&multichannel=true")
    await client.send(FINALIZE | {"channel": 1}, FINALIZE | {"channel": 2})
    messages = await client.finish()
    assert [each["channel_index"] for each in of_type(messages, "Results") if each["from_finalize"]] == [[1, 2]]
    assert "from 0 to 1" in of_type(messages, "Error")[0]["description"]


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("", "-c:a libopus -f webm"),
        ("encoding=opus", "-c:a libopus -f webm"),
        ("encoding=flac&sample_rate=16000", "-f flac"),
        ("encoding=mulaw&sample_rate=8000", "-ar 8000 -f mulaw"),
    ],
)
async def test_other_encodings(transcribing, query, options):
    audio = transcode(tones(*TURNS), *options.split())
    assert said(await listen(transcribing, f"/v1/listen?punctuate=true&{query}", audio)) == WORDS


@pytest.mark.parametrize(("frame_ms", "query"), [(20, ""), (60, "&channels=2"), (120, "&multichannel=true")])
async def test_bare_opus_packets(transcribing, frame_ms, query):
    audio = tones((1, 0.5, 2), (2, 3, 4)) + silence(0.5)
    ogg = transcode(audio, "-ac", "2", "-c:a", "libopus", "-frame_duration", str(frame_ms), "-f", "ogg")
    with av.open(io.BytesIO(ogg)) as container:
        packets = [bytes(packet) for packet in container.demux() if packet.size]
    client = await transcribing.connect(f"/v1/listen?punctuate=true&encoding=opus&sample_rate=16000{query}")
    await client.send(*packets, CLOSE)
    messages = await client.rest()
    assert said(messages, channel="multi" in query) == words_between(0.5, 2) + words_between(3, 4)
    assert messages[-1]["duration"] == pytest.approx(len(packets) * frame_ms / 1000, abs=0.001)


async def test_flux_is_refused_at_the_handshake(transcribing):
    status, reason = await denial(transcribing, "/v2/listen?model=flux-general-en")
    assert (status, "/v1/listen" in reason) == (404, True)


async def test_a_known_voice_is_named(recogniser, known_tones):
    async with serving(server_asr_model="scripted", voices=known_tones) as server:
        await server.request("PUT", "/v1/voices/Ada", flac((2, 0, 6)))
        words = [word for result in finals(await listen(server, LIVE, tones(*TURNS))) for word in words_of(result)]
    assert [word.get("speaker_name") for word in words] == ["Ada" if speaker else None for speaker in SPEAKERS]


async def test_other_text_is_answered_and_the_stream_goes_on(transcribing):
    client = await transcribing.connect(LIVE)
    configure = {"type": "Configure"}
    await client.send(
        {"type": "KeepAlive"}, "hello", {"type": "end"}, configure, configure | {"keyterms": ["piano" * 2000]}
    )
    await client.play(tones((1, 0, 1)))
    messages = await client.finish()
    assert [each["type"] for each in messages[:5]] == [
        "Error",
        "Error",
        "ConfigureSuccess",
        "ConfigureFailure",
        "Results",
    ]
    assert (messages[0]["variant"], messages[0]["message"], said(messages)) == ("SchemaError", "hello", ["W0.", "W1."])


async def test_keyterms_and_keywords_reach_the_recogniser_and_configure_replaces_them(transcribing, recogniser):
    terms = [f"用語{number}" for number in range(400)]
    query = urlencode({"keyterm": terms, "keywords": ["Zoë:2.5", "wrong:-3", "10:30 train"]}, doseq=True)
    client = await transcribing.connect(f"{LIVE}&{query}&language=nb")
    await client.send(tones((1, 0, 1)), FINALIZE)
    await client.read("Results", lambda result: result["from_finalize"])
    await client.send({"type": "Configure", "keyterms": ["piano"]}, tones((1, 0, 1)))
    assert of_type(await client.finish(), "ConfigureSuccess")[0]["keyterms"] == ["piano"]
    await post(transcribing, "keyterm=van&language=fil", flac((1, 0, 1)))
    expected = [(("no",), ", ".join([*terms, "Zoë", "10:30 train"])), (("no",), "piano"), (("tl",), "van")]
    assert list(dict.fromkeys(request.hints for request in recogniser.requests)) == expected


async def test_language_multi_overrides_the_servers_and_gives_each_words_language(recogniser):
    async with serving(server_asr_model="scripted", language="es") as server:
        live = finals(await listen(server, LIVE + "&language=multi", tones((1, 0, 1))))[0]["channel"]
        _, reply = await post(server, "language=multi&diarize=true", flac((1, 0, 1)))
    assert {request.hints.languages for request in recogniser.requests} == {()}
    for (best,) in live["alternatives"], reply["results"]["channels"][0]["alternatives"]:
        word = best["words"][1]
        assert (best["languages"], word["language"], word["speaker_confidence"]) == (["en"], "en", 1)


async def test_keep_alive_holds_off_the_idle_timeout(recogniser):
    async with serving(server_asr_model="scripted", idle_timeout=1.5) as server:
        alive = await server.connect(LIVE)
        idle = await server.connect(LIVE)
        await idle.play(tones((1, 0, 1)))
        while idle.socket.close_code is None:
            await alive.send({"type": "KeepAlive"})
            await asyncio.sleep(0.05)
        assert (said(await idle.rest()), idle.events[-1]["code"]) == (["W0.", "W1."], "NET-0001")
        assert (idle.closed_with[0], idle.closed_with[1].startswith("NET-0001")) == (1011, True)
        assert ((await alive.finish())[-1]["type"], alive.closed_with[0]) == ("Metadata", 1000)


@pytest.mark.parametrize(
    ("path", "audio", "remedy"),
    [
        ("/v1/listen", tones((1, 0, 1)), "give encoding and sample_rate"),
        (LIVE, b"OggS" + bytes(100), "without an encoding"),
        ("/v1/listen?multichannel=true", as_file(np.zeros((16000, 3)), "WAV"), "channels=3"),
        ("/v1/listen?encoding=opus", b"\xff" * 3200, "one whole packet"),
    ],
    ids=["headerless", "container", "channels", "opus"],
)
async def test_audio_that_is_not_as_described(transcribing, path, audio, remedy):
    client = await transcribing.connect(path)
    await client.send(audio)
    error = (await client.finish())[-1]
    assert (error["type"], error["code"], client.closed_with[0]) == ("Error", "DATA-0000", 1008)
    assert remedy in error["description"]


async def test_a_bad_query_is_refused_at_the_handshake(transcribing):
    for query, remedy in {
        "encoding=speex": "linear16",
        "encoding=linear16": "needs sample_rate",
        "encoding=linear16&sample_rate=5": "sample_rate is 5",
        "endpointing=soon": "whole number",
        "utterance_end_ms=-1": "from 0",
        "language=xx": "no language",
        "redact=pci": "cannot redact",
        "callback=ws://127.0.0.1": "calls no URL",
        "multichannel=true&channels=5": "max_transcriptions is 4",
    }.items():
        status, reason = await denial(transcribing, f"/v1/listen?{query}")
        assert (status, remedy in reason) == (400, True), reason


async def test_without_a_model_the_flag_is_named(server):
    status, body = await post(server, "", flac((1, 0, 1)))
    assert (status, "--asr-model" in body["err_msg"]) == (400, True)
    assert await denial(server, LIVE) == (400, body["err_msg"])


async def test_the_token_and_the_origin(recogniser):
    async with serving(server_asr_model="scripted", token="secret") as server:
        right, wrong = {"Authorization": "Token secret"}, {"Authorization": "Token other"}
        for options in ({}, {"additional_headers": wrong}, {"subprotocols": ["token", "other"]}):
            assert (await denial(server, LIVE, **options))[0] == 401
        assert (await denial(server, LIVE, additional_headers=right, origin="https://app.test"))[0] == 403
        assert (await listen(server, LIVE, b"", additional_headers=right))[-1]["type"] == "Metadata"
        assert (await server.connect(LIVE, subprotocols=["token", "secret"])).socket.subprotocol == "token"
        status, body = await post(server, "", flac((1, 0, 1)), **wrong)
        assert (status, body["err_code"]) == (401, "INVALID_AUTH")
        assert (await post(server, "", flac((1, 0, 1)), **right, Origin="https://app.test"))[0] == 403
        assert (await post(server, "", flac((1, 0, 1)), **right))[0] == 200


@pytest.mark.parametrize("limit", ["max_streams", "max_transcriptions"])
async def test_places_are_limited_and_given_back(recogniser, limit):
    async with serving(server_asr_model="scripted", **{limit: 2}) as server:
        first, both = await server.connect(LIVE), LIVE + "&channels=2&multichannel=true"
        status, reason = await denial(server, both)
        assert (status, f"{limit} is 2" in reason) == (503, True)
        first.drop()
        await until(lambda: not server.service.streams)
        assert (await listen(server, both, b""))[-1]["channels"] == 2


async def test_unread_replies_are_limited(transcribing, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_UNSENT", 3)
    client = await transcribing.connect(LIVE, max_queue=1)
    with contextlib.suppress(ConnectionClosed):
        while transcribing.service.streams:
            await client.send(*["?" * 200] * 100)
            await asyncio.sleep(0)
    assert "Read while you send" in (await client.rest())[-1]["description"]


async def test_a_shutdown_sends_the_last_words_and_asks_for_a_retry(transcribing):
    client = await transcribing.connect(LIVE)
    await speak(transcribing, client, tones((1, 0, 2)))
    await transcribing.service.drain()
    assert (said(await client.rest()), client.closed_with[0]) == (words_between(0, 2), 1013)

"""OpenAI's transcriptions, with the scripted recogniser. `test_clients.py` has the real one, and the real client."""

import base64
import contextlib
import json

import httpx
import pytest
import srt
import webvtt

from streamseg.apps.server.protocols.openai.segments import Segments
from streamseg.apps.server.routes import bodies
from streamseg.transcript.words import RecognisedWord
from tests.support.scripted_recogniser import words_between
from tests.support.server import WAIT_S, flac, serving, until

PATH = "/v1/audio/transcriptions"
FILE = flac((2, 0.5, 1.5), (1, 3, 4), (2, 6, 7))
WORDS = words_between(0.5, 1.5) + words_between(3, 4) + words_between(6, 7)
TEXT = " ".join(WORDS)
REFERENCE = "data:audio/flac;base64," + base64.b64encode(flac((1, 0, 2))).decode()


@contextlib.asynccontextmanager
async def posting(server, file=FILE, headers=None, **fields):
    data = {key + "[]" * isinstance(value, list): value for key, value in {"model": "whisper-1", **fields}.items()}
    async with (
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{server.port}", trust_env=False, timeout=WAIT_S) as http,
        http.stream("POST", PATH, data=data, files={"file": ("talk.flac", file)}, headers=headers) as response,
    ):
        yield response


async def post(server, *arguments, **fields):
    async with posting(server, *arguments, **fields) as response:
        await response.aread()
    return response


def refusal(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status_code, error["message"]


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    data = [block.removeprefix("data: ") for block in response.text.split("\n\n")[:-1]]
    return [each if each == "[DONE]" else json.loads(each) for each in data]


async def test_each_format(transcribing):
    assert (await post(transcribing)).json() == {"text": TEXT, "usage": {"type": "duration", "seconds": 7}}
    assert (await post(transcribing, response_format="text")).text == TEXT + "\n"
    diarized = (await post(transcribing, response_format="diarized_json", chunking_strategy="auto")).json()
    assert (diarized["task"], diarized["duration"], diarized["text"]) == ("transcribe", 7, TEXT)
    assert [(each["speaker"], each["text"]) for each in diarized["segments"]] == list(zip("AABBAA", WORDS, strict=True))
    verbose = (await post(transcribing, response_format="verbose_json", timestamp_granularities=["word"])).json()
    assert (verbose["language"], verbose["words"][2]) == ("en", {"word": "W6.", "start": 3, "end": 3.5, "speaker": "B"})
    cues = list(srt.parse((await post(transcribing, response_format="srt")).text))
    assert (3, "B: W6.") in [(cue.start.total_seconds(), cue.content[:6]) for cue in cues]
    captions = webvtt.from_string((await post(transcribing, response_format="vtt")).text)
    assert " ".join(caption.text for caption in captions) == TEXT


async def test_the_languages_keywords_and_the_end_of_a_prompt_reach_the_recogniser(transcribing, recogniser):
    await post(transcribing, languages=["es", "fil"], keywords=["Zoë"], prompt="x" * 9000 + " the piano")
    (hints,) = {request.hints for request in recogniser.requests}
    assert hints == (("es", "tl"), f"Zoë, {'x' * 790} the piano")


async def test_the_models_are_listed_without_the_folder_of_ours(recogniser, server):
    assert (await server.get("/v1/models")).json() == {"object": "list", "data": []}
    async with serving(server_asr_model="/private/scripted") as transcribing:
        models = (await transcribing.get("/v1/models")).json()["data"]
    assert [model["id"] for model in models] == ["scripted", "whisper-1", "gpt-4o-transcribe-diarize"]


def test_a_segment_ends_at_a_sentence_a_pause_or_another_speaker():
    segments = Segments(taken=["A"])
    for start_s, text, speaker in [(0, "a", 1), (1, "b.", 1), (2, "c", 1), (4, "d", 1), (5, "e", 2), (6, "f", 2)]:
        segments.add(RecognisedWord(f" {text}", start_s, start_s + 1, f"S{speaker}"))
    assert [(each.speaker, each.text) for each in segments.all] == [("B", "a b."), ("B", "c"), ("B", "d"), ("C", "e f")]


async def test_a_stream_says_what_the_whole_reply_says(transcribing):
    whole = (await post(transcribing, response_format="diarized_json")).json()
    *parts, done, end = events(await post(transcribing, response_format="diarized_json", stream="true"))
    assert (done, end) == ({"type": "transcript.text.done", "text": TEXT}, "[DONE]")
    assert parts[1::2] == whole["segments"]
    assert [delta["segment_id"] for delta in parts[::2]] == [segment["id"] for segment in whole["segments"]]
    assert "".join(delta["delta"] for delta in events(await post(transcribing, stream="true"))[:-2]) == TEXT


async def test_silence_has_no_words(transcribing):
    quiet = flac((1, 2, 2))
    assert (await post(transcribing, quiet, response_format="diarized_json")).json()["segments"] == []
    assert events(await post(transcribing, quiet, stream="true"))[0] == {"type": "transcript.text.done", "text": ""}


async def test_words_are_streamed_early_and_a_client_that_leaves_frees_its_place(transcribing, recogniser):
    def wait(utterance):
        with recogniser.busy:
            return []

    def recognise_once(utterance):
        recogniser.recognise = wait
        return [RecognisedWord(" First", 0.5, 1, confidence=1.0)]

    recogniser.recognise = recognise_once
    with recogniser.busy:
        async with posting(transcribing, stream="true") as response:
            assert "First" in await anext(response.aiter_lines())
            assert len(transcribing.service.uploads) == 1
        await until(lambda: not transcribing.service.uploads)


async def test_a_failure_of_the_recogniser_is_an_error_also_in_a_stream(transcribing, recogniser):
    def fail(utterance):
        raise RuntimeError("out of memory")

    def recognise_once(utterance):
        recogniser.recognise = fail
        return [RecognisedWord(" First", 0.5, 1, confidence=1.0)]

    recogniser.recognise = recognise_once
    first, last = events(await post(transcribing, stream="true"))
    assert (first["delta"], last["error"]["type"]) == ("First", "server_error")
    status, message = refusal(await post(transcribing, stream="true"))
    assert (status, "out of memory" in message) == (500, True)


async def test_bad_requests(transcribing):
    url = f"http://127.0.0.1:{transcribing.port}/healthz"
    for fields, remedy in [
        ({"response_format": "yaml"}, "diarized_json"),
        ({"stream": "maybe"}, "true or false"),
        ({"language": "xx"}, "no language"),
        ({"file": b"not a recording", "stream": "true"}, "The upload"),
        ({"file": b""}, "The upload"),
        ({"known_speaker_names": ["Ada"]}, "for each name"),
        ({"known_speaker_names": ["Ada"], "known_speaker_references": [url]}, "fetches nothing"),
        ({"known_speaker_names": ["Ada"], "known_speaker_references": ["data:;base64,abcde"]}, "damaged base64"),
        ({"known_speaker_names": ["Ada"], "known_speaker_references": ["data:;base64,abcd"]}, "sample of 'Ada'"),
        ({"known_speaker_names": ["Ada"], "known_speaker_references": [REFERENCE]}, "--embedder"),
        ({"known_speaker_names": ["Ada"] * 2, "known_speaker_references": [REFERENCE] * 2}, "twice"),
        ({"known_speaker_names": list("abcde"), "known_speaker_references": [REFERENCE] * 5}, "at most 4"),
        ({"prompt": "x" * (bodies.MAX_FIELD_BYTES + 1)}, "4 MiB"),
    ]:
        status, message = refusal(await post(transcribing, **fields))
        assert (status, remedy in message, "/dev/" in message) == (400, True, False), message
    no_file = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\ntalk.flac\r\n--b--\r\n'
    for body, kind in [
        (FILE, "audio/flac"),
        (FILE, "multipart/form-data"),
        (no_file, "multipart/form-data; boundary=b"),
    ]:
        status, message = refusal(await transcribing.request("POST", PATH, body, **{"Content-Type": kind}))
        assert (status, "form" in message) == (400, True)
    assert len(transcribing.service.uploads) == 0


async def test_without_a_model_the_flag_is_named(server):
    status, message = refusal(await post(server))
    assert (status, "--asr-model" in message) == (400, True)


async def test_the_token_and_the_origin(recogniser):
    async with serving(server_asr_model="scripted", token="secret") as server:
        right = {"Authorization": "Bearer secret"}
        assert refusal(await post(server, headers={"Authorization": "Bearer other"}))[0] == 401
        assert refusal(await post(server, headers=right | {"Origin": "https://app.test"}))[0] == 403
        assert (await post(server, headers=right)).json()["text"] == TEXT


@pytest.mark.parametrize(
    ("limit", "status"), [("routes.bodies.MAX_UPLOAD_BYTES", 413), ("admission.job_queue.MAX_WAITING", 503)]
)
async def test_the_limits_of_uploads_apply(transcribing, monkeypatch, limit, status):
    monkeypatch.setattr(f"streamseg.apps.server.{limit}", 0)
    assert refusal(await post(transcribing))[0] == status

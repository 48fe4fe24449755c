"""`--asr-url`, against our own server and against one that misbehaves."""

import asyncio
import contextlib
import json
import logging
import re

import pytest

from streamseg import Engine, Hints, ModelError, RecogniserError, Settings, SettingsError, Transcriber
from streamseg.transcript import transcriber
from streamseg.transcript.audio import Utterance
from streamseg.transcript.languages import LanguageTracker
from streamseg.transcript.recognisers import remote
from streamseg.transcript.recognisers.base import Request
from tests.support import free_port
from tests.support.scripted_pipeline import voices
from tests.support.scripted_recogniser import script_the_servers_recogniser, words_between
from tests.support.server import serving

WORDS = [{"word": "Hola", "start": 0.2, "end": 0.5}, {"word": "Ada", "start": 0.5, "end": 99}]
GOOD = 200, {"language": "spanish", "text": "¡Hola, Ada!", "words": WORDS}


@pytest.fixture(autouse=True)
def _quick_and_without_a_proxy(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_DELAYS_S", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextlib.asynccontextmanager
async def answering(*replies, **settings):
    """A recogniser whose server gives these replies in turn, and never answers for None. `asked` has its requests."""
    unsent, asked = list(replies), []

    async def answer(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        body = await reader.readexactly(int(re.search(r"(?i)content-length: (\d+)", head)[1]))
        asked.append({"head": head} | dict(re.findall(r'name="([^"]+)"\r\n\r\n(.*)\r\n', body.decode("latin-1"))))
        if reply := unsent.pop(0):
            text = reply[1] if isinstance(reply[1], str) else json.dumps(reply[1])
            writer.write(f"HTTP/1.1 {reply[0]} X\r\nConnection: close\r\n\r\n{text}".encode())
        else:
            await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1/?secret=hunter2"
        recogniser = remote.RemoteRecogniser(Settings(asr_url=url, asr_key="sk-hunter2\n", **settings))
        recogniser.asked = asked
        yield recogniser
        await recogniser.close()


def request(seconds=3, hints=Hints(), tracker=None):  # noqa: B008
    return Request(Utterance(10.0, voices((1, 0, seconds))), hints, tracker or LanguageTracker(), "S1")


async def test_our_own_server_gives_the_words(monkeypatch, no_networks):
    open_recogniser, scripted = transcriber.open_recogniser, script_the_servers_recogniser(monkeypatch)
    async with serving(server_asr_model="scripted", token="key") as server, Engine(embedder="none") as engine:
        monkeypatch.setattr(transcriber, "open_recogniser", open_recogniser)
        monkeypatch.setenv("STREAMSEG_ASR_KEY", "key")
        async with Transcriber(asr_url=f"http://127.0.0.1:{server.port}", language="es", vocabulary="Ada") as ours:
            meeting = await ours.diarize(engine, voices((1, 0, 2), (2, 5.2, 7)), rate=16000)
    first, second = ([word for word in meeting.words if word.speaker == id] for id in ("S1", "S2"))
    assert [word.word for word in first] == words_between(0, 2)
    assert (len(second), second[0].start) == (4, pytest.approx(5, abs=0.1))
    assert {request.hints for request in scripted.requests} == {(("es",), "Ada")}


async def test_words_get_their_punctuation_and_a_short_utterance_gets_the_speakers_language(caplog):
    caplog.set_level(logging.INFO)
    tracker = LanguageTracker()
    async with answering((503, "busy"), GOOD, GOOD, (200, {"text": ""})) as recogniser:
        words = await recogniser.transcribe(request(3, Hints((), "Ada"), tracker))
        await recogniser.transcribe(request(1, tracker=tracker))
        assert await recogniser.transcribe(request()) == []
    assert [(w.word.strip(), w.start, w.end, w.language) for w in words] == [
        ("¡Hola,", 10.2, 10.5, "es"),
        ("Ada!", 10.5, 13, "es"),
    ]
    first = recogniser.asked[0]
    assert (first["model"], first["prompt"], first["response_format"]) == ("whisper-1", "Ada", "verbose_json")
    assert re.match(r"(?s)POST /v1/audio/transcriptions\?secret=.*Bearer sk-hunter2\r", first["head"])
    assert [each.get("language") for each in recogniser.asked] == [None, None, "es", None]
    assert "hunter2" not in caplog.text


async def test_a_language_that_is_not_allowed_is_asked_for_again():
    async with answering(GOOD, GOOD, asr_model="base") as recogniser:
        words = await recogniser.transcribe(request(hints=Hints(("pt", "en"))))
    assert [(each["model"], each.get("language")) for each in recogniser.asked] == [("base", None), ("base", "pt")]
    assert words[0].language == "pt"


@pytest.mark.parametrize(
    ("replies", "kind", "message"),
    [
        ([(500, "no\x1b[2J memory for sk-hunter2")] * 3, RecogniserError, r"answered 500 \(no.*memory for \*\*\*\)"),
        ([None], RecogniserError, "did not answer within"),
        ([(401, "sk-hunter2 is wrong")], ModelError, "answered 401. .*STREAMSEG_ASR_KEY"),
        ([(200, "<html>")], ModelError, "does not answer with a transcription"),
        ([(200, {"text": "Hola", "segments": [{"text": "Hola", "start": 0, "end": 1}]})], ModelError, "no word times"),
        ([(200, {"text": "Hola", "words": [{"word": "Hola", "start": "soon"}]})], RecogniserError, "not usable"),
    ],
)
async def test_a_server_that_is_slow_fails_or_gives_no_word_times(replies, kind, message, monkeypatch):
    if replies == [None]:
        monkeypatch.setattr(remote, "TIMEOUT_S", 0.2)
    async with answering(*replies) as recogniser:
        with pytest.raises(kind, match=message) as raised:
            await recogniser.transcribe(request())
    assert ("hunter2" in str(raised.value), "\x1b" in str(raised.value)) == (False, False)


async def test_an_address_that_is_wrong_or_down():
    with pytest.raises(SettingsError, match="no HTTP address"):
        Settings(asr_url="localhost:8000")
    recogniser = remote.RemoteRecogniser(Settings(asr_url=f"http://me:hunter2@127.0.0.1:{free_port()}"))
    with pytest.raises(RecogniserError, match=r"at 127\.0\.0\.1:\d+ cannot be reached"):
        await recogniser.transcribe(request())
    await recogniser.close()

"""Deepgram's POST, with the scripted recogniser."""

import hashlib
import json

import pytest

from streamseg.apps.server.routes import bodies
from streamseg.apps.server.routes import upload_pipeline as recordings
from tests.support.deepgram import as_file, post, stereo
from tests.support.scripted_recogniser import words_between
from tests.support.server import flac

WORDS = words_between(0.5, 4) + words_between(6, 15)


async def test_a_file(transcribing):
    file = flac((1, 0.5, 2.5), (2, 2.5, 4), (2, 6, 15))
    status, reply = await post(transcribing, "diarize=true&utterances=true&punctuate=true&detect_language=true", file)
    (channel,) = reply["results"]["channels"]
    assert (status, channel["alternatives"][0]["transcript"], channel["detected_language"]) == (
        200,
        " ".join(WORDS),
        "en",
    )
    assert [word["speaker"] for word in channel["alternatives"][0]["words"]] == [0] * 4 + [1] * 21
    utterances = [(each["speaker"], each["start"], each["end"]) for each in reply["results"]["utterances"]]
    assert utterances == [(0, 0.5, 2.5), (1, 2.5, 4), (1, 6, 15)]
    assert (reply["metadata"]["duration"], reply["metadata"]["sha256"]) == (15, hashlib.sha256(file).hexdigest())


async def test_paragraphs_have_their_sentences_and_speakers(transcribing):
    file = flac((1, 0.5, 1.5), (2, 2.5, 3.5), (2, 7, 8))
    _, reply = await post(transcribing, "diarize=true&paragraphs=true", file)
    paragraphs = reply["results"]["channels"][0]["alternatives"][0]["paragraphs"]
    assert paragraphs["transcript"] == "\nSpeaker 0: W1. W2.\n\nSpeaker 1: W5. W6.\n\nW14. W15."
    sentences = [{"text": "W5.", "start": 2.5, "end": 3}, {"text": "W6.", "start": 3, "end": 3.5}]
    assert paragraphs["paragraphs"][1] == {
        "sentences": sentences,
        "speaker": 1,
        "num_words": 2,
        "start": 2.5,
        "end": 3.5,
    }
    _, reply = await post(transcribing, "smart_format=true", file)
    paragraphs = reply["results"]["channels"][0]["alternatives"][0]["paragraphs"]
    assert paragraphs["transcript"] == "\nW1. W2. W5. W6.\n\nW14. W15."


@pytest.mark.parametrize("headerless", [False, True])
async def test_a_file_by_channel(transcribing, headerless):
    query, body = "", as_file(stereo(), "FLAC")
    if headerless:
        query, body = "encoding=linear16&sample_rate=16000&channels=2", stereo().tobytes()
    _, reply = await post(transcribing, f"multichannel=true&punctuate=true&utterances=true&{query}", body)
    texts = [channel["alternatives"][0]["transcript"].split() for channel in reply["results"]["channels"]]
    assert texts == [words_between(0.5, 2.5), words_between(2, 5)]
    assert [utterance["channel"] for utterance in reply["results"]["utterances"]] == [0, 1]


async def test_files_that_are_refused(transcribing, monkeypatch):
    url = json.dumps({"url": f"http://127.0.0.1:{transcribing.port}/healthz"})
    status, body = await post(transcribing, "", url, **{"Content-Type": "application/json"})
    assert (status, "fetches no URL" in body["err_msg"]) == (400, True)
    for query in ("", "multichannel=true"):
        for file in (b"", b"not a recording"):
            status, body = await post(transcribing, query, file)
            assert (status, body["err_msg"].startswith("The upload")) == (400, True)
    monkeypatch.setattr(recordings, "MAX_UPLOAD_S", 3)
    assert (await post(transcribing, "", flac((1, 0, 4))))[0] == 413
    monkeypatch.setattr(bodies, "MAX_UPLOAD_BYTES", 100)
    assert (await post(transcribing, "", flac((1, 0, 1))))[0] == 413

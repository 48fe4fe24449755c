"""`Transcriber` in Python, with the scripted pipeline and the scripted recogniser."""

import asyncio

import numpy as np
import pytest
import soundfile

import streamseg
from streamseg import Caption, CaptionDraft, Engine, RecogniserError, Source, StreamEnded, StreamWarning, Transcriber
from tests.support import ROOT, whisper
from tests.support.scripted_pipeline import voices
from tests.support.scripted_recogniser import script_the_servers_recogniser, words_between
from tests.support.server import until


@pytest.fixture
def recogniser(monkeypatch, no_networks):
    return script_the_servers_recogniser(monkeypatch)


@pytest.fixture
async def parts(recogniser):
    async with Engine(embedder="none") as engine, Transcriber() as transcriber:
        yield engine, transcriber


def said(events, speaker=None):
    captions = [event for event in events if isinstance(event, Caption) and speaker in (None, event.speaker)]
    return " ".join(caption.text for caption in captions).split()


async def read(captions):
    return [event async for event in captions]


@pytest.mark.parametrize("way", ["recording", "file", "live"])
async def test_each_split_channel_is_transcribed_so_that_an_overlap_loses_nothing(parts, way, tmp_path):
    (engine, transcriber), path = parts, tmp_path / "call.wav"
    soundfile.write(path, np.stack([voices((1, 0.5, 6), seconds=7), voices((2, 2, 4), seconds=7)], axis=1), 16000)
    if way == "recording":
        meeting = await transcriber.diarize(engine, Source(path, split_channels=True))
        words = [[word.word for word in meeting.words if word.speaker == id] for id in ("S1", "S2")]
    else:
        async with engine.play(Source(path, split_channels=True)) as stream:
            events = await read(transcriber.captions(stream, live=way == "live"))
        words = [said(events, "S1"), said(events, "S2")]
    assert words == [words_between(0.5, 6), words_between(2, 4)]


async def test_a_recording_tells_its_words_and_its_progress_as_they_come(parts, recogniser):
    (engine, transcriber), words, progress = parts, [], []
    recogniser.slots = 4
    meeting = await transcriber.diarize(
        engine,
        voices((1, 0.5, 2.5), (2, 3.5, 5), (1, 20, 45), seconds=46),
        transcriber.hints("es", "Ada"),
        rate=16000,
        on_words=words.extend,
        on_progress=lambda *pair: progress.append(pair),
    )
    assert [word.word for word in meeting.words] == [
        *words_between(0.5, 2.5),
        *words_between(3.5, 5),
        *words_between(20, 45),
    ]
    assert [(word.start, word.speaker, word.language) for word in words] == [
        (w.start, w.speaker, "es") for w in meeting.words
    ]
    assert (sorted(progress), progress[-1]) == (progress, (pytest.approx(45.2, abs=0.1), 46))
    assert {request.hints for request in recogniser.requests} == {(("es",), "Ada")}


async def test_drafts_come_before_their_captions_and_the_last_is_taken_back(parts, recogniser):
    engine, transcriber = parts
    stream, audio = engine.open("a"), voices((1, 0.5, 7), seconds=8)
    captions = transcriber.captions(stream, drafts=True)
    reading = asyncio.create_task(read(captions))
    for start in range(0, len(audio), 4000):
        await stream.write(audio[start : start + 4000])
        await stream.drain()
        await until(lambda: not len(stream.events) and len(recogniser.calls) == len(recogniser.requests))
    stream.end()
    events = await reading
    texts = [event for event in events if isinstance(event, Caption | CaptionDraft)]
    assert (type(texts[0]), texts[0].speaker, texts[0].language, texts[0].text[:3]) == (CaptionDraft, "S1", "en", "w1.")
    assert (said(events), type(texts[-1]), texts[-1].text) == (words_between(0.5, 7), CaptionDraft, "")
    captioned_s = 0
    for event in texts:
        assert event.start >= captioned_s and event.end - event.start <= 3
        captioned_s = event.end if isinstance(event, Caption) else captioned_s
    assert isinstance(events[-1], StreamEnded)


async def test_stopping_a_file_does_not_transcribe_all_that_was_read_ahead(parts, recogniser):
    engine, transcriber = parts
    async with engine.play(voices(*[(1, start + 1, start + 4) for start in range(0, 100, 4)]), rate=16000) as stream:
        captions = transcriber.captions(stream, live=False)
        with recogniser.busy:
            reading = asyncio.create_task(read(captions))
            await until(lambda: stream.state.ended and not len(stream.events))
            captions.stop()
        words = said(await reading)
    assert words == [word for start in range(0, 28, 4) for word in words_between(start + 1, start + 4)]
    assert len(recogniser.calls) <= 3


@pytest.mark.parametrize("way", ["recording", "file", "live"])
async def test_a_failure_ends_a_file_but_a_live_stream_goes_on(parts, recogniser, way):
    def fail_once(utterance):
        del recogniser.recognise
        raise RuntimeError("out of memory")

    (engine, transcriber), recogniser.recognise, audio = parts, fail_once, voices((1, 0, 1), (1, 3, 4))
    if way == "live":
        stream = engine.open("a", live=True)
        captions = transcriber.captions(stream)
        await stream.write(audio)
        stream.end()
        events = await read(captions)
        assert [event.code for event in events if isinstance(event, StreamWarning)] == ["recogniser_failed"]
        assert said(events) == words_between(3, 4)
        return
    with pytest.raises(RecogniserError, match=r"failed at 0\.0 s: out of memory"):
        if way == "recording":
            await transcriber.diarize(engine, audio, rate=16000)
        async with engine.play(audio, rate=16000) as stream:
            await read(transcriber.captions(stream, live=False))


@pytest.mark.slow
def test_no_sentence_of_the_demo_is_split_between_two_people(models):
    meeting = streamseg.diarize(
        ROOT / "apps/monitor/demo.opus", transcribe=True, asr_model=whisper.fetch("base"), language="en"
    )
    sentences = [[]]
    for word in meeting.words:
        sentences[-1].append(word)
        sentences += [[]] * word.word.endswith((".", "?", "!"))
    assert [sentence for sentence in sentences if len({word.speaker for word in sentence}) > 1] == []
    said = {id: " ".join(word.word for word in meeting.words if word.speaker == id) for id in meeting.talk_time}
    assert ["five good hours" in said["S2"], "wait until Friday" in said["S2"], "last week" in said["S3"]] == [True] * 3

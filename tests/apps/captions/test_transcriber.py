import asyncio
import os
import sys
import threading
import time

import numpy as np
import pytest

from streamseg import StreamsegError
from streamseg.apps.captions.transcriber import MAX_BACKLOG_S, Transcriber, recogniser_thread
from streamseg.apps.captions.utterances import RATE
from streamseg.transcript.words import Word
from tests.support.scripted_events import script

TURNS = [("S1", start + 1.0, start + 4.0) for start in range(0, 100, 4)]
EVENTS = script(TURNS, 102)


def spans(utterance):
    """A recogniser whose one word says what it was given, and where it ran."""
    return [Word(threading.current_thread().name, utterance.start, utterance.end)]


def transcriber(behind, transcribe=spans):
    made = Transcriber(transcribe, recogniser_thread(), behind)
    made.add_audio(0.0, np.ones(102 * RATE, np.float32))
    return made


async def follow(source):
    for event in EVENTS:
        await source.follow(event)


async def read_all(source):
    words = []
    while (batch := await source.read()) is not None:
        words += batch
    return words


async def test_a_file_waits_for_the_recogniser_and_loses_nothing():
    source = transcriber("wait")
    following = asyncio.create_task(follow(source))
    await asyncio.sleep(0)
    assert not following.done()
    words = await read_all(source)
    assert [word.start for word in words] == pytest.approx([start - 0.2 for _, start, _ in TURNS])
    assert all(word.word.startswith("streamseg-recogniser") for word in words)


async def test_utterances_that_wait_share_a_call():
    def slowly(utterance):
        time.sleep(0.1)  # or the call may be over before the loop has had a turn, and nothing has waited
        return spans(utterance)

    source = transcriber("join", slowly)
    _, words = await asyncio.gather(follow(source), read_all(source))
    assert len(words) == 4
    assert all(any(word.start <= start and end <= word.end for word in words) for _, start, end in TURNS)
    assert max(word.end - word.start for word in words) <= MAX_BACKLOG_S


async def test_a_live_stream_is_never_held_back_and_is_told_what_it_lost(caplog):
    source = transcriber("skip")
    await follow(source)
    words = await read_all(source)
    assert words[0].start > 60
    assert words[-1].end > 100
    assert "too slow: no captions from 0.8 s to 4.2 s" in caplog.text


async def test_stopping_a_file_does_not_transcribe_all_that_was_read_ahead():
    source = transcriber("wait")
    following = asyncio.create_task(follow(source))
    await asyncio.sleep(0)
    source.stop()
    words = await read_all(source)
    await following
    assert words[0].start == pytest.approx(0.8)
    assert len(words) <= 2
    assert words[-1].end < 40


async def test_a_failure_of_the_recogniser_is_a_message():
    def fail(utterance):
        raise RuntimeError("out of memory")

    source = transcriber("skip", fail)
    await follow(source)
    with pytest.raises(StreamsegError, match=r"failed at .* out of memory"):
        await source.read()


def test_only_the_recognisers_thread_gives_way():
    before = os.nice(0)
    lowered = recogniser_thread().submit(os.nice, 0).result()
    assert os.nice(0) == before
    assert lowered == (min(19, before + 5) if sys.platform == "linux" else before)

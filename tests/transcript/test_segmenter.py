"""What the recogniser is given, for the events of known turns."""

import pickle

import numpy as np
import pytest

from streamseg import Frames, Timeline
from streamseg.transcript.audio import AudioBuffer
from streamseg.transcript.segmenter import MAX_UTTERANCE_S, Segmenter
from tests.support.scripted_events import script

RATE = 16_000


def noise(seconds):
    return np.random.default_rng(0).normal(size=seconds * RATE).astype(np.float32)


def utterances(turns, audio, *, every=1, buffer=None):
    """Those of a file, if the segmenter is asked after `every` events."""
    timeline, buffer, taken = Timeline(), buffer or AudioBuffer(), []
    segmenter, events = Segmenter(timeline, buffer, None, live=False, drafts=False), script(turns, len(audio) / RATE)
    for at in range(0, len(audio), 4000):
        buffer.add(at / RATE, audio[at : at + 4000])
    for event in events:
        timeline.add(event)
        if isinstance(event, Frames) and event.final:
            segmenter.known_s = event.end
        elif event is events[-1]:
            segmenter.flush(event.duration, answered=False)
        while (event.seq % every == 0 or event is events[-1]) and (job := segmenter.take()):
            taken.append(buffer.read(job.start, job.end))
            segmenter.complete([])
        segmenter.news()
    return taken


def spans(taken):
    return [(round(each.start, 2), round(each.end, 2)) for each in taken]


def test_speech_comes_out_with_a_margin_and_its_own_samples():
    audio = noise(12)
    taken = utterances([("S1", 1.0, 2.0), ("S1", 2.5, 3.0), ("S1", 9.0, 12.0)], audio)
    assert spans(taken) == [(0.8, 3.2), (8.8, 12.0)]
    np.testing.assert_array_equal(taken[0].samples, audio[12_800:51_200])


def test_a_short_pause_ends_an_utterance_before_another_speaker():
    assert spans(utterances([("S1", 1.0, 2.5), ("S2", 2.7, 4.0)], noise(6))) == [(0.8, 2.6), (2.6, 4.2)]


def test_silence_and_clicks_give_nothing_and_are_not_kept():
    buffer = AudioBuffer()
    assert utterances([("S1", 5.0, 5.1)], noise(60), buffer=buffer) == []
    assert len(pickle.dumps(buffer)) < 8 * 4 * RATE


def test_speech_without_a_pause_is_cut_where_it_is_quietest_and_nothing_is_lost():
    audio = noise(30)
    audio[int(6.45 * RATE) : int(6.55 * RATE)] = 0
    taken = utterances([("S1", 0.0, 30.0)], audio)
    assert taken[0].end == pytest.approx(6.5, abs=0.01)
    assert max(each.seconds for each in taken) <= MAX_UTTERANCE_S + 0.4
    np.testing.assert_array_equal(np.concatenate([each.samples for each in taken]), audio)


@pytest.mark.parametrize("seed", range(5))
def test_a_file_is_cut_alike_however_far_the_recogniser_is_behind(seed):
    rng, turns, end = np.random.default_rng(seed), [], 1.0
    while end < 50:
        start = end + rng.choice([-0.5, 0.1, 0.35, 0.5, 0.65, 2])
        speaker = rng.choice(["S1", "S1", "S2"]) if start > end else f"S{3 + len(turns)}"
        turns.append((str(speaker), round(start, 2), end := round(max(start, end) + rng.choice([0.1, 0.8, 3, 6]), 2)))
    audio = noise(60)
    assert spans(utterances(turns, audio)) == spans(utterances(turns, audio, every=10_000)) != []


def test_audio_after_a_gap_keeps_its_place():
    buffer = AudioBuffer()
    buffer.add(100.0, np.ones(RATE, np.float32))
    np.testing.assert_array_equal(buffer.read(99.8, 101).samples, np.r_[np.zeros(3200), np.ones(RATE)])

"""Public recordings, some of them altered, on which a diarizer easily finds too many people or too few."""

import itertools
from collections import Counter

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, firwin, istft, sawtooth, sosfilt, stft

from streamseg import load_settings
from streamseg.apps.evaluation.rttm import read_labels
from streamseg.apps.evaluation.scoring import Turn
from streamseg.diarization.base import SpeakerCounts
from streamseg.loading import open_pipeline
from streamseg.replay import events_of, observe, replay_live, replay_offline
from streamseg.timebase import FRAME_S
from tests.support.replay import OPTIONS, merged_turns
from tests.support.replay import turns as first_turns

RATE = 16_000
pytestmark = [pytest.mark.corpus, pytest.mark.slow]


@pytest.fixture(scope="module")
def pipeline(models):
    pipeline = open_pipeline(load_settings(embedder="campplus"))
    yield pipeline
    pipeline.close()


@pytest.fixture(params=["live", "offline"])
def diarize(request, pipeline):
    """It gives the turns of some audio, under the ids that people have in the end."""

    def offline(audio):
        found = replay_offline(pipeline, observe(pipeline, audio.astype(np.float32)), SpeakerCounts(1, 64))
        return [Turn(str(who), start * FRAME_S, stop * FRAME_S) for who, start, stop in found.turns]

    return offline if request.param == "offline" else lambda audio: merged_turns(live(pipeline, audio))


def live(pipeline, audio):
    (decisions,) = replay_live(pipeline, [observe(pipeline, audio.astype(np.float32), OPTIONS)], OPTIONS)
    return events_of(pipeline, decisions)


def read(corpus, name, seconds=None):
    (path,) = (path for path in corpus.glob(f"{name}.*") if path.suffix != ".rttm")
    return soundfile.read(path, seconds * RATE if seconds else -1)[0], read_labels(path.with_suffix(".rttm")).turns


def parts(audio, *spans):
    return np.concatenate([audio[round(start * RATE) : round(end * RATE)] for start, end in spans])


def people(turns):
    return len({turn.speaker for turn in turns})


def found_s(turns, spans):
    """The most seconds that one speaker has in the spans."""
    seconds = Counter()
    for (speaker, start, end), (first, last) in itertools.product(turns, spans):
        seconds[speaker] += max(min(end, last) - max(start, first), 0)
    return max(seconds.values())


@pytest.mark.parametrize("name", ["real-pyannote-sample", "loose-gecko"])
def test_two_people_end_as_two(diarize, corpus, name):
    assert people(diarize(read(corpus, name)[0])) == 2


def test_two_like_callers_are_apart_within_20_s(pipeline, corpus):
    audio, truth = read(corpus, "field-spokenwoz-SNG0072", 21)
    turns = first_turns(live(pipeline, audio))
    later = [[turn[1:] for turn in truth if turn.speaker == who and 12 < turn.start < 20] for who, _, _ in truth[:2]]
    one, other = (max(turns, key=lambda turn: found_s([turn], spans)).speaker for spans in later)
    assert truth[0].speaker != truth[1].speaker
    assert one != other


@pytest.mark.parametrize("steep", [False, True])
def test_a_man_who_changes_to_a_telephone_is_one_person(diarize, corpus, steep):
    audio, _ = read(corpus, "composed-dev-2spk-male", 52)
    before = parts(audio, (9.27, 12.84), (16.22, 18.71), (25.1, 26.86), (32.66, 34.91))
    after = parts(audio, (38.87, 41.53), (42.34, 45.21), (45.83, 49.09), (49.49, 51.34))
    if steep:
        after = np.convolve(after, firwin(321, (300, 3400), pass_zero=False, fs=RATE, window=("kaiser", 12)), "same")
    else:
        after = sosfilt(butter(10, (300, 3400), "band", fs=RATE, output="sos"), after)
    assert people(diarize(np.concatenate([before, after]))) == 1


def test_an_echo_is_nobody(diarize, corpus):
    audio, _ = read(corpus, "composed-dev-2spk", 29)
    assert people(diarize(0.6 * (audio + 0.7 * np.pad(audio, (RATE // 5, 0))[: len(audio)]))) == 2


def test_ringing_and_music_are_nobody(diarize, corpus):
    audio, times = read(corpus, "composed-dev-2spk", 29)[0], np.arange(3 * RATE) / RATE
    ring = 0.09 * (np.sin(2 * np.pi * 440 * times) + np.sin(2 * np.pi * 480 * times)) * (times < 2)
    note, hertz = times[: RATE // 2], 262 * 2 ** (np.array([[0, 4, 7, 12, 11, 7, 2, 5] * 3]).T / 12)
    tune = 0.15 * sawtooth(2 * np.pi * hertz * note) * np.exp(-4 * note)
    tune = sosfilt(butter(2, 2500, fs=RATE, output="sos"), tune.ravel())
    assert people(diarize(np.concatenate([ring, ring, audio[: 12 * RATE], tune, audio[12 * RATE :]]))) == 2


def test_a_man_30_db_under_the_other_is_found(diarize, corpus):
    audio, truth = read(corpus, "composed-dev-2spk-male", 45)
    gains = np.full(len(audio), 10 ** (-30 / 20))
    for _, start, end in (turn for turn in truth if turn.speaker == "ls118"):
        gains[round((start - 0.08) * RATE) : round((end + 0.08) * RATE)] = 1
    quiet, turns = [turn[1:] for turn in truth if turn.speaker != "ls118"], diarize(audio * gains)
    assert people(turns) == 2
    assert found_s(turns, quiet) >= 0.9 * found_s(diarize(audio), quiet)


def test_a_man_who_whispers_for_a_while_is_one_person_throughout(diarize, corpus):
    audio = parts(read(corpus, "composed-dev-2spk-male", 69)[0], (38.6, 69))
    span = slice(round(12.9 * RATE), round(22.9 * RATE))
    sizes = np.abs(stft(audio[span], nperseg=128, noverlap=102)[2])
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(sizes.shape))
    noise = istft(sizes * phases, nperseg=128, noverlap=102)[1][: 10 * RATE]
    audio[span] = 0.5 * sosfilt(butter(2, 400, "high", fs=RATE, output="sos"), noise)
    assert people(turns := diarize(audio)) == 1
    assert all(found_s(turns, [(start, start + 1.5)]) > 0.5 for start in np.arange(13.2, 21.1, 0.5))

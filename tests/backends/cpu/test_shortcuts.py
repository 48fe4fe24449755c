"""The CPU's shortcuts: which windows they spare, and that they still hear what whole windows hear."""

import itertools

import numpy as np
import pytest
from scipy.signal import lfilter

from streamseg.apps.evaluation.rttm import read_labels
from streamseg.backends.base import Window, Write
from streamseg.backends.cpu import shortcuts
from streamseg.backends.cpu.backend import CpuBackend
from streamseg.backends.cpu.rings import Rings
from streamseg.models.load import load_segmentation
from streamseg.timebase import FRAME_S
from tests.support import recording, speech

RATE, WINDOW, HOP = 16_000, 160_000, 4050
FINAL = slice(-57, -42)
"""The frames that a hop makes final at a latency of 1 s."""


def at_level(audio, dbfs):
    return (audio * 10 ** (dbfs / 20) / audio.std()).astype(np.float32)


def noise(kind, seconds):
    white = np.random.default_rng(0).standard_normal(seconds * RATE)
    hum = sum(np.sin(2 * np.pi * hz * np.arange(len(white)) / RATE) for hz in (50, 150, 250))
    return at_level({"hiss": white, "rumble": lfilter([1], [1, -0.99], white), "hum": hum + 0.1 * white}[kind], -55)


def hops(ring, samples, hop=HOP):
    return [Window(ring, max(end - WINDOW, 0), end) for end in range(hop, samples + 1, hop)]


def work(audio, windows=None):
    """A letter for each hop: a Whole window, a part, or nothing."""
    rings, plans = Rings(), []
    rings.write(Write(rings.open(1 << 21), 0, audio))
    for window in windows or hops(0, len(audio)):
        heard = rings.window(window)
        plans.append(shortcuts.follow(plans[-1], window, heard) if plans else shortcuts.whole(window, heard))
    return "".join("." if not plan.anchor else "W" if plan.whole else "p" for plan in plans)


@pytest.fixture(scope="module")
def scores(models):
    weights = load_segmentation(models)

    def of(audio, *, shortcuts=True, threads=1, per_call=6, company=None):
        backend = CpuBackend(weights, None, threads=threads, shortcuts=shortcuts)
        ring, other = backend.open_ring(1 << 19), backend.open_ring(1 << 19)
        backend.score([Write(ring, 0, audio), Write(other, 0, audio[::-1])], [])
        found, windows = [], hops(ring, len(audio))
        others = iter(hops(other, len(audio), company or HOP))
        for first in range(0, len(windows), per_call):
            beside = list(itertools.islice(others, 2 if company else 0))
            found.append(backend.score([], beside + windows[first : first + per_call])[len(beside) :])
        backend.close()
        return np.concatenate(found)

    return of


def test_speech_gets_a_whole_window_every_two_seconds():
    assert set(work(speech("monologue"))[60:].split("W")[1:-1]) == {"ppppppp"}


def test_a_much_louder_window_is_computed_whole_at_once():
    audio = speech("monologue", end_s=20)
    calm = work(audio).index("Wpp", 60) + 1
    audio[calm * HOP :] *= 30
    assert work(audio)[calm] == "W"


@pytest.mark.parametrize(
    "window", [Window(0, 0, 8101), Window(0, 0, 4050), Window(0, 0, 4050 + 61 * 270), Window(0, 4050, 8100)]
)
def test_a_window_that_does_not_simply_go_on_is_computed_whole(window):
    audio = speech("monologue", 1, 4) * np.exp(-np.arange(3 * RATE) / 2000).astype(np.float32)
    assert work(audio, [Window(0, 0, 4050), Window(0, 0, 8100)]) == "Wp"
    assert work(audio, [Window(0, 0, 4050), window]) == "WW"


@pytest.mark.parametrize("kind", ["hiss", "rumble", "hum"])
def test_a_quiet_room_is_hardly_computed(kind):
    assert work(noise(kind, 60))[9:].count(".") > 0.95 * (60 * RATE // HOP - 9)


@pytest.mark.parametrize("kind", ["hiss", "rumble", "hum"])
def test_speech_below_the_noise_is_never_taken_for_it(kind):
    audio = noise(kind, 30)
    audio[40 * HOP : 100 * HOP] += at_level(speech("monologue")[: 60 * HOP], -60)
    done = work(audio)
    assert done[39] == "."
    assert "." not in done[42:100]
    assert done[-1] == "."


@pytest.mark.parametrize("noise_dbfs", [-55, -90])
def test_faint_speech_in_a_quiet_room_is_heard_as_by_whole_windows(scores, noise_dbfs):
    audio = at_level(noise("hiss", 9), noise_dbfs)
    audio[4 * RATE : 8 * RATE] += at_level(speech("monologue", 0, 4), -60)
    short, whole = ((scores(audio, shortcuts=each)[..., FINAL].max(axis=1) > 0.5).ravel() for each in (True, False))
    assert not short[:240].any()
    assert short.sum() > 0.9 * whole.sum() > 100


@pytest.mark.slow
def test_the_count_of_speakers_is_as_often_right_as_with_whole_windows(scores):
    audio, turns = speech("meeting", 0, 23), read_labels(recording("meeting").with_suffix(".rttm")).turns
    short, whole = ((scores(audio, shortcuts=each)[..., FINAL] > 0.5).sum(axis=1).ravel() for each in (True, False))
    times = (np.arange(len(whole)) + FINAL.stop) * FRAME_S
    truth = sum((start <= times) & (times < end) for _, start, end in turns)
    assert np.mean(whole == truth) > 0.8
    assert np.mean(short == truth) > np.mean(whole == truth) - 0.01


def test_a_stream_gives_the_same_bits_at_any_pace_and_in_any_company(scores):
    audio = np.concatenate([speech(start_s=7, end_s=10), noise("hiss", 3), speech(start_s=10, end_s=13)])
    assert set(work(audio)) == set("Wp.")
    alone = scores(audio, per_call=1)
    np.testing.assert_array_equal(scores(audio, per_call=24, threads=3), alone)
    np.testing.assert_array_equal(scores(audio, per_call=2, company=HOP), alone)
    np.testing.assert_array_equal(scores(audio, per_call=5, threads=2, company=6 * 270), alone)

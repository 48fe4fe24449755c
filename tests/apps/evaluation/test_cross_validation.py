import pytest

from streamseg.apps.evaluation.cross_validation import choose
from streamseg.apps.evaluation.scoring import Score


def scores(*rows):
    return [[Score(speech_s=200, confusion_s=2 * der, files=1) for der in row] for row in rows]


def test_a_gain_on_all_recordings_is_taken():
    choice = choose(scores([20] * 5, [25] * 5, [15] * 5))
    assert (choice.trial, choice.before.der, choice.after.der, choice.doubt) == (2, 20, 15, None)


def test_a_gain_on_one_recording_does_not_count_for_it_and_is_not_taken():
    choice = choose(scores([20] * 5, [0, 21, 21, 21, 21]))
    assert (choice.trial, choice.after.der) == (0, pytest.approx(20.8))
    assert "left out" in choice.doubt

import pytest

from streamseg.sources.containers.timestamps import GapDetector


def gaps(frames, **options):
    """Return the gaps before frames of 0.1 s, which are given as (timestamp, time of arrival)."""
    finder = GapDetector(**options)
    return [round(finder.before(start_s, 0.1, arrived_at), 3) for start_s, arrived_at in frames]


def test_jitter_and_frames_without_a_timestamp_are_no_gaps():
    assert not any(gaps([(7.0, 0), (7.25, 0), (None, 0), (7.2, 0), (7.4, 0)], datagrams=False))


def test_small_losses_add_up():
    assert gaps([(0, 0), (0.18, 0.2), (0.36, 0.4), (0.54, 0.6), (0.64, 0.7)], datagrams=True) == [0, 0, 0, 0.24, 0]


@pytest.mark.parametrize(("start_s", "gap_s"), [(30.1, 30), (-30, 0), (90_000, 0)])
def test_a_recording_may_have_a_gap_or_a_new_time_base(start_s, gap_s):
    assert gaps([(0, 0), (start_s, 0), (start_s + 0.1, 0)], datagrams=False) == [0, gap_s, 0]


@pytest.mark.parametrize("start_s", [-500, 500])
def test_a_sender_that_is_discontinuity_leaves_a_gap_as_long_as_its_pause(start_s):
    assert gaps([(0, 10), (start_s, 11.5), (start_s + 0.1, 11.6)], datagrams=True) == [0, 1.5, 0]

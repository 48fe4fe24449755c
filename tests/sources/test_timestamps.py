import pytest

from streamseg.sources.containers.timestamps import HoleFinder


def holes(frames, **options):
    """For frames of 0.1 s, given as (timestamp, time of arrival)."""
    finder = HoleFinder(**options)
    return [round(finder.before(start_s, 0.1, arrived_at), 3) for start_s, arrived_at in frames]


def test_jitter_and_frames_without_a_timestamp_are_no_holes():
    assert not any(holes([(7.0, 0), (7.25, 0), (None, 0), (7.2, 0), (7.4, 0)], datagrams=False))


def test_small_losses_add_up():
    assert holes([(0, 0), (0.18, 0.2), (0.36, 0.4), (0.54, 0.6), (0.64, 0.7)], datagrams=True) == [0, 0, 0, 0.24, 0]


@pytest.mark.parametrize(("start_s", "hole_s"), [(30.1, 30), (-30, 0), (90_000, 0)])
def test_a_recording_may_have_a_hole_or_a_new_time_base(start_s, hole_s):
    assert holes([(0, 0), (start_s, 0), (start_s + 0.1, 0)], datagrams=False) == [0, hole_s, 0]


@pytest.mark.parametrize("start_s", [-500, 500])
def test_a_sender_that_starts_anew_leaves_a_hole_as_long_as_its_pause(start_s):
    assert holes([(0, 10), (start_s, 11.5), (start_s + 0.1, 11.6)], datagrams=True) == [0, 1.5, 0]

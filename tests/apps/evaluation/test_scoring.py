import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyannote.core import Annotation, Segment
from pyannote.metrics.diarization import DiarizationErrorRate

from streamseg.apps.evaluation.rttm import read_labels
from streamseg.apps.evaluation.scoring import Scope, Score, Turn, score
from tests.support import recording


def turns(speakers):
    turn = st.tuples(st.sampled_from(speakers), st.integers(0, 3000), st.integers(1, 800))
    return st.lists(turn.map(lambda t: Turn(t[0], t[1] / 100, (t[1] + t[2]) / 100)), max_size=14)


def annotation(turns):
    result = Annotation()
    for track, turn in enumerate(turns):
        result[Segment(turn.start, turn.end), track] = turn.speaker
    return result


def assert_agrees(ours, theirs):
    assert ours.speech_s == pytest.approx(theirs["total"], abs=1e-6)
    assert ours.miss_s == pytest.approx(theirs["missed detection"], abs=1e-6)
    assert ours.false_alarm_s == pytest.approx(theirs["false alarm"], abs=1e-6)
    assert ours.confusion_s == pytest.approx(theirs["confusion"], abs=1e-6)


@given(st.lists(st.tuples(turns("ABCD"), turns("AXYZW")), min_size=1, max_size=3))
def test_it_equals_pyannote_metrics_per_file_and_in_total(files):
    metric, total = DiarizationErrorRate(collar=0, skip_overlap=False), Score()
    for reference, found in files:
        theirs = metric(annotation(reference).support(), annotation(found).support(), uem=Segment(0, 40), detailed=True)
        ours = score(reference, found)
        assert_agrees(ours, theirs)
        assert ours.der == pytest.approx(100 * theirs["diarization error rate"])
        total += ours
    assert total.der == pytest.approx(100 * abs(metric))


def test_it_equals_pyannote_metrics_on_the_labels_of_a_meeting():
    reference = read_labels(recording("meeting").with_suffix(".rttm")).turns
    found = [Turn(turn.speaker, turn.start + 1.2, turn.end + 1.2) for turn in reference]
    theirs = DiarizationErrorRate()(annotation(reference), annotation(found), uem=Segment(0, 9999), detailed=True)
    assert theirs["confusion"] > 5
    assert_agrees(score(reference, found), theirs)


def test_a_worked_example():
    result = score([Turn("A", 0, 10), Turn("B", 8, 18)], [Turn("S1", 0, 13), Turn("S2", 13, 19)])
    assert (result.speech_s, result.miss_s, result.false_alarm_s, result.confusion_s, result.der) == (20, 2, 1, 3, 30)


def test_counts_leave_out_whoever_truly_speaks_for_under_two_seconds():
    reference = [Turn("A", 0, 10), Turn("brief", 10, 11.9), Turn("B", 14.4, 16.4)]
    both = [Turn("S1", 0, 10), Turn("S2", 14.4, 16.4)]
    for found in (both, [*both, Turn("S3", 10, 11.9)]):
        result = score(reference, found)
        assert (result.true_speakers, result.found_speakers, result.count_error) == (2, 2, 0)


def test_an_invented_id_counts_however_little_it_says():
    reference = [Turn("A", 0, 10), Turn("brief", 20, 21)]
    result = score(reference, [Turn("S1", 0, 10), Turn("S2", 12, 12.1)], ids=["S1", "S3"])
    assert (result.true_speakers, result.found_speakers) == (1, 3)


def test_too_many_in_one_file_do_not_make_up_for_too_few_in_another():
    one, two = [Turn("A", 0, 10)], [Turn("A", 0, 5), Turn("B", 5, 10)]
    assert (score(one, two) + score(two, one)).count_error == 1


@given(turns("ABC"), turns("XYZ"), turns("U"), turns("N"), st.sampled_from([0, 0.25]))
def test_regions_and_a_collar_equal_pyannote_metrics(reference, found, regions, skipped, collar_s):
    reference = [Turn(turn.speaker, turn.start, turn.end + 0.001) for turn in reference]  # No turns touch.
    uem = annotation(regions).get_timeline().support().extrude(annotation(skipped).get_timeline().support())
    metric = DiarizationErrorRate(collar=2 * collar_s)
    theirs = metric(annotation(reference).support(), annotation(found).support(), uem=uem, detailed=True)
    scope = Scope([turn[1:] for turn in regions], [turn[1:] for turn in skipped], collar_s)
    assert_agrees(score(reference, found, scope=scope), theirs)


def test_many_turns_of_many_speakers_take_little_memory():
    reference = [Turn(f"P{n % 1000}", n, n + 0.9) for n in range(20_000)]
    found = [Turn(f"S{n % 1000 // 20}", n + 0.1, n + 0.8) for n in range(20_000)]
    tracemalloc.start()
    result = score(reference, found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.miss_s, result.confusion_s) == pytest.approx((4000, 13_300))
    assert peak < 20e6  # A table of speakers by edges would take 80 MB as flags, and 640 MB as numbers.

"""Who is who, with synthetic voices and the real networks. Long streams are made by replaying their outputs."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, sosfilt

from streamseg.apps.evaluation.rttm import read_rttm
from streamseg.apps.evaluation.scoring import score
from streamseg.backends.cpu.backend import CpuBackend
from streamseg.models.load import load_embedder, load_segmentation
from streamseg.timebase import FRAME_S
from tests.support import SPEAKERS, recording, speech
from tests.support.replay import Player, Tape, turns

RATE = 16_000


@pytest.fixture(scope="module")
def backend(models):
    backend = CpuBackend(load_segmentation(models), load_embedder("campplus", models), threads=1)
    yield backend
    backend.close()


@pytest.fixture(scope="module")
def readers():
    return [speech(f"solo-{speaker}") for speaker in SPEAKERS]


@pytest.fixture(scope="module")
def first(backend, readers):
    return [Tape(backend, audio[: 5 * RATE]) for audio in readers]


@pytest.fixture(scope="module")
def again(backend, readers):
    """Other words of the same ten."""
    return [Tape(backend, audio[-3 * RATE :]) for audio in readers]


@pytest.fixture(scope="module")
def monologue(backend):
    """Not the voice of `first[0]`."""
    return Tape(backend, speech("monologue"))


def talk_s(decisions):
    seconds = Counter()
    for speaker, start, end in turns(decisions):
        seconds[speaker] += end - start
    return seconds


def main_speaker(decisions):
    return talk_s(decisions).most_common(1)[0][0]


def play_for(player, tape, seconds):
    return [decision for _ in range(int(seconds / (tape.frames * FRAME_S)) + 1) for decision in player.play(tape)]


@pytest.mark.slow
def test_a_ten_minute_monologue_is_one_speaker(monologue):
    talked = talk_s(play_for(Player(), monologue, 600))
    assert list(talked) == ["S1"]
    assert talked["S1"] > 540


@pytest.mark.slow
def test_someone_who_returns_after_five_minutes_has_their_first_id(first, again, monologue):
    player = Player()
    assert main_speaker(player.play(first[0])) == "S1"
    assert main_speaker(play_for(player, monologue, 300)) == "S2"
    assert list(talk_s(player.play(again[0]))) == ["S1"]


def test_ten_voices_get_ten_ids_and_keep_them(first, again):
    player, ids = Player(), [f"S{number}" for number in range(1, 11)]
    played = [player.play(tape) for tape in first + again[::-1]]
    assert [main_speaker(decisions) for decisions in played] == ids + ids[::-1]
    assert {speaker for decisions in played for decision in decisions for speaker in decision.speakers} == set(ids)


@pytest.mark.parametrize("limit", [1, 2])
def test_max_speakers_holds_and_loses_no_speech(first, limit):
    limited, free = Player(max_speakers=limit), Player()
    decisions = [decision for tape in first for decision in limited.play(tape)]
    assert {speaker for decision in decisions for speaker in decision.speakers} == set(["S1", "S2"][:limit])
    unlimited = talk_s([decision for tape in first for decision in free.play(tape)])
    assert talk_s(decisions).total() == pytest.approx(unlimited.total(), rel=0.03)


def bursts(seconds, every_s, decay_s, band_hz):
    """Filtered noise that starts sharply and dies away, again and again."""
    times = np.arange(seconds * RATE) / RATE
    noise = np.random.default_rng(0).standard_normal(len(times))
    shaped = sosfilt(butter(2, band_hz, "band", fs=RATE, output="sos"), noise) * np.exp(-(times % every_s) / decay_s)
    return 0.5 * shaped / np.abs(shaped).max()


NOISES = {
    "coughs": bursts(6, 0.7, 0.09, (200, 2500)),
    "typing": bursts(6, 0.13, 0.004, (1000, 7000)),
    "digital silence": np.zeros(20 * RATE),
}


@pytest.mark.parametrize("noise", NOISES)
def test_noises_make_no_speaker_and_change_no_voiceprint(backend, first, noise):
    player, tape = Player(), Tape(backend, NOISES[noise])
    assert not turns(player.play(tape))
    player.play(first[0])
    before = player.voiceprint("S1").vector.copy()
    assert {speaker for decision in player.play(tape) for speaker in decision.speakers} <= {"S1"}
    assert np.array_equal(player.voiceprint("S1").vector, before)


def test_a_300_ms_word_is_reported(backend):
    player = Player()
    decisions = player.play(Tape(backend, np.pad(speech(start_s=6.72, end_s=7.02), (RATE, 0))))
    assert talk_s(decisions) == {"S1": pytest.approx(0.3, abs=0.15)}
    assert all(np.isfinite(decision.activity).all() for decision in decisions)
    assert player.voiceprint("S1") is None


def test_the_first_speech_is_shown_at_once_and_final_within_the_latency(first):
    decisions = Player().play(first[0])
    assert decisions[1].speakers == ["S1"]
    assert turns(decisions[:5])


def test_a_gap_keeps_the_ids(first, again):
    player = Player()
    tapes = first[0], first[1], again[0], again[1]
    assert [main_speaker(player.play(tape, gap_frames=178)) for tape in tapes] == ["S1", "S2", "S1", "S2"]


@pytest.mark.parametrize(("speaker", "into"), [("S1", "S2"), ("S2", "S1")])
def test_after_a_merge_both_voices_have_one_id_and_the_other_is_not_reused(first, again, speaker, into):
    player = Player()
    player.play(first[0])
    player.play(first[1])
    seconds = sum(player.voiceprint(name).seconds for name in (speaker, into))
    player.merge(speaker, into)
    assert player.voiceprint(speaker) is None
    assert player.voiceprint(into).seconds == pytest.approx(seconds)
    assert list(talk_s(player.play(again[0]) + player.play(again[1]))) == [into]
    assert main_speaker(player.play(first[2])) == "S3"


def test_a_voiceprint_is_a_unit_vector_that_knows_its_speaker(first, again):
    def heard(tape):
        player = Player()
        decisions, voiceprint = player.play(tape), player.voiceprint("S1")
        assert {speaker for decision in decisions for speaker in decision.learned} == {"S1"}
        assert 0.6 < voiceprint.seconds / talk_s(decisions)["S1"] < 1.1
        return voiceprint

    known, later = [heard(tape) for tape in first], [heard(tape) for tape in again]
    vectors = np.array([voiceprint.vector for voiceprint in known])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert [(vectors @ voiceprint.vector).argmax() for voiceprint in later] == list(range(10))


@pytest.mark.slow
def test_an_hour_takes_no_more_memory_than_ten_minutes(first, again):
    player, sizes = Player(), []
    while player.end * FRAME_S < 3600:
        for tape in first + again:
            player.play(tape)
        sizes.append(len(pickle.dumps(player.tracker)))
    assert max(sizes) <= 1.2 * max(sizes[: len(sizes) // 6])


@pytest.fixture(params=["bundled", pytest.param("public", marks=pytest.mark.corpus)])
def meeting(request):
    """The start of a meeting in which three people talk, at times over each other: its audio and its turns."""
    if request.param == "bundled":
        path, seconds = recording("meeting"), 22.9
    else:
        path, seconds = request.getfixturevalue("corpus") / "composed-dev-4spk.opus", 33.1
    audio, _ = soundfile.read(path, round(seconds * RATE), dtype="float32")
    return audio, [turn for turn in read_rttm(path.with_suffix(".rttm")) if turn.end < seconds]


@pytest.mark.slow
def test_a_meeting_with_overlap_is_as_accurate_at_other_hops_and_latencies(backend, meeting):
    audio, truth = meeting
    tapes = {hop: Tape(backend, audio, hop) for hop in (15, 6)}

    def scored(hop, latency):
        return score(truth, turns(Player(hop, latency).play(tapes[hop], gap_frames=0)))

    usual = scored(15, 59)
    assert usual.der < 15
    for other in usual, scored(6, 59), scored(15, 296):
        assert other.der < usual.der + 2
        assert other.found_speakers == other.true_speakers == 3
    assert scored(15, 29).der < 22


@pytest.mark.corpus
@pytest.mark.slow
def test_two_people_who_are_each_heard_twice_have_two_ids_that_last(models, corpus):
    """As when a call is recorded from both ends. The network then takes much of one voice for overlap."""
    audio = soundfile.read(corpus / "composed-dev-2spk.opus", 29 * RATE, dtype="float32")[0]
    echoed = 0.6 * (audio + 0.7 * np.pad(audio, (RATE // 5, 0))[: len(audio)])
    backend = CpuBackend(load_segmentation(models), load_embedder("campplus", models), threads=1, shortcuts=True)
    talks = [talk_s(Player().play(Tape(backend, echoed[shift:]))) for shift in (0, 900, 1700)]
    backend.close()
    assert [[speaker for speaker, seconds in talk.items() if seconds > 1] for talk in talks] == [["S1", "S2"]] * 3


def test_three_seconds_each_tell_two_people_apart(again):
    """What enrolment relies on to refuse a sample of two."""
    for pair in itertools.pairwise(again):
        player = Player(latency_frames=118)
        assert [main_speaker(player.play(tape)) for tape in pair] == ["S1", "S2"]

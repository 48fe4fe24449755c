"""Who is who, with synthetic voices and the real networks. Long streams are made by replaying their outputs."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, sosfilt

from streamseg import Engine, Frames, SpeakerMerged, VoiceError, load_settings
from streamseg.apps.evaluation.rttm import read_labels
from streamseg.apps.evaluation.scoring import score
from streamseg.loading import open_pipeline
from streamseg.options import StreamOptions
from tests.support import SPEAKERS, recording, speech
from tests.support.contract import of
from tests.support.replay import Player, merged_turns, observed, turns

RATE = 16_000


@pytest.fixture(scope="module")
def pipeline(models):
    pipeline = open_pipeline(load_settings(embedder="campplus"))
    yield pipeline
    pipeline.close()


@pytest.fixture(scope="module")
def readers():
    return [speech(f"solo-{speaker}") for speaker in SPEAKERS]


@pytest.fixture(scope="module")
def first(pipeline, readers):
    return [observed(pipeline, audio[: 5 * RATE]) for audio in readers]


@pytest.fixture(scope="module")
def again(pipeline, readers):
    """Other words of the same ten."""
    return [observed(pipeline, audio[-3 * RATE :]) for audio in readers]


@pytest.fixture(scope="module")
def monologue(pipeline):
    """Not the voice of `first[0]`."""
    return observed(pipeline, speech("monologue"))


def talk_s(events):
    seconds = Counter()
    for speaker, start, end in turns(events):
        seconds[speaker] += end - start
    return seconds


def main_speaker(events):
    return talk_s(events).most_common(1)[0][0]


def shown(events):
    return {speaker for frames in of(Frames, events) for speaker in frames.speakers}


def play_for(player, hops, seconds):
    until, events = player.seconds + seconds, []
    while player.seconds < until:
        events += player.play(hops)
    return events


@pytest.mark.slow
def test_a_ten_minute_monologue_is_one_speaker(pipeline, monologue):
    talked = talk_s(play_for(Player(pipeline), monologue, 600))
    assert list(talked) == ["S1"]
    assert talked["S1"] > 540


@pytest.mark.slow
def test_someone_who_spoke_for_8_s_has_the_same_id_after_an_hour_of_nine_others(pipeline, readers, first, again):
    player, sizes = Player(pipeline), []
    assert main_speaker(player.play(observed(pipeline, readers[0][: 8 * RATE]))) == "S1"
    while player.seconds < 3600:
        for hops in first[1:] + again[1:]:
            assert "S1" not in talk_s(player.play(hops))
        sizes.append(len(pickle.dumps(player.diarizer)))
    assert list(talk_s(player.play(again[0]))) == ["S1"]
    assert len(player.roster.present) == 10
    assert max(sizes) <= 1.01 * sizes[0]


@pytest.mark.slow
def test_ten_voices_get_ten_ids_and_keep_them(pipeline, first, again):
    player, ids = Player(pipeline), [f"S{number}" for number in range(1, 11)]
    played = [player.play(hops) for hops in first + again[::-1]]
    assert [main_speaker(events) for events in played] == ids + ids[::-1]
    assert set().union(*map(shown, played)) == set(ids)


@pytest.mark.parametrize("limit", [1, 2])
def test_max_speakers_holds_and_loses_no_speech(pipeline, first, limit):
    limited, free = Player(pipeline, max_speakers=limit), Player(pipeline)
    events = [event for hops in first for event in limited.play(hops)]
    assert len(shown(events)) - len(of(SpeakerMerged, events)) == limit
    unlimited = talk_s([event for hops in first for event in free.play(hops)])
    assert talk_s(events).total() == pytest.approx(unlimited.total(), rel=0.03)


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
def test_noises_make_no_speaker_and_change_no_voiceprint(pipeline, first, noise):
    player, hops = Player(pipeline), observed(pipeline, NOISES[noise])
    assert not turns(player.play(hops))
    player.play(first[0])
    before = player.roster.voiceprint("S1").vector.copy()
    assert shown(player.play(hops)) <= {"S1"}
    assert np.array_equal(player.roster.voiceprint("S1").vector, before)


@pytest.mark.parametrize("embedder", ["builtin", "resnet34", "none"])
def test_no_speech_is_dropped_with_another_embedder(models, embedder):
    pipeline = open_pipeline(load_settings(embedder=embedder))
    events = Player(pipeline).play(observed(pipeline, speech(start_s=11, end_s=14)))
    pipeline.close()
    assert talk_s(events).total() == pytest.approx(3, abs=0.3)


def test_a_300_ms_word_is_reported(pipeline):
    player = Player(pipeline)
    events = player.play(observed(pipeline, np.pad(speech(start_s=6.72, end_s=7.02), (RATE, 0))))
    assert talk_s(events) == {"S1": pytest.approx(0.3, abs=0.15)}
    assert all(np.isfinite(row).all() for frames in of(Frames, events) for row in frames.speakers.values())


def test_the_first_speech_is_shown_at_once_and_final_within_the_latency(pipeline, first):
    speaking = [frames for frames in of(Frames, Player(pipeline).play(first[0])) if frames.speakers]
    assert (list(speaking[0].speakers), speaking[0].end < 0.51) == (["S1"], True)
    assert next(frames.end for frames in speaking if frames.final) < 0.6


def test_a_gap_keeps_the_ids(pipeline, first, again):
    player = Player(pipeline)
    excerpts = first[0], first[1], again[0], again[1]
    assert [main_speaker(player.play(hops, gap_frames=178)) for hops in excerpts] == ["S1", "S2", "S1", "S2"]


@pytest.mark.parametrize(("speaker", "into"), [("S1", "S2"), ("S2", "S1")])
def test_after_a_merge_both_voices_have_one_id_and_the_other_is_not_reused(pipeline, first, again, speaker, into):
    player = Player(pipeline)
    player.play(first[0])
    player.play(first[1])
    seconds = sum(player.roster.voiceprint(name).seconds for name in (speaker, into))
    player.roster.merge(speaker, into)
    assert player.roster.voiceprint(speaker) is None
    assert player.roster.voiceprint(into).seconds == pytest.approx(seconds)
    assert list(talk_s(player.play(again[0]) + player.play(again[1]))) == [into]
    assert main_speaker(player.play(first[2])) == "S3"


def test_a_voiceprint_is_a_unit_vector_that_knows_its_speaker(pipeline, first, again):
    def heard(hops):
        player = Player(pipeline)
        events, voiceprint = player.play(hops), player.roster.voiceprint("S1")
        # A clip may hold up to 0.5 s of tentative speech that is withdrawn later.
        assert 0.6 * talk_s(events)["S1"] < voiceprint.seconds < talk_s(events)["S1"] + 0.5
        return voiceprint

    known, later = [heard(hops) for hops in first], [heard(hops) for hops in again]
    vectors = np.array([voiceprint.vector for voiceprint in known])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert [(vectors @ voiceprint.vector).argmax() for voiceprint in later] == list(range(10))


@pytest.fixture(params=["bundled", pytest.param("public", marks=pytest.mark.corpus)])
def meeting(request):
    """The start of a meeting in which people talk, at times over each other: its audio and its turns."""
    if request.param == "bundled":
        path, seconds = recording("meeting"), 75
    else:
        path, seconds = request.getfixturevalue("corpus") / "composed-dev-4spk.opus", 75
    audio, _ = soundfile.read(path, round(seconds * RATE), dtype="float32")
    truth = read_labels(path.with_suffix(".rttm")).turns
    return audio, [turn._replace(end=min(turn.end, seconds)) for turn in truth if turn.start < seconds]


@pytest.mark.slow
def test_a_meeting_with_overlap_is_as_accurate_at_other_hops_and_latencies(pipeline, meeting):
    audio, truth = meeting

    def scored(hop, latency):
        """The error of the first final labels, and the number of people after the merges."""
        options = StreamOptions(hop, latency)
        events = Player(pipeline, options).play(observed(pipeline, audio, options), gap_frames=0)
        return score(truth, turns(events)).der, score(truth, merged_turns(events)).miscounted_speakers

    usual = scored(15, 59)
    assert usual[0] < 15
    for der, miscounted in usual, scored(6, 59), scored(15, 296):
        assert der < usual[0] + 2
        assert miscounted == 0
    assert scored(15, 29)[0] < 22


@pytest.mark.slow
async def test_three_seconds_each_of_two_people_are_refused_as_a_sample(models, readers, tmp_path):
    async with Engine(embedder="campplus", voices=tmp_path / "voices.json") as engine:
        for one, other in itertools.pairwise(readers):
            with pytest.raises(VoiceError, match="more than one speaker"):
                await engine.enroll("Ada", np.concatenate([one[-3 * RATE :], other[-3 * RATE :]]), rate=RATE)


def test_speech_that_the_segmentation_is_sure_of_is_never_dropped(pipeline):
    """CAM++ embeds the second half of this synthetic sentence much as it does music."""
    (turn,) = turns(Player(pipeline).play(observed(pipeline, speech("meeting", 50.4, 54.5))))
    assert turn.start < 0.05
    assert 4.03 <= turn.end < 4.3  # The sentence lasts 4.03 s, and the segmentation runs on for a moment.


def test_three_seconds_each_tell_two_people_apart(pipeline, again):
    for pair in itertools.pairwise(again):
        player = Player(pipeline)
        assert [main_speaker(player.play(hops)) for hops in pair] == ["S1", "S2"]

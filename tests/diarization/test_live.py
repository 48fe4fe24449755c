"""Votes, ids and names on scripted conversations, with a network that only compares cosines."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import SpeakerNamed, SpeakerUnnamed, StreamWarning
from streamseg.diarization.base import Voiceprint
from streamseg.diarization.by_track import ByTrack
from streamseg.diarization.gallery import Gallery
from streamseg.timebase import BLIND_FRAMES
from tests.support.scripted_speech import VOICES, WEIGHTS, ByCosine, Live, Script, in_turn
from tests.support.strategies import scripts, timings


def final_speakers(decisions):
    """For each final frame, who speaks."""
    return [
        {speaker for speaker, values in each.activity.items() if values[frame] > 0.5}
        for each in decisions
        for frame in range(each.final)
    ]


def order(decisions):
    return ["+".join(sorted(who)) for who, _ in itertools.groupby(final_speakers(decisions)) if who]


def main_speakers(decisions, every=200):
    """Who speaks late in each turn of `in_turn`."""
    return ["+".join(who) for who in final_speakers(decisions)[every - 40 :: every]]


def merges(decisions):
    return [pair for decision in decisions for pair in decision.merged]


def notices(decisions):
    return [event for decision in decisions for event in decision.notices]


def known(**voices):
    return Gallery(WEIGHTS, {name: Voiceprint(vector, 10.0) for name, vector in voices.items()})


def leaning(angle):
    return VOICES[0] * np.cos(angle) + VOICES[1] * np.sin(angle)


@given(scripts(), timings(), st.none() | st.integers(1, 6), st.booleans(), st.booleans())
def test_any_hop_and_latency_tile_the_stream_in_time_with_ids_in_order(script, timing, limit, exact, embeds):
    hop, latency = timing
    counts = (None, limit) if exact else (limit, None)
    decisions = Live(hop, latency, *counts, network=ByCosine() if embeds else ByTrack()).play(script)
    decided, shown, gone = 0, [], set()
    for end, decision in zip(itertools.count(hop, hop), decisions):
        assert decision.start == decided
        decided += decision.final
        if decision is not decisions[-1]:
            assert decided == max(end + hop - latency, 0)
            assert decision.start + decision.frames == max(end - BLIND_FRAMES, 0)
        assert list(decision.activity) == list(decision.confidence)
        activity = np.reshape(list(decision.activity.values()), (len(decision.activity), decision.frames))
        assert ((activity == 0) | ((activity > 0.5) & (activity <= 1))).all()
        assert np.array_equal(activity, activity.round(3))
        for speaker, into in decision.merged:
            assert {speaker, into} <= set(shown) - gone
            gone.add(speaker)
        shown += [speaker for speaker in decision.activity if speaker not in shown]
        assert not gone & set(decision.activity)
        assert len(shown) - len(gone) <= (limit or 64)
    assert decided == script.frames
    assert shown == [f"S{number + 1}" for number in range(len(shown))]


@given(scripts(), st.integers(1, 9))
def test_how_hops_are_divided_among_calls_changes_nothing(script, count):
    live = Live()
    hops = script.observe(live.options)
    parts = [decision for first in range(0, len(hops), count) for decision in live.decide(hops[first : first + count])]
    assert parts == Live().decide(hops)


@pytest.mark.parametrize(("hop", "latency"), [(1, 59), (6, 59), (15, 59), (15, 296), (100, 200), (200, 296)])
def test_people_who_share_a_track_get_their_own_ids(hop, latency):
    speakers = final_speakers(Live(hop, latency).play(in_turn(VOICES[[0, 1, 2, 0, 1]], 300, 330)))
    assert [speakers[330 * n : 330 * n + 300] for n in range(5)] == [[{f"S{n}"}] * 300 for n in (1, 2, 3, 1, 2)]


def test_a_change_of_speaker_without_a_pause_or_a_new_track_is_found():
    turns = (0, VOICES[0], 0, 300), (1, VOICES[1], 330, 600), (0, VOICES[0], 630, 750), (0, VOICES[1], 750, 900)
    speakers = final_speakers(Live().play(Script(*turns)))
    assert speakers[630:730] == [{"S1"}] * 100
    assert speakers[810:] == [{"S2"}] * 90


def test_a_person_who_changes_tracks_keeps_one_id():
    assert set(order(Live().play(in_turn([VOICES[0]] * 6, slots=3)))) == {"S1"}


def test_two_tracks_that_speak_at_once_are_two_people():
    introductions = [(who, VOICES[who], 330 * who, 330 * who + 300) for who in range(3)]
    script = Script(*introductions, (0, VOICES[0], 1700, 2100), (2, 0.7 * VOICES[1], 1850, 1920))
    assert final_speakers(Live().play(script))[1850:1920] == [{"S1", "S2"}] * 70


def played_until_told_apart(voices, turns, **options):
    """For the first so many turns, the network takes everyone for one person."""
    live = Live(network=ByCosine(-1), **options)
    hops = in_turn(voices).observe(live.options)
    decisions = live.decide(hops[: turns * 200 // 15])
    live.network.middle = 0.4
    return decisions + live.decide(hops[turns * 200 // 15 :])


def test_two_people_who_were_given_one_id_are_split_and_who_said_more_keeps_it():
    decisions = played_until_told_apart(VOICES[[0, 0, 1] * 2 + [0, 0, 0, 1, 0, 1]], 6)
    assert main_speakers(decisions) == ["S1"] * 9 + ["S2", "S1", "S2"]


def test_two_ids_that_turn_out_to_be_one_voice_are_merged_once_into_the_one_that_said_more():
    live = Live(network=ByCosine(0.75))
    hops = in_turn([leaning(0), leaning(0.9), leaning(0.9), *[leaning(0), leaning(0.9)] * 3]).observe(live.options)
    before = live.decide(hops[:40])
    live.network.middle = 0.3
    decisions = before + live.decide(hops[40:])
    assert main_speakers(decisions)[:3] == ["S1", "S2", "S2"]
    assert merges(decisions) == [("S1", "S2")]
    assert main_speakers(decisions)[-3:] == ["S2"] * 3


def test_beyond_64_people_the_longest_silent_without_a_name_is_forgotten_and_their_id_is_not_reused():
    live = Live(gallery=known(Ada=VOICES[0]))
    hops = in_turn(VOICES[[*range(100), 0, 1, 99, 50]], slots=3).observe(live.options)
    decisions, size = live.decide(hops[:900]), len(pickle.dumps(live.diarizer))
    decisions += live.decide(hops[900:])
    assert main_speakers(decisions) == [f"S{number}" for number in [*range(1, 101), 1, 101, 100, 51]]
    assert (merges(decisions), [each.name for each in notices(decisions)]) == ([], ["Ada"])
    assert len(live.roster.present) == 64
    assert len(pickle.dumps(live.diarizer)) < size + 100


def test_a_given_limit_bounds_the_people_with_one_warning_and_a_merge_makes_room():
    live = Live(max_speakers=3)
    hops = in_turn(VOICES[[0, 1, 2, 3, 4, 5, 6, 0]]).observe(live.options)
    decisions = live.decide(hops[:70])
    assert set(main_speakers(decisions)) == {"S1", "S2", "S3"}
    live.roster.merge("S2", "S1")
    decisions += live.decide(hops[70:])
    assert (main_speakers(decisions)[5], main_speakers(decisions)[7]) == ("S4", "S1")
    assert {speaker for each in decisions for speaker in each.activity} == {"S1", "S2", "S3", "S4"}
    assert [(type(each), each.code) for each in notices(decisions)] == [(StreamWarning, "speaker_limit")]


def test_with_an_announced_number_a_false_start_gives_way():
    turns = [(0, VOICES[9], 0, 100), *((1 + n % 2, VOICES[n % 2], 130 + 330 * n, 430 + 330 * n) for n in range(6))]
    assert len(set(order(Live().play(Script(*turns))))) == 3
    live = Live(speakers=2)
    decisions = live.play(Script(*turns))
    one, other = order(decisions)[-2:]
    assert order(decisions)[-4:] == [one, other] * 2
    assert {f"S{number}" for number in live.roster.present} == {one, other}
    assert not notices(decisions)


def test_a_users_merge_stands_though_the_voices_differ():
    live = Live()
    hops = in_turn(VOICES[[0, 1] * 6 + [2]]).observe(live.options)
    live.decide(hops[:30])
    live.roster.merge("S1", "S2")
    assert set(order(decisions := live.decide(hops[30:]))) == {"S2", "S3"}
    assert order(decisions).count("S3") == 1
    assert live.roster.voiceprint("S1") is None
    assert live.roster.voiceprint("S2").vector[:2] == pytest.approx([0.7, 0.7], abs=0.1)


def test_at_the_announced_number_a_newcomer_does_not_wait_for_the_next_clustering():
    turns = [(0, VOICES[9], 0, 60), (1, VOICES[0], 90, 6000), (2, VOICES[1], 6030, 6500)]
    speakers = final_speakers(Live(speakers=2).play(Script(*turns)))
    assert speakers[6200] == speakers[6450] != speakers[5900]


def test_a_doubtful_remark_does_not_go_out_under_a_name():
    script = Script((0, VOICES[0], 0, 400), (1, leaning(1.05), 430, 490), (0, VOICES[0], 520, 700))
    assert order(Live().play(script)) == ["S1"] * 3
    assert order(Live(gallery=known(Ada=VOICES[0])).play(script)) == ["S1", "S2", "S1"]


def test_a_name_is_taken_back_when_its_id_turns_out_to_be_someone_else_and_goes_to_the_right_one():
    decisions = played_until_told_apart(VOICES[[0, 1, 1, 1, 1, 1, 1, 0]], 4, gallery=known(Ada=VOICES[0]))
    told = [(type(each), each.speaker) for each in notices(decisions)]
    assert told == [(SpeakerNamed, "S1"), (SpeakerUnnamed, "S1"), (SpeakerNamed, "S2")]
    assert main_speakers(decisions)[-1] == "S2"


def test_a_name_goes_from_a_like_voice_to_one_that_fits_far_better():
    gallery, like = known(Ada=VOICES[0]), leaning(0.9)
    assert not gallery.rules_out(Voiceprint(like, 20.0), "Ada")
    live = Live(network=ByCosine(-1), gallery=gallery)
    hops = in_turn([VOICES[0], *[like] * 6, VOICES[0]]).observe(live.options)
    decisions = live.decide(hops[:50])
    live.network.middle = 0.85
    decisions += live.decide(hops[50:])
    told, ada = [(type(each), each.speaker) for each in notices(decisions)], main_speakers(decisions)[-1]
    assert ada != "S1"
    assert told == [(SpeakerNamed, "S1"), (SpeakerUnnamed, "S1"), (SpeakerNamed, ada)]


@pytest.mark.parametrize("name", ["Chair", None])
def test_what_a_user_did_to_a_name_stands_and_follows_a_merge(name):
    live = Live()
    hops = in_turn(VOICES[[0, 1, 0, 0, 0]]).observe(live.options)
    live.decide(hops[:30])
    live.roster.name("S2", name)
    live.roster.merge("S2", "S1")
    live.gallery = known(Ada=VOICES[0])
    assert not notices(live.decide(hops[30:]))


def test_a_name_goes_to_one_speaker_only():
    decisions = Live(network=ByCosine(0.75), gallery=known(Ada=leaning(0.45))).play(in_turn([leaning(0), leaning(0.9)]))
    assert main_speakers(decisions) == ["S1", "S2"]
    assert [(each.speaker, each.name) for each in notices(decisions)] == [("S1", "Ada")]


@pytest.mark.parametrize(("voice", "merged"), [(leaning(0.35), True), (leaning(-0.75), False)])
def test_an_id_that_matches_a_named_one_fairly_well_is_merged_only_if_it_is_that_voice_too(voice, merged):
    live = Live(network=ByCosine(0.74), gallery=known(Ada=voice))
    hops = in_turn([leaning(0), leaning(0.7), leaning(0.7), leaning(0.7)]).observe(live.options)
    assert main_speakers(live.decide(hops[:28])) == ["S1", "S2"]
    live.network.middle = 0.63
    assert merges(live.decide(hops[28:]))[:1] == [("S2", "S1")] * merged  # S2 said more, but S1 has the name.


def test_without_an_embedder_tracks_are_linked_and_their_ids_reused():
    turns = [(2, 0, 0, 100), (0, 0, 80, 200), (1, 0, 220, 300), (2, 0, 320, 400), (0, 0, 420, 500)]
    assert order(Live(network=ByTrack()).play(Script(*turns))) == ["S1", "S1+S2", "S2", "S3", "S1", "S2"]

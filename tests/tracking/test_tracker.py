"""The tracker's contract, on scripted conversations and a network that swaps its slots in every window."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg.timebase import BLIND_FRAMES, FRAME_S, SLOTS, WINDOW_FRAMES
from streamseg.tracking.tracker import CLIP_FRAMES, make_tracker
from streamseg.tracking.tracks import EARLY_FRAMES

VOICES = np.eye(192, dtype=np.float32)
ORDERS = list(itertools.permutations(range(SLOTS)))


class Script:
    """Turns of (slot, voice, start, stop) in frames. A voice is a vector."""

    def __init__(self, *turns):
        self.frames = max(stop for *_, stop in turns)
        self._slots = np.zeros((SLOTS, self.frames + 2 * WINDOW_FRAMES), np.float32)
        self._sound = np.zeros((self.frames + WINDOW_FRAMES, VOICES.shape[1]), np.float32)
        for slot, voice, start, stop in turns:
            self._slots[slot, WINDOW_FRAMES + start : WINDOW_FRAMES + stop] = 1
            self._sound[start:stop] += voice

    def scores(self, end):
        first = end - BLIND_FRAMES + EARLY_FRAMES
        return self._slots[ORDERS[end % 97 % len(ORDERS)], first : first + WINDOW_FRAMES]

    def embed(self, clips):
        if not len(clips):
            return clips
        noise = np.random.default_rng(clips.sum()).normal(0, 0.06, (len(clips), VOICES.shape[1]))
        return (self._sound[clips].mean(axis=1) + noise).astype(np.float32)


def track(script, hop=15, latency=59, max_speakers=64, embedder="campplus", ahead=1):
    tracker = make_tracker(hop_frames=hop, latency_frames=latency, max_speakers=max_speakers, embedder=embedder)
    last = script.frames + BLIND_FRAMES
    ends = [*((end, None) for end in range(hop, script.frames + 1, hop)), (last, script.frames)]
    decisions = []
    for first in range(0, len(ends), ahead):
        steps = [tracker.observe(end, script.scores(end), final_to) for end, final_to in ends[first : first + ahead]]
        decisions += [tracker.decide(step, script.embed(step.clips)) for step in steps]
    return decisions


def final_speakers(decisions):
    """For each final frame, who speaks."""
    return [
        {speaker for speaker, value in zip(d.speakers, column, strict=True) if value > 0.5}
        for d in decisions
        for column in d.activity.T[: d.final]
    ]


def order(decisions):
    return ["+".join(sorted(who)) for who, _ in itertools.groupby(final_speakers(decisions)) if who]


@st.composite
def scripts(draw):
    turn = st.tuples(st.integers(0, 2), st.integers(0, 5), st.integers(0, 450), st.integers(1, 200))
    turns = draw(st.lists(turn, min_size=1, max_size=12))
    return Script(*((slot, VOICES[who], start, start + frames) for slot, who, start, frames in turns))


@st.composite
def timings(draw):
    hop = draw(st.sampled_from([1, 6, 7, 15, 16, 30, 59, 294]))
    return hop, draw(st.integers(hop + BLIND_FRAMES, 296))


@given(scripts(), timings(), st.integers(1, 6), st.sampled_from(["campplus", "none"]))
def test_any_hop_and_latency_tile_the_stream_in_time_with_ids_in_order(script, timing, limit, embedder):
    hop, latency = timing
    decisions = track(script, hop, latency, limit, embedder)
    decided, shown, gone = 0, [], set()
    for end, decision in zip(itertools.count(hop, hop), decisions):
        assert decision.start == decided
        decided += decision.final
        if decision is not decisions[-1]:
            assert decided == max(end + hop - latency, 0)
            assert decision.start + decision.activity.shape[1] == max(end - BLIND_FRAMES, 0)
        assert len(decision.activity) == len(set(decision.speakers)) == len(decision.speakers)
        assert ((decision.activity >= 0) & (decision.activity <= 1)).all()
        for speaker, into in decision.merged:
            assert {speaker, into} <= set(shown) - gone
            gone.add(speaker)
        shown += [speaker for speaker in decision.speakers if speaker not in shown]
        assert {*decision.speakers, *decision.learned} <= set(shown) - gone
    assert decided == script.frames
    assert shown == [f"S{number + 1}" for number in range(len(shown))]
    assert len(shown) <= (min(limit, SLOTS) if embedder == "none" else limit)


@given(scripts(), st.integers(2, 512))
def test_running_ahead_changes_nothing(script, ahead):
    for one, other in zip(track(script), track(script, ahead=ahead), strict=True):
        np.testing.assert_equal(*({**each._asdict(), "learned": dict(each.learned)} for each in (one, other)))


@given(scripts(), timings(), st.integers(0, 300), st.integers(0, 300))
def test_after_a_cut_frames_and_clips_start_at_the_restart(script, timing, cut, gap):
    hop, latency = timing
    cut = min(cut, script.frames)
    tracker = make_tracker(hop_frames=hop, latency_frames=latency, max_speakers=64, embedder="campplus")
    for end, final_to in [*((end, None) for end in range(hop, cut + 1, hop)), (cut + BLIND_FRAMES, cut)]:
        step = tracker.observe(end, script.scores(end), final_to)
        tracker.decide(step, script.embed(step.clips))
    assert step.start + step.final == cut
    tracker.restart(decided := cut + gap)
    for end in range(cut + gap + hop, script.frames, hop):
        step = tracker.observe(end, script.scores(end))
        assert step.clips.shape[1:] == (CLIP_FRAMES,)
        assert ((step.clips >= max(cut + gap, end - WINDOW_FRAMES)) & (step.clips < end)).all()
        assert tracker.decide(step, script.embed(step.clips)).start == decided
        decided += step.final


@pytest.mark.parametrize(("hop", "latency"), [(1, 59), (6, 59), (15, 59), (15, 296), (100, 200), (200, 296)])
def test_people_who_share_a_slot_get_their_own_ids(hop, latency):
    script = Script(*((0, VOICES[who], 330 * n, 330 * n + 300) for n, who in enumerate([0, 1, 2, 0, 1])))
    speakers = final_speakers(track(script, hop, latency))
    assert [speakers[330 * n + 60 : 330 * n + 300] for n in range(5)] == [[{f"S{n}"}] * 240 for n in (1, 2, 3, 1, 2)]


def test_a_change_of_speaker_without_a_pause_or_a_new_slot_is_found():
    turns = (0, VOICES[0], 0, 300), (1, VOICES[1], 330, 600), (0, VOICES[0], 630, 750), (0, VOICES[1], 750, 900)
    speakers = final_speakers(track(Script(*turns)))
    assert speakers[630:730] == [{"S1"}] * 100
    assert speakers[790:] == [{"S2"}] * 110


def test_a_person_who_changes_slots_keeps_one_id():
    assert set(order(track(Script(*((n % 3, VOICES[0], 200 * n, 200 * n + 180) for n in range(6)))))) == {"S1"}


def test_someone_heard_only_over_another_is_recognised():
    introductions = [(who, VOICES[who], 330 * who, 330 * who + 300) for who in range(3)]
    script = Script(*introductions, (0, VOICES[0], 1700, 2100), (2, VOICES[1], 1850, 1920))
    assert final_speakers(track(script))[1850:1920] == [{"S1", "S2"}] * 70


def test_a_brief_odd_sound_makes_no_speaker():
    script = Script((0, VOICES[0], 0, 300), (1, VOICES[1], 330, 355), (0, VOICES[0], 400, 600))
    assert order(track(script)) == ["S1"] * 3


def test_two_ids_that_turn_out_to_be_one_voice_are_merged_once():
    def voice(angle):
        return VOICES[0] * np.cos(angle) + VOICES[1] * np.sin(angle)

    angles = [*np.linspace(1.3, 0.3, 25), *[0.3] * 15]
    drifting = [(1, voice(angle), 600 + 200 * n, 780 + 200 * n) for n, angle in enumerate(angles)]
    decisions = track(Script((0, voice(0), 0, 300), *drifting))
    ((speaker, into),) = [pair for decision in decisions for pair in decision.merged]
    assert {speaker, into} == {"S1", "S2"}
    assert order(decisions)[-1] == into


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_unusable_embeddings_leave_the_speech_with_one_speaker(value):
    script = Script((0, VOICES[0], 0, 300), (1, VOICES[1], 330, 600))
    script.embed = lambda clips: np.full((len(clips), 192), value, np.float32)
    decisions = track(script)
    assert order(decisions) == ["S1", "S1"]
    assert not any(decision.learned for decision in decisions)


def test_without_an_embedder_slots_are_linked_and_their_ids_reused():
    turns = [(2, 0, 0, 100), (0, 0, 80, 200), (1, 0, 220, 300), (2, 0, 320, 400), (0, 0, 420, 500)]
    script = Script(*turns)
    script.embed = lambda clips: pytest.fail("wanted a clip") if len(clips) else clips
    assert order(track(script, embedder="none")) == ["S1", "S1+S2", "S2", "S3", "S1", "S2"]


@pytest.mark.parametrize("hop", [1, 6, 15, 30])
def test_a_shorter_hop_wants_no_more_clips(hop):
    script, counts = Script(*((n % 2, VOICES[n % 2], 180 * n, 180 * n + 150) for n in range(10))), []
    embed = script.embed
    script.embed = lambda clips: counts.append(len(clips)) or embed(clips)
    track(script, hop)
    assert 1.5 < sum(counts) / (script.frames * FRAME_S) <= 3.4

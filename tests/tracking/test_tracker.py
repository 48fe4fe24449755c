"""The tracker's contract, on scripted conversations and a network that swaps its slots in every window."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamseg.timebase import BLIND_FRAMES, FRAME_S, PYANNOTE, SLOTS, WINDOW_FRAMES
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.fitted import Fitted
from streamseg.tracking.gallery import Gallery
from streamseg.tracking.observer import CLIP_FRAMES
from streamseg.tracking.tracker import BatchTracker
from streamseg.tracking.tracks import EARLY_FRAMES

FITTED = Fitted.of("campplus")._replace(basis=np.eye(192, dtype=np.float32), probes=np.zeros((2, 192), np.float32))
"""The judges that ship, for voices that are at right angles."""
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
        noise = [np.random.default_rng(clip.sum()).normal(0, 0.06, VOICES.shape[1]) for clip in clips]
        return (self._sound[clips].mean(axis=1) + np.reshape(noise, (-1, VOICES.shape[1]))).astype(np.float32)


def opened(hop=15, latency=59, max_speakers=None, embeds=True, speakers=None, slots=1):
    tracker = BatchTracker(PYANNOTE, FITTED if embeds else None)
    for slot in range(slots):
        tracker.open(slot, StreamOptions(hop, latency, max_speakers, speakers))
        tracker.restart(slot, 0)
    return tracker


def hops_of(script, hop):
    return [*((end, False) for end in range(hop, script.frames + 1, hop)), (script.frames + BLIND_FRAMES, True)]


def step(tracker, scripts, hops):
    """The clips and the decisions of some (slot, end, cut)."""
    slots, ends, cuts = map(np.array, zip(*hops, strict=True))
    clips = tracker.observe(slots, ends, cuts, np.array([scripts[slot].scores(end) for slot, end, _ in hops]))
    embeddings = [scripts[slot].embed(frames[None]) for slot, frames in zip(*clips, strict=True)]
    return clips.frames, list(tracker.decide(np.concatenate(embeddings or [VOICES[:0]])).split())


def track(script, hop=15, latency=59, max_speakers=None, embeds=True, ahead=64, speakers=None, known=None):
    tracker, hops = opened(hop, latency, max_speakers, embeds, speakers), [(0, *each) for each in hops_of(script, hop)]
    if known is not None:
        gallery = Gallery(FITTED, known)
        tracker.expect(lambda: gallery)
    batches = (hops[first : first + ahead] for first in range(0, len(hops), ahead))
    return [decision for batch in batches for decision in step(tracker, [script], batch)[1]]


def plain(decisions):
    def listed(learned):
        return {speaker: (voice.vector.tolist(), voice.seconds) for speaker, voice in learned.items()}

    return [each._replace(activity=each.activity.tolist(), learned=listed(each.learned)) for each in decisions]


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


@given(scripts(), timings(), st.integers(1, 6), st.booleans())
def test_any_hop_and_latency_tile_the_stream_in_time_with_ids_in_order(script, timing, limit, embeds):
    hop, latency = timing
    decisions = track(script, hop, latency, limit, embeds)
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
    assert len(shown) <= (limit if embeds else min(limit, SLOTS))


@given(scripts(), st.integers(2, 512))
def test_running_ahead_changes_nothing(script, ahead):
    assert plain(track(script, ahead=1)) == plain(track(script, ahead=ahead))


@settings(max_examples=15)
@given(st.lists(st.tuples(scripts(), st.sampled_from([6, 15, 40]), st.integers(1, 3)), min_size=1, max_size=3))
def test_company_and_a_slots_earlier_stream_change_nothing(streams):
    crowd = Script(*((who % 3, VOICES[who], 130 * who, 130 * who + 120) for who in range(9)))
    streams, tracker = [*streams, (crowd, 15, 2)], opened()
    step(tracker, [crowd], [(0, *each) for each in hops_of(crowd, 15)])
    waiting, found = [hops_of(script, hop) for script, hop, _ in streams], [[] for _ in streams]
    for slot, (_, hop, _) in enumerate(streams):
        tracker.open(slot, StreamOptions(hop, 59, None))
        tracker.restart(slot, 0)
    while any(waiting):
        hops = [(slot, *waiting[slot].pop(0)) for slot, (*_, pace) in enumerate(streams) for _ in waiting[slot][:pace]]
        for (slot, *_), decision in zip(hops, step(tracker, [each[0] for each in streams], hops)[1], strict=True):
            found[slot].append(decision)
    assert list(map(plain, found)) == [plain(track(script, hop)) for script, hop, _ in streams]


@given(scripts(), timings(), st.integers(0, 300), st.integers(0, 300))
def test_after_a_cut_frames_and_clips_start_at_the_restart(script, timing, cut, gap):
    hop, latency = timing
    cut, tracker = min(cut, script.frames), opened(hop, latency)
    hops = [*((0, end, False) for end in range(hop, cut + 1, hop)), (0, cut + BLIND_FRAMES, True)]
    last = step(tracker, [script], hops)[1][-1]
    assert last.start + last.final == cut
    tracker.restart(0, decided := cut + gap)
    for end in range(cut + gap + hop, script.frames, hop):
        clips, (decision,) = step(tracker, [script], [(0, end, False)])
        assert clips.shape[1:] == (CLIP_FRAMES,)
        assert ((clips >= max(cut + gap, end - WINDOW_FRAMES)) & (clips < end)).all()
        assert decision.start == decided
        decided += decision.final


def first_clip(start, hop=60):
    """Of an utterance that begins at this column of a window and is still going."""
    scores = np.zeros((1, SLOTS, WINDOW_FRAMES), np.float32)
    scores[0, 0, start:] = 1
    return opened(hop, 119).observe(np.array([0]), np.array([hop]), np.array([False]), scores).frames[-1]


def test_most_one_frame_moves_of_an_edge_leave_the_clip_as_it_is():
    assert len({first_clip(start).tobytes() for start in range(547, 559)}) == 4


def test_no_clip_reaches_before_the_audio():
    """The first frame is the last, the middle and the first of its cell in turn."""
    assert [first_clip(520, hop).min() for hop in (60, 61, 62)] == [1, 0, 0]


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


@pytest.mark.parametrize(("overlap_frames", "last"), [(400, "S2"), (0, "S3")])
def test_a_stranger_takes_the_id_of_someone_who_was_hardly_heard_alone(overlap_frames, last):
    """Without the overlap, the short remark was all that its speaker said, and the id stays theirs."""
    remark, over = (1, VOICES[1], 430, 490), (1, VOICES[1], 600, 600 + overlap_frames)
    script = Script((0, VOICES[0], 0, 400), remark, (0, VOICES[0], 560, 1100), over, (2, VOICES[2], 1150, 1400))
    speakers = final_speakers(track(script))
    assert (speakers[470], speakers[-50]) == ({"S2"}, {last})


def test_a_brief_odd_sound_makes_no_speaker():
    script = Script((0, VOICES[0], 0, 300), (1, VOICES[1], 330, 355), (0, VOICES[0], 400, 600))
    assert order(track(script)) == ["S1"] * 3


def test_two_people_who_were_given_one_id_are_split():
    """The second voice begins as the first, and then becomes less like it."""
    angles = [*np.linspace(0, 1.1, 12), *[1.1] * 14]
    voices = [voice for angle in angles for voice in (VOICES[0], VOICES[0] * np.cos(angle) + VOICES[1] * np.sin(angle))]
    script = Script(*((0, voice, 200 * n, 200 * n + 180) for n, voice in enumerate(voices)))
    cautious = FITTED._replace(thresholds=FITTED.thresholds._replace(newcomer=15))
    tracker = opened()
    step(tracker, [script], [(0, end, False) for end in range(15, 301, 15)])
    tracker._labeller.identities.fitted = cautious  # from here on, only a split can make a person
    decisions = step(tracker, [script], [(0, *each) for each in hops_of(script, 15)[20:]])[1]
    assert order(decisions)[-6:] in (["S1", "S2"] * 3, ["S2", "S1"] * 3)


def test_a_known_voice_keeps_its_id_when_someone_who_says_more_is_split_off():
    other = 0.45 * VOICES[0] + 0.9 * VOICES[1]
    voices = [VOICES[0]] * 2 + [other] * 6 + [VOICES[0], other] * 2
    script = Script(*((0, voice, 200 * n, 200 * n + 180) for n, voice in enumerate(voices)))
    hops, last_turns = [(0, *each) for each in hops_of(script, 15)], {}
    for name, gallery in {"unknown": None, "known": Gallery(FITTED, VOICES[:1])}.items():
        tracker = opened()
        step(tracker, [script], hops[:20])
        identities = tracker._labeller.identities
        identities.fitted = FITTED._replace(thresholds=FITTED.thresholds._replace(newcomer=30, split=-2))
        step(tracker, [script], hops[20:90])  # both get the first id
        identities.fitted = FITTED._replace(thresholds=FITTED.thresholds._replace(newcomer=30))
        tracker.expect(lambda gallery=gallery: gallery)
        last_turns[name] = order(step(tracker, [script], hops[90:])[1])[-2:]
    assert last_turns == {"unknown": ["S2", "S1"], "known": ["S1", "S2"]}


def test_ids_that_were_merged_away_use_up_only_a_given_limit():
    script = Script(*((who % 3, VOICES[who], 200 * who, 200 * who + 180) for who in range(70)))
    highest = {}
    for limit in None, 64:
        tracker, hops, shown = opened(max_speakers=limit), hops_of(script, 15), ["S1"]
        for first in range(0, len(hops), 40):
            decisions = step(tracker, [script], [(0, *each) for each in hops[first : first + 40]])[1]
            shown += sorted({speaker for each in decisions for speaker in each.speakers} - set(shown))
            if first == 400:
                for number in range(2, 12):
                    tracker.merge(0, number, 1)
        highest[limit] = len(shown)
    assert highest == {None: 70, 64: 64}


def test_an_announced_number_of_people_is_kept_and_a_false_start_gives_up_its_id():
    turns = [(0, VOICES[9], 0, 45), *((1 + n % 2, VOICES[n % 2], 100 + 330 * n, 400 + 330 * n) for n in range(6))]
    assert len(set(order(track(Script(*turns))))) == 3
    announced = track(Script(*turns), speakers=2)
    assert set(order(announced)) == {"S1", "S2"}
    assert order(announced)[-4:] in (["S1", "S2"] * 2, ["S2", "S1"] * 2)
    assert not any(decision.merged for decision in announced)


def test_a_known_voice_has_its_own_id_from_its_first_word():
    script = Script((0, VOICES[0], 0, 400), (1, VOICES[1], 430, 452), (0, VOICES[0], 500, 700))
    assert order(track(script)) == ["S1"] * 3
    assert order(track(script, known=VOICES[:2])) == ["S1", "S2", "S1"]


def test_a_strangers_first_word_does_not_go_out_under_a_known_voices_id():
    script = Script((0, VOICES[0], 0, 400), (1, VOICES[1], 430, 452), (0, VOICES[0], 500, 700))
    assert final_speakers(track(script, known=VOICES[:1]))[430:452] == [set()] * 22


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
    assert order(track(script, embeds=False)) == ["S1", "S1+S2", "S2", "S3", "S1", "S2"]


@pytest.mark.parametrize("hop", [1, 6, 15, 30])
def test_a_shorter_hop_wants_no_more_clips(hop):
    script, counts = Script(*((n % 2, VOICES[n % 2], 180 * n, 180 * n + 150) for n in range(10))), []
    embed = script.embed
    script.embed = lambda clips: counts.append(len(clips)) or embed(clips)
    track(script, hop)
    assert 1.5 < sum(counts) / (script.frames * FRAME_S) <= 3.4

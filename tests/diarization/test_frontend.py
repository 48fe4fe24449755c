"""From windows to clips, on scripted conversations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg.diarization.constants import CLIP_FRAMES
from streamseg.models.diarizer import clip_features
from streamseg.options import StreamOptions
from streamseg.timebase import FRAME_S, WINDOW_FRAMES
from tests.support.scripted_speech import VOICES, Script, in_turn
from tests.support.strategies import scripts, timings

OPTIONS = StreamOptions(15, 59)


def clips_of(hops):
    return np.concatenate([hop.clips for hop in hops])


@given(scripts(), st.none() | timings())
def test_final_frames_tile_the_stream_and_belong_to_clips_that_have_been_cut(script, timing):
    decided, count = 0, 0
    for hop in script.observe(timing and StreamOptions(*timing)):
        (row,) = hop.rows
        assert row["start"] == decided
        assert hop.clips["number"].tolist() == list(range(count, count := count + len(hop.clips)))
        assert hop.clip_numbers.max(initial=-1) < count
        assert not (hop.clip_numbers >= 0)[hop.probability == 0].any()
        assert np.isfinite(clip_features(hop.clips)).all()
        decided += row["final"]
    assert decided == script.frames


@given(scripts(), timings(), st.integers(0, 300), st.integers(0, 300))
def test_after_a_cut_frames_and_clips_start_at_the_restart(script, timing, cut, gap):
    options = StreamOptions(*timing)
    cut = min(cut, script.frames)
    (last,) = script.observe(options, last=cut)[-1].rows
    assert last["start"] + last["final"] == cut
    if cut + gap < script.frames:
        assert script.observe(options, first=cut + gap)[0].rows[0]["start"] == cut + gap
        for end, frames in script.clip_frames:
            assert frames.shape[1:] == (CLIP_FRAMES,)
            assert ((frames >= max(cut + gap, end - WINDOW_FRAMES)) & (frames < end)).all()


@pytest.mark.parametrize("options", [OPTIONS, None], ids=["live", "whole file"])
def test_a_clip_leaves_overlap_out_if_it_can_and_is_linked_by_its_track(options):
    script = Script((0, VOICES[0], 0, 400), (1, VOICES[1], 200, 250), (1, VOICES[1], 450, 550))
    clips, frames = clips_of(script.observe(options)), np.concatenate([each for _, each in script.clip_frames])
    first, overlapped = clips["track"] == clips["track"][0], (frames >= 200) & (frames < 250)
    assert not overlapped[first & (clips["span_overlap"] < 1)].any()
    assert clips["overlap"].tolist() == pytest.approx(overlapped.mean(axis=1), abs=1e-3)
    assert (clips["stop"] - clips["start"]).sum() == pytest.approx(550, abs=10)
    near = np.flatnonzero(clips["start"] > 100)
    links = clips["links"][-1, len(clips) - 1 - near]
    assert links.tolist() == [[0, 255] if first[index] else [255, 0] for index in near]


@pytest.mark.parametrize("hop", [1, 6, 15, 30])
def test_a_shorter_hop_wants_no_more_clips(hop):
    script = in_turn(VOICES[[0, 1] * 5], frames=150, every=180, slots=2)
    assert 1.5 < len(clips_of(script.observe(StreamOptions(hop, 59)))) / (script.frames * FRAME_S) <= 3.4


def test_a_whole_file_gets_about_one_clip_a_second():
    script = in_turn(VOICES[[0, 1] * 5], frames=300, every=330, slots=2)
    assert 0.8 < len(clips_of(script.observe())) / (script.frames * FRAME_S) < 1.1

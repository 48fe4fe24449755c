"""Grouping, on made-up voiceprints: each person is a direction, and each piece that direction and noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamseg.hindsight.base import SpeakerCounts
from streamseg.hindsight.grouping import group
from streamseg.hindsight.pieces import CLIP_FRAMES, piece_type
from streamseg.timebase import PYANNOTE

ANY = SpeakerCounts(1, 64)


def conversation(who, *, line=0.0, seed=0):
    """`line` is how much of a channel all voices share."""
    random, who = np.random.default_rng(seed), np.array(who, int)
    voices = random.standard_normal((64, 192)) + line * random.standard_normal(192)
    vectors = (voices[who] + random.standard_normal((len(who), 192))).astype(np.float32)
    pieces = np.zeros(len(who), piece_type(PYANNOTE))
    pieces["start"], pieces["frames"], pieces["clean"] = 80 * np.arange(len(who)), CLIP_FRAMES, True
    pieces["stop"] = pieces["start"] + 60
    return pieces, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def same_people(found, who):
    return len(set(zip(found, who, strict=True))) == len(set(found)) == len(set(who))


@pytest.mark.parametrize("line", [0, 1])
@pytest.mark.parametrize(
    "who",
    [[0] * 5, [0] * 1500, [*np.arange(24) // 4 % 2], [*np.arange(1200) // 6 % 20]],
    ids=["a sentence", "a lecture", "half a minute", "twenty"],
)
def test_everyone_is_found_on_any_line(who, line):
    assert same_people(group(*conversation(who, line=line), ANY), who)


@pytest.mark.parametrize("before", [[0] * 3, [*np.arange(2000) // 5 % 2]], ids=["short", "long"])
def test_three_seconds_of_a_distinct_voice_make_a_person(before):
    who = [*before, 2, 2, 2]
    assert same_people(group(*conversation(who), ANY), who)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 7), max_size=60), st.integers(1, 9), st.integers(0, 3))
def test_the_number_of_people_is_within_the_users_bounds(who, least, more):
    found = group(*conversation(who), SpeakerCounts(least, least + more))
    assert min(least, len(who)) <= len(set(found)) <= least + more


def test_who_says_least_gives_way_to_a_limit():
    who = [0] * 50 + [1] * 50 + [2] * 4
    assert same_people(group(*conversation(who), SpeakerCounts(1, 2))[:100], who[:100])


def test_overlap_is_two_people_though_it_sounds_like_one():
    who = [0] * 10 + [1] * 10 + [0] * 3
    pieces, vectors = conversation(who)
    pieces[21]["start"], pieces[21]["stop"] = pieces[20]["start"] + 5, pieces[20]["stop"]
    pieces["frames"][21], pieces["clean"][21] = 12, False
    found = group(pieces, vectors, ANY)
    assert (found[20], found[21]) == (found[0], found[10])

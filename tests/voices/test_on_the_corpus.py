"""Enrolling and naming people who are hard to tell apart, in public recordings."""

import numpy as np
import pytest
import soundfile

import streamseg
from streamseg.apps.evaluation.rttm import read_labels
from tests.support.replay import merged_turns
from tests.support.replay import turns as first_turns

RATE = 16_000
pytestmark = pytest.mark.corpus


def read(path):
    """The audio, and for each speaker whether they talk at each sample."""
    audio, talks = soundfile.read(path, dtype="float32")[0], {}
    for speaker, start, end in read_labels(path.with_suffix(".rttm")).turns:
        talks.setdefault(speaker, np.zeros(len(audio), bool))[round(start * RATE) : round(end * RATE)] = True
    return audio, talks


async def test_a_sample_of_two_like_voices_is_refused(corpus, models, tmp_path):
    audio, talks = read(corpus / "composed-dev-6spk.opus")
    pair = [audio[talks[speaker] & (sum(talks.values()) == 1)][-3 * RATE :] for speaker in ("ls1898", "ls669")]
    async with streamseg.Engine(models=models, voices=tmp_path / "voices.json", embedder="builtin") as engine:
        with pytest.raises(streamseg.VoiceError, match="more than one speaker"):
            await engine.enroll("Ada", np.concatenate(pair), rate=RATE)


@pytest.mark.slow
async def test_a_newcomers_first_turns_do_not_go_out_under_anothers_name(corpus, models, tmp_path):
    audio, talks = read(corpus / "composed-dev-3spk.opus")
    async with streamseg.Engine(models=models, voices=tmp_path / "voices.json", device="cpu", threads=1) as engine:
        for speaker, own in talks.items():
            await engine.enroll(speaker, audio[own & (sum(talks.values()) == 1)][-8 * RATE :], rate=RATE)
        events = [event async for event in engine.listen(audio[: 39 * RATE], rate=RATE)]
    names = {event.speaker: event.name for event in events if isinstance(event, streamseg.SpeakerNamed)}
    assert sorted(names.values()) == sorted(talks)
    assert {turn.speaker for turn in merged_turns(events)} == set(names)
    turns = [turn for turn in first_turns(events) if turn.speaker in names and turn.end - turn.start > 0.5]
    shares = [talks[names[turn.speaker]][round(turn.start * RATE) : round(turn.end * RATE)].mean() for turn in turns]
    assert len(shares) >= 8
    assert min(shares) > 0.6

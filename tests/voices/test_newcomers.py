"""Known people who begin to speak over each other, in a public recording."""

import numpy as np
import pytest
import soundfile

import streamseg
from streamseg.apps.evaluation.rttm import read_rttm

RATE = 16_000


@pytest.mark.corpus
async def test_a_newcomers_first_turns_do_not_go_out_under_anothers_name(corpus, models, tmp_path):
    path = corpus / "composed-dev-3spk.opus"
    audio, talks = soundfile.read(path, dtype="float32")[0], {}
    for speaker, start, end in read_rttm(path.with_suffix(".rttm")):
        talks.setdefault(speaker, np.zeros(len(audio), bool))[round(start * RATE) : round(end * RATE)] = True
    async with streamseg.Engine(models=models, voices=tmp_path / "voices.json", device="cpu", threads=1) as engine:
        for speaker, own in talks.items():
            await engine.enroll(speaker, audio[own & (sum(talks.values()) == 1)][-8 * RATE :], rate=RATE)
        events = [event async for event in engine.listen(audio[: 39 * RATE], rate=RATE)]
    names = {event.speaker: event.name for event in events if isinstance(event, streamseg.SpeakerNamed)}
    assert sorted(names.values()) == sorted(talks)
    turns = [event for event in events if isinstance(event, streamseg.TurnEnded) and event.end - event.start > 0.5]
    shares = [talks[names[turn.speaker]][round(turn.start * RATE) : round(turn.end * RATE)].mean() for turn in turns]
    assert len(shares) >= 8
    assert min(shares) > 0.6

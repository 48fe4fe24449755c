"""Several sources as the channels of one."""

import subprocess

import numpy as np
import pytest

from streamseg import SettingsError, Source, SourceError, TurnEnded
from streamseg.audio.items import Loss, Notice
from streamseg.sources.multi_source import Aligner
from tests.support import STREAMSEG
from tests.support.contract import check_run, of, parse
from tests.support.recordings import Collected, encode, read, talk
from tests.support.scripted_pipeline import voices


def live(rates, seconds, away=((), ())):
    """Sources whose samples are the true time at which they were taken, in packets that come up to 60 ms late."""
    random, arrivals = np.random.default_rng(0), []
    for index, rate in enumerate(rates):
        late = 0.0
        for times in np.arange(round(seconds * rate) // 320 * 320).reshape(-1, 320) / rate + 0.3 * index + 1:
            late = max(late, times[-1] + random.uniform(0, 0.06))
            if not away[index] or not away[index][0] < times[0] < away[index][1]:
                arrivals.append((late, len(arrivals), index, times.astype(np.float32)))
        if len(away[index]) == 3:
            arrivals.append((away[index][0] + 0.2, 0, index, Notice("source_lost", "Lost.", outage=True)))
    aligner, items = Aligner(len(rates)), []
    for now, _, index, item in sorted(arrivals):
        aligner.add(index, item, now)
        while taken := aligner.take(wait=False):
            items += taken
    return Collected(items), np.concatenate([item for item in items if isinstance(item, np.ndarray)])


@pytest.mark.parametrize("rates", [(16000, 16016), (16080, 15920)])
def test_clocks_that_drift_stay_together(rates):
    received, audio = live(rates, 120)
    both = audio[3 * 16000 : -2 * 16000]
    assert np.abs(both[:, 0] - both[:, 1]).max() < 0.035
    assert np.abs(np.diff(both, axis=0)).max() < 0.001  # There is no jump.
    assert received.seconds == pytest.approx(120, abs=0.1) and not received.losses


@pytest.mark.parametrize("away", [(5, 9), (5, 9, "told")])
def test_a_source_that_is_away_is_silent_and_comes_back_in_step(away):
    received, audio = live((16000, 16000), 15, ((), away))
    assert np.diff(audio[:, 0]).max() < 0.001 and not audio[5 * 16000 : 7 * 16000, 1].any()
    assert np.abs(np.subtract(*audio[9 * 16000 : 14 * 16000].T)).max() < 0.035
    assert [notice[::2] for notice in received.notices] == [("source_lost" if "told" in away else "channel_gap", False)]
    assert not received.losses


def test_a_backlog_after_a_busy_moment_is_not_lost():
    aligner, items = Aligner(2), []
    for tick in range(1, 400):
        for index in range(2):
            aligner.add(index, np.full(320, tick, np.float32), 6.0 if 100 < tick < 300 else tick / 50)
        items += aligner.take(wait=False)
    assert np.array_equal(np.concatenate(items).T, [np.arange(1, 400).repeat(320)] * 2)


def test_when_all_are_lost_it_is_one_gap():
    received, audio = live((16000, 16000), 15, [(5, 9, "told")] * 2)
    assert [notice.outage for notice in received.notices] == [False, True]
    assert received.losses == [Loss(pytest.approx(4 * 16000, abs=1600), "source_lost")]
    assert np.abs(np.subtract(*audio[-3 * 16000 : -16000].T)).max() < 0.035


async def test_files_are_lined_up_and_last_as_long_as_the_longest(tmp_path):
    one, other = encode(talk(1), tmp_path / "a.wav"), encode(np.c_[talk(20), 0 * talk(20)], tmp_path / "b.flac")
    async with Source([one, other]) as source:
        assert (source.name, source.duration, source.live) == ("a-b", 20, False)
        audio = np.concatenate([item async for item in source])
    assert np.array_equal(audio.T, [np.pad(talk(1), (0, 19 * 16000)), talk(20) / 2])
    assert (await read([one, other], split_channels=True)).items[0].shape[1] == 3
    (tmp_path / "c.wav").write_text("no audio")
    with pytest.raises(SourceError, match=r"c\.wav"):
        await read([one, tmp_path / "c.wav"])
    for specs in ([], ["-", "-"], [one] * 33):
        with pytest.raises(SettingsError):
            Source(specs)


@pytest.mark.slow
def test_the_command_takes_several_sources_or_splits_one(tmp_path, no_networks):
    sides = [voices((1, 0.5, 1.5), seconds=4), voices((1, 2.5, 3.5), seconds=4)]
    files = [
        encode(audio, tmp_path / f"{n}.wav", "-ar 8000") for n, audio in enumerate([*sides, np.column_stack(sides)])
    ]
    for arguments in (files[:2], [files[2], "--split-channels"]):
        events = check_run(parse(subprocess.check_output([*STREAMSEG, "run", *arguments])))
        assert [(turn.speaker, round(turn.start, 1)) for turn in of(TurnEnded, events)] == [("S1", 0.5), ("S2", 2.5)]

"""Missing audio is reported by every command that reads it, and kept in the meeting."""

import subprocess
from pathlib import Path

import pytest
import soundfile

from streamseg import Engine, Meeting
from tests.support import program
from tests.support.commands import streamseg
from tests.support.scripted_pipeline import voices
from tests.support.web import web_server


@pytest.fixture
def talk(tmp_path, monkeypatch, no_networks):
    """Three people, of whom the second speaks only between 4 and 8 s."""
    monkeypatch.chdir(tmp_path)
    soundfile.write("whole.wav", voices((1, 0.5, 3), (2, 5, 7), (3, 9, 11), seconds=12), 16000)
    return [program("ffmpeg"), "-v", "error", "-i", "whole.wav"]


@pytest.fixture
def holed(talk):
    """The talk without its packets from 4 to 8 s, and with its sound starting 2 s after its picture."""
    picture = ["-f", "lavfi", "-i", "color=s=16x16:r=2:d=14", "-c:v", "mpeg4"]
    hole = ["-af", "aselect='not(between(t,4,8))',asetpts=PTS+2/TB", "-c:a", "flac"]
    Path("in").mkdir()
    subprocess.run([*talk, *picture, *hole, "in/a.mkv"], check=True)
    return "in/a.mkv"


def spans(meeting):
    return [(pytest.approx(gap.start, abs=0.3), pytest.approx(gap.end, abs=0.3), gap.reason) for gap in meeting.gaps]


async def test_missing_hls_segments_draw_a_warning_and_are_one_gap(talk, tmp_path):
    subprocess.run([*talk, "-c:a", "aac", "-hls_time", "2", "-hls_playlist_type", "vod", "a.m3u8"], check=True)
    for name in ("a2.ts", "a3.ts"):
        Path(name).unlink()
    warnings = []
    with web_server(tmp_path) as url:
        async with Engine() as engine:
            meeting = await engine.diarize(f"{url}/a.m3u8", on_warning=warnings.append)
    assert spans(meeting) == [(4, 8, "missing")]
    assert warnings[-1].code == "missing_audio"
    assert f"{meeting.gaps[0].start:.2f} to {meeting.gaps[0].end:.2f} s" in warnings[-1].message


@pytest.mark.parametrize(
    ("command", "message"), [("diarize --output m.json", "are missing: "), ("run --save m.json", "No audio from")]
)
@pytest.mark.slow
def test_the_meeting_has_its_gaps_on_the_players_clock(holed, command, message):
    assert message in streamseg(*command.split(), holed).stderr
    assert spans(Meeting.load("m.json")) == [(6, 10, "missing")]


def test_an_evaluation_tells_of_a_gap(holed):
    Path("in/a.rttm").write_text("SPEAKER a 1 0.5 2.5 <NA> <NA> A <NA> <NA>\n")
    assert "a.mkv: No audio from" in streamseg("evaluate", "in").stderr

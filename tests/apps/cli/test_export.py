"""`export` with edits of spans, and with several meetings."""

from pathlib import Path

import pytest

from streamseg import Meeting, Turn, Word
from tests.support.commands import streamseg


@pytest.fixture(autouse=True)
def _two_meetings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("all").mkdir()
    words = [Word("Hullo", 61, 62, "S1"), Word("there", 63, 64, "S1")]
    Meeting(70, [Turn("S1", 60, 65), Turn("S2", 66, 67)], words=words).save("all/a.json")
    Meeting(9, [Turn("S2", 0, 1), Turn("S3", 2, 4)]).save("all/b.json")


def test_spans_are_given_in_seconds_or_as_a_transcript_shows_them():
    edits = ["--assign", "1:02.5-00:01:05=Ada L", "--correct", "61-62=Hello = hi", "--title", "Monday"]
    streamseg("export", "all/a.json", *edits, "--output", "all/a.json")
    meeting = Meeting.load("all/a.json")
    assert [(meeting.labels[each.speaker], each.text) for each in meeting.paragraphs] == [
        ("S1", "Hello = hi"),
        ("Ada L", "there"),
    ]
    assert meeting.title == "Monday"


def test_several_meetings_are_edited_where_they_have_the_speaker_or_not_at_all():
    before = Path("all/a.json").read_bytes()
    in_place = ["--format", "json", "--output", "all"]
    assert (
        "no speaker 'S9'"
        in streamseg("export", "all", "--rename", "S1=Ada", "--merge", "S9=S1", *in_place, status=2).stderr
    )
    assert Path("all/a.json").read_bytes() == before
    streamseg("export", "all", "--rename", "S1=Ada", "--merge", "S3=Ada", *in_place)
    assert [Meeting.load(f"all/{name}.json").labels for name in "ab"] == [{"S1": "Ada", "S2": "S2"}] * 2
    streamseg("export", "all/a.json", "all/b.json", "--format", "srt", "--output", "subtitles")
    assert ["Ada" in Path(f"subtitles/{name}.srt").read_text() for name in "ab"] == [True, True]

"""`Meeting` and its file. version-1.json is frozen: every release must open it."""

import json
import resource
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from streamseg import Meeting, SettingsError, StreamsegError, Turn, Word

SAMPLE = Path(__file__).with_name("version-1.json")


@pytest.fixture
def meeting():
    return Meeting.load(SAMPLE)


def test_version_1_opens_and_is_written_again_unchanged(meeting, tmp_path):
    assert (meeting.duration, meeting.names) == (12.5, {"S1": "Ada Lovelace", "S3": "李雷"})
    assert meeting.talk_time == {"S1": 5.5, "S2": 3.0, "S3": 2.0}
    assert (meeting.turns[1], meeting.words[-1]) == (Turn("S2", 3.5, 6.5), Word("Bye.", 12.0, 12.4, None))
    meeting.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_bytes()) == json.loads(SAMPLE.read_bytes())
    assert "words" not in json.loads(Meeting(1.0).to_json())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_edited_by_hand_opens(meeting, tmp_path, encoding):
    edited = json.loads(SAMPLE.read_bytes()) | {"title": "Monday", "version": 1.0, "duration": "12.5"}
    edited["turns"].reverse()
    del edited["speakers"]["S2"], edited["speakers"]["S1"]["talk_time"]
    (tmp_path / "m").write_text(json.dumps(edited, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert Meeting.load(tmp_path / "m") == meeting


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "newer streamseg"),
        ("streamseg-meeting", "streamseg-voices", "no meeting file"),
        ("]}\n", "", "damaged"),
        ('"end":4.0', '"end":0.1', r"before it starts.*turns\[0\]"),
        ('"start":3.5', '"start":"nan"', r"turns\[1\].start"),
        ('"start":3.5', '"start":-1', r"turns\[1\].start"),
        ('"duration":12.5', '"duration":1e300', "duration"),
        ('"speaker":"S2"', '"speaker":"<b>\\n"', r"turns\[1\].speaker"),
        ('"duration"', '"x":' + "[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "m").write_bytes(SAMPLE.read_bytes().replace(old.encode(), new.encode(), 1))
    with pytest.raises(SettingsError, match=message):
        Meeting.load(tmp_path / "m")


def test_a_merge_joins_turns_and_hands_on_words_and_name(meeting):
    meeting.merge("S3", "S2").merge("Ada Lovelace", "S3")
    assert meeting.turns == [Turn("S2", 0.5, 6.5), Turn("S2", 7.0, 10.5)]
    assert (meeting.names, meeting.talk_time) == ({"S2": "李雷"}, {"S2": 9.5})
    assert {word.speaker for word in meeting.words} == {"S2", None}
    with pytest.raises(SettingsError, match="one speaker already"):
        meeting.merge("S1", "S2")
    with pytest.raises(SettingsError, match=r"no speaker 'S9'. Its speakers: S2 \(李雷\)"):
        meeting.rename("S9", "Bo")


def test_one_name_is_one_person_and_two_people_never_share_a_label(meeting):
    assert meeting.rename("S3", "S2").labels == {"S1": "Ada Lovelace", "S2": "S2", "S3": "S2 (S3)"}
    assert meeting.rename("S3", "Ada_Lovelace").labels["S1"] == "Ada Lovelace (S1)"
    assert meeting.rename("S3", "Ada Lovelace").by_person().talk_time == {"S1": 7.0, "S2": 3.0}


def test_words_get_their_speakers_and_keep_their_order(meeting):
    words = Meeting(meeting.duration, meeting.turns).add_words(reversed(meeting.words)).words
    assert words == meeting.words[::-1]
    with pytest.raises(SettingsError, match="not usable"):
        meeting.add_words([{"word": "a", "start": float("nan"), "end": 1}])


def test_a_failed_save_keeps_the_last_copy_and_a_good_one_its_mode_and_links(meeting, tmp_path):
    Meeting(1.0).save(tmp_path / "m.json")
    (tmp_path / "m.json").chmod(0o640)
    (tmp_path / "link").symlink_to("m.json")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(StreamsegError, match=r"Cannot write .*link"):
            meeting.save(tmp_path / "link")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Meeting.load(tmp_path / "m.json") == Meeting(1.0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "m.json"]
    meeting.save(tmp_path / "link")
    assert Meeting.load(tmp_path / "m.json") == meeting
    assert stat.S_IMODE((tmp_path / "m.json").stat().st_mode) == 0o640


def test_pandas_and_pyannote_get_the_turns_under_their_labels(meeting):
    frame = meeting.to_dataframe()
    assert list(frame.columns) == ["start", "end", "speaker"]
    assert frame.values.tolist()[:2] == [[0.5, 4.0, "Ada Lovelace"], [3.5, 6.5, "S2"]]
    assert meeting.to_annotation().chart() == [("Ada Lovelace", 5.5), ("S2", 3.0), ("李雷", 2.0)]


def test_neither_is_imported_until_it_is_asked_for(meeting, monkeypatch):
    code = "import sys, streamseg; streamseg.Meeting.load(sys.argv[1])._repr_html_(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, SAMPLE], text=True).split()
    assert "streamseg" in loaded
    assert not {"pandas", "pyannote"} & set(loaded)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        meeting.to_dataframe()


def test_a_sentence_that_starts_in_overlap_belongs_to_the_one_who_finishes_it():
    def speakers(text):
        words = [Word(word, start, start + 0.9) for start, word in enumerate(text.split())]
        return "".join(w.speaker[1] for w in Meeting(9, [Turn("S1", 0, 4), Turn("S2", 2, 6)]).add_words(words).words)

    assert speakers("It fell. I can mend it.") == "112222"
    assert speakers("It fell. Oh no. Mend it.") == "112222"  # S2 begins just as that sentence does.
    assert speakers("It fell down. Again. Mend it.") == "111122"
    assert speakers("Oh. It fell down I see.") == "111122"


def test_keys_that_a_user_added_stay_with_what_they_were_added_to():
    edited = json.loads(SAMPLE.read_bytes()) | {"title": "Monday", "x": {"big": 10**30, "list": [None, "\x9b"]}}
    edited["speakers"] |= {"S9": {"name": None, "talk_time": 0, "absent": True}}
    edited["speakers"]["S1"] |= {"role": "chair"}
    edited["speakers"]["S2"] |= {"role": "guest", "email": "b@example.org"}
    first = edited["turns"][0]
    edited["turns"][:1] = [first | {"end": 2.0, "topic": "a"}, first | {"start": 2.0, "topic": "b"}]
    edited["turns"][2]["checked"] = edited["words"][2]["score"] = 0.5
    edited["gaps"] = [{"start": 11.0, "end": 11.5, "reason": "missing", "note": "cable"}]
    meeting = Meeting.from_json(json.dumps(edited).encode())
    assert json.loads(meeting.to_json()) == edited

    merged = json.loads(meeting.merge("S2", "S1").to_json())
    assert (merged["speakers"]["S1"]["role"], merged["speakers"]["S1"]["email"]) == ("chair", "b@example.org")
    assert merged["turns"][:3] == [*edited["turns"][:2], edited["turns"][2] | {"speaker": "S1"}]
    assert merged["words"][2] == edited["words"][2] | {"speaker": "S1"}

    del meeting.turns[-1]
    assert Meeting.from_json(meeting.to_json()).turns == meeting.turns

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamseg
from streamseg.apps.evaluation.rttm import RttmError, read_labels, read_uem
from streamseg.apps.evaluation.scoring import Turn

FIRST = "SPEAKER talk 1 0.50 2.25 <NA> <NA> Zoë <NA> <NA>\n"
SECOND = "SPEAKER talk 1 2.00 1.00 <NA> <NA> Bob <NA> <NA>\n"
PLAIN = FIRST + SECOND
TURNS = [Turn("Zoë", 0.5, 2.75), Turn("Bob", 2, 3)]
SAVED = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(" ", "\t"),
    "aligned": "  " + PLAIN.replace(" ", "  \u00a0"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last line break": PLAIN.rstrip(),
    "byte-order marks": f"\ufeff{FIRST}\ufeff{SECOND}",
    "UTF-16": PLAIN.encode("utf-16"),
    "decomposed accents": PLAIN.replace("ë", "e\u0308"),
    "comments and blank lines": f";; one\n\n# two\n{FIRST.rstrip()} ;; three\n \t\n{SECOND.rstrip()} # four\n",
    "comments after eight fields": PLAIN.replace(" <NA> <NA>\n", " # 2 people\n"),
    "comments that look like fields": PLAIN.replace("\n", " # 2 <NA>\n"),
    "a numbered file id": PLAIN.replace("talk", "talk # 2"),
    "other records": f"SPKR-INFO talk 1 <NA> <NA> <NA> unknown Bob <NA> <NA>\n{PLAIN}",
    "nine fields": PLAIN.replace(" <NA>\n", "\n"),
    "eight fields": PLAIN.replace(" <NA> <NA>\n", "\n"),
    "confidences": PLAIN.replace(" <NA> <NA>\n", " 0.9 <NA>\n"),
    "bare NA": PLAIN.replace("<NA>", "NA"),
    "other spellings of numbers": PLAIN.replace("0.50", ".5").replace("2.00", "2e0"),
    "another file id": PLAIN.replace("talk", "<NA>"),
    "a file id with spaces": PLAIN.replace("talk", "weekly talk 2"),
    "an empty turn": PLAIN + SECOND.replace("1.00", "0"),
    "other recordings too": SECOND.replace("talk", "other") + PLAIN,
}


def read(folder, content):
    (folder / "talk.rttm").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(folder / "talk.rttm").turns


@pytest.mark.parametrize("form", SAVED)
def test_it_reads_files_as_people_save_them(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == TURNS


@pytest.mark.parametrize(
    "name", ["Speaker 2", "Speaker #2", "Mary Ann Lee", "2", "李雷", "NA", "Caller # A", "# 1", "a ;; b"]
)
def test_a_name_is_kept_whole(tmp_path, name):
    assert read(tmp_path, SECOND.replace("Bob", name))[0].speaker == name


def test_names_in_a_legacy_encoding_stay_apart(tmp_path):
    first, second = read(tmp_path, PLAIN.replace("Bob", "Zoé").encode("cp1252"))
    assert first.speaker != second.speaker


def test_an_empty_file_means_that_nobody_speaks(tmp_path):
    assert read(tmp_path, ";; nothing\n") == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("SPEAKER talk 1 2.00", "4 fields"),
        ("2.00 3.00 Bob", "starts with '2.00'"),
        (SECOND.replace(" ", ","), "starts with 'SPEAKER,talk"),
        (SECOND.replace("2.00", "2,00"), "start is '2,00'"),
        (SECOND.replace("2.00", "0:02"), "start is '0:02'"),
        (SECOND.replace("2.00", "-2"), "start is -2"),
        (SECOND.replace("1.00", "nan"), "duration is 'nan'"),
        (SECOND.replace("1.00", "-1"), "duration is -1"),
        (SECOND.replace("1.00", "1e999"), "duration is 1e999"),
        (SECOND.replace(" 1 ", " "), "duration is '<NA>'"),
        (SECOND.replace("Bob", "<NA>"), "names no speaker"),
        (SECOND.replace("<NA> Bob", "Bob"), "names no speaker"),
        (SECOND.rstrip() + SECOND, "too many fields"),
    ],
)
def test_a_broken_line_is_named(tmp_path, line, cause):
    with pytest.raises(RttmError, match=f"talk.rttm, line 3: .*{cause}"):
        read(tmp_path, f"{FIRST}\r\n{line}")


def test_labels_of_several_other_recordings_are_refused(tmp_path):
    with pytest.raises(RttmError, match="line 2: the file id changes from 'a' to 'b'"):
        read(tmp_path, FIRST.replace("talk", "a") + SECOND.replace("talk", "b"))


@pytest.mark.parametrize("stem", ["Speaker", "Caller #"])
@pytest.mark.parametrize("end", ["", " <NA>", " <NA> <NA>", " 0.9", " 0.9 <NA>", " <NA> 0", " <NA> <NA> # loud"])
def test_numbered_names_stay_apart_with_any_number_of_fields(tmp_path, stem, end):
    names = [f"{stem} {number}" for number in range(3)]
    lines = "".join(f"SPEAKER a talk 1 {n} 1 <NA> <NA> {name}{end}\n" for n, name in enumerate(names))
    assert [turn.speaker for turn in read(tmp_path, lines)] == names


def test_a_whole_confidence_beside_others_is_no_part_of_the_name(tmp_path):
    lines = SECOND.replace("Bob <NA>", "Bob 1") + SECOND.replace("Bob <NA>", "Bob 0.5")
    assert [turn.speaker for turn in read(tmp_path, lines)] == ["Bob", "Bob"]


def test_a_uem_file_has_numbered_file_ids_and_comments(tmp_path):
    (tmp_path / "a.uem").write_text("call # 1 1 0 10 # up to 10\ncall # 2 1 0 20\n")
    assert read_uem(tmp_path / "a.uem") == {"call_#_1": [(0, 10)], "call_#_2": [(0, 20)]}


AWKWARD = st.lists(st.sampled_from(["<NA>", "NA", "-", "#", ";;", "//", "1", "0.5", "a"]), min_size=1, max_size=2)


@given(names=st.lists(AWKWARD.map(" ".join), min_size=1, max_size=8, unique=True), title=AWKWARD.map(" ".join))
def test_what_we_write_we_read_with_everyone_apart(tmp_path, names, title):
    ids = {f"S{number}": name for number, name in enumerate(names, 1)}
    meeting = streamseg.Meeting(9, [streamseg.Turn(id, at, at + 1) for at, id in enumerate(ids)], ids)
    assert len({turn.speaker for turn in read(tmp_path, meeting.render("rttm", title))}) == len(names)

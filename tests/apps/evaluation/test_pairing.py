import asyncio
import shutil

from streamseg.apps.evaluation.pairing import pair_files
from tests.support import recording


def pair(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    pairs, unpaired = asyncio.run(pair_files(folder))
    return {pair.name: pair.rttm.relative_to(folder).as_posix() for pair in pairs}, [name for name, _ in unpaired]


def test_files_pair_by_name_and_the_rest_is_reported(tmp_path):
    names = (
        "a.WAV",
        "a.RTTM",
        "a.txt",
        "v1.2.opus",
        "v1.2.rttm",
        "b.mp3",
        "c.rttm",
        "README.md",
        "._a.rttm",
        ".git/a.wav",
    )
    assert pair(tmp_path, *names) == ({"a.WAV": "a.RTTM", "v1.2.opus": "v1.2.rttm"}, ["b.mp3", "c.rttm"])


def test_labels_may_have_a_folder_of_their_own(tmp_path):
    assert pair(tmp_path, "audio/a.wav", "labels/a.rttm") == ({"audio/a.wav": "labels/a.rttm"}, [])


def test_a_recording_does_not_borrow_its_namesakes_labels(tmp_path):
    assert pair(tmp_path, "mon/a.wav", "mon/a.rttm", "tue/a.wav") == ({"mon/a.wav": "mon/a.rttm"}, ["tue/a.wav"])


def test_two_candidates_are_not_guessed_between(tmp_path):
    assert pair(tmp_path, "a.wav", "x/a.rttm", "y/a.rttm") == ({}, ["a.wav", "x/a.rttm", "y/a.rttm"])


def test_a_recording_of_any_suffix_is_found_in_a_linked_folder(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(recording("solo-john"), tmp_path / "elsewhere/a.voice")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/audio").symlink_to("../elsewhere")
    assert pair(tmp_path / "in", "a.rttm") == ({"audio/a.voice": "a.rttm"}, [])

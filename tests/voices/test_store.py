import os
import resource
import signal
import stat
import subprocess
import sys

import pytest

from streamseg import VoiceError, Voices
from streamseg.voices.file import Model, VoiceFile
from tests.support import ROOT

MODEL = Model("campplus", "abc")
WRITER = """
import sys
from streamseg.voices.file import Model, VoiceFile
for n in range(int(sys.argv[3])):
    VoiceFile(sys.argv[1]).save(Model("campplus", "abc"), f"{sys.argv[2]}{n}", [0.0] * 191 + [1.0], 5.0)
    print(flush=True)
"""


def writer(path, prefix, count):
    return subprocess.Popen([sys.executable, "-c", WRITER, path, prefix, str(count)], stdout=subprocess.PIPE, cwd=ROOT)


def vector(*start):
    return [*map(float, start), *[0.0] * (192 - len(start))]


def names(store):
    return [voice.name for voice in store]


def test_reading_stores_nothing(tmp_path):
    store = Voices(tmp_path / "deep/voices.json")
    assert names(store) == []
    with pytest.raises(VoiceError, match="No voice named 'Ann'"):
        store.remove("Ann")
    assert list(tmp_path.iterdir()) == []


def test_the_store_is_its_owners_alone(tmp_path):
    before = os.umask(0)
    try:
        VoiceFile(tmp_path / "new/voices.json").save(MODEL, "Ann", vector(1), 5.0)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_removal_leaves_no_trace(tmp_path):
    store = Voices(tmp_path)
    VoiceFile(store.path).save(MODEL, "Annabel", vector(0.28, 0.96), 5.0)
    VoiceFile(store.path).save(MODEL, "Bo", vector(1), 5.0)
    (tmp_path / "voices.json.new").write_bytes(store.path.read_bytes())  # A killed writer leaves this.
    store.remove("Annabel")
    left = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert names(store) == ["Bo"]
    assert b"Annabel" not in left
    assert b"0.96" not in left
    store.remove("Bo")
    assert not any(path.stat().st_size for path in tmp_path.iterdir())


@pytest.mark.parametrize("name", ["李雷", "../../x", 'O"Brien\\', "a\nb", "👩\u200d💻", "مريم", "<b>&"])
def test_names_are_any_text_and_a_second_enrolment_replaces_the_first(tmp_path, name):
    store = Voices(tmp_path / "v")
    VoiceFile(store.path).save(MODEL, name, vector(1), 5.0)
    VoiceFile(store.path).save(MODEL, name, vector(1), 7.0)
    assert [(voice.name, voice.seconds) for voice in Voices(tmp_path / "v")] == [(name, 7.0)]


@pytest.mark.parametrize(
    ("model", "message"), [(Model("resnet34", "d"), "with resnet34"), (Model("campplus", "d"), "other weights")]
)
def test_another_model_is_refused(tmp_path, model, message):
    store = Voices(tmp_path / "v")
    VoiceFile(store.path).save(MODEL, "Ann", vector(1), 5.0)
    with pytest.raises(VoiceError, match=f"made by campplus.*{message}"):
        VoiceFile(store.path).save(model, "Bo", vector(1), 5.0)
    assert names(store) == ["Ann"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"format":"streamseg-voices","version":1,"mod', "damaged"),
        (b"my diary", "no store of voices"),
        (b"\xff\xfe", "no store of voices"),
        (b'{"format":"streamseg-voices","version":2}', "newer streamseg"),
    ],
)
def test_a_file_that_cannot_be_read_is_never_overwritten(tmp_path, data, message):
    (tmp_path / "v").write_bytes(data)
    with pytest.raises(VoiceError, match=message):
        VoiceFile(tmp_path / "v").save(MODEL, "Ann", vector(1), 5.0)
    assert (tmp_path / "v").read_bytes() == data


def test_format_1_opens(tmp_path):
    (tmp_path / "v").write_text(
        '{"format":"streamseg-voices","version":1,"model":{"embedder":"campplus","sha256":"abc"},"voices":'
        '[{"name":"Zoë","seconds":6.5,"enrolled":"2026-12-25T09:00:00Z","vector":[0.6,0.8' + ",0" * 190 + "]}]}",
        encoding="utf-8",
    )
    assert list(Voices(tmp_path / "v")) == [("Zoë", 6.5, "2026-12-25T09:00:00Z")]
    assert VoiceFile(tmp_path / "v").entries(MODEL)[0].vector == vector(0.6, 0.8)


def test_two_writers_at_once_lose_nothing(tmp_path):
    for process in [writer(tmp_path / "v", prefix, 60) for prefix in "ab"]:
        process.communicate()
    assert sorted(names(Voices(tmp_path / "v"))) == sorted(f"{prefix}{n}" for prefix in "ab" for n in range(60))


def test_a_kill_during_writes_keeps_all_that_was_saved(tmp_path):
    saved = set()
    for prefix in "abc":
        with writer(tmp_path / "v", prefix, 5000) as process:
            for n in range(20):
                assert process.stdout.readline()
                saved.add(f"{prefix}{n}")
            process.send_signal(signal.SIGKILL)
        assert saved <= set(names(Voices(tmp_path / "v")))


def test_a_failed_write_leaves_the_old_store_and_no_draft(tmp_path):
    store = Voices(tmp_path)
    VoiceFile(store.path).save(MODEL, "Ann", vector(1), 5.0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (store.path.stat().st_size, limits[1]))
    try:
        with pytest.raises(VoiceError, match="Cannot write"):
            VoiceFile(store.path).save(MODEL, "Bo", vector(0, 1), 5.0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "voices.json.new").exists()
    assert names(store) == ["Ann"]


def test_listing_removes_the_draft_of_a_killed_writer(tmp_path):
    (tmp_path / "voices.json.new").write_text('{"voices": [{"name": "Ann", "vector": [0.2')
    assert names(Voices(tmp_path)) == []
    assert not (tmp_path / "voices.json.new").exists()


def test_root_leaves_the_store_to_its_owner(tmp_path):
    owner = (4321, 4321) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    os.chown(tmp_path, *owner)
    for name in ("Ann", "Bo"):
        VoiceFile(tmp_path / "new/voices.json").save(MODEL, name, vector(1), 5.0)
        assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.rglob("*")} == {owner}


def test_vectors_of_the_wrong_length_are_refused_and_can_be_removed(tmp_path):
    store = Voices(tmp_path)
    VoiceFile(store.path).save(MODEL, "Ann", [0.6, 0.8], 5.0)
    with pytest.raises(VoiceError, match="its vectors have 2 numbers, and those of campplus have 192"):
        VoiceFile(store.path).entries(MODEL)
    store.remove("Ann")
    assert VoiceFile(store.path).entries(MODEL) == []


def test_a_store_has_a_limit_in_bytes():
    with pytest.raises(VoiceError, match="over 96 MiB"):
        list(Voices("/dev/zero"))


@pytest.mark.parametrize(("name", "typed"), [("\u200b", "\u200b"), ("\x00\x1b", r"\x00\x1b"), ("Zoë", " Zoe\u0308")])
def test_a_stored_name_can_be_removed_even_if_it_shows_nothing(tmp_path, name, typed):
    store = Voices(tmp_path)
    VoiceFile(store.path).save(MODEL, name, vector(1), 5.0)
    assert names(store) == [name]
    store.remove(typed)
    assert names(store) == []


def test_added_samples_count_alike(tmp_path):
    store = Voices(tmp_path)
    VoiceFile(store.path).save(MODEL, "Ann", vector(1), 100.0, add=True)
    VoiceFile(store.path).save(MODEL, "Ann", vector(0, 1), 5.0, add=True)
    (entry,) = VoiceFile(store.path).entries(MODEL)
    assert (entry.seconds, entry.samples) == (105, 2)
    assert entry.vector == pytest.approx(vector(0.5**0.5, 0.5**0.5))

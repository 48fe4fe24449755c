"""`streamseg models`, and Whisper by name, against a hub of our own."""

import filecmp
import os
import signal
import subprocess

import pytest

from streamseg import Models
from streamseg.models.catalogue import MODELS, cache_folder
from tests.support import STREAMSEG, free_port, whisper

SEGMENTATION, CAMPPLUS = MODELS["segmentation"][0], MODELS["campplus"][0]


def run(*arguments, status=0):
    done = subprocess.run([*STREAMSEG, "models", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return {name: where.strip() for name, where in (line.split("  ", 1) for line in done.stdout.splitlines())}, done


def test_download_fetches_what_a_run_needs_and_the_list_says_where(hub, models):
    hub.files = {file.path: (models / file.name).read_bytes() for file in (SEGMENTATION, CAMPPLUS)}
    fetched, _ = run("download")
    assert fetched == {
        "segmentation": str(cache_folder() / SEGMENTATION.name),
        "campplus": str(cache_folder() / CAMPPLUS.name),
    }
    listed, _ = run()
    assert fetched.items() < listed.items()
    assert listed["builtin"].endswith(".safetensors")
    assert "`streamseg models download resnet34`" in listed["resnet34"]
    assert "not here" in listed["whisper base"]
    assert hub.requests == [SEGMENTATION.path, CAMPPLUS.path]


def test_download_fills_a_named_folder_and_fails_only_for_a_model_that_is_needed(hub, models, tmp_path):
    hub.files[SEGMENTATION.path] = (models / SEGMENTATION.name).read_bytes()
    _, done = run("download", "--models", tmp_path / "new", "--embedder", "auto")
    assert "HTTP 404" in done.stderr and "built-in embedder is used" in done.stderr
    assert (tmp_path / "new" / SEGMENTATION.name).is_file()
    run("download", "--models", tmp_path / "new", "--embedder", "campplus", status=1)


def test_a_damaged_file_in_a_named_folder_is_reported_and_left_alone(hub, tmp_path):
    (tmp_path / CAMPPLUS.name).write_bytes(b"mine")
    assert "not usable" in run("list", "campplus", "--models", tmp_path, status=1)[0]["campplus"]
    run("download", "campplus", "--models", tmp_path, status=1)
    assert (tmp_path / CAMPPLUS.name).read_bytes() == b"mine"


def test_a_misspelt_name_gets_the_right_ones(hub):
    assert "none of segmentation, campplus" in run("download", "camplus", status=2)[1].stderr


def test_ctrl_c_ends_a_download_that_hangs(hub, models):
    hub.files[SEGMENTATION.path] = hub.stalling((models / SEGMENTATION.name).read_bytes())
    with subprocess.Popen(
        [*STREAMSEG, "models", "download"], env=os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "999"}
    ) as job:
        try:
            assert hub.stalled.wait(120)
            job.send_signal(signal.SIGINT)
            assert job.wait(20) == 130
        finally:
            job.kill()


@pytest.fixture(scope="module")
def tiny():
    return whisper.fetch()


def test_a_whisper_that_an_earlier_release_cached_needs_no_network(tiny, hub, tmp_path):
    repository = tmp_path / "cache/huggingface/hub/models--Systran--faster-whisper-tiny"
    for folder in ("refs", "snapshots"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text("0" * 40)
    (repository / "snapshots" / ("0" * 40)).symlink_to(tiny)
    assert run("download", "tiny")[0]["whisper tiny"].startswith(str(repository))
    assert hub.tokens == set()


def test_a_short_name_finds_the_converted_original_in_a_named_folder(tiny, hub):
    assert run("download", "tiny", "--models", tiny.parent)[0] == {"whisper tiny": str(tiny)}
    assert hub.tokens == set()


def test_a_ready_made_model_is_preferred_and_copied_into_a_named_folder(tiny, hub, tmp_path, monkeypatch):
    def download_model(name, local_files_only):
        return tmp_path if local_files_only else tiny

    monkeypatch.setattr("faster_whisper.download_model", download_model)
    place = Models(tmp_path / "new").download("tiny")
    assert place.parent == tmp_path / "new"
    assert filecmp.cmp(place / "model.bin", tiny / "model.bin")
    assert hub.requests == []


def test_a_failed_download_of_whisper_names_the_cause_and_the_remedy(hub, monkeypatch):
    assert "HTTP 404. Check the name and the network" in run("download", "nobody/nothing", status=1)[1].stderr
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    assert "refused. Check the name and the network" in run("download", "base", status=1)[1].stderr


@pytest.mark.slow
def test_a_short_name_is_downloaded_once_from_the_real_hub_without_noise(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("STREAMSEG_MODELS", raising=False)
    fetched, done = run("download", "tiny")
    assert done.stderr == "streamseg: Downloading the speech model tiny, this once.\n"
    assert not list(tmp_path.rglob("*.partial"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert run("download", "tiny")[0] == fetched

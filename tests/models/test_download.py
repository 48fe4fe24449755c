"""First use, against a hub of our own on loopback."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import re
import socket
import subprocess
import sys
import termios

import pytest

from streamseg.errors import ModelError
from streamseg.models import builtin, catalogue, download, load
from streamseg.models.load import check_model, load_embedder, load_segmentation, obtain
from tests.support import free_port
from tests.support.hub import Hub

FIRST, SECOND, GATED = catalogue.MODELS["segmentation"]
(CAMPPLUS,) = catalogue.MODELS["campplus"]
LOAD = [sys.executable, "-c", "from streamseg.models.load import *; load_segmentation(None)"]


@pytest.fixture
def published(models):
    return (models / FIRST.name).read_bytes()


def cached():
    return sorted(path.name for path in catalogue.cache_folder().iterdir() if path.suffix != ".lock")


def test_the_first_use_downloads_quietly_and_the_next_needs_no_network(hub, models, published, capsys):
    hub.files[FIRST.path] = lambda handler: handler.begin(302, {"Location": "/cdn"})
    hub.files |= {"cdn": published, CAMPPLUS.path: (models / CAMPPLUS.name).read_bytes()}
    assert check_model("segmentation", None) is None
    for _ in range(2):
        load_segmentation(None)
        load_embedder("campplus", None)
    assert hub.requests == [FIRST.path, "cdn", CAMPPLUS.path]
    assert cached() == [CAMPPLUS.name, FIRST.name]
    assert check_model("segmentation", None) == catalogue.cache_folder() / FIRST.name
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_progress_bar(hub, published):
    hub.files[FIRST.path] = published
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run(LOAD, stderr=terminal, check=True, env=os.environ | {"TERM": "dumb"})
    assert "5.9/5.9 MB" in os.read(screen, 1 << 16).decode()
    for end in (screen, terminal):
        os.close(end)


def test_a_cut_near_the_end_is_resumed(hub, models, capsys, caplog):
    data, starts = (models / CAMPPLUS.name).read_bytes(), []

    def answer(handler):
        if not handler.is_probe:
            starts.append(handler.start)
        handler.send(data, cut_at=27_000_000 if len(starts) == 1 else None)

    hub.files[CAMPPLUS.path] = answer
    assert obtain("campplus", None).read_bytes() == data
    assert len(starts) == 2 and 20_000_000 < starts[1] <= 27_000_000
    assert capsys.readouterr().err == "" and "WARNING" not in caplog.text


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("request_number", [0, 1], ids=["probe", "download"])
def test_a_busy_hub_is_asked_again(hub, published, status, request_number):
    numbers = itertools.count()
    hub.files[FIRST.path] = lambda h: h.begin(status, {}) if next(numbers) == request_number else h.send(published)
    assert obtain("segmentation", None).read_bytes() == published


def test_a_server_that_always_breaks_off_and_cannot_resume_is_given_up(hub):
    def answer(handler):
        handler.begin(200, {"Content-Length": CAMPPLUS.size})
        handler.wfile.write(bytes(27_000_000))

    hub.files[CAMPPLUS.path] = answer
    with pytest.raises(ModelError, match="keeps breaking"):
        load_embedder("campplus", None)


@pytest.mark.parametrize("value", ["1", "true"])
def test_offline_asks_neither_hub_and_uses_the_cache(hub, published, monkeypatch, value):
    monkeypatch.setenv("HF_HUB_OFFLINE", value)
    for model in ("segmentation", "campplus"):
        with pytest.raises(ModelError, match=r"HF_HUB_OFFLINE is set.*--models"):
            obtain(model, None)
    (catalogue.cache_folder() / FIRST.name).write_bytes(published)
    load_segmentation(None)
    assert hub.tokens == set()


def test_the_token_goes_to_hugging_face_alone(hub, models, published, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    with Hub() as other:
        monkeypatch.setenv("MODELSCOPE_ENDPOINT", other.address)
        hub.files[FIRST.path] = lambda handler: handler.begin(302, {"Location": f"{other.address}/cdn"})
        other.files = {"cdn": published, CAMPPLUS.path: (models / CAMPPLUS.name).read_bytes()}
        obtain("segmentation", None)
        obtain("campplus", None)
    assert (hub.tokens, other.tokens) == ({"Bearer hf_secret"}, {None})


def test_a_token_opens_the_gated_source_and_a_refused_one_is_named_but_not_shown(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hub.files[GATED.path] = lambda handler: handler.begin(401, {})
    with pytest.raises(ModelError, match=r"pytorch_model.bin \(127.0.0.1 answered HTTP 401; check HF_TOKEN") as caught:
        load_segmentation(None)
    assert "hf_secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("refuses", r"127.0.0.1: .*refused"),
        ("drops packets", "127.0.0.1 did not answer in 0.5 s"),
        ("is silent", "127.0.0.1 did not answer in 0.5 s"),
        ("is never resolved", "127.0.0.1 did not answer in 0.5 s"),
        ("stays busy", "127.0.0.1 answered HTTP 429"),
    ],
)
def test_a_model_that_can_be_done_without_is_given_up_soon_with_a_short_cause(hub, monkeypatch, fault, cause):
    monkeypatch.setattr(load, "OPTIONAL_ANSWER_S", 1.5 if fault in ("refuses", "stays busy") else 0.5)
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, contextlib.ExitStack() as stack:
        port = listener.getsockname()[1]
        if fault == "refuses":
            listener.close()
        elif fault == "drops packets":  # The kernel does so once the backlog is full.
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        elif fault == "is never resolved":
            monkeypatch.setattr(socket, "getaddrinfo", lambda *_: hub.release.wait() and [])
        elif fault == "stays busy":
            hub.files[CAMPPLUS.path], port = lambda handler: handler.begin(429, {"Retry-After": 3600}), hub.server_port
        monkeypatch.setenv("MODELSCOPE_ENDPOINT", f"http://127.0.0.1:{port}")
        with pytest.raises(catalogue.MissingModelError) as caught:
            obtain("campplus", None)
    assert re.fullmatch(cause, caught.value.cause)


def cut_off(handler):
    handler.begin(200, {"Content-Length": FIRST.size})
    handler.wfile.write(bytes(1000))


def endless(handler):
    handler.begin(200, {})
    while True:
        handler.wfile.write(bytes(1 << 16))


FAULTS = {
    "HTTP 404": None,
    "HTTP 403": lambda handler: handler.begin(403, {}),
    "pinned SHA-256": bytes(FIRST.size),
    "peer closed": cut_off,
    "more than the file's 5897576 bytes": endless,
    "redirects": lambda handler: handler.begin(302, {"Location": handler.path}),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_failed_download_says_why_and_how_to_name_a_folder_and_leaves_nothing(hub, cause):
    hub.files[FIRST.path] = FAULTS[cause]
    with pytest.raises(ModelError, match=cause) as caught:
        load_segmentation(None)
    for part in ("--models DIR", "STREAMSEG_MODELS", FIRST.name, CAMPPLUS.name, SECOND.url):
        assert part in str(caught.value)
    assert GATED.url not in str(caught.value)
    assert cached() == []


def test_the_second_source_stands_in_and_is_then_enough(hub, monkeypatch):
    data = b"in place of the published ONNX file"
    second = dataclasses.replace(SECOND, size=len(data), sha256=hashlib.sha256(data).hexdigest())
    monkeypatch.setitem(catalogue.MODELS, "segmentation", (FIRST, second))
    hub.files = {FIRST.path: cut_off, SECOND.path: data}
    for _ in range(2):
        assert download.download("segmentation", catalogue.cache_folder()).read_bytes() == data
    assert hub.requests[0] == FIRST.path and hub.requests.count(SECOND.path) == 1


def test_a_hub_that_falls_silent_is_given_up(hub, published, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT", 0.1)
    hub.files[FIRST.path] = hub.stalling(published)
    with pytest.raises(ModelError, match="timed out"):
        load_segmentation(None)


def test_an_unreachable_mirror_is_named_without_its_password(hub, monkeypatch):
    monkeypatch.setenv("MODELSCOPE_ENDPOINT", f"http://me:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(ModelError, match=r"127\.0\.0\.1.*STREAMSEG_MODELS") as caught:
        load_embedder("campplus", None)
    assert "hunter2" not in str(caught.value)


def test_a_damaged_cache_is_replaced(hub, published):
    hub.files[FIRST.path] = published
    catalogue.cache_folder().mkdir(parents=True)
    (catalogue.cache_folder() / FIRST.name).write_bytes(published[:-4] + bytes(4))
    load_segmentation(None)
    assert (catalogue.cache_folder() / FIRST.name).read_bytes() == published


def test_a_cache_that_cannot_be_written_is_named(hub):
    catalogue.cache_folder().parent.mkdir(parents=True)
    catalogue.cache_folder().touch()
    with pytest.raises(ModelError, match=r"Cannot keep the segmentation model in .*--models"):
        load_segmentation(None)


def test_a_named_folder_never_downloads(hub, tmp_path):
    with pytest.raises(ModelError, match="lacks"):
        load_segmentation(tmp_path)
    assert hub.requests == []


def test_the_builtin_embedder_is_the_same_with_any_folder_and_asks_no_hub(hub, tmp_path):
    for folder in (None, tmp_path, tmp_path / "absent"):
        assert obtain("builtin", folder) == check_model("builtin", folder) == builtin.PATH
        assert load.embedder_digest("builtin", folder) == hashlib.sha256(builtin.PATH.read_bytes()).hexdigest()
        assert load_embedder("builtin", folder).output.weight.shape[0] == 192
    assert hub.tokens == set()


def test_a_damaged_builtin_embedder_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(builtin, "PATH", tmp_path / builtin.PATH.name)
    builtin.PATH.write_bytes(b"cut")
    with pytest.raises(ModelError, match="Install streamseg again"):
        load_embedder("builtin", None)


def test_two_processes_download_once(hub, published):
    hub.files[FIRST.path] = hub.stalling(published)
    verbose = [*LOAD[:2], f"import logging; logging.basicConfig(level='INFO'); {LOAD[2]}"]
    with subprocess.Popen(LOAD) as first:
        assert hub.stalled.wait(120)
        with subprocess.Popen(verbose, stderr=subprocess.PIPE, text=True) as second:
            assert any("Waiting for another process" in line for line in second.stderr)
            hub.release.set()
            assert (first.wait(), second.wait()) == (0, 0)
    assert hub.requests == [FIRST.path]


def test_a_kill_during_a_download_does_not_hinder_the_next(hub, published):
    hub.files[FIRST.path] = hub.stalling(published)
    with subprocess.Popen(LOAD) as process:
        assert hub.stalled.wait(120)
        process.kill()
    assert cached() == []
    hub.release.set()
    load_segmentation(None)
    assert cached() == [FIRST.name]

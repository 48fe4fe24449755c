"""`--embedder auto`, with real weights, a hub that does not answer, and stores that either embedder made."""

import hashlib
import logging

import pytest

from streamseg import Engine, ModelError, SpeakerNamed, VoiceError, Voices, diagnose, load_settings, settle_embedder
from streamseg.models import builtin
from streamseg.voices.file import Model, VoiceFile
from tests.support import free_port, recording
from tests.support.model_files import SAFETENSORS

RELEASED = {"builtin-1.safetensors": "5dcc08587b37a85a554ab5c74fa5c7a2e54d29ba9ad0c5a4e5644bbe639a971b"}
SAMPLE = recording("solo-cori")


@pytest.fixture
def without_campplus(models, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / SAFETENSORS.name).symlink_to(models / SAFETENSORS.name)
    return tmp_path / "models"


def messages(caplog):
    return [record.getMessage() for record in caplog.records if record.name.startswith("streamseg.voices")]


def test_released_weights_never_change_under_their_name():
    found = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in builtin.PATH.parent.glob("builtin-*")}
    assert found == RELEASED
    assert builtin.PATH.stat().st_size <= 4_000_000


def test_campplus_is_taken_without_a_word_where_it_is(models, caplog):
    caplog.set_level(logging.INFO)
    assert settle_embedder(load_settings()).embedder == "campplus"
    assert messages(caplog) == []


def test_a_hub_that_cannot_be_reached_leads_to_the_builtin_embedder_and_one_line(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.WARNING)
    monkeypatch.delenv("STREAMSEG_MODELS")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("MODELSCOPE_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    settled = settle_embedder(load_settings())
    assert settled.embedder == "builtin"
    assert settle_embedder(settled) == settled
    (notice,) = messages(caplog)
    assert "\n" not in notice
    assert all(part in notice for part in ("built-in", "CAM++", "streamseg models download"))


async def test_campplus_by_name_does_not_fall_back(without_campplus):
    with pytest.raises(ModelError, match=r"lacks campplus_cn_en_common\.pt"):
        await Engine(models=without_campplus, embedder="campplus").__aenter__()


async def test_a_store_keeps_the_embedder_that_made_it_when_a_better_one_arrives(
    models, without_campplus, tmp_path, caplog
):
    caplog.set_level(logging.WARNING)
    async with Engine(models=without_campplus, voices=tmp_path) as engine:
        await engine.enroll("Cori", SAMPLE)
    async with Engine(models=models, voices=tmp_path) as engine, engine.play(recording("meeting")) as stream:
        started = await anext(stream.events)
        named = await anext(event async for event in stream if isinstance(event, SpeakerNamed))
    assert (started.embedder, named.speaker, named.name) == ("builtin", "S1", "Cori")
    fell_back, locked_in, kept = messages(caplog)
    assert ("CAM++ cannot be had" in fell_back, "first known voice" in locked_in) == (True, True)
    assert all("enrol them again" in message for message in (locked_in, kept))


@pytest.mark.parametrize(
    "made_by", [Model("campplus", "abc"), Model("builtin", "other weights"), Model("later", "abc")]
)
async def test_a_store_whose_embedder_cannot_be_had_is_left_alone(without_campplus, tmp_path, caplog, made_by):
    store = Voices(tmp_path)
    VoiceFile(store.path).save(made_by, "Ann", [0.0] * 191 + [1.0], 5.0)
    before = store.path.read_bytes()
    settings = load_settings(models=without_campplus, voices=tmp_path)
    for each in settings, settle_embedder(settings):
        caplog.clear()
        async with Engine(each) as engine:
            assert engine.embedder == "builtin"
            with pytest.raises(VoiceError, match=f"were made by {made_by.embedder}"):
                await engine.enroll("Cori", SAMPLE)
        assert any("without names" in message and made_by.embedder in message for message in messages(caplog))
    with pytest.raises(VoiceError, match="cannot be used"):
        await Engine(settings, embedder="builtin").__aenter__()
    findings = {finding.subject: finding async for finding in diagnose(settings)}
    assert findings["Embedder"].detail.startswith("builtin")
    assert findings["Voices"].status == "note"
    assert "failed" not in {finding.status for finding in findings.values()}
    assert store.path.read_bytes() == before

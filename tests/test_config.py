import re
import tomllib

import msgspec
import pytest

from streamseg import Engine, Settings, SettingsError, load_settings
from streamseg.settings import frames_of
from tests.support import ROOT


def test_arguments_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    path.write_text("hop = 0.5\nlatency = 2\nmax_speakers = 3\n")
    monkeypatch.setenv("STREAMSEG_LATENCY", "3")
    monkeypatch.setenv("STREAMSEG_MAX_SPEAKERS", "4")
    settings = load_settings(path, max_speakers="5", hop=None)
    assert (settings.hop, settings.latency, settings.max_speakers, settings.embedder) == (0.5, 3.0, 5, "auto")


@pytest.mark.parametrize(
    ("variable", "text", "value"),
    [
        ("hop", ".5", 0.5),
        ("home_assistant", "Yes", True),
        ("no_token", "0", False),
        ("port", "tcp://10.0.0.1:80", 8765),
        ("token", "12345", "12345"),
        ("token", "null", "null"),
        ("allow_origin", "https://a.example, https://b.example", ("https://a.example", "https://b.example")),
    ],
)
def test_variables_as_people_write_them(monkeypatch, variable, text, value):
    monkeypatch.setenv(f"STREAMSEG_{variable.upper()}", text)
    assert getattr(load_settings(), variable) == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_files_as_editors_save_them(tmp_path, monkeypatch, encoding):
    monkeypatch.delenv("STREAMSEG_MODELS")
    (tmp_path / "c.toml").write_bytes('# café\r\nmodels = "weights"\r\n'.encode(encoding))
    assert load_settings(tmp_path / "c.toml").models == str(tmp_path / "weights")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hopp = 1", r"no setting 'hopp' \(in .*c.toml\). Did you mean hop\?"),
        ('hop = "fast"', r"hop in .*c.toml is not usable. Give a number of seconds"),
        ("[mqtt]\nport = 1", "mqtt in .* Give text"),
        ("\nhop = ", r"not valid TOML.*line 2|not valid TOML.*end of document"),
        ("hop = nan", "hop is nan"),
        ("latency = inf", "latency is inf"),
        ("latency = 5.1", "to 5"),
        ("hop = 0", "hop is 0"),
        ("hop = 1", r"needs at least 1.03 s"),
        ("max_speakers = 0", "from 1 to 64"),
        ('device = "gpu"', "auto, cpu, cuda or cuda:N"),
        ('device = "cpu\\n"', "auto, cpu, cuda or cuda:N"),
        ('embedder = "ecapa"', "campplus, builtin, resnet34 or none"),
        ('mqtt_prefix = "a/#"', "without [+] or #"),
        ('node = "a/b"', "node is"),
        ('[[sources]]\nname = "status"\nsource = "mic"', "reserved"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, monkeypatch, text, message):
    monkeypatch.delenv("STREAMSEG_DEVICE")
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        load_settings(tmp_path / "c.toml")


def test_an_empty_path_in_a_file_is_not_the_files_folder(tmp_path):
    (tmp_path / "c.toml").write_text('mqtt_ca = ""')
    assert not load_settings(tmp_path / "c.toml").mqtt_ca


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(SettingsError, match=r"missing\.toml"):
        load_settings(tmp_path / "missing.toml")


def test_the_library_ignores_another_programs_file_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("latency = 3\ntheme = 'dark'")
    monkeypatch.chdir(tmp_path)
    assert Engine().settings.latency == 1.0


def test_secrets_are_not_shown():
    settings = Settings(token="hunter2", mqtt="mqtt://u:hunter2@host", mqtt_password="hunter2")
    assert "hunter2" not in f"{settings!r} {settings}"


@pytest.mark.parametrize(
    ("hop", "latency", "frames"),
    [(0.25, 1, (15, 59)), (0.1, 0.5, (6, 29)), (0.016875, 0.050625, (1, 3)), (0.25, 0.287, (15, 17))],
)
def test_the_grid(hop, latency, frames):
    assert frames_of(hop, latency) == frames


def test_the_example_file_changes_nothing_and_shows_every_setting(tmp_path):
    text = (ROOT / "config.toml").read_text()
    assert tomllib.loads(text) == {}
    uncommented = "\n".join(re.findall(r"^# (\w+ = .*|\[\[.*)$", text, re.M))
    assert set(tomllib.loads(uncommented)) == {field.name for field in msgspec.structs.fields(Settings)}
    (tmp_path / "c.toml").write_text(uncommented)
    assert load_settings(tmp_path / "c.toml").sources[0].name == "lobby"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hop = " + "[" * 600, "nested too deeply"),
        ("port = " + "9" * 5000, "too many digits"),
        ("port = 0x" + "f" * 5000, "too many digits"),
        ('voices = "~a\\u0000b"', "voices .* NUL"),
        ('[[sources]]\nname = "a"\nsource = "a\\u0000"', "sources .* NUL"),
    ],
    ids=range(5),
)
def test_a_freak_file_gets_a_message(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        load_settings(tmp_path / "c.toml")

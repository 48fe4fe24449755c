"""Where settings come from: arguments beat `STREAMSEG_*` variables, which beat the file, which beats the defaults."""

import difflib
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_origin

import msgspec
import numpy as np
import platformdirs

from streamseg.errors import SettingsError
from streamseg.settings import Settings
from streamseg.text import decode_text

MAX_FILE_BYTES = 1 << 20
_FIELDS = {field.name: field.type for field in msgspec.structs.fields(Settings)}
_PATHS = ("models", "voices", "meetings", "calibration", "mqtt_ca", "mqtt_cert", "mqtt_key", "tls_cert", "tls_key")
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_TAKES: dict[object, str] = {
    **dict.fromkeys((float, float | None), "a number of seconds, such as 0.5"),
    **dict.fromkeys((int, int | None), "a whole number"),
    **dict.fromkeys((str, str | None), "text, in quotes in a file"),
    bool: "true or false",
    _FIELDS["embedder"]: "auto, campplus, builtin, resnet34 or none",
}


def load_settings(config: str | os.PathLike[str] | None = None, /, **overrides: object) -> Settings:
    """Gather the settings. An override of None is left out.

    The file is `config`, else `STREAMSEG_CONFIG`, else `config.toml` in the user's configuration folder if there is
    one. Raises `SettingsError`, naming the key and where its value came from.
    """
    named = config or os.environ.get("STREAMSEG_CONFIG")
    path = Path(os.path.expanduser(named)) if named else platformdirs.user_config_path("streamseg") / "config.toml"
    values = _read_file(path) if named or path.is_file() else {}
    for key in _FIELDS:
        variable = f"STREAMSEG_{key.upper()}"
        text = os.environ.get(variable, "")
        # Kubernetes gives every pod STREAMSEG_PORT=tcp://... once a service is named streamseg.
        if text and not (key == "port" and text.startswith("tcp://")):
            values[key] = _convert(key, text, f"in {variable}")
    return Settings(**values | _convert_all(overrides, "as given"))


def override(settings: Settings, overrides: Mapping[str, object]) -> Settings:
    """Return `settings` with some of them replaced, checked as if they had been loaded."""
    return Settings(**msgspec.structs.asdict(settings) | _convert_all(overrides, "as given"))


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise SettingsError(f"{path} is over 1 MiB, so it is no configuration.", "Name another with --config.")
        table = tomllib.loads(decode_text(data))
    except OSError as error:
        raise SettingsError(
            f"Cannot read {path}: {error.strerror}.", "Name a configuration file that exists."
        ) from None
    except UnicodeError:
        raise SettingsError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.", "Correct that line.") from None
    except RecursionError:
        raise SettingsError(f"{path} has brackets nested too deeply. config.toml shows what it takes.") from None
    except ValueError:
        raise SettingsError(f"{path} holds a number with too many digits.", "Correct it.") from None
    values = _convert_all(table, f"in {path}")
    return values | {key: str(path.parent / values[key]) for key in _PATHS if values.get(key)}


def _convert_all(values: Mapping[str, object], origin: str) -> dict[str, Any]:
    return {key: _convert(key, value, origin) for key, value in values.items() if value is not None}


def _convert(key: str, value: object, origin: str) -> Any:
    if key not in _FIELDS:
        near = difflib.get_close_matches(key.lower(), _FIELDS, 1)
        remedy = f"Did you mean {near[0]}?" if near else "docs/reference/settings.md lists them all."
        raise SettingsError(f"There is no setting {key!r} ({origin}).", remedy)
    kind = _FIELDS[key]
    if isinstance(value, int) and value.bit_length() > 64:  # Python refuses to print a very long integer.
        raise SettingsError(f"The value of {key} {origin} has too many digits.", "Correct it.")
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, str) and get_origin(kind) is tuple:
        value = [part.strip() for part in value.split(",") if part.strip()]
    elif isinstance(value, str) and kind is bool:
        value = _SWITCHES.get(value.lower(), value)
    elif isinstance(value, str) and kind in (float, float | None):
        value = _number(value)
    try:
        converted = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        takes = "a number of days, such as 30" if key == "keep_meetings" else _TAKES.get(kind)
        hint = f"Give {takes}." if takes else f"{error}. config.toml shows what it takes."
        raise SettingsError(f"The value of {key} {origin} is not usable.", hint) from None
    if "\\u0000" in json.dumps(msgspec.to_builtins(converted)).replace("\\\\", ""):
        raise SettingsError(f"The value of {key} {origin} holds a NUL character.", "Remove it.")
    return os.path.expanduser(converted) if key in _PATHS else converted


def _number(text: str) -> float | str:
    """Parse a number. People write `.5`, which JSON's grammar refuses."""
    try:
        return float(text)
    except ValueError:
        return text

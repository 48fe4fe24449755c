"""Rewrite config.toml and the generated parts of docs/reference from the code: python -m scripts.make_reference"""

import contextlib
import inspect
import io
import json
import os
import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import get_args
from unittest import mock

import msgspec

from streamseg import Event, Settings, StandingSource
from streamseg.apps.cli.main import COMMANDS, build_parser
from streamseg.apps.cli.setting_help import HELP, SECTIONS, flag_help
from streamseg.meeting.events import KnownEvent

ROOT = Path(__file__).resolve().parents[1]
SHARED_FROM = 4
"""An argument that so many commands take is listed once."""
CONFIG_START = """\
# streamseg's settings, each shown at its default or with an example. Uncomment what you change.
# A flag (--max-speakers) overrides a variable (STREAMSEG_MAX_SPEAKERS), which overrides this file.
# Times are in seconds. Relative paths start at this file's folder."""
CONFIG_END = """
# [[sources]]
# name = "lobby"
# source = "rtsp://camera.example.org/stream"
"""


def help_of(command):
    """Return what `--help` prints, on a terminal so wide that no line wraps."""
    with (
        mock.patch.dict(os.environ, COLUMNS="1000", PYTHON_COLORS="0"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        build_parser([command]).parse_args([command, "--help"])
    return printed.getvalue()


def _row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _table(heads, rows):
    return "\n".join([_row(*heads), "|" + "---|" * len(heads), *(_row(*row) for row in rows)])


def _is_setting(usage, help):
    flag = usage.split()[0]
    keys = [key for key in HELP if flag == f"--{key.removeprefix('server_').replace('_', '-')}"]
    return any(help == flag_help(key) for key in keys)


def _line(usage, help):
    usage = re.sub(r"\{(.*)\}", lambda choices: choices[1].replace(",", "|"), usage)
    return f"- `{usage}`: {help}"


def commands():
    sections, setting_flags = {}, {}
    for name in COMMANDS:
        example, _, description, listing = help_of(name).split("\n\n", 3)
        lines = []
        for usage, help in re.findall(r"(?m)^  (\S+(?: \S+)?)\s{2,}(.*)$", listing):
            if _is_setting(usage, help):
                setting_flags[f"`{usage.split()[0]}`"] = None
            elif usage not in ("-h, --help", "--config FILE"):
                lines.append(_line(usage, help))
        sections[name] = f"{description} Example: `{example.removeprefix('example: ')}`", lines
    takers = Counter(line for _, lines in sections.values() for line in lines)
    shared = [line for line, count in takers.items() if count >= SHARED_FROM]
    parts = []
    for name, (introduction, lines) in sections.items():
        parts += [f"## {name}", introduction, "\n".join(line for line in lines if line not in shared)]
    parts += ["## Audio arguments", "The commands that take audio share these.", "\n".join(shared)]
    flags = ", ".join(setting_flags)
    parts += ["## Settings as flags", f"A command takes those of these [settings](settings.md) that it uses: {flags}."]
    return "\n\n".join(filter(None, parts))


def _value(default):
    return "" if default in (None, (), []) else f"`{json.dumps(default)}`"


def settings():
    defaults, parts = msgspec.to_builtins(Settings()), []
    for title, section in SECTIONS.items():
        rows = [(f"`{key}`", help.unset or _value(defaults[key]), help.text) for key, help in section.items()]
        parts += [f"## {title}", _table(["Setting", "Default", "Meaning"], rows)]
    return "\n\n".join(parts)


def config_file():
    defaults, parts = msgspec.to_builtins(Settings()), [CONFIG_START]
    for title, section in SECTIONS.items():
        lines = [f"## {title}", ""]
        for key, help in section.items():
            setting = f"# {key} = {help.example or json.dumps(defaults[key])}"
            lines += textwrap.wrap(
                f"{help.text} (default: {help.unset})" if help.unset else help.text,
                120,
                initial_indent=f"{setting:32}  # ",
                subsequent_indent=f"{'#':34}# ",
                break_on_hyphens=False,
            )
        parts.append("\n".join(lines))
    keys = ", ".join(StandingSource.__struct_fields__[2:])
    note = f"`streamseg serve` keeps these sources open, one table each. They also take {keys}."
    return "\n\n".join([*parts, textwrap.fill(note, 120, initial_indent="# ", subsequent_indent="# ") + CONFIG_END])


def events():
    rows = [
        (
            f"`{kind.__struct_config__.tag}`",
            ", ".join(f"`{field}`" for field in kind.__struct_fields__ if field not in Event.__struct_fields__),
            " ".join(inspect.getdoc(kind).split()),
        )
        for kind in get_args(KnownEvent)
    ]
    return _table(["`type`", "Fields", "Meaning"], rows)


def pages():
    """Yield each page's path, and its text as it should be."""
    yield ROOT / "config.toml", config_file()
    for make in (commands, settings, events):
        path = ROOT / f"docs/reference/{make.__name__}.md"
        before, start, _, end, after = re.split(r"(<!-- generated -->|<!-- end -->)", path.read_text(encoding="utf-8"))
        yield path, f"{before}{start}\n\n{make()}\n\n{end}{after}"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")

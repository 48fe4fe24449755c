"""Rewrite config.toml and the generated parts of docs/reference from the code: python -m scripts.make_reference"""

import argparse
import inspect
import json
import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import get_args

import msgspec

from streamseg import Event, Settings, StandingSource
from streamseg.apps.cli.main import COMMANDS, build_parser
from streamseg.apps.cli.setting_help import SECTIONS
from streamseg.meeting.events import KnownEvent

ROOT = Path(__file__).resolve().parents[1]
SHARED_FROM = 4
"""An argument that so many commands take is listed once."""
CONFIG_START = """\
# streamseg's settings, each shown at its default or with an example. Uncomment what you change.
# A flag (--max-speakers) beats a variable (STREAMSEG_MAX_SPEAKERS), which beats this file.
# Times are seconds. Relative paths start at this file's folder."""
CONFIG_END = """
# [[sources]]
# name = "lobby"
# source = "rtsp://camera.example.org/stream"
"""


def command_parser(name):
    (commands,) = (action for action in build_parser([name])._actions if isinstance(action, argparse._SubParsersAction))
    return commands.choices[name]


def _row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _table(heads, rows):
    return "\n".join([_row(*heads), "|" + "---|" * len(heads), *(_row(*row) for row in rows)])


def _arguments(name):
    """The lines for those of a command's arguments that are no settings."""
    for action in command_parser(name)._actions:
        if action.dest not in (*Settings.__struct_fields__, "help", "config"):
            value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
            usage = " ".join([*action.option_strings, *([] if action.nargs == 0 else [value])])
            yield f"- `{usage}`: {action.help}"


def _settings_taken(name):
    actions = command_parser(name)._actions
    return [action.option_strings[0] for action in actions if action.dest in Settings.__struct_fields__]


def commands():
    arguments = {name: list(_arguments(name)) for name in COMMANDS}
    takers = Counter(line for lines in arguments.values() for line in lines)
    shared = [line for line, count in takers.items() if count >= SHARED_FROM]
    parts = []
    for name, lines in arguments.items():
        parser, own = command_parser(name), "\n".join(line for line in lines if line not in shared)
        flags = ", ".join(f"`{flag}`" for flag in _settings_taken(name))
        parts += [f"## {name}", parser.description, f"```sh\n{parser.example}\n```", own]
        parts.append(flags and f"[Settings](settings.md): {flags}.")
    parts += ["## Audio arguments", "The commands that take audio share these.", "\n".join(shared)]
    return "\n\n".join(filter(None, parts))


def _meaning(help):
    return f"{help.text}; unset: {help.unset}" if help.unset else help.text


def settings():
    defaults, parts = msgspec.to_builtins(Settings()), []
    for title, section in SECTIONS.items():
        rows = [
            (f"`{key}`", "" if defaults[key] in (None, (), []) else f"`{json.dumps(defaults[key])}`", _meaning(help))
            for key, help in section.items()
        ]
        parts += [f"## {title}", _table(["Setting", "Default", "Meaning"], rows)]
    return "\n\n".join(parts)


def config_file():
    defaults, parts = msgspec.to_builtins(Settings()), [CONFIG_START]
    for title, section in SECTIONS.items():
        lines = [f"## {title}", ""]
        for key, help in section.items():
            setting = f"# {key} = {help.example or json.dumps(defaults[key])}"
            lines += textwrap.wrap(
                _meaning(help),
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
    """Each page's path, and its text as it should be."""
    yield ROOT / "config.toml", config_file()
    for make in (commands, settings, events):
        path = ROOT / f"docs/reference/{make.__name__}.md"
        before, start, _, end, after = re.split(r"(<!-- generated -->|<!-- end -->)", path.read_text(encoding="utf-8"))
        yield path, f"{before}{start}\n\n{make()}\n\n{end}{after}"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")

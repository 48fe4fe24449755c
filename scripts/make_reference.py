"""Rewrite the generated parts of docs/reference from the code: python -m scripts.make_reference"""

import argparse
import inspect
import json
import re
from collections import Counter
from pathlib import Path
from typing import get_args

import msgspec

from streamseg import Event, Settings
from streamseg.apps.cli.main import COMMANDS, build_parser
from streamseg.meeting.events import KnownEvent

ROOT = Path(__file__).resolve().parents[1]
SHARED_FROM = 4
"""An argument that so many commands take is listed once."""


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


def settings():
    """A table for each section of config.toml, with its comments and the code's defaults."""
    defaults, parts = msgspec.to_builtins(Settings()), []
    text = re.sub(r"\n# {3,}#", "", (ROOT / "config.toml").read_text())  # joins a comment's lines
    for title, section in re.findall(r"(?ms)^## (\w+)\n\n(.*?)\n\n", text):
        rows = [
            (f"`{key}`", "" if defaults[key] in (None, (), []) else f"`{json.dumps(defaults[key])}`", comment)
            for key, comment in re.findall(r"(?m)^# (\w+) = .*?(?: +# (.*))?$", section)
        ]
        parts += [f"## {title}", _table(["Setting", "Default", "Meaning"], rows)]
    return "\n\n".join(parts)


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
    for make in (commands, settings, events):
        path = ROOT / f"docs/reference/{make.__name__}.md"
        before, start, _, end, after = re.split(r"(<!-- generated -->|<!-- end -->)", path.read_text(encoding="utf-8"))
        yield path, f"{before}{start}\n\n{make()}\n\n{end}{after}"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")

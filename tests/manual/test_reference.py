"""The reference matches the code, and the manual holds together."""

import inspect
import re
import shlex

import pytest

import streamseg
from scripts.make_reference import help_of, pages
from streamseg.apps.cli.main import COMMANDS, build_parser
from streamseg.apps.server.app import create_app
from tests.support import ROOT
from tests.support.manual import PAGES, blocks, title
from tests.support.server import serving

PYTHON = (ROOT / "docs/reference/python.md").read_text()
ROUTES = (ROOT / "docs/reference/routes.md").read_text()


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in pages() if path.read_text() != text]
    assert not stale, "Run `python -m scripts.make_reference`."


def test_every_setting_is_explained():
    text = (ROOT / "docs/reference/settings.md").read_text()
    explained = set(re.findall(r"(?m)^\| `(\w+)` \|.*\| \S.* \|$", text))
    assert explained == set(streamseg.Settings.__struct_fields__) - {"sources"}
    assert [key for key in streamseg.StandingSource.__struct_fields__ if f"`{key}`" not in text] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_starts_with_an_example_and_the_manual_has_all_its_flags(command):
    help = help_of(command)
    assert help.split()[:3] == ["example:", "streamseg", command]
    flags = set(re.findall(r"(?m)^  (--[\w-]+)", help)) - {"--config"}
    assert flags <= set(re.findall(r"`(--[\w-]+)", (ROOT / "docs/reference/commands.md").read_text()))


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_commands_parse(page):
    """Those that need a camera, a certificate or the like cannot be run."""
    text = page.read_text()
    shell = "\n".join(code for kind, _, code in blocks(page) if kind == "sh")
    commands = re.findall(r"(?m)(?:^|\| )streamseg ([^|>&#\n]*)", shell)
    commands += re.findall(r"Example: `streamseg ([^>`]*)", text)
    for command in commands + re.findall(r"`streamseg ([a-z]+ [^`>]*(?:--|mic )[^`>]* [^`>]*)`", text):
        arguments = shlex.split(command)
        build_parser(arguments).parse_args(arguments)


def test_every_public_name_is_listed():
    assert [name for name in streamseg.__all__ if not re.search(rf"`(streamseg\.|await )?{name}\b", PYTHON)] == []


@pytest.mark.parametrize(
    "kind", [streamseg.Meeting, streamseg.Engine, streamseg.Stream, streamseg.Timeline, streamseg.Transcriber]
)
def test_a_class_has_the_methods_and_arguments_of_its_table(kind):
    table = re.search(rf"(?ms)^\| `{kind.__name__}` \|.*?\n\n", PYTHON)[0]
    members = dict(re.findall(r"`(?:await )?(\w+)(?:\((.*?)\))?`", "".join(re.findall(r"(?m)^\|.*?\|", table))))
    assert {name for name in vars(kind) if not name.startswith("_")} <= set(members)
    for name, arguments in members.items():
        if arguments:
            assert set(arguments.split(", ")) <= set(inspect.signature(getattr(kind, name)).parameters), name


def test_every_route_is_listed():
    paths = {route.path.replace(":any_text", "") for route in create_app(streamseg.Settings()).routes}
    public = {path for path in paths if not re.match(r"/($|page/|\{path)", path)}
    assert public == set(re.findall(r"`(?:[A-Z]+ )?(/[\w/{}]+)`", "".join(re.findall(r"(?m)^\|.*?\|", ROUTES))))


async def test_every_metric_is_listed(no_networks):
    async with serving() as server:
        names = re.findall(r"(?m)^# TYPE streamseg_(\w+)", (await server.get("/metrics")).text)
    assert "streams" in names
    assert [name for name in names if not name.endswith("_created") and not re.search(rf"`{name}\b", ROUTES)] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "training/README.md"], ids=title)
def test_links_stay_in_the_repository(page):
    assert "../shared" not in page.read_text()
    targets = [(page.parent / link).resolve() for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert [target for target in targets if not (target.exists() and target.is_relative_to(ROOT))] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [title(page) for page in PAGES[1:] if f"({title(page)})" not in readme] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 20_000


def test_the_code_names_pages_that_exist():
    files = [path for folder in ("streamseg", "apps", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    named = {name for path in files for name in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []

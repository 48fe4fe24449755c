"""What the suite does on a machine that lacks something."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, program

SUITE = """
import pytest
from tests.support import program

def test_runs(): ...

@pytest.mark.parametrize("twice", [1, 2])
def test_needs_a_program(twice):
    program("no-such-program")

@pytest.mark.slow
def test_slow(): ...
"""


def run_suite(folder, *flags, ci=""):
    (folder / "test_some.py").write_text(SUITE)
    (folder / "test_more.py").write_text("import pytest\npytest.importorskip('absent', reason='needs absent')")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.support.skips", "--continue-on-collection-errors"]
    environment = os.environ | {"CI": ci, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run([*command, *flags], cwd=folder, env=environment, capture_output=True, text=True)


def test_one_line_says_what_was_skipped_and_why(tmp_path):
    done = run_suite(tmp_path, "--skip-slow")
    line = "Skipped 4: needs no-such-program (2); needs absent (1); slow, so left to `make test-all` (1)."
    assert (done.returncode, done.stdout.splitlines()[-2]) == (0, line)


def test_in_ci_a_skip_is_a_failure(tmp_path):
    done = run_suite(tmp_path, ci="true")
    assert done.returncode == 1
    assert done.stdout.splitlines()[-1].startswith("2 failed, 2 passed")
    assert "1 error" in done.stdout.splitlines()[-1]


async def test_a_task_or_thread_may_not_ask_for_a_program_even_if_it_is_there():
    async def ask():
        return program("sh")

    assert await ask()
    for elsewhere in asyncio.create_task(ask()), asyncio.to_thread(program, "sh"):
        with pytest.raises(RuntimeError, match="in a fixture"):
            await elsewhere

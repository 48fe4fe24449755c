"""The progress of long work on a recording."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

import streamseg

log = logging.getLogger("streamseg")


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float | None], None]]:
    """Show a bar on a terminal, or else one line in the log. Give it the seconds done and the seconds in all."""
    console = Console(stderr=True)
    if not console.is_interactive:
        log.info("%s", label)
        yield lambda done, total: None
        return
    name = TextColumn("{task.description}", markup=False, table_column=Column(max_width=44, no_wrap=True))
    columns = name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task(streamseg.printable(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)

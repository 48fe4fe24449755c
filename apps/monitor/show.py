"""Shows a feed: on the screen where there is one, else as lines."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeAlias

from .feed import Feed
from .plain import print_turns
from .terminal import has_screen, whole_terminal

OnStop: TypeAlias = Callable[[Callable[[], object]], AbstractContextManager[None]]


async def show(feed: Feed, on_stop: OnStop) -> None:
    """Show the feed until the user quits or a signal comes. Without a screen, stop when the feed ends too."""
    if has_screen():
        from .app import Monitor  # Textual takes a while to import.

        monitor = Monitor(feed)
        with whole_terminal(), on_stop(monitor.exit):
            await monitor.run_async(mouse=False)
        if monitor.failure:
            raise monitor.failure
        if monitor.return_code:  # Textual has printed its traceback.
            raise SystemExit(monitor.return_code)
    else:
        printing = asyncio.create_task(print_turns(feed))
        with on_stop(lambda: feed.end() or printing.cancel()):
            await asyncio.wait([printing])
        if not printing.cancelled():
            printing.result()

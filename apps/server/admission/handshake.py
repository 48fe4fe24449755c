"""The limits on callers that have not yet said who they are."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from .refusal import Refusal

HANDSHAKE_WAIT_S = 5.0
MAX_UNKNOWN_CLIENTS = 256


class PendingHandshakes:
    """When too many are pending the oldest is refused, so that silent connections cannot keep callers out."""

    def __init__(self) -> None:
        self._deadlines: dict[asyncio.Timeout, None] = {}

    @contextlib.asynccontextmanager
    async def waiting_for(self, handshake: str) -> AsyncIterator[None]:
        if len(self._deadlines) >= MAX_UNKNOWN_CLIENTS:
            oldest = next(iter(self._deadlines))
            del self._deadlines[oldest]
            if not oldest.expired():
                oldest.reschedule(0)
        try:
            async with asyncio.timeout(HANDSHAKE_WAIT_S) as deadline:
                self._deadlines[deadline] = None
                try:
                    yield
                finally:
                    self._deadlines.pop(deadline, None)
        except TimeoutError:
            raise Refusal("idle", f"No {handshake} came in time.", f"Send it within {HANDSHAKE_WAIT_S:g} s.") from None

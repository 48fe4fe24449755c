"""One copy of the server inside Ray: its node name, its health, and its end. Ray itself is not imported here."""

import asyncio
import contextlib
import enum
import time
from collections.abc import AsyncIterator, Callable

import msgspec
from starlette.applications import Starlette

from streamseg import Settings

from ..server import create_app
from ..server.service import Service
from .proxied import limit_waiting_audio

HEALTH_PERIOD_S = 2.0
_MISSED_CHECKS = 3


class DeploymentStatus(enum.Enum):
    """This is what Ray's controller says of the deployment. It does not say which replica is stopping."""

    STEADY = enum.auto()  # This also stands for no answer.
    SOME_STOPPING = enum.auto()
    DELETED = enum.auto()


class Replica:
    """Ray takes a replica out of service, waits for its connections, and then kills it, all without telling it.

    The only sign is that Ray stops checking its health, so it then asks the controller for the `status`, which blocks.
    If some replica is stopping, it must be this one: its streams get `drain_timeout_s`, and are then ended properly. If
    the deployment is deleted they are ended at once. If the controller does not answer, they run on.
    """

    def __init__(
        self, settings: Settings, replica_id: str, drain_timeout_s: float, status: Callable[[], DeploymentStatus]
    ) -> None:
        node = f"{settings.node[:160]}-{replica_id}" if settings.node else settings.with_node(replica_id).node
        self.app = create_app(msgspec.structs.replace(settings, node=node))
        self.app.add_middleware(limit_waiting_audio)
        self._service: Service = self.app.state.service
        self._service.guard.loopback_only = not (settings.token or settings.no_token)
        self._service.guard.exposed = not self._service.guard.loopback_only
        self._drain_timeout_s = drain_timeout_s
        self._status = status
        self._checked_at: float | None = None
        self._server_lifespan, self.app.router.lifespan_context = self.app.router.lifespan_context, self._lifespan

    def check_health(self) -> None:
        """Raise after a device fault, so that Ray replaces this replica."""
        self._checked_at = time.monotonic()
        if failure := self._service.engine.failure:
            raise failure

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async with self._server_lifespan(app):
            watch = asyncio.create_task(self._drain_when_due())
            try:
                yield
            finally:
                watch.cancel()
                await asyncio.wait([watch])

    async def _drain_when_due(self) -> None:
        while not self._service.engine.failure and not await self._is_due():
            await asyncio.sleep(HEALTH_PERIOD_S / 2)
        await self._service.drain()

    async def _is_due(self) -> bool:
        if self._unchecked_s < _MISSED_CHECKS * HEALTH_PERIOD_S:
            return False
        status = await asyncio.to_thread(self._status)
        if status is not DeploymentStatus.SOME_STOPPING:
            return status is DeploymentStatus.DELETED
        grace_s = self._drain_timeout_s if self._service.streams else 0
        return self._unchecked_s > max(_MISSED_CHECKS * HEALTH_PERIOD_S, grace_s)

    @property
    def _unchecked_s(self) -> float:
        return 0.0 if self._checked_at is None else time.monotonic() - self._checked_at

"""The ASGI app: its routes, the guards in front of them, and what lives as long as it does."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from starlette.applications import Starlette
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, Router, WebSocketRoute
from starlette.types import Receive, Scope, Send

from streamseg import MqttSink, Settings

from .admission.demand import measure_speed
from .admission.guards import NO_TOKEN, hide_queries_in_logs
from .admission.refusal import Refusal
from .process.peers import Peers
from .protocols import deepgram, openai
from .protocols.audiosocket import audiosocket_port
from .protocols.native import answer_native
from .protocols.twilio import answer_twilio
from .routes import audience, diarize, live_meetings, meeting_sound, meetings, status, voices
from .routes.upload_warnings import warnings_of
from .service import Service
from .streams.configured_sources import configured_sources
from .streams.connection import Connection, peer_of
from .streams.subscriber import subscribe

PAGE = Path(__file__).parent / "page"
_PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; media-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_Responder = Callable[[Service, Request], Awaitable[Response]]
_Handler = Callable[[Service, Connection], Awaitable[None]]


class _AnyText(PathConvertor):
    """This matches line breaks too, because a socket that matched no route would be refused without a reason."""

    regex = "(?s:.*)"


register_url_convertor("any_text", _AnyText())


def create_app(settings: Settings, peers: Peers | None = None) -> Starlette:
    """The server as an ASGI app. Its lifespan loads the models; `app.state.service` counts and drains its streams."""
    service = Service(settings.with_node(settings.port), peers or Peers())
    hide_queries_in_logs()
    routes: list[BaseRoute] = [
        WebSocketRoute("/v1/streams/{name:any_text}", _SocketRoute(service, answer_native)),
        WebSocketRoute("/v1/events", _SocketRoute(service, subscribe)),
        WebSocketRoute("/v1/twilio", _SocketRoute(service, answer_twilio, token=False)),
        WebSocketRoute("/v1/listen", _SocketRoute(service, deepgram.answer_deepgram, refuse=deepgram.refuse_socket)),
        WebSocketRoute("/v2/listen", _SocketRoute(service, deepgram.refuse_flux, refuse=deepgram.refuse_socket)),
        WebSocketRoute("/captions/{name}", _SocketRoute(service, audience.Audiences().serve, token=False)),
        WebSocketRoute("/{path:any_text}", _SocketRoute(service, _unknown_route, token=False)),
        Route("/v1/streams", _http_route(service, status.streams)),
        Route("/v1/streams/{name}/meeting", _http_route(service, meetings.stream_meeting)),
        Route("/v1/streams/{name}/link", _http_route(service, audience.link), methods=["GET", "DELETE"]),
        Route("/captions/{name}", _http_route(service, _audience_page, token=False, refuse=_plain_response)),
        Route("/v1/meetings", _http_route(service, meetings.meetings), methods=["GET", "POST"]),
        Route("/v1/meetings/{id}", _http_route(service, meetings.meeting), methods=["GET", "PATCH", "DELETE"]),
        Route("/v1/meetings/{id}/audio", _http_route(service, meeting_sound.audio)),
        Route("/v1/meetings/{id}/remember", _http_route(service, meeting_sound.remember), methods=["POST"]),
        Route("/v1/diarize", _http_route(service, diarize.diarize), methods=["POST"]),
        Route("/v1/export", _http_route(service, meetings.export), methods=["POST"]),
        Route("/v1/listen", _http_route(service, deepgram.listen, refuse=deepgram.error_response), methods=["POST"]),
        Route(
            "/v1/audio/transcriptions",
            _http_route(service, openai.transcriptions, refuse=openai.error_response),
            methods=["POST"],
        ),
        Route("/v1/models", _http_route(service, openai.list_models, refuse=openai.error_response)),
        Route("/v1/identify", _http_route(service, voices.identify), methods=["POST"]),
        Route("/v1/voices", _http_route(service, voices.answer), methods=["GET", "PUT", "PATCH", "DELETE"]),
        Route("/v1/voices/{name:any_text}", _http_route(service, voices.answer), methods=["PUT", "PATCH", "DELETE"]),
        Route("/metrics", _http_route(service, status.metrics)),
        Route("/healthz", _http_route(service, status.health, token=False)),
    ]
    for file in sorted(PAGE.iterdir()):
        path = "/" if file.name == "index.html" else f"/page/{file.name}"
        routes.append(Route(path, _http_route(service, _file(file), token=False)))
    cors = Middleware(
        CORSMiddleware,
        allow_origins=service.guard.origins,
        allow_methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
        allow_headers=["*"],  # Other services' clients add headers of their own.
        expose_headers=["Retry-After", "Streamseg-Cause", "Streamseg-Edit", "Streamseg-Run", "Streamseg-Warnings"],
    )
    app = Starlette(routes=routes, middleware=[cors], lifespan=lambda _: _running(service))
    app.state.service = service
    return app


def inner_app(service: Service) -> Router:
    """Build the app that a worker offers to the other workers, on a socket that only they can reach."""
    handlers: dict[str, _Handler] = {
        "/v1/streams/{name}": answer_native,
        "/v1/events": subscribe,
        "/meeting": live_meetings.answer_peer,
        "/states": _report_route(status.own_states),
        "/metrics": _report_route(status.own_metrics),
    }
    return Router(
        [WebSocketRoute(path, _SocketRoute(service, handle, from_peer=True)) for path, handle in handlers.items()]
    )


@contextlib.asynccontextmanager
async def _running(service: Service) -> AsyncIterator[None]:
    settings, engine = service.settings, service.engine
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(service.archive.running())
        await stack.enter_async_context(engine)
        if engine.device == "cpu":
            service.overload.speed = await measure_speed(engine)
        elif service.peers.card_turns:
            engine.share_device(service.peers.card_turns.take)
        engine.on_cycle = lambda cycle: service.observe_batch(cycle.seconds, cycle.lag, cycle.windows, cycle.clips)
        await stack.enter_async_context(service.recognition.running())
        if settings.mqtt:
            service.sink = await stack.enter_async_context(MqttSink(engine))
            service.streams.on_temporary = service.sink.skip_device
        await stack.enter_async_context(service.overload.watching())
        stack.push_async_callback(service.drain)
        await stack.enter_async_context(configured_sources(service))
        if settings.audiosocket_port is not None:
            await stack.enter_async_context(audiosocket_port(service))
        yield


async def _close_with_reason(connection: Connection, refusal: Refusal) -> None:
    """A browser is told nothing about a failed handshake, so our own refusal is a close frame."""
    await connection.close(refusal.code, str(refusal))


def _error_response(refusal: Refusal) -> Response:
    return JSONResponse(refusal.body, refusal.status)


def _plain_response(refusal: Refusal) -> Response:
    return PlainTextResponse(str(refusal), refusal.status)


@dataclass(frozen=True)
class _SocketRoute:
    """A guarded WebSocket route."""

    service: Service
    handle: _Handler
    token: bool = True
    from_peer: bool = False
    refuse: Callable[[Connection, Refusal], Awaitable[None]] = _close_with_reason

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, connection = self.service, Connection(scope, receive, send, from_peer=self.from_peer)
        with service.serving():
            try:
                if not self.from_peer:
                    _admit(service, scope, token=self.token)
                await self.handle(service, connection)
            except Refusal as refusal:
                service.count_refusal(refusal, peer_of(scope))
                await self.refuse(connection, refusal)
            await connection.close()


def _http_route(
    service: Service,
    respond: _Responder,
    *,
    token: bool = True,
    refuse: Callable[[Refusal], Response] = _error_response,
) -> Callable[[Request], Awaitable[Response]]:
    """A guarded HTTP route."""

    async def endpoint(request: Request) -> Response:
        try:
            _admit(service, request.scope, token=token)
            response = await respond(service, request)
        except Refusal as refusal:
            service.count_refusal(refusal, peer_of(request.scope))
            response = refuse(refusal)
            response.headers.update(refusal.headers | {"Streamseg-Cause": refusal.cause})
        if codes := warnings_of(request).codes:
            response.headers["Streamseg-Warnings"] = ", ".join(codes)
        for key, value in _HEADERS.items():
            response.headers.setdefault(key, value)
        return response

    return endpoint


def _admit(service: Service, scope: Scope, *, token: bool) -> None:
    service.guard.check_request(scope)
    if token and not service.guard.has_token(scope):
        raise Refusal("token", NO_TOKEN, "Send it as a bearer header or as ?token=.")


async def _unknown_route(service: Service, connection: Connection) -> None:
    raise Refusal("route", "There is no such route.", "Use /v1/streams/NAME, /v1/events, /v1/listen or /v1/twilio.")


def _file(path: Path) -> _Responder:
    async def respond(service: Service, request: Request) -> Response:
        return FileResponse(path, media_type=_PAGE_TYPES.get(path.suffix))

    return respond


async def _audience_page(service: Service, request: Request) -> Response:
    """Serve the audience's page. Other sites may frame it, because it has nothing to click."""
    await audience.check_link(service, request.scope)
    policy = _HEADERS["Content-Security-Policy"].replace("; frame-ancestors 'none'", "")
    return FileResponse(PAGE / "audience.html", headers={"Content-Security-Policy": policy}, media_type="text/html")


def _report_route(report: Callable[[Service], bytes]) -> _Handler:
    async def send_report(service: Service, connection: Connection) -> None:
        await connection.accept()
        await connection.send(report(service).decode())

    return send_report

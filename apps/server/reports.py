"""`/v1/streams`, `/metrics` and `/healthz`, for all workers together."""

import asyncio

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from starlette.responses import JSONResponse, Response

from streamseg import encode_event

from .metrics import Collected, added_up
from .service import Service


def own_states(service: Service) -> bytes:
    return b",".join(encode_event(served.stream.state) for served in service.streams.values())


def own_metrics(service: Service) -> bytes:
    current = [
        GaugeMetricFamily("streamseg_streams", "Streams running", service.open_streams),
        GaugeMetricFamily("streamseg_streams_away", "Streams whose producer may yet resume", len(service.away)),
        GaugeMetricFamily("streamseg_subscribers", "Clients on /v1/events", service.subscribers),
        CounterMetricFamily(
            "streamseg_dropped_events", "Events that a slow reader lost", service.engine.dropped_events
        ),
    ]
    return generate_latest(service.metrics.registry) + generate_latest(Collected(current))


async def streams(service: Service) -> Response:
    parts = [own_states(service), *await service.peers.ask("/states")]
    return Response(b"[%s]" % b",".join(filter(None, parts)), media_type="application/json")


async def metrics(service: Service) -> Response:
    text = own_metrics(service)
    if others := await service.peers.ask("/metrics"):
        text = await asyncio.to_thread(added_up, [text, *others])
    return Response(text, headers={"Content-Type": CONTENT_TYPE_LATEST})


async def health(service: Service) -> Response:
    """One worker's fault stops the others, so each can answer for all."""
    status = "failed" if service.engine.failure else "stopping" if service.stopping else "ok"
    return JSONResponse({"status": status, "embedder": service.engine.embedder}, 200 if status == "ok" else 503)

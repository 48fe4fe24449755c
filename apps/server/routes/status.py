"""`/v1/streams`, `/metrics` and `/healthz`, for all workers together."""

import asyncio

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from streamseg import encode_event

from ..process.metrics import Collected, added_up
from ..process.peers import Count
from ..service import Service


def own_states(service: Service) -> bytes:
    return b",".join(encode_event(session.stream.state) for session in service.streams.values())


def own_metrics(service: Service) -> bytes:
    up = GaugeMetricFamily("streamseg_source_up", "Whether a configured source gives audio", labels=["source"])
    for name, is_up in service.sources_up.items():
        up.add_metric([name], is_up)
    down = sum(not is_up for is_up in service.sources_up.values())
    current = [
        up,
        GaugeMetricFamily("streamseg_sources_down", "Configured sources that give no audio", down),
        GaugeMetricFamily("streamseg_uploads", "Uploads under way", len(service.uploads)),
        GaugeMetricFamily(
            "streamseg_uploads_waiting", "Uploads that wait their turn", len(service.upload_queue.waiting)
        ),
        GaugeMetricFamily("streamseg_streams", "Streams running", len(service.streams)),
        GaugeMetricFamily("streamseg_streams_behind", "Live streams that are decided late", service.overload.behind),
        GaugeMetricFamily("streamseg_overloaded", "Workers that refuse streams", service.overload.since is not None),
        GaugeMetricFamily("streamseg_transcriptions", "Streams being transcribed", service.recognition.streams),
        GaugeMetricFamily("streamseg_captions_late", "Streams whose captions are late", service.recognition.late),
        GaugeMetricFamily("streamseg_streams_away", "Streams whose producer may yet resume", len(service.streams.away)),
        GaugeMetricFamily("streamseg_subscribers", "Clients on /v1/events", service.subscribers),
        CounterMetricFamily(
            "streamseg_dropped_events", "Events that a slow reader lost", service.engine.dropped_events
        ),
    ]
    return generate_latest(service.metrics.registry) + generate_latest(Collected(current))


async def streams(service: Service, _: Request) -> Response:
    parts = [own_states(service), *await service.peers.ask("/states")]
    return Response(b"[%s]" % b",".join(filter(None, parts)), media_type="application/json")


async def metrics(service: Service, _: Request) -> Response:
    text = own_metrics(service)
    if others := await service.peers.ask("/metrics"):
        text = await asyncio.to_thread(added_up, [text, *others])
    return Response(text, headers={"Content-Type": CONTENT_TYPE_LATEST})


async def health(service: Service, _: Request) -> Response:
    """One worker's fault stops the others, so each can answer for all."""
    status = "failed" if service.engine.failure else "stopping" if service.stopping else "ok"
    report: dict[str, object] = {"status": status, "embedder": service.engine.embedder}
    report["transcribes"] = service.recognition.available
    report["overloaded"] = service.peers.total(Count.OVERLOADED) > 0
    report["at_capacity"] = service.peers.total(Count.AT_CAPACITY) > 0
    report["archive_full"] = service.archive.trouble is not None
    report["streams_behind"] = service.peers.total(Count.STREAMS_BEHIND)
    report["captions_late"] = service.peers.total(Count.CAPTIONS_LATE)
    if sources := service.peers.total(Count.SOURCES):  # This route needs no token, so it shows no names.
        report |= {"sources": sources, "sources_down": service.peers.total(Count.SOURCES_DOWN)}
    return JSONResponse(report, 200 if status == "ok" else 503)

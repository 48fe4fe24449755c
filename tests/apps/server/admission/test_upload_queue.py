"""Many uploads and conversions at once: each gets its turn, and none keeps the others waiting."""

import asyncio
import contextlib
import json

import httpx
import psutil
import pytest

from streamseg import FORMATS, Meeting, Turn, Word
from streamseg.apps.server.admission import job_queue, upload_space
from streamseg.apps.server.admission.job_queue import JobQueue
from streamseg.apps.server.routes import conversion
from tests.support.server import WAIT_S, flac, tones, until

SHORT = flac((1, 0, 1))
HUGE_WORD = Meeting(9, [Turn("S1", 0, 9)], words=[Word("字" * 8_000_000, 1, 2, "S1")]).to_json()


@pytest.fixture
async def http(transcribing):
    options = {"trust_env": False, "timeout": WAIT_S, "limits": httpx.Limits(max_connections=None)}
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{transcribing.port}", **options) as http:
        yield http


@pytest.fixture
def service(transcribing):
    return transcribing.service


@contextlib.asynccontextmanager
async def meanwhile(*jobs):
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def converters():
    return [child for child in psutil.Process().children() if conversion.__name__ in " ".join(child.cmdline())]


async def test_a_hundred_uploads_at_once_are_all_answered(http, service, stalled):
    def post(number):
        if number % 2:
            return http.post("/v1/audio/transcriptions", files={"file": SHORT})
        return http.post("/v1/listen", content=SHORT)

    async with meanwhile(*map(post, range(100))) as posts:
        with stalled():
            await until(lambda: len(service.upload_queue.waiting) + len(service.upload_queue.running) == 100)
        assert {response.status_code for response in await asyncio.gather(*posts)} == {200}
    assert (len(service.uploads), service.uploads.disk, service.uploads.memory) == (0, 0, 0)


async def test_a_short_upload_passes_long_ones_and_those_that_stall(http, service, slow_device):
    async def stalling():
        yield b"fLaC"
        await asyncio.Future()

    long = flac((1, 0, 1), (1, 1199, 1200))  # It has few bytes, but its length is what counts.
    bodies = [long] * 3 + [stalling() for _ in range(20)]
    async with meanwhile(*(http.post("/v1/diarize", content=body) for body in bodies)) as others:
        await until(lambda: len(service.uploads) == 23 and service.upload_queue.waiting)
        meeting = await http.post("/v1/diarize", content=flac((1, 0, 12)))
        assert (await http.post("/v1/export?format=rttm", content=meeting.content)).text.startswith("SPEAKER")
        assert (any(other.done() for other in others), len(service.upload_queue.waiting)) == (False, 1)
    await until(lambda: not service.uploads)
    assert service.engine._pipeline.backend.rings == {}


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(job_queue, "MAX_WAITING", 0), (upload_space, "MAX_DISK_BYTES", 99), (upload_space, "MAX_MEMORY_BYTES", 99)],
)
async def test_a_full_server_says_when_to_try_again(http, service, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    for response in [
        await http.post("/v1/diarize", content=SHORT),
        await http.post("/v1/listen", content=SHORT),
        await http.post("/v1/export", content=Meeting(9, [Turn("S1", 0, 9)]).to_json()),
        await http.post("/v1/audio/transcriptions", files={"file": SHORT}),
    ]:
        assert (response.status_code, response.headers["Retry-After"]) == (503, "10")
    assert (len(service.uploads), service.uploads.disk, service.uploads.memory) == (0, 0, 0)


async def test_a_forms_fields_count_as_memory_and_its_file_does_not(http, monkeypatch):
    monkeypatch.setattr(upload_space, "MAX_MEMORY_BYTES", upload_space.BUFFER_BYTES + 1000)
    for prompt, status in ("short", 200), ("x" * 2000, 503):
        response = await http.post("/v1/audio/transcriptions", data={"prompt": prompt}, files={"file": SHORT})
        assert response.status_code == status


async def test_the_order_of_jobs(monkeypatch):
    async def job(name, length_s):
        async with queue.turn(length_s):
            started.append(name)
            await asyncio.Future()

    async def started_so_far():
        for _ in range(5):
            await asyncio.sleep(0)
        return "".join(started)

    now, queue, started = 0.0, JobQueue("jobs"), []
    monkeypatch.setattr(job_queue, "time", type("Clock", (), {"monotonic": lambda: now}))
    async with meanwhile(job("a", 100), job("b", 100), job("c", 100), job("d", 60), job("e", 5)) as (a, _, _, d, e):
        assert await started_so_far() == "abe"
        a.cancel(), e.cancel()
        assert await started_so_far() == "abed"
        now = 11  # Job c has been passed for long enough.
        async with meanwhile(job("f", 55)):
            await started_so_far()
            d.cancel()
            assert await started_so_far() == "abedc"
            now = 200  # Jobs b and c are longer than they said.
            async with meanwhile(job("g", 3600)):
                assert await started_so_far() == "abedcf"


async def test_a_slow_conversion_holds_up_no_other_and_stops_when_its_client_leaves(http, transcribing):
    await transcribing.stream("room", tones((1, 0, 1)))
    async with meanwhile(*(http.post("/v1/export?format=srt", content=HUGE_WORD) for _ in range(2))) as slow:
        await until(lambda: len(converters()) == 2)
        assert (await http.get("/v1/streams/room/meeting?format=rttm")).text.startswith("SPEAKER room")
        assert not any(export.done() for export in slow)
    async with asyncio.timeout(10):  # This is a tenth of what they would take.
        await until(lambda: not transcribing.service.uploads)
    assert converters() == []


async def test_stopping_ends_a_conversion(http, service):
    async with meanwhile(http.post("/v1/export?format=srt", content=HUGE_WORD)) as (export,):
        await until(converters)
        await service.drain()
        assert ((await export).status_code, converters()) == (503, [])


async def test_a_large_meeting_is_converted_like_a_small_one(http, monkeypatch):
    words = [Word(f"wörd{number}", number, number + 1, "S1") for number in range(1000)]
    meeting = Meeting(1000, [Turn("S1", 0, 1000)], {"S1": "Zoë"}, words)
    file = meeting.to_json()
    assert len(file) > conversion.THREAD_BYTES
    page = await http.post("/v1/export?format=html&title=-a%00%C3%A9", content=file)
    assert page.content == Meeting.from_json(file).render("html", "-a\0é")
    assert page.headers["Content-Type"].startswith(FORMATS["html"].media_type)
    newer = await http.post("/v1/export", content=json.dumps(json.loads(file) | {"version": 9}))
    assert (newer.status_code, newer.json()["error"][:24]) == (400, "The upload has version 9")
    monkeypatch.setattr(conversion, "MAX_CONVERSION_S", 0)
    assert (await http.post("/v1/export", content=file)).status_code == 413

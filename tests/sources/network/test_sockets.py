"""Network sources, with ffmpeg as the sender."""

import asyncio
import contextlib
import logging
import socket
import subprocess
import time
import traceback
from functools import partial

import pytest

from streamseg import AudioFormat, Engine, Frames, Gap, SettingsError, Source, SourceError, StreamWarning, TurnEnded
from streamseg.sources.network import rtsp, sockets, urls
from tests.support import free_port
from tests.support.camera import Camera
from tests.support.contract import check_run, of
from tests.support.recordings import BackgroundReader, encode, ffmpeg, match, read, s16le, talk


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    """`with sender(output):` has ffmpeg send speech there, at `speed` times its pace."""
    start, path = ffmpeg(), encode(talk(20), tmp_path_factory.mktemp("sender") / "speech.wav")

    @contextlib.contextmanager
    def send(output, speed=1):
        command = [*start, "-readrate", str(speed), "-i", path, *output.split()]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.kill()

    return send


@contextlib.asynccontextmanager
async def listen_once_up(url, **options):
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(600):
            with contextlib.suppress(SourceError):
                received = await stack.enter_async_context(BackgroundReader(Source(url, **options)))
                break
            await asyncio.sleep(0.1)
        yield received


async def side_by_side(check, cases):
    """Run a check that takes real time on all its cases at once. A failure names its case."""

    async def run(case):
        try:
            await check(*case)
        except Exception as error:
            error.add_note(f"The case was {case}.")
            raise

    async with asyncio.TaskGroup() as tasks:
        for case in cases:
            tasks.create_task(run(case))


def check_speech(received):
    assert match(received.audio[4000:12000], talk(20))[1] > 0.9


async def test_an_outage_gives_one_notice_and_one_loss_of_its_length(sender):
    cases = [
        ("rtp://{}", "-ar 8000 -c:a pcm_mulaw -f rtp rtp://{}", None),
        ("udp://{}", "-c:a mp2 -f mpegts udp://{}?pkt_size=1316", None),
        ("tcp://{}", "-ar 48000 -f s16le tcp://{}?listen", AudioFormat(rate=48000)),
    ]
    await side_by_side(partial(check_outage, sender), cases)


@pytest.mark.slow
async def test_an_outage_of_a_web_stream_gives_the_same(sender):
    """Only its pace tells this stream from a recording, so it runs alone."""
    await check_outage(sender, "http://{}/live", "-b:a 128k -ar 44100 -f mp3 -listen 1 http://{}/live", None)


async def check_outage(sender, url, output, format):
    place = f"127.0.0.1:{free_port()}"
    async with contextlib.AsyncExitStack() as stack:
        with sender(output.format(place)):
            received = await stack.enter_async_context(listen_once_up(url.format(place), format=format))
            await received.until(lambda: received.seconds > 1)
        stopped = time.monotonic()
        check_speech(received)
        await received.until(lambda: received.notices)
        await asyncio.sleep(stopped + 2 - time.monotonic())  # This is the outage.
        with sender(output.format(place)):
            restarted = time.monotonic()
            await received.until(lambda: received.losses)
            back = time.monotonic()
            await received.until(lambda: received.after_loss().seconds > 1)
    assert [(notice.code, notice.outage) for notice in received.notices] == [("source_lost", True)]
    ((samples, reason),) = received.losses
    assert reason == "source_lost"
    assert restarted - stopped - 0.5 < samples / 16000 < back - stopped + 1
    check_speech(received.after_loss())


@pytest.mark.parametrize(
    ("url", "output", "format"),
    [
        ("rtp://{}", "-c:a pcm_s16be -f rtp rtp://{}", AudioFormat()),
        ("rtp://{}", "-c:a g722 -f rtp rtp://{}", None),
        ("rtp://{}", "-c:a mp2 -f rtp rtp://{}", None),
        ("rtp://{}", "-c:a mp2 -f rtp_mpegts rtp://{}", None),
        ("udp://{}", "-f s16le udp://{}", AudioFormat()),
        ("tcp://{}?listen", "-f wav tcp://{}", None),
    ],
    ids=["rtp L16", "rtp G.722", "rtp mp2", "rtp mpegts", "udp headerless", "tcp wav"],
)
async def test_a_listener_waits_for_its_sender(sender, url, output, format):
    place = f"127.0.0.1:{free_port()}"
    async with BackgroundReader(Source(url.format(place), format=format)) as received:
        with sender(output.format(place), speed=5):
            await received.until(lambda: received.seconds > 1)
    check_speech(received)
    assert not received.notices


async def test_a_dropped_connection_closes_the_turns_and_the_clock_runs_on_through_one_gap(no_networks):
    connections, events = asyncio.Queue(), []
    server = await asyncio.start_server(lambda _, writer: connections.put_nowait(writer), "127.0.0.1", 0)
    source = Source(f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}", format=AudioFormat())

    async def read_until(condition):
        while not condition():
            events.append(await anext(stream.events))

    async with server, Engine(embedder="none") as engine, engine.play(source) as stream:
        with contextlib.closing(await connections.get()) as first:
            first.write(s16le(talk(2)))
        await read_until(lambda: of(StreamWarning, events))
        assert not stream.state.speaking and of(TurnEnded, events)
        await asyncio.sleep(1)  # This is the outage.
        with contextlib.closing(await connections.get()) as second:
            second.write(s16le(talk(2)))
            await read_until(lambda: any(f.end > gap.end + 1.6 for gap in of(Gap, events) for f in of(Frames, events)))
            stream.end()
            events += [event async for event in stream]
    (gap,) = of(Gap, check_run(events))
    assert (gap.start, gap.reason) == (2, "source_lost") and gap.end > 2.9
    assert events[-1].duration == pytest.approx(gap.end + 2)


@pytest.mark.slow
async def test_rtp_that_needs_a_description_says_so_and_plays_with_one(sender, tmp_path):
    codecs = ["libopus", "aac", "aac -pkt_size 100", "aac -rtpflags latm"]
    cases = [(tmp_path / f"{number}.sdp", codec) for number, codec in enumerate(codecs)]
    await side_by_side(partial(check_description, sender), cases)


async def check_description(sender, description, codec):
    url = f"rtp://127.0.0.1:{free_port()}"
    with sender(f"-c:a {codec} -sdp_file {description} -f rtp {url}"):
        with pytest.raises(SourceError, match=r"payload type 97.*\.sdp"):
            await read(url)
        async with BackgroundReader(Source(description)) as received:
            await received.until(lambda: received.seconds > 1)
    check_speech(received)


async def test_headerless_datagrams_without_a_format_get_the_remedy(sender):
    url = f"udp://127.0.0.1:{free_port()}"
    with sender(f"-f s16le {url}"), pytest.raises(SourceError, match="--encoding"):
        await read(url)


async def test_an_rtsp_camera_is_read_and_found_again_and_its_password_stays_secret(caplog):
    caplog.set_level(logging.DEBUG)
    camera = Camera(encode(talk(20), "-", "-ar 8000 -f mulaw"), "admin:s3cr@t")
    async with contextlib.AsyncExitStack() as stack:
        async with camera:
            with pytest.raises(SourceError, match="401") as refusal:
                await read(f"rtsp://admin:s3crwrong@127.0.0.1:{camera.port}/live")
            source = Source(f"rtsp://admin:s3cr%40t@127.0.0.1:{camera.port}/live")
            received = await stack.enter_async_context(BackgroundReader(source))
            await received.until(lambda: received.seconds > 1)
        await received.until(lambda: received.notices)
        async with camera:
            await received.until(lambda: received.after_loss().seconds > 1)
            assert (received.codes, len(received.losses), source.live) == (["source_lost"], 1, True)
    check_speech(received.after_loss())
    assert "s3cr" not in f"{refusal.value}{received.notices}{caplog.text}{source.name}"


@pytest.mark.parametrize("scheme", ["tcp", "http", "https", "rtsp"])
async def test_a_first_connection_that_fails_is_an_error_without_secrets(scheme):
    url = f"{scheme}://me:hunter2@127.0.0.1:{free_port()}/password=hunter2?token=hunter2"
    with pytest.raises(SourceError, match=r"127\.0\.0\.1.*refused") as failure:
        await read(url)
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize("scheme", ["tcp", "http", "rtsp"])
async def test_a_server_that_says_nothing_is_given_up_on_and_can_be_left_before(monkeypatch, scheme):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"{scheme}://127.0.0.1:{server.getsockname()[1]}"
        for module, name in ((sockets, "TCP_TIMEOUT_S"), (urls, "HTTP_TIMEOUT_S"), (rtsp, "RTSP_TIMEOUT_S")):
            monkeypatch.setattr(module, name, 0.3)
        with pytest.raises(SourceError, match=r"0\.3 s"):
            await read(url)
        for module, name in ((sockets, "TCP_TIMEOUT_S"), (urls, "HTTP_TIMEOUT_S"), (rtsp, "RTSP_TIMEOUT_S")):
            monkeypatch.setattr(module, name, 3600)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(read(url), 0.2)


async def test_a_port_in_use_is_named():
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        with pytest.raises(SourceError, match="in use"):
            await read(f"udp://127.0.0.1:{taken.getsockname()[1]}")


@pytest.mark.parametrize(
    "url", ["ftp://a/b", "file:///a.wav", "udp://127.0.0.1", "http://", "tcp://a:99999", "rtsp://me:hunter/2@cam/x"]
)
def test_a_bad_url_is_a_settings_error(url):
    with pytest.raises(SettingsError) as failure:
        Source(url)
    assert "hunter" not in str(failure.value)


@pytest.mark.parametrize(
    ("url", "name", "live"),
    [
        ("rtsp://me:pw@cam.lan:554/password=pw", "cam_lan-554", True),
        ("rtsp://me:12/34@cam/x", "rtsp", True),
        ("udp://@:5000", "udp-5000", True),
        ("tcp://mixer:9000", "mixer-9000", False),
        ("https://files.lan/a/team%20call.mp3?key=1", "team_call", False),
    ],
)
def test_names_and_whether_a_url_skips_ahead(url, name, live):
    assert (Source(url).name, Source(url).live, Source(url, live=not live).live) == (name, live, not live)

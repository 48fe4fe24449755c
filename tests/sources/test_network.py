"""Network sources, with ffmpeg as the sender."""

import asyncio
import contextlib
import functools
import http.server
import logging
import re
import socket
import ssl
import subprocess
import threading
import time
import traceback

import numpy as np
import pytest
import trustme

from streamseg import AudioFormat, Engine, Frames, Gap, SettingsError, Source, SourceError, StreamWarning, TurnEnded
from streamseg.sources import sockets, urls
from tests.support import STREAMSEG, free_port
from tests.support.camera import Camera
from tests.support.contract import check_run, of
from tests.support.recordings import Listener, encode, ffmpeg, match, read, s16le, talk


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def speech_file(tmp_path_factory):
    return encode(talk(20), tmp_path_factory.mktemp("sender") / "speech.wav")


@contextlib.contextmanager
def sender(speech_file, output):
    with subprocess.Popen(ffmpeg("-re", "-i", speech_file, *output.split()), stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.asynccontextmanager
async def listen_once_up(url, **options):
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(600):
            with contextlib.suppress(SourceError):
                heard = await stack.enter_async_context(Listener(Source(url, **options)))
                break
            await asyncio.sleep(0.1)
        yield heard


def check_speech(heard):
    assert match(heard.audio[4000:12000], talk(20))[1] > 0.9


@pytest.mark.parametrize(
    ("url", "output", "format"),
    [
        ("rtp://{}", "-ar 8000 -c:a pcm_mulaw -f rtp rtp://{}", None),
        ("udp://{}", "-c:a mp2 -f mpegts udp://{}?pkt_size=1316", None),
        ("tcp://{}", "-ar 48000 -f s16le tcp://{}?listen", AudioFormat(rate=48000)),
        ("http://{}/live", "-b:a 128k -ar 44100 -f mp3 -listen 1 http://{}/live", None),
    ],
    ids=["rtp", "udp", "tcp", "http"],
)
async def test_an_outage_gives_one_notice_and_one_loss_of_its_length(speech_file, url, output, format):
    place = f"127.0.0.1:{free_port()}"
    async with contextlib.AsyncExitStack() as stack:
        with sender(speech_file, output.format(place)):
            heard = await stack.enter_async_context(listen_once_up(url.format(place), format=format))
            await heard.until(lambda: heard.seconds > 1)
        stopped = time.monotonic()
        check_speech(heard)
        await heard.until(lambda: heard.notices)
        await asyncio.sleep(stopped + 2 - time.monotonic())
        with sender(speech_file, output.format(place)):
            restarted = time.monotonic()
            await heard.until(lambda: heard.losses)
            back = time.monotonic()
            await heard.until(lambda: heard.after_loss().seconds > 1)
    assert [(notice.code, notice.outage) for notice in heard.notices] == [("source_lost", True)]
    ((samples, reason),) = heard.losses
    assert reason == "source_lost"
    assert restarted - stopped - 0.5 < samples / 16000 < back - stopped + 1
    check_speech(heard.after_loss())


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
async def test_a_listener_waits_for_its_sender(speech_file, url, output, format):
    place = f"127.0.0.1:{free_port()}"
    async with Listener(Source(url.format(place), format=format)) as heard:
        with sender(speech_file, output.format(place)):
            await heard.until(lambda: heard.seconds > 1)
    check_speech(heard)
    assert not heard.notices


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
        await asyncio.sleep(1)
        with contextlib.closing(await connections.get()) as second:
            second.write(s16le(talk(2)))
            await read_until(lambda: any(f.end > gap.end + 1.6 for gap in of(Gap, events) for f in of(Frames, events)))
            stream.end()
            events += [event async for event in stream]
    (gap,) = of(Gap, check_run(events))
    assert (gap.start, gap.reason) == (2, "source_lost") and gap.end > 2.9
    assert events[-1].duration == pytest.approx(gap.end + 2)


@pytest.mark.parametrize("codec", ["libopus", "aac", "aac -pkt_size 100", "aac -rtpflags latm"])
async def test_rtp_that_needs_a_description_says_so_and_plays_with_one(speech_file, tmp_path, codec):
    url, description = f"rtp://127.0.0.1:{free_port()}", tmp_path / "call.sdp"
    with sender(speech_file, f"-c:a {codec} -sdp_file {description} -f rtp {url}"):
        with pytest.raises(SourceError, match=r"payload type 97.*\.sdp"):
            await read(url)
        async with Listener(Source(description)) as heard:
            await heard.until(lambda: heard.seconds > 1)
    check_speech(heard)


async def test_headerless_datagrams_without_a_format_get_the_remedy(speech_file):
    url = f"udp://127.0.0.1:{free_port()}"
    with sender(speech_file, f"-f s16le {url}"), pytest.raises(SourceError, match="--encoding"):
        await read(url)


async def test_an_rtsp_camera_is_read_and_found_again_and_its_password_stays_secret(caplog):
    caplog.set_level(logging.DEBUG)
    camera = Camera(encode(talk(20), "-", "-ar 8000 -f mulaw"), "admin:s3cr@t")
    async with contextlib.AsyncExitStack() as stack:
        async with camera:
            with pytest.raises(SourceError, match="401") as refusal:
                await read(f"rtsp://admin:s3crwrong@127.0.0.1:{camera.port}/live")
            source = Source(f"rtsp://admin:s3cr%40t@127.0.0.1:{camera.port}/live")
            heard = await stack.enter_async_context(Listener(source))
            await heard.until(lambda: heard.seconds > 1)
        await heard.until(lambda: heard.notices)
        async with camera:
            await heard.until(lambda: heard.after_loss().seconds > 1)
            assert (heard.codes, len(heard.losses), source.live) == (["source_lost"], 1, True)
    check_speech(heard.after_loss())
    assert "s3cr" not in f"{refusal.value}{heard.notices}{caplog.text}{source.name}"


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
        for module, name in ((sockets, "TCP_TIMEOUT_S"), (urls, "HTTP_TIMEOUT_S"), (urls, "RTSP_TIMEOUT_S")):
            monkeypatch.setattr(module, name, 0.3)
        with pytest.raises(SourceError, match=r"0\.3 s"):
            await read(url)
        for module, name in ((sockets, "TCP_TIMEOUT_S"), (urls, "HTTP_TIMEOUT_S"), (urls, "RTSP_TIMEOUT_S")):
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


class Files(http.server.SimpleHTTPRequestHandler):
    """Serves no ranges. `?unsized` leaves out the length, and `?cut` stops half way."""

    def send_header(self, key, value):
        if not (key == "Content-Length" and self.path.endswith("?unsized")):
            super().send_header(key, value)

    def copyfile(self, source, output):
        data = source.read()
        with contextlib.suppress(OSError):
            output.write(data[: len(data) // 2] if self.path.endswith("?cut") else data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server(folder, tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https://localhost' if tls else 'http://127.0.0.1'}:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.opus", "a.mp3?unsized", "a.wav?unsized", "a.m4a", "a.m3u8"])
async def test_a_file_on_the_web_just_ends(tmp_path, name):
    encode(talk(20), tmp_path / name.partition("?")[0], "-hls_list_size 0" if "m3u8" in name else "")
    with web_server(tmp_path) as url:
        heard = await read(f"{url}/{name}")
    assert heard.seconds == pytest.approx(20, abs=0.2)
    assert not heard.notices and not heard.losses


def test_the_command_reads_from_the_web_without_a_word_from_its_libraries(tmp_path, models):
    encode(talk(1), tmp_path / "a.flac")
    with web_server(tmp_path) as url:
        done = subprocess.run([*STREAMSEG, "run", f"{url}/a.flac", "--embedder", "none"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


async def test_headerless_audio_on_the_web(tmp_path):
    (tmp_path / "a.raw").write_bytes(s16le(np.stack([0 * talk(), talk()], axis=1)))
    with web_server(tmp_path) as url:
        assert np.array_equal((await read(f"{url}/a.raw", format=AudioFormat(channels=2, channel=2))).audio, talk())


@pytest.mark.parametrize("stalls", [False, True])
async def test_a_live_playlist_is_heard_once_and_ends_with_its_broadcast(tmp_path, monkeypatch, stalls):
    monkeypatch.setattr(urls, "HTTP_TIMEOUT_S", 3.0)
    encode(talk(9), tmp_path / "a.m3u8", "-hls_time 1 -hls_list_size 0")

    def publish(segments, end=""):
        entries = "".join(f"#EXTINF:1,\na{number}.ts\n" for number in range(segments))
        (tmp_path / "next").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n{entries}{end}")
        (tmp_path / "next").replace(tmp_path / "live.m3u8")

    publish(3)
    with web_server(tmp_path) as url:
        async with Listener(Source(f"{url}/live.m3u8")) as heard:
            await heard.until(lambda: heard.notices if stalls else heard.seconds > 1)
            await asyncio.sleep(stalls)  # it joins again, and finds nothing new
            publish(5)
            await heard.until(lambda: heard.seconds > 4)
            publish(8, "#EXT-X-ENDLIST\n")
            with pytest.raises(AssertionError, match="the source ended"):
                await heard.until(lambda: False)
    assert heard.seconds == pytest.approx(8, abs=0.2)
    assert match(talk(9)[6 * 16000 : 7 * 16000], heard.audio)[0] == pytest.approx(6, abs=0.2)
    assert (heard.codes, len(heard.losses)) == (["source_lost"] * stalls, stalls)


async def test_a_download_that_breaks_off_is_told(tmp_path):
    encode(talk(20), tmp_path / "a.wav")
    with web_server(tmp_path) as url:
        heard = await read(f"{url}/a.wav?cut")
    assert (round(heard.seconds), heard.codes) == (10, ["truncated"])


@pytest.mark.parametrize(("path", "message"), [("missing.wav", "404"), ("", "Invalid data")])
async def test_a_page_that_is_not_audio_is_an_error(tmp_path, path, message):
    with web_server(tmp_path) as url, pytest.raises(SourceError, match=message):
        await read(f"{url}/{path}")


async def test_a_remote_playlist_reaches_no_local_file(tmp_path):
    private = encode(talk(1), tmp_path / "private.ts")
    for name, target in (("a", f"file://{private}"), ("b", f"crypto:file:{private}"), ("c", f"cache:{private}")):
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
        (tmp_path / f"{name}.m3u8").write_text(playlist)
    (tmp_path / "d.ffconcat").write_text(f"ffconcat version 1.0\nfile file://{private}\n")
    with web_server(tmp_path) as url:
        for name in ("a.m3u8", "b.m3u8", "c.m3u8", "d.ffconcat"):
            with pytest.raises(SourceError):
                await read(f"{url}/{name}")


async def test_https_needs_a_trusted_certificate(tmp_path, monkeypatch):
    encode(talk(1), tmp_path / "a.flac")
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with web_server(tmp_path, context) as url:
        with pytest.raises(SourceError, match="certificate"):
            await read(f"{url}/a.flac")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (await read(f"{url}/a.flac")).seconds == 1


def playlist(*lines, end="#EXT-X-ENDLIST"):
    return "\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:1", *lines, end, ""])


def segments(names):
    return [f"#EXTINF:1,\n{name}" for name in names]


@pytest.mark.parametrize(
    "options",
    [
        "-hls_segment_filename {}/part%d",
        "-hls_segment_type fmp4",
        "-hls_flags single_file",
        "-hls_key_info_file {}/keys",
        "-master_pl_name a.m3u8",
    ],
)
async def test_kinds_of_hls_under_any_name_and_behind_a_link(tmp_path, options):
    (tmp_path / "key").write_bytes(bytes(range(16)))
    (tmp_path / "keys").write_text(f"key\n{tmp_path}/key\n")
    encode(talk(5), tmp_path / "b.m3u8", f"-b:a 64k -hls_time 1 -hls_list_size 0 {options.format(tmp_path)}")
    min(tmp_path.glob("?.m3u8")).rename(tmp_path / "list")
    with web_server(tmp_path) as url:
        (tmp_path / "radio.m3u").write_text(f"\ufeff{url}/list\r\n")
        heard = await read(f"{url}/radio.m3u")
    assert heard.seconds == pytest.approx(5, abs=0.2) and match(talk(5)[64000:], heard.audio)[1] > 0.9
    assert not heard.notices and not heard.losses


async def test_links_are_played_in_turn_and_a_loop_of_them_ends(tmp_path):
    encode(talk(1), tmp_path / "a b.flac"), encode(talk(2), tmp_path / "c.wav")
    (tmp_path / "both.m3u").write_text("#EXTM3U\n#EXTINF:1,One\na%20b.flac\nc.wav\n")
    (tmp_path / "loop.m3u").write_text("#EXTM3U\nloop.m3u\n")
    with web_server(tmp_path) as url:
        assert (await read(f"{url}/both.m3u")).seconds == 3
        with pytest.raises(SourceError):
            await read(f"{url}/loop.m3u")


async def test_a_concat_list_is_played_in_turn(tmp_path):
    encode(talk(1), tmp_path / "a b.flac"), encode(talk(2), tmp_path / "c.wav")
    (tmp_path / "all").write_text(text := "ffconcat version 1.0\nfile 'a b.flac'\n# Bo's\nfile c.wav\nfile c.wav\n")
    (tmp_path / "cut").write_text(f"{text}inpoint 1\n")
    with web_server(tmp_path) as url:
        assert np.array_equal((await read(f"{url}/all")).audio, np.concatenate([talk(1), talk(2), talk(2)]))
        with pytest.raises(SourceError, match="inpoint"):
            await read(f"{url}/cut")


async def test_a_segment_that_is_gone_is_a_gap(tmp_path):
    encode(talk(5), tmp_path / "a.m3u8", "-hls_time 1 -hls_list_size 0")
    (tmp_path / "a2.ts").unlink()
    with web_server(tmp_path) as url:
        heard = await read(f"{url}/a.m3u8")
    ((samples, reason),) = heard.losses
    assert (heard.seconds, samples / 16000, reason) == (pytest.approx(4, abs=0.2), pytest.approx(1, abs=0.1), "missing")


async def test_a_live_playlist_of_byte_ranges_is_followed_though_its_sequence_number_stays_0(tmp_path):
    whole = encode(talk(6), tmp_path / "a.m3u8", "-hls_time 1 -hls_list_size 0 -hls_flags single_file").read_text()
    entries = re.findall(r"#EXTINF.*\n.*\n.*", whole)
    (live := tmp_path / "live.m3u8").write_text(playlist(*entries[:3], end=""))
    with web_server(tmp_path) as url:
        async with Listener(Source(f"{url}/live.m3u8")) as heard:
            await heard.until(lambda: heard.seconds > 2)
            (tmp_path / "next").write_text(playlist(*entries[2:]))
            (tmp_path / "next").replace(live)
            with pytest.raises(AssertionError, match="the source ended"):
                await heard.until(lambda: False)
    assert (heard.seconds, heard.codes) == (pytest.approx(6, abs=0.2), [])


async def test_a_broadcast_that_ends_during_an_outage_is_heard_to_its_end(tmp_path):
    encode(talk(9), tmp_path / "a.m3u8", "-hls_time 1 -hls_list_size 0")
    (live := tmp_path / "live.m3u8").write_text(playlist(*segments(f"a{n}.ts" for n in range(3)), end=""))
    with web_server(tmp_path) as url:
        async with Listener(Source(f"{url}/live.m3u8")) as heard:
            await heard.until(lambda: heard.seconds > 2)
            live.unlink()
            await heard.until(lambda: heard.notices)
            (tmp_path / "next").write_text(playlist(*segments(f"a{n}.ts" for n in range(8))))
            (tmp_path / "next").replace(live)
            with pytest.raises(AssertionError, match="the source ended"):
                await heard.until(lambda: False)
    assert (heard.seconds, heard.codes) == (pytest.approx(8, abs=0.2), ["source_lost"])


@pytest.mark.parametrize("fault", [None, "untrusted", "for another host"])
async def test_every_request_of_a_playlist_has_its_certificate_checked(tmp_path, monkeypatch, fault):
    encode(talk(2), tmp_path / "a.m3u8", "-hls_time 1 -hls_list_size 0")
    authority, good, other = trustme.CA(), *(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
    authority.issue_cert("localhost").configure_cert(good)
    issuer = trustme.CA() if fault == "untrusted" else authority
    issuer.issue_cert("example.org" if fault == "for another host" else "localhost").configure_cert(other)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with web_server(tmp_path, good) as url, web_server(tmp_path, other) as elsewhere:
        (tmp_path / "b.m3u8").write_text(playlist(*segments(f"{elsewhere}/a{n}.ts" for n in range(2))))
        (tmp_path / "c.m3u8").write_text(f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{elsewhere}/a.m3u8\n")
        for name in ("b.m3u8", "c.m3u8"):
            if fault:
                with pytest.raises(SourceError, match="certificate"):
                    await read(f"{url}/{name}")
            else:
                assert (await read(f"{url}/{name}")).seconds == pytest.approx(2, abs=0.2)

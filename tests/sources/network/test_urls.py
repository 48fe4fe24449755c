"""Recordings, radio and lists of links from a web server."""

import gzip
import hashlib
import ssl
import subprocess
import time

import numpy as np
import pytest
import trustme

from streamseg import AudioFormat, Source, SourceError
from streamseg.sources.network import download
from streamseg.sources.network import http_client as web
from tests.support import STREAMSEG
from tests.support.recordings import BackgroundReader, encode, match, read, s16le, talk
from tests.support.web import web_server


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.opus", "a.mp3?unsized", "a.wav?unsized", "a.m4a", "a.m3u8"])
async def test_a_file_on_the_web_just_ends(tmp_path, name):
    encode(talk(20), tmp_path / name.partition("?")[0], "-hls_list_size 0" if "m3u8" in name else "")
    with web_server(tmp_path) as url:
        received = await read(f"{url}/{name}")
    assert received.seconds == pytest.approx(20, abs=0.2)
    assert not received.notices and not received.losses


def test_the_command_reads_from_the_web_without_a_word_from_its_libraries(tmp_path, models):
    encode(talk(1), tmp_path / "a.flac")
    with web_server(tmp_path) as url:
        done = subprocess.run([*STREAMSEG, "run", f"{url}/a.flac", "--embedder", "none"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


async def test_headerless_audio_on_the_web(tmp_path):
    (tmp_path / "a.raw").write_bytes(s16le(np.stack([0 * talk(), talk()], axis=1)))
    with web_server(tmp_path) as url:
        assert np.array_equal((await read(f"{url}/a.raw", format=AudioFormat(channels=2, channel=2))).audio, talk())


async def test_a_download_that_breaks_off_is_told(tmp_path):
    encode(talk(20), tmp_path / "a.wav")
    with web_server(tmp_path) as url:
        received = await read(f"{url}/a.wav?cut")
    assert (round(received.seconds), received.codes) == (10, ["truncated"])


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


async def test_links_are_played_in_turn_and_a_loop_of_them_ends(tmp_path):
    encode(talk(1), tmp_path / "a b.flac"), encode(talk(2), tmp_path / "c.wav")
    (tmp_path / "both.m3u").write_text("#EXTM3U\n#EXTINF:1,One\na%20b.flac\nc.wav\n")
    (tmp_path / "loop.m3u").write_text("#EXTM3U\nloop.m3u\n")
    with web_server(tmp_path) as url:
        assert (await read(f"{url}/both.m3u")).seconds == 3
        with pytest.raises(SourceError):
            await read(f"{url}/loop.m3u")


@pytest.mark.parametrize("name", ["a.m4a", "a.caf", "a.opus", "a.mp3"])
@pytest.mark.parametrize("ranges", [False, True])
async def test_a_recording_sounds_as_it_does_from_a_disk(tmp_path, monkeypatch, name, ranges):
    monkeypatch.setattr(download, "_NEAR_BYTES", 8192)
    monkeypatch.setattr(download, "MAX_COPY_BYTES", 0 if ranges else 1 << 20)
    path = encode(talk(20), tmp_path / name, "-c:a alac" if name in ("a.m4a", "a.caf") else "")
    with web_server(tmp_path, intercept=lambda asked: asked.in_range() if ranges else None) as url:
        received = await read(f"{url}/{name}")
    assert np.array_equal(received.audio[: 20 * 16000], (await read(path)).audio) and not received.notices


async def test_a_download_that_keeps_breaking_off_is_resumed(tmp_path, quick_retries):
    def a_little(asked):
        status, headers, body = asked.in_range()
        return status, headers, body[:20_000]

    encode(talk(4), tmp_path / "a.wav")
    with web_server(tmp_path, intercept=a_little) as url:
        received = await read(f"{url}/a.wav")
    assert np.array_equal(received.audio, talk(4)) and not received.notices


@pytest.mark.parametrize("status", [b"ICY 200 OK", b"HTTP/1.0 200 OK"])
async def test_a_station_is_joined_within_a_frame_and_opened_again_when_it_stops(tmp_path, status):
    sound = encode(talk(4), "-", "-f mp3")[1001:]
    with web_server(
        tmp_path, intercept=lambda asked: asked.wfile.write(status + b"\r\nicy-name:A\r\n\r\n" + sound) and ()
    ) as url:
        async with BackgroundReader(Source(url)) as received:
            await received.until(lambda: received.after_loss().seconds > 2)
    assert received.codes[0] == "source_lost" and match(talk(4)[32000:48000], received.audio)[1] > 0.9


async def test_a_pls_list_is_played_in_its_order_and_a_dead_entry_is_named(tmp_path):
    encode(talk(1), tmp_path / "a.flac"), encode(talk(2), tmp_path / "b.flac")
    with web_server(tmp_path) as url:
        entries = f"File10={url}/a.flac\r\nTitle1=x\r\nfile2 = b.flac\r\nFile1={url}/gone\r\n"
        (tmp_path / "list").write_text(f"[playlist]\r\nNumberOfEntries=3\r\n{entries}Version=2\r\n")
        (tmp_path / "dead").write_text(f"[playlist]\nFile1={url}/gone\n")
        received = await read(f"{url}/list")
        with pytest.raises(SourceError, match="404"):
            await read(f"{url}/dead")
    assert np.array_equal(received.audio, np.concatenate([talk(2), talk(1)]))
    assert received.codes == ["missing_audio"] and "entry 1" in received.notices[0].message


@pytest.mark.parametrize("text", ["ffconcat version 1.0\nfile a.flac\n", '<?xml version="1.0"?>\n<MPD></MPD>'])
async def test_concat_lists_and_dash_are_refused(tmp_path, text):
    encode(talk(1), tmp_path / "a.flac"), (tmp_path / "list").write_text(text)
    with web_server(tmp_path) as url, pytest.raises(SourceError, match="M3U, PLS or HLS"):
        await read(f"{url}/list")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((302, {"Location": "/again"}), "redirected"),
        ((302, {"Location": "file:///etc/passwd"}), "HTTP URL"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b"#EXTM3U\n" + b"\n" * (9 << 20))), "8 MiB"),
        ((200, {}, gzip.compress(b"#EXTM3U\n" + b"\n" * (9 << 20))), "8 MiB"),
        ((200, {"Content-Encoding": "gzip, gzip"}, gzip.compress(gzip.compress(b"#EXTM3U\n"))), "compressed"),
        ((200, {}, b""), "empty"),
        ((429,), "429"),
    ],
    ids=["loop", "file", "encoded bomb", "stored bomb", "twice compressed", "empty", "always busy"],
)
async def test_a_bad_answer_is_an_error_that_names_its_cause(tmp_path, quick_retries, answer, message):
    with web_server(tmp_path, intercept=lambda _: answer) as url, pytest.raises(SourceError, match=message):
        await read(url)


async def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(tmp_path, quick_retries, monkeypatch):
    monkeypatch.setattr(web, "MAX_RETRY_AFTER_S", 0.3)
    encode(talk(1), tmp_path / "a.flac")
    times = []

    def busy_once(_):
        times.append(time.monotonic())
        return (429, {"Retry-After": "9999"}) if len(times) == 1 else None

    with web_server(tmp_path, intercept=busy_once) as url:
        assert (await read(f"{url}/a.flac")).seconds == 1
    assert times[1] - times[0] >= 0.3


async def test_digest_credentials_are_not_sent_in_the_clear(tmp_path):
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def guard(asked):
        sent.append(header := asked.headers.get("Authorization", ""))
        expected = md5(md5("me", "r", "p@ss"), "n", md5("GET", asked.path))
        return None if expected in header else (401, {"WWW-Authenticate": 'Digest realm="r", nonce="n"'})

    sent = []
    encode(talk(1), tmp_path / "a.flac")
    with web_server(tmp_path, intercept=guard) as url:
        assert (await read(f"{url.replace('//', '//me:p%40ss@')}/a.flac")).seconds == 1
    assert {header[:6] for header in sent} == {"", "Digest"}

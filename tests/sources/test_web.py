"""Files, playlists and HLS from a web server."""

import asyncio
import re
import ssl
import subprocess

import numpy as np
import pytest
import trustme

from streamseg import AudioFormat, Source, SourceError
from streamseg.sources import urls
from tests.support import STREAMSEG
from tests.support.recordings import Listener, encode, match, read, s16le, talk
from tests.support.web import web_server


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

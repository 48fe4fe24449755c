"""HLS from a web server."""

import base64
import gzip
import logging
import re
import ssl
from collections import Counter

import numpy as np
import pytest
import trustme

from streamseg import Source, SourceError
from streamseg.audio.items import Loss
from streamseg.sources.network import hls_loader as loader
from streamseg.sources.network import urls
from tests.support.recordings import BackgroundReader, encode, match, read, talk
from tests.support.web import playlist, segments, web_server


@pytest.mark.parametrize("stalls", [False, True])
@pytest.mark.slow
async def test_a_live_playlist_is_received_once_and_ends_with_its_broadcast(tmp_path, monkeypatch, stalls):
    monkeypatch.setattr(urls, "HTTP_TIMEOUT_S", 3.0)
    encode(talk(9), tmp_path / "a.m3u8", "-hls_time 1 -hls_list_size 0")

    def publish(segments, end=""):
        entries = "".join(f"#EXTINF:1,\na{number}.ts\n" for number in range(segments))
        (tmp_path / "next").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n{entries}{end}")
        (tmp_path / "next").replace(tmp_path / "live.m3u8")

    publish(3)
    paths = []
    with web_server(tmp_path, intercept=lambda request: paths.append(request.path)) as url:
        async with BackgroundReader(Source(f"{url}/live.m3u8")) as received:
            await received.until(lambda: received.notices if stalls else received.seconds > 1)
            asked = paths.count("/live.m3u8")  # After a stall it joins again and reloads, and finds nothing new.
            await received.until(lambda: paths.count("/live.m3u8") >= asked + 2 * stalls)
            publish(5)
            await received.until(lambda: received.seconds > 4)
            publish(8, "#EXT-X-ENDLIST\n")
            with pytest.raises(AssertionError, match="the source ended"):
                await received.until(lambda: False)
    assert received.seconds == pytest.approx(8, abs=0.2)
    assert match(talk(9)[6 * 16000 : 7 * 16000], received.audio)[0] == pytest.approx(6, abs=0.2)
    assert (received.codes, received.losses) == (["source_lost"] * stalls, [(0, "source_lost")] * stalls)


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
        received = await read(f"{url}/radio.m3u")
    assert received.seconds == pytest.approx(5, abs=0.2) and match(talk(5)[64000:], received.audio)[1] > 0.9
    assert not received.notices and not received.losses


async def test_a_live_playlist_of_byte_ranges_is_followed_though_its_sequence_number_stays_0(tmp_path):
    whole = encode(talk(6), tmp_path / "a.m3u8", "-hls_time 1 -hls_list_size 0 -hls_flags single_file").read_text()
    entries = re.findall(r"#EXTINF.*\n.*\n.*", whole)
    (live := tmp_path / "live.m3u8").write_text(playlist(*entries[:3], end=""))
    with web_server(tmp_path) as url:
        async with BackgroundReader(Source(f"{url}/live.m3u8")) as received:
            await received.until(lambda: received.seconds > 2)
            (tmp_path / "next").write_text(playlist(*entries[2:]))
            (tmp_path / "next").replace(live)
            with pytest.raises(AssertionError, match="the source ended"):
                await received.until(lambda: False)
    assert (received.seconds, received.codes) == (pytest.approx(6, abs=0.2), [])


async def test_a_broadcast_that_ends_during_an_outage_is_received_to_its_end(tmp_path):
    encode(talk(9), tmp_path / "a.m3u8", "-hls_time 1 -hls_list_size 0")
    (live := tmp_path / "live.m3u8").write_text(playlist(*segments(f"a{n}.ts" for n in range(3)), end=""))
    with web_server(tmp_path) as url:
        async with BackgroundReader(Source(f"{url}/live.m3u8")) as received:
            await received.until(lambda: received.seconds > 2)
            live.unlink()
            await received.until(lambda: received.notices)
            (tmp_path / "next").write_text(playlist(*segments(f"a{n}.ts" for n in range(8))))
            (tmp_path / "next").replace(live)
            with pytest.raises(AssertionError, match="the source ended"):
                await received.until(lambda: False)
    assert (received.seconds, received.codes) == (pytest.approx(8, abs=0.2), ["source_lost"])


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


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Twelve segments of about a second, as they are listed."""
    folder = tmp_path_factory.mktemp("hls")
    text = encode(talk(12), folder / "a.m3u8", "-b:a 64k -hls_time 1 -hls_list_size 0").read_text()
    return folder, re.findall(r"#EXTINF.*\n.*", text)[:12]


def clock_error_s(received, second):
    """How far from its place a second of the talk is on the stream's clock. The encoder delays all by 64 ms."""
    items = [np.zeros(item.samples) if isinstance(item, Loss) else item for item in received.items]
    timeline = np.concatenate([item for item in items if isinstance(item, np.ndarray)])
    found_s, correlation = match(talk(12)[second * 16000 : (second + 1) * 16000], timeline)
    assert correlation > 0.9
    return abs(found_s - 0.064 - second)


async def test_cookies_and_credentials_reach_every_request_of_their_server_and_no_log(recorded, caplog):
    caplog.set_level(logging.DEBUG)
    folder, entries = recorded
    seen_elsewhere = []

    def guard(asked):
        if asked.headers.get("Authorization") != f"Basic {base64.b64encode(b'me:hunter2').decode()}":
            return 401, {"WWW-Authenticate": 'Basic realm="r"'}
        if asked.path.startswith("/start"):
            return 302, {"Location": f"{url}/master", "Set-Cookie": "key=hunter2"}
        if asked.headers.get("Cookie") != "key=hunter2":
            return (403,)
        return {
            "/master": (200, {}, f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{url}/variant?t=hunter2\n".encode()),
            "/variant?t=hunter2": (200, {}, playlist(*entries[:3]).encode()),
            "/a1.ts": (302, {"Location": f"{other}/a1.ts"}),
        }.get(asked.path)

    def spy(asked):
        seen_elsewhere.append(asked.headers.get("Authorization"))
        return (401, {"WWW-Authenticate": 'Basic realm="r"'}) if asked.path == "/ask" else None

    with web_server(folder, intercept=guard) as url, web_server(folder, intercept=spy) as other:
        received = await read(f"{url.replace('//', '//me:hunter2@')}/start?token=hunter2")
        with (
            web_server(folder, intercept=lambda _: (302, {"Location": f"{other}/ask"})) as third,
            pytest.raises(SourceError, match="401"),
        ):
            await read(third.replace("//", "//me:hunter2@"))
    assert (received.seconds, received.notices, seen_elsewhere) == (pytest.approx(3, abs=0.1), [], [None, None])
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("gone", [(0,), (0, 1), (3, 4, 5), (11,)])
@pytest.mark.parametrize("answer", [(404,), (410,), (200,), (200, {}, b"<html>Not found</html>"), (500,)], ids=str)
async def test_segments_that_cannot_be_had_are_one_gap_after_a_warning(recorded, quick_retries, gone, answer):
    paths = {f"/a{number}.ts" for number in gone}
    with web_server(recorded[0], intercept=lambda asked: answer if asked.path in paths else None) as url:
        received = await read(f"{url}/a.m3u8")
    notice, loss = (item for item in received.items if not isinstance(item, np.ndarray))
    assert (notice.code, loss.reason, loss.samples / 16000) == (
        "missing_audio",
        "missing",
        pytest.approx(len(gone), abs=0.1),
    )
    assert clock_error_s(received, 8) < 0.005


async def test_a_leading_gap_tag_is_a_gap_that_is_not_asked_for(recorded):
    folder, entries = recorded
    text = playlist("#EXT-X-GAP", *entries)
    answers = {"/list": (200, {}, text.encode()), "/a0.ts": (403,)}
    with web_server(folder, intercept=lambda asked: answers.get(asked.path)) as url:
        received = await read(f"{url}/list")
    assert (received.codes, received.losses) == (["missing_audio"], [(16384, "missing")]) and clock_error_s(
        received, 8
    ) < 0.005


async def test_channels_stay_apart_after_a_leading_gap(tmp_path):
    encode(np.stack([talk(2), 0 * talk(2)], axis=1), tmp_path / "a.m3u8", "-hls_time 1")
    (tmp_path / "a0.ts").unlink()
    with web_server(tmp_path) as url:
        received = await read(f"{url}/a.m3u8", split_channels=True)
    assert received.items[0].shape == (1, 2) and len(received.losses) == 1


@pytest.mark.parametrize("status", [408, 429, 503])
async def test_a_busy_server_is_asked_again(recorded, quick_retries, status):
    asked_for = Counter()

    def busy_twice(asked):
        asked_for[asked.path] += 1
        return (status, {"Retry-After": "0"}) if asked_for[asked.path] < 3 else None

    with web_server(recorded[0], intercept=busy_twice) as url:
        received = await read(f"{url}/a.m3u8")
    assert (received.seconds, received.notices, received.losses) == (pytest.approx(12, abs=0.2), [], [])


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("end", ["#EXT-X-ENDLIST", ""], ids=["recording", "broadcast"])
async def test_a_refused_segment_is_an_error(recorded, status, end):
    folder, entries = recorded
    answers = {"/list": (200, {}, playlist(*entries[:3], end=end).encode()), "/a2.ts": (status,)}
    with (
        web_server(folder, intercept=lambda asked: answers.get(asked.path)) as url,
        pytest.raises(SourceError, match=f"{status}.*credentials"),
    ):
        await read(f"{url}/list")


@pytest.mark.parametrize("end", ["#EXT-X-ENDLIST", ""], ids=["recording", "broadcast"])
async def test_a_playlist_without_any_of_its_segments_is_an_error(tmp_path, end):
    (tmp_path / "list").write_text(playlist(*segments("abc"), end=end))
    with web_server(tmp_path) as url, pytest.raises(SourceError, match="404"):
        await read(f"{url}/list")


async def test_the_rest_of_a_recording_whose_server_stays_down_is_a_gap(recorded, quick_retries):
    failed = []

    def down(asked):
        if asked.path not in ("/a.m3u8", "/a0.ts", "/a1.ts"):
            failed.append(asked.path)
            return (502,)
        return None

    with web_server(recorded[0], intercept=down) as url:
        received = await read(f"{url}/a.m3u8")
    assert received.codes == ["missing_audio", "truncated"] and len(set(failed)) == loader.MAX_FAILURES
    assert received.losses[0].samples / 16000 == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("headers", [{"Content-Encoding": "gzip"}, {}])
async def test_a_gzipped_playlist_with_its_key_inside(tmp_path, headers):
    (tmp_path / "key").write_bytes(key := bytes(range(240, 256)))
    (tmp_path / "keys").write_text(f"data:text/plain;base64,{base64.b64encode(key).decode()}\n{tmp_path}/key\n")
    text = encode(talk(3), tmp_path / "a.m3u8", f"-b:a 64k -hls_time 1 -hls_key_info_file {tmp_path}/keys").read_bytes()
    answers = {"/a.m3u8": (200, headers, gzip.compress(text))}
    with web_server(tmp_path, intercept=lambda asked: answers.get(asked.path)) as url:
        received = await read(f"{url}/a.m3u8")
    assert clock_error_s(received, 1) < 0.005 and not received.notices


@pytest.mark.parametrize(("back_at", "lost_s"), [(2, 0), (7, 4.0)])
async def test_the_clock_is_true_after_an_outage(recorded, back_at, lost_s):
    folder, entries = recorded
    lists = [
        playlist(*entries[:3], end=""),
        None,
        None,
        playlist(f"#EXT-X-MEDIA-SEQUENCE:{back_at}", *entries[back_at:]),
    ]

    def broadcast(asked):
        if asked.path != "/live":
            return None
        return (200, {}, text.encode()) if (text := lists.pop(0)) else (503,)

    with web_server(folder, intercept=broadcast) as url:
        received = await read(f"{url}/live")
    ((samples, reason),) = received.losses
    assert (received.codes, reason, samples / 16000) == (
        ["source_lost"],
        "source_lost",
        pytest.approx(lost_s, abs=0.07),
    )
    assert clock_error_s(received, 9) < 0.005


async def test_a_broadcast_goes_on_with_a_new_cookie_when_its_old_one_expires(recorded):
    folder, entries = recorded
    sessions = []

    def guard(asked):
        if asked.path == "/master":
            sessions.append(f"session={len(sessions)}")
            return 200, {"Set-Cookie": sessions[-1]}, b"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nlive\n"
        is_first = asked.headers["Cookie"] == "session=0"
        if asked.path == "/live":
            return 200, {}, (playlist(*entries[:3], end="") if is_first else playlist(*entries)).encode()
        return (403,) if is_first and asked.path == "/a2.ts" else None

    with web_server(folder, intercept=guard) as url:
        received = await read(f"{url}/master")
    assert received.losses == [(0, "source_lost")] and clock_error_s(received, 9) < 0.005


async def test_a_broadcasts_newest_segment_gets_time_to_appear_and_an_older_one_is_a_gap(recorded):
    folder, entries = recorded
    lists = [playlist(*entries[:3], end=""), playlist(*entries)]

    def broadcast(asked):
        if asked.path == "/live":
            return 200, {}, lists.pop(0).encode()
        return (404,) if asked.path == ("/a2.ts" if lists else "/a5.ts") else None

    with web_server(folder, intercept=broadcast) as url:
        received = await read(f"{url}/live")
    assert received.codes == ["missing_audio"] and "at 5.1 s" in received.notices[0].message
    assert clock_error_s(received, 9) < 0.005


@pytest.mark.parametrize("format", ["mp3:write_xing=0", "adts:write_id3v2=1"])
async def test_packed_audio_with_a_tag_on_each_segment(tmp_path, format):
    muxer, options = format.split(":")
    cutting = f"-map 0 -f segment -segment_time 1 -segment_format {muxer} -segment_format_options {options}"
    codec = "libmp3lame" if muxer == "mp3" else "aac"
    encode(talk(12), tmp_path / "a%d", f"-c:a {codec} -b:a 64k {cutting} -segment_list {tmp_path}/a.m3u8")
    with web_server(tmp_path) as url:
        received = await read(f"{url}/a.m3u8")
    assert (tmp_path / "a1").read_bytes().startswith(b"ID3")
    assert (received.notices, received.losses) == ([], []) and clock_error_s(received, 10) < 0.01

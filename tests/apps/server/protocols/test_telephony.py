"""Twilio Media Streams and Asterisk AudioSocket, spoken as their documentation gives them."""

import asyncio
import base64
import contextlib
import itertools
import struct
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import AudioFormat, Settings, SettingsError
from streamseg.apps.server.admission import handshake
from streamseg.apps.server.protocols import twilio
from streamseg.apps.server.protocols.audiosocket import AudioSocketCodec, Callers
from streamseg.apps.server.protocols.codec import Audio, Start, Stop
from tests.support import free_port
from tests.support.server import of_type, pcm, serving, silence, transcode, until

CONNECTED = {"event": "connected", "protocol": "Call", "version": "1.0.0"}
STOP = {"event": "stop", "sequenceNumber": "9", "streamSid": "MZ1", "stop": {"accountSid": "AC1", "callSid": "CA1"}}
QUIET = b"\xff" * 160
CALL = uuid.UUID("40325ec2-5efd-4bd3-805f-53576e581d13")


def start(tracks=("inbound",), encoding="audio/x-mulaw", **parameters):
    details = {"streamSid": "MZ1", "accountSid": "AC1", "callSid": "CA1", "tracks": tracks}
    details["customParameters"] = parameters
    details["mediaFormat"] = {"encoding": encoding, "sampleRate": 8000, "channels": 1}
    return {"event": "start", "sequenceNumber": "1", "streamSid": "MZ1", "start": details}


def media(ms, audio=QUIET, track="inbound"):
    details = {"track": track, "chunk": "1", "timestamp": str(ms), "payload": base64.b64encode(audio).decode()}
    return {"event": "media", "sequenceNumber": "2", "streamSid": "MZ1", "media": details}


def packet(kind, payload=b""):
    return struct.pack(">BH", kind, len(payload)) + payload


async def test_twilio_gives_a_stream_for_each_track(models):
    mulaw = transcode(pcm(11, 13), "-f", "mulaw", "-ar", "8000")
    async with serving(hop=0.5, max_lag=60) as server:
        watcher = await server.watch()
        call = await server.connect("/v1/twilio")
        await call.send(CONNECTED, start(["inbound", "outbound"]))
        for ms in range(0, 2000, 20):
            await call.send(media(ms + 5, mulaw[8 * ms : 8 * ms + 160]))
            if not 500 <= ms < 1500:
                await call.send(media(ms, track="outbound"))
        await call.send({"event": "dtmf", "dtmf": {"track": "inbound_track", "digit": "1"}})
        await call.send({"event": "mark", "mark": {"name": "x"}}, STOP)
        assert (await call.rest(), call.closed_with) == ([], (1000, ""))
        ends = {end["stream"]: end for end in [await watcher.read("stream_ended") for _ in range(2)]}
    assert {(end["duration"], end["reason"]) for end in ends.values()} == {(2, "end")}
    assert sum(ends["CA1-inbound"]["talk_time"].values()) == pytest.approx(2, abs=0.3)
    assert ends["CA1-outbound"]["talk_time"] == {}
    gaps = [(gap["stream"], gap["start"], gap["end"]) for gap in of_type(watcher.events, "gap")]
    assert gaps == [("CA1-outbound", 0.5, 1.5)]


async def test_a_turn_ends_when_its_track_stops_and_the_other_goes_on(server, monkeypatch):
    watcher, call = await server.watch(), await server.connect("/v1/twilio")
    await call.send(start(["inbound", "outbound"]), media(0, transcode(pcm(11, 12.5), "-f", "mulaw", "-ar", "8000")))
    await watcher.read("turn_started")
    monkeypatch.setattr(twilio, "PAUSE_S", 0)
    await call.send(media(2000, track="outbound"))
    assert (await watcher.read("turn_ended"))["end"] == pytest.approx(1.5, abs=0.1)
    assert (await watcher.read("warning"))["code"] == "track_paused"


async def test_twilio_brings_the_token_and_a_name_as_parameters():
    async with serving(token="secret") as server:
        watcher = await server.watch("token=secret")
        for parameters in ({}, {"token": "guess"}, {"token": None}):
            call = await server.connect("/v1/twilio")
            await call.send(CONNECTED, start(**parameters))
            await call.rest()
            assert (call.closed_with[0], "<Parameter" in call.closed_with[1]) == (1008, True)
        for query, parameters in (("", {"token": "secret"}), ("?token=secret", {})):
            call = await server.connect(f"/v1/twilio{query}")
            await call.send(CONNECTED, start(name="desk/7 #2", **parameters), media(0))
            await watcher.read("stream_started")
            call.drop()
            end = await watcher.read("stream_ended")
            assert (end["stream"], end["reason"]) == ("desk_7_2-inbound", "disconnected")
    assert len(of_type(watcher.events, "stream_started")) == 2


async def test_a_broken_twilio_call_is_refused_and_leaves_nothing():
    unreadable = media(0)
    unreadable["media"]["payload"] = "not base64!"
    calls = [
        ([media(0)], 1008, "start"),
        (["hello"], 1008, "not a Twilio"),
        ([start(encoding="audio/l16")], 1008, "mediaFormat"),
        ([start(), unreadable], 1008, "base64"),
        ([start(), media(10**12)], 1008, "timestamp"),
        ([start(), media(0, track="outbound")], 1008, "track"),
        ([start(["inbound", "outbound"])], 1013, "full"),
        ([start()], 1008, "Idle"),
    ]
    async with serving(max_streams=1, idle_timeout=2) as server:
        for messages, code, word in calls:
            call = await server.connect("/v1/twilio")
            await call.send(*messages)
            await call.rest()
            assert (call.closed_with[0], word in call.closed_with[1]) == (code, True), call.closed_with
        await until(lambda: len(server.service.streams) == 0)


async def test_callers_that_never_say_who_they_are_cannot_keep_others_out(server, monkeypatch):
    monkeypatch.setattr(handshake, "MAX_UNKNOWN_CLIENTS", 2)
    monkeypatch.setattr(handshake, "HANDSHAKE_WAIT_S", 3600)
    oldest, _, call = [await server.connect("/v1/twilio") for _ in range(3)]
    await call.send(start())
    await oldest.rest()
    await until(lambda: len(server.service.streams) == 1)
    monkeypatch.setattr(handshake, "HANDSHAKE_WAIT_S", 0.1)
    assert await server.refusal("/v1/twilio") == (1008, "No start message came in time. Send it within 0.1 s.")


@contextlib.asynccontextmanager
async def asterisk(**settings):
    """A server, and a function that sends it bytes in odd pieces and returns its whole answer."""
    port = free_port()

    async def dial(data, hang_up=True, keep_silence=False):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            for begin in range(0, len(data), 101):
                writer.write(data[begin : begin + 101])
                await asyncio.sleep(0)
            if hang_up:
                writer.write_eof()
            answer = await reader.read()
            return answer if keep_silence else answer.replace(packet(0x10, bytes(320)), b"")

    async with serving(audiosocket_port=port, **settings) as server:
        yield server, dial


async def test_audiosocket_follows_the_rate_of_each_packet(models):
    narrow, wide = transcode(pcm(11, 12), "-f", "s16le", "-ar", "8000"), pcm(12, 13)
    packets = [packet(0x01, CALL.bytes)]
    packets += [packet(0x10, narrow[at : at + 320]) for at in range(0, len(narrow), 320)]
    packets += [packet(0x03, b"5"), packet(0x7E, b"from a later Asterisk")]
    packets += [packet(0x12, wide[at : at + 640]) for at in range(0, len(wide), 640)]
    async with asterisk(hop=0.5, max_lag=60) as (server, dial):
        watcher = await server.watch()
        assert await dial(b"".join([*packets, packet(0x00)]), hang_up=False) == packet(0x00)
        end = await watcher.read("stream_ended")
    assert (end["stream"], end["duration"], end["reason"]) == (str(CALL), 2, "end")
    assert sum(end["talk_time"].values()) == pytest.approx(2, abs=0.3)


async def test_a_call_that_is_over_is_closed_without_waiting_for_the_device(stalled):
    opening = packet(0x01, CALL.bytes) + packet(0x10, silence(1))
    async with asterisk(idle_timeout=0.5) as (server, dial):
        with stalled():
            call = await server.connect("/v1/twilio")
            await call.send(start(), media(0, QUIET * 50), STOP)
            assert (await call.rest(), call.closed_with) == ([], (1000, ""))
            assert await dial(opening, hang_up=False) == packet(0x00)
            assert len(server.service.streams) == 2


@given(st.lists(st.integers(0, 60)))
def test_audiosocket_gives_the_same_commands_wherever_its_bytes_are_cut(cuts):
    data = packet(0x01, CALL.bytes) + packet(0x10, b"abcd") + packet(0x03, b"5") + packet(0x12, b"ef") + packet(0x00)
    codec, edges = AudioSocketCodec(), [0, *sorted(cuts), None]
    assert [command for begin, end in itertools.pairwise(edges) for command in codec.decode(data[begin:end])] == [
        Start([str(CALL)], temporary=True),
        Audio(b"abcd", 0, AudioFormat(rate=8000)),
        Audio(b"ef", 0, AudioFormat(rate=16000)),
        Stop("end"),
    ]


async def test_audiosocket_calls_that_go_wrong():
    opening = packet(0x01, CALL.bytes) + packet(0x10, silence(0.5))
    async with asterisk(idle_timeout=1) as (server, dial):
        watcher = await server.watch()
        assert await dial(b"POST / HTTP/1.1\r\n\r\n") == packet(0x00)  # A page could send this.
        await dial(opening[:9])
        for rest, hang_up, reason in (
            (packet(0x10, silence(1))[:99], True, "disconnected"),
            (packet(0xFF, b"\x02"), True, "error"),
            (b"", True, "end"),  # Asterisk ends every call like this.
            (b"", False, "idle"),
        ):
            await dial(opening + rest, hang_up)
            end = await watcher.read("stream_ended")
            assert (end["reason"], end["duration"]) == (reason, pytest.approx(1, abs=0.15))


async def test_a_quiet_call_is_sent_silence_each_second():
    async with asterisk(idle_timeout=2.5) as (_, dial):
        answer = await dial(packet(0x01, CALL.bytes), hang_up=False, keep_silence=True)
    assert answer in [packet(0x10, bytes(320)) * count + packet(0x00) for count in (2, 3)]


def test_audiosocket_leaves_loopback_only_for_listed_callers_or_by_opt_out():
    guarded = Callers(Settings(host="0.0.0.0", token="x"))
    assert (guarded.host, guarded.allows("127.0.0.1"), guarded.allows("192.0.2.7")) == ("127.0.0.1", True, False)
    listed = Callers(Settings(host="0.0.0.0", token="x", audiosocket_allow=("192.0.2.0/28",)))
    assert (listed.host, listed.allows("192.0.2.7"), listed.allows("192.0.2.99")) == ("0.0.0.0", True, False)
    assert Callers(Settings(host="0.0.0.0", no_token=True)).allows("192.0.2.99")
    with pytest.raises(SettingsError, match="audiosocket_allow"):
        Callers(Settings(audiosocket_allow=("pbx",)))

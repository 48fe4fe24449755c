"""RTP as telephones send it, packet by packet, with the time made up."""

import asyncio
import socket
import struct

import numpy as np
import pytest

from streamseg import AudioFormat, Source, SourceError
from streamseg.sources.network.rtp import Depacketizer, JitterBuffer
from streamseg.sources.network.rtp_payloads import STATIC_PAYLOADS
from streamseg.sources.request import Request
from tests.support import free_port
from tests.support.recordings import BackgroundReader, Collected, encode, match, talk

LOUD = {0: b"\xa0" * 160, 8: b"\x8a" * 160, 13: b"\x40", 101: b"\x01\x0a\x00\xa0", 20: b""}
STUN = b"\0\1\0\x18\x21\x12\xa4\x42" + bytes(36)


def packet(number, tick=None, type=0, sender=7):
    """A tick is 20 ms. Both counters wrap early on."""
    tick = number if tick is None else tick
    header = struct.pack("!BBHII", 128, type, (number - 5) % 2**16, round(160 * tick - 999) % 2**32, sender)
    return tick * 0.02, header + LOUD[type]


def speech(first, end, shift=0, **fields):
    return [packet(number, number + shift, **fields) for number in range(first, end)]


def receive(packets, until=None):
    jitter_buffer, depacketizer, items = JitterBuffer("a"), Depacketizer(Request("a"), STATIC_PAYLOADS, None), []
    for tick in range(round((until or packets[-1][0] + 0.15) * 100)):
        while packets and packets[0][0] <= tick / 100:
            jitter_buffer.add(packets.pop(0)[1], tick / 100)
        for found in jitter_buffer.take(tick / 100):
            items += depacketizer.add(*found)
        items += depacketizer.fill(tick / 100)
    return Collected(items + depacketizer.flush() + jitter_buffer.take_notices())


def loud_s(received):
    return np.count_nonzero(received.audio > 0.1) / 16000


@pytest.mark.parametrize("first", [b"", b"\0", STUN, *(packet(0, type=type)[1] for type in (13, 101, 20))])
def test_what_comes_before_the_audio_is_passed_over(first):
    received = receive([(0, first)] * 30 + speech(1, 51))
    assert (received.seconds, loud_s(received), received.losses) == (1, pytest.approx(1, abs=0.01), [])


@pytest.mark.parametrize("change", [{"type": 8}, {"sender": 9}, {"sender": 9, "type": 8}])
def test_a_new_sender_or_type_loses_nothing(change):
    received = receive(speech(0, 50) + speech(50, 100, **change))
    assert (received.seconds, loud_s(received), received.losses, received.codes) == (
        2,
        pytest.approx(2, abs=0.01),
        [],
        [],
    )


def test_a_second_sender_at_the_same_time_is_reported_and_not_mixed_in():
    received = receive(sorted(speech(0, 50) + speech(5, 45, sender=9)))
    assert (received.seconds, received.codes) == (1, ["several_senders"])


def test_two_senders_that_send_in_bursts_do_not_take_turns():
    bursts = [(n // 15 * 0.3 + late, packet(n, sender=who)[1]) for n in range(150) for who, late in ((7, 0), (9, 0.15))]
    received = receive(sorted(bursts, key=lambda each: each[0]))
    assert received.codes == ["several_senders"] and loud_s(received) == pytest.approx(3.3, abs=0.01)


@pytest.mark.parametrize(
    ("type", "frame", "ticks", "silence"),
    [(18, bytes(range(1, 11)) * 2, 1, b"\x34\x40"), (4, bytes(range(4, 28)), 1.5, b"\x02\0\0\0")],
    ids=["G.729", "G.723.1"],
)
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_codecs_silence_frame_begins_a_pause(type, frame, ticks, silence, is_alone):
    def sent(number, place, data):
        at, header = packet(number, place * ticks, type=20)
        return at, header[:1] + bytes([type]) + header[2:] + data

    packets = [*(sent(n, n, frame) for n in range(20)), sent(20, 20, silence if is_alone else frame + silence)]
    assert receive(list(packets), until=5).seconds == pytest.approx(4.8, abs=0.07)
    received = receive([*packets, sent(21, 30, silence), *(sent(n, n + 58, frame) for n in range(22, 42))])
    assert (received.seconds, received.losses) == (pytest.approx(2 * ticks, abs=0.01), [])


@pytest.mark.parametrize(
    ("type", "format", "bytes_per_s", "ticks_per_s", "codes"),
    [
        (10, AudioFormat(rate=8000), 16000, 8000, []),
        (11, AudioFormat(rate=8000), 16000, 8000, []),
        (11, AudioFormat(rate=16000), 32000, 16000, []),
        (11, None, 88200, 44100, []),
        (0, AudioFormat("mulaw", 24000), 24000, 24000, []),
        (10, AudioFormat(rate=44100), 176400, 44100, ["format_ignored"]),
        (0, AudioFormat("mulaw"), 8000, 8000, ["format_ignored"]),
        (0, AudioFormat(rate=8000), 8000, 8000, ["format_ignored"]),
    ],
)
async def test_a_given_rate_overrides_a_fixed_type_of_the_same_codec(type, format, bytes_per_s, ticks_per_s, codes):
    port = free_port()
    async with BackgroundReader(Source(f"rtp://127.0.0.1:{port}", format=format)) as received:
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for number in range(26):
                header = struct.pack("!BBHII", 128, type if number < 25 else 13, number, number * ticks_per_s // 50, 7)
                sender.sendto(header + (b"\xa0" if type == 0 else b"\x20") * (bytes_per_s // 50), ("127.0.0.1", port))
            await received.until(lambda: received.seconds > 0.2 and not received.audio[-1])
    assert (loud_s(received), received.codes, received.losses) == (pytest.approx(0.5, abs=0.01), codes, [])


def test_order_is_restored_and_only_a_missing_packet_is_a_loss():
    packets = speech(0, 50)
    packets[10:12] = packets[11], packets[10], packets[10]
    del packets[30:33]
    received = receive(packets)
    assert (received.seconds, received.losses) == (0.94, [(960, "packet_loss")])


@pytest.mark.parametrize("between", [[], [packet(50, type=13)], speech(50, 55, type=101)])
def test_a_pause_that_is_not_sent_is_silence(between):
    count = 50 + len(between)
    received = receive(speech(0, 50) + between + speech(count, count + 50, shift=125 - count))
    assert (received.seconds, loud_s(received)) == pytest.approx((3.5, 2), abs=0.01) and not received.losses


def test_after_comfort_noise_the_clock_goes_on():
    assert receive([*speech(0, 50), packet(50, type=13)], until=10).seconds == pytest.approx(9.8, abs=0.05)


def test_timestamps_that_jitter_add_no_silence():
    received = receive([packet(number, number + number % 2 / 4) for number in range(50)])
    assert (received.seconds, received.losses) == (1, [])


async def test_described_aac_outlasts_a_keepalive_a_new_sender_and_a_pause(tmp_path):
    data, frames, port = encode(talk(2), "-", "-f adts"), [], free_port()
    while data:
        size = int.from_bytes(data[3:6]) >> 5 & 0x1FFF
        frames.append(struct.pack("!HH", 16, size - 7 << 3) + data[7:size])
        data = data[size:]
    (path := tmp_path / "a.sdp").write_text(
        f"v=0\nc=IN IP4 127.0.0.1\nm=audio {port} RTP/AVP 97\na=rtpmap:97 MPEG4-GENERIC/16000/1\n"
        "a=fmtp:97 mode=AAC-hbr;sizelength=13;indexlength=3;indexdeltalength=3; config=1408\n"
    )
    async with BackgroundReader(Source(path)) as received:
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(STUN, ("127.0.0.1", port))
            for number, frame in enumerate(frames):
                header = struct.pack("!BBHII", 128, 128 + 97, number, 1024 * number + 16000 * (number > 9), number > 19)
                sender.sendto(header + frame, ("127.0.0.1", port))
            await received.until(lambda: received.seconds >= 1 + len(frames) * 0.064 - 0.001)
    assert not received.losses and match(talk(2)[-8000:], received.audio) == pytest.approx((2.564, 1), abs=0.02)


def test_plain_datagrams_are_named():
    with pytest.raises(SourceError, match="udp://"):
        receive([(0, bytes(320))] * 30)


async def test_a_listener_hears_the_first_packet_and_outlasts_a_long_pause(monkeypatch):
    monkeypatch.setattr("streamseg.sources.network.sockets.DATAGRAM_TIMEOUT_S", 0.3)
    port = free_port()
    async with BackgroundReader(Source(f"rtp://127.0.0.1:{port}")) as received:
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for _, datagram in [(0, STUN), (0, b""), *speech(0, 50), packet(50, type=13)]:
                sender.sendto(datagram, ("127.0.0.1", port))
            await received.until(lambda: received.seconds > 1.6)
    assert (loud_s(received), received.notices, received.losses) == (pytest.approx(1, abs=0.01), [], [])


async def test_a_sender_without_comfort_noise_is_taken_for_lost_only_at_its_first_long_pause(monkeypatch):
    monkeypatch.setattr("streamseg.sources.network.sockets.DATAGRAM_TIMEOUT_S", 0.3)
    port = free_port()
    async with BackgroundReader(Source(f"rtp://127.0.0.1:{port}")) as received:
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for _, datagram in speech(0, 50):
                sender.sendto(datagram, ("127.0.0.1", port))
            await received.until(lambda: received.notices)
            while not received.losses:  # Send until it listens again. Repeats are dropped.
                for _, datagram in speech(50, 55, shift=100):
                    sender.sendto(datagram, ("127.0.0.1", port))
                await asyncio.sleep(0.05)
            await received.until(lambda: received.seconds > 2 or len(received.notices) > 1)
    assert received.codes == ["source_lost"]

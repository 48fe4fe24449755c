"""RTP packets to audio (RFC 3550): their order, their senders, losses and pauses. This does no I/O."""

import struct
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import av
import numpy as np

from streamseg.audio.items import Item, Loss, Notice
from streamseg.errors import SourceError
from streamseg.sources.containers.media import FrameConverter
from streamseg.sources.containers.timestamps import MIN_GAP_S, GapDetector
from streamseg.sources.network.rtp_payloads import Payload, without_silence_frames
from streamseg.sources.request import Request
from streamseg.timebase import SAMPLE_RATE

WAIT_S = 0.1
"""This says how long a packet that is out of order is waited for, and a sender before another may take its place."""
MOST_HELD = 512
_RTCP = range(72, 77)
_EVENT_BYTES = 4  # A DTMF event has this many bytes.
_STUN = b"\x21\x12\xa4\x42"
_USELESS_PACKETS = 20  # A sender is refused after this many packets that cannot be used.
_FEW_PACKETS = 10  # This many may be missed while the socket is opened again.
# Another sender is reported after this many packets. Fewer may be the overlap of a handover.
_SECOND_SENDER_PACKETS = 5
# Once two send at the same time, one must be quiet this long before the other takes its place.
_SECOND_SENDER_WAIT_S = 1.0
_LONGEST_JUMP = 3000  # A jump of more packets than this is a new start.


class Packet(NamedTuple):
    type: int
    number: int
    timestamp: int
    sender: int
    data: bytes
    arrived: float
    marked: bool

    def follows(self, last: tuple[int, int] | None) -> bool:
        """Return whether next to nothing was sent since the packet of that sender and number."""
        return last is not None and self.sender == last[0] and 0 < _signed(self.number - last[1], 16) <= _FEW_PACKETS


def parse_packet(datagram: bytes, now: float) -> Packet | None:
    """Return None for anything else that shares the port: RTCP, STUN, and empty datagrams that keep a route open."""
    if len(datagram) < 12 or datagram[0] >> 6 != 2 or datagram[1] & 127 in _RTCP:
        return None
    start = 12 + 4 * (datagram[0] & 15)
    if datagram[0] & 16:  # The header has an extension.
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4])
    end = len(datagram) - (datagram[-1] if datagram[0] & 32 else 0)
    number, timestamp, sender = struct.unpack_from("!HII", datagram, 2)
    return Packet(datagram[1] & 127, number, timestamp, sender, datagram[start : max(end, 0)], now, datagram[1] > 127)


def _signed(difference: int, bits: int) -> int:
    """Return the difference of two counters that wrap."""
    half = 1 << bits - 1
    return (difference + half) % (2 * half) - half


class JitterBuffer:
    """Puts the packets of one sender at a time in order."""

    def __init__(self, label: str) -> None:
        self._notices: list[Notice] = []
        self._label = label
        self._last: Packet | None = None  # This is the last packet that was handed out.
        self._received_at = -np.inf
        self._held: list[Packet] = []
        self._others: deque[Packet] = deque(maxlen=MOST_HELD)
        self._strays = self._dropped = 0
        self._wait_s = WAIT_S
        # This holds the sender before this one, and when its last packet came.
        self._replaced: tuple[int, float] | None = None

    def add(self, datagram: bytes, now: float) -> None:
        if packet := parse_packet(datagram, now):
            self._place(packet)
        elif self._last is None and len(datagram) > 32 and datagram[4:8] != _STUN and datagram[0] >> 6 != 2:
            self._strays += 1
            if self._strays >= _USELESS_PACKETS:
                raise SourceError(f"What arrives at {self._label} is not RTP.", "For plain datagrams, use udp://.")

    def take(self, now: float) -> Iterator[tuple[Packet, int | None]]:
        """Yield the packets that are due, each with how many were lost before it, or None if its sender is new."""
        while True:
            if self._held and self._last:
                packet = min(self._held, key=self._distance)
                lost = self._distance(packet) - 1
                if lost > 0 and now - self._held[0].arrived < WAIT_S and len(self._held) < MOST_HELD:
                    return
                self._held.remove(packet)
                if lost >= 0:
                    self._last = packet
                    yield packet, lost
            elif now - self._received_at >= self._wait_s and (first := self._new_sender()):
                if self._is_second_sender(first):
                    self._warn_of_second_sender()
                    continue
                self._replaced, self._dropped = self._last and (self._last.sender, self._received_at), 0
                others, self._last, self._received_at = list(self._others), first, first.arrived
                self._others.clear()
                for packet in others:
                    self._place(packet)
                yield first, None
            else:
                return

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def _place(self, packet: Packet) -> None:
        if self._last and packet.sender == self._last.sender and -100 < self._distance(packet) < _LONGEST_JUMP:
            self._held.append(packet)
            self._dropped += sum(len(other.data) > _EVENT_BYTES for other in self._others)
            if self._dropped >= _SECOND_SENDER_PACKETS:
                self._warn_of_second_sender()
            self._others.clear()
            self._received_at = packet.arrived
        else:
            self._others.append(packet)

    def _is_second_sender(self, packet: Packet) -> bool:
        """Return whether a sender that was just replaced is still sending. Two that send in bursts would take turns."""
        if (
            self._wait_s == _SECOND_SENDER_WAIT_S
            or not (self._replaced and self._last)
            or packet.sender == self._last.sender
        ):
            return False
        return packet.sender == self._replaced[0] and packet.arrived - self._replaced[1] < _SECOND_SENDER_WAIT_S

    def _warn_of_second_sender(self) -> None:
        if self._wait_s != _SECOND_SENDER_WAIT_S:
            self._wait_s = _SECOND_SENDER_WAIT_S
            message = (
                f"Two senders send to {self._label} at the same time, and only one at a time is read. "
                "Give each a port of its own, and name both as sources. This is said only once."
            )
            self._notices.append(Notice("several_senders", message))

    def _distance(self, packet: Packet) -> int:
        return _signed(packet.number - self._last.number, 16) if self._last else 0

    def _new_sender(self) -> Packet | None:
        """Return the first packet of one who has sent two in a row. A single one may be anything."""
        seen = {(packet.sender, packet.number) for packet in self._others}
        return next((each for each in self._others if (each.sender, (each.number + 1) & 0xFFFF) in seen), None)


class Depacketizer:
    """Decodes packets that are in order. `dynamic` is what a type that is not in `payloads` holds, if that is known."""

    def __init__(self, request: Request, payloads: Mapping[int, Payload], dynamic: Payload | None) -> None:
        self.pauses = False
        """This says whether the sender has shown that it sends nothing during silence."""
        self.received_at: float | None = None
        """This says when the last audio came."""
        self._request, self._payloads, self._dynamic = request, payloads, dynamic
        self._frames = FrameConverter(request, 0, 1)
        self._decoding: tuple[Payload, av.AudioCodecContext] | None = None
        self._gaps = GapDetector(datagrams=True)
        self._timestamp = self._unknown = 0
        self._filled_s = 0.0  # This much silence has been given since the last audio.
        self._lost = self._is_new = False
        self._fragments = b""

    def add(self, packet: Packet, lost: int | None) -> list[Item]:
        self._lost, self._is_new = self._lost or bool(lost), self._is_new or lost is None
        self._fragments = self._fragments if lost == 0 else b""
        payload = self._payloads.get(packet.type)
        if payload is None and len(packet.data) > _EVENT_BYTES:
            payload = self._dynamic if packet.type > 34 else None
            self._unknown += payload is None
            if self._unknown >= _USELESS_PACKETS:
                raise SourceError(
                    f"{self._request.label} receives RTP of payload type {packet.type}, which does not say what it "
                    "holds.",
                    "Give the sender's .sdp file as the source, or --encoding (mulaw, alaw, or s16le for L16) "
                    "and --rate.",
                )
        speech, begins_pause = without_silence_frames(payload, packet.data)
        self.pauses = begins_pause or (self.pauses and lost is not None)
        if payload is None or not speech:
            return []
        frames = self._decode(payload, speech)
        if not frames and self._lost:
            return []
        items = self._before(packet, payload, sum(frame.samples / frame.sample_rate for frame in frames))
        if self._request.format and payload != self._dynamic and self.received_at is None:
            message = (
                f"{self._request.label} receives RTP of payload type {packet.type}, which is read as {payload.codec} "
                f"with a clock of {payload.clock} Hz instead of the format given."
            )
            items.append(Notice("format_ignored", message))
        self.received_at, self._unknown = packet.arrived, 0
        return items + [item for frame in frames for item in self._frames.add(frame)]

    def fill(self, now: float) -> list[Item]:
        """Return the silence of a pause so far, so that turns end and the stream's clock goes on."""
        if (
            not self.pauses
            or self.received_at is None
            or (due_s := now - self.received_at - MIN_GAP_S) <= self._filled_s
        ):
            return []
        silence_s, self._filled_s = due_s - self._filled_s, due_s
        return self._silence(silence_s)

    def flush(self) -> list[Item]:
        return self._frames.flush()

    def _before(self, packet: Packet, payload: Payload, length_s: float) -> list[Item]:
        """Return what lies between the last audio and this: silence if no packet is missing, else a loss."""
        if self._is_new or self.received_at is None:
            self._gaps = GapDetector(datagrams=True)
            self._timestamp = packet.timestamp
        self._timestamp += _signed(packet.timestamp - self._timestamp, 32)
        # Some senders stamp packets by the wall clock, so a small jump counts only where there is a sign of a gap.
        talk_resumes = self.pauses or (packet.marked and payload.codec != "aac")  # AAC marks the end of each frame.
        self._gaps.exact = payload.codec != "mp3float" and (self._lost or talk_resumes)
        gap_s = self._gaps.before(self._timestamp / payload.clock, length_s, packet.arrived)
        if self._is_new and self.received_at is not None and packet.arrived - self.received_at > MIN_GAP_S:
            gap_s, self._lost = packet.arrived - self.received_at, True
        lost, gap_s = self._lost, gap_s - self._filled_s
        self._lost, self._is_new, self._filled_s = False, False, 0.0
        if gap_s <= 0:
            return []
        if lost:
            return [*self.flush(), Loss(round(gap_s * SAMPLE_RATE), "packet_loss")]
        self.pauses |= gap_s > MIN_GAP_S
        return self._silence(gap_s)

    def _silence(self, silence_s: float) -> list[Item]:
        return [*self.flush(), np.zeros(max(round(silence_s * SAMPLE_RATE), 1), np.float32)]

    def _decode(self, payload: Payload, data: bytes) -> list[av.AudioFrame]:
        if self._decoding is None or self._decoding[0] != payload:
            decoder = cast(av.AudioCodecContext, av.CodecContext.create(payload.codec, "r"))
            # G.722's RTP clock runs at half its sample rate.
            decoder.sample_rate = 16_000 if payload.codec == "g722" else payload.clock
            decoder.layout = f"{payload.channels}c"
            decoder.extradata = payload.config or None
            self._is_new |= self._decoding is not None and self._decoding[0].clock != payload.clock
            self._decoding = payload, decoder
        decoder = self._decoding[1]
        try:
            units = self._aac_frames(data) if payload.codec == "aac" else [data]
            packets = decoder.parse(data[4:]) if payload.codec == "mp3float" else map(av.Packet, units)
            return [frame for packet in packets for frame in decoder.decode(packet)]
        except av.FFmpegError:
            self._lost = True
            return []

    def _aac_frames(self, data: bytes) -> list[bytes]:
        """Unpack RFC 3640's AAC-hbr, which is a table of 13-bit sizes, then whole frames or a fragment of one."""
        at = min(2 + int.from_bytes(data[:2]) // 8, len(data))
        sizes = [int.from_bytes(data[entry : entry + 2]) >> 3 for entry in range(2, at, 2)]
        rest, self._fragments, frames = self._fragments + data[at:], b"", []
        if len(sizes) == 1 and len(rest) < sizes[0]:
            self._fragments = rest
            return []
        for size in sizes:
            frames.append(rest[:size])
            rest = rest[size:]
        return [frame for frame in frames if frame]

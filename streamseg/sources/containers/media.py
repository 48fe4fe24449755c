"""Containers and codecs, through PyAV. This file is imported only when a source needs it."""

import math
import time
import warnings
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from streamseg.audio.items import Item, Loss, Notice
from streamseg.audio.pcm import Converter
from streamseg.errors import SourceError, UnknownFormatError
from streamseg.sources.containers import headers
from streamseg.sources.containers.timestamps import GapDetector
from streamseg.sources.reader import Reader
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker
from streamseg.text import printable
from streamseg.timebase import SAMPLE_RATE

QUICK_START = {"analyzeduration": "100000", "max_probe_packets": "1"}
"""By default FFmpeg studies 5 s of a stream before it gives any."""

# By default FFmpeg searches 1 MiB for a format, which is half a minute of speech.
_QUICK_REFUSAL = {"formatprobesize": "65536"}
# For other formats, FFmpeg may only estimate the length.
_STATE_THEIR_LENGTH = {"flac", "mov", "matroska", "aiff", "caf", "wv", "mp3"}
_LENGTH_SLACK_S = 0.25
_LEAST_OFFSET_S = 0.05
_AMR_PAUSE_BYTES = 7  # A frame of comfort noise or of no data is this small. Speech takes 13 bytes or more.
_AMR_FRAME_S = 0.02
_LISTED_TRACKS = 8
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
"""PyAV 18, the last for Python 3.11, fails on a tag that is not UTF-8 without this. Later ones lack the option."""

# Options are given before the format is known, and PyAV 19 would say that some were not used.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)


def open_input(
    target: Any, protocols: str, options: dict[str, str], format: str | None = None, timeout_s: float | None = None
) -> InputContainer:
    """Open a URL or a file object. Whatever it refers to in turn can be reached only by `protocols`.

    Raises OSError with FFmpeg's reason alone: its own exceptions quote the URL, password included.
    """
    options = {**options, "protocol_whitelist": protocols}
    started_at = time.monotonic()
    try:
        opened: InputContainer = av.open(target, "r", format, container_options=options, timeout=timeout_s, **_ANY_TAGS)
    except av.FFmpegError as error:
        if time.monotonic() - started_at >= (timeout_s or math.inf):  # RTSP reports a timeout as invalid data.
            raise TimeoutError(f"no answer within {timeout_s:g} s") from None
        raise OSError(error.strerror) from None
    return opened


def open_reader(reader: Reader, request: Request, **options: str) -> InputContainer:
    """Open bytes of any format. A playlist among them can reach no other file or URL."""
    is_mp4 = headers.is_mp4(reader)
    if reader.size is None:
        options |= QUICK_START if headers.has_signature(reader) else QUICK_START | _QUICK_REFUSAL
    try:
        return open_input(reader, "none", options)
    except OSError:
        if is_mp4:
            raise SourceError(f"{request.label} is an MP4 file whose index is missing. Was it cut short?") from None
        raise UnknownFormatError(
            f"{request.label} is not audio in a known format, or its header is damaged.",
            "For headerless audio, give --encoding, --rate and --channels.",
        ) from None


class TrackDecoder:
    """The audio track of a container that was asked for, or else its main one.

    With `datagrams`, packets may be lost and the sender may start anew.
    """

    def __init__(self, container: InputContainer, request: Request, *, datagrams: bool = False) -> None:
        streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
        if not streams:
            raise SourceError(f"{request.label} has no sound track that can be decoded.", "Give a source with audio.")
        request.require_track(len(container.streams.audio))
        best = container.streams.audio[request.track - 1] if request.track else container.streams.best("audio")
        if request.track and best not in streams:
            raise SourceError(f"Track {request.track} of {request.label} cannot be decoded.", "Choose another.")
        self._stream = next((stream for stream in streams if stream is best), streams[0])
        for stream in container.streams:
            if stream is not self._stream:
                stream.discard = av.stream.Discard.all
        self._container, self._request, self._datagrams = container, request, datagrams
        self._kind = container.format.name.split(",")[0]
        self._tick_s = float(self._stream.time_base or 0)
        self._gaps = GapDetector(datagrams=datagrams, exact=self._kind == "flac")
        self._damaged = self._ends_damaged = False

        self.codec = self._stream.codec_context.name
        self.duration, self._length_is_stated = self._length()
        self.decoded_s = 0.0
        """This counts the seconds of audio and of gaps so far."""
        self.last_packet_at = time.monotonic()
        self.failure: str | None = None
        """This says why reading stopped before the end."""

    @property
    def is_cut(self) -> bool:
        """Return whether the recording stopped early. This is known once `items` has ended."""
        falls_short = self._length_is_stated and self.decoded_s < (self.duration or 0) - _LENGTH_SLACK_S
        return self.failure is not None or self._ends_damaged or (falls_short and not self._damaged)

    def items(self, worker: Worker, gather_s: float = 0.0) -> Iterator[Item]:
        """Yield the audio, `gather_s` of it at a time: converting a frame alone can cost more than decoding it."""
        frames = FrameConverter(self._request, gather_s, _oversampling(self._stream.codec_context.extradata))
        worker.gathered = frames.convert
        for frame, after_damage in self._frames(worker):
            if not self.decoded_s:
                yield from self._describe_container(worker, frame)
            length_s = frame.samples / max(frame.sample_rate, 1)
            start_s = frame.pts * self._tick_s if self._tick_s and frame.pts is not None else None
            gap_s = self._gaps.before(start_s, length_s, self.last_packet_at)
            if (after_damage or gap_s) and not (self._damaged or self._datagrams):
                self._damaged = True
                yield from frames.flush()
                where = f"{self._request.label} is damaged or lacks audio near {self.decoded_s:.1f} s"
                yield Notice("damaged", f"{where}. The rest is read. This is said only once.")
            if gap_s:
                yield from frames.flush()
                yield Loss(round(gap_s * SAMPLE_RATE), "packet_loss" if self._datagrams else "missing")
            self.decoded_s += gap_s + length_s
            yield from frames.add(frame)
        yield from frames.flush()

    def _describe_container(self, worker: Worker, first: av.AudioFrame) -> list[Notice]:
        """Say what else the container holds, and where the sound begins on a player's clock."""
        container, label, notices = self._container, self._request.label, []
        if len(container.streams) > 1 and self._tick_s and first.pts is not None and not self._datagrams:
            offset_s = first.pts * self._tick_s - (container.start_time or 0) / av.time_base
            worker.offset = round(offset_s, 3) if offset_s >= _LEAST_OFFSET_S else 0.0
            if worker.offset and worker.is_open:  # It is too late to say so in `stream_started`.
                message = f"The sound of {label} starts {worker.offset:g} s late. Events count from its first sample."
                notices.append(Notice("late_sound", message))
        tracks = list(container.streams.audio)
        worker.tracks = len(tracks)
        if len(tracks) > 1 and self._request.track is None:
            listed = ", ".join(f"{n} ({_describe(track)})" for n, track in enumerate(tracks[:_LISTED_TRACKS], 1))
            message = (
                f"{label} has {len(tracks)} sound tracks: {listed}. Only track {tracks.index(self._stream) + 1} is "
                "read. Choose one with --track N, or read all of a file's with --split-channels."
            )
            notices.append(Notice("several_tracks", message))
        return notices

    def _frames(self, worker: Worker) -> Iterator[tuple[av.AudioFrame, bool]]:
        """Yield each frame, and whether packets before it were unusable."""
        for packet in self._packets():
            worker.raise_if_stopped()
            try:
                frames = self._decode(packet)
            except av.FFmpegError:
                self._ends_damaged = True
                continue
            for frame in frames:
                yield frame, self._ends_damaged and packet.size > 0
                self._ends_damaged &= packet.size == 0
            self._ends_damaged |= packet.is_corrupt

    def _decode(self, packet: "av.Packet[Any]") -> list[av.AudioFrame]:
        if not (self.codec.startswith("amr") and 0 < packet.size <= _AMR_PAUSE_BYTES):
            return self._stream.decode(packet)
        rate = self._stream.codec_context.sample_rate  # FFmpeg's decoder refuses the frames that stand for a pause.
        silence = av.AudioFrame.from_ndarray(np.zeros((1, round(rate * _AMR_FRAME_S)), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = rate, packet.pts
        return [silence]

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        """Yield the stream's packets, then the empty one that makes the decoder give up what it holds."""
        timeout_s = self._container.read_timeout or math.inf
        asked_at = time.monotonic()
        try:
            for packet in self._container.demux(self._stream):
                now = time.monotonic()
                if now - asked_at >= timeout_s:  # Some demuxers hide a timeout.
                    break
                if packet.size:
                    self.last_packet_at = now
                    yield packet
                asked_at = time.monotonic()
        except av.FFmpegError as error:
            self.failure = error.strerror
        if time.monotonic() - asked_at >= timeout_s:
            self.failure = f"nothing came for {timeout_s:g} s"
        yield av.Packet()

    def _length(self) -> tuple[float | None, bool]:
        """Return the length, and whether the header states it rather than FFmpeg estimating it."""
        stream, container = self._stream, self._container
        # An MP3 file states its length in the header that also states its start.
        stated = self._kind in _STATE_THEIR_LENGTH and (self._kind != "mp3" or bool(stream.start_time))
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base), stated
        is_only_stream = len(container.streams) == 1 and (container.start_time or 0) / av.time_base < _LENGTH_SLACK_S
        return (container.duration / av.time_base if container.duration else None), stated and is_only_stream


def _describe(track: av.AudioStream) -> str:
    codec = track.codec_context
    facts = [f"{codec.name}, {codec.channels} channel(s)" if codec else "an unknown codec"]
    facts += [track.metadata.get(key, "")[:40] for key in ("language", "title")]
    return printable(", ".join(fact for fact in facts if fact not in ("", "und")))


def _oversampling(header: bytes | None) -> int:
    """Return 3 for Opus that was made from 16 kHz audio, which FFmpeg decodes at 48 kHz all the same; else 1.

    Every third sample is then the original, as other decoders give it, and no filter is needed.
    """
    return (
        3 if header and header.startswith(b"OpusHead") and int.from_bytes(header[12:16], "little") == SAMPLE_RATE else 1
    )


class FrameConverter:
    """A `Converter` for decoded frames, whose rate, channels and type may change at any of them."""

    def __init__(self, request: Request, gather_s: float, oversampling: int) -> None:
        self._request, self._gather_s, self._oversampling = request, gather_s, oversampling
        self._skip = 0  # This many samples come before the next one that is kept.
        self._converter: Converter | None = None
        self._kind: tuple[object, ...] = ()
        self._format = av.AudioFormat("flt")
        self._planes: list[memoryview] = []  # This has each gathered frame's planes in turn.
        self._gathered_samples = self._sample_bytes = 0

    def add(self, frame: av.AudioFrame) -> list[Item]:
        """An hour has 150,000 frames, so this makes no array of one."""
        items, rate, channels, format = [], frame.sample_rate, frame.layout.nb_channels, frame.format
        if (rate, channels, format.name) != self._kind:
            items, self._kind, self._format = self.flush(), (rate, channels, format.name), format
            self._converter = Converter(self._request.stated_format("f32le", rate // self._oversampling, channels))
            self._sample_bytes = format.bytes * (1 if format.is_planar else channels)
        for plane in frame.planes:
            self._planes.append(memoryview(plane)[: frame.samples * self._sample_bytes])
        self._gathered_samples += frame.samples
        return items + self.convert() if self._gathered_samples >= self._gather_s * rate else items

    def flush(self) -> list[Item]:
        return self.convert() + self._converter.flush() if self._converter else []

    def convert(self) -> list[Item]:
        """Return the audio that has been gathered."""
        planes, self._planes, self._gathered_samples = self._planes, [], 0
        if not self._converter or not planes:
            return []
        samples = _samples(planes, self._format, self._converter.format.channels)
        skip, self._skip = self._skip, (self._skip - len(samples)) % self._oversampling
        return self._converter.convert(samples[skip :: self._oversampling])


def _samples(planes: list[memoryview], format: av.AudioFormat, channels: int) -> NDArray[Any]:
    """Return `[samples, channels]`, as float or int16."""
    dtype = _DTYPES[format.packed.name]
    if format.is_planar:
        by_channel = [plane for channel in range(channels) for plane in planes[channel::channels]]
        array = np.frombuffer(b"".join(by_channel), dtype).reshape(channels, -1).T
    else:
        array = np.frombuffer(b"".join(planes), dtype).reshape(-1, channels)
    if array.dtype == np.uint8:
        return array.astype(np.float32) / 128 - 1
    if array.dtype.kind == "i" and array.itemsize > 2:
        return array.astype(np.float32) / np.float32(2.0 ** (8 * array.itemsize - 1))
    return array

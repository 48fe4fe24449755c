"""A source of audio: what its description means, and how it is opened, read and paced."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from streamseg.errors import SettingsError
from streamseg.sources import chunks, files, sockets
from streamseg.sources.address import Address, is_url, parse_address
from streamseg.sources.base import Loss, Piece
from streamseg.sources.microphone import read_microphone
from streamseg.sources.pcm import AudioFormat
from streamseg.sources.reconnect import Attempt, reconnecting
from streamseg.sources.repeats import Repeats
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker
from streamseg.text import fit_stream_name, printable, redact
from streamseg.timebase import SAMPLE_RATE

PACED_SAMPLES = 320
"""A paced source gives 20 ms at a time."""

_log = logging.getLogger("streamseg.sources")


class Source:
    """16 kHz mono audio, with the losses and notices that belong between it.

    `spec` is `mic`, `mic:NAME`, `-` for stdin, a URL, a file (a `Path` always is), or an async iterable of bytes.
    `format` describes headerless audio, and `channel` (from 1) picks one instead of mixing them. `realtime` gives a
    recording at the pace of its speech. `live` says that a stream which falls behind should skip ahead; by default
    microphones, RTP, RTSP and UDP do.

        async with Source("meeting.flac") as source:
            async for piece in source: ...
    """

    def __init__(
        self,
        spec: str | os.PathLike[str] | AsyncIterable[bytes],
        *,
        format: AudioFormat | None = None,
        channel: int | None = None,
        realtime: bool = False,
        live: bool | None = None,
    ) -> None:
        if channel is not None:
            checked = replace(format or AudioFormat("container"), channel=channel)
            format = format and checked
        self._format = format
        self._channel = format.channel if format else channel
        self._chunks: AsyncIterable[bytes] | None = None
        self._work: Callable[[Worker], Iterable[Piece]] | None = None
        self._worker: Worker | None = None
        self._pieces: AsyncGenerator[Piece, None] | None = None

        name, has_own_pace = self._interpret(spec, bool(live))
        self.name = fit_stream_name(name)
        self.live = has_own_pace if live is None else live
        self.paced = self.live or realtime or has_own_pace
        self._realtime = realtime and not has_own_pace

    @property
    def duration(self) -> float | None:
        """The length in seconds of an open source that states one."""
        return self._worker.duration if self._worker else None

    async def __aenter__(self) -> Self:
        """Raises SourceError if it cannot be opened. A pipe or a listening socket is open before its audio comes."""
        if self._pieces is not None:
            raise SettingsError("This source is already open. Make a Source for each stream.")
        if self._work is None:
            assert self._chunks is not None
            pieces = chunks.convert_chunks(self._chunks, self._format or AudioFormat(channel=self._channel))
        else:
            self._worker = Worker(self._work)
            self._worker.start()
            pieces = self._take(self._worker)
        self._pieces = _paced(pieces) if self._realtime else pieces
        try:
            if self._worker is not None:
                await self._worker.opened()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        pieces, self._pieces = self._pieces, None
        if self._worker is not None:
            await self._worker.stop()
        if pieces is not None:
            with contextlib.suppress(RuntimeError):  # another task is still reading it
                await pieces.aclose()

    def __aiter__(self) -> AsyncIterator[Piece]:
        if self._pieces is None:
            raise SettingsError("This source is not open. Read it inside `async with source`.")
        return self._pieces

    def _interpret(self, spec: object, live: bool) -> tuple[str, bool]:
        """Choose how to read `spec`. Returns a name for it, and whether its audio comes whether or not it is read."""
        if isinstance(spec, AsyncIterable):
            self._chunks = spec
            if self._format is not None and self._format.encoding == "container":
                self._work = partial(chunks.read_container, self._request("The audio"))
            return "stream", False
        if not isinstance(spec, str | os.PathLike) or spec == "":
            raise SettingsError("The source is not usable. Give a media file, a URL, mic, or - for stdin.")
        if spec == "-":
            self._work = partial(files.read_stdin, self._request("stdin"))
            return "stdin", False
        if isinstance(spec, str) and (spec == "mic" or (spec.startswith("mic:") and not os.path.isfile(spec))):
            name = spec[4:]
            request = self._request(f"the microphone {name!r}" if name else "the microphone", states_format=True)
            self._work = partial(read_microphone, name, request)
            return name or "mic", True
        if isinstance(spec, str) and is_url(spec):
            address = parse_address(spec)
            request = self._request(address.label, states_format=address.scheme == "rtsp")
            self._work = partial(_read_network, address, request, live)
            return address.name, address.scheme in ("rtsp", "rtp", "udp")
        path = Path(spec)
        is_sdp = path.suffix.lower() == ".sdp"
        request = self._request(f"'{printable(redact(os.fspath(spec)))}'", states_format=is_sdp)
        files.require_file(path, request)
        self._work = partial(_read_network, path, request, live) if is_sdp else partial(files.read_file, path, request)
        return path.stem, is_sdp

    def _request(self, label: str, *, states_format: bool = False) -> Request:
        headerless = self._format if self._format and self._format.encoding != "container" else None
        if headerless and states_format:
            _log.warning("The encoding, rate and channels given are not used: %s states its own", label)
        return Request(label, None if states_format else headerless, self._channel)

    async def _take(self, worker: Worker) -> AsyncGenerator[Piece, None]:
        given = None if self._chunks is None else aiter(self._chunks)
        while (pieces := await worker.take()) is not None:
            for piece in pieces:
                yield piece
            if not pieces and given is not None:  # taking no more than the decoder needs slows the sender
                while (chunk := await anext(given, None)) is not None and not len(chunk):
                    pass
                worker.give_chunk(b"" if chunk is None else bytes(chunk))


def _read_network(place: Address | Path, request: Request, live: bool, worker: Worker) -> Iterator[Piece]:
    repeats = Repeats()

    def connect(attempt: Attempt) -> Iterator[Piece]:
        if isinstance(place, Address) and place.scheme in ("tcp", "udp"):
            plain = sockets.connect_tcp if place.scheme == "tcp" else sockets.connect_udp
            return plain(place, request, worker, attempt)

        from streamseg.sources import urls  # loads PyAV

        if isinstance(place, Path):
            return urls.connect_sdp(place, request, worker, attempt)
        if place.scheme == "rtp":
            return urls.connect_rtp(place, request, worker, attempt)
        if place.scheme == "rtsp":
            return urls.connect_rtsp(place, request, worker, attempt)
        return urls.connect_http(place, request, live, repeats, worker, attempt)

    return reconnecting(connect, request.label, worker)


async def _paced(pieces: AsyncGenerator[Piece, None]) -> AsyncGenerator[Piece, None]:
    """No sample before its time. Each is timed from the first, so delays do not add up."""
    clock = asyncio.get_running_loop().time
    started_at: float | None = None
    given = 0
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            if not isinstance(piece, np.ndarray):
                given += piece.samples if isinstance(piece, Loss) else 0
                yield piece
                continue
            started_at = clock() if started_at is None else started_at
            for start in range(0, len(piece), PACED_SAMPLES):
                part = piece[start : start + PACED_SAMPLES]
                given += len(part)
                await asyncio.sleep(started_at + given / SAMPLE_RATE - clock())
                yield part

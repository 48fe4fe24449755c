"""A source of audio: what its description means, and how it is opened, read and paced."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias, cast

import numpy as np

from streamseg.audio.items import Item, Loss
from streamseg.audio.mixing import MAX_SPLIT_CHANNELS
from streamseg.audio.pcm import AudioFormat
from streamseg.errors import SettingsError
from streamseg.sources import chunks, multi_source
from streamseg.sources.local import files
from streamseg.sources.local.microphone import read_microphone, read_system
from streamseg.sources.network import sockets
from streamseg.sources.network.address import Address, is_url, parse_address
from streamseg.sources.reconnect import Attempt, reconnecting
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker
from streamseg.text import fit_stream_name, printable, redact
from streamseg.timebase import SAMPLE_RATE

PACED_SAMPLES = 320
"""A paced source gives 20 ms at a time."""

_log = logging.getLogger("streamseg.sources")


Spec: TypeAlias = str | os.PathLike[str] | AsyncIterable[bytes]


class Source:
    """A source gives 16 kHz mono audio, with the losses and notices that belong between its chunks.

    `spec` is `mic`, `mic:NAME`, `system`, `-` for stdin, a URL, a file (a `Path` always is), or an async iterable of
    bytes. `format` describes headerless audio. `track` and `channel` (from 1) pick one. `realtime` gives a recording
    at the pace of its speech. `live` says that a stream which falls behind should skip ahead; by default microphones,
    `system`, RTP, RTSP and UDP do. Messages call a path by its `label` attribute, if it has one.

    With `split_channels` the audio is `[samples, channels]`, and the engine diarizes each channel apart. So it is with
    a list of specs or of sources, each of which is a channel.

        async with Source("meeting.flac") as source:
            async for item in source: ...
    """

    def __init__(
        self,
        spec: "Spec | Sequence[Spec | Source]",
        *,
        format: AudioFormat | None = None,
        channel: int | None = None,
        realtime: bool = False,
        live: bool | None = None,
        split_channels: bool = False,
        track: int | None = None,
    ) -> None:
        checked = format or AudioFormat("container")
        checked = replace(
            checked,
            channel=checked.channel if channel is None else channel,
            split_channels=split_channels or checked.split_channels,
        )
        if track is not None and (type(track) is not int or track < 1):
            raise SettingsError(f"track is {track!r:.40}.", "Give a whole number from 1.")
        self._format = format and checked
        self._channel, self._split, self._track = checked.channel, checked.split_channels, track
        self._file: Path | None = None
        self._is_named_file = False
        self._parts: list[Source] = []
        self._chunks: AsyncIterable[bytes] | None = None
        self._work: Callable[[Worker], Iterable[Item]] | None = None
        self._worker: Worker | None = None
        self._items: AsyncGenerator[Item, None] | None = None

        if isinstance(spec, list | tuple):
            name, has_own_pace = self._gather(spec, live)
        else:
            name, has_own_pace = self._interpret(spec, bool(live))
        self.name = fit_stream_name(name)
        self.file_id = "_".join(printable(name).split()) or self.name if self._is_named_file else self.name
        """This is its name in RTTM.

        Scorers pair files by their stems, so that of a file keeps what a stream's name cannot.
        """
        self.live: bool = has_own_pace if live is None else live
        self.paced: bool = self.live or realtime or has_own_pace
        self._realtime, self._has_own_pace = realtime and not has_own_pace, has_own_pace

    @property
    def duration(self) -> float | None:
        """The length in seconds of an open source that states one."""
        if self._parts:
            lengths = [part.duration and part.duration + part.offset - self.offset for part in self._parts]
            return None if None in lengths else max(length or 0.0 for length in lengths)
        return self._worker.duration if self._worker else None

    @property
    def offset(self) -> float:
        """Return how many seconds into its file the sound begins, once audio has come. Add it for a player's clock."""
        return min((part.offset for part in self._parts), default=self._worker.offset if self._worker else 0.0)

    async def __aenter__(self) -> Self:
        """Open the source, or raise `SourceError`. A pipe or a listening socket is open before its audio comes."""
        if self._items is not None:
            raise SettingsError("This source is already open.", "Make a Source for each stream.")
        if self._parts:
            items = self._side_by_side()
        elif self._work is None:
            assert self._chunks is not None
            items = chunks.convert_chunks(self._chunks, self._format or AudioFormat(channel=self._channel))
        else:
            self._worker = Worker(self._work)
            self._worker.start()
            items = self._take(self._worker)
        self._items = _paced(items) if self._realtime else items
        try:
            if self._worker is not None:
                await self._worker.opened()
            for part in self._parts:
                await part.__aenter__()
        except BaseException:
            await self.__aexit__()
            raise
        if self._file and self._split and self._track is None and self._worker and self._worker.tracks > 1:
            tracks = range(1, self._worker.tracks + 1)
            await self.__aexit__()
            self._worker = None
            self._gather([Source(self._file, split_channels=True, track=track) for track in tracks], None)
            await self.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        items, self._items = self._items, None
        if self._worker is not None:
            await self._worker.stop()
        if items is not None:
            with contextlib.suppress(RuntimeError):  # Another task is still reading it.
                await items.aclose()
        for part in self._parts:
            await part.__aexit__()

    def __aiter__(self) -> AsyncIterator[Item]:
        if self._items is None:
            raise SettingsError("This source is not open.", "Read it inside `async with source`.")
        return self._items

    def _gather(self, specs: "Sequence[Spec | Source]", live: bool | None) -> tuple[str, bool]:
        """Make a part of each spec. Return a name for them all, and whether they are lined up by the clock."""
        if not 0 < len(specs) <= MAX_SPLIT_CHANNELS:
            raise SettingsError(f"There are {len(specs)} sources.", f"Give 1 to {MAX_SPLIT_CHANNELS}.")
        if specs.count("-") > 1:
            raise SettingsError(
                "stdin is given twice.", "Give it once, with --split-channels if it has several channels."
            )
        part = partial(
            Source, format=self._format, channel=self._channel, split_channels=self._split, track=self._track
        )
        self._parts = [spec if isinstance(spec, Source) else part(spec, live=live) for spec in specs]
        by_clock = any(part._has_own_pace or (part.live and not part._file) for part in self._parts)
        return "-".join(part.name for part in self._parts), by_clock

    async def _side_by_side(self) -> AsyncGenerator[Item, None]:
        parts = [cast(AsyncGenerator[Item, None], aiter(part)) for part in self._parts]
        if self._has_own_pace:
            timed = zip(self._parts, parts, strict=True)
            joint = multi_source.by_clock(
                [items if part.live and not part._file else _paced(items) for part, items in timed]
            )
        else:
            joint = multi_source.by_samples(parts, [part.offset - self.offset for part in self._parts])
        async with contextlib.aclosing(joint):
            async for item in joint:
                yield item

    def _interpret(self, spec: object, live: bool) -> tuple[str, bool]:
        """Choose how to read `spec`. Return a name for it, and whether its audio comes whether or not it is read."""
        if isinstance(spec, AsyncIterable):
            self._chunks = spec
            if self._format is not None and self._format.encoding == "container":
                self._work = partial(chunks.read_container, self._request("The audio"))
            return "stream", False
        if not isinstance(spec, str | os.PathLike) or spec == "":
            raise SettingsError("The source is not usable.", "Give a media file, a URL, mic, or - for stdin.")
        if spec == "-":
            self._work = partial(files.read_stdin, self._request("stdin"))
            return "stdin", False
        if isinstance(spec, str) and (spec == "mic" or (spec.startswith("mic:") and not os.path.isfile(spec))):
            name = spec[4:]
            request = self._request(f"the microphone {name!r}" if name else "the microphone", states_format=True)
            self._work = partial(read_microphone, name, request)
            return name or "mic", True
        if spec == "system" and not os.path.isfile(spec):
            self._work = partial(read_system, self._request("the computer's output", states_format=True))
            return "system", True
        if isinstance(spec, str) and is_url(spec):
            address = parse_address(spec)
            request = self._request(address.label, states_format=address.scheme == "rtsp")
            self._work = partial(_read_network, address, request, live)
            self._is_named_file = address.is_file
            return address.name, address.scheme in ("rtsp", "rtp", "udp")
        path = spec if isinstance(spec, Path) else Path(spec)
        is_sdp = path.suffix.lower() == ".sdp"
        label = getattr(spec, "label", f"'{printable(redact(os.fspath(spec)))}'")
        request = self._request(label, states_format=is_sdp)
        files.require_file(path, request)
        self._file, self._is_named_file = path if path.is_file() and not is_sdp else None, True
        self._work = partial(_read_network, path, request, live) if is_sdp else partial(files.read_file, path, request)
        return path.stem, is_sdp

    def _request(self, label: str, *, states_format: bool = False) -> Request:
        headerless = self._format if self._format and self._format.encoding != "container" else None
        if headerless and states_format:
            _log.warning("The encoding, rate and channels given are not used: %s states its own", label)
        return Request(label, None if states_format else headerless, self._channel, self._split, self._track)

    async def _take(self, worker: Worker) -> AsyncGenerator[Item, None]:
        given = None if self._chunks is None else aiter(self._chunks)
        while (items := await worker.take()) is not None:
            for item in items:
                yield item
            if not items and given is not None:  # Taking no more than the decoder needs slows the sender.
                while (chunk := await anext(given, None)) is not None and not len(chunk):
                    pass
                worker.give_chunk(b"" if chunk is None else bytes(chunk))


def _read_network(place: Address | Path, request: Request, live: bool, worker: Worker) -> Iterator[Item]:
    if isinstance(place, Address) and place.scheme in ("http", "https"):
        from streamseg.sources.network import urls  # This loads httpx and PyAV.

        return urls.read_http(place, request, live, worker)

    def connect(attempt: Attempt) -> Iterator[Item]:
        if isinstance(place, Address) and place.scheme in ("tcp", "udp"):
            plain = sockets.connect_tcp if place.scheme == "tcp" else sockets.connect_udp
            return plain(place, request, worker, attempt)

        from streamseg.sources.network import rtp_listener, rtsp  # This loads PyAV.

        if isinstance(place, Path):
            return rtp_listener.connect_sdp(place, request, worker, attempt)
        if place.scheme == "rtp":
            return rtp_listener.connect_rtp(place, request, worker, attempt)
        return rtsp.connect_rtsp(place, request, worker, attempt)

    return reconnecting(connect, request.label, worker)


async def _paced(items: AsyncGenerator[Item, None]) -> AsyncGenerator[Item, None]:
    """Yield no sample before its time. Each is timed from the first, so delays do not add up."""
    clock = asyncio.get_running_loop().time
    started_at: float | None = None
    given = 0
    async with contextlib.aclosing(items):
        async for item in items:
            if not isinstance(item, np.ndarray):
                given += item.samples if isinstance(item, Loss) else 0
                yield item
                continue
            started_at = clock() if started_at is None else started_at
            for start in range(0, len(item), PACED_SAMPLES):
                part = item[start : start + PACED_SAMPLES]
                given += len(part)
                await asyncio.sleep(started_at + given / SAMPLE_RATE - clock())
                yield part

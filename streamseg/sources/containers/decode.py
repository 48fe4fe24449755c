"""Decodes a reader's bytes. Headerless audio and plain WAV are read here; the rest goes to FFmpeg."""

from collections.abc import Iterator

import numpy as np

from streamseg.audio.items import Item, Notice
from streamseg.audio.pcm import AudioFormat, Converter
from streamseg.errors import SourceError
from streamseg.sources.containers import appended, headers
from streamseg.sources.reader import READ_BYTES, FileReader, Reader
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker

TAG_BYTES = 1 << 14


def decode(worker: Worker, reader: Reader, request: Request, *, datagrams: bool = False) -> Iterator[Item]:
    """Yield all the audio in `reader`. A header counts for more than a format given by hand."""
    has_audio = False
    try:
        for part in appended.parts(reader):
            for item in _choose(worker, part, request, datagrams):
                has_audio = has_audio or isinstance(item, np.ndarray)
                if has_audio or not isinstance(item, Notice) or item.code != "truncated":
                    yield item
            part.raise_error()
    except SourceError:
        reader.raise_error()  # A failed read explains what followed from it.
        raise
    reader.raise_error()
    if not has_audio:
        raise request.no_audio()


def _choose(worker: Worker, reader: Reader, request: Request, datagrams: bool) -> Iterator[Item]:
    if not reader.peek(1):
        raise SourceError(f"{request.label} is empty.", "Check the program that should give the audio.")
    if request.format is not None:
        if not headers.has_signature(reader):
            request.require_track(1)
            yield from _headerless(worker, reader, request.format)
            return
        yield Notice("format_ignored", f"{request.label} has a header, which is used instead of the format given.")
    if wav := headers.wav_header(reader):
        request.require_track(1)
        yield from _wav_slices(worker, reader, request, wav)
        return

    from streamseg.sources.containers import media

    is_ogg, is_mp4 = reader.peek(4) == headers.OGG, headers.is_mp4(reader)
    # Read in order, fragmented MP4 shows only the length of its first fragment.
    hides_length = is_mp4 and not isinstance(reader, FileReader) and b"mvex" in reader.buffered(READ_BYTES)
    with media.open_reader(reader, request) as container:
        recording = media.TrackDecoder(container, request, datagrams=datagrams)
        worker.duration = None if hides_length else recording.duration
        yield from recording.items(worker, gather_s=0 if reader.size is None else 2)
    if is_mp4 and reader.size is None and not recording.decoded_s:
        raise SourceError(
            f"{request.label} is an MP4 file whose index comes last.", "Give it as a file, not through a pipe."
        )
    if (is_ogg and headers.ogg_is_cut(reader.tail)) or recording.is_cut:
        yield request.truncated()


def _headerless(worker: Worker, reader: Reader, format: AudioFormat) -> Iterator[Item]:
    if reader.size is not None:
        worker.duration = reader.size // format.frame_bytes / format.rate
    converter = Converter(format)
    while data := reader.read():
        yield from converter.convert(data)
    yield from converter.flush()


def _wav_slices(worker: Worker, reader: Reader, request: Request, first: headers.WavHeader) -> Iterator[Item]:
    """Yield a WAV file, and any that were appended to it. Slices of one format are resampled as one."""
    wav: headers.WavHeader | None = first
    converter: Converter | None = None
    while wav:
        audio = _WavAudio(reader, wav)
        format = request.stated_format(wav.encoding, wav.rate, wav.channels) if wav.encoding else None
        if converter and converter.format != format:
            yield from converter.flush()
            converter = None
        if reader.size is not None and wav.bytes_per_s:
            worker.duration = _wav_bytes(reader.size, first) / wav.bytes_per_s
        if format:
            converter = converter or Converter(format)
            reader.read(wav.data_start)
            while data := audio.read():
                yield from converter.convert(data)
        elif request.untrusted:
            raise SourceError(f"{request.label} goes on as WAV of another encoding.", "Keep to 16-bit, float or G.711.")
        else:
            from streamseg.sources.containers import media

            with media.open_reader(Reader(audio.read), request, ignore_length="1") as container:
                yield from media.TrackDecoder(container, request).items(
                    worker, gather_s=0 if reader.size is None else 2
                )
        if audio.is_longer:
            yield Notice("damaged", f"{request.label} is longer than its header says. All of it is read.")
        wav = headers.next_wav(reader)
    rest = converter.flush() if converter else []
    if audio.end is not None and reader.position < audio.end:
        rest = [*(item for item in rest if isinstance(item, np.ndarray)), request.truncated()]
    yield from rest


def _wav_bytes(size: int, first: headers.WavHeader) -> int:
    """Return how much of a file is audio.

    More than tags could fill after the first slice is taken for further slices.
    """
    end = first.data_end if first.data_end and 0 <= size - first.data_end < TAG_BYTES else size
    return end - first.data_start


class _WavAudio:
    """The bytes of one WAV file from its start to the end of its audio, even if that is later than it says."""

    def __init__(self, reader: Reader, wav: headers.WavHeader) -> None:
        self._reader = reader
        self.end = wav.data_end and reader.position + wav.data_end
        self._audio_start = reader.position + wav.data_start
        self.is_longer = False

    def read(self) -> bytes:
        reader = self._reader
        if reader.position == self.end:
            if headers.is_metadata(reader.peek(8)):
                return b""
            self.end, self.is_longer = None, True
        if (end := self._audio_start if reader.position < self._audio_start else self.end) is None:
            return reader.read(headers.bytes_before_wav(reader))
        return reader.read(min(READ_BYTES, end - reader.position))

"""From a reader's bytes to pieces. Headerless audio and plain WAV are read here; the rest goes to FFmpeg."""

from collections.abc import Iterator

import numpy as np

from streamseg.errors import SourceError
from streamseg.sources import headers
from streamseg.sources.base import Notice, Piece
from streamseg.sources.pcm import AudioFormat, Converter
from streamseg.sources.reader import READ_BYTES, Reader
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker


def decode(worker: Worker, reader: Reader, request: Request, *, datagrams: bool = False) -> Iterator[Piece]:
    """All the audio in `reader`. A header counts for more than a format given by hand."""
    heard = False
    try:
        for piece in _choose(worker, reader, request, datagrams):
            heard = heard or isinstance(piece, np.ndarray)
            if heard or not isinstance(piece, Notice) or piece.code != "truncated":
                yield piece
    except SourceError:
        reader.raise_error()  # a failed read explains what followed from it
        raise
    reader.raise_error()
    if not heard:
        raise request.no_audio()


def _choose(worker: Worker, reader: Reader, request: Request, datagrams: bool) -> Iterator[Piece]:
    if not reader.peek(1):
        raise SourceError(f"{request.label} is empty. Check the program that should give the audio.")
    if request.format is not None:
        if not headers.has_signature(reader):
            yield from _headerless(worker, reader, request.format)
            return
        yield Notice("format_ignored", f"{request.label} has a header, which is used instead of the format given.")
    wav = headers.wav_header(reader)
    if wav is not None and wav.encoding is not None:
        yield from _wav(worker, reader, request, request.stated_format(wav.encoding, wav.rate, wav.channels), wav)
        return

    from streamseg.sources import media

    is_ogg, is_mp4 = reader.peek(4) == headers.OGG, headers.is_mp4(reader)
    with media.open_reader(reader, request) as container:
        recording = media.Recording(container, request, datagrams=datagrams)
        worker.duration = recording.duration
        yield from recording.pieces(worker, gather_s=0 if reader.size is None else 2)
    if is_mp4 and reader.size is None and not recording.decoded_s:
        raise SourceError(
            f"{request.label} is an MP4 file whose index comes last. Give it as a file, not through a pipe."
        )
    wav_is_cut = wav is not None and wav.data_end is not None and reader.position < wav.data_end and not reader.peek(1)
    if wav_is_cut or (is_ogg and headers.ogg_is_cut(reader.tail)) or recording.is_cut:
        yield request.truncated()


def _headerless(worker: Worker, reader: Reader, format: AudioFormat) -> Iterator[Piece]:
    if reader.size is not None:
        worker.duration = reader.size // format.frame_bytes / format.rate
    converter = Converter(format)
    while data := reader.read():
        yield from converter.convert(data)
    yield from converter.flush()


def _wav(
    worker: Worker, reader: Reader, request: Request, format: AudioFormat, wav: headers.WavHeader
) -> Iterator[Piece]:
    end = wav.data_end
    if reader.size is not None:
        worker.duration = (min(reader.size, end or reader.size) - wav.data_start) // format.frame_bytes / format.rate
    reader.read(wav.data_start)
    converter = Converter(format)
    while data := reader.read(READ_BYTES if end is None else min(READ_BYTES, end - reader.position)):
        yield from converter.convert(data)
        if reader.position == end and not headers.is_metadata(reader.peek(8)):
            end = None
            yield Notice("damaged", f"{request.label} is longer than its header says. All of it is read.")
    rest = converter.flush()
    if end is not None and reader.position < end:
        rest = [*(piece for piece in rest if isinstance(piece, np.ndarray)), request.truncated()]
    yield from rest

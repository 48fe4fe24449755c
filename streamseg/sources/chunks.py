"""Audio that the caller hands over as chunks of bytes. They may come from an untrusted client."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from dataclasses import replace

from streamseg.audio.items import Item
from streamseg.audio.pcm import AudioFormat, Converter
from streamseg.errors import SourceError, UnknownFormatError
from streamseg.sources.containers import headers
from streamseg.sources.containers.decode import decode
from streamseg.sources.reader import READ_BYTES, Reader
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker

MAX_BYTES_WITHOUT_AUDIO = 4 << 20
"""This bounds what a header or a single block can make the demuxer hold."""

_DEMUXERS = {headers.MATROSKA: "matroska", headers.OGG: "ogg", b"RIFF": "wav", b"fLaC": "flac"}
_CODECS = ("opus", "vorbis", "flac", "aac", "mp3float", "pcm_f32le", "pcm_s16le", "pcm_s24le", "pcm_mulaw", "pcm_alaw")
_OPTIONS = {"codec_whitelist": ",".join(_CODECS), "max_streams": "16", "analyzeduration": "1", "probesize": "32"}
_FROM_THE_START = "Send a recording from its first byte: start a new recorder for each stream."


async def convert_chunks(chunks: AsyncIterable[bytes], format: AudioFormat) -> AsyncGenerator[Item, None]:
    """Yield headerless audio, which is cheap enough to convert on the loop."""
    converter = Converter(format)
    async for chunk in chunks:
        for start in range(0, len(chunk), READ_BYTES):
            for item in converter.convert(chunk[start : start + READ_BYTES]):
                yield item
    for item in converter.flush():
        yield item


def read_container(request: Request, worker: Worker) -> Iterator[Item]:
    """Read WebM, Ogg, MP4, FLAC or WAV from `worker.request_chunk`. No other demuxer sees the bytes."""
    worker.set_open()
    last_audio_at = 0

    def fetch() -> bytes:
        nonlocal last_audio_at
        for item in worker.gathered():  # A chunk's frames are converted together, and none waits for the next chunk.
            last_audio_at = reader.position
            worker.put(item)
        if reader.position - last_audio_at > MAX_BYTES_WITHOUT_AUDIO:
            raise SourceError(
                f"{MAX_BYTES_WITHOUT_AUDIO >> 20} MiB came without any audio.",
                "Send WebM, Ogg, fragmented MP4, FLAC or WAV.",
            )
        return worker.request_chunk()

    reader = Reader(fetch)
    try:
        for item in _decode(reader, request, worker):
            last_audio_at = reader.position
            yield item
    except SourceError:
        reader.raise_error()  # A failed read explains what followed from it.
        raise
    reader.raise_error()


def _decode(reader: Reader, request: Request, worker: Worker) -> Iterator[Item]:
    if not (signature := reader.peek(4)):
        return
    if not (demuxer := "mov" if headers.is_mp4(reader) else _DEMUXERS.get(signature)):
        raise UnknownFormatError("The audio does not start with a WebM, Ogg, MP4, FLAC or WAV header.", _FROM_THE_START)
    if (wav := headers.wav_header(reader)) and wav.encoding:
        yield from decode(worker, reader, replace(request, untrusted=True))
        return

    from streamseg.sources.containers import media

    try:
        container = media.open_input(reader, "none", _OPTIONS, demuxer)
    except OSError:
        raise SourceError("The audio has a header that is incomplete or damaged.", _FROM_THE_START) from None
    with container:
        recording = media.TrackDecoder(container, request)
        if recording.codec not in _CODECS:
            raise SourceError(
                f"The codec {recording.codec} is not accepted.", "Send Opus, Vorbis, FLAC, AAC, MP3 or PCM."
            )
        yield from recording.items(worker, gather_s=2)
    if demuxer == "mov" and recording.duration and not recording.decoded_s:
        raise SourceError("The audio is an MP4 file whose index comes last.", "Send fragmented MP4, or a whole file.")
    if recording.failure is not None and reader.peek(1):
        raise SourceError(
            f"The audio cannot be decoded after {recording.decoded_s:.1f} s.", "Send every byte, in order."
        )

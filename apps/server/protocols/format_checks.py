"""A producer's usual mistakes, after which its audio would be read as noise without a word."""

import re

from starlette.datastructures import QueryParams

from .codec import Warn

HEAD_BYTES = 8
_CONTAINERS = {b"\x1a\x45\xdf\xa3": "WebM", b"OggS": "Ogg", b"RIFF": "WAV", b"fLaC": "FLAC"}
_FILES = {b"ID3\x03": "MP3", b"ID3\x04": "MP3"}
_OTHER_SPELLINGS = {
    "rate": "rate samplerate sampleratehz sampleratehertz samplingrate sr fs hz",
    "channels": "channels numchannels nchannels channelcount audiochannelcount",
    "encoding": "encoding format audioformat codec audioencoding mimetype contenttype container",
}
_MEANT = {other: key for key, others in _OTHER_SPELLINGS.items() for other in others.split()}


def query_warnings(query: QueryParams) -> list[Warn]:
    """Warn of each key of the audio's format that is missing while other services' key for it is there."""
    given = {_MEANT.get(re.sub("[^a-z]", "", key.lower())): key for key in query if query[key]}
    return [
        Warn("query_ignored", f"The query key {key[:32]!r} is ignored. Give {meant}= instead.")
        for meant, key in given.items()
        if meant and not query.get(meant)
    ]


def encoded_as(head: bytes) -> str | None:
    """Return the kind of file that starts as `head` does, if any."""
    return "MP4" if head[4:8] == b"ftyp" else (_CONTAINERS | _FILES).get(head[:4])


def container_warning(head: bytes) -> Warn | None:
    """`head` is the start of what should be headerless audio."""
    if (kind := encoded_as(head)) is None:
        return None
    remedy = "Connect with encoding=container."
    if kind in _FILES.values():
        remedy = "Send WebM, Ogg, MP4, FLAC or WAV with encoding=container, or the whole file to /v1/diarize."
    return Warn("looks_encoded", f"The audio starts as {kind} does, but is read as headerless samples. {remedy}")

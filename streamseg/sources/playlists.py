"""Playlists in M3U, HLS (RFC 8216) and FFmpeg's concat format, as text. No I/O."""

import re
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urljoin

_ATTRIBUTE = re.compile(r'([A-Z0-9-]+)=(?:"([^"]*)"|([^,]*))')
_SOUND = re.compile(r"mp4a|ac-3|ec-3|opus|flac|mp3", re.IGNORECASE)


class Resource(NamedTuple):
    """A URL, or some of its bytes. With `key`, the URL of an AES-128 key, it is encrypted."""

    url: str
    part: range | None = None
    key: str | None = None
    iv: str = ""


class Segment(NamedTuple):
    """`header` goes before it. One that `starts_anew` may differ from the last in format and timestamps."""

    number: int
    seconds: float
    resource: Resource
    header: Resource | None
    starts_anew: bool


@dataclass
class Playlist:
    """Either `segments`, which HLS has, or `links` to play one after the other."""

    links: list[str] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    target_s: float = 1.0
    ended: bool = False

    def numbered_as(self, known: Segment | None) -> list[Segment]:
        """The segments, numbered so that a byte range keeps its number. FFmpeg's `single_file` lists all begin at 0."""
        same = (each for each in self.segments if known and known.resource.part and each.resource == known.resource)
        shift = next((known.number - each.number for each in same if known), 0)
        return [each._replace(number=each.number + shift) for each in self.segments]


@dataclass
class Progress:
    """What has been heard of a URL, so that a new connection goes on from there."""

    next_segment: int | None = None
    last_segment: Segment | None = None
    links_done: set[tuple[str, int, str]] = field(default_factory=set)
    """Each with its playlist and its place there, as a list may name a file twice."""


def parse_playlist(data: bytes, url: str) -> Playlist:
    """Of a list of variants, the one to hear is the only link. Raises ValueError for what is no playlist."""
    text = data.decode("utf-8-sig", "replace")
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    if "#EXT-X-STREAM-INF:" in text:
        return Playlist(links=[urljoin(url, _variant(lines))])
    if "#EXT-X-TARGETDURATION:" in text or "#EXT-X-MEDIA-SEQUENCE:" in text:
        return _segments(lines, url)
    if text.startswith("ffconcat version 1.0"):
        return Playlist(links=[urljoin(url, name) for name in _concat_files(lines)])
    links = [line for line in lines if not line.startswith("#")]
    if not links or not (lines[0].startswith("#EXTM3U") or links[0].lower().startswith(("http://", "https://"))):
        raise ValueError("it is neither audio nor an M3U playlist (Invalid data)")
    return Playlist(links=[urljoin(url, link) for link in links])


def _concat_files(lines: list[str]) -> list[str]:
    orders = [words for line in lines if len(words := shlex.split(line, comments=True)) > 1]
    if any(words[0] in ("inpoint", "outpoint") for words in orders):
        raise ValueError("it is a concat list with inpoint or outpoint. Pipe it through ffmpeg")
    return [words[1] for words in orders if words[0] == "file"]


def _attributes(line: str) -> dict[str, str]:
    return {key: quoted or bare for key, quoted, bare in _ATTRIBUTE.findall(line)}


def _variant(lines: list[str]) -> str:
    """The default sound rendition, or else the richest variant with sound and no picture, or the leanest with both."""
    renditions = [_attributes(line) for line in lines if line.startswith("#EXT-X-MEDIA:")]
    if sounds := [each for each in renditions if each.get("TYPE") == "AUDIO"]:
        chosen = max(sounds, key=lambda each: each.get("DEFAULT") == "YES")
        if "URI" in chosen:
            return chosen["URI"]
    variants, facts = [], None
    for line in lines:
        if line.startswith("#EXT-X-STREAM-INF:"):
            facts = _attributes(line)
        elif facts is not None and not line.startswith("#"):
            silent, picture = not _SOUND.search(facts.get("CODECS", "mp4a")), "RESOLUTION" in facts
            variants.append((silent, picture, float(facts.get("BANDWIDTH", 0)) * (1 if picture else -1), line))
    return min(variants)[-1]


def _segments(lines: list[str], url: str) -> Playlist:
    playlist, number, seconds, anew = Playlist(), 0, 0.0, False
    key: dict[str, str] = {}
    header = part = None
    offset = 0

    def resource(link: str, part: range | None) -> Resource:
        if key.get("METHOD", "NONE") == "NONE":
            return Resource(urljoin(url, link), part)
        if key["METHOD"] != "AES-128":
            raise ValueError("it is encrypted in a way other than AES-128")
        iv = f"{int(key['IV'], 16) if 'IV' in key else number:032x}"
        return Resource(urljoin(url, link), part, urljoin(url, key.get("URI", "")), iv)

    for line in lines:
        tag, _, value = line.partition(":")
        if not line.startswith("#"):
            playlist.segments.append(Segment(number, seconds, resource(line, part), header, anew))
            number, offset, part, anew = number + 1, part.stop if part else 0, None, False
        elif tag == "#EXTINF":
            seconds = _seconds(value.partition(",")[0])
        elif tag == "#EXT-X-BYTERANGE":
            part = _byte_range(value, offset)
        elif tag == "#EXT-X-MAP":
            facts = _attributes(value)
            header = resource(
                facts.get("URI", ""), _byte_range(facts["BYTERANGE"], 0) if "BYTERANGE" in facts else None
            )
        elif tag == "#EXT-X-KEY":
            key = _attributes(value)
        elif tag == "#EXT-X-MEDIA-SEQUENCE":
            number = int(value)
        elif tag == "#EXT-X-TARGETDURATION":
            playlist.target_s = max(_seconds(value), 0.2)
        anew |= tag == "#EXT-X-DISCONTINUITY"
        playlist.ended |= tag == "#EXT-X-ENDLIST" or line == "#EXT-X-PLAYLIST-TYPE:VOD"
    return playlist


def _seconds(text: str) -> float:
    return min(86_400.0, max(0.0, float(text)))  # in this order NaN becomes 0


def _byte_range(text: str, offset: int) -> range:
    length, _, start = text.partition("@")
    return range(int(start or offset), int(start or offset) + int(length))

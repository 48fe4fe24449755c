"""What a playlist says to play.

The `m3u8` package parses HLS (RFC 8216); M3U and PLS only list URLs. This does no I/O.
"""

import re
import zlib
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urljoin

import m3u8

from streamseg.sources.network.http_client import Refused, too_large
from streamseg.text import decode_text

MAX_PLAYLIST_BYTES = 8 << 20
MAX_SEGMENT_S = 86_400.0

_GZIP = b"\x1f\x8b\x08"
_START = re.compile(rb"(\xef\xbb\xbf)?\s*(#[^\n]*\n\s*)*(#EXT|\[playlist\]|https?://)", re.IGNORECASE)
_AUDIO_CODEC = re.compile(r"mp4a|a?[ae]c-[34]|opus|flac|alac|mp3|dts|mh[am]1", re.IGNORECASE)
_VIDEO_CODEC = re.compile(r"avc|hvc|hev|dvh|dva|av01|vp0?[89]|mp4v|vvc", re.IGNORECASE)
_USED_TAG = re.compile(
    r"#EXTINF:|#EXT-X-(BYTERANGE|KEY|MAP|MEDIA|MEDIA-SEQUENCE|PLAYLIST-TYPE|STREAM-INF):"
    r"|#EXT-X-(DISCONTINUITY|ENDLIST|GAP)$"
)
_DRM_KEY = re.compile(r'#EXT-X-KEY:.*KEYFORMAT="(?!identity")')


class Resource(NamedTuple):
    """A URL, or some of its bytes. With `key`, the URL of an AES-128 key, it is encrypted."""

    url: str
    part: range | None = None
    key: str | None = None
    iv: int = 0


class Segment(NamedTuple):
    """`header` goes before it. One that `is_discontinuity` may differ from the last in format and timestamps."""

    number: int
    seconds: float
    resource: Resource
    header: Resource | None = None
    is_discontinuity: bool = False
    is_gap: bool = False
    date: float | None = None
    """This says when it begins, in seconds since 1970, if the playlist says."""


class MediaPlaylist(NamedTuple):
    segments: list[Segment]
    target_s: float
    ended: bool


def is_playlist(head: bytes) -> bool:
    return head.startswith(_GZIP) or _START.match(head) is not None


def parse(data: bytes, url: str) -> MediaPlaylist | str | list[str]:
    """Return segments, or the URL of the variant to follow, or URLs to play one after the other. Raises OSError."""
    try:
        if data.startswith(_GZIP):  # The file is stored compressed, and its server does not say so.
            data = zlib.decompressobj(wbits=31).decompress(data, MAX_PLAYLIST_BYTES + 1)
            if len(data) > MAX_PLAYLIST_BYTES:
                raise too_large(MAX_PLAYLIST_BYTES)
        text = decode_text(data, "replace")
        lines = [line for line in map(str.strip, re.split(r"[\r\n]", text)) if line]
        if "#EXT-X-STREAM-INF:" in text:
            return urljoin(url, _variant(m3u8.parse("\n".join(lines), custom_tags_parser=_on_tag)))
        if "#EXT-X-TARGETDURATION:" in text or "#EXT-X-MEDIA-SEQUENCE:" in text:
            return _media_playlist(lines, url)
        links = [line for line in lines if not line.startswith("#")]
        if links[0].lower() == "[playlist]":
            entries = re.findall(r"^File(\d+)\s*=\s*(.+)", "\n".join(links), re.IGNORECASE | re.MULTILINE)
            links = [link for _, link in sorted(entries, key=lambda entry: int(entry[0]))]
        if not links or not _START.match(data):
            raise ValueError
        return [urljoin(url, link) for link in links]
    except (ValueError, LookupError, ArithmeticError, zlib.error):
        raise OSError("its playlist is empty or not valid") from None


def _on_tag(line: str, _: int, data: dict[str, Any], state: dict[str, Any]) -> bool:
    """Return whether `m3u8` should skip a tag. It would fail on a flaw in one that does not matter here."""
    tag, _colon, value = line.partition(":")
    data["keys"].clear()  # `m3u8` searches this list for every key, and some playlists have a key for each segment.
    if tag == "#EXT-X-TARGETDURATION":
        data["targetduration"] = float(value)  # Some servers give a fraction.
    elif tag == "#EXT-X-MAP":
        data.setdefault("map_keys", []).append(state["current_key"])  # A later key is for the segments alone.
    elif tag == "#EXT-X-PROGRAM-DATE-TIME":
        try:
            return not datetime.fromisoformat(value)
        except ValueError:
            return True
    return not _USED_TAG.match(line)


def _variant(master: dict[str, Any]) -> str:
    """Choose the default audio rendition, or else the best audio-only variant, or else the smallest with audio."""

    def rank(variant: dict[str, Any]) -> tuple[bool, bool, bool, float]:
        facts = variant["stream_info"]
        codecs, bandwidth = facts.get("codecs", ""), facts.get("bandwidth", 0)
        has_video = "resolution" in facts or bool(_VIDEO_CODEC.search(codecs))
        is_silent = bool(codecs) and not _AUDIO_CODEC.search(codecs)
        return is_silent, has_video, not codecs, bandwidth if has_video or not codecs else -bandwidth

    variant = min(master["playlists"], key=rank)
    group = variant["stream_info"].get("audio")
    rendition: dict[str, str] = max(
        (each for each in master["media"] if each.get("type") == "AUDIO"),
        key=lambda each: (each.get("group_id") == group, each.get("default") == "YES", each.get("autoselect") == "YES"),
        default={},
    )
    return str(rendition.get("uri") or variant["uri"])


def _media_playlist(lines: list[str], url: str) -> MediaPlaylist:
    if any(line.startswith("#EXT-X-KEY:") and "AES-128" in line and not _DRM_KEY.match(line) for line in lines):
        lines = [line for line in lines if not _DRM_KEY.match(line)]  # A segment may have keys of several formats.
    # `m3u8` drops a segment that has no EXTINF, so each gets one, which its own overrides.
    text = "\n".join(["#EXTINF:0,", *(line if line.startswith("#") else f"{line}\n#EXTINF:0," for line in lines)])
    data = m3u8.parse(text, custom_tags_parser=_on_tag)
    for section, key in zip(data["segment_map"], data.get("map_keys", []), strict=True):
        section["key"] = key
    target_s = max(_seconds(data.get("targetduration", 1)), 0.2)
    segments: list[Segment] = []
    for number, entry in enumerate(data["segments"][:-1], data["media_sequence"]):
        before = segments[-1].resource.part if segments else None
        section, date = entry.get("init_section"), entry.get("current_program_date_time")
        segments.append(
            Segment(
                number,
                _seconds(entry["duration"]) or target_s,
                _resource(entry, url, number, before.stop if before else 0),
                _resource(section, url, number, 0) if section else None,
                entry["discontinuity"],
                bool(entry["gap_tag"]),
                date and date.timestamp(),
            )
        )
    return MediaPlaylist(segments, target_s, data["is_endlist"] or data["playlist_type"] == "vod")


def _resource(entry: dict[str, Any], url: str, number: int, offset: int) -> Resource:
    """Return a segment or an initialization section. A byte range without a start begins at `offset`."""
    part = None
    if "byterange" in entry:
        length, _, start = entry["byterange"].partition("@")
        if not (part := range(int(start or offset), int(start or offset) + int(length))) or part.start < 0:
            raise ValueError
    key = entry.get("key") or {"method": "NONE"}
    if key["method"] == "NONE":
        return Resource(urljoin(url, entry["uri"]), part)
    if key["method"] != "AES-128" or key.get("keyformat", "identity") != "identity":
        raise Refused("it is encrypted in a way other than AES-128")
    iv = int(key["iv"], 16) if "iv" in key else number
    return Resource(urljoin(url, entry["uri"]), part, urljoin(url, key["uri"]), iv % (1 << 128))


def _seconds(stated: float) -> float:
    return min(MAX_SEGMENT_S, max(0.0, stated))  # In this order NaN becomes 0.

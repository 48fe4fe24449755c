"""Words from SRT and WebVTT. A cue's time is shared among its words by their lengths."""

import html
import re
from collections.abc import Iterator

from streamseg.errors import SettingsError
from streamseg.transcript.cues import word_parts
from streamseg.transcript.text import join_words
from streamseg.transcript.words import Word, parse_word

_TIME = r"(?:\d{1,5}:)?\d{1,2}:\d{1,2}(?:[.,]\d{1,9})?"
_START = re.compile(r"WEBVTT|(?:\d+\s+)?\d[\d:.,]*\s*-->")
_TIMING = re.compile(rf"\s*({_TIME})\s*-->\s*({_TIME})(?:\s.*)?")
_WORD_TIME = re.compile(rf"<({_TIME})>")
_TAG = re.compile(r"</?(?:[biuvc]|font|lang|ruby|rt)\b[^<>]*>|\{\\[^{}]*\}|[\u200e\u200f\u202a-\u202e\u2060]", re.I)
_SPEAKER = re.compile(r"^\s*(?:[-–]\s+|>>\s*)?(?:(?:S\d+|Unknown|\[?SPEAKER_\d+\]?):(?:\s+|$))?")
"""This matches a dash that marks a new speaker, and the label that we or WhisperX put before a line."""


def is_subtitles(text: str) -> bool:
    return bool(_START.match(text))


def subtitle_words(text: str) -> Iterator[Word]:
    """Yield the words of a whole file. The message of a `SettingsError` starts with the number of the line."""
    text = text.replace("\ufeff", "")
    lines, is_webvtt = text.split("\n"), text.lstrip().startswith("WEBVTT")
    timings = [at for at, line in enumerate(lines) if "-->" in line and line.lstrip()[:1].isdigit()]
    rolls = bool(_WORD_TIME.search(text))  # YouTube times its words, and repeats the last line at the top of each cue.
    last_line = ""
    for at, until in zip(timings, [*timings[1:], len(lines)], strict=False):
        if not (timing := _TIMING.fullmatch(lines[at])):
            raise SettingsError(f"line {at + 1}: its times cannot be read.", "Give 00:00:01,200 --> 00:00:03,500.")
        cue = _cue_lines(lines[at + 1 : until], is_webvtt=is_webvtt, is_last=until == len(lines))
        new = cue[1:] if rolls and cue and _WORD_TIME.sub("", cue[0]) == last_line else cue
        last_line = _WORD_TIME.sub("", cue[-1]) if cue else last_line
        try:
            yield from _cue_words(timing[1], timing[2], join_words(new))
        except SettingsError as error:
            raise SettingsError(f"line {at + 1}: {error}") from None


def _cue_lines(lines: list[str], *, is_webvtt: bool, is_last: bool) -> list[str]:
    """Return the plain text among the `lines` that lie between one cue's times and those of the next."""
    if is_webvtt:  # An empty line ends the cue, and notes or the next cue's name may follow.
        lines = [html.unescape(_TAG.sub("", line)) for line in lines[: [*lines, ""].index("")]]
    else:
        lines = [_TAG.sub("", line) for line in lines if line.strip()]
        if lines and not is_last and lines[-1].strip().isdigit():
            lines.pop()
    return [text for line in lines if (text := _SPEAKER.sub("", line).strip("\x1a \t"))]


def _cue_words(start: str, end: str, text: str) -> Iterator[Word]:
    parts = [start, *_WORD_TIME.split(text), end]
    for began, phrase, ended in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        timed = parse_word({"start": _seconds(began), "end": _seconds(ended), "word": phrase})
        for part in word_parts(Word(phrase, timed.start, timed.end)):
            yield Word(part.word, round(part.start, 3), round(part.end, 3))


def _seconds(time: str) -> float:
    return sum(float(part) * 60.0**power for power, part in enumerate(reversed(time.replace(",", ".").split(":"))))

"""Words from one decoded JSON value, in the shape that any of the common recognisers gives it."""

import math
import re
from collections.abc import Iterator
from statistics import median
from typing import Any

from streamseg.errors import SettingsError
from streamseg.transcript.cues import word_parts
from streamseg.transcript.spelling import whole_words
from streamseg.transcript.words import Word, is_time, parse_word, without_slips

FORMATS = (
    'Give one {"start": 1.2, "end": 1.5, "word": "hello"} on each line; the JSON of Whisper, WhisperX, whisper.cpp, '
    "Transformers, OpenAI, Deepgram or AssemblyAI; or SRT or WebVTT."
)
_NOT_SPEECH = re.compile(r"\[_\w+\]|\[BLANK_AUDIO\]")  # These are whisper.cpp's special tokens.
_SHORTEST_WORD_MS = 10


def is_word(value: Any) -> bool:
    """Return whether the value is a single word, whose neighbours are on other lines."""
    return isinstance(value, dict) and ("word" in value or "start" in value) and "words" not in value


def document_words(value: Any, last_s: float) -> list[Word]:
    """Return the words in `value`.

    Any that have no times follow `last_s`. The caller adds to an error where the value is.
    """
    match value:
        case {"words": list(items)}:
            return whole_words(_timed(items, value, last_s), value.get("text", value.get("transcript")))
        case {"segments": list(segments)}:
            return list(without_slips(_segment_words(segments)))
        case {"results": {"channels": list(channels)}}:
            return _deepgram(channels)
        case {"transcription": list(segments)}:
            return _phrases([item for segment in segments for item in _whisper_cpp(segment)], last_s)
        case {"chunks": list(chunks)}:
            return _phrases(list(map(_transformers, chunks)), last_s)
        case list() if any(isinstance(item, dict) and "words" in item for item in value):
            return list(without_slips(_segment_words(value)))
        case list():
            return whole_words(_timed(value, {}, last_s))
        case dict() if not is_word(value):
            raise SettingsError(f"it holds no timed words. {FORMATS}")
        case dict() if _is_untimed(value) and not any(map(str.isalpha, str(value.get("word")))):
            return _timed([value], {}, last_s)  # WhisperX cannot align numbers and signs.
    return [parse_word(*_in_common_form([value], {}))]


def _segment_words(segments: list[Any]) -> Iterator[Word]:
    if segments and not any(isinstance(segment, dict) and segment.get("words") for segment in segments):
        raise SettingsError("its segments have no word times.", "Run Whisper with --word_timestamps True.")
    last_s = 0.0
    for number, segment in enumerate(segments, 1):
        try:
            items = segment.get("words") if isinstance(segment, dict) else None
            words = document_words(segment, last_s) if items and isinstance(items, list) else [parse_word(segment)]
        except SettingsError as error:
            raise SettingsError(f"segment {number}: {error}") from None
        last_s = words[-1].end if words else last_s
        yield from words


def _deepgram(channels: list[Any]) -> list[Word]:
    """Return the best alternative of every channel, merged by time."""
    words: list[Word] = []
    for number, channel in enumerate(channels, 1):
        match channel:
            case {"alternatives": [{"words": list(items)}, *_]}:
                words += without_slips(_timed(items, {}, 0.0))
            case _:
                raise SettingsError(f"channel {number} holds no words.", "Save Deepgram's reply as it came.")
    return sorted(words, key=lambda word: word.start)


def _whisper_cpp(segment: Any) -> list[Any]:
    """Return the segment's tokens if they are timed and whole, or else the segment.

    A token may hold part of a character.
    """
    match segment:
        case {"tokens": list(tokens)} if any(map(_has_offsets, tokens)) and "\ufffd" not in str(tokens):
            return list(map(_with_offsets, tokens))
    return [_with_offsets(segment)]


def _has_offsets(item: Any) -> bool:
    return isinstance(item, dict) and "offsets" in item


def _with_offsets(item: Any) -> Any:
    match item:
        case {"text": str(text)} if _NOT_SPEECH.fullmatch(text.strip()):
            return {"text": ""}
        case {"offsets": {"from": start, "to": end}}:
            return _from_milliseconds(item, start, end)
    return item


def _transformers(chunk: Any) -> Any:
    match chunk:
        case {"timestamp": [start, end]}:
            return chunk | {"start": start, "end": end}
    return chunk


def _phrases(items: list[Any], last_s: float) -> list[Word]:
    """Return whole words from items that may be tokens, words or phrases, as the recogniser's options have it."""
    items = [item for item in items if item != {"text": ""}]
    return [
        Word(part.word, round(part.start, 3), round(part.end, 3))
        for word in whole_words(_timed(items, {}, last_s))
        for part in word_parts(word)
    ]


def _in_common_form(items: list[Any], document: dict[str, Any]) -> list[Any]:
    """Return `items` with Deepgram's punctuation in `word`, and with AssemblyAI's milliseconds as seconds."""
    if _are_in_milliseconds(items, document):
        return [_from_milliseconds(item, item["start"], item["end"]) for item in items]
    return [
        item | {"word": item["punctuated_word"]} if isinstance(item, dict) and item.get("punctuated_word") else item
        for item in items
    ]


def _are_in_milliseconds(items: list[Any], document: dict[str, Any]) -> bool:
    """Return whether the words have AssemblyAI's keys, and whole-numbered times that would be too long as seconds."""
    keys = {"text", "start", "end"} if "audio_duration" in document else {"text", "start", "end", "confidence"}
    if not (items and all(isinstance(item, dict) and keys <= item.keys() for item in items)):
        return False
    lengths = [length for item in items if (length := _number(item["end"]) - _number(item["start"])).is_integer()]
    return 2 * len(lengths) > len(items) and median(lengths) >= _SHORTEST_WORD_MS


def _from_milliseconds(item: dict[str, Any], start: Any, end: Any) -> dict[str, Any]:
    return item | {"start": _number(start) / 1000, "end": _number(end) / 1000}


def _number(value: Any) -> float:
    """Return the value as a number, or NaN, which stands for a missing time."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _is_untimed(item: object) -> bool:
    return isinstance(item, dict) and not (is_time(item.get("start")) or is_time(item.get("end")))


def _timed(items: list[Any], segment: dict[str, Any], last_s: float) -> list[Word]:
    """Return `items` as words.

    Those with no times share the room between their neighbours, or the ends of `segment`.
    """
    bounds = Word("", last_s, last_s)
    items = _in_common_form(items, segment)
    if any(map(_is_untimed, items)) and is_time(segment.get("start")) and is_time(segment.get("end")):
        bounds = parse_word({**segment, "word": ""})
    elif len(items) > 1 and all(map(_is_untimed, items)):
        raise SettingsError(f"its words have no times. {FORMATS}")
    words: list[Word] = []
    untimed: list[Word] = []

    def place_untimed(until_s: float) -> None:
        start = words[-1].end if words else min(bounds.start, until_s)
        each_s = max(0.0, until_s - start) / max(1, len(untimed))
        words.extend(Word(word.word, start + n * each_s, start + (n + 1) * each_s) for n, word in enumerate(untimed))
        untimed.clear()

    ends_are_usual = any(isinstance(item, dict) and "end" in item for item in items)
    for number, item in enumerate(items, 1):
        if ends_are_usual and isinstance(item, dict):
            item = item | {key: None for key in ("start", "end") if not is_time(item.get(key))}
        try:
            word = parse_word({**item, "start": 0, "end": 0} if _is_untimed(item) else item)
        except SettingsError as error:
            raise SettingsError(f"word {number}: {error}" if len(items) > 1 else str(error)) from None
        if _is_untimed(item):
            untimed.append(word)
        else:
            place_untimed(word.start)
            words.append(word)
    place_untimed(bounds.end)
    return words

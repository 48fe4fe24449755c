"""Words from the bytes that a recogniser wrote: JSON Lines, or Whisper's JSON. No I/O."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from streamseg.errors import SettingsError
from streamseg.transcript.words import Word, glued, is_time, parse_word, without_slips

MAX_VALUE_CHARACTERS = 200_000_000
"""Of one line, or one JSON document. An hour of Whisper's JSON has about two million."""

Found: TypeAlias = Word | SettingsError

_BETWEEN_VALUES = re.compile(r"[\s\ufeff\x1a]*")  # joining files, and DOS, leave the last two behind
_REST_OF_DOCUMENT = re.compile(r"(?:(?![{\[]).*\n)*+")
_OPENS_DOCUMENT = re.compile(r'\[|\{\s*?\n|\{.*":\s*?\[')
"""Other values end with their line, so that a word which was cut short does not swallow the next."""
_FORMS = 'Give one {"start": 1.2, "end": 1.5, "word": "hello"} on each line, or Whisper\'s JSON with word times.'


class TranscriptParser:
    """Takes bytes cut anywhere, in UTF-8, -16 or -32. Gives words, and an error in the place of each broken line."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._head = b""
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._unread = io.StringIO()
        self._line = 1  # on which the unread text begins
        self._in_document = self._in_broken_document = False
        self._last_s = 0.0

    def feed(self, data: bytes) -> list[Found]:
        """What `data` completes. Empty `data` is the end of the input. Raises `SettingsError` if nothing can follow."""
        text = self._decode(data) + ("" if data else "\n")
        self._unread.write(text)
        if self._unread.tell() > MAX_VALUE_CHARACTERS:
            raise self._error(self._line, f"it runs on for over {MAX_VALUE_CHARACTERS} characters. {_FORMS}")
        lines, line_end, _ = text.rpartition("\n")
        # An open document is parsed again from its start, so only when it may have closed.
        if not line_end or (self._in_document and data and lines.rstrip()[-1:] not in "]}"):
            return []
        lines, _, rest = self._unread.getvalue().rpartition("\n")
        self._unread, self._in_document = io.StringIO(), False
        found = list(self._take_values(lines + "\n", ended=not data))
        self._unread.write(rest)
        return found

    def _decode(self, data: bytes) -> str:
        ended = not data
        if self._decoder is None:
            data = self._head = self._head + data
            if len(data) < 4 and not ended:
                return ""
            decoder = codecs.getincrementaldecoder(json.detect_encoding(data))("backslashreplace")
            self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        return self._decoder.decode(data, ended)

    def _take_values(self, text: str, ended: bool) -> Iterator[Found]:
        """Read whole lines. A document that they leave open goes back to the unread text."""
        start = end = 0
        while True:
            gap = (_REST_OF_DOCUMENT if self._in_broken_document else _BETWEEN_VALUES).match(text, end)
            assert gap
            self._line, start = self._line + text.count("\n", start, gap.end()), gap.end()
            if start == len(text):
                return
            self._in_broken_document, end = False, text.index("\n", start)
            is_document = _OPENS_DOCUMENT.match(text, start)
            try:
                value, length = json.JSONDecoder().raw_decode(text[start : None if is_document else end])
                end = start + length
                words = self._words(value)
                self._last_s = words[-1].end if words else self._last_s
                yield from words
            except json.JSONDecodeError as error:
                if is_document and error.pos == len(error.doc) and not ended:
                    self._in_document = bool(self._unread.write(error.doc))
                    return
                yield self._error(self._line + error.lineno - 1, _syntax_problem(error))
                if error.lineno > 1:
                    self._in_broken_document, end = True, start + error.pos
            except SettingsError as error:
                yield self._error(self._line, str(error))
                end = text.index("\n", end)
            except (RecursionError, ValueError):
                yield self._error(self._line, f"it is not usable JSON. {_FORMS}")

    def _words(self, value: Any) -> list[Word]:
        if isinstance(value, list):
            if any(isinstance(item, dict) and "words" in item for item in value):
                return self._words({"segments": value})
            return _timed(value, {}, self._last_s)
        if isinstance(value, dict) and isinstance(value.get("words"), list):
            return glued(_timed(value["words"], value, self._last_s))
        if isinstance(value, dict) and isinstance(value.get("segments"), list):
            return list(without_slips(_segment_words(value["segments"])))
        if isinstance(value, dict) and _is_untimed(value) and not any(map(str.isalpha, str(value.get("word")))):
            return _timed([value], {}, self._last_s)  # WhisperX cannot align numbers and signs
        return [parse_word(value)]

    def _error(self, line: int, problem: str) -> SettingsError:
        return SettingsError(f"{self._name}, line {line}: {problem}")


def _syntax_problem(error: json.JSONDecodeError) -> str:
    if error.doc.startswith("\\x", error.pos):  # how the decoder writes a byte that is not text
        return "it is not UTF-8 text. Save the words as JSON in UTF-8."
    return f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno}). {_FORMS}"


def _segment_words(segments: list[Any]) -> Iterator[Word]:
    if segments and not any(isinstance(segment, dict) and segment.get("words") for segment in segments):
        raise SettingsError("its segments have no word times. Run Whisper with --word_timestamps True.")
    last_s = 0.0
    for number, segment in enumerate(segments, 1):
        try:
            items = segment.get("words") if isinstance(segment, dict) else None
            words = _timed(items, segment, last_s) if items and isinstance(items, list) else [parse_word(segment)]
        except SettingsError as error:
            raise SettingsError(f"segment {number}: {error}") from None
        last_s = words[-1].end
        yield from glued(words)


def _is_untimed(item: object) -> bool:
    return isinstance(item, dict) and not (is_time(item.get("start")) or is_time(item.get("end")))


def _timed(items: list[Any], segment: dict[str, Any], last_s: float) -> list[Word]:
    """`items` as words. Those with no times share the room between their neighbours, or the ends of `segment`."""
    bounds = Word(last_s, last_s, "")
    if is_time(segment.get("start")) and is_time(segment.get("end")):
        bounds = parse_word({**segment, "word": ""})
    elif len(items) > 1 and all(map(_is_untimed, items)):
        raise SettingsError(f"its words have no times. {_FORMS}")
    words: list[Word] = []
    untimed: list[Word] = []

    def place_untimed(until_s: float) -> None:
        start = words[-1].end if words else min(bounds.start, until_s)
        each_s = max(0.0, until_s - start) / max(1, len(untimed))
        words.extend(Word(start + n * each_s, start + (n + 1) * each_s, word.text) for n, word in enumerate(untimed))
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

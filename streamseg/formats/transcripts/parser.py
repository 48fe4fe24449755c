"""Words from the bytes that a recogniser wrote, in a file or live through a pipe. This does no I/O."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from streamseg.errors import SettingsError
from streamseg.formats.transcripts.documents import FORMATS, document_words, is_word
from streamseg.formats.transcripts.subtitles import is_subtitles, subtitle_words
from streamseg.text import text_decoder
from streamseg.transcript.spelling import whole_words
from streamseg.transcript.words import Word

MAX_VALUE_CHARACTERS = 200_000_000
"""This is the longest line, JSON document or file of subtitles. An hour of Whisper's JSON has about two million."""

Found: TypeAlias = Word | SettingsError

_BETWEEN_VALUES = re.compile(r"[\s\ufeff\x1a]*")  # Joined files and DOS leave the last two behind.
_REST_OF_DOCUMENT = re.compile(r"(?:(?![{\[]).*\n)*+")
_OPENS_DOCUMENT = re.compile(r'\[|\{\s*?\n|\{.*":\s*?\[')
"""Other values end with their line, so that a word which was cut short does not swallow the next."""
_NOT_TEXT = re.compile(r"\\x[0-9a-f]{2}")  # The decoder writes a byte that is not text in this way.
_NOT_UTF_8 = "it is not UTF-8 text. Save the file as UTF-8."


class TranscriptParser:
    """Takes bytes cut anywhere, in UTF-8, -16 or -32, and gives words, with an error in the place of each broken line.

    Tokens on lines of their own are joined into words when one call brings them, so a file should be fed whole.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._head = b""
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._unread = io.StringIO()
        self._line = 1  # The unread text begins on this line.
        self._in_document = self._in_broken_document = False
        self._is_subtitles: bool | None = None  # The first lines that are not blank decide it.
        self._last_s = 0.0

    def feed(self, data: bytes) -> list[Found]:
        """Return what `data` completes.

        Empty `data` is the end of the input. Raises `SettingsError` if nothing can follow.
        """
        text = self._decode(data) + ("" if data else "\n")
        self._unread.write(text)
        if self._unread.tell() > MAX_VALUE_CHARACTERS:
            raise self._error(self._line, f"it runs on for over {MAX_VALUE_CHARACTERS} characters. {FORMATS}")
        lines, line_end, _ = text.rpartition("\n")
        if self._is_subtitles is None and line_end:
            whole_lines = self._unread.getvalue().rpartition("\n")[0].lstrip("\ufeff \t\n")
            if data and whole_lines.strip().isdigit():  # It may be a cue's number.
                return []
            self._is_subtitles = is_subtitles(whole_lines) if whole_lines else None
        if self._is_subtitles:
            return [] if data else self._take_subtitles()
        # An open document is parsed again from its start, so only when it may have closed.
        if not line_end or (self._in_document and data and lines.rstrip()[-1:] not in "]}"):
            return []
        lines, _, rest = self._unread.getvalue().rpartition("\n")
        self._unread, self._in_document = io.StringIO(), False
        found = list(_with_tokens_joined(self._take_values(lines + "\n", ended=not data)))
        self._unread.write(rest)
        return found

    def _decode(self, data: bytes) -> str:
        ended = not data
        if self._decoder is None:
            data = self._head = self._head + data
            if len(data) < 4 and not ended:
                return ""
            self._decoder = io.IncrementalNewlineDecoder(text_decoder(data, "backslashreplace"), translate=True)
        return self._decoder.decode(data, ended)

    def _take_subtitles(self) -> list[Found]:
        text = self._unread.getvalue()
        if byte := _NOT_TEXT.search(text):
            raise self._error(self._line + text.count("\n", 0, byte.start()), _NOT_UTF_8)
        try:
            return list(subtitle_words("\n" * (self._line - 1) + text))
        except SettingsError as error:
            raise SettingsError(f"{self._name}, {error}") from None

    def _take_values(self, text: str, ended: bool) -> Iterator[Word | Sequence[Found]]:
        """Read whole lines, and give a lone word as it is and all else in a list. An open document is left unread."""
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
                words = document_words(value, self._last_s)
                self._last_s = words[-1].end if words else self._last_s
                yield words[0] if is_word(value) and len(words) == 1 else words
            except json.JSONDecodeError as error:
                if is_document and error.pos == len(error.doc) and not ended:
                    self._in_document = bool(self._unread.write(error.doc))
                    return
                yield [self._error(self._line + error.lineno - 1, _syntax_problem(error))]
                if error.lineno > 1:
                    self._in_broken_document, end = True, start + error.pos
            except SettingsError as error:
                yield [self._error(self._line, str(error))]
                end = text.index("\n", end)
            except (RecursionError, ValueError):
                yield [self._error(self._line, f"it is not usable JSON. {FORMATS}")]

    def _error(self, line: int, problem: str) -> SettingsError:
        return SettingsError(f"{self._name}, line {line}: {problem}")


def _with_tokens_joined(values: Iterator[Word | Sequence[Found]]) -> Iterator[Found]:
    lone: list[Word] = []
    for value in values:
        if isinstance(value, Word):
            lone.append(value)
        else:
            yield from (*whole_words(lone), *value)
            lone = []
    yield from whole_words(lone)


def _syntax_problem(error: json.JSONDecodeError) -> str:
    if _NOT_TEXT.match(error.doc, error.pos):
        return _NOT_UTF_8
    return f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno}). {FORMATS}"

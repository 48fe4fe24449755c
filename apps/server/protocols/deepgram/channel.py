"""One live channel's results as Deepgram's messages: where each starts, and where speech ends. No I/O."""

from itertools import groupby
from typing import Any, TypeAlias

from streamseg import RecognisedWord, Silence, SpeechBegan, Transcript

from .options import Options
from .transcripts import MODEL_INFO, MODEL_UUID, alternative

Message: TypeAlias = dict[str, Any]


class Channel:
    """Final results follow one another without a gap. An interim result starts where the last final one ended."""

    def __init__(self, index: int, count: int, request_id: str, options: Options) -> None:
        self._index, self._options = [index, count], options
        self._metadata = {"request_id": request_id, "model_uuid": MODEL_UUID, "model_info": MODEL_INFO}
        self._final_s = 0.0
        self._owes_endpoint = False
        self._last_word_end_s: float | None = None  # It is None once `UtteranceEnd` has told of it.

    def add(self, result: SpeechBegan | Transcript | Silence) -> list[Message]:
        match result:
            case SpeechBegan(at_s):
                started = {"type": "SpeechStarted", "channel": self._index, "timestamp": round(at_s, 3)}
                return [started] if self._options.speech_started else []
            case Silence(end_s, seconds):
                return self._endpoint(end_s, seconds) + self._utterance_end(end_s)
            case Transcript(final=False):
                return [self._results(result.end, result.words, final=False)]
            case Transcript():
                return self._finals(result)

    def end(self, duration_s: float) -> list[Message]:
        """The end of the audio ends the speech too."""
        return self._endpoint(duration_s, float("inf"))

    def _finals(self, transcript: Transcript) -> list[Message]:
        """Return one result for each speaker in turn, because clients take a final result for one person's."""
        words, by_speaker = transcript.words, self._options.diarize
        messages = self._utterance_end(words[0].start) if words else []
        parts = [list(part) for _, part in groupby(words, lambda word: by_speaker and word.speaker)] or [[]]
        for part in parts:
            messages.append(self._results(transcript.end if part is parts[-1] else part[-1].end, part, final=True))
        if words:
            self._owes_endpoint, self._last_word_end_s = True, words[-1].end
        messages[-1]["from_finalize"] = transcript.flushed
        messages[-1]["speech_final"] = self._take_endpoint(float("inf") if transcript.flushed else transcript.silence_s)
        return messages

    def _endpoint(self, end_s: float, silence_s: float) -> list[Message]:
        """End the speech whose words were final before the pause after them was long enough."""
        return [self._results(end_s, [], final=True) | {"speech_final": True}] if self._take_endpoint(silence_s) else []

    def _take_endpoint(self, silence_s: float) -> bool:
        needed_s = self._options.endpointing_s
        due = self._owes_endpoint and needed_s is not None and silence_s > needed_s
        self._owes_endpoint &= not due
        return due

    def _utterance_end(self, wordless_to_s: float) -> list[Message]:
        needed_s, last_s = self._options.utterance_end_s, self._last_word_end_s
        if needed_s is None or last_s is None or wordless_to_s - last_s < needed_s:
            return []
        self._last_word_end_s = None
        return [{"type": "UtteranceEnd", "channel": self._index, "last_word_end": round(last_s, 3)}]

    def _results(self, end_s: float, words: list[RecognisedWord], *, final: bool) -> Message:
        start_s, end_s = self._final_s, max(self._final_s, round(end_s, 3))
        if final:
            self._final_s = end_s
        return {
            "type": "Results",
            "channel_index": self._index,
            "start": start_s,
            "duration": round(end_s - start_s, 3),
            "is_final": final,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [alternative(words, self._options)]},
            "metadata": self._metadata,
        }

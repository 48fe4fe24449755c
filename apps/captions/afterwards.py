"""Transcribes a recording whose turns are known. Its audio waits in a temporary file, as a pipe is read only once."""

import math
import tempfile
from collections.abc import Iterator
from typing import Self

import numpy as np

from streamseg import Frames, Meeting, StreamEnded, StreamsegError

from .utterances import RATE, Samples, Utterance, UtteranceCutter

_FRAME_S = 0.02
_BLOCK_S = 10
_STORED = np.dtype(np.float16)


class KeptAudio:
    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, samples: Samples) -> None:
        try:
            self._file.write(samples.astype(_STORED).tobytes())
            self._file.flush()
        except OSError as error:
            place = tempfile.gettempdir()
            raise StreamsegError(f"Cannot keep the audio in {place}: {error.strerror}. Set TMPDIR.") from None

    def utterances(self, meeting: Meeting, offset_s: float) -> Iterator[Utterance]:
        """The speech, cut as for live captions. Their times are the audio's: `offset_s` less than the meeting's."""
        cutter, duration_s, frames = UtteranceCutter(), meeting.duration - offset_s, round(_BLOCK_S / _FRAME_S)
        spans = np.array([(turn.start, turn.end) for turn in meeting.turns]).reshape(-1, 2) - offset_s
        self._file.seek(0)
        for start in range(0, math.ceil(duration_s), _BLOCK_S):
            data = self._file.read(_BLOCK_S * RATE * _STORED.itemsize)
            cutter.add_audio(start, np.frombuffer(data, _STORED).astype(np.float32))
            times, talk = start + _FRAME_S * np.arange(frames), dict[str, Samples]()
            for index in np.flatnonzero((spans[:, 0] < start + _BLOCK_S) & (spans[:, 1] > start)):
                row = talk.setdefault(meeting.turns[index].speaker, np.zeros(frames, np.float32))
                row[(spans[index, 0] <= times) & (times < spans[index, 1])] = 1
            speakers = {speaker: row.tolist() for speaker, row in talk.items()}
            end = min(start + _BLOCK_S, duration_s)
            yield from cutter.add_event(Frames(start=start, end=end, step=_FRAME_S, final=True, speakers=speakers))
        yield from cutter.add_event(StreamEnded(duration=duration_s, reason="end", talk_time={}))

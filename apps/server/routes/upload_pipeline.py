"""An uploaded recording's speakers, and its words from the server's recogniser."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from streamseg import Meeting, Source, StreamsegError, StreamWarning, Word
from streamseg.transcript.words import RecognisedWord

from ...captions.afterwards import KeptAudio
from ...captions.recogniser import Recogniser
from ...captions.utterances import Samples
from ..admission.refusal import Refusal
from ..service import Service

MAX_UPLOAD_S = 4 * 3600.0
"""Of audio."""
_NEAR_S = 2.0


def check_length(source: Source, heard_s: float) -> None:
    if max(heard_s, source.duration or 0) > MAX_UPLOAD_S:
        raise Refusal("size", f"The recording is over {MAX_UPLOAD_S / 3600:g} hours long. Send it in parts.")


async def transcribe(
    service: Service,
    source: Source,
    recogniser: Recogniser,
    on_words: Callable[[list[RecognisedWord]], None],
    on_warning: Callable[[StreamWarning], None],
    **options: Any,
) -> Meeting:
    """Find the speakers with hindsight, then call `on_words` for each utterance. The meeting returned has no words.

    `options` are those of `Engine.diarize`. Running streams have their turn at the recogniser between two utterances.
    """
    with KeptAudio() as kept:

        def keep(start_s: float, samples: Samples) -> None:
            check_length(source, start_s)
            try:
                kept.add(samples)
            except StreamsegError as error:
                raise Refusal.of("full", error) from None

        meeting = await service.engine.diarize(source, on_audio=keep, on_warning=on_warning, **options)
        utterances = kept.utterances(meeting, source.offset)
        while utterance := await asyncio.to_thread(next, utterances, None):
            async with service.recognition.upload_turn, service.recognition.turn:
                try:
                    words = await service.recognition.hear(recogniser, utterance)
                except StreamsegError as error:
                    raise Refusal.of("recogniser", error) from None
            if words:
                on_words(_with_speakers(words, meeting, source.offset))
    return meeting


def _with_speakers(words: list[RecognisedWord], meeting: Meeting, offset_s: float) -> list[RecognisedWord]:
    """On the meeting's clock. A word for which nobody was heard goes with the word before it."""
    timed = [Word(word.word, word.start + offset_s, word.end + offset_s) for word in words]
    turns = [
        turn for turn in meeting.turns if timed[0].start - _NEAR_S < turn.end and turn.start < timed[-1].end + _NEAR_S
    ]
    speaker, labelled = turns[0].speaker if turns else None, []
    for word, placed in zip(words, Meeting(turns=turns).add_words(timed).words, strict=True):
        speaker = placed.speaker or speaker
        name = meeting.names.get(speaker or "")
        labelled.append(replace(word, start=placed.start, end=placed.end, speaker=speaker, name=name))
    return labelled

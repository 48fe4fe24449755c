"""A recording's words as Deepgram's utterances and paragraphs. No I/O."""

import uuid
from typing import Any

from streamseg import PARAGRAPHS, Grouping, RecognisedWord

from .options import Options
from .transcripts import alternative, speaker_fields, text_of

_SENTENCES = Grouping(sentence_after=1, by_speaker=False)


def utterances(channels: list[list[RecognisedWord]], split_s: float, options: Options) -> list[dict[str, Any]]:
    """The utterances of all channels, in the order of their starts."""
    found = [
        {"id": str(uuid.uuid4()), "channel": channel, **_span(part), **alternative(part, options)}
        | (speaker_fields(part[0]) if options.diarize else {})
        for channel, words in enumerate(channels)
        for part in Grouping(split_s, by_speaker=options.diarize).split(words)
    ]
    return sorted(found, key=lambda utterance: utterance["start"])


def paragraphs(words: list[RecognisedWord], options: Options) -> dict[str, Any]:
    """Its `transcript` names the speaker wherever that changes, as Deepgram's does."""
    found, texts, speaker = [], [], None
    for part in PARAGRAPHS._replace(by_speaker=options.diarize).split(words):
        sentences = [{"text": text_of(sentence, options), **_span(sentence)} for sentence in _SENTENCES.split(part)]
        who = speaker_fields(part[0]) if options.diarize else {}
        found.append({"sentences": sentences, "num_words": len(part), **_span(part), **who})
        label = "" if who.get("speaker") == speaker else f"Speaker {who['speaker']}: "
        texts.append(label + text_of(part, options))
        speaker = who.get("speaker")
    return {"transcript": "\n" + "\n\n".join(texts), "paragraphs": found}


def _span(words: list[RecognisedWord]) -> dict[str, Any]:
    return {"start": round(words[0].start, 3), "end": round(words[-1].end, 3)}

"""Turns as lines of text, for when there is no terminal to draw on."""

import logging

import streamseg

from .feed import Feed

logger = logging.getLogger("streamseg.monitor")


def describe(event: streamseg.Event) -> str | None:
    match event:
        case streamseg.TurnEnded():
            return f"{event.start:8.2f} - {event.end:7.2f} s  {event.speaker}"
        case streamseg.Caption():
            return f"{event.start:8.2f} - {event.end:7.2f} s  {event.name or event.speaker or 'Unknown'}: {event.text}"
        case streamseg.SpeakerNamed():
            return f"{event.speaker} is {event.name}"
        case streamseg.SpeakerUnnamed():
            return f"{event.speaker} has no name any more"
        case streamseg.SpeakerMerged():
            return f"{event.speaker} was {event.into} all along"
        case streamseg.Revised():
            return f"{event.start:8.2f} - {event.end:7.2f} s  (revised: now {len(event.turns)} turns)"
        case streamseg.Gap():
            return f"{event.start:8.2f} - {event.end:7.2f} s  (no audio: {event.reason})"
        case streamseg.StreamEnded():
            talk = ", ".join(f"{speaker} {talk_s:.1f} s" for speaker, talk_s in event.talk_time.items())
            return f"Talk time in {event.duration:.1f} s: {talk or 'none'}"
    return None


async def print_turns(feed: Feed) -> None:
    """Print each turn as it ends, and each caption. A watcher's lines begin with the stream's name."""
    watching = feed.meters() is None
    async for event in feed.events():
        if isinstance(event, streamseg.StreamWarning):
            logger.warning("%s", streamseg.printable(event.message))
        elif line := describe(event):
            print(streamseg.printable(f"{event.stream}: {line}" if watching else line), flush=True)

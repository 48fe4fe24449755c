"""The events that a stream with known turns would give, without any model."""

import msgspec

from streamseg.meeting.events import Frames, StreamEnded, StreamStarted, TurnEnded, TurnStarted

STEP = 0.05
HOP_FRAMES = 5


def frames(turns, first, last, *, final=True):
    """Frames `first` to `last` of `turns`, a list of (speaker, start, end)."""
    speakers = {}
    for speaker, start, end in turns:
        for frame in range(max(first, round(start / STEP)), min(last, round(end / STEP))):
            speakers.setdefault(speaker, [0.1] * (last - first))[frame - first] = 0.9
    return Frames(start=first * STEP, end=last * STEP, step=STEP, final=final, speakers=speakers)


def stamped(events, run="r1", stream="room"):
    return [msgspec.structs.replace(event, stream=stream, run=run, seq=seq) for seq, event in enumerate(events)]


def script(turns, duration, *, news=(), run="r1", stream="room"):
    """A whole run. `news` holds (time, event), each sent once the stream is decided that far."""
    timed = [(start, TurnStarted(speaker=speaker, start=start)) for speaker, start, _ in turns]
    timed += [(end, TurnEnded(speaker=speaker, start=start, end=end)) for speaker, start, end in turns]
    timed = sorted([*timed, *news], key=lambda pair: (pair[0], not isinstance(pair[1], TurnEnded)))
    events = [StreamStarted(time="2026-01-01T00:00:00Z", hop=STEP * HOP_FRAMES, latency=1.0, device="cpu")]
    total = round(duration / STEP)
    for first in range(0, total, HOP_FRAMES):
        last = min(total, first + HOP_FRAMES)
        events.append(frames(turns, first, last))
        while timed and (timed[0][0] < last * STEP - 1e-9 or last == total):
            events.append(timed.pop(0)[1])
        events.append(frames(turns, last, min(total, last + 15), final=False))
    events.append(StreamEnded(duration=duration, reason="end", talk_time={}))
    return stamped(events, run, stream)


def until(events, time_s):
    """The events from before the final frames pass `time_s`."""
    for index, event in enumerate(events):
        if isinstance(event, Frames) and event.final and event.end > time_s + 1e-9:
            return events[:index]
    return events[:-1]

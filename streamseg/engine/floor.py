"""Who holds the floor. It passes to someone who has said more than a backchannel, once the holder is quiet."""

from dataclasses import dataclass

CLAIM_FRAMES = 45
"""It takes this much speech to win the floor. That is 0.76 s, longer than "mm" or "yeah, right"."""
PAUSE_FRAMES = 30
"""A shorter pause does not end a claim."""
YIELD_FRAMES = 15
"""The holder must be quiet for this long, so that two people who talk at once do not swap the floor at every breath."""


@dataclass(slots=True)
class _Utterance:
    start: int
    spoken: int  # Its closed turns have so many frames.
    changed: int  # The speaker last began or stopped at this frame.
    talking: bool


class Floor:
    """Follows the edges of turns, given in order of time. Times are frames."""

    def __init__(self) -> None:
        self.holder: str | None = None
        self._since = 0
        self._utterances: dict[str, _Utterance] = {}

    def begin(self, speaker: str, frame: int) -> None:
        last = self._utterances.get(speaker)
        if last and frame - last.changed < PAUSE_FRAMES:
            last.changed, last.talking = frame, True
        else:
            self._utterances = {
                other: each
                for other, each in self._utterances.items()
                if each.talking or other == self.holder or frame - each.changed < PAUSE_FRAMES
            }
            self._utterances[speaker] = _Utterance(frame, 0, frame, True)

    def stop(self, speaker: str, frame: int) -> None:
        utterance = self._utterances[speaker]
        utterance.spoken += frame - utterance.changed
        utterance.changed, utterance.talking = frame, False

    def merge(self, speaker: str, into: str) -> None:
        """Count `speaker` as `into` from now on. `speaker` must have no open turn."""
        utterance = self._utterances.pop(speaker, None)
        if utterance:
            self._utterances.setdefault(into, utterance)
        if self.holder == speaker:
            self.holder = into

    def review(self, frame: int) -> int | None:
        """If the floor has changed hands by `frame`, return the frame at which `holder` took it."""
        free_since = self._since
        if self.holder is not None:
            last = self._utterances[self.holder]
            if last.talking or frame - last.changed < YIELD_FRAMES:
                return None
            free_since = max(free_since, last.changed)
        claims = [
            (utterance.start, speaker)
            for speaker, utterance in self._utterances.items()
            if utterance.talking and utterance.spoken + frame - utterance.changed >= CLAIM_FRAMES
        ]
        if not claims:
            return None
        start, self.holder = min(claims)
        self._since = max(start, free_since)
        return self._since

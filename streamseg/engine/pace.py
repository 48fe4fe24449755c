"""Notices live audio that does not arrive at the rate it was declared to have."""

SPAN_S = 2.0
TOLERANCE = 0.25
AGREEMENT = 0.15


class Pace:
    """Compares audio with the wall clock every two seconds.

    A stall or a burst upsets one such span. A wrong rate upsets two in a row by the same amount.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._audio_s = 0.0
        self._last = 1.0
        self._reported = False

    def interrupt(self) -> None:
        """Discard the current span, because audio was lost in it."""
        self._since, self._last = None, 1.0

    def add_packet(self, audio_s: float, now: float) -> float | None:
        """Count a packet. If the pace is steadily off, return it in seconds of audio per second, but only once."""
        if self._since is None:
            self._since, self._audio_s = now, 0.0
            return None
        self._audio_s += audio_s
        if self._reported or now - self._since < SPAN_S:
            return None
        before, self._last = self._last, self._audio_s / (now - self._since)
        self._since, self._audio_s = now, 0.0
        off = min(abs(before - 1), abs(self._last - 1)) > TOLERANCE
        self._reported = off and abs(before - self._last) < AGREEMENT * self._last
        return (before + self._last) / 2 if self._reported else None

"""Where a sender's own clock stands, so that the gap after a drop covers all that was lost. This does no I/O."""

STEADY_SPAN_S = 5.0
STEADY_TOLERANCE = 0.05


class SenderClock:
    """Audio can arrive late but never early, so the packet that was least late says when the sender's clock began.

    The time of the last packet would not do: a link that has stalled may still deliver old audio before it drops.
    A sender that has paused, or whose clock drifts, is believed again once its audio has come steadily for a while.
    """

    def __init__(self, now: float) -> None:
        self._origin = self._span_began = self._span_origin = now

    def add_audio(self, end_s: float, now: float) -> None:
        """The stream's audio has come up to `end_s`."""
        origin = now - end_s
        self._origin = min(self._origin, origin)
        if (span_s := now - self._span_began) >= STEADY_SPAN_S:
            if abs(origin - self._span_origin) <= STEADY_TOLERANCE * span_s:
                self._origin = min(origin, self._span_origin)
            self._span_began, self._span_origin = now, origin

    def position_s(self, now: float) -> float:
        """Return the stream's time for audio that is captured `now`."""
        return now - self._origin

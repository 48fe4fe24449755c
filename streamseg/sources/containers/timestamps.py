"""Finds the audio that is missing between timestamps, so that a stream's times stay those of its recording."""

MIN_GAP_S = 0.2
"""Timestamps may stray this far from the count of samples. Smaller gaps are reported once they add up to it."""
MAX_GAP_S = 600.0
"""A longer jump in a recording is taken for a new time base."""
_JITTER_S = 2.0


class GapDetector:
    """For `datagrams`, a jump is a gap only if about that much time has passed. `exact` timestamps never stray."""

    def __init__(self, *, datagrams: bool, exact: bool = False) -> None:
        self._datagrams = datagrams
        self.exact = exact
        self._due_s: float | None = None
        self._arrived_at = 0.0

    def before(self, start_s: float | None, length_s: float, arrived_at: float) -> float:
        """Return the seconds that are missing before a frame."""
        pause_s, self._arrived_at = arrived_at - self._arrived_at, arrived_at
        gap_s = 0.0
        if self._due_s is None:
            self._due_s = start_s
        elif start_s is not None and abs(jump_s := start_s - self._due_s) > (0.001 if self.exact else MIN_GAP_S):
            self._due_s = start_s
            if 0 < jump_s <= (pause_s + _JITTER_S if self._datagrams else MAX_GAP_S):
                gap_s = jump_s
            elif self._datagrams and pause_s > MIN_GAP_S:  # The sender has started anew.
                gap_s = pause_s
        if self._due_s is not None:
            self._due_s += length_s
        return gap_s

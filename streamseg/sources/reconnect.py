"""Keeps a microphone or a network source going: one notice when it is lost, one gap when it is back."""

import logging
import time
from collections.abc import Callable, Iterator

import numpy as np

from streamseg.audio.items import Item, Loss, Notice
from streamseg.errors import SourceError, StreamsegError
from streamseg.retry import retry_delays
from streamseg.sources.network.sender_clock import SenderClock
from streamseg.sources.worker import Worker
from streamseg.timebase import SAMPLE_RATE

FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 2.0

_log = logging.getLogger("streamseg.sources")


class Attempt:
    """This records when a connection's first and last bytes came. Decoded audio can be seconds later than either."""

    def __init__(self, *, follows_loss: bool, last_packet: tuple[int, int] | None = None) -> None:
        self.follows_loss = follows_loss
        self.last_packet = last_packet
        """These are the sender and number of the last RTP packet, of this connection or else the one before."""
        self.keeps_time = False
        """This says whether the connection goes on from where the last one stopped, and reports what was missed itself.
        """
        self.first_at = self.last_at = time.monotonic()
        self._empty = True

    def received(self) -> None:
        self.last_at = time.monotonic()
        if self._empty:
            self.first_at, self._empty = self.last_at, False


class ConnectionLost(SourceError):
    """A connection failed. `detail` says why in a few words. The message is for when it was the first."""

    def __init__(self, label: str, reason: object, remedy: str) -> None:
        self.detail = str(getattr(reason, "strerror", None) or reason)
        super().__init__(f"No audio from {label}: {self.detail}.", remedy)


class Fatal(SourceError):
    """A failure that ends the source even after it has given audio."""

    @classmethod
    def refused(cls, label: str, reason: object) -> "Fatal":
        return cls(f"The rest of {label} cannot be read: {reason}. Check that its URL and credentials are still valid.")


def reconnecting(connect: Callable[[Attempt], Iterator[Item]], label: str, worker: Worker) -> Iterator[Item]:
    """Yield the audio of one connection after another, until one ends without an error.

    An error before any audio is final, as it is most likely a wrong address. After that, only `Fatal` is.
    """
    lost_at: float | None = None
    delays = retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S)
    attempt = Attempt(follows_loss=False)
    while True:
        clock: SenderClock | None = None  # It is set at the connection's first audio.
        given_s = 0.0
        truncations: list[Item] = []
        try:
            for item in connect(attempt):
                if isinstance(item, Notice) and item.code == "truncated":
                    truncations.append(item)  # It is not reported if the connection drops, because that explains it.
                    continue
                if not clock and isinstance(item, np.ndarray):
                    clock = SenderClock(attempt.first_at)
                    if lost_at is not None:
                        _log.info("Audio from %s is back", label)
                        if not attempt.keeps_time:
                            yield Loss(max(1, round((attempt.first_at - lost_at) * SAMPLE_RATE)), "source_lost")
                if clock and not isinstance(item, Notice):
                    given_s += (item.samples if isinstance(item, Loss) else len(item)) / SAMPLE_RATE
                    clock.add_audio(given_s, attempt.last_at)
                if clock or lost_at is None or attempt.keeps_time:
                    yield item
        except Fatal:
            raise
        except StreamsegError as error:
            if clock:
                lost_at = attempt.last_at - (clock.position_s(attempt.last_at) - given_s)  # Its last audio may be old.
                reason = error.detail if isinstance(error, ConnectionLost) else str(error).rstrip(".")
                yield Notice("source_lost", f"Lost {label}: {reason}. Trying again until it is back.", outage=True)
                if attempt.last_at - attempt.first_at > 1:  # A connection that breaks at once does not reset the waits.
                    delays = retry_delays(FIRST_RETRY_S, LONGEST_RETRY_S)
            elif lost_at is None:
                raise
        else:
            yield from truncations
            return
        worker.sleep(next(delays))
        attempt = Attempt(follows_loss=lost_at is not None, last_packet=attempt.last_packet)

"""How long to wait before connecting again."""

import random
from collections.abc import Iterator


def retry_delays(first_s: float, longest_s: float) -> Iterator[float]:
    """Yield waits in seconds, without end. They double from `first_s` up to `longest_s`.

    Each is cut by up to a half at random, so that clients that lost the same server do not all return at once.
    """
    delay_s = min(first_s, longest_s)
    while True:
        yield random.uniform(delay_s / 2, delay_s)
        delay_s = min(2 * delay_s, longest_s)

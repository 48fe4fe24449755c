"""What a source yields."""

from typing import NamedTuple, TypeAlias

from streamseg.timebase import Floats


class Loss(NamedTuple):
    """A loss is audio that never came, counted at 16 kHz. It becomes a `gap` event."""

    samples: int
    reason: str


class Notice(NamedTuple):
    """A notice is something that an operator should know. It becomes a `warning` event.

    `outage` says that audio has stopped for now: open turns are closed at once, and a `Loss` follows its return.
    """

    code: str
    message: str
    outage: bool = False


Item: TypeAlias = Floats | Loss | Notice
"""Arrays are 16 kHz and finite: mono, or `[samples, channels]` where channels are split."""

from types import SimpleNamespace

import numpy as np
import pytest

from streamseg import Loss
from streamseg.sources import reconnect


@pytest.mark.parametrize(("old_s", "lost_s"), [(0, 9), (2, 7), (8, 1)])
def test_old_audio_from_a_stalled_link_does_not_shorten_the_gap(monkeypatch, old_s, lost_s):
    """Three seconds come in time. After a stall of eight, old audio comes, and the next connection a second later."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(reconnect, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def connect(attempt):
        for clock.now in [12] if attempt.follows_loss else [*np.arange(0, 3, 0.1), *[10.9] * 10 * old_s]:
            attempt.received()
            yield np.zeros(1600, np.float32)
        if not attempt.follows_loss:
            raise reconnect.ConnectionLost("the camera", "reset", "")

    items = reconnect.reconnecting(connect, "the camera", SimpleNamespace(sleep=lambda seconds: None))
    assert [item.samples / 16000 for item in items if isinstance(item, Loss)] == [pytest.approx(lost_s + 0.1)]

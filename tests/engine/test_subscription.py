import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import Frames, SettingsError, StreamEnded, StreamStarted, StreamWarning, Subscription, TurnStarted
from streamseg.engine.readers import Readers
from tests.support.contract import of


def event(kind, seq):
    if kind == "t":
        return TurnStarted(stream="a", run="r", seq=seq, speaker="S1", start=0.0)
    return Frames(stream="a", run="r", seq=seq, start=0.0, end=1.0, step=1.0, final=kind == "f", speakers={})


def filled(kinds, limit=8, wait=False, can_wait=True):
    queue = Readers(lambda: None).queue(limit, wait=wait)
    for seq, kind in enumerate(kinds):
        queue.put(event(kind, seq), can_wait=can_wait)
    return queue


async def test_provisional_frames_go_first_and_untold():
    assert [each.seq for each in await Subscription(filled("tpfptpfp" + "tp")).batch()] == [0, 2, 4, 6, 8, 9]


async def test_final_frames_go_before_turns_and_that_is_told():
    events = await Subscription(filled("tftftftf" + "ttt")).batch()
    assert [each.seq for each in of(TurnStarted, events)] == [0, 2, 4, 6, 8, 9, 10]
    (notice,) = of(StreamWarning, events)
    assert (notice.code, notice.seq, notice.message[:8]) == ("events_dropped", 0, "3 events")
    assert events[1] is notice


async def test_a_waiting_reader_loses_nothing_and_holds_the_stream_back():
    queue = filled("tpf" * 4, wait=True)
    assert queue.holds_back
    assert len(await Subscription(queue).batch()) == 12
    assert not queue.holds_back


def test_a_live_stream_cannot_overfill_a_waiting_reader():
    assert len(filled("t" * 50, wait=True, can_wait=False).events) <= 8


@given(st.text("tpf", max_size=80), st.integers(8, 24))
async def test_the_queue_is_bounded_ordered_and_accounts_for_every_loss(kinds, limit):
    queue = filled("", limit)
    sent = [
        StreamStarted(stream="a", run="r", time="", hop=1.0, latency=1.0, device="cpu"),
        *(event(kind, seq) for seq, kind in enumerate(kinds, 1)),
        StreamEnded(stream="a", run="r", seq=len(kinds) + 1, duration=1.0, reason="end", talk_time={}),
    ]
    for each in sent:
        queue.put(each, can_wait=False)
        assert len(queue.events) <= limit
    queue.close()
    got = [each async for each in Subscription(queue)]
    assert (got[0], got[-1]) == (sent[0], sent[-1])
    assert [each.seq for each in got] == sorted(each.seq for each in got)
    missing = [each for each in sent if each not in got and getattr(each, "final", True)]
    assert sum(int(notice.message.split()[0]) for notice in of(StreamWarning, got)) == len(missing)


def test_a_tiny_limit_is_refused():
    with pytest.raises(SettingsError, match="at least 8"):
        filled("", limit=0)


async def test_each_stream_that_lost_events_is_told_of():
    queue = filled("")
    for seq in range(20):
        for stream in "abc" if seq < 10 else "a":
            queue.put(TurnStarted(stream=stream, run=stream, seq=seq, speaker="S1", start=0), can_wait=False)
    notices = of(StreamWarning, await Subscription(queue).batch())
    assert {each.stream: (each.run, each.message.split()[0]) for each in notices} == {
        "a": ("a", "12"),
        "b": ("b", "10"),
        "c": ("c", "10"),
    }

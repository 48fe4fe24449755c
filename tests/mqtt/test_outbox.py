from hypothesis import given
from hypothesis import strategies as st

from streamseg import Gap
from streamseg.mqtt import outbox
from streamseg.mqtt.outbox import Message, Outbox


def fill(box, qualities):
    messages = [Message("topic", b"%d" % seq, qos) for seq, qos in enumerate(qualities)]
    for seq, message in enumerate(messages):
        box.put(message, Gap(stream="a", run="r", seq=seq, start=0, end=1, reason="missing"))
    return messages


def drain(box):
    rounds = []
    while box:
        rounds.append(box.round())
        assert box.round() == rounds[-1]  # A round stays the same until it is sent.
        box.sent()
    return rounds


@given(st.lists(st.integers(0, 1), max_size=30), st.integers(1, 40))
def test_rounds_keep_the_order_and_end_in_what_confirms_them(pattern, repeats):
    box = Outbox()
    messages = fill(box, pattern * repeats)
    rounds = drain(box)
    assert [message for each in rounds for message in each] == messages
    for each in rounds:
        assert len(each) <= outbox.ROUND_MESSAGES
        assert each[-1].qos == max(message.qos for message in each)
    assert not box.take_losses()


def test_frames_never_push_out_an_event_and_each_loss_is_told_once(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_FRAMES", 2)
    monkeypatch.setattr(outbox, "MAX_EVENTS", 3)
    box = Outbox()
    fill(box, [1, 1, 1, 0, 0, 0, 0, 0, 1])
    assert [int(message.payload) for each in drain(box) for message in each] == [1, 2, 6, 7, 8]
    (warning,) = box.take_losses()
    assert (warning.stream, warning.run, warning.code, warning.message[:9]) == ("a", "r", "events_dropped", "4 events ")
    assert not box.take_losses()

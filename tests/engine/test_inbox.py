import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamseg import Gap, StreamWarning
from streamseg.engine.inbox import Finish, Hop, Inbox, Restart
from streamseg.timebase import PYANNOTE


def ramp(start, stop):
    return np.arange(start + 1, stop + 1, dtype=np.float32)


def drain(inbox):
    steps = []
    while inbox:
        steps += inbox.take(1000)
    return steps


def plain(steps):
    return [step._replace(samples=step.samples.tobytes()) if isinstance(step, Hop) else step for step in steps]


@given(st.integers(1, 40), st.lists(st.integers(0, 30_000), max_size=12), st.integers(0, 30_000))
def test_steps_do_not_depend_on_how_audio_is_cut(hop, cuts, warn_at):
    def steps(points):
        inbox, done = Inbox(hop, PYANNOTE), 0
        for point in sorted({*points, warn_at, 30_000}):
            inbox.add(ramp(done, point), 0)
            done = point
            if point == warn_at:
                inbox.warn("code", "message")
        inbox.finish("end", 0)
        return plain(drain(inbox))

    assert steps(cuts) == steps([])


actions = st.lists(
    st.tuples(st.sampled_from(["add", "add", "lose", "cut", "skip", "take"]), st.integers(0, 20_000)), max_size=20
)


@given(st.integers(1, 40), actions)
def test_whatever_happens_audio_keeps_its_place_and_is_written_once(hop, script):
    inbox, steps, sent = Inbox(hop, PYANNOTE), [], 0
    for action, size in script:
        if action == "add":
            inbox.add(ramp(sent, sent := sent + size), 0)
        elif action == "lose":
            inbox.lose(size, "lost", 0)
            sent += size
        elif action == "take":
            steps += inbox.take(size % 4)
        else:
            getattr(inbox, action)(0)
    inbox.finish("end", 0)
    steps += drain(inbox)
    written, end, cut = 0, 0, False
    for step in steps:
        if isinstance(step, Hop):
            assert not cut
            assert step.position == written
            assert np.all((step.samples == 0) | (step.samples == ramp(written, written + len(step.samples))))
            written += len(step.samples)
            cut = step.last_sample is not None
            assert written == step.end * 270
            assert 0 <= step.end - end <= hop + 2 if cut else step.end - end == hop
            assert 0 < written - step.start <= 160_000
            end = step.end
        elif isinstance(step, Restart):
            assert cut
            assert step.sample >= written
            written, end, cut = step.sample, -(-step.sample // 270), False
    assert steps[-1] == Finish(inbox.received, "end")
    assert inbox.hops == 0


def test_a_lost_packet_is_bridged_with_silence():
    inbox = Inbox(15, PYANNOTE)
    inbox.add(ramp(0, 1600), 0)
    inbox.lose(320, "lost", 0)
    inbox.add(ramp(1920, 4050), 0)
    gap, hop = drain(inbox)
    assert gap == Gap(start=0.1, end=0.12, reason="lost")
    assert (hop.start, hop.last_sample, np.count_nonzero(hop.samples)) == (0, None, 4050 - 320)


def test_skipping_gives_one_gap_and_keeps_the_warnings():
    inbox = Inbox(15, PYANNOTE)
    inbox.add(ramp(0, 16_000), 0)
    inbox.take(1)
    inbox.warn("code", "kept")
    inbox.add(ramp(16_000, 64_000), 0)
    inbox.skip(0)
    warning, cut, gap, restart = drain(inbox)
    assert warning == StreamWarning(code="code", message="kept")
    assert cut.last_sample == 4050
    assert gap == Gap(start=0.253125, end=4.0, reason="overload")
    assert restart == Restart(64_000)


def test_a_skip_inside_a_short_gap_does_not_count_that_time_twice():
    inbox = Inbox(15, PYANNOTE)
    inbox.lose(6400, "packet_loss", 0)
    inbox.add(ramp(6400, 64_000), 0)
    inbox.skip(0)
    assert [(step.start, step.end) for step in drain(inbox) if isinstance(step, Gap)] == [(0, 0.4), (0.4, 4)]


def test_no_batch_reaches_across_a_gap():
    inbox = Inbox(15, PYANNOTE)
    inbox.add(ramp(0, 5000), 0)
    inbox.lose(300_000, "lost", 0)
    inbox.add(ramp(0, 5000), 0)
    assert [type(step) for step in inbox.take(100)] == [Hop, Hop, Gap, Restart]
    assert [type(step) for step in inbox.take(100)] == [Hop]


def test_a_window_is_silent_only_when_all_of_it_is():
    inbox = Inbox(15, PYANNOTE)
    inbox.add(np.concatenate([np.zeros(4050), [0.5], np.zeros(200_000)]).astype(np.float32), 0)
    scored = [hop.end * 270 for hop in drain(inbox) if not hop.silent]
    assert scored == list(range(8100, 8100 + 160_000, 4050))

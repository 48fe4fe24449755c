import asyncio
import itertools
import time
from dataclasses import dataclass

import pytest

from streamseg.apps.server.admission import overload
from streamseg.apps.server.admission.demand import Demand, Speed
from streamseg.apps.server.admission.overload import CHECK_EVERY_S, Overload
from streamseg.apps.server.admission.refusal import Refusal
from streamseg.apps.server.process.peers import Peers
from tests.support.server import of_type, serving, tones, until

HOP_S = 0.25
ORDINARY = Demand()


@dataclass(eq=False)
class Sender:
    """This has the parts of a `Session` and its `Stream` that `Overload` reads."""

    live: bool = True
    received_s: float = 0.0
    delay: float = 0.0
    ended: bool = False
    demand: Demand = ORDINARY

    @property
    def stream(self):
        return self


class Watch:
    def __init__(self, cost=0.0):
        """At the start, a second of audio took the CPU `cost` seconds."""
        self.streams = {}
        self.overload = Overload(2.0, self.streams, Peers())
        self.overload.speed = Speed(HOP_S, cost * HOP_S)
        self._clock = itertools.count(time.monotonic() + CHECK_EVERY_S, CHECK_EVERY_S)

    def after(self, seconds, senders, *, delay, pace=1.0, cost=0.0):
        """Whether it is overloaded after that long. A second of audio takes the CPU `cost` seconds."""
        self.streams.clear()
        self.streams |= enumerate(senders)
        for _ in range(round(seconds / CHECK_EVERY_S)):
            for sender in senders:
                sender.received_s, sender.delay = sender.received_s + pace * CHECK_EVERY_S, delay
                self.overload.add_batch(cost * pace * CHECK_EVERY_S, pace * CHECK_EVERY_S / HOP_S)
            self.overload.update(next(self._clock))
        return self.overload.since is not None

    def takes(self, *, live, demand=ORDINARY):
        """How many of 20 streams that come at once are taken."""
        for count in range(20):
            try:
                self.overload.check()
                if live:
                    self.overload.check_live(demand)
            except Refusal:
                return count
            self.streams[object()] = Sender(live, demand=demand)
        return 20


@pytest.mark.parametrize(("cost", "taken"), [(0.0, 20), (0.11, 6), (0.2, 2), (0.45, 1)])
def test_a_cpu_takes_only_the_live_streams_that_it_has_time_for(cost, taken):
    watch, senders = Watch(), [Sender(), Sender()]
    watch.after(5, senders, delay=0.1, cost=cost)
    assert (watch.takes(live=True), watch.takes(live=False)) == (taken, 20)


@pytest.mark.parametrize(
    ("demand", "taken"),
    [(Demand(), 8), (Demand(2), 4), (Demand(8), 1), (Demand(32), 0), (Demand(1, 0.0625), 2), (Demand(2, 0.5), 8)],
)
def test_a_crowd_at_an_idle_server_is_admitted_by_its_channels_and_hop(demand, taken):
    assert Watch(cost=0.11).takes(live=True, demand=demand) == taken


def test_recent_work_says_what_a_stream_costs_and_without_any_the_start_does():
    watch = Watch(cost=0.11)
    watch.after(5, [Sender()], delay=0.1, cost=0.04)
    assert watch.takes(live=True) == 20
    watch.after(15, [], delay=0.0)
    assert watch.takes(live=True) == 8


def test_a_costly_stream_that_waits_keeps_nobody_out():
    watch = Watch(cost=0.11)
    assert not watch.after(20, [Sender(False, demand=Demand(32))], delay=5.0, pace=0.3, cost=0.11)
    assert watch.takes(live=True) == 8


def test_streams_that_send_nothing_take_no_room():
    watch, senders = Watch(), [Sender() for _ in range(4)]
    watch.after(5, senders, delay=0.1, cost=0.2)
    assert watch.takes(live=True) == 0
    watch.after(4, senders, delay=0.0, pace=0)
    assert watch.takes(live=True) == 4


@pytest.mark.parametrize("live", [True, False])
def test_it_takes_more_than_one_slow_batch_and_outlasts_the_calm_after_a_skip(live):
    watch, senders = Watch(), [Sender(live), Sender(live)]
    assert not watch.after(1, senders, delay=1.5) and not watch.after(10, senders, delay=0.9)
    assert watch.after(2, senders, delay=1.5) and watch.after(10, senders, delay=0.1)
    assert not watch.after(6, senders, delay=0.1)
    assert watch.after(2, senders, delay=1.5) and not watch.after(4, senders[:1], delay=0.1)


@pytest.mark.parametrize(
    ("sender", "pace"),
    [(Sender(False, 3.5), 0.3), (Sender(False), 5), (Sender(True), 5), (Sender(True, 8), 0)],
    ids=["a file on a slow device", "a file", "a file sent as live", "a file sent as live at once"],
)
def test_a_recording_that_waits_is_no_overload(sender, pace):
    assert not Watch().after(20, [sender], delay=2.0, pace=pace)


async def test_an_overloaded_server_says_so_refuses_newcomers_and_recovers(stalled, caplog, monkeypatch):
    async def health():
        response = await server.get("/healthz")
        assert (response.status_code, response.json()["status"]) == (200, "ok")
        return response.json()["overloaded"], response.json()["streams_behind"]

    async def talk():
        while True:
            await room.send(tones((1, 0, 0.1)))
            await asyncio.sleep(0.1)

    monkeypatch.setattr(overload, "CALM_S", 1.0)
    async with serving(max_lag=0.5) as server:
        room, file = await server.connect("/v1/streams/room"), await server.connect("/v1/streams/file")
        await room.read(), await file.read()
        talking = asyncio.create_task(talk())
        with stalled():
            await file.play(tones((1, 0, 8)))
            await until(lambda: "Overloaded: 1 of 1 live streams" in caplog.text)
            assert await health() == (True, 1)
            assert await server.metric("streamseg_overloaded") == 1
            code, reason = await server.refusal("/v1/streams/new")
            assert code == 1013 and "overloaded" in reason
        await until(lambda: "overload is over" in caplog.text)
        assert await health() == (False, 0)
        talking.cancel()
        for events in (await room.finish(), await file.finish(), await server.stream("new", tones((1, 0, 1)))):
            assert events[-1]["reason"] == "end" and not of_type(events, "gap")

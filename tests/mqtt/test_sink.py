import asyncio
import contextlib
import json
import subprocess

import numpy as np
import pytest
import soundfile

from streamseg import BrokerError, MqttSink, Settings, State, TurnEnded, TurnStarted, encode_event
from streamseg.mqtt import broker as connection
from streamseg.mqtt import outbox
from streamseg.mqtt import sink as mqtt
from tests.support import STREAMSEG, free_port, program
from tests.support.broker import Broker, needs_mosquitto
from tests.support.recordings import talk
from tests.support.scripted_pipeline import script_every_engine
from tests.support.server import until


def say(stream, numbers):
    for number in numbers:
        stream.publish(TurnEnded(speaker="S1", start=float(number), end=number + 0.5))


def turns(inbox, stream="room"):
    """Their numbers. QoS 1 may deliver one twice."""
    events = inbox.events(f"streamseg/{stream}/events")
    return list(dict.fromkeys(int(event["start"]) for event in events if event["type"] == "turn_ended"))


async def finish(stream, audio=None):
    async def feed():
        if audio is not None:
            await stream.write(audio)
        stream.end()

    feeder = asyncio.create_task(feed())
    events = [event async for event in stream]
    await feeder
    return events


async def test_a_name_that_is_taken_back_leaves_the_retained_state(broker, engine_for):
    engine = await engine_for(broker.url)
    async with broker.listen() as inbox, MqttSink(engine):
        stream = engine.open("room")
        await stream.write(talk(3))
        await inbox.until(lambda: stream.state.talk_time)
        await stream.name_speaker("S1", "Ada")
        await inbox.until(lambda: any(state["names"] for state in inbox.events("streamseg/room/state")))
        await stream.unname_speaker("S1")
        await inbox.until(lambda: not inbox.events("streamseg/room/state")[-1]["names"])
        assert not inbox.events("streamseg/room/state")[-1]["ended"]
        assert "speaker_unnamed" in [event["type"] for event in inbox.events("streamseg/room/events")]


async def test_every_event_reaches_its_topic_with_its_qos(broker, engine_for):
    engine = await engine_for(broker.url)
    async with broker.listen() as inbox:
        async with MqttSink(engine, wait=True):
            events = await finish(engine.open("room"), talk(3))
        await inbox.until(lambda: inbox.payloads("streamseg/status/n1") == [b"online", b"offline"])
    payloads = [encode_event(event) for event in events]
    assert any(isinstance(event, TurnEnded) for event in events)
    assert inbox.payloads("streamseg/room/frames") == [p for p in payloads if b'"frames"' in p]
    assert inbox.payloads("streamseg/room/events") == [p for p in payloads if b'"frames"' not in p]
    assert inbox.events("streamseg/room/state")[-1]["ended"]
    needs_mosquitto()  # The other broker passes everything on at the subscriber's QoS.
    assert {(m.topic.value.rpartition("/")[2], m.qos) for m in inbox.messages} == {
        ("frames", 0),
        ("events", 1),
        ("state", 1),
        ("n1", 1),
    }


async def test_only_the_state_and_the_status_are_retained(broker, engine_for):
    engine = await engine_for(broker.url, mqtt_prefix="site/a")
    async with MqttSink(engine):
        stream = engine.open("room")
        await stream.write(np.zeros(8000, np.float32))
        stream.end()  # Leaving waits for its last events.
    retained = await broker.retained()
    assert json.loads(retained.pop("site/a/room/state"))["ended"]
    assert retained == {"site/a/status/n1": b"offline"}


async def test_breaking_out_of_listen_still_ends_the_turn_on_the_broker(broker, engine_for, tmp_path):
    engine = await engine_for(broker.url)
    soundfile.write(tmp_path / "room.wav", talk(10), 16000)
    async with broker.listen() as inbox:
        async with MqttSink(engine):
            async for event in engine.listen(tmp_path / "room.wav"):
                if isinstance(event, TurnStarted):
                    break
        await inbox.until(lambda: b"offline" in inbox.payloads("streamseg/status/n1"))
    assert turns(inbox)
    assert inbox.events("streamseg/room/events")[-1]["type"] == "stream_ended"


@pytest.mark.parametrize("fault", ["restart", "freeze"])
async def test_an_outage_costs_no_turn_and_holds_up_no_stream(tmp_path, engine_for, monkeypatch, fault):
    monkeypatch.setattr(connection, "ANSWER_TIMEOUT_S", 2)
    with Broker(tmp_path, persistent=True) as broker:
        async with broker.listen(session="reader"):
            pass
        broker.stop()  # This saves the session.
        broker.start()
        engine = await engine_for(broker.url)
        async with MqttSink(engine):
            stream = engine.open("room", backlog=100_000)
            broker.stop() if fault == "restart" else broker.freeze()
            say(stream, range(3000))
            events = await finish(engine.open("other"), talk(2))  # The broker is away meanwhile.
            broker.kill()
            broker.start()
            say(stream, range(3000, 3010))
            async with broker.listen(session="reader") as inbox:
                await inbox.until(lambda: 3009 in turns(inbox))
    assert turns(inbox) == list(range(3010))
    assert inbox.events("streamseg/other/events")[-1]["seq"] == events[-1].seq


async def test_a_broker_that_has_forgotten_gets_the_states_and_the_status_again(broker, engine_for):
    engine = await engine_for(broker.url)
    async with MqttSink(engine):
        engine.open("room").publish(TurnStarted(speaker="S1", start=0.0))
        await finish(engine.open("call"))
        async with broker.listen("streamseg/call/state") as inbox:
            await inbox.until(lambda: any(state["ended"] for state in inbox.events("streamseg/call/state")))
        broker.kill()
        broker.start()
        async with broker.listen() as inbox:
            await inbox.until(lambda: inbox.payloads("streamseg/room/state"))
        retained = await broker.retained()
    assert retained["streamseg/status/n1"] == b"online"
    assert json.loads(retained["streamseg/room/state"])["speaking"] == ["S1"]
    assert json.loads(retained["streamseg/call/state"])["ended"]


async def test_a_broker_that_is_down_at_the_start_is_waited_for_and_a_loss_is_told(
    broker, engine_for, monkeypatch, caplog
):
    tries, connect = [], connection.Broker.connect
    monkeypatch.setattr(connection.Broker, "connect", lambda *arguments: tries.append(1) or connect(*arguments))
    monkeypatch.setattr(outbox, "MAX_EVENTS", 50)
    monkeypatch.setattr(mqtt, "RECONNECT_GRACE_S", 2)
    broker.kill()
    engine = await engine_for(broker.url)
    async with MqttSink(engine):
        say(engine.open("room"), range(100))
        await until(lambda: len(tries) > 2)
        broker.start()
        async with broker.listen() as inbox:
            await inbox.until(lambda: 99 in turns(inbox))
    warning = inbox.events("streamseg/room/events")[0]
    assert warning["code"] == "events_dropped"
    assert int(warning["message"].split()[0]) + len(turns(inbox)) == 101  # One is stream_started.
    assert turns(inbox) == list(range(100 - len(turns(inbox)), 100))
    assert caplog.text.count("No connection to the broker") == 1


async def test_a_file_run_waits_for_the_broker_and_loses_nothing(broker, engine_for, monkeypatch):
    monkeypatch.setattr(mqtt, "HOLD_BACK_MESSAGES", 100)
    monkeypatch.setattr(mqtt, "WAITING_EVENTS", 100)
    monkeypatch.setattr(mqtt, "RECONNECT_GRACE_S", 2)
    broker.kill()
    engine = await engine_for(broker.url)
    async with MqttSink(engine, wait=True):
        stream = engine.open("room", hop=0.02)
        run = asyncio.create_task(finish(stream, np.zeros(16000 * 20, np.float32)))
        await asyncio.wait([run], timeout=2)
        assert not run.done()
        broker.start()
        async with broker.listen("streamseg/room/frames") as inbox:
            frames = [encode_event(event) for event in await run if hasattr(event, "final")]
            await inbox.until(lambda: len(inbox.messages) >= len(frames) and inbox.messages[-1].payload == frames[-1])
    assert inbox.payloads("streamseg/room/frames") == frames


@pytest.mark.parametrize("seconds", [1, 3600])
async def test_a_file_run_gives_up_on_a_broker_that_stays_away(engine_for, monkeypatch, seconds):
    for name, value in (("HOLD_BACK_MESSAGES", 100), ("WAITING_EVENTS", 100), ("GIVE_UP_S", 0.5), ("FLUSH_S", 0.1)):
        monkeypatch.setattr(mqtt, name, value)
    engine = await engine_for(f"mqtt://me:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(BrokerError, match=r"were not published.*mqtt://127\.0\.0\.1.*refused"):
        async with MqttSink(engine, wait=True):
            stream = engine.open("room")
            reader = asyncio.create_task(collect(stream))
            for _ in range(seconds):
                await stream.write(np.zeros(16000, np.float32))
            stream.end()
    assert (await reader)[-1].reason == ("end" if seconds == 1 else "error")


async def collect(stream):
    return [event async for event in stream]


async def test_leaving_a_frozen_broker_is_bounded_and_told(broker, engine_for, monkeypatch, caplog):
    monkeypatch.setattr(connection, "ANSWER_TIMEOUT_S", 3600)
    monkeypatch.setattr(mqtt, "FLUSH_S", 0.2)
    async with MqttSink(engine := await engine_for(broker.url)):
        broker.freeze()
        say(engine.open("room"), range(5))
    assert "messages were not published" in caplog.text


async def test_hundreds_of_streams_arrive_in_order_and_few_ended_ones_are_kept(broker, engine_for, monkeypatch):
    monkeypatch.setattr(mqtt, "ENDED_STREAMS", 5)
    engine = await engine_for(broker.url)
    async with broker.listen("streamseg/+/events") as inbox:
        async with MqttSink(engine):
            streams = [engine.open(f"call{number}") for number in range(200)]
            for stream in streams:
                say(stream, range(3))
                stream.end()
        await inbox.until(lambda: len(inbox.messages) == 200 * 5)
    assert turns(inbox, "call0") == turns(inbox, "call199") == [0, 1, 2]
    assert len(await broker.retained("streamseg/+/state")) == 5


async def test_a_stale_will_does_not_leave_a_running_node_offline(broker, engine_for):
    async with MqttSink(await engine_for(broker.url)), broker.listen("streamseg/status/n1") as inbox:
        await inbox.client.publish("streamseg/status/n1", b"offline", qos=1, retain=True)
        await inbox.until(lambda: inbox.payloads("streamseg/status/n1")[-2:] == [b"offline", b"online"])


async def test_watch_gives_the_state_first_and_outlives_the_broker(broker, engine_for):
    async def skip_to(wanted):
        while not wanted(event := await anext(watched)):
            assert event.stream == "room"
        return event

    needs_mosquitto()
    engine = await engine_for(broker.url)
    async with MqttSink(engine), contextlib.aclosing(MqttSink.watch(engine.settings, "room")) as watched:
        engine.open("other")
        stream = engine.open("room")
        async with broker.listen("streamseg/room/state") as inbox:
            await inbox.until(lambda: inbox.messages)
            assert isinstance(await anext(watched), State)
            for junk in (b"", b"\xff", b'{"type": "from_the_future"}', b'{"type": "gap"}'):
                await inbox.client.publish("streamseg/room/events", junk, qos=1)
        say(stream, [7])
        assert (await anext(watched)).start == 7
        broker.kill()
        assert (await skip_to(lambda event: hasattr(event, "code"))).code == "disconnected"
        broker.start()
        assert (await anext(watched)).code == "connected"
        await skip_to(lambda event: isinstance(event, State))


async def test_a_killed_run_is_offline_by_its_will(broker, monkeypatch):
    needs_mosquitto()
    script_every_engine(monkeypatch)
    command = [*STREAMSEG, "run", "-", "--embedder", "none", "--mqtt", broker.url, "--node", "desk"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as process:
        async with contextlib.aclosing(MqttSink.watch(Settings(mqtt=broker.url))) as watched:
            async for event in watched:
                if isinstance(event, State):
                    process.kill()
                elif getattr(event, "code", "") == "node_offline":
                    break
    assert event.stream == "stdin"
    assert (await broker.retained())["streamseg/status/desk"] == b"offline"


@pytest.mark.slow
async def test_a_recording_in_real_time_gives_its_turns_to_mosquitto_sub(broker, models, tmp_path):
    needs_mosquitto()
    soundfile.write(path := tmp_path / "meeting.flac", talk(4), 16000)
    async with broker.listen() as inbox:
        await inbox.client.publish("ready", b"{}", qos=1, retain=True)
    reader = [
        program("mosquitto_sub"),
        "-h",
        "127.0.0.1",
        "-p",
        str(broker.port),
        "-t",
        "streamseg/+/events",
        "-t",
        "ready",
    ]
    with subprocess.Popen(reader, stdout=subprocess.PIPE) as subscriber:
        try:
            subscriber.stdout.readline()
            done = subprocess.run([*STREAMSEG, "run", path, "--realtime", "--mqtt", broker.url], capture_output=True)
            assert done.returncode == 0, done.stderr
            expected = [line for line in done.stdout.splitlines(keepends=True) if b'"frames"' not in line]
            assert [subscriber.stdout.readline() for _ in expected] == expected
        finally:
            subscriber.kill()
    assert any(b'"turn_ended"' in line for line in expected)

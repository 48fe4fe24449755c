"""`/v1/events` and the HTTP routes."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import of_type, pcm, silence


async def test_a_late_subscriber_gets_the_state_first_and_can_name_a_speaker(server):
    other = await server.connect("/v1/streams/other")
    producer = await server.connect("/v1/streams/room?hop=0.5")
    await producer.play(pcm(11, 13.5))
    await producer.read("floor_changed")
    one, every = await server.connect("/v1/events?stream=room"), await server.connect("/v1/events")
    state = await one.read()
    assert (state["type"], state["speaking"], state["floor"], state["ended"]) == ("state", ["S1"], "S1", False)
    assert state["node"].endswith(str(server.port))
    assert {(await every.read("state"))["stream"] for _ in range(2)} == {"room", "other"}

    await every.send({"type": "name", "speaker": "S1", "name": "Ada"}, {"type": "end"}, b"audio")
    for _ in range(3):
        assert (await every.read("warning"))["code"] == "bad_message"
    await every.send({"type": "name", "stream": "room", "speaker": "S1", "name": "Ada"})
    assert (await producer.read("speaker_named"))["name"] == "Ada"
    listed = {state["stream"]: state for state in (await server.get("/v1/streams")).json()}
    assert (listed["room"]["names"], listed["other"]["names"]) == ({"S1": "Ada"}, {})

    await other.finish()
    events = await producer.finish()
    await one.read("stream_ended")
    assert one.events[1:] == [event for event in events if event["seq"] > state["seq"]]


async def test_a_subscriber_follows_a_name_through_its_runs(server):
    watcher = await server.watch("stream=room")
    for _ in range(2):
        await server.stream("room", silence(0.5))
        await watcher.read("stream_ended")
    assert len({event["run"] for event in of_type(watcher.events, "stream_started")}) == 2
    assert not any("resume" in event for event in watcher.events)


async def test_metrics(server):
    await server.stream("past", pcm(11, 12), "hop=0.5")
    await (await server.connect("/v1/streams/present")).read()
    text = (await server.get("/metrics")).text
    values = {sample.name: sample.value for family in text_string_to_metric_families(text) for sample in family.samples}
    assert (values["streamseg_streams"], values["streamseg_runs_total"]) == (1, 2)
    assert values["streamseg_batch_size_sum"] == 2  # These are a hop and the end.
    assert 0 < values["streamseg_hop_seconds_sum"] <= values["streamseg_lag_seconds_sum"]
    assert (values["streamseg_gaps_total"], values["streamseg_dropped_events_total"]) == (0, 0)
    assert "present" not in text

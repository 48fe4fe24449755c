import json
import re

from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from streamseg import FloorChanged, MqttSink, Revised, RevisedTurn, Settings, SpeakerNamed, TurnEnded, TurnStarted
from streamseg.mqtt.home_assistant import discovery

CONFIG = "homeassistant/device/streamseg_room/config"


def entities(retained):
    """What Home Assistant shows, given the retained messages. It renders templates in this sandbox."""

    def render(template, topic):
        payload = retained[topic].decode()
        if template is None:
            return payload
        sandbox = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
        return sandbox.from_string(template).render(value_json=json.loads(payload))

    config = json.loads(retained[CONFIG])
    assert config["availability_mode"] == "all"
    if {render(each.get("value_template"), each["topic"]) for each in config["availability"]} != {"online"}:
        return "unavailable"
    return [render(each["value_template"], config["state_topic"]) for each in config["components"].values()]


def test_the_payload_has_what_device_discovery_requires():
    message = discovery(Settings(mqtt_prefix="büro/2", home_assistant_prefix="ha"), "n1", "room")
    config = json.loads(message.payload)
    assert re.fullmatch(r"ha/device/[a-zA-Z0-9_-]+/config", message.topic)
    assert config["device"]["identifiers"] and config["origin"]["name"]
    assert set(config) <= {"device", "origin", "components", "state_topic", "qos", "availability", "availability_mode"}
    assert [each["platform"] for each in config["components"].values()] == ["binary_sensor", "sensor", "sensor"]
    assert len({each["unique_id"] for each in config["components"].values()}) == 3


async def test_the_entities_follow_a_stream_from_what_is_retained(broker, engine_for):
    async def shown(condition=lambda state: True):
        await inbox.until(lambda: any(s["seq"] >= stream.state.seq and condition(s) for s in inbox.events("+/+/state")))
        return entities(await broker.retained())

    engine = await engine_for(broker.url, home_assistant=True)
    async with broker.listen() as inbox:
        async with MqttSink(engine):
            stream = engine.open("room")
            assert await shown() == ["OFF", "None", "0"]
            stream.publish(TurnStarted(speaker="S1", start=0.0))
            stream.publish(FloorChanged(speaker="S1", at=0.0))
            assert await shown() == ["ON", "S1", "1"]
            stream.publish(TurnEnded(speaker="S1", start=0.0, end=1.0))
            stream.publish(TurnEnded(speaker="S2", start=1.0, end=2.0))
            stream.publish(SpeakerNamed(speaker="S1", name="Zoë {{ 6 * 7 }}", score=1.0))
            assert await shown() == ["OFF", "Zoë {{ 6 * 7 }}", "2"]
            stream.end()
            assert await shown(lambda state: state["ended"]) == "unavailable"
            stream = engine.open("room")
            assert await shown(lambda state: state["run"] == stream.run) == ["OFF", "None", "0"]
        assert entities(await broker.retained()) == "unavailable"  # the node has left, though the stream runs


async def test_it_is_sent_again_when_home_assistant_or_the_broker_starts(broker, engine_for):
    engine = await engine_for(broker.url, home_assistant=True)
    engine.open("room")
    async with MqttSink(engine):
        async with broker.listen() as inbox:
            await inbox.until(lambda: inbox.payloads(CONFIG))
            before = len(inbox.payloads(CONFIG))
            await inbox.client.publish("homeassistant/status", b"online", qos=1)
            await inbox.until(lambda: len(inbox.payloads(CONFIG)) > before)
        broker.kill()
        broker.start()
        async with broker.listen(CONFIG) as inbox:
            await inbox.until(lambda: inbox.messages)


async def test_a_source_that_is_down_is_unavailable_and_a_revision_corrects_the_count(broker, engine_for):
    async def shown(condition):
        await inbox.until(lambda: (states := inbox.events("+/+/state")) and condition(states[-1]))
        return entities(await broker.retained())

    engine = await engine_for(broker.url, home_assistant=True)
    async with broker.listen() as inbox, MqttSink(engine):
        stream = engine.open("room")
        for outage in (False, True):  # down from the start, and lost later
            stream.warn("source_lost", "Down.", outage=outage)
            assert await shown(lambda state: state.get("outage")) == "unavailable"
            await stream.write(bytes(64_000))
            assert await shown(lambda state: "outage" not in state) == ["OFF", "None", "0"]
        stream.publish(Revised(start=0, end=1, turns=[RevisedTurn("S1", 0, 1)], talk_change={"S1": 1}))
        assert await shown(lambda state: state["talk_time"]) == ["OFF", "None", "1"]
        assert inbox.events("+/+/events")[-1]["turns"] == [{"speaker": "S1", "start": 0, "end": 1}]

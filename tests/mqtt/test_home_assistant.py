import json
import re
from datetime import UTC, datetime

from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from streamseg import (
    FloorChanged,
    MqttSink,
    Revised,
    RevisedTurn,
    Settings,
    SpeakerNamed,
    TurnEnded,
    TurnStarted,
    Voices,
)
from streamseg.mqtt.home_assistant import discovery, voice_discovery
from streamseg.voices.file import Model, VoiceFile
from tests.support.scripted_pipeline import voices

CONFIG = "homeassistant/device/streamseg_room/config"


def entities(retained, device=CONFIG):
    """What Home Assistant shows, given the retained messages. It renders templates in this sandbox."""

    def render(template, topic):
        payload = retained[topic].decode()
        if template is None:
            return payload
        sandbox = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
        return sandbox.from_string(template).render(value_json=json.loads(payload))

    config = json.loads(retained[device])
    assert device != CONFIG or config["availability_mode"] == "all"
    if {render(each.get("value_template"), each["topic"]) for each in config.get("availability", ())} - {"online"}:
        return "unavailable"
    return [render(each["value_template"], config["state_topic"]) for each in config["components"].values()]


def test_the_payload_has_what_device_discovery_requires():
    message = discovery(Settings(mqtt_prefix="büro/2", home_assistant_prefix="ha"), "n1", "room")
    config = json.loads(message.payload)
    assert re.fullmatch(r"ha/device/[a-zA-Z0-9_-]+/config", message.topic)
    assert config["device"]["identifiers"] and config["origin"]["name"]
    assert set(config) <= {"device", "origin", "components", "state_topic", "qos", "availability", "availability_mode"}
    assert [each["platform"] for each in config["components"].values()] == ["binary_sensor", *["sensor"] * 3]
    assert len({each["unique_id"] for each in config["components"].values()}) == 4


async def test_the_entities_follow_a_stream_from_what_is_retained(broker, engine_for):
    async def shown(condition=lambda state: True):
        await inbox.until(lambda: any(s["seq"] >= stream.state.seq and condition(s) for s in inbox.events("+/+/state")))
        return entities(await broker.retained())

    engine = await engine_for(broker.url, home_assistant=True)
    async with broker.listen() as inbox:
        async with MqttSink(engine):
            stream = engine.open("room")
            assert await shown() == ["OFF", "None", "0", "None"]
            stream.publish(TurnStarted(speaker="S1", start=0.0))
            stream.publish(FloorChanged(speaker="S1", at=0.0))
            assert await shown() == ["ON", "S1", "1", "None"]
            stream.publish(TurnEnded(speaker="S1", start=0.0, end=1.0))
            stream.publish(TurnEnded(speaker="S2", start=1.0, end=2.0))
            stream.publish(TurnEnded(speaker="S3", start=2.0, end=2.2))  # A cough is nobody to count.
            stream.publish(SpeakerNamed(speaker="S1", name="Zoë {{ 6 * 7 }}", score=1.0))
            assert await shown() == ["OFF", "Zoë {{ 6 * 7 }}", "2", "Zoë {{ 6 * 7 }}"]
            stream.publish(FloorChanged(speaker="S2", at=400.0))  # A television, minutes later, has no name.
            stream.publish(TurnStarted(speaker="S2", start=400.0))
            assert await shown() == ["ON", "S2", "1", "Zoë {{ 6 * 7 }}"]
            stream.end()
            assert await shown(lambda state: state["ended"]) == "unavailable"
            stream = engine.open("room")
            assert await shown(lambda state: state["run"] == stream.run) == ["OFF", "None", "0", "None"]
        assert entities(await broker.retained()) == "unavailable"  # The node has left, though the stream runs.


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
        for outage in (False, True):  # It is down from the start, and then lost later.
            stream.warn("source_lost", "Down.", outage=outage)
            assert await shown(lambda state: state.get("outage")) == "unavailable"
            await stream.write(bytes(64_000))
            assert await shown(lambda state: "outage" not in state) == ["OFF", "None", "0", "None"]
        stream.publish(Revised(start=0, end=1, turns=[RevisedTurn("S1", 0, 1)], talk_change={"S1": 1}))
        assert await shown(lambda state: state["talk_time"]) == ["OFF", "None", "1", "None"]
        assert inbox.events("+/+/events")[-1]["turns"] == [{"speaker": "S1", "start": 0, "end": 1}]


NAME = "Zoë/#+ {{ 6 * 7 }}"
VOICE = "streamseg/voices/Zo%C3%AB%2F%23%2B%20%7B%7B%206%20%2A%207%20%7D%7D/state"
DEVICE = voice_discovery(Settings(), NAME).topic


def store_with(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        VoiceFile(folder).save(Model("campplus", "abc"), name, [1.0] + [0.0] * 191, 5.0)
    return folder


async def speak(stream):
    await stream.write(voices((1, 0, 3)))
    await stream.drain()
    await stream.name_speaker("S1", NAME)


async def test_a_known_voice_is_followed_from_room_to_room_and_over_a_restart(broker, engine_for, tmp_path):
    async def shown(speaking, stream):
        await inbox.until(
            lambda: [(v["speaking"], v["stream"]) for v in inbox.events(VOICE)[-1:]] == [(speaking, stream)]
        )
        return entities(await broker.retained(), DEVICE)

    engine = await engine_for(broker.url, home_assistant=True, voices=store_with(tmp_path / "a", NAME))
    began = datetime.now(UTC).replace(microsecond=0)
    async with broker.listen() as inbox:
        async with MqttSink(engine):
            assert await shown(False, None) == ["OFF", "None", "None"]
            await speak(kitchen := engine.open("kitchen"))
            assert (await shown(True, "kitchen"))[:2] == ["ON", "kitchen"]
            kitchen.end()
            assert (await shown(False, "kitchen"))[:2] == ["OFF", "kitchen"]
            await speak(hall := engine.open("hall"))
            assert (await shown(True, "hall"))[:2] == ["ON", "hall"]
        *where, time = before = await shown(False, "hall")  # The sink has left in mid-turn.
        assert where == ["OFF", "hall"] and began <= datetime.fromisoformat(time) <= datetime.now(UTC)
        await hall.unname_speaker("S1")
        inbox.messages.clear()
        async with MqttSink(engine):
            assert await shown(False, "hall") == before
        assert {each["stream"] for each in inbox.events(VOICE)} == {"hall"}


async def test_a_voice_comes_and_goes_with_its_store_alone(broker, engine_for, tmp_path, monkeypatch):
    async def known():
        retained = await broker.retained()
        names = {json.loads(payload)["name"] for topic, payload in retained.items() if "/voices/" in topic}
        assert names == {json.loads(each)["device"]["name"] for topic, each in retained.items() if "config" in topic}
        return names

    monkeypatch.setattr("streamseg.mqtt.voice_topics.REFRESH_S", 0.02)
    store, other = store_with(tmp_path / "a", "Bo", "Cy"), store_with(tmp_path / "b", "Cy", "Di")
    ours, theirs = [await engine_for(broker.url, home_assistant=True, voices=each) for each in (store, other)]
    async with broker.listen() as inbox, MqttSink(theirs):
        async with MqttSink(ours):
            store_with(store, NAME)
            await inbox.until(lambda: inbox.payloads(VOICE))
            assert await known() == {"Bo", "Cy", "Di", NAME}
            for name in NAME, "Cy":
                Voices(store).remove(name)
            await inbox.until(lambda: b"" in (cy := inbox.payloads("streamseg/voices/Cy/state")) and cy[-1])
            assert await known() == {"Bo", "Cy", "Di"}
        (store / "voices.json").write_text("{")
        async with MqttSink(ours):
            pass
        assert await known() == {"Bo", "Cy", "Di"}
        (store / "voices.json").unlink()
        async with MqttSink(ours):
            pass
        assert await known() == {"Cy", "Di"}

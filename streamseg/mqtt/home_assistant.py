"""Home Assistant's MQTT discovery: a device per stream, whose three entities all read the retained `state`."""

import functools
import re
from importlib import metadata

import msgspec

from streamseg.mqtt.outbox import Message
from streamseg.mqtt.topics import state_topic, status_topic
from streamseg.settings import Settings

_ENTITIES = {
    "speaking": {
        "platform": "binary_sensor",
        "name": "Someone is speaking",
        "device_class": "sound",
        "value_template": "{{ 'ON' if value_json.speaking else 'OFF' }}",
    },
    "current_speaker": {
        "platform": "sensor",
        "name": "Current speaker",
        "icon": "mdi:account-voice",
        # Before anyone has held the floor this gives None, which Home Assistant shows as unknown.
        "value_template": "{{ value_json.names.get(value_json.floor, value_json.floor) }}",
    },
    "speaker_count": {
        "platform": "sensor",
        "name": "Speaker count",
        "icon": "mdi:account-group",
        "state_class": "measurement",
        "value_template": "{{ value_json.talk_time | length }}",
    },
}


@functools.cache
def _version() -> str:
    return metadata.version("streamseg")


def birth_topic(settings: Settings) -> str:
    """Where Home Assistant says `online` when it starts."""
    return f"{settings.home_assistant_prefix}/status"


def discovery(settings: Settings, node: str, stream: str) -> Message:
    """The ids leave out the node, so that a room keeps its history when another machine takes it over."""
    device = re.sub(r"[^A-Za-z0-9_-]", "_", f"{settings.mqtt_prefix}_{stream}")
    state = state_topic(settings.mqtt_prefix, stream)
    config = {
        "device": {"identifiers": [device], "name": stream, "model": "streamseg", "sw_version": _version()},
        "origin": {"name": "streamseg", "sw_version": _version()},
        "state_topic": state,
        "qos": 1,
        "availability_mode": "all",
        "availability": [
            {"topic": status_topic(settings.mqtt_prefix, node)},
            {
                "topic": state,
                "value_template": "{{ 'offline' if value_json.ended or value_json.get('outage') else 'online' }}",
            },
        ],
        "components": {key: {**entity, "unique_id": f"{device}_{key}"} for key, entity in _ENTITIES.items()},
    }
    return Message(f"{settings.home_assistant_prefix}/device/{device}/config", msgspec.json.encode(config), retain=True)

"""Home Assistant's MQTT discovery: a device for each stream and each known voice, whose entities read its `state`."""

import functools
import hashlib
import re
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import msgspec

from streamseg.mqtt.outbox import Message
from streamseg.mqtt.topics import state_topic, status_topic, voice_topic
from streamseg.settings import Settings

_STREAM_ENTITIES = {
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
        "value_template": "{{ value_json.recent }}",
    },
    "last_known_speaker": {
        "platform": "sensor",
        "name": "Last known speaker",
        "icon": "mdi:account-check",
        "value_template": "{{ value_json.last_known }}",
    },
}
_VOICE_ENTITIES = {
    "speaking": {
        "platform": "binary_sensor",
        "name": "Speaking",
        "device_class": "sound",
        "value_template": "{{ 'ON' if value_json.speaking else 'OFF' }}",
        # Speech is reported again every five seconds, so this only ends that of a node that has died.
        "off_delay": 15,
    },
    "room": {
        "platform": "sensor",
        "name": "Room",
        "icon": "mdi:map-marker",
        "value_template": "{{ value_json.stream }}",
    },
    "last_heard": {
        "platform": "sensor",
        "name": "Last heard",
        "device_class": "timestamp",
        "value_template": "{{ value_json.last_heard }}",
    },
}


@functools.cache
def _version() -> str:
    return metadata.version("streamseg")


def birth_topic(settings: Settings) -> str:
    """Return the topic on which Home Assistant says `online` when it starts."""
    return f"{settings.home_assistant_prefix}/status"


def discovery(settings: Settings, node: str, stream: str) -> Message:
    """The ids leave out the node, so that a room keeps its history when another machine takes it over."""
    state = state_topic(settings.mqtt_prefix, stream)
    availability = [
        {"topic": status_topic(settings.mqtt_prefix, node)},
        {
            "topic": state,
            "value_template": "{{ 'offline' if value_json.ended or value_json.get('outage') else 'online' }}",
        },
    ]
    shared = {"state_topic": state, "availability_mode": "all", "availability": availability}
    return _device(settings, stream, stream, _STREAM_ENTITIES, shared)


def voice_discovery(settings: Settings, name: str) -> Message:
    """Any node may hear a voice, so its device is available whichever of them run."""
    key = f"voice_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return _device(settings, key, name, _VOICE_ENTITIES, {"state_topic": voice_topic(settings.mqtt_prefix, name)})


def _device(settings: Settings, key: str, name: str, entities: Mapping[str, Any], shared: Mapping[str, Any]) -> Message:
    device = re.sub(r"[^A-Za-z0-9_-]", "_", f"{settings.mqtt_prefix}_{key}")
    config = {
        "device": {"identifiers": [device], "name": name, "model": "streamseg", "sw_version": _version()},
        "origin": {"name": "streamseg", "sw_version": _version()},
        "qos": 1,
        **shared,
        "components": {part: {**entity, "unique_id": f"{device}_{part}"} for part, entity in entities.items()},
    }
    return Message(f"{settings.home_assistant_prefix}/device/{device}/config", msgspec.json.encode(config), retain=True)

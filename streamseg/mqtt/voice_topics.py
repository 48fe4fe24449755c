"""Keeps a retained topic, and a device in Home Assistant, for each voice in the store."""

import asyncio
import contextlib
import hashlib
import socket
from collections.abc import Callable, Iterable

import msgspec
from paho.mqtt.client import MQTTMessage

from streamseg.errors import VoiceError
from streamseg.mqtt import home_assistant
from streamseg.mqtt.household import Household, Presence
from streamseg.mqtt.outbox import Message
from streamseg.mqtt.topics import name_in_topic, voice_topic
from streamseg.settings import Settings
from streamseg.voices.file import VoiceFile
from streamseg.voices.naming import REFRESH_S


class VoiceTopics:
    """`put` queues a message for the broker."""

    def __init__(self, settings: Settings, put: Callable[[Message], None]) -> None:
        self._settings, self._put, self._store = settings, put, VoiceFile(settings.voices)
        self.household = Household(
            hashlib.sha256(repr((socket.gethostname(), self._store.path)).encode()).hexdigest()[:16]
        )
        self._stamp: object = ()
        self._is_readable = False

    async def read_store(self) -> list[str]:
        """Withdraw the voices that were removed, and return the new ones. A damaged store changes nothing."""
        if (stamp := self._store.stamp()) == self._stamp:
            return []
        self._stamp, self._is_readable = stamp, False
        with contextlib.suppress(VoiceError):  # The engine reports that.
            entries = await asyncio.to_thread(self._store.all_entries)
            new, gone = self.household.set_names([entry.name for entry in entries])
            self._is_readable = True
            for name in gone:
                self._withdraw(name)
            return new
        return []

    async def follow_store(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_S)
            self.announce(await self.read_store())

    def announce(self, names: Iterable[str]) -> None:
        for name in names:
            if self._settings.home_assistant:
                self._put(home_assistant.voice_discovery(self._settings, name))
            self.publish([self.household.voices[name]])

    def publish(self, presences: Iterable[Presence]) -> None:
        for presence in presences:
            topic = voice_topic(self._settings.mqtt_prefix, presence.name)
            self._put(Message(topic, msgspec.json.encode(presence), retain=True))

    def receive(self, message: MQTTMessage) -> None:
        """Take a message from a voice's topic."""
        if message.payload:
            removed = self.household.receive(bytes(message.payload))
            if removed and message.retain and self._is_readable:  # It was removed while nothing was running.
                self._withdraw(removed.name)
        elif self.household.voices.pop(name_in_topic(message.topic), None):
            self._stamp = ()  # Another node has withdrawn it. If our store still has it, it is announced again.

    def _withdraw(self, name: str) -> None:
        if self._settings.home_assistant:
            self._put(home_assistant.voice_discovery(self._settings, name)._replace(payload=b""))
        self._put(Message(voice_topic(self._settings.mqtt_prefix, name), b"", retain=True))

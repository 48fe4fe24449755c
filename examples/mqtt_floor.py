"""Follows who holds the floor in every room, as a camera or a name display would. It needs no models.

streamseg run mic --name office --mqtt mqtt://localhost > /dev/null &
python examples/mqtt_floor.py mqtt://localhost
"""

import asyncio
import contextlib
import sys

import streamseg


async def follow(broker: str) -> None:
    shown: dict[str, str] = {}
    # The broker keeps each stream's last `state`, so a subscriber that starts late is right at once.
    async for event in streamseg.MqttSink.watch(streamseg.load_settings(mqtt=broker)):
        if isinstance(event, streamseg.State) and event.floor and not event.ended:
            holder = event.names.get(event.floor, event.floor)
            if holder != shown.get(event.stream):
                shown[event.stream] = holder
                print(streamseg.printable(f"{event.stream}: {holder} has the floor"), flush=True)
        elif isinstance(event, streamseg.State) or getattr(event, "code", None) == "node_offline":
            if shown.pop(event.stream, None):
                print(streamseg.printable(f"{event.stream}: nobody has the floor"), flush=True)
        elif isinstance(event, streamseg.StreamWarning):
            print(streamseg.printable(event.message), file=sys.stderr)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(follow(sys.argv[1] if sys.argv[1:] else "mqtt://localhost"))

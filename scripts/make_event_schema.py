"""Print docs/events.schema.json, which is generated from the event types."""

import json

import msgspec

from streamseg.meeting.events import KnownEvent

ADDED_FIELDS = {
    "channel",
    "confidence",
    "embedder",
    "language",
    "last_known",
    "offset",
    "outage",
    "recent",
    "talk_change",
}
"""These are not always there, and stored logs of earlier releases lack them."""


def schema():
    document = msgspec.json.schema(KnownEvent)
    for event in document["$defs"].values():
        event["required"] = [name for name in event["properties"] if name not in ADDED_FIELDS]
        for field in event["properties"].values():
            field.pop("default", None)
    title = "A streamseg event. Later releases may add types and fields."
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title, **document}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))

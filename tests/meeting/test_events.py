import json
import re
from typing import get_args

import jsonschema
import pytest

from scripts.make_event_schema import schema
from streamseg import StreamsegError, TurnStarted, decode_event, encode_event
from streamseg.meeting.events import KnownEvent
from tests.support import ROOT

# Logs of format 1, as users have stored them. These lines must decode in every later release.
FORMAT_1 = """\
{"type":"stream_started","version":1,"time":"2026-12-25T09:00:00.000Z","hop":0.253125,"latency":1.0,"device":"cpu",@}
{"type":"frames","start":0.0,"end":0.03375,"step":0.016875,"final":true,"speakers":{"S1":[0.4,0.9]},@}
{"type":"turn_started","speaker":"S1","start":0.016875,@}
{"type":"turn_ended","speaker":"S1","start":0.016875,"end":2.0,@}
{"type":"floor_changed","speaker":"S1","at":0.016875,@}
{"type":"speaker_named","speaker":"S1","name":"Zoë","score":0.8,@}
{"type":"speaker_unnamed","speaker":"S1",@}
{"type":"speaker_merged","speaker":"S2","into":"S1",@}
{"type":"revised","start":0.0,"end":2.0,"turns":[{"speaker":"S1","start":0.5,"end":2.0}],"talk_change":{"S1":-0.5},@}
{"type":"gap","start":2.0,"end":5.0,"reason":"overload",@}
{"type":"warning","code":"pace","message":"Too fast.",@}
{"type":"state","at":5.0,"speaking":[],"floor":null,"names":{},"talk_time":{"S1":1.98},"node":"n","ended":false,@}
{"type":"caption","start":0.1,"end":1.0,"speaker":"S1","name":null,"text":"Hello",@}
{"type":"caption_draft","start":1.0,"end":1.5,"speaker":"S1","name":null,"text":"there","language":"en",@}
{"type":"stream_ended","duration":5.0,"reason":"end","talk_time":{"S1":1.98},@}
""".replace("@", '"stream":"a","run":"0a1b2c3d","seq":7').splitlines()


@pytest.mark.parametrize("line", FORMAT_1)
def test_stored_events_open_whole_and_fit_the_schema(line):
    assert json.loads(encode_event(decode_event(line))) == json.loads(line)
    jsonschema.validate(json.loads(line), schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({key: value for key, value in json.loads(line).items() if key != "seq"}, schema())


def test_every_type_is_stored_above_and_in_the_manual():
    tags = {kind.__struct_config__.tag for kind in get_args(KnownEvent)}
    assert {json.loads(line)["type"] for line in FORMAT_1} == tags
    assert tags <= set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/reference/events.md").read_text(), re.M))


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/events.schema.json").read_text()) == schema()


def test_unknown_types_and_fields_are_ignored():
    assert decode_event('{"type":"laughter","stream":"a"}') is None
    assert decode_event('{"type":"turn_started","speaker":"S1","start":1,"mood":"glad"}') == TurnStarted(
        speaker="S1", start=1.0
    )


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"\xff", b"{}", b'{"type":"turn_started"}', b'{"type":"gap","start":"x"}']
)
def test_what_is_no_event_is_an_error(data):
    with pytest.raises(StreamsegError, match="not a streamseg event"):
        decode_event(data)

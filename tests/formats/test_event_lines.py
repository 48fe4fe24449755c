import json

from streamseg import Gap, SpeakerNamed, TurnEnded
from streamseg.formats.event_lines import FORMATS


def test_jsonl_is_one_line_whatever_the_text():
    line = FORMATS["jsonl"](SpeakerNamed(speaker="S1", name="Zoë\nB", score=1.0))
    assert line.count(b"\n") == 1 and line.endswith(b"\n")
    assert json.loads(line)["name"] == "Zoë\nB"


def test_rttm_has_a_line_for_each_turn_only():
    turn = TurnEnded(stream="call", speaker="S2", start=1.0125001, end=2.5)
    assert FORMATS["rttm"](turn) == b"SPEAKER call 1 1.013 1.487 <NA> <NA> S2 <NA> <NA>\n"
    assert FORMATS["rttm"](Gap(start=0, end=1, reason="missing")) == b""

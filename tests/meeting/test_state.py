"""What a run's events add up to."""

import json
import pickle
from pathlib import Path

import pytest

from streamseg import SpeakerMerged, SpeakerNamed, StreamState, TurnEnded, TurnStarted, decode_event
from streamseg.meeting.state import MOST_KEPT


def a_crowd(strangers=3 * MOST_KEPT):
    """Each stranger says one thing. Before them, everyone whose id is under S7 has talked for a second.

    S1 goes on talking now and then, S2 has a name, S3 has the floor, S4 never stops, and S5 loses its name. The last
    stranger is merged into S6, and a revision gives the turn of the one before to a newcomer.
    """

    def turn(number, start):
        return {"type": "turn_ended", "speaker": f"S{number}", "start": start, "end": start + 1}

    last, end = 6 + strangers, 7 + strangers
    events = [
        *(turn(number, number) for number in range(1, 7)),
        *({"type": "speaker_named", "speaker": f"S{n}", "name": f"N{n}", "score": 1} for n in (2, 5)),
        {"type": "floor_changed", "speaker": "S3", "at": 3},
        {"type": "turn_started", "speaker": "S4", "start": 7},
        {"type": "speaker_unnamed", "speaker": "S5"},
    ]
    for number in range(7, last + 1):
        events += [turn(number, number), turn(1, number)] if number % 100 == 0 else [turn(number, number)]
    revised = {"speaker": "S9999", "start": last - 1, "end": last}
    change = {f"S{last - 1}": -1, "S9999": 1}
    events += [
        {"type": "speaker_merged", "speaker": f"S{last}", "into": "S6"},
        {"type": "revised", "start": last - 1, "end": last, "turns": [revised], "talk_change": change},
        turn(last + 1, end),
    ]
    newest = {f"S{number}": 1 for number in [*range(last - MOST_KEPT + 6, last - 1), last + 1, 9999]}
    talk_time = {"S1": 1 + last // 100, "S2": 1, "S3": 1, "S4": 1 + end + 1 - 7, "S6": 1, **newest}
    state = {"at": end + 1, "speaking": ["S4"], "floor": "S3", "names": {"S2": "N2"}, "talk_time": talk_time}
    return {
        "events": [event | {"seq": seq} for seq, event in enumerate(events, 1)],
        "state": state | {"provisional_end": None, "ended": False},
    }


CASES = json.loads(Path(__file__).with_name("state_cases.json").read_bytes())
CASES["in a crowd the longest silent go first, and no current or named speaker"] = a_crowd()


@pytest.mark.parametrize("case", CASES)
def test_a_case(case):
    state = StreamState()
    for event in filter(None, map(decode_event, map(json.dumps, CASES[case]["events"]))):
        state.add(event)
    found = {key: getattr(state, key) for key in ("at", "speaking", "floor", "names", "talk_time", "ended")}
    assert found | {"provisional_end": state.provisional and state.provisional.end} == CASES[case]["state"]


def test_endless_new_ids_do_not_fill_the_memory():
    state, sizes = StreamState(), []
    for n in range(3 * MOST_KEPT):
        state.add(TurnStarted(speaker=f"A{n}", start=0))
        state.add(TurnEnded(speaker=f"B{n}", start=0, end=1))
        state.add(SpeakerNamed(speaker=f"C{n}", name="Ann", score=1))
        state.add(SpeakerMerged(speaker=f"D{n}", into="S1"))
        sizes += [len(pickle.dumps(state))] if n % MOST_KEPT == MOST_KEPT - 1 else []
    assert sizes[-1] < 1.2 * sizes[0]
    assert (len(state.speaking), len(state.names), len(state.talk_time)) == (MOST_KEPT, MOST_KEPT, 2 * MOST_KEPT)
    assert (state.resolve("D0"), state.resolve(f"D{n}")) == ("D0", "S1")

"""The library's reducer and the page's, on the same cases."""

import json
from pathlib import Path

import pytest

from streamseg import SpeakerMerged, SpeakerNamed, StreamState, TurnEnded, TurnStarted, decode_event
from streamseg.state import MOST_KEPT
from tests.support import ROOT
from tests.support.browser import chromium

CASES = json.loads(Path(__file__).with_name("state_cases.json").read_bytes())
IN_THE_PAGE = """
const [source, cases, done] = arguments;
import(`data:text/javascript,${encodeURIComponent(source)}`).then(({ StreamState }) => {
  const reduce = (events) => {
    const state = new StreamState();
    for (const event of events) state.add(event);
    const { at, speaking, floor, ended } = state;
    const [names, talk_time] = [state.names, state.talkTime].map(Object.fromEntries);
    return { at, speaking, floor, names, talk_time, provisional_end: state.provisional?.end ?? null, ended };
  };
  return Object.fromEntries(Object.entries(cases).map(([name, { events }]) => [name, reduce(events)]));
}).catch(String).then(done);
"""


@pytest.mark.parametrize("case", CASES)
def test_the_library(case):
    state = StreamState()
    for event in filter(None, map(decode_event, map(json.dumps, CASES[case]["events"]))):
        state.add(event)
    found = {key: getattr(state, key) for key in ("at", "speaking", "floor", "names", "talk_time", "ended")}
    assert found | {"provisional_end": state.provisional and state.provisional.end} == CASES[case]["state"]


def test_the_page(tmp_path):
    with chromium(tmp_path) as browser:
        browser.get("about:blank")
        found = browser.execute_async_script(IN_THE_PAGE, (ROOT / "apps/server/page/state.js").read_text(), CASES)
    assert found == {name: case["state"] for name, case in CASES.items()}


def test_endless_new_ids_do_not_fill_the_memory():
    state = StreamState()
    for n in range(3 * MOST_KEPT):
        state.add(TurnStarted(speaker=f"A{n}", start=0))
        state.add(TurnEnded(speaker=f"B{n}", start=0, end=1))
        state.add(SpeakerNamed(speaker=f"C{n}", name="Ann", score=1))
        state.add(SpeakerMerged(speaker=f"D{n}", into="S1"))
    assert (len(state.speaking), len(state.names), len(state.talk_time)) == (MOST_KEPT, MOST_KEPT, 2 * MOST_KEPT)
    assert (state.resolve("D0"), state.resolve(f"D{n}")) == ("D0", "S1")

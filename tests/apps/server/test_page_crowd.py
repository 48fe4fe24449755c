"""The page on a stream that has run for days, and has had many hundreds of speakers."""

import asyncio

from streamseg import Frames, SpeakerNamed, SpeakerUnnamed, TurnEnded
from streamseg.meeting.state import MOST_KEPT
from tests.support.browser import lane
from tests.support.server import tones

SPEAKERS_IN_THE_FILE = """
const done = arguments[0];
import(new URL("meeting.js", document.querySelector("script[type=module]").src)).then(({ Meeting }) => {
  const meeting = new Meeting({});
  for (let hour = 0; hour < 100; hour++) {
    const start = 3600 * hour, speakers = { [`S${hour + 1}`]: [1] };
    meeting.add({ type: "frames", start, end: start + 1, step: 1, final: true, speakers });
  }
  return Object.keys(meeting.toFile().speakers);
}).catch(String).then(done);
"""


async def test_lanes_go_to_the_named_and_the_newest_and_a_name_can_be_taken_back(page, server):
    room = await server.connect("/v1/streams/room")
    await room.play(tones((1, 0, 2), (2, 2, 4), (3, 4, 6)) + bytes(64_000))
    await page.open(server)
    await page.click('#streams [data-key="room"] button')
    await page.see_lanes(3)
    stream = server.service.streams["room"].stream
    for speaker, name in ("S1", "Ada"), ("S2", "Bo"):
        stream.publish(SpeakerNamed(speaker=speaker, name=name, score=0.9))
    await page.see_names("Ada", "Bo", "")
    stream.publish(SpeakerUnnamed(speaker="S2"))
    await page.see_names("Ada", "", "")

    for at in range(10, 710):
        stream.publish(Frames(start=at, end=at + 1, step=1, final=True, speakers={f"S{at}": [1.0]}))
        stream.publish(TurnEnded(speaker=f"S{at}", start=at, end=at + 1))
    await page.see(".lane .id", ["S1", "S3", *(f"S{number}" for number in range(710 - 64, 710))])
    await page.see("#floor", "S3")
    assert (await page.all(lane("S1"), "value"), await page.text("#count")) == (["Ada"], str(MOST_KEPT))
    assert f"silent longest ({MOST_KEPT - 66})" in await page.text("#empty")


async def test_the_page_forgets_those_who_have_been_silent_for_a_day(page, server):
    await page.open(server)
    speakers = await asyncio.to_thread(page.browser.execute_async_script, SPEAKERS_IN_THE_FILE)
    assert speakers == [f"S{number}" for number in range(76, 101)]

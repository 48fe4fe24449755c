"""The page on meetings that have ended: the list, dropped files, their sound, and edits."""

import json

import pytest
from selenium.webdriver.common.keys import Keys

from streamseg import Meeting, Turn, Word
from tests.support.browser import CLEAR, add_meeting, lane, stored_meeting, word
from tests.support.server import flac, serving, silence, tones, until

TALK = Meeting(
    10,
    [Turn("S1", 0, 4), Turn("S2", 4, 7), Turn("S1", 8, 10)],
    words=[
        *(Word(text, at, at + 1, "S1") for at, text in enumerate(["Meet", "a", "dull", "lace."])),
        *(Word(text, at, at + 1, "S2") for at, text in enumerate(["Hello", "to", "you."], 4)),
        Word("Thanks.", 8, 10, "S1"),
    ],
)
# This is what the first release of the page left in the tab's storage.
RELEASED_RESULTS = [
    {
        "about": {"title": title, "stream": stream, "run": run, "began": 1767268800000},
        "gaps": [{"start": 4, "end": 6, "reason": "disconnected"}],
        "ended": True,
        "file": {
            "format": "streamseg-meeting",
            "version": 1,
            "duration": 9,
            "speakers": {"S1": {"name": "Ada", "talk_time": 3}, "S2": {"talk_time": 2}},
            "turns": [{"speaker": "S1", "start": 0, "end": 3}, {"speaker": "S2", "start": 7, "end": 9}],
            "words": [{"word": "Good morning.", "start": 0, "end": 3, "speaker": "S1"}],
        },
    }
    for title, stream, run in [("desk", "desk", "e2645cba"), ("team talk", None, "file-1767268800000")]
]
SHARE_OF_WINDOW = "return document.querySelector('#transcript').clientHeight / innerHeight"
IS_PLAYING_IN_SIGHT = """
const [word, box] = [".playing", "#transcript"].map((name) => document.querySelector(name).getBoundingClientRect());
return word.top >= box.top && word.bottom <= box.bottom;
"""


async def test_meetings_are_listed_with_dates_searched_titled_and_deleted(page, server):
    for day in range(1, 32):
        await add_meeting(server, Meeting(1), f"Day {day}", started=f"2026-03-{day:02}T12:00:00Z")
    id = await add_meeting(server, TALK, "Board", started="2025-06-15T12:00:00Z")
    await page.open(server)
    await page.see("#meetings bdi", [f"Day {day}" for day in range(31, 1, -1)])
    await page.click("#older")
    await page.see("#meetings li:last-child small", "2025")
    await page.type("#search", "dull")
    await page.see("#meetings bdi", ["Board"])
    await page.click("#meetings button")
    await page.type("#title", *CLEAR, "<b>Comets", Keys.ENTER)
    await page.see("#meetings bdi", ["<b>Comets"])
    await page.reload()
    await page.see("#title", ["<b>Comets"], "value")

    await page.click("#delete")
    await page.answer("yes")
    await page.see("#welcome")
    assert (await server.get(f"/v1/meetings/{id}")).status_code == 404
    await page.open(server, f"/?meeting={id}")
    await page.see("#notices", "no longer on the server")


async def test_an_ended_stream_opens_whole_with_its_gaps_and_an_edit_keeps_it(page, server):
    room = await server.connect("/v1/streams/room")
    await room.play(tones((1, 0, 3)))
    start = await room.read("stream_started")
    await page.open(server, "/?stream=room")
    await page.see_lanes(1)
    await page.open(server, "/healthz")  # The watcher leaves early.
    room.drop()
    await until(lambda: server.service.streams.away)
    server.service.streams["room"].stream.gap(2, "overload")
    room = await server.connect(f"/v1/streams/room?resume={start['resume']}")
    await room.play(tones((2, 0, 3)))
    await room.finish()
    await server.stream("room", silence(0.1))  # An empty reconnection does not hide the meeting.

    await page.open(server, "/?stream=room")
    await page.see("#notices", "The stream room has ended.")
    await page.see_lanes(2, talk_s=2)
    await page.see("#gaps", "missing")
    assert "no speech recogniser" in await page.text("#no-transcript")
    assert "Stored until" in await page.text("#facts")
    await page.type(lane("S2"), "Bo", Keys.ENTER)
    await page.see("#keep", [])
    assert (await server.get(f"/v1/meetings/{start['run']}?view=1")).json()["summary"]["expires"] is None


async def test_results_that_the_released_page_stored_move_to_the_server(page, server):
    await page.open(server, "/healthz")
    damaged = {**RELEASED_RESULTS[0], "file": {"format": "other"}}
    await page.run("sessionStorage['streamseg.results'] = arguments[0]", json.dumps([*RELEASED_RESULTS, damaged]))
    for _ in range(2):
        await page.open(server)
        await page.see("#notices", "could not be moved")
        await page.see("#meetings bdi", lambda titles: sorted(titles) == ["desk", "team talk"])
    await page.click(".notice .act")
    assert json.loads(await page.saved("desk.json"))["format"] == "other"
    for summary in (await server.get("/v1/meetings")).json()["meetings"]:
        meeting, result = await stored_meeting(server, summary["id"]), RELEASED_RESULTS[0]
        assert meeting == Meeting.from_json(json.dumps({**result["file"], "gaps": result["gaps"]}).encode())
        assert (summary["started"][:16], summary["keep"]) == ("2026-01-01T12:00", True)


@pytest.mark.slow
async def test_a_dropped_file_shows_its_stages_and_is_heard_word_by_word(page, transcribing, recogniser, tmp_path):
    (recording := tmp_path / "team talk.flac").write_bytes(flac((1, 0, 1), (2, 2, 4), (1, 5, 6), (3, 7, 20)))
    await page.open(transcribing)
    await page.see("#captions")
    with recogniser.busy:
        await page.drop(recording)
        await page.see("#upload-stage", lambda stages: stages and stages[0].endswith("%") and "Send" not in stages[0])
    await page.see("#transcript bdi", ["S1", "S2", "S1", "S3"])
    assert await page.all("#title", "value") == ["team talk"]
    assert not (await transcribing.get("/v1/meetings")).json()["meetings"][0]["audio"]

    await page.click(word(4, 3))
    await page.see(".selected", [" W16."])
    await page.see(".playing", lambda texts: texts and int(texts[0].strip(" W.")) > 16)
    await page.click_at(lane("S2", "canvas"), 3 / 20)
    await page.see(".selected", ["W4.", " W5.", " W6.", " W7."])
    await page.see("#play", ["Play"])
    assert await page.run("return audio.played.start(0)") == pytest.approx(2, abs=0.1)
    assert 3.9 < await page.run("return audio.currentTime") < 7

    await page.reload()
    await page.see("#hint", "sound was not kept")
    await page.attach(recording)
    await page.click(lane("S3", ".sample"))
    await page.see(".playing", lambda texts: texts and int(texts[0].strip(" W.")) >= 14)


async def test_an_upload_says_that_it_waits_and_can_be_cancelled(page, server, tmp_path):
    (recording := tmp_path / "talk.flac").write_bytes(flac((1, 0, 2)))
    await page.open(server)
    async with server.service.upload_queue.turn(0.1), server.service.upload_queue.turn(0.1):
        await page.drop(recording)
        await page.see("#upload-stage", "Waiting for the server")
        await page.click("#cancel")
        await page.see("#upload", [])
        await until(lambda: not server.service.uploads)
    assert await page.all(".notice, .lane, #meetings li") == []


@pytest.mark.slow
async def test_words_and_turns_are_given_away_corrected_and_undone_beside_anothers_edit(page, server):
    id = await add_meeting(server, TALK)
    await page.open(server, f"/?meeting={id}")
    await page.drag(word(1, 2), word(1, 4))
    await page.see("#selection", ["“a dull lace.”"])
    await page.click("#correct")
    await page.press("Ada Lovelace.", Keys.ENTER)
    await page.see(".words", ["Meet Ada Lovelace.", "Hello to you.", "Thanks."])

    await page.click(word(2, 1))
    await page.click("#give")
    await page.answer("S1")
    await page.see(".words", ["Meet Ada Lovelace. Hello", "to you.", "Thanks."])
    await page.click_at(lane("S1", "canvas"), 0.9)
    await page.click("#give")
    await page.answer("+")
    await page.see("#transcript bdi", ["S1", "S2", "N1"])
    await page.see(".lane .time", ["0:05", "0:02", "0:02"])

    rename = {"edits": [{"op": "rename", "speaker": "S2", "name": "Bo"}]}
    await server.request("PATCH", f"/v1/meetings/{id}", json.dumps(rename))
    await page.see_names("", "Bo", "")
    await page.click("#undo")
    await page.see_names("", "Bo")
    await page.type("#transcript", Keys.CONTROL, "z")
    await page.see(".words", ["Meet Ada Lovelace.", "Hello to you.", "Thanks."])
    await page.click("#undo")
    await page.see(".words", ["Meet a dull lace.", "Hello to you.", "Thanks."])
    assert await page.all("#undo") == []
    assert await stored_meeting(server, id) == Meeting(10, TALK.turns, {"S2": "Bo"}, TALK.words)


async def test_an_hour_gets_the_windows_height_and_is_zoomed_scrolled_and_followed(page, server, tmp_path):
    turns = [Turn(f"S{1 + at // 30 % 2}", at, at + 29) for at in range(0, 3600, 30)]
    words = [Word(f"w{at}", at, at + 1, turn.speaker) for turn in turns for at in range(turn.start, turn.end)]
    Meeting(3600, turns, words=words).save(file := tmp_path / "hour.json")
    (recording := tmp_path / "hour.flac").write_bytes(flac((1, 0, 1), (1, 299, 300)))
    await page.resize(1280, 900)
    await page.open(server)
    await page.drop(file)
    await page.see("#clock", "1:00:00")
    assert await page.run(SHARE_OF_WINDOW) > 0.7

    for _ in range(8):
        await page.click("#zoom-in")
    await page.type("#scroll", Keys.HOME)
    assert (await page.painted("S1"), await page.painted("S2")) == (pytest.approx(1, abs=0.05), 0)
    await page.type("#scroll", Keys.END)
    assert (await page.painted("S1"), await page.painted("S2")) == (0, pytest.approx(0.93, abs=0.05))
    await page.click("#whole")
    assert await page.painted("S1") > 0.3

    await page.attach(recording)
    await page.click("#play")
    await page.see(".playing")
    await page.run("audio.currentTime = 270")
    await page.see(".playing", "w27")
    assert await page.run(IS_PLAYING_IN_SIGHT)


async def test_chinese_and_long_ids_are_as_in_the_download(page, server):
    words = [Word(text, at, at + 1, "SPEAKER_00") for at, text in enumerate(["你好", "，", "世界", "OK", "。"])]
    meeting = Meeting(7, [Turn("SPEAKER_00", 0, 5), Turn("SPEAKER_01", 5, 7)], words=words)
    await page.open(server, f"/?meeting={await add_meeting(server, meeting, 'talk')}")
    await page.see(".words", ["你好，世界 OK。"])
    assert await page.all(".lane .id") == ["SPEAKER_00", "SPEAKER_01"]
    assert await page.all(".lane .id", "scrollWidth") == await page.all(".lane .id", "clientWidth")
    assert "SPEAKER_00: 你好，世界 OK。" in (await page.download("text", "talk.txt")).decode()

    await page.drag(word(1, 1), word(1, 3))
    await page.click("#correct")
    await page.press("您好", Keys.ENTER)
    await page.see(".words", ["您好 OK。"])


async def test_a_notice_stays_when_the_first_reply_of_the_server_comes_after_it(page, server, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("These are no sounds. " * 50)
    source = """
    const send = fetch, released = new Promise((resolve) => (window.release = resolve));
    window.fetch = async (url, options) => (String(url).includes("healthz") && (await released), send(url, options));
    """
    script = page.browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": source})
    await page.open(server)
    page.browser.execute_cdp_cmd("Page.removeScriptToEvaluateOnNewDocument", script)
    await page.drop(notes, notes)
    await page.see(".notice p", "one file at a time")
    await add_meeting(server, TALK, "Board")
    await page.run("release()")
    await page.see("#meetings li")
    assert "one file at a time" in await page.text("#notices")


async def test_bad_input_is_explained_to_someone_who_is_no_programmer(page, tmp_path):
    (cut := tmp_path / "cut.json").write_bytes(TALK.to_json()[:90])
    (notes := tmp_path / "notes.txt").write_text("These are no sounds. " * 50)
    (recording := tmp_path / "talk.flac").write_bytes(flac((1, 0, 2)))
    async with serving(max_speakers=4) as server:
        await page.open(server)
        await page.drop(cut)
        await page.see(".notice p", "cut.json is damaged, or is not a meeting file")
        assert "truncated" not in await page.text("#notices")
        await page.drop(notes)
        await page.see(".notice p", "notes.txt holds no sound that can be read")
        await page.drop(notes, recording)
        await page.see(".notice p", "one file at a time")

        await page.type("#speakers", "100")
        await page.drop(recording)
        await page.see(".notice p", ["People must be a whole number from 1 to 64. Leave it empty if unsure."])
        await page.type("#speakers", Keys.BACKSPACE, Keys.ENTER)
        await page.see(".notice p", ["This server is set up for fewer people. Lower People, or empty it."])

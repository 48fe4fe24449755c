"""The application through Textual's pilot, on made-up events and on real speech."""

import asyncio
import re

import numpy as np
import pytest
import soundfile
from textual.events import Paste

import streamseg
from streamseg import SpeakerMerged, SpeakerNamed, StreamWarning
from streamseg.apps.cli.demo import CLIP
from streamseg.apps.cli.saving import Saver
from streamseg.apps.monitor.app import Monitor
from streamseg.apps.monitor.local import play_source
from tests.support.monitor_screen import Script, board_of, conversation, in_turn, lane, on_screen, shown
from tests.support.scripted_pipeline import script_every_engine, voices
from tests.support.scripted_recogniser import script_the_servers_recogniser, words_between

TURNS = [("S1", 0, 6), ("S2", 5, 20)]


def watching(events):
    """A monitor whose clock stands still, so that notices stay."""
    feed = Script(events)
    return Monitor(feed, board_of([])), feed


async def test_a_watcher_renames_on_its_own_screen_and_says_so():
    app, _ = watching(conversation(TURNS, 9))
    async with app.run_test() as pilot:
        await shown(pilot, "0:04")
        await pilot.press("down", "r", *"q[b]ps", "enter")  # While typing, no letter is a command.
        rows = await shown(pilot, "on this screen only")
        assert "q[b]ps S2" in lane(rows, "S2")
        await pilot.press("r", "x", "escape", "s")
        assert "q[b]ps S2" in lane(await shown(pilot, "cannot save a voice"), "S2")


async def test_a_name_that_is_refused_gets_the_reason():
    app, _ = watching(conversation(TURNS, 2))
    async with app.run_test() as pilot:
        await shown(pilot, "100%")
        await pilot.press("r")
        app.post_message(Paste("x" * 300))
        await shown(pilot, "xxx")
        await pilot.press("enter")
        await shown(pilot, "A name takes 1 to 200 characters")


async def test_a_name_follows_a_merge_that_happens_while_it_is_typed():
    app, feed = watching(conversation(TURNS, 9))
    async with app.run_test() as pilot:
        await shown(pilot, "0:04")
        await pilot.press("down", "r", "B")
        feed.send([SpeakerMerged(stream="room", run="r1", seq=999, speaker="S2", into="S1")])
        await shown(pilot, "100%")
        await pilot.press("o", "enter")
        await shown(pilot, "Bo S1")


async def test_pause_holds_the_picture_and_loses_nothing():
    events = conversation(TURNS, 15)
    app, feed = watching(events[:70])
    async with app.run_test() as pilot:
        await shown(pilot, "0:08")
        await pilot.press("p")
        held = await shown(pilot, "PAUSED")
        feed.send(events[70:])
        while app.board.current.now_s < 15.5:
            await pilot.pause(0.05)
        app.redraw()
        await pilot.pause()
        assert on_screen(app) == held
        await pilot.press("space")
        assert "0:10" in lane(await shown(pilot, "LIVE"), "S2")


async def test_arrows_switch_streams_and_each_keeps_its_history():
    app, _ = watching([*conversation(TURNS, 9, stream="hall"), *conversation(in_turn(3), 5, stream="lab")])
    async with app.run_test() as pilot:
        await shown(pilot, "hall (1 of 2)")
        await pilot.press("right")
        assert "█" in lane(await shown(pilot, "lab (2 of 2)"), "S3")
        await pilot.press("tab")
        await shown(pilot, "hall (1 of 2)")


async def test_twelve_speakers_survive_any_resize():
    app, _ = watching(conversation(in_turn(12), 18))
    async with app.run_test(size=(160, 50)) as pilot:
        await shown(pilot, "S12")
        await pilot.resize_terminal(20, 5)
        await shown(pilot, "Too small")
        await pilot.resize_terminal(80, 24)
        rows = await shown(pilot, "r rename")
        assert all(lane(rows, f"S{n}").rstrip().endswith("8%") for n in range(1, 13))
        assert "q quit" in rows[23]


async def test_markup_and_escape_codes_stay_text_in_lanes_notices_and_the_prompt():
    name = "[red]a[/]\x1b[2J"
    news = [SpeakerNamed(speaker="S1", name=name, score=1), StreamWarning(code="x", message="[@click=app.quit]b\x07")]
    app, _ = watching(conversation(TURNS, 9, then=news))
    async with app.run_test() as pilot:
        assert "[red]a[/] [2J" in lane(await shown(pilot, "[@click=app.quit]b"), "S1")
        await pilot.press("r")
        rows = await shown(pilot, "New name for S1")
        assert rows[-1].strip() == "[red]a[/] [2J"
        assert not re.search("[\x00-\x1f]", "".join(rows))


async def test_without_colour_only_the_terminals_own_colours_are_used(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    app, _ = watching(conversation(TURNS, 9))
    async with app.run_test() as pilot:
        assert "█▒" in lane(await shown(pilot, "0:04"), "S2")
        styles = [segment.style for strip in app.screen._compositor.render_strips() for segment in strip]
        assert all(colour is None or colour.is_default for style in styles for colour in (style.color, style.bgcolor))


@pytest.mark.parametrize("keys", [["q"], ["ctrl+c"], ["r", "ctrl+c"]])
async def test_quitting(keys):
    app, _ = watching(conversation(TURNS, 2))
    async with app.run_test() as pilot:
        await shown(pilot, "100%")
        await pilot.press(*keys)
        assert app.return_code == 0


async def test_real_speech_is_renamed_and_its_voice_saved_for_the_next_run(models, tmp_path):
    audio, rate = soundfile.read(CLIP, dtype="int16")
    john = np.concatenate([audio[5 * rate : 11 * rate], audio[23 * rate : 26 * rate]])
    settings = streamseg.load_settings(voices=tmp_path / "voices", max_speakers=1)

    async def then_waiting():
        yield john.tobytes()
        await asyncio.Event().wait()

    source = streamseg.Source(then_waiting(), format=streamseg.AudioFormat(rate=rate))
    async with play_source(settings, source, "a test") as feed, Monitor(feed, board_of([])).run_test() as pilot:
        rows = await shown(pilot, " 0:08 ")
        assert re.search(r"level ■+·* +-\d+ dB +hop time +[\d.]+ m?s +lag +[\d.]+ m?s +device cpu", rows[1])
        await pilot.press("r", *"Jo", "enter")
        await shown(pilot, "Jo S1")
        assert not (tmp_path / "voices").exists()
        await pilot.press("s", "end", *"hn", "enter")
        assert "John S1" in lane(await shown(pilot, "Saved the voice of John"), "S1")

    soundfile.write(tmp_path / "later.wav", audio[30 * rate : 34 * rate], rate)
    async with (
        play_source(settings, streamseg.Source(tmp_path / "later.wav"), "") as feed,
        Monitor(feed).run_test() as pilot,
    ):
        assert "John S1" in lane(await shown(pilot, "ENDED"), "S1")


async def test_silent_input_is_told(monkeypatch):
    script_every_engine(monkeypatch)

    async def silence():
        yield bytes(2 * 16000 * 5)
        await asyncio.Event().wait()

    async with play_source(streamseg.load_settings(embedder="none"), streamseg.Source(silence()), "") as feed:
        app = Monitor(feed, board_of([]))
        async with app.run_test() as pilot:
            await shown(pilot, "The input has been silent for 5 s")
            await pilot.press("s")
            await shown(pilot, "no voiceprint to save")


async def test_a_key_merges_two_speakers_in_the_stream(no_networks):
    async def then_waiting():
        yield voices((1, 0, 2), (2, 2, 3), (3, 3, 4), seconds=6).tobytes()
        await asyncio.Event().wait()

    source = streamseg.Source(then_waiting(), format=streamseg.AudioFormat("f32le"))
    async with (
        play_source(streamseg.load_settings(), source, "") as feed,
        Monitor(feed, board_of([])).run_test() as pilot,
    ):
        await shown(pilot, " 0:05 ")
        await pilot.press("m", *"S9", "enter")
        await shown(pilot, "S9 is not one of the speakers")
        await pilot.press("down", "m", *"s1", "enter")
        assert "0:03" in lane(await shown(pilot, "S2 was S1 all along"), "S1")


async def test_a_saved_meeting_takes_corrections_after_its_audio_has_ended(no_networks, tmp_path):
    soundfile.write(tmp_path / "a.wav", voices((1, 0, 1), (2, 2, 3), (3, 4, 5)), 16000)
    source, settings = streamseg.Source(tmp_path / "a.wav"), streamseg.load_settings()
    async with (
        Saver(str(tmp_path / "m.json"), [], settings) as saver,
        play_source(settings, source, "a", saver) as feed,
    ):
        app = Monitor(feed)
        async with app.run_test() as pilot:
            while not (app.board.current and app.board.current.ended):
                await pilot.pause(0.05)
            await pilot.press("r", *"Ada", "enter")
            await shown(pilot, "Ada S1")
            await pilot.press("down", "m", *"Ada", "enter")
            await shown(pilot, "67%")
    meeting = streamseg.Meeting.load(tmp_path / "m.json")
    assert [meeting.labels[turn.speaker] for turn in meeting.turns] == ["Ada", "Ada", "S3"]


async def test_its_own_source_is_captioned_and_quitting_loses_no_saved_word(no_networks, monkeypatch, tmp_path):
    recogniser, settings = script_the_servers_recogniser(monkeypatch), streamseg.load_settings()
    go_on = asyncio.Event()

    async def speech():
        yield voices((1, 0, 2), seconds=5).tobytes()
        await go_on.wait()
        yield voices((2, 0, 2)).tobytes()
        await asyncio.Event().wait()

    source = streamseg.Source(speech(), format=streamseg.AudioFormat("f32le"))
    async with (
        Saver(str(tmp_path / "m.json"), [], settings) as saver,
        play_source(settings, source, "a", saver, transcribe=True) as feed,
        Monitor(feed).run_test() as pilot,
    ):
        await shown(pilot, "S1 W0. W1. W2. W3.")
        go_on.set()
        await shown(pilot, "S2 w10. w11.")
        assert recogniser.requests[-1].draft
    words = streamseg.Meeting.load(tmp_path / "m.json").words
    assert [word.word for word in words] == words_between(0, 2) + words_between(5, 7)

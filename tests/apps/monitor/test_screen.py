import itertools
import re
from typing import get_args

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import streamseg
from streamseg import Gap, SpeakerNamed, State, StreamEnded, StreamWarning
from streamseg.apps.monitor import board as boards
from streamseg.apps.monitor.screen import draw
from streamseg.meeting.events import KnownEvent, RevisedTurn
from streamseg.meeting.state import MOST_KEPT
from tests.support.monitor_screen import Clock, Script, board_of, conversation, in_turn, lane, picture

TURNS = [("S1", 0, 6), ("S2", 5, 20)]
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def named(name, speaker="S1"):
    return SpeakerNamed(speaker=speaker, name=name, score=1)


def retained(stream, *, ended=False):
    return State(stream=stream, run="old", at=5, speaking=[], floor=None, names={}, talk_time={}, node="n", ended=ended)


def says(board, text):
    return text in " ".join(" ".join(picture(board)).split())


def test_lanes_show_talk_time_share_floor_and_overlap_in_their_columns():
    rows = picture(board_of(conversation(TURNS, 9)))
    first, second = lane(rows, "S1"), lane(rows, "S2")
    assert first.split()[-2:] == ["0:06", "59%"]
    assert second.split()[-2:] == ["0:04", "41%"]
    assert "◆" in second and "◆" not in first
    (marks,) = (row for row in rows if "overlap" in row and "▲" in row)
    both = {column for column, glyphs in enumerate(zip(first, second, strict=True)) if glyphs == ("█", "█")}
    assert {column for column, glyph in enumerate(marks) if glyph == "▲"} == both
    assert len(both) in (4, 5)


def test_after_many_hundreds_of_ids_the_screen_has_those_who_talk_and_those_with_a_name():
    board = board_of(conversation([("S1", 0, 1), ("S2", 1, 2), ("S3", 2, 3), ("S4", 3, 4)], 5))

    def add(event):
        board.add(msgspec.structs.replace(event, stream="room", run="r1", seq=next(seq)))

    seq = itertools.count(1000)
    board.label(board.view, "S2", "Bo")
    for event in named("Cy", "S3"), named("Di", "S4"), streamseg.SpeakerUnnamed(speaker="S4"):
        add(event)
    for at in range(10, 1000):
        speaker = f"S{100_000 + at}" if at % 100 else "S1"
        add(streamseg.Frames(start=at, end=at + 1, step=1 / 60, final=True, speakers={speaker: [1.0] * 60}))
        add(streamseg.TurnEnded(speaker=speaker, start=at, end=at + 1))
    lanes = {each.speaker: each for each in board.view.lanes()}
    assert {speaker: each.title for speaker, each in lanes.items() if each.title} == {"S2": "Bo", "S3": "Cy"}
    assert (len(lanes), "S4" in lanes, round(lanes["S1"].talk_s)) == (MOST_KEPT + 1, False, 10)
    rows = picture(board)
    assert "▇" in lane(rows, "S100999")
    assert "▇" in lane(rows, "S100998")
    assert says(board, "more, silent for longer")


def test_a_name_that_the_stream_takes_back_leaves_the_screen_even_while_it_is_paused():
    *events, unnamed = conversation(TURNS, 9, then=[named("Ada"), streamseg.SpeakerUnnamed(speaker="S1")])
    board = board_of(events)
    board.toggle_pause()
    assert says(board, "Ada")
    board.add(unnamed)
    assert not says(board, "Ada")
    board.toggle_pause()
    assert not says(board, "Ada")


def test_provisional_frames_have_their_own_glyph_and_a_fainter_colour():
    board = board_of(conversation(TURNS, 9))
    assert "█▒▒▒ " in lane(picture(board), "S2")
    segments = draw(board, Script(), 80, 24)[picture(board).index(lane(picture(board), "S2"))]
    final, provisional = (next(s.style.color.triplet for s in segments if glyph in s.text) for glyph in "█▒")
    assert sum(provisional) < 0.7 * sum(final)


def test_the_lanes_scroll():
    before, after = (lane(picture(board_of(conversation(TURNS, end_s))), "S1") for end_s in (8, 8 + 4 * 15 * 0.016875))
    assert before.rindex("█") - after.rindex("█") == 4


def test_twelve_speakers_fit_80x24_with_their_names():
    rows = picture(board_of(conversation(in_turn(12), 18, then=[named(f"Person {n}", f"S{n}") for n in range(1, 13)])))
    assert all(f"Person {n} S{n} " in lane(rows, f"S{n}") for n in range(1, 13))


def test_with_more_speakers_than_rows_the_recent_stay_and_every_one_can_be_reached():
    board = board_of(conversation(in_turn(40, 0.5), 19))
    assert "▒" in lane(picture(board), "S40")
    assert says(board, "+ 25 more")
    for number in range(1, 41):
        assert "▸" in lane(picture(board), f"S{number}")
        board.select(1)


@pytest.mark.parametrize(
    "name", ["田中さんと鈴木さんと佐藤さん", "שרה כהן", "👩‍👩‍👧‍👦 é̂̃", "x" * 200, "\u200b", "[b]\x1b[2J\n\u202e"]
)
def test_no_name_moves_the_lanes_out_of_line(name):
    rows = picture(board_of(conversation(TURNS, 9, then=[named(name)])))
    ends = {cell_len(row[: row.index(" 0:0")]) for row in (lane(rows, "S1"), lane(rows, "S2"))}
    assert len(ends) == 1
    assert not CONTROLS.search("".join(rows))


texts = st.text(max_size=12) | st.sampled_from(["S1", "S2", "\x1b]0;x\x07", "[/]", "語" * 300, "S²"])
numbers = st.floats(-1, 30) | st.floats(allow_nan=False, allow_infinity=False)


def events_of(kind):
    table = {
        str: texts,
        float: numbers,
        int: st.integers(-1, 9),
        bool: st.booleans(),
        str | None: st.none() | texts,
    }
    table |= {list[str]: st.lists(texts), dict[str, str]: st.dictionaries(texts, texts)}
    table |= {
        dict[str, float]: st.dictionaries(texts, numbers),
        dict[str, list[float]]: st.dictionaries(texts, st.lists(numbers)),
    }
    table[list[RevisedTurn]] = st.lists(st.builds(RevisedTurn, table[str], table[float], table[float]), max_size=3)
    table |= {plain | msgspec.UnsetType: values | st.just(msgspec.UNSET) for plain, values in table.items()}
    fields = {field.name: table[field.type] for field in msgspec.structs.fields(kind)}
    return st.builds(kind, **fields | {"stream": st.sampled_from(["room", "\x1b[2J"]), "run": st.just("r1")})


@given(
    st.lists(st.one_of([events_of(kind) for kind in get_args(KnownEvent)]), max_size=12),
    st.integers(40, 200),
    st.integers(12, 60),
)
def test_whatever_anyone_publishes_is_drawn_at_any_size_without_control_codes(events, width, height):
    rows = picture(board_of([*conversation(TURNS, 1), *events]), width, height)
    assert len(rows) == height
    assert not CONTROLS.search("".join(rows))


def test_a_window_that_is_too_small_says_so():
    assert "Too small" in picture(board_of(conversation(TURNS, 9)), 30, 8)[0]


def test_a_gap_is_drawn_and_told():
    board = board_of(conversation([("S1", 0, 2)], 9, then=[Gap(start=4, end=6, reason="overload")]))
    assert lane(picture(board), "S1").count("╱") in (8, 9)
    assert says(board, "2.0 s of audio is missing (overload)")


def test_a_lost_connection_is_told_until_it_is_back():
    clock = Clock()
    board = board_of([*conversation(TURNS, 9), StreamWarning(code="disconnected", message="It is lost.")], clock)
    clock.now = 1000
    assert says(board, "DISCONNECTED") and says(board, "It is lost.") and says(board, "speaking unknown")
    board.add(StreamWarning(code="connected", message=""))
    assert not says(board, "DISCONNECTED")


def test_a_stream_whose_node_has_died_says_so_when_it_comes_to_the_front():
    will = StreamWarning(stream="zoo", run="old", code="node_offline", message="Its node is offline.")
    board = board_of([*conversation(TURNS, 2), retained("zoo"), will])
    assert not says(board, "offline")
    board.switch(1)
    assert says(board, "Its node is offline.") and not says(board, "LIVE")


def test_a_stream_that_stops_sending_is_not_shown_as_live():
    clock = Clock()
    board = board_of(conversation(TURNS, 9), clock)
    assert says(board, "LIVE")
    clock.now = 7
    assert says(board, "No audio has arrived for 7 s") and not says(board, "LIVE")


def test_a_watcher_tells_silence_from_the_frames():
    assert not says(board_of(conversation([("S1", 0, 2)], 9)), "Silent")
    assert says(board_of(conversation([("S1", 0, 2)], 14)), "Silent: nobody has spoken for 12 s")


def test_a_running_stream_comes_before_retained_ones_until_the_user_chooses():
    board = board_of([retained("attic", ended=True), retained("crashed"), *conversation(TURNS, 2)])
    assert says(board, "room (3 of 3)")
    board.switch(1)
    for event in conversation(TURNS, 2, stream="hall"):
        board.add(event)
    assert says(board, "attic (1 of 4)") and says(board, "ENDED")


def test_a_new_stream_takes_the_place_of_an_ended_one_and_a_new_run_starts_afresh():
    ended = conversation(TURNS, 9, then=[named("Ada"), StreamEnded(duration=9, reason="end", talk_time={})])
    assert says(board_of([*ended, *conversation(TURNS, 1, stream="zoo")]), "zoo (2 of 2)")
    assert not says(board_of([*ended, *conversation(TURNS, 1, run="r2")]), "Ada")


def test_more_streams_than_a_crowd_are_followed_while_they_run():
    board = board_of([retained(f"call{n}") for n in range(boards.CROWD_STREAMS + 50)])
    assert len(board.names) == boards.CROWD_STREAMS + 50


def test_the_streams_are_limited_and_the_one_in_front_stays(monkeypatch):
    monkeypatch.setattr(boards, "MAX_STREAMS", 100)
    board = board_of([*conversation(TURNS, 1), *(retained(f"call{n}") for n in range(boards.MAX_STREAMS + 50))])
    assert len(board.names) == boards.MAX_STREAMS
    assert board.view.name == "room" and "call0" not in board.names


def test_a_name_typed_for_an_earlier_run_is_refused():
    board = board_of(conversation(TURNS, 1))
    earlier = board.view
    board.add(conversation(TURNS, 1, run="r2")[0])
    with pytest.raises(streamseg.SettingsError, match="started again"):
        board.follow(earlier, "S1")


def test_the_floor_row_shows_a_name_where_the_speaker_has_one():
    rows = picture(board_of(conversation(TURNS, 9, then=[named("Ada")])))
    assert re.search("floor +Ada━+S2━+", "".join(rows))

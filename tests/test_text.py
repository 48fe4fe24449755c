import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg import (
    SettingsError,
    SpeakerNamed,
    check_speaker_name,
    check_stream_name,
    decode_event,
    fit_stream_name,
    printable,
    redact,
)
from streamseg.formats.event_lines import jsonl


@given(st.text())
def test_any_file_name_is_made_to_fit(text):
    name = fit_stream_name(text)
    assert check_stream_name(name) == name == fit_stream_name(name)


@pytest.mark.parametrize(
    ("text", "name"), [("Réunion (2)", "Reunion_2"), ("会议", "stream"), ("status", "status_"), ("_a-", "_a-")]
)
def test_fitted_names_stay_recognisable(text, name):
    assert fit_stream_name(text) == name


@pytest.mark.parametrize("name", ["", "a/b", "a+", "#", "a\n", "x" * 65, "status", "é"])
def test_bad_stream_names_are_refused(name):
    with pytest.raises(SettingsError):
        check_stream_name(name)


def test_speakers_names_are_one_form_of_any_text():
    assert check_speaker_name(" Zoe\u0308 <b>李</b> ") == "Zoë <b>李</b>"
    for bad in ("  ", "x" * 201, "\udcff"):
        with pytest.raises(SettingsError):
            check_speaker_name(bad)


def test_printable_text_moves_no_cursor():
    assert printable("a\x1b[2Jb\r\nc\x9b\u202eé👩\u200d💻") == "a [2Jb  c  é👩\u200d💻"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("no 'rtsp://admin:p@ss/w#d@cam:554/live'.", "no 'rtsp://***@cam:554/live'."),
        ("GET ws://host/v1/events?token=abc failed", "GET ws://host/v1/events?*** failed"),
        ("see http://host/path", "see http://host/path"),
    ],
)
def test_urls_lose_their_secrets(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("name", ["\x01\x1b", "\u200b\u200d", "\u202e", "\ufeff \u2060", "\u3164", "\ufe0f", "\xad"])
def test_a_name_must_show_something(name):
    with pytest.raises(SettingsError, match="invisible"):
        check_speaker_name(name)
    assert check_speaker_name(f"A{name}B") == f"A{name}B"


def test_json_lines_hold_nothing_that_a_terminal_obeys():
    event = SpeakerNamed(speaker="S1", name="".join(map(chr, range(0x2100))), score=1.0)
    line = jsonl(event).decode().removesuffix("\n")
    assert printable(line) == line
    assert "é" in line
    assert decode_event(line) == event

import json
import math
import re
import subprocess
from itertools import pairwise

import pytest
import srt
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from streamseg import CAPTION_FORMATS, Caption, decode_event
from tests.support import program

MARKUP = "a <b>bold</b> --> {\\an8} &amp; R&D"
NAME = "<i>Eve</i> & co\n\n\x1b[31m\x9b"


def caption(start=1.0, end=3.0, text="hello", speaker="S1", name=None):
    return Caption(start=start, end=end, speaker=speaker, name=name, text=text)


def render(format, *captions):
    writer = CAPTION_FORMATS[format]()
    starts = [c.start for c in captions[1:]] + [math.inf]
    return writer.header + "".join(map(writer.render, captions, starts))


def test_each_format_is_spelled_as_its_readers_expect():
    one = caption(3661.5, 3663.25, name="Zoë")
    assert render("text", one) == "01:01:01.5  Zoë: hello\n"
    assert render("vtt", one) == "WEBVTT\n\n01:01:01.500 --> 01:01:03.250\n<v Zoë>hello\n\n"
    assert render("srt", one) == "1\n01:01:01,500 --> 01:01:03,250\nZoë: hello\n\n"
    assert decode_event(render("jsonl", one)) == one


def test_every_webvtt_cue_has_a_voice():
    cues = webvtt.from_string(render("vtt", caption(), caption(4, 5, speaker=None), caption(6, 7, name="\x1b")))
    assert [cue.voice for cue in cues] == ["S1", "Unknown", "S1"]


def test_webvtt_text_and_names_stay_text():
    (cue,) = webvtt.from_string(render("vtt", caption(text=MARKUP, name=NAME)))
    assert (cue.voice, cue.text) == ("<i>Eve</i> & co [31m", MARKUP)


def test_srt_text_and_names_stay_text_and_a_plain_ampersand_stays_readable():
    (cue,) = srt.parse(render("srt", caption(text=MARKUP, name=NAME)))
    assert not re.search(r"<[^\u2060]|\{|&amp|-->", cue.content)
    assert "R&D" in cue.content
    assert cue.content.replace("\n", " ").replace("\u2060", "").replace("｛", "{") == f"<i>Eve</i> & co [31m: {MARKUP}"


@pytest.mark.parametrize("text", ["1 < 2", "a < b and c > d", "<i>x</i> <3", '<font color="red">x', "< i>a &lt; \\N"])
def test_ffmpeg_reads_a_less_than_sign_in_srt_as_one_and_opens_no_tag(text):
    command = [program("ffmpeg"), "-v", "error", "-f", "srt", "-i", "-", "-f", "ass", "-"]
    shown = subprocess.check_output(command, input=render("srt", caption(text=text)), encoding="utf-8")
    assert shown.splitlines()[-1].replace("\u2060", "").endswith(f",,S1: {text}")


def test_no_format_lets_a_name_command_the_terminal():
    for format in CAPTION_FORMATS:
        assert not set(render(format, caption(name=NAME + "\u202e"))) & set("\x1b\x9b\u202e")
    assert json.loads(render("jsonl", caption(name=NAME)))["name"] == NAME


def test_long_text_takes_two_even_lines():
    latin = "The clouds cleared just after midnight and we had five good hours"
    cues = webvtt.from_string(render("vtt", caption(text=latin), caption(4, 6, "雲" * 15 + "、" + "星" * 15)))
    assert cues[0].text == "The clouds cleared just after\nmidnight and we had five good hours"
    assert cues[1].text == "雲" * 15 + "、\n" + "星" * 15


def test_a_short_cue_stays_up_for_a_second_unless_the_next_is_due():
    cues = srt.parse(render("srt", caption(1.0, 1.2), caption(1.5, 1.5), caption(9.0, 9.1)))
    assert [(c.start.total_seconds(), c.end.total_seconds()) for c in cues] == [(1, 1.5), (1.5, 2.5), (9, 10)]


@given(st.lists(st.tuples(st.floats(0, 9), st.floats(0, 7), st.text(max_size=60), st.text(max_size=9)), max_size=6))
def test_independent_parsers_find_every_cue_in_order_and_apart(cues):
    captions = [caption(start, start + length, f"a{text}z", name=name) for start, length, text, name in cues]
    subrip = list(srt.parse(render("srt", *captions)))
    assert len(subrip) == len(webvtt.from_string(render("vtt", *captions))) == len(captions)
    assert all(cue.start < cue.end for cue in subrip)
    assert all(cue.end <= following.start for cue, following in pairwise(subrip))

"""What other recognisers write gives the text that they meant."""

import json

import pytest
import srt
import webvtt

from streamseg import Meeting, SettingsError, Turn, join_words, read_words
from streamseg.formats.transcripts.parser import TranscriptParser
from streamseg.transcript.text import width

SAID = ["Hello, everyone. Is the well-known price 3.5%?", "Yes. (Sadly, it is.)"]
TEXT = " ".join(SAID)
TURNS = [Turn("S1", 1.0, 8.0), Turn("S2", 11.0, 15.0)]


def timed(*turns):
    return [
        (word, turn.start + n / 4, turn.start + n / 4 + 0.25)
        for words, turn in zip(turns, TURNS, strict=False)
        for n, word in enumerate(words)
    ]


def items(words, key="word", scale=float):
    return [{key: word, "start": scale(start), "end": scale(end)} for word, start, end in words]


def parts(text):
    return text.split("|")


def ms(seconds):
    return round(seconds * 1000)


def offsets(words):
    return [{"text": word, "offsets": {"from": ms(start), "to": ms(end)}} for word, start, end in words]


def read(document, size=1 << 20):
    data = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
    data, parser = data.encode(errors="surrogateescape"), TranscriptParser("words")
    blocks = [data[at : at + size] for at in range(0, len(data), size)]
    found = [item for block in [*blocks, b""] for item in parser.feed(block)]
    for item in found:
        if isinstance(item, SettingsError):
            raise item
    return found


def meeting_of(document):
    words = [{"word": word.word, "start": word.start, "end": word.end} for word in read(document)]
    return Meeting.from_json(Meeting(turns=TURNS).add_words(words).to_json())


def lines(document):
    return [line[12:] for line in meeting_of(document).render("text").decode().split("\n\n")[0].splitlines()]


WORDS = timed(*map(str.split, SAID))
BARE = timed(parts("hello|everyone|is|the|well|known|price|3|5"), parts("yes|sadly|it|is"))
TOKENS = timed(
    parts(" Hel|lo|,| every|one|.| Is| the| well|-|known| price| |3|.|5|%|?"), parts(" Yes|.| (|Sad|ly|,| it| is|.)")
)
PHRASES = [(f" {text}", turn.start, turn.end) for text, turn in zip(SAID, TURNS, strict=True)]
DEEPGRAM = [item | {"word": "bare", "punctuated_word": item["word"]} for item in items(WORDS)]
SRT = f"""1
00:00:01,000 --> 00:00:08,000
<i>{SAID[0][:16]}</i>
{SAID[0][17:]}

2
00:00:11,000 --> 00:00:15,000
- {{\\an8}}{SAID[1]}
"""
WEBVTT = f"""WEBVTT

NOTE This is not said.

one
00:01.000 --> 00:08.000 line:0
<v Ada>{SAID[0].replace("%", "&#37;")}

two
00:11.000 --> 00:15.000
{SAID[1]}"""
DOCUMENTS = {
    "openai": {"text": TEXT, "words": items(BARE)},
    "tokens": {"segments": [{"words": items(TOKENS)}]},
    "tokens on lines": "".join(json.dumps(item) + "\n" for item in items(TOKENS)),
    "whisper.cpp": {"transcription": offsets(PHRASES)},
    "whisper.cpp by token": {"transcription": offsets([("", 0, 1), *TOKENS, (" [BLANK_AUDIO]", 15, 16)])},
    "whisper.cpp in full": {"transcription": [{"tokens": offsets([("[_BEG_]", 0, 0), *TOKENS, ("[_TT_9]", 15, 15)])}]},
    "transformers": {"chunks": [{"text": f" {word}", "timestamp": [start, end]} for word, start, end in WORDS]},
    "transformers without an end": {
        "chunks": [{"text": text, "timestamp": [start, None]} for text, start, _ in PHRASES]
    },
    "deepgram's words": DEEPGRAM,
    "deepgram": {
        "results": {"channels": [{"alternatives": [{"words": part}]} for part in (DEEPGRAM[7:], DEEPGRAM[:7])]}
    },
    "assemblyai": {"audio_duration": 15, "text": TEXT, "words": items(WORDS, "text", ms)},
    "assemblyai through a spreadsheet": {"audio_duration": 15, "words": items(WORDS, "text", lambda s: f"{ms(s)}.0")},
    "assemblyai's words": [item | {"confidence": 0.9} for item in items(WORDS, "text", ms)],
    "srt": SRT,
    "srt with doubled line ends": "\ufeff\r\n" + SRT.replace("\n", "\r\r\n"),
    "webvtt": WEBVTT,
}


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_every_format_gives_the_same_transcript(kind):
    assert lines(DOCUMENTS[kind]) == [f"S1: {SAID[0]}", f"S2: {SAID[1]}"]


@pytest.mark.parametrize("format", ["srt", "vtt", "json"])
def test_our_own_files_give_their_words_again(format):
    assert lines(meeting_of(SRT).render(format).decode()) == lines(SRT)


def test_python_reads_a_file_of_words(tmp_path):
    (tmp_path / "talk.srt").write_text(SRT, "utf-16")
    assert read_words(tmp_path / "talk.srt") == read(SRT)
    with pytest.raises(SettingsError, match=r"none\.srt cannot be read"):
        read_words(tmp_path / "none.srt")


def test_subtitles_are_the_same_however_their_bytes_are_cut():
    assert read("\n" + SRT, size=1) == read(SRT)


def test_rolling_captions_give_each_word_once_at_its_own_time():
    cues = [
        (0, 2, " \nso<00:00:01.500><c> then</c>"),
        (2, 2.01, "so then\n "),
        (2.01, 3, "so then\nwe<00:00:02.500><c> go</c>"),
    ]
    found = read("WEBVTT\n" + "".join(f"\n00:{a:06.3f} --> 00:{b:06.3f}\n{text}\n" for a, b, text in cues))
    assert [(word.word, word.start) for word in found] == [("so", 0), ("then", 1.5), ("we", 2.01), ("go", 2.5)]


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ({"text": TEXT}, "no timed words.*whisper.cpp.*AssemblyAI.*WebVTT"),
        (TEXT, "not JSON.*whisper.cpp.*AssemblyAI.*WebVTT"),
        ({"results": {"channels": [{}]}}, "channel 1 holds no words"),
        ("\n" + SRT.replace("00:00:15,000", "soon"), "line 8: its times cannot be read"),
        (SRT.replace("00:00:15", "00:00:05"), "line 7: it ends at 5 s"),
        (SRT.replace("Yes", "S\udced"), "line 8: it is not UTF-8"),
    ],
    ids=range(6),
)
def test_a_refusal_names_the_place_or_the_formats(document, problem):
    with pytest.raises(SettingsError, match=problem):
        read(document)


def test_a_word_that_the_text_lacks_does_not_cost_the_others_their_punctuation():
    words = items(timed(["one", "um", "two", "three", "four", "five"]))
    assert join_words(word.word for word in read({"text": "One, two: extra three, four. Five!", "words": words})) == (
        "One, um two: three, four. Five!"
    )


@pytest.mark.parametrize("has_text", [True, False])
def test_letters_that_were_timed_one_by_one_are_words_again(has_text):
    text = "我们2025年用iPhone开会，成本降了3.5%。"
    segment = {"words": items(timed(text)), "text": text if has_text else None}
    assert lines({"segments": [segment]}) == ["S1: 我们2025年用 iPhone 开会，成本降了3.5%。"]


def test_thai_keeps_the_spaces_that_end_its_sentences_and_is_broken_only_between_words():
    words = parts("สวัสดี|ครับ| วันนี้|เรา|จะ|พูด|ถึง|งบประมาณ|ของ|ปี|หน้า|และ|แผนการ|ตลาด|ของ|บริษัท")
    document = {"words": items(timed(words)), "text": "".join(words)}
    assert lines(document) == [f"S1: {''.join(words)}"]
    shown = [cue.content.removeprefix("S1: ") for cue in srt.parse(meeting_of(document).render("srt").decode())]
    assert shown == ["".join(words[:11]), "".join(words[11:])]
    assert max(map(width, shown)) <= 42 - len("S1: ")


def test_each_line_of_a_subtitle_runs_the_way_of_its_words_whatever_it_starts_with():
    hebrew = "בוקר טוב, שלחתי את הקובץ PDF אתמול בערב לכל הצוות."
    meeting = meeting_of(items(timed(hebrew.split(), ["Thanks."]))).rename("S2", "דנה")
    first, second = (cue.content for cue in srt.parse(meeting.render("srt").decode()))
    assert [line[0] + line[-1] for line in first.split("\n")] == ["\u200f\u200f"] * 2
    assert second == "\u200eדנה: Thanks."
    first, second = (cue.text for cue in webvtt.from_string(meeting.render("vtt").decode()))
    assert [line[0] for line in first.split("\n")] == ["\u200f"] * 2
    assert second == "Thanks."

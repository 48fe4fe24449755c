from rich.cells import cell_len

from streamseg import Caption, CaptionDraft, Revised, RevisedTurn, SpeakerMerged, SpeakerNamed
from tests.support.monitor_screen import Script, board_of, conversation, picture

TURNS = [("S1", 0, 4), ("S2", 4, 20)]
FIRST = Caption(start=1, end=3, speaker="S1", name=None, text="Good morning.")
SECOND = Caption(start=5, end=6, speaker="S2", name=None, text="Hello.")


def draft(text):
    return CaptionDraft(start=7, end=8, speaker="S2", name=None, text=text)


def pane(*events, feed=None, size=(80, 24)):
    """The rows under the pane's heading that hold any text, or None if there is no pane."""
    rows = picture(board_of(conversation(TURNS, 9, then=events)), *size, feed=feed)
    assert len(rows) == size[1]
    headings = [index for index, row in enumerate(rows) if "captions ─" in row]
    if not headings:
        return None
    assert max(map(cell_len, rows[headings[0] : -2])) <= size[0]
    return [row.strip() for row in rows[headings[0] + 1 : -2] if row.strip()]


def test_the_pane_is_there_only_if_words_have_come_or_will():
    transcribing = Script()
    transcribing.transcribes = True
    assert (pane(), pane(feed=transcribing)) == (None, [])


def test_each_draft_replaces_the_last_and_an_empty_one_takes_it_back():
    assert pane(FIRST, SECOND, draft("How"), draft("Who is")) == ["S1 Good morning.", "S2 Hello. Who is…"]
    assert pane(FIRST, draft("Hell"), SECOND, draft("")) == ["S1 Good morning.", "S2 Hello."]


def test_captions_follow_later_names_merges_and_revisions():
    assert pane(FIRST, SECOND, SpeakerNamed(speaker="S1", name="Ada", score=1))[0] == "Ada S1 Good morning."
    assert pane(FIRST, SECOND, SpeakerMerged(speaker="S2", into="S1")) == ["S1 Good morning. Hello."]
    revised = Revised(start=0, end=4, turns=[RevisedTurn("S3", 0, 4)])
    assert pane(FIRST, SECOND, revised) == ["S3 Good morning.", "S2 Hello."]


def test_a_long_turn_shows_its_end_and_still_says_whose_it_is():
    long = Caption(start=5, end=6, speaker="S2", name=None, text="語" * 200 + "。")
    first, last = pane(FIRST, long, draft("终"), size=(40, 12))
    assert first.startswith("S2 語") and last.endswith("。终…")

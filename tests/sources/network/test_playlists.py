"""What playlists say, and the place in one as it changes, with the time made up."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamseg.sources.network.hls_cursor import Cursor
from streamseg.sources.network.playlists import MediaPlaylist, Resource, Segment, parse
from tests.support.web import playlist

VIDEO = '#EXT-X-STREAM-INF:BANDWIDTH=900,CODECS="avc1.64001f,mp4a.40.2"\nvideo'
AUDIO = '#EXT-X-STREAM-INF:BANDWIDTH={0},CODECS="mp4a.40.2"\naudio{0}'
RENDITION = '#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="{}",NAME="n",DEFAULT={},URI="{}"'


def parsed(*lines):
    return parse(playlist(*lines).encode(), "http://a/")


@pytest.mark.parametrize(
    ("lines", "chosen"),
    [
        ([VIDEO, AUDIO.format(64), AUDIO.format(32)], "audio64"),
        ([VIDEO, AUDIO.format(2000)], "audio2000"),
        (["#EXT-X-STREAM-INF:BANDWIDTH=900\nrich", "#EXT-X-STREAM-INF:BANDWIDTH=64\nlean"], "lean"),
        (['#EXT-X-STREAM-INF:BANDWIDTH=1,CODECS="avc1.64001f"\nsilent', VIDEO], "video"),
        (
            [
                RENDITION.format("other", "YES", "other"),
                RENDITION.format("ours", "NO", "dubbed"),
                RENDITION.format("ours", "YES", "original"),
                VIDEO.replace("900", '900,AUDIO="ours"'),
            ],
            "original",
        ),
    ],
)
def test_audio_alone_is_preferred(lines, chosen):
    assert parse("\n".join(["#EXTM3U", *lines]).encode(), "http://a/") == f"http://a/{chosen}"


def test_keys_and_ranges_apply_as_the_rfc_says():
    first, second, third = parsed(
        "#EXT-X-MEDIA-SEQUENCE:7",
        '#EXT-X-MAP:URI="init",BYTERANGE="10@0"',
        '#EXT-X-KEY:METHOD=AES-128,URI="key"',
        '#EXT-X-KEY:METHOD=SAMPLE-AES,URI="skd://x",KEYFORMAT="com.apple.streamingkeydelivery"',
        "#EXTINF:1,\n#EXT-X-BYTERANGE:5@10\nall",
        '#EXT-X-KEY:METHOD=AES-128,URI="key2",IV=0X1f',
        "#EXTINF:1,\n#EXT-X-BYTERANGE:6\nall",
        "#EXT-X-KEY:METHOD=NONE\n#EXTINF:1,\nplain",
    ).segments
    assert first.header == Resource("http://a/init", range(10))
    assert first.resource == Resource("http://a/all", range(10, 15), "http://a/key", 7)
    assert second.resource == Resource("http://a/all", range(15, 21), "http://a/key2", 31)
    assert third.resource == Resource("http://a/plain")


def test_flaws_that_do_not_matter_lose_no_segment():
    found = parsed(
        "#EXT-X-TARGETDURATION:2.5", "#EXT-X-VERSION:x", "#EXT-X-PROGRAM-DATE-TIME:now", "#EXTINF:2", "a", "b"
    )
    assert [(each.resource.url, each.seconds) for each in found.segments] == [("http://a/a", 2), ("http://a/b", 2.5)]


def test_other_encryption_is_named():
    with pytest.raises(OSError, match="AES-128"):
        parsed('#EXT-X-KEY:METHOD=SAMPLE-AES,URI="key"', "#EXTINF:1,", "a")


TAGS = "INF -X-BYTERANGE -X-KEY -X-MAP -X-MEDIA -X-MEDIA-SEQUENCE -X-STREAM-INF -X-PROGRAM-DATE-TIME -X-TARGETDURATION"
VALUES = '|1|-1|nan|inf|1e99|1@|9@9|URI="a"|METHOD=AES-128|IV=g|BANDWIDTH=inf|BYTERANGE="0"|TYPE=AUDIO|0001-01-01|='
LINES = st.sampled_from(["a", "http://[", "#EXT-X-GAP"]) | st.builds(
    "#EXT{}:{}".format,
    st.sampled_from(TAGS.split()),
    st.lists(st.sampled_from(VALUES.split("|")), max_size=2).map(",".join),
)


@given(st.lists(LINES, max_size=6))
def test_any_playlist_is_usable_or_an_os_error(lines):
    with contextlib.suppress(OSError):
        found = parsed(*lines)
        assert isinstance(found, str) or all(0 < each.seconds <= 86_400 for each in found.segments)


def window(first, end, seconds=2.0):
    return MediaPlaylist([Segment(n, seconds, Resource(str(n))) for n in range(first, end)], 10, False)


def follow(cursor, listed, now, content=b"old", is_new=False):
    """Returns the numbers that were read, and the seconds that were lost before them."""
    due = cursor.due(listed, now, lambda _: content, is_new_connection=is_new)
    for segment in due.segments:
        cursor.advance(segment, content)
    return [segment.number for segment in due.segments], due.skipped_s


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 2), st.booleans()), max_size=12))
def test_what_is_read_and_what_is_lost_add_up_whatever_the_outages_and_stale_copies(steps):
    cursor, end, read, lost_s = Cursor(), 6, [], 0
    for grown, stale, is_new in [(0, 0, True), *steps, (0, 0, False)]:
        end += grown
        numbers, skipped_s = follow(cursor, window(end - stale - 4, end - stale), 2.0 * end, is_new=is_new)
        read, lost_s = read + numbers, lost_s + skipped_s
    assert read == sorted(set(read)) and 2.0 * len(read) + lost_s == 2.0 * (end - 3)


@pytest.mark.parametrize("first", [0, 1, 1_700_000_000])
@pytest.mark.parametrize("old_end", [4, 5, 900])
def test_a_new_broadcast_is_placed_by_the_time_that_has_passed(first, old_end):
    cursor = Cursor()
    follow(cursor, window(old_end - 3, old_end), 100)
    assert follow(cursor, window(first, first + 5), 130, b"new", is_new=True) == ([*range(first, first + 5)], 20)


def test_dates_give_the_length_of_segments_that_were_never_listed():
    def dated(number, time):
        return parsed(
            f"#EXT-X-MEDIA-SEQUENCE:{number}", f"#EXT-X-PROGRAM-DATE-TIME:2020-01-01T{time}Z", "#EXTINF:2,\na"
        )

    cursor = Cursor()
    follow(cursor, dated(0, "10:00:00"), 0)
    assert follow(cursor, dated(3, "10:00:09.5"), 10) == ([3], 7.5)


def test_byte_ranges_that_slid_by_under_an_unchanged_sequence_number_are_lost():
    def ranges(*starts):
        return parsed(*(f"#EXTINF:1,\n#EXT-X-BYTERANGE:100@{start}\nall" for start in starts))

    cursor = Cursor()
    follow(cursor, ranges(0, 100), 0)
    assert follow(cursor, ranges(500, 600), 5) == ([5, 6], 3)

"""Rules for text that comes from users: its encoding, stream names, speakers' names and URLs."""

import codecs
import json
import re
import unicodedata

from streamseg.errors import SettingsError

MAX_NAME_CHARACTERS = 200
_STREAM_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*://)(?P<user>\S*@)?(?P<place>[^\s?#]*)(?P<query>[?#][^\s'\"]*)?")
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"  # These are Hangul's fillers and Braille's blank.
_RAW_IN_JSON = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def text_decoder(head: bytes, errors: str = "strict") -> codecs.IncrementalDecoder:
    """Return the decoder for a user's file that starts with `head`.

    It may be UTF-8, -16 or -32, with or without a mark.
    """
    return codecs.getincrementaldecoder(json.detect_encoding(head))(errors)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Return the text of a user's whole file. `errors` is as for `bytes.decode`."""
    return text_decoder(data, errors).decode(data, final=True)


def check_stream_name(name: str) -> str:
    """Return `name` if it can stand in a topic and a route."""
    if not _STREAM_NAME.fullmatch(name):
        shown = name if len(name) <= 24 else f"{name[:24]}..."  # The message has to fit a WebSocket's close frame.
        raise SettingsError(f"The stream name {shown!r} is not usable.", "Use 1 to 64 of A-Z, a-z, 0-9, _ and -.")
    if name == "status":
        raise SettingsError("The stream name 'status' is reserved.", "Choose another.")
    return name


def fit_stream_name(text: str) -> str:
    """Return the nearest valid stream name to `text`, such as a file's stem."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    if not _STREAM_NAME.fullmatch(bare):
        bare = re.sub(r"[^A-Za-z0-9_-]+", "_", bare).strip("_")[:64] or "stream"
    return "status_" if bare == "status" else bare


def check_speaker_name(name: str) -> str:
    """Return a person's name in composed form (NFC), without the space around it. Any script will do."""
    name = name.strip()
    if len(name) <= 8 * MAX_NAME_CHARACTERS:  # Composing takes time in the square of the length.
        name = unicodedata.normalize("NFC", name)
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise SettingsError(f"A name takes 1 to {MAX_NAME_CHARACTERS} characters; this one has {len(name)}.")
    if any(unicodedata.category(c) == "Cs" for c in name):
        raise SettingsError("The name is not valid Unicode.", "Give it in UTF-8.")
    if not is_visible(name):
        raise SettingsError("The name has only control or invisible characters.", "Give one that can be read.")
    return name


def is_visible(text: str) -> bool:
    """Return whether `text` shows anything. Characters that are newer than this Python are taken to."""
    unseen = ("Cc", "Cf", "Cs", "Zs", "Zl", "Zp", "Mn")
    return any(unicodedata.category(c) not in unseen and c not in _BLANK_LETTERS for c in text)


def printable(text: str) -> str:
    """Return `text` on one line, with nothing that a terminal would obey: control characters become spaces."""
    return _UNPRINTABLE.sub(" ", text)


def printable_json(data: bytes) -> bytes:
    """Return the same JSON value, with escapes for what a terminal would obey and JSON itself leaves raw."""
    if data.isascii() and b"\x7f" not in data:
        return data
    return _RAW_IN_JSON.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data)


def redact(text: str) -> str:
    """Return `text` with the credentials and the query of every URL in it hidden."""
    return _URL.sub(
        lambda m: f"{m['scheme']}{'***@' if m['user'] else ''}{m['place']}{'?***' if m['query'] else ''}", text
    )

"""The text messages of our own protocol."""

from typing import TypeAlias

import msgspec

from streamseg import Event, SettingsError, StreamWarning


class End(msgspec.Struct, tag="end"):
    """No more audio will come."""


class Name(msgspec.Struct, tag="name"):
    speaker: str
    name: str
    stream: str | None = None


class Unname(msgspec.Struct, tag="unname"):
    speaker: str
    stream: str | None = None


class Remember(msgspec.Struct, tag="remember"):
    """Name a speaker, and store them as a known voice. With `replace`, another voice of that name is given up."""

    speaker: str
    name: str
    stream: str | None = None
    replace: bool = False


class Merge(msgspec.Struct, tag="merge"):
    speaker: str
    into: str
    stream: str | None = None


class Words(msgspec.Struct, tag="words"):
    """The producer's own recogniser found these. They stay JSON, as decoding all at once could stall every stream."""

    words: msgspec.Raw


class _Anything(msgspec.Struct):
    type: msgspec.Raw = msgspec.Raw(b"null")


Relabel: TypeAlias = Name | Unname | Remember | Merge
Message: TypeAlias = End | Relabel | Words
_decoder: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


def parse(text: str) -> Message | None:
    """An object without a `type`, such as LiveKit's `{"muted": true}`, gives None. Others raise `SettingsError`."""
    try:
        return None if bytes(msgspec.json.decode(text, type=_Anything).type) == b"null" else _decoder.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SettingsError(
            f"A text message was ignored: {str(error)[:200]}.",
            "Send audio in binary frames. Text takes JSON of the type end, name, unname, remember, merge or words.",
        ) from None


def warning_after(last: Event, code: str, message: str) -> StreamWarning:
    """Make a warning for one client alone. It repeats the stream, run and `seq` of the `last` event sent to it."""
    return StreamWarning(stream=last.stream, run=last.run, seq=last.seq, code=code, message=message)

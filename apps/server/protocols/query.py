"""The values in a route's query. Keys that the server does not know are the client's own business."""

import contextlib
from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.datastructures import QueryParams
from starlette.types import Scope

from streamseg import SettingsError, check_stream_name

from ..admission.refusal import Refusal

MAX_QUERY_BYTES = 16_384
"""Deepgram's clients may send 500 tokens of keyterms, each percent-encoded and under its own key."""
_MAX_NUMBER_CHARACTERS = 32
_REMEDIES = {int: "a whole number", float: "a number", bool: "1 or 0"}


def query_of(scope: Scope) -> QueryParams:
    if len(scope["query_string"]) > MAX_QUERY_BYTES:
        raise Refusal("query", "The query is too long.", f"Keep it within {MAX_QUERY_BYTES} bytes.")
    return QueryParams(scope["query_string"])


def query_values(query: QueryParams, kinds: Mapping[str, type]) -> dict[str, Any]:
    """Return the keys of `kinds` that have a value, each converted to its type."""
    values: dict[str, Any] = {}
    for key, kind in kinds.items():
        if text := query.get(key):
            value = _number(text) if kind in (int, float) else text
            try:
                values[key] = msgspec.convert(value, kind, strict=kind is not bool)
            except msgspec.ValidationError:
                raise Refusal("query", f"{key} is {text[:32]!r}.", f"Give {_REMEDIES[kind]}.") from None
    return values


def _number(text: str) -> float | str:
    """People write `.5` and `+5`, which msgspec, going by JSON's grammar, would refuse."""
    for kind in (int, float) if len(text) <= _MAX_NUMBER_CHARACTERS else ():
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def checked_name(name: str) -> str:
    try:
        return check_stream_name(name)
    except SettingsError as error:
        raise Refusal.of("name", error) from None

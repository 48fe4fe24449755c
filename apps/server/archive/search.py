"""The index of each meeting's words and names.

It is a plain table, because SQLite's own full-text index keeps deleted words on the disk before version 3.42.
"""

import re
import sqlite3
import unicodedata

import msgspec

MAX_QUERY_TERMS = 16
PREFIX_BYTES = 3
"""A word of a query that is this long in UTF-8 also finds the words that begin with it."""
_TERM_CHARACTERS = 40
_COMMON_ROWS = 3000
_ACCENTS = re.compile("[\u0300-\u036f]")
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uf900-\ufaff\U00020000-\U000323af]+")


def terms_of(text: str) -> set[str]:
    """Return the words without case or accents. A script without spaces gives each character and each pair of them."""
    words, runs = _split(text)
    return {*words, *(run[at : at + length] for run in runs for at in range(len(run)) for length in (1, 2))}


def add_terms(connection: sqlite3.Connection, number: int, terms: set[str], *, replace: bool = False) -> None:
    """With `replace`, the meeting loses every other term."""
    values = {"number": number, "terms": msgspec.json.encode(sorted(terms)).decode()}
    if replace:
        connection.execute(
            "DELETE FROM terms WHERE meeting = :number AND term NOT IN (SELECT value FROM json_each(:terms))", values
        )
    connection.execute("INSERT OR IGNORE INTO terms SELECT value, :number FROM json_each(:terms)", values)


def conditions(connection: sqlite3.Connection, query: str) -> list[tuple[str, list[str]]]:
    """Return the SQL condition, and its values, under which a row of `meetings` has every word of `query`."""
    words, runs = _split(query)
    pairs = [run[at : at + 2] for run in runs for at in range(max(len(run) - 1, 1))]
    ranges = {word: word + "\U0010ffff" * (len(word.encode()) >= PREFIX_BYTES) for word in words}
    ranges |= {pair: pair for pair in pairs}
    bounds = [list(each) for each in ranges.items()][:MAX_QUERY_TERMS]
    return [(_has_term(connection, each), each) for each in bounds] or [("FALSE", [])]


def _has_term(connection: sqlite3.Connection, bounds: list[str]) -> str:
    """A rare term gives its meetings. For a common one, trying the newest meetings fills a page sooner."""
    rows = "SELECT meeting FROM terms WHERE term BETWEEN ? AND ?"
    (count,) = connection.execute(f"SELECT count(*) FROM ({rows} LIMIT {_COMMON_ROWS})", bounds).fetchone()
    return f"number IN ({rows})" if count < _COMMON_ROWS else f"EXISTS ({rows} AND meeting = number)"


def _split(text: str) -> tuple[list[str], list[str]]:
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    words = re.findall(r"[^\W_]+", _UNSPACED.sub(" ", text))
    return [word[:_TERM_CHARACTERS] for word in words], _UNSPACED.findall(text)

"""Plays an HTTP URL by what it holds: audio, a list of other URLs, or an HLS playlist."""

import contextlib
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from streamseg.audio.items import Item, Notice
from streamseg.errors import SourceError
from streamseg.sources.network import playlists
from streamseg.sources.network.address import URL_REMEDY, Address
from streamseg.sources.network.download import Download, play
from streamseg.sources.network.hls import HlsPlayer
from streamseg.sources.network.http_client import HttpClient, Refused
from streamseg.sources.reconnect import Attempt, ConnectionLost, Fatal, reconnecting
from streamseg.sources.request import Request
from streamseg.sources.worker import Worker

HTTP_TIMEOUT_S = 15.0
MAX_NESTED_PLAYLISTS = 4

_SNIFF_BYTES = 1024
_OTHER_TEXT = re.compile(rb"(\xef\xbb\xbf)?\s*(<!doctype|<html|<\?xml|<mpd|ffconcat )", re.IGNORECASE)


def read_http(address: Address, request: Request, live: bool, worker: Worker) -> Iterator[Item]:
    try:
        client = HttpClient(worker, HTTP_TIMEOUT_S)
    except OSError as error:
        raise ConnectionLost(
            address.label, error, "Check the environment variables for proxies and certificates."
        ) from None
    with contextlib.closing(client):
        yield from reconnecting(partial(_Player(client, request, live).connect, address.url), request.label, worker)


class _Player:
    """It outlasts connections, so that a new one goes on from where the last one stopped.

    A `place` says where a URL was found: its number in each of the lists that led to it.
    """

    def __init__(self, client: HttpClient, request: Request, live: bool) -> None:
        self._client, self._request, self._live = client, request, live
        self._hls_players: dict[tuple[int, ...], HlsPlayer] = {}
        self._begun: set[tuple[int, ...]] = set()
        self._done: set[tuple[tuple[int, ...], str]] = set()

    def connect(self, url: str, attempt: Attempt) -> Iterator[Item]:
        try:
            yield from self._play(url, attempt, (), 0)
        except OSError as error:
            raise ConnectionLost(self._request.label, error, URL_REMEDY) from None

    def _play(self, url: str, attempt: Attempt, place: tuple[int, ...], depth: int) -> Iterator[Item]:
        with contextlib.closing(Download(self._client, url)) as download:
            if not playlists.is_playlist(head := download.head(_SNIFF_BYTES)):
                if _OTHER_TEXT.match(head):
                    raise OSError("it is neither audio nor an M3U, PLS or HLS playlist (Invalid data)")
                yield from play(download, self._client, self._request, self._live, attempt)
                return
            if depth == MAX_NESTED_PLAYLISTS:
                raise Refused(f"its playlists are nested over {MAX_NESTED_PLAYLISTS} deep")
            found = playlists.parse(download.whole(playlists.MAX_PLAYLIST_BYTES), download.url)
        if isinstance(found, str):
            yield from self._play(found, attempt, place, depth + 1)
        elif isinstance(found, list):
            yield from self._play_in_turn(found, attempt, place, depth + 1)
        else:
            hls_player = self._hls_players.setdefault(place, HlsPlayer(self._client, self._request))
            yield from hls_player.items(url, found, attempt)
            del self._hls_players[place]

    def _play_in_turn(self, links: list[str], attempt: Attempt, within: tuple[int, ...], depth: int) -> Iterator[Item]:
        """A link that gives no audio is passed over with a warning, as a station's list names its spare servers."""
        notices: list[Notice] = []
        failure: Exception | None = None
        must_retry = False
        for number, link in enumerate(links, 1):
            if ((place := (*within, number)), link) in self._done:
                continue
            has_audio = False
            try:
                for item in self._play(link, attempt, place, depth):
                    if not has_audio and isinstance(item, np.ndarray):
                        has_audio = True
                        self._begun.update((within, place))
                        yield from notices
                        notices.clear()
                    yield item
                self._done.add((place, link))
            except (OSError, SourceError) as error:
                if has_audio or isinstance(error, Fatal):
                    raise
                if isinstance(error, Refused) and not attempt.follows_loss:
                    raise Fatal.refused(self._request.label, error) if self._begun else error from None
                failure, must_retry = failure or error, must_retry or place in self._begun
                reason = error if isinstance(error, OSError) else "it is not audio"
                notices.append(self._request.missing(f"entry {number} of its list", reason))
        if failure and (must_retry or within not in self._begun):
            raise failure
        yield from notices

"""The direct way through the WebSocket gives and sends exactly what the library's own way does."""

import asyncio
import itertools
from unittest.mock import Mock

import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from uvicorn.server import ServerState
from websockets.client import ClientProtocol
from websockets.uri import parse_uri

from streamseg.apps.server.process.websocket import DirectWebSocket
from streamseg.apps.server.streams.connection import Connection

SIZES = st.sampled_from([0, 1, 125, 126, 127, 3200, 65535, 65536, 70000])
MESSAGES = st.tuples(st.sampled_from(["binary", "text", "fragments", "ping"]), SIZES)


async def converse(script, cuts=(), *, reply=()):
    """Send the bytes that `script` makes with a client. Returns the messages, the direct count, and the client."""
    messages, direct, feeding = [], [], []

    def take(message):
        messages.append(message)
        direct.extend(feeding)
        return message is None or len(messages) % 3 == 0

    async def app(scope, receive, send):
        await (connection := Connection(scope, receive, send, from_peer=False)).accept()
        await connection.send_all(reply)
        while connection.close_code is None:
            await connection.receive_until(take)
        client.close_seen = connection.close_code

    client = ClientProtocol(parse_uri("ws://localhost/"), max_size=None)
    transport = Mock(write=client.receive_data, get_extra_info=lambda *_: None, is_closing=lambda: False)
    socket = DirectWebSocket(uvicorn.Config(app, log_config=None, proxy_headers=False), state := ServerState(), {})
    socket.connection_made(transport)
    client.send_request(client.connect())
    socket.data_received(b"".join(client.data_to_send()))
    await asyncio.sleep(0)
    data = script(client)
    edges = sorted({0, len(data), *(cut % len(data) for cut in cuts)})
    for start, end in itertools.pairwise(edges):
        feeding.append(True)
        socket.data_received(data[start:end])
        feeding.clear()
        await asyncio.sleep(0)
    socket.connection_lost(None)
    await asyncio.gather(*state.tasks)
    return messages[:-1], len(direct), client


@given(st.lists(MESSAGES, min_size=1, max_size=12), st.lists(st.integers(0, 20) | st.integers(0, 1 << 20), max_size=20))
def test_messages_come_whole_and_in_order_wherever_the_bytes_are_cut(kinds, cuts):
    expected = []

    def script(client):
        for number, (kind, size) in enumerate(kinds):
            data = bytes([number]) * size
            if kind == "ping":
                client.send_ping(data[:125])
                continue
            expected.append(data.decode() + "é" if kind == "text" else data)
            if kind == "text":
                client.send_text(expected[-1].encode())
            elif kind == "binary":
                client.send_binary(data)
            else:
                client.send_binary(data[:1], fin=False)
                client.send_continuation(data[1:], fin=True)
        return b"".join(client.data_to_send())

    assert asyncio.run(converse(script, cuts))[0] == expected


async def test_whole_packets_wake_no_task():
    assert (await converse(lambda _: b"\x82\x81\0\0\0\0a" * 2, [3, 9]))[:2] == ([b"a", b"a"], 2)


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        (b"\x82\x01a", 1002),
        (b"\xc2\x81\0\0\0\0a", 1002),
        (b"\x02\x81\0\0\0\0a\x82\x81\0\0\0\0a", 1002),
        (b"\x81\x81\0\0\0\0\xff", 1007),
        (b"\x82\xff\x7f" + bytes(11), 1009),
    ],
    ids=["no mask", "a reserved bit", "inside a message", "not UTF-8", "too long"],
)
async def test_a_bad_frame_is_refused_as_the_standard_says(frames, code, caplog):
    messages, _, client = await converse(lambda _: frames, [7])
    assert (messages, client.close_seen) == ([], code)
    caplog.clear()  # Only the daemon silences uvicorn's report of bad UTF-8.


async def test_texts_of_each_length_reach_the_client():
    texts = [b"a" * size for size in (0, 125, 126, 65535, 65536)]
    *_, client = await converse(lambda _: b"\x89\x80\0\0\0\0", reply=texts)
    assert [frame.data for frame in client.events_received()[1:-1]] == texts

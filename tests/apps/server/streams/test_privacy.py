"""What a client's stream shows to others, and what it leaves behind."""

import asyncio
import json
import uuid

from tests.support import free_port
from tests.support.broker import Broker
from tests.support.server import of_type, serving, silence, tones, until

DEEPGRAM = "/v1/listen?encoding=linear16&sample_rate=16000&punctuate=true"


async def test_a_deepgram_clients_transcript_is_for_that_client_alone(recogniser, tmp_path):
    with Broker(tmp_path) as broker:
        async with broker.listen() as inbox, serving(server_asr_model="scripted", mqtt=broker.url) as server:
            watcher, client = await server.watch(), await server.connect(DEEPGRAM)
            await client.play(tones((1, 0.5, 1.5)) + silence(3))
            await client.read("Results", lambda result: result["is_final"] and "W1." in json.dumps(result))
            (name,) = server.service.streams
            meeting = (await server.get(f"/v1/streams/{name}/meeting")).json()
            assert (len(meeting["turns"]), meeting.get("words")) == (1, None)
            await client.finish()
            assert (await server.get(f"/v1/streams/{name}/meeting")).status_code == 404
            await server.stream("room", tones((1, 0.5, 1.5)), "captions=1")
            await watcher.read("stream_ended", lambda event: event["stream"] == "room")
            await inbox.until(lambda: of_type(inbox.events("streamseg/room/events"), "stream_ended"))
    for seen in (watcher.events, inbox.events("streamseg/+/events")):
        assert {event["stream"] for event in seen if "W1." in json.dumps(event)} == {"room"}


async def test_only_a_lasting_name_gets_a_home_assistant_device(recogniser, tmp_path):
    port = free_port()
    with Broker(tmp_path) as broker:
        settings = {"mqtt": broker.url, "home_assistant": True, "audiosocket_port": port}
        async with serving(server_asr_model="scripted", **settings) as server:
            for name in ("kitchen", "hall-a4cf12b3c4d5", "browser-x7k2", f"call-{uuid.uuid4()}", uuid.uuid4().hex):
                await server.connect(f"/v1/streams/{name}")
            await server.connect(DEEPGRAM + "&channels=2&multichannel=true")
            for parameters in ({}, {"name": "front-desk"}):
                call = await server.connect("/v1/twilio")
                await call.send({"event": "start", "start": {"callSid": "CA1", "customParameters": parameters}})
            _, asterisk = await asyncio.open_connection("127.0.0.1", port)
            asterisk.write(b"\x01\x00\x10" + uuid.uuid4().bytes)
            await until(lambda: len(server.service.streams) == 10)
            async with broker.listen() as inbox:
                await inbox.until(lambda: len({state["stream"] for state in inbox.events("+/+/state")}) == 10)
                before = len(inbox.payloads("+/device/+/config"))
                await inbox.client.publish("homeassistant/status", b"online", qos=1)
                await inbox.until(lambda: len(inbox.payloads("+/device/+/config")) > before)
            asterisk.close()
        devices = {json.loads(config)["device"]["name"] for config in (await broker.retained("+/device/#")).values()}
    assert devices == {"kitchen", "hall-a4cf12b3c4d5", "front-desk-inbound"}

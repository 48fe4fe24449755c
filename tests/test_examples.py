"""The programs in examples/ run, on real speech."""

import asyncio
import importlib
import json
import os
import re
import sys

import numpy as np
import pytest
import yaml

from streamseg import Engine, MqttSink, Settings
from streamseg.mqtt.home_assistant import discovery
from tests.support import ROOT, lines, speech
from tests.support.broker import Broker
from tests.support.recordings import s16le
from tests.support.scripted_pipeline import scripted, voices
from tests.support.server import until
from tests.support.whisper import fetch

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.mark.slow
async def test_a_pipecat_agent_gets_the_speaker_on_its_recognisers_transcripts(example, models, tmp_path, capsys):
    os.mkfifo(call := tmp_path / "call")
    agent = asyncio.create_task(example("pipecat_agent").main(str(call), None, str(fetch())))
    with await asyncio.to_thread(open, call, "wb") as pipe:
        for start, end, expected in [(11.1, 14.6, "S1: .*village"), (21.8, 24.8, "S2: .*Monday")]:
            await asyncio.to_thread(pipe.write, s16le(np.pad(speech(start_s=start, end_s=end), (0, 24_000))))
            assert re.match(expected, await until(lambda: capsys.readouterr().out))
    await agent


@pytest.mark.slow
@pytest.mark.parametrize("stored", [True, False])
async def test_a_pipecat_agent_soon_hears_all_of_its_user_and_nobody_else(example, models, tmp_path, stored):
    from pipecat.frames.frames import InputAudioRawFrame
    from pipecat.tests.utils import run_test

    class Gate(example("pipecat_only_user").OnlyUser):
        is_deciding = False

        async def _is_user(self, frames):
            self.is_deciding = True
            answer, self.is_deciding = await super()._is_user(frames), False
            return answer

        async def process_frame(self, frame, direction):
            """The next frame comes once the last has been dealt with, as on a machine that keeps up."""
            await super().process_frame(frame, direction)
            if isinstance(frame, InputAudioRawFrame):
                await self._stream.drain()
                while len(self._stream.events) or self.is_deciding:
                    await asyncio.sleep(0.001)
                waits.append(self._stream.received - self._held[0][0] if self._held else 0)

    turns = [("cori", 0.2, 1), ("john", 0.3, 1.3), ("cori", 1, 4.5), ("john", 2, 5)][: 4 if stored else 2]
    parts = [s16le(np.pad(speech(f"solo-{name}", start, end), (0, 12000))) for name, start, end in turns]
    sent, sample, waits = b"".join(parts), speech("solo-cori", start_s=7), []
    frames = [InputAudioRawFrame(sent[start : start + 640], 16000, 1) for start in range(0, len(sent), 640)]
    async with Engine(voices=str(tmp_path / "voices.json")) as engine:
        if stored:
            await engine.enroll("Cori", sample, rate=16000)
        gate = Gate(engine, "Cori", None if stored else sample)
        passed, _ = await run_test(gate, frames_to_send=frames, start_timeout=30)
    passed_on = b"".join(frame.audio for frame in passed if isinstance(frame, InputAudioRawFrame))
    assert len(passed_on) == len(sent) and max(waits) < 1.5
    for (name, *_), part in zip(turns, parts, strict=True):
        said, got, passed_on = (
            np.frombuffer(part, "<i2"),
            np.frombuffer(passed_on[: len(part)], "<i2"),
            passed_on[len(part) :],
        )
        loud = np.abs(said) > 300
        assert (got[loud] == (said[loud] if name == "cori" else 0)).all()


def test_whisperx_gets_a_table_that_tells_its_sentences_apart(example, models):
    table = example("whisperx_speakers").speaker_table(speech())
    assert list(table.columns) == ["start", "end", "speaker"]

    def speaker(start, end):  # WhisperX takes whoever overlaps longest.
        return (table.end.clip(start, end) - table.start.clip(start, end)).groupby(table.speaker).sum().idxmax()

    found = {(voice, speaker(start, end)) for voice, start, end, _ in lines() if end - start > 2}
    assert found == {("john", "S1"), ("ljspeech", "S2")}


async def test_an_mqtt_subscriber_follows_the_floor_from_mid_stream(tmp_path):
    async def line():
        return (await asyncio.wait_for(follower.stdout.readline(), 60)).decode().strip()

    with Broker(tmp_path) as broker:
        async with Engine(pipeline=scripted, mqtt=broker.url, embedder="none") as engine, MqttSink(engine):
            stream = engine.open("office")
            await stream.write(voices((1, 0, 3)))
            command = sys.executable, EXAMPLES / "mqtt_floor.py", broker.url
            follower = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
            try:
                assert await line() == "office: S1 has the floor"
                await stream.write(voices((2, 0, 3)))
                assert await line() == "office: S2 has the floor"
                await stream.name_speaker("S2", "Ada")
                assert await line() == "office: Ada has the floor"
                stream.end()
                assert await line() == "office: nobody has the floor"
            finally:
                follower.kill()
                await follower.wait()


def test_the_home_assistant_automations_watch_entities_that_discovery_makes():
    config = json.loads(discovery(Settings(), "node", "kitchen").payload)
    made = {
        f"{entity['platform']}.{config['device']['name']} {entity['name']}".lower().replace(" ", "_")
        for entity in config["components"].values()
    }
    automations = yaml.safe_load((EXAMPLES / "home_assistant.yaml").read_text())
    triggers = [trigger for automation in automations for trigger in automation["triggers"]]
    assert len(triggers) == 3 and {trigger["entity_id"] for trigger in triggers} <= made
    assert [trigger["to"] for trigger in triggers] == [
        "on",
        ["off", "unavailable"],
        "Ada",
    ]  # Unquoted, on would be True.

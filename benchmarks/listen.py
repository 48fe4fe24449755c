"""Deepgram's live route: the delay from a word's end to its first result, and to its final one.

    python -m benchmarks.listen [--size tiny] [--recording FILE] [SERVE_FLAG...]

It starts `streamseg serve` and speaks to it in real time. The words' times are the recogniser's own. A word's first
result is the first, interim or final, that has a word which reaches its middle. A second client watches the stream's
frames, to show whether transcription delays a hop; a run without transcription gives the figure to compare with.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import streamseg
from tests import support
from tests.support import model_files, whisper
from tests.support.server import daemon

MOST_FIRST_S, MOST_FINAL_S = 2.0, 4.0
PACKET_BYTES = 640
BYTES_PER_S = 32_000
SILENCE_S = 3
LISTEN = "/v1/listen?encoding=linear16&sample_rate=16000&language=en&diarize=true&interim_results=true"


async def decoded(recording):
    async with streamseg.Source(recording) as source:
        samples = np.concatenate([chunk async for chunk in source if isinstance(chunk, np.ndarray)])
    return np.round(samples.clip(-1, 1) * 32767).astype("<i2").tobytes() + bytes(SILENCE_S * BYTES_PER_S)


async def converse(server, path, audio):
    """The client's messages and the stream's events, each with the time of its arrival on the audio's clock."""
    watcher, client = await server.watch(), await server.connect(path)
    zero = time.monotonic()

    async def speak():
        for start in range(0, len(audio), PACKET_BYTES):
            await asyncio.sleep(zero + (start + PACKET_BYTES) / BYTES_PER_S - time.monotonic())
            await client.send(audio[start : start + PACKET_BYTES])
        await client.send(b"")

    async def read(socket):
        timed = []
        async for text in socket:
            timed.append((time.monotonic() - zero, message := json.loads(text)))
            if message["type"] == "stream_ended":
                break
        return timed

    _, messages, events = await asyncio.gather(speak(), read(client.socket), read(watcher.socket))
    watcher.drop()
    return messages, events


def word_delays(messages):
    results = [(at, each, each["channel"]["alternatives"][0]["words"]) for at, each in messages if "is_final" in each]
    first, final = [], []
    for at, result, words in results:
        for word in words if result["is_final"] else ():
            middle = (word["start"] + word["end"]) / 2
            first.append(next(then for then, _, said in results if said and said[-1]["end"] >= middle) - word["end"])
            final.append(at - word["end"])
    return first, final


def hop_delays(events):
    return [at - event["end"] for at, event in events if event["type"] == "frames" and not event["final"]]


def report(name, delays):
    print(f"{name:32} median {np.median(delays):5.2f} s   p95 {np.percentile(delays, 95):5.2f} s   of {len(delays)}")
    return np.median(delays)


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", default="tiny", help="the Whisper model")
    parser.add_argument("--recording", type=Path, default=support.recording("meeting"))
    args, flags = parser.parse_known_args()
    flags += "--asr-model", str(whisper.fetch(args.size)), "--models", str(model_files.fetch())
    audio = await decoded(args.recording)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before the run", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        async with daemon(Path(folder), *flags, STREAMSEG_VOICES=f"{folder}/voices", STREAMSEG_TOKEN="") as server:
            messages, events = await converse(server, LISTEN, audio)
            _, plain_events = await converse(server, "/v1/streams/plain", audio)
    first, final = word_delays(messages)
    first_s, final_s = report("word to first result", first), report("word to final result", final)
    report("audio to frames", hop_delays(events))
    report("the same, without transcription", hop_delays(plain_events))
    print(f"load {os.getloadavg()[0]:.1f} after the run")
    return int(first_s > MOST_FIRST_S or final_s > MOST_FINAL_S)


if __name__ == "__main__":
    raise SystemExit(asyncio.run(main()))

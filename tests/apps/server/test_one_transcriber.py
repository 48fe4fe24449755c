"""Every way in gives the same words the same speakers."""

import asyncio
import json

import httpx
import pytest
from msgspec.structs import replace

import streamseg
from streamseg.apps.cli.main import build_parser
from tests.support.scripted_recogniser import words_between
from tests.support.server import flac, of_type, tones

TURNS = (1, 0.5, 3.5), (2, 2.5, 6), (1, 6, 6.5), (2, 6.5, 8), (1, 9, 11)
TEXT = "Do we have enough? I would wait until the moon is out of the way.  Then we are agreed."
"""The second sentence starts in overlap, and half a second of it has another id. Word by word, it would be split."""
SPELLING = dict(zip(words_between(0.5, 8) + words_between(9, 11), TEXT.split(), strict=True))
EXPECTED = list(zip(TEXT.split(), ["S1"] * 4 + ["S2"] * 11 + ["S1"] * 4, strict=True))


@pytest.fixture
def recogniser(recogniser):
    recognise = recogniser.recognise
    recogniser.recognise = lambda audio: [
        replace(word, word=f" {SPELLING[word.word.strip()]}") for word in recognise(audio)
    ]
    return recogniser


def of_meeting(data):
    return [(word["word"], word["speaker"]) for word in json.loads(data)["words"]]


def of_captions(events):
    return [(word, event["speaker"]) for event in of_type(events, "caption") for word in event["text"].split()]


def of_deepgram(words):
    return [(word["punctuated_word"], f"S{word['speaker'] + 1}") for word in words]


async def test_every_way_in_agrees(transcribing, tmp_path, capfd):
    async def command(*arguments):
        arguments = [*map(str, arguments)]
        args = build_parser(arguments).parse_args(arguments)
        assert await args.run(args, streamseg.load_settings(embedder="none")) == 0
        return capfd.readouterr().out

    (path := tmp_path / "talk.flac").write_bytes(flac(*TURNS))
    meeting = await asyncio.to_thread(streamseg.diarize, path, transcribe=True, embedder="none")
    items = [{"word": word.word, "start": word.start, "end": word.end} for word in meeting.words]
    (words := tmp_path / "words.json").write_text(json.dumps(items))
    ways = {"Python": of_meeting(meeting.to_json())}
    for name, flags in {"own words": ["--words", words], "transcribed": []}.items():
        out = await command("diarize", path, "--format", "json", *(flags or ["--transcribe"]))
        ways[f"diarize, {name}"] = of_meeting(out)
        out = await command("captions", path, "--format", "jsonl", "--save", tmp_path / "saved.json", *flags)
        ways[f"captions, {name}"] = of_captions(map(json.loads, out.splitlines()))
        ways[f"--save, {name}"] = of_meeting((tmp_path / "saved.json").read_bytes())

    ways["stream, transcribed"] = of_captions(await transcribing.stream("a", tones(*TURNS), "captions=1"))
    client = await transcribing.connect("/v1/streams/b")
    await client.send({"type": "words", "words": items})
    await client.play(tones(*TURNS))
    ways["stream, own words"] = of_captions(await client.finish())
    for name in "ab":
        ways[f"archive, {name}"] = of_meeting((await transcribing.get(f"/v1/streams/{name}/meeting")).content)
    ways["upload"] = of_meeting(
        (await transcribing.request("POST", "/v1/diarize?captions=1", path.read_bytes())).content
    )
    reply = (await transcribing.request("POST", "/v1/listen?diarize=true&punctuate=true", path.read_bytes())).json()
    ways["Deepgram"] = of_deepgram(reply["results"]["channels"][0]["alternatives"][0]["words"])
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        url, form = (
            f"http://127.0.0.1:{transcribing.port}/v1/audio/transcriptions",
            {"response_format": "diarized_json"},
        )
        segments = (await http.post(url, data=form, files={"file": path.read_bytes()})).json()["segments"]
    ways["OpenAI"] = [
        (word, {"A": "S1", "B": "S2"}[each["speaker"]]) for each in segments for word in each["text"].split()
    ]
    assert ways == dict.fromkeys(ways, EXPECTED)

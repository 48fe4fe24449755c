"""Other people's clients against `streamseg serve`, with the real models on speech.

Each client's URL is checked before it connects: given a bad one, pipecat turns to Deepgram's own service. The clients
parse leniently, so replies are validated against their types here.
"""

import asyncio
import base64
import io
import json
from urllib.parse import urlsplit

import numpy as np
import pytest
import pytest_asyncio
import soundfile

from tests.support import speech, whisper
from tests.support.server import WAIT_S, daemon, pcm

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]
TOKEN = "secret"
SPAN_S = 11.1, 17.9
JOHN, LINDA = "selling in the village", "only just been"
"""What each says in that span of the dialogue, in this order."""
UNCUT_S, UNCUT = (18.7, 24.7), ("come and play it", "you bring a van")
"""This span has no overlap, so Whisper gives the same words wherever the server cuts it."""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def real(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    flags = "--asr-model", str(whisper.fetch()), "--language", "en"
    flags = [*flags, "--max-lag", "60"]  # A busy machine must neither skip audio nor refuse streams.
    async with daemon(folder, *flags, STREAMSEG_TOKEN=TOKEN, STREAMSEG_VOICES=str(folder / "voices")) as server:
        server.host, server.voices = f"127.0.0.1:{server.port}", folder / "voices"
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def assert_ours(server, *urls):
    assert {urlsplit(str(url)).netloc for url in urls} == {server.host}


def assert_sdk_is_ours(server, client):
    environment = client._client_wrapper.get_environment()
    assert_ours(server, environment.base, environment.production)


def wav(audio):
    soundfile.write(file := io.BytesIO(), audio, 16000, format="WAV")
    return file.getvalue()


def data_url(audio):
    return "data:audio/wav;base64," + base64.b64encode(wav(audio)).decode()


def packets(audio, size=3200):
    return [audio[start : start + size] for start in range(0, len(audio), size)]


def assert_said(parts, first, second, phrases=(JOHN, LINDA)):
    """`parts` are (speaker, text), and the two speakers are as the client calls them."""
    parts = list(parts)
    for speaker, phrase in zip((first, second), phrases, strict=True):
        assert phrase in " ".join(text.strip() for who, text in parts if who == speaker), parts


def deepgram_client(server, key=TOKEN):
    from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment

    http, ws = f"http://{server.host}", f"ws://{server.host}"
    environment = DeepgramClientEnvironment(base=http, production=ws, agent=ws, agent_rest=http)
    assert_sdk_is_ours(server, client := AsyncDeepgramClient(api_key=key, environment=environment))
    return client


def openai_client(server, key=TOKEN):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(api_key=key, base_url=f"http://{server.host}/v1", max_retries=0)
    assert_ours(server, client.base_url)
    return client


async def test_deepgram_sdk_live(real):
    from deepgram.listen.v1 import types

    options = {"encoding": "linear16", "sample_rate": 16000, "diarize_model": "latest", "utterance_end_ms": 1000}
    switches = dict.fromkeys(("interim_results", "vad_events", "punctuate"), "true")
    messages = []

    async def read_until(socket, wanted):
        async with asyncio.timeout(WAIT_S):
            while not (messages and wanted(messages[-1])):
                text = await socket._websocket.recv()
                kind = getattr(types, f"ListenV1{json.loads(text)['type']}")
                messages.append(kind.model_validate_json(text, strict=True))

    async with deepgram_client(real).listen.v1.connect(model="nova-3", **options, **switches) as socket:
        await socket.send_keep_alive()
        await socket.send_configure(types.ListenV1Configure(keyterms=["piano"]))
        await socket._websocket.send("hello")
        await socket.send_media(pcm(11.1, 13.0))
        await read_until(socket, lambda message: message.type == "Results" and not message.is_final)
        await socket.send_media(pcm(13.0, 14.6))
        await socket.send_finalize()
        await read_until(socket, lambda message: message.type == "Results" and message.from_finalize)
        await socket.send_media(pcm(14.6, 17.9) + pcm(0, 2.5))
        await read_until(socket, lambda message: message.type == "UtteranceEnd" and message.last_word_end > 6)
        await socket.send_close_stream()
        *_, last = [message async for message in socket]
    assert (type(last), last.duration) == (types.ListenV1Metadata, pytest.approx(9.3))
    types.ListenV1Metadata.model_validate(last.model_dump(), strict=True)
    assert [message.type for message in messages[:3]] == ["ConfigureSuccess", "Error", "SpeechStarted"]
    finals = [message for message in messages if message.type == "Results" and message.is_final]
    words = [word for final in finals for word in final.channel.alternatives[0].words]
    assert_said(((word.speaker, word.word) for word in words), 0, 1)
    assert finals[-1].speech_final


async def test_deepgram_sdk_with_a_file_of_two_channels(real):
    from deepgram.types import ListenV1Response

    channels = np.stack([speech("dialogue", 11.2, 14.6), speech("dialogue", 14.6, 18.0)], axis=1)
    media = deepgram_client(real).listen.v1.media.with_raw_response
    reply = await media.transcribe_file(
        request=wav(channels), multichannel=True, diarize=True, utterances=True, smart_format=True, keyterm=["piano"]
    )
    results = ListenV1Response.model_validate_json(reply._response.text).results
    assert_said(enumerate(channel.alternatives[0].transcript for channel in results.channels), 0, 1)
    assert results.channels[0].alternatives[0].paragraphs.transcript.startswith("\nSpeaker 0: ")
    assert {(each.channel, each.speaker) for each in reply.data.results.utterances} == {(0, 0), (1, 0)}


async def test_deepgram_sdk_is_told_why_it_is_refused(real):
    from deepgram.core.api_error import ApiError
    from deepgram.types import ErrorResponseLegacyError

    with pytest.raises(ApiError) as refused:
        async with deepgram_client(real, "wrong").listen.v1.connect(model="nova-3"):
            pass
    assert refused.value.status_code == 401
    with pytest.raises(ApiError) as refused:
        await deepgram_client(real).listen.v1.media.transcribe_url(url=f"http://{real.host}/healthz")
    assert refused.value.status_code == 400
    assert "fetches no URL" in ErrorResponseLegacyError.model_validate(refused.value.body).err_msg


async def test_openai_with_known_speakers_for_one_request(real):
    from openai.types.audio import TranscriptionDiarized

    request = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json", "chunking_strategy": "auto"}
    request["file"] = "talk.wav", wav(speech("dialogue", *SPAN_S))
    known = {
        "known_speaker_names": ["Linda", "Absent"],
        "known_speaker_references": [data_url(speech("solo-ljspeech", 1, 3)), data_url(speech("solo-awb", 1, 3))],
    }
    async with openai_client(real) as client:
        reply = await client.audio.transcriptions.with_raw_response.create(**request, **known)
        segments = TranscriptionDiarized.model_validate_json(reply.text, strict=True).segments
        assert_said(((segment.speaker, segment.text) for segment in segments), "A", "Linda")
        events = [event async for event in await client.audio.transcriptions.create(**request, stream=True)]
    for event in events:
        type(event).model_validate(event.to_dict(), strict=True)
    assert_said(((event.speaker, event.text) for event in events if event.type.endswith("segment")), "A", "B")
    assert "".join(event.delta for event in events if event.type.endswith("delta")) == events[-1].text
    assert not real.voices.exists()


async def test_openai_in_the_other_formats(real):
    import openai
    from openai.types.audio import Transcription, TranscriptionVerbose

    request = {"model": "whisper-1", "file": ("talk.wav", wav(speech("dialogue", 11.1, 14.5)))}
    async with openai_client(real) as client:
        assert "whisper-1" in [model.id async for model in client.models.list()]
        create = client.audio.transcriptions.with_raw_response.create
        assert JOHN in Transcription.model_validate_json((await create(**request)).text, strict=True).text
        reply = await create(**request, response_format="verbose_json", timestamp_granularities=["word", "segment"])
        verbose = TranscriptionVerbose.model_validate_json(reply.text, strict=True)
        assert (verbose.language, " ".join(word.word for word in verbose.words)) == ("en", verbose.segments[0].text)
        with pytest.raises(openai.BadRequestError, match="no language"):
            await create(**request, language="xx")
    async with openai_client(real, "wrong") as client:
        with pytest.raises(openai.AuthenticationError) as refused:
            await client.audio.transcriptions.create(**request)
    assert refused.value.code == "invalid_api_key"


async def test_pipecat(real):
    from deepgram.listen.v1.types import ListenV1Results
    from pipecat.frames.frames import (
        EndFrame,
        InputAudioRawFrame,
        InterimTranscriptionFrame,
        TranscriptionFrame,
        VADUserStoppedSpeakingFrame,
    )
    from pipecat.pipeline.worker import PipelineParams
    from pipecat.services.deepgram.stt import DeepgramSTTService
    from pipecat.tests.utils import run_test

    settings = DeepgramSTTService.Settings(diarize=True)
    service = DeepgramSTTService(api_key=TOKEN, base_url=f"ws://{real.host}", settings=settings)
    assert_sdk_is_ours(real, service._client)
    start, rest = (
        [InputAudioRawFrame(packet, 16000, 1) for packet in packets(audio)]
        for audio in (pcm(UNCUT_S[0], 20.6), pcm(20.6, UNCUT_S[1]))
    )

    @service.event_handler("on_after_push_frame")
    async def go_on(service, frame):
        """The rest of the audio follows the first interim result, and the end follows the answer to Finalize."""
        if isinstance(frame, InterimTranscriptionFrame) and rest:
            for each in [*rest, VADUserStoppedSpeakingFrame()]:
                await service.pipeline_worker.queue_frame(each)
            rest.clear()
        elif isinstance(frame, TranscriptionFrame) and frame.finalized:
            await service.pipeline_worker.queue_frame(EndFrame())

    options = {"pipeline_params": PipelineParams(audio_in_sample_rate=16000), "start_timeout": WAIT_S}
    async with asyncio.timeout(WAIT_S):
        down, _ = await run_test(service, frames_to_send=start, send_end_frame=False, **options)
    finals = [frame for frame in down if isinstance(frame, TranscriptionFrame)]
    results = [ListenV1Results.model_validate(frame.result.model_dump(), strict=True) for frame in finals]
    speakers = [result.channel.alternatives[0].words[0].speaker for result in results]
    assert_said(zip(speakers, (frame.text for frame in finals), strict=True), 0, 1, UNCUT)
    assert finals[-1].finalized


async def test_livekit(real, caplog):
    import aiohttp
    from livekit import rtc
    from livekit.agents import APIConnectOptions
    from livekit.agents.stt import SpeechEventType
    from livekit.plugins import deepgram

    def frame(audio):
        return rtc.AudioFrame(audio, 16000, 1, len(audio) // 2)

    async with aiohttp.ClientSession() as session, asyncio.timeout(WAIT_S):
        url, once = f"http://{real.host}/v1/listen", APIConnectOptions(max_retry=0, timeout=WAIT_S)
        plugin = deepgram.STT(api_key=TOKEN, base_url=url, enable_diarization=True, http_session=session)
        assert_ours(real, plugin._opts.endpoint_url)
        async with plugin.stream(conn_options=once) as stream:
            for packet in packets(pcm(*UNCUT_S)):
                stream.push_frame(frame(packet))
            stream.end_input()
            events = [event async for event in stream if event.type != SpeechEventType.RECOGNITION_USAGE]
        assert [record.message for record in caplog.records if "deepgram" in record.name] == []
        whole = await plugin.recognize(frame(pcm(11.1, 14.5)), conn_options=once)
    assert (events[0].type, events[-1].type) == (SpeechEventType.START_OF_SPEECH, SpeechEventType.END_OF_SPEECH)
    finals = [event.alternatives[0] for event in events if event.type == SpeechEventType.FINAL_TRANSCRIPT]
    assert_said(((final.speaker_id, final.text) for final in finals), "S0", "S1", UNCUT)
    assert JOHN in whole.alternatives[0].text

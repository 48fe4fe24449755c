"""Every route that takes a recording tells its client and the log what was amiss with it."""

import base64
import functools

import httpx
import pytest

from tests.support.server import WAIT_S, flac, serving, tones, transcode

AUDIO = tones((1, 0, 8))


@functools.cache
def recording(fault):
    if fault == "several_tracks":
        return transcode(AUDIO, "-map", "0", "-map", "0", "-ac", "2", "-c:a", "flac", "-f", "matroska")
    if fault == "missing_audio":
        return transcode(AUDIO, "-af", "aselect='not(between(t,2,3))'", "-c:a", "libopus", "-f", "webm")
    return flac((1, 0, 8))[: -3000 if fault else None]


@pytest.mark.parametrize(
    "path", ["/v1/diarize", "/v1/diarize?captions=1", "/v1/listen", "/v1/listen?multichannel=true", "false", "true"]
)
async def test_a_transcript_or_meeting_comes_with_its_warnings(transcribing, caplog, path):
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{transcribing.port}", trust_env=False) as http:
        for fault in (None, "truncated", "several_tracks", "missing_audio"):
            if path.startswith("/"):
                response = await http.post(path, content=recording(fault), timeout=WAIT_S)
            else:
                form = {"data": {"stream": path}, "files": {"file": recording(fault)}}
                response = await http.post("/v1/audio/transcriptions", **form, timeout=WAIT_S)
            assert response.status_code == 200
            if fault:
                assert fault in response.headers["Streamseg-Warnings"].split(", ")
                assert caplog.text.count(f"Upload from 127.0.0.1 ({fault}): ") == 1
            else:
                assert "Streamseg-Warnings" not in response.headers
    assert "/dev/fd" not in caplog.text


async def test_a_sample_of_a_voice_comes_with_its_warnings(recogniser, known_tones):
    async with serving(server_asr_model="scripted", voices=known_tones) as server:
        enrolled = await server.request("PUT", "/v1/voices/Ada", recording("truncated"))
        reference = "data:audio/flac;base64," + base64.b64encode(recording("truncated")).decode()
        known = {"known_speaker_names[]": "Bo", "known_speaker_references[]": reference}
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{server.port}", trust_env=False) as http:
            form = {"data": known, "files": {"file": recording(None)}}
            transcribed = await http.post("/v1/audio/transcriptions", **form, timeout=WAIT_S)
    for response in (enrolled, transcribed):
        assert (response.status_code, response.headers["Streamseg-Warnings"]) == (200, "truncated")

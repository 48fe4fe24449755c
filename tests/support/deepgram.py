"""What the tests of Deepgram's two routes share."""

import io

import numpy as np
import soundfile

from tests.support.server import silence, tones


def stereo():
    """Twice as loud, as mixing halves it and the scripted pipeline would miss that."""
    left, right = tones((1, 0.5, 2.5)) + silence(2.5), tones((2, 2, 5))
    return 2 * np.stack([np.frombuffer(left, "<i2"), np.frombuffer(right, "<i2")], axis=1)


def as_file(samples, format):
    soundfile.write(file := io.BytesIO(), samples, 16000, format=format)
    return file.getvalue()


async def post(server, query, body, **headers):
    response = await server.request("POST", f"/v1/listen?{query}", body, **headers)
    return response.status_code, response.json()

"""Speech in other formats, made by ffmpeg, and what a source makes of it."""

import asyncio
import subprocess

import numpy as np
from scipy.signal import correlate

from streamseg import Source
from streamseg.audio.items import Loss, Notice
from streamseg.audio.pcm import Converter
from tests.support import program, speech


def talk(seconds=4.0):
    """Speech without a long pause, on the grid of 16-bit samples."""
    return np.round(speech(start_s=8.0, end_s=8.0 + seconds) * 32768).astype(np.float32) / 32768


def s16le(audio):
    return np.round(audio * 32768).astype("<i2").tobytes()


def ffmpeg(*arguments):
    return [program("ffmpeg"), "-nostdin", "-loglevel", "error", "-y", *map(str, arguments)]


def encode(audio, target, options=""):
    """Write 16 kHz `audio`, [n] or [n, channels], to a path; or return the bytes that ffmpeg pipes to `-`."""
    channels = 1 if audio.ndim == 1 else audio.shape[1]
    command = ffmpeg("-f", "s16le", "-ar", 16000, "-ac", channels, "-i", "pipe:0", *options.split(), target)
    output = subprocess.run(command, input=s16le(audio), stdout=subprocess.PIPE, check=True).stdout
    return output if target == "-" else target


def match(part, whole):
    """Where `part` fits `whole` best, in seconds, and their correlation there."""
    start = int(np.argmax(correlate(whole, part, "valid", "fft")))
    return start / 16000, float(np.corrcoef(part, whole[start : start + len(part)])[0, 1])


async def chunked(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]


class Collected:
    """The items of a source so far."""

    def __init__(self, items=()):
        self.items = list(items)

    @property
    def audio(self):
        return np.concatenate([np.empty(0, np.float32), *(p for p in self.items if isinstance(p, np.ndarray))])

    @property
    def seconds(self):
        return sum(len(item) for item in self.items if isinstance(item, np.ndarray)) / 16000

    @property
    def losses(self):
        return [item for item in self.items if isinstance(item, Loss)]

    @property
    def notices(self):
        return [item for item in self.items if isinstance(item, Notice)]

    @property
    def codes(self):
        return [notice.code for notice in self.notices]

    def after_loss(self):
        cuts = [index for index, item in enumerate(self.items) if isinstance(item, Loss)]
        return Collected(self.items[cuts[-1] + 1 :] if cuts else ())


async def read(spec, **options):
    async with Source(spec, **options) as source:
        return Collected([item async for item in source])


def convert(format, *parts):
    converter = Converter(format)
    return Collected([item for part in parts for item in converter.convert(part)] + converter.flush())


def notice_places(received):
    return [
        (Collected(received.items[:i]).seconds, p.code) for i, p in enumerate(received.items) if isinstance(p, tuple)
    ]


class BackgroundReader(Collected):
    """`async with BackgroundReader(source)` reads an endless source in the background."""

    def __init__(self, source):
        super().__init__()
        self._source = source

    async def __aenter__(self):
        await self._source.__aenter__()
        self._task = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._source.__aexit__()

    async def _read(self):
        async for item in self._source:
            self.items.append(item)

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                if self._task.done():
                    self._task.result()
                    raise AssertionError("the source ended")
                await asyncio.sleep(0.01)

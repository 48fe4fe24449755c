"""What the table's rows are given: recordings of each length and format, and meetings of each length."""

import json
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
import soxr

from benchmarks.audio import as_pcm
from streamseg import Meeting, Turn, Word
from tests.support import speech

FORMATS = {"wav": None, "mp3": "libmp3lame", "mp4": "aac"}
"""WAV is 16 kHz mono. The others are 48 kHz stereo, in these codecs."""
FIRST_S = 0.5
"""A row's start-up includes its first work, on a WAV file of this length."""
ENCODED_S = 300
"""A longer recording repeats this much, packet by packet, because encoding an hour would take a minute."""
TURN_S, WORD_S = 4.0, 0.4


class Input(NamedTuple):
    folder: Path
    seconds: float
    format: str

    @property
    def talk(self):
        """A recording of several people."""
        return self.folder / f"talk-{self.seconds:g}.{self.format}"

    @property
    def solo(self):
        """A recording of one person."""
        return self.folder / f"solo-{self.seconds:g}.{self.format}"

    @property
    def meeting(self):
        return self.folder / f"meeting-{self.seconds:g}.json"

    @property
    def words(self):
        return self.folder / f"words-{self.seconds:g}.jsonl"


def make_inputs(folder, talk, lengths):
    """Write the files that `folder` lacks. `talk` is 16 kHz speech of several people."""
    with ProcessPoolExecutor() as pool:
        jobs = [
            pool.submit(_write_recordings, [getattr(Input(folder, s, format), kind) for s in lengths], lengths, audio)
            for kind, audio in (("talk", talk), ("solo", speech("solo-cori", 0.5)))
            for format in FORMATS
        ]
        for seconds in lengths:
            _write_meeting(Input(folder, seconds, "wav"))
        for job in jobs:
            job.result()


def encode(audio, codec, layout="stereo"):
    """An encoder at 48 kHz, and its packets for 16 kHz `audio`."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.sample_rate, encoder.layout, encoder.time_base = 48_000, layout, Fraction(1, 48_000)
    encoder.format = "flt" if codec == "libopus" else "fltp"
    encoder.bit_rate = 128_000 if layout == "stereo" else 32_000
    wide = soxr.resample(audio, 16_000, 48_000)
    frame = av.AudioFrame.from_ndarray(np.stack([wide, 0.7 * wide][: encoder.layout.nb_channels]), "fltp", layout)
    frame.sample_rate, frame.pts = 48_000, 0
    return encoder, [bytes(packet) for packet in encoder.encode(frame)]


def mux(target, format, encoder, packets, seconds, **options):
    """Write `packets` over and over until they last `seconds`."""
    with av.open(target, "w", format, container_options=options) as container:
        stream = container.add_stream(encoder.name, rate=48_000, layout=encoder.layout.name)
        for number in range(round(seconds * 48_000 / encoder.frame_size)):
            packet = av.Packet(packets[number % len(packets)])
            packet.stream, packet.time_base, packet.duration = stream, encoder.time_base, encoder.frame_size
            packet.pts = packet.dts = number * encoder.frame_size
            container.mux(packet)


def _write_recordings(paths, lengths, audio):
    if all(path.exists() for path in paths):
        return
    format, audio = paths[0].suffix[1:], audio[: round(min(ENCODED_S, max(lengths) + 1) * 16_000)]
    encoded = FORMATS[format] and encode(audio, FORMATS[format])
    for path, seconds in zip(paths, lengths, strict=True):
        if encoded:
            mux(str(path), format, *encoded, seconds)
        else:
            soundfile.write(path, np.resize(as_pcm(audio), round(seconds * 16_000)), 16_000)


def _write_meeting(given):
    starts = np.arange(0, given.seconds, TURN_S).tolist()
    turns = [Turn(f"S{n % 4 + 1}", start, min(start + TURN_S, given.seconds)) for n, start in enumerate(starts)]
    starts = np.arange(0, given.seconds - WORD_S, WORD_S).round(2).tolist()
    words = [Word(f"word{n % 997}{'.' * (n % 9 == 8)}", start, start + WORD_S) for n, start in enumerate(starts)]
    given.meeting.write_bytes(Meeting(given.seconds, turns).add_words(words).render("json"))
    given.words.write_text("".join(json.dumps({"word": w.word, "start": w.start, "end": w.end}) + "\n" for w in words))

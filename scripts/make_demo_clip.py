"""Synthesise the conversation that `streamseg demo` plays, and its reference turns.

    pip install piper-tts huggingface_hub av soxr     # in an environment of its own: Piper is no dependency
    ORT_DISABLE_TELEMETRY=1 python scripts/make_demo_clip.py

Nobody spoke these words. The voices are Piper's (https://huggingface.co/rhasspy/piper-voices, MIT), trained on
public-domain recordings: the LJ Speech Dataset for ljspeech, LibriVox for john and cori.
Piper adds noise as it speaks, so each run gives a slightly different clip; commit both files together.
"""

from pathlib import Path

import av
import numpy as np
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

ROOT = Path(__file__).resolve().parents[1]
CLIP = ROOT / "apps/monitor/demo.opus"
REFERENCE = ROOT / "tests/apps/monitor/demo.tsv"
RATE = 16_000
VOICES = {
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
}
# Each line starts so many seconds after the latest end so far. A negative number talks over it.
LINES = [
    ("cori", 0.4, "Good morning. Before we start, how did the night go at the observatory?"),
    ("john", 0.4, "Better than we expected. The clouds cleared just after midnight, and we had five good hours."),
    ("ljspeech", 0.4, "And we found the comet again, a little brighter than last week, and the tail has split in two."),
    ("john", -2.4, "Oh, wow, really?"),
    ("cori", 0.4, "That is wonderful. Do we have enough pictures to publish, or should we wait for another night?"),
    ("john", -1.4, "I would wait until Friday, because the moon will be out of the way by then."),
    ("ljspeech", 0.3, "I agree. That also gives me time to check the camera."),
    ("john", 0.3, "Then I will book the telescope, and bring a lot more coffee this time."),
    ("ljspeech", 0.3, "And a warmer coat, I hope."),
    ("cori", 0.3, "Friday it is. Thank you both, and do get some sleep."),
]


def load(path: str) -> PiperVoice:
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (path, f"{path}.json")))


def speak(voice: PiperVoice, text: str) -> np.ndarray:
    """The sentences of `text` with a short breath between them, at one loudness, without silence at either end."""
    parts = []
    for sentence in voice.synthesize(text):
        samples = soxr.resample(sentence.audio_float_array, sentence.sample_rate, RATE)
        loud = np.flatnonzero(np.abs(samples) > 0.01)
        parts += [samples[loud[0] : loud[-1]], np.zeros(RATE // 5, np.float32)]
    samples = np.concatenate(parts[:-1])
    return samples * (0.07 / samples.std())


def write_opus(samples: np.ndarray) -> None:
    with av.open(str(CLIP), "w") as container:
        container.metadata["title"] = "streamseg demo: synthetic speech, made with Piper"
        track = container.add_stream("libopus", rate=RATE, layout="mono")
        track.bit_rate = 24_000
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = RATE
        container.mux(track.encode(frame))
        container.mux(track.encode(None))


def main() -> None:
    voices = {name: load(path) for name, path in VOICES.items()}
    mix = np.random.default_rng(0).normal(0, 0.001, 90 * RATE).astype(np.float32)  # This is a quiet room.
    rows, latest = ["start\tend\tvoice\ttext"], 0
    for name, pause_s, text in LINES:
        samples = speak(voices[name], text)
        start = latest + round(pause_s * RATE)
        end = start + len(samples)
        mix[start:end] += samples
        rows.append(f"{start / RATE:.2f}\t{end / RATE:.2f}\t{name}\t{text}")
        latest = max(latest, end)
    write_opus(mix[: latest + RATE // 2])
    REFERENCE.write_text("\n".join(rows) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

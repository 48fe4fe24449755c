"""Synthesise conversations with known words for `python -m benchmarks.captions synthetic`, into `.cache/conversations`.

    ORT_DISABLE_TELEMETRY=1 python -m scripts.make_conversations [SEED...]    # it needs what make_test_speech does

Each seed gives two minutes among two to four voices. A quarter of the turns begin before the last has ended, and
listeners put in short remarks. The `.tsv` beside each recording has every sentence with its times and its voice.
"""

import re
import sys

import numpy as np
import soundfile

from scripts.make_demo_clip import LINES, RATE
from scripts.make_test_speech import DIALOGUE, FOLDER, MEETING, MONOLOGUE, SOLOS, speak

OUTPUT = FOLDER.parents[1] / ".cache/conversations"
SECONDS = 125
VOICES = ["john", "ljspeech", "awb", "slt", "john-high", "ljspeech-low"]
TEXTS = [*(line[-1] for line in [*LINES, *DIALOGUE, *MEETING]), *MONOLOGUE, *SOLOS]
SENTENCES = [sentence for text in TEXTS for sentence in re.split(r"(?<=[.?]) ", text)]
REMARKS = ["Yes.", "Right.", "I see.", "Of course.", "Really?", "Exactly.", "No, thanks."]


def conversation(seed: int) -> list[tuple[float, str, str, np.ndarray]]:
    """The start, the voice, the text and the samples of each sentence."""
    rng = np.random.default_rng(seed)
    voices, unsaid = rng.permutation(VOICES)[: 2 + seed % 3].tolist(), rng.permutation(SENTENCES).tolist()
    said, voice, start, end = [], voices[0], 0.0, 0.0

    def say(at: float, who: str, text: str) -> float:
        said.append((at, who, text, speak(who, text, rng.uniform(0.9, 1.1))))
        return at + len(said[-1][3]) / RATE

    while end < SECONDS:
        voice = str(rng.choice([other for other in voices if other != voice]))
        overlap = min(rng.uniform(0.3, 1.5), (end - start) / 2)
        at = end - overlap if rng.random() < 0.25 else end + rng.uniform(0.05, 0.8)
        for text in (
            [str(rng.choice(REMARKS))] if rng.random() < 0.15 else [unsaid.pop() for _ in range(rng.choice([1, 1, 2]))]
        ):
            start, last = at, say(at, voice, text)
            end, at = max(end, last), last + rng.uniform(0.15, 0.5)
        if last - start > 3.5 and rng.random() < 0.25:
            listener = str(rng.choice([other for other in voices if other != voice]))
            say(rng.uniform(start + 1.5, last - 2), listener, str(rng.choice(REMARKS)))
    return said


def main() -> None:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    for seed in map(int, sys.argv[1:] or range(10)):
        mix, rows, end = np.random.default_rng(seed).normal(0, 0.001, 2 * SECONDS * RATE), [], 0
        for start, voice, text, samples in conversation(seed):
            first = round(start * RATE)
            mix[first : first + len(samples)] += samples
            rows.append(f"{start:.2f}\t{start + len(samples) / RATE:.2f}\t{voice}\t{text}\n")
            end = max(end, first + len(samples))
        soundfile.write(OUTPUT / f"{seed}.flac", mix[: end + RATE], RATE, "PCM_16")
        (OUTPUT / f"{seed}.tsv").write_text("start\tend\tvoice\ttext\n" + "".join(rows), encoding="utf-8")


if __name__ == "__main__":
    main()

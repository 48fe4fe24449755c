"""WhisperX's transcript with streamseg's speakers, which need no Hugging Face token.

pip install . whisperx
python examples/whisperx_speakers.py talk.mp3
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

import streamseg


def speaker_table(audio: NDArray[np.float32], speakers: int | None = None) -> Any:
    """The DataFrame that `whisperx.assign_word_speakers` reads. Enrolled people are in it by name.

    It takes WhisperX's own 16 kHz array and not the path, so that both are on one clock.
    """
    return streamseg.diarize(audio, rate=16000, speakers=speakers).to_dataframe()


def main(path: str) -> None:
    import whisperx

    audio = whisperx.load_audio(path)
    result = whisperx.load_model("small", "cpu", compute_type="int8").transcribe(audio)
    aligner, metadata = whisperx.load_align_model(result["language"], "cpu")
    result = whisperx.align(result["segments"], aligner, metadata, audio, "cpu")
    for segment in whisperx.assign_word_speakers(speaker_table(audio), result, fill_nearest=True)["segments"]:
        print(f"{segment.get('speaker', '?')}: {segment['text'].strip()}")


if __name__ == "__main__":
    main(sys.argv[1])

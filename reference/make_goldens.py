"""Write goldens.npz: what the reference networks make of parts of tests/speech/dialogue.flac, in float64.

    pip install torch
    python -m reference.make_goldens

Run it again when the recording or the weights of a network change.
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from reference import nets
from reference.builtin import builtin
from streamseg.models.builtin import PATH as BUILTIN_PATH
from tests.support import model_files, speech

WINDOW = 160_000
WINDOW_SPANS = np.array([[0, 160_000], [200_000, 232_400], [140_950, 300_950], [320_000, 480_000], [96_000, 256_000]])
CLIP_SPANS = np.array([[368_000, 376_000], [180_000, 228_000], [200_000, 360_000]])


def double(weights):
    """The values that a float32 file holds, as float64."""
    return {name: torch.as_tensor(value).float().double() for name, value in weights.items()}


def main():
    audio = torch.tensor(speech("dialogue")).double()
    windows = torch.stack([F.pad(audio[start:end], (WINDOW - end + start, 0)) for start, end in WINDOW_SPANS])
    clips = [audio[None, start:end] for start, end in CLIP_SPANS]
    segmentation = nets.Segmentation(double(nets.read_checkpoint(model_files.original_checkpoint()))).double()
    campplus = double(nets.read_checkpoint(model_files.fetch() / model_files.CAMPPLUS.name))
    resnet = double(model_files.seeded_resnet())
    ours = double(load_file(BUILTIN_PATH))
    goldens = {
        "log_probabilities": segmentation(windows),
        "lstm_input": segmentation.front(windows[2:3])[0],
        "fbank_povey": nets.fbank(clips[0], "povey")[0],
        "fbank_hamming": nets.fbank(clips[0] * 32768, "hamming")[0],
        "campplus": torch.cat([nets.campplus(campplus, clip)[0] for clip in clips]),
        "builtin": torch.cat([builtin(ours, clip, clip.new_ones(1, 1, 1))[0] for clip in clips]),
        "resnet34_seeded": torch.cat([nets.resnet34(resnet, clip, clip.new_ones(1, 1, 1))[0] for clip in clips]),
    }
    arrays = {name: value.float().numpy() for name, value in goldens.items()}
    np.savez_compressed(
        Path(__file__).with_name("goldens.npz"), window_spans=WINDOW_SPANS, clip_spans=CLIP_SPANS, **arrays
    )


if __name__ == "__main__":
    main()

"""Times and scores `diarize` beside sherpa-onnx, on one core and with the same two models.

    pip install sherpa-onnx
    python -m benchmarks.sherpa [--sets composed real field] [--seconds 120] [--threshold 0.5]

Both get decoded audio once their models are loaded, and take turns at each recording. Times are CPU times. sherpa-onnx
has its default settings, and is told the true number of speakers unless `--threshold` is given. streamseg is not told.
"""

import argparse
import asyncio
import tempfile
import time
import warnings
from pathlib import Path

import onnx
import sherpa_onnx
import torch
import torch.nn.functional as F

import streamseg
from benchmarks.accuracy import SETS, recordings, scored
from reference import nets
from streamseg.apps.evaluation.scoring import Score, Turn, score
from streamseg.timebase import FRAME_SAMPLES, SAMPLE_RATE, SLOTS, WINDOW_SAMPLES
from tests.support import model_files

SEGMENTATION_METADATA = {
    "window_size": WINDOW_SAMPLES,
    "receptive_field_size": 991,
    "receptive_field_shift": FRAME_SAMPLES,
    "num_speakers": SLOTS,
    "powerset_max_classes": 2,
    "num_classes": 7,
}
CAMPPLUS_METADATA = {
    "framework": "3d-speaker",
    "language": "Chinese-English",
    "output_dim": 192,
    "normalize_samples": 1,
    "feature_normalize_type": "global-mean",
}


class Segmentation(nets.Segmentation):
    def forward(self, audio):
        return super().forward(audio[:, 0])


class CampPlus(torch.nn.Module):
    """sherpa-onnx computes the filterbank itself, so this starts from its features."""

    def __init__(self, weights):
        super().__init__()
        self.weights = weights

    def forward(self, features):
        frames, name = nets.campplus_frames(self.weights, features), "xvector.dense"
        x = F.linear(torch.cat([frames.mean(2), frames.std(2)], 1), self.weights[f"{name}.linear.weight"][..., 0])
        return F.batch_norm(
            x, *(self.weights[f"{name}.nonlinear.batchnorm.running_{part}"] for part in ("mean", "var"))
        )


def exported(network, example, varying_axes, metadata, path):
    """Write a network as the ONNX file that sherpa-onnx expects."""
    warnings.filterwarnings("ignore", ".*(ONNX|dynamic axes)")  # They concern newer exporters and larger batches.
    torch.onnx.export(
        network.eval(),
        example,
        path,
        input_names=["x"],
        dynamic_axes={"x": varying_axes},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load(path)
    onnx.helper.set_model_props(
        model, {key: str(value) for key, value in (metadata | {"sample_rate": SAMPLE_RATE}).items()}
    )
    onnx.save(model, path)
    return str(path)


def peer_config(models, folder):
    segmentation = Segmentation(nets.read_checkpoint(model_files.original_checkpoint(models)))
    campplus = CampPlus(nets.read_checkpoint(models / model_files.CAMPPLUS.name))
    files = (
        exported(segmentation, torch.randn(1, 1, WINDOW_SAMPLES), [], SEGMENTATION_METADATA, folder / "speech.onnx"),
        exported(campplus, torch.randn(1, 300, 80), [1], CAMPPLUS_METADATA, folder / "campplus.onnx"),
    )
    return sherpa_onnx.OfflineSpeakerDiarizationConfig(
        sherpa_onnx.OfflineSpeakerSegmentationModelConfig(
            sherpa_onnx.OfflineSpeakerSegmentationPyannoteModelConfig(files[0]), num_threads=1
        ),
        sherpa_onnx.SpeakerEmbeddingExtractorConfig(files[1], num_threads=1),
        sherpa_onnx.FastClusteringConfig(),
    )


def beginnings(name, seconds):
    """Yield the start of each recording of a set, with its true turns."""
    for recording, audio, truth in recordings(name):
        turns = [turn._replace(end=min(turn.end, seconds)) for turn in truth if turn.start < seconds]
        yield recording, audio[: seconds * SAMPLE_RATE], turns


async def measure(folder, sets, seconds, threshold):
    models = model_files.fetch()
    config = peer_config(models, folder)
    peer = sherpa_onnx.OfflineSpeakerDiarization(config)
    settings = {"device": "cpu", "threads": 1, "embedder": "campplus", "models": str(models)}
    async with streamseg.Engine(**settings, voices=str(folder / "no-voices.json")) as engine:
        print(
            "| Set | Audio | streamseg | sherpa-onnx | Ratio | streamseg's DER | sherpa-onnx's DER |\n"
            + "|---" * 7
            + "|"
        )
        for name in sets:
            audio_s, ours_s, peer_s, our_score, peer_score = 0.0, 0.0, 0.0, Score(), Score()
            for recording, audio, truth in beginnings(name, seconds):
                count = len({turn.speaker for turn in truth})
                config.clustering = sherpa_onnx.FastClusteringConfig(*((-1, threshold) if threshold else (count,)))
                peer.set_config(config)
                started = time.process_time()
                our_score += await scored(engine, recording, audio, truth, offline=True)
                between = time.process_time()
                found = peer.process(audio).sort_by_start_time()
                ours_s, peer_s = ours_s + between - started, peer_s + time.process_time() - between
                peer_score += score(truth, [Turn(str(each.speaker), each.start, each.end) for each in found])
                audio_s += len(audio) / SAMPLE_RATE
            times = " | ".join(f"{1000 * each / audio_s:.1f} ms/s" for each in (ours_s, peer_s))
            errors = f"{our_score.der:.1f} | {peer_score.der:.1f}"
            print(f"| {name} | {audio_s:.0f} s | {times} | {peer_s / ours_s:.1f}x | {errors} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["composed", "real", "field"])
    parser.add_argument("--seconds", type=int, default=3600, help="take at most so much of each recording")
    parser.add_argument("--threshold", type=float, help="for sherpa-onnx's clustering, instead of the true count")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), **vars(parser.parse_args())))


if __name__ == "__main__":
    main()

"""`python -m training.diarizer`, from tiny made-up corpora to weights that the product runs. It needs PyTorch."""

import os
import pickle
import subprocess
import sys
import zlib
from itertools import count

import numpy as np
import pytest
import scipy.io
import soundfile

from reference.diarizer import Reference
from streamseg import Engine, TurnEnded
from streamseg.backends.select import open_backend
from streamseg.loading import assemble
from streamseg.models.diarizer import CONTEXT_CLIPS, DiarizerWeights
from tests.support import ROOT, SPEAKERS, lines, speech
from tests.support.contract import check_run, of

pytestmark = pytest.mark.slow

WITH_SHORT_CONVERSATIONS = """
import runpy, training.conversations
training.conversations.SECONDS = {16: 1}
runpy.run_module("training.diarizer", run_name="__main__")
"""
WEIGHTS = "diarizer-builtin.safetensors"
OPTIONS = "builtin --conversations 3 --validation 2 --steps 8 --processes 1 --eager"


def write_corpora(folder):
    """The repositories of training/README.md in their own layouts, with ten voices, of which three validate."""

    def path(name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    for index, who in enumerate(SPEAKERS):
        name = next(name for n in count() if (zlib.adler32((name := f"{who}{n}").encode()) % 97 < 14) == (index < 3))
        for start in (0, 4, 8):
            soundfile.write(path(f"an4/wav/train/{name}/{start}.wav"), speech(f"solo-{who}", start, start + 4), 16000)
    random = np.random.default_rng(0)
    for index in range(4):
        soundfile.write(path(f"ESC-10/rain/{index}.ogg"), random.normal(0, 0.1, 80_000), 16000)
        response = {"h_air": random.normal(size=4000) * np.exp(-np.arange(4000) / 300), "air_info": {"fs": 16000}}
        scipy.io.savemat(path(f"creating_sofa_air/data/air_binaural_office_{index}.mat"), response)
    rttm = "".join(
        f"SPEAKER talk 1 {60 * lap + start} {end - start} <NA> <NA> {who} <NA> <NA>\n"
        for lap in range(4)
        for who, start, end, _ in lines("meeting")
    )
    for place in "AMI-diarization-setup/only_words/rttms/train", "voxconverse/dev":
        path(f"{place}/talk.rttm").write_text(rttm)


@pytest.fixture(scope="module")
def trained(models, tmp_path_factory):
    """The folder of the corpora, after training. The result is its `WEIGHTS`."""
    write_corpora(folder := tmp_path_factory.mktemp("corpora"))
    arguments = [folder, *OPTIONS.split(), "--output", folder]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # More would spin while other tests have the cores.
    subprocess.run([sys.executable, "-c", WITH_SHORT_CONVERSATIONS, *arguments], cwd=ROOT, env=one_thread, check=True)
    return folder


def test_the_file_has_all_that_the_shipped_one_has(trained):
    weights, shipped = DiarizerWeights.load(trained / WEIGHTS), DiarizerWeights.of("builtin")
    assert {name: each.shape for name, each in weights.tensors.items()} == {
        name: each.shape for name, each in shipped.tensors.items()
    }
    assert all(np.isfinite(each).all() for each in [*weights.tensors.values(), weights.thresholds])


@pytest.mark.parametrize("embedder", ["campplus", "builtin"])
def test_every_shipped_probe_is_a_direction(embedder):
    """A feature that was always 0 in training has random weights, which would spoil another embedder's answers."""
    assert np.linalg.norm(DiarizerWeights.of(embedder).tensors["probes"], axis=1) == pytest.approx(1, abs=1e-4)


async def test_the_product_runs_the_weights_live_and_with_hindsight(trained):
    weights, audio = DiarizerWeights.load(trained / WEIGHTS), speech(start_s=11.1, end_s=17.9)

    def pipeline(settings):
        backend = open_backend(settings)
        return assemble(backend, backend.network(weights), weights, "builtin")

    async with Engine(pipeline=pipeline, embedder="builtin", hop=0.5) as engine:
        events = check_run([event async for event in engine.listen(audio, rate=16000)])
        meeting = await engine.diarize(audio, rate=16000)
    assert all(0 <= turn.confidence <= 1 for turn in of(TurnEnded, events))
    assert min(sum(each.talk_time.values()) for each in (events[-1], meeting)) > 5


@pytest.fixture(scope="module")
def made(trained):
    """The exported tensors, the examples that were trained on, and the state of the network in PyTorch."""
    import torch

    torch.set_num_threads(1)
    paths = sorted(trained.glob("diarizer-builtin/training/*.pickle"))
    tensors = DiarizerWeights.load(trained / WEIGHTS).tensors
    state = torch.load(trained / "diarizer-builtin/network.pt")["state"]
    return tensors, [pickle.loads(path.read_bytes()) for path in paths], state


def test_training_has_lowered_the_loss(made):
    import torch

    from training.batches import Dataset
    from training.fitting import losses
    from training.network import Network, scales_of

    tensors, examples, state = made
    dataset = Dataset(examples, tensors, "cpu")
    torch.manual_seed(0)  # as training does, so that this is the network that it began with
    network = Network(scales_of(dataset.features)).eval()
    batch = dataset.batch(np.random.default_rng(1), 2, varied=False)
    with torch.no_grad():
        before = losses(network, batch).sum()
        network.load_state_dict(state)
        assert losses(network, batch).sum() < 0.98 * before


def test_the_network_in_pytorch_equals_the_reference_with_the_exported_weights(made):
    import torch

    from training.batches import Batch, Dataset
    from training.fitting import outputs
    from training.network import Network, scales_of

    tensors, examples, state = made
    example = max(examples, key=lambda each: len(each.live.clips))
    dataset, rows = Dataset([example], tensors, "cpu"), torch.arange(len(example.live.clips))[None]
    assert rows.numel() > CONTEXT_CLIPS
    network = Network(scales_of(dataset.features)).eval()
    network.load_state_dict(state)
    back = rows[..., None] - rows[:, None]
    batch = Batch(
        dataset._clips,
        dataset.features,
        dataset._vectors,
        truth=None,
        queries=rows,
        context=rows,
        in_context=(back >= 0) & (back < CONTEXT_CLIPS),
        keys=rows,
        visible=torch.ones_like(back, dtype=torch.bool),
        voters=None,
    )
    with torch.no_grad():
        (same,), (weight,), (non_speech,) = outputs(network, batch)

    reference = Reference(tensors)
    tokens = reference.encode(example.live.clips, example.live.embeddings)
    for row in 0, CONTEXT_CLIPS // 2, len(tokens) - 1:
        found = same[row].sigmoid(), weight[row], non_speech[row].sigmoid()
        for ours, expected in zip(found, reference.compare(tokens[row], tokens), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)

"""The pipeline with its real networks: what a stream's result must not depend on, and what no hop may set off."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from streamseg import load_settings
from streamseg.diarization.base import Hop
from streamseg.loading import open_pipeline
from streamseg.options import StreamOptions
from streamseg.timebase import FRAME_SAMPLES
from tests.support import ROOT, speech

OPTIONS = StreamOptions(hop_frames=30, latency_frames=59)
HOP = OPTIONS.hop_frames * FRAME_SAMPLES


class Channel:
    """One stream of a pipeline, without an engine."""

    def __init__(self, pipeline, audio):
        self.frontend = pipeline.open_frontend(OPTIONS, 1, bulk=False)
        self.diarizer, self.decisions = pipeline.live.add(OPTIONS, 1), []
        self.hops = (
            Hop(start, audio[start : start + HOP], 0, (start + HOP) // FRAME_SAMPLES, False, 0.0)
            for start in range(0, len(audio), HOP)
        )

    def close(self, pipeline):
        pipeline.close_frontend(self.frontend)
        pipeline.live.remove(self.diarizer)


def step(pipeline, shares):
    """One batch, with so many hops of each channel."""
    hops = [(channel.frontend, [next(channel.hops) for _ in range(count)]) for channel, count in shares.items()]
    counts = [(channel.diarizer, count, None) for channel, count in shares.items()]
    for channel, decisions in zip(shares, pipeline.live.decide(counts, pipeline.observe(hops)), strict=True):
        channel.decisions += decisions


def test_decisions_depend_on_neither_the_batch_nor_the_streams_that_came_before(models):
    pipeline, audio = open_pipeline(load_settings(embedder="campplus")), speech(start_s=11.1, end_s=18)
    alone = Channel(pipeline, audio)
    for _ in range(12):
        step(pipeline, {alone: 1})
    assert {speaker for decision in alone.decisions for speaker in decision.activity} == {"S1", "S2"}

    neighbour = Channel(pipeline, speech("solo-cori"))
    alone.close(pipeline)
    again = Channel(pipeline, audio)
    assert again.diarizer.roster.voiceprint("S1") is None
    step(pipeline, {neighbour: 2, again: 7})
    step(pipeline, {again: 5, neighbour: 3})
    assert again.decisions == alone.decisions
    voices = [channel.diarizer.roster.voiceprint("S1").vector for channel in (alone, again)]
    np.testing.assert_array_equal(*voices)
    pipeline.close()


@pytest.fixture(scope="module")
def used(models, tmp_path_factory):
    """The report of a new process on live, split-channel and whole-file use, with known voices and revisions."""
    folder = tmp_path_factory.mktemp("use")
    channels = [np.pad(speech("solo-john", 0, 3), (0, 40_000)), np.pad(speech("solo-slt", 0, 3), (40_000, 0))]
    soundfile.write(folder / "call.wav", np.stack(channels, axis=1), 16000)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "STREAMSEG_VOICES": str(folder / "voices")}
    command = [sys.executable, "-m", "tests.support.every_use", folder / "call.wav"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


@pytest.mark.slow
def test_a_live_stream_never_wakes_numpys_blas_threads_which_would_then_spin(used):
    assert {"TurnEnded", "SpeakerNamed"} <= set(used["live"])
    assert used["blas_s"] < 0.02  # That is one tick of the clock, and each waking costs ten.


@pytest.mark.slow
def test_nothing_is_compiled_after_the_warm_up_and_no_function_for_two_signatures(used):
    """Numba would compile for a second signature in mid-stream, which takes seconds."""
    assert {"Gap", "Revised"} <= set(used["revised"])
    assert min(used["people"]) >= 2
    assert used["warm"] > 10
    assert used["late"] == []
    assert {name.rpartition(".")[0] for name in used["several"]} == {"streamseg.diarization.table"}, "it has two uses"

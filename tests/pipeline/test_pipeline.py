"""The pipeline alone, without an engine or a loop."""

import os
import subprocess
import sys

import numpy as np
import pytest

from streamseg import load_settings
from streamseg.pipeline.loading import open_pipeline
from streamseg.pipeline.pipeline import Hops
from streamseg.tracking.base import StreamOptions
from streamseg.tracking.decision import Decision, Decisions, Voiceprint
from tests.support import ROOT, speech

OPTIONS = StreamOptions(hop_frames=30, latency_frames=59, max_speakers=8)
HOP = 30 * 270


@pytest.fixture
def pipeline(models):
    pipeline = open_pipeline(load_settings(embedder="campplus"))
    yield pipeline
    pipeline.close()


def plain(decisions):
    return [
        (*each[:3], each.activity.tolist(), list(each.merged), {s: v.vector.tolist() for s, v in each.learned.items()})
        for each in decisions
    ]


def step(pipeline, *hops):
    """Decide `hops`, each (slot, audio, number of the hop)."""
    slots, numbers = np.array([(slot, n) for slot, _, n in hops]).T
    samples, no = [audio[n * HOP : (n + 1) * HOP] for _, audio, n in hops], np.zeros(len(hops), bool)
    result = pipeline.step(Hops(slots, samples, numbers * HOP, 0 * numbers, (numbers + 1) * 30, no, no))
    return plain(result.decisions.split())


def test_decisions_depend_on_neither_the_batch_nor_the_slots_last_stream(pipeline):
    audio, other = speech(start_s=13, end_s=17), speech("solo-cori")
    slot = pipeline.open(OPTIONS, bulk=False)
    alone = [decision for n in range(6) for decision in step(pipeline, (slot, audio, n))]
    assert {speaker for decision in alone for speaker in decision[2]} == {"S1", "S2"}
    assert pipeline.voiceprints(slot)

    neighbour = pipeline.open(OPTIONS, bulk=False)
    pipeline.release(slot)
    assert pipeline.open(OPTIONS, bulk=False) == slot != neighbour
    assert not pipeline.voiceprints(slot)
    together = step(pipeline, (neighbour, other, 0), (neighbour, other, 1), *((slot, audio, n) for n in range(6)))
    assert together[2:] == alone


BLAS_SECONDS = """
import time, numpy, psutil
blas = {thread.id for thread in psutil.Process().threads()[1:]}
from tests.pipeline.test_pipeline import HOP, OPTIONS, load_settings, open_pipeline, speech, step

def spent():
    time.sleep(0.5)
    return sum(thread.user_time + thread.system_time for thread in psutil.Process().threads() if thread.id in blas)

pipeline, audio = open_pipeline(load_settings(embedder="builtin")), speech(end_s=10)
slot, before = pipeline.open(OPTIONS, bulk=False), spent()
for n in range(19):
    step(pipeline, (slot, audio, n))
print(spent() - before, len(pipeline.voiceprints(slot)))
"""


def test_a_live_stream_never_wakes_numpys_blas_threads_which_would_then_spin(models):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    seconds, voices = subprocess.check_output([sys.executable, "-c", BLAS_SECONDS], cwd=ROOT, env=environment).split()
    assert float(seconds) < 0.02  # one tick of the clock; each waking costs ten
    assert int(voices) > 0


def test_decisions_of_any_length_come_back_from_their_arrays():
    voice, rows = Voiceprint(np.ones(2, np.float32), 1.0), np.arange(10, dtype=np.float32).reshape(2, 5) / 10
    decisions = [
        Decision(7, 2, ["S12", "S1"], rows, [("S3", "S1")], {"S1": voice}),
        Decision(9, 0, [], rows[:0]),
        Decision(0, 3, ["S2"], rows[1:, :3]),
    ]
    assert plain(Decisions.join(decisions).split()) == plain(decisions)

"""The whole pipeline on a GPU, against the CPU and against itself in other batches."""

import asyncio
import subprocess
import threading

import numpy as np
import pytest

from streamseg import Engine, Frames, TurnEnded, load_settings
from streamseg.apps.evaluation.scoring import Turn, score
from streamseg.diarization.live import LiveDiarizers
from streamseg.engine import scheduler
from streamseg.engine.lane import decide
from streamseg.loading import open_pipeline
from streamseg.replay import observe, replay_live
from tests.support import SPEAKERS, STREAMSEG, speech
from tests.support.contract import check_run, comparable, of, parse
from tests.support.replay import OPTIONS

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("models")]
RECORDINGS = ["dialogue", "meeting", "six voices"]


def pcm(name):
    if name == "six voices":
        audio = np.concatenate(
            [speech(f"solo-{who}", *span) for span in [(0, 5.4), (10.7, 14)] for who in SPEAKERS[:6]]
        )
    else:
        audio = speech(name)
    return (audio * 32767).astype("<i2")


def difference(events, others):
    """DER in percent of one run's turns against another's."""
    turns = [[Turn(turn.speaker, turn.start, turn.end) for turn in of(TurnEnded, run)] for run in (events, others)]
    assert len(turns[0]) > 5
    return score(*turns).der


def speech_frames(events):
    spans = [frames for frames in of(Frames, events) if frames.final]
    nobody = [np.zeros(int(np.ceil((span.end - span.start) / span.step - 1e-6))) for span in spans]
    return (
        np.concatenate([np.max([zeros, *span.speakers.values()], 0) for span, zeros in zip(spans, nobody, strict=True)])
        > 0.5
    )


def command(audio, device):
    arguments = [*STREAMSEG, "run", "-", "--device", device, "--hop", "0.25", "--threads", "4", "--whole-windows"]
    return check_run(parse(subprocess.check_output(arguments, input=audio.tobytes())))


async def hop_by_hop(engine, name, audio):
    """As a live client that keeps up: the next hop is sent when the last one's frames are in."""
    stream, events = engine.open(name), []
    hop = round((await anext(stream.events)).hop * 16000)
    for start in range(0, len(audio) - hop + 1, hop):
        await stream.write(audio[start : start + hop])
        events += await stream.events.batch()
    await stream.write(audio[start + hop :])
    stream.end()
    return events + [event async for event in stream]


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_gpu_and_the_cpu_agree_at_one_hop(name):
    gpu, cpu = command(pcm(name), "auto"), command(pcm(name), "cpu")
    assert (gpu[0].device, cpu[0].device) == ("cuda:0", "cpu")
    assert np.mean(speech_frames(gpu) == speech_frames(cpu)) > 0.999
    assert difference(cpu, gpu) < 1


async def test_a_stream_has_the_same_turns_alone_in_company_and_as_a_file():
    clips, cycles = [pcm(name) for name in RECORDINGS], []
    async with Engine(device="cuda", hop=0.25) as engine:
        engine.on_cycle = cycles.append
        alone = [await hop_by_hop(engine, "alone", audio) for audio in clips]
        assert max(cycle.windows for cycle in cycles) == 1
        company = await asyncio.gather(*(hop_by_hop(engine, f"s{n}", clips[n % 3]) for n in range(40)))
        assert max(cycle.streams for cycle in cycles) == 40
    for n, events in enumerate(company):
        assert difference(alone[n % 3], events) < 1
    assert difference(alone[1], command(clips[1], "cuda")) < 1


@pytest.mark.parametrize("embedder", ["campplus", "resnet34", "none"])
async def test_the_default_hop_with_a_gap_and_a_long_silence(embedder):
    async with Engine(device="cuda", embedder=embedder) as engine:
        stream = engine.open("a")
        await stream.write(speech(start_s=11, end_s=14))
        stream.gap(100, "lost")
        await stream.write(np.concatenate([np.zeros(16000 * 20, np.float32), speech(start_s=18.6, end_s=21.4)]))
        stream.end()
        events = check_run([event async for event in stream])
    assert events[0].hop == 0.10125
    assert sum(events[-1].talk_time.values()) == pytest.approx(5.8, abs=0.6)


async def test_eager_launches_give_the_events_of_graph_replays():
    runs = []
    for eager in (False, True):
        async with Engine(device="cuda", eager=eager) as engine:
            runs.append(comparable(await hop_by_hop(engine, "a", pcm("meeting")[:160_000])))
    assert of(TurnEnded, runs[0])
    assert runs[0] == runs[1]


async def test_a_lone_hop_runs_on_the_loop_and_gives_the_turns_of_a_file(monkeypatch):
    threads, audio = set(), pcm("meeting")
    monkeypatch.setattr(scheduler, "BRIEF_S", 60)
    monkeypatch.setattr(scheduler, "decide", lambda *given: threads.add(threading.current_thread()) or decide(*given))
    async with Engine(device="cuda", hop=0.25) as engine:
        alone = await hop_by_hop(engine, "a", audio)
        whole = [event async for event in engine.listen(audio, rate=16000, name="a")]
    assert threading.current_thread() in threads
    assert difference(alone, whole) < 1


def test_looking_ahead_changes_no_decision():
    pipeline = open_pipeline(load_settings(device="cuda", embedder="campplus"))
    observations = observe(pipeline, np.concatenate([pcm(name) for name in RECORDINGS]) / np.float32(32768), OPTIONS)
    ahead = replay_live(pipeline, [observations], OPTIONS)
    pipeline.live = LiveDiarizers(pipeline.network, pipeline.weights, pipeline.geometry.frame_s, look_ahead=False)
    assert len(observations.clips) > 100
    assert ahead == replay_live(pipeline, [observations], OPTIONS)
    pipeline.close()

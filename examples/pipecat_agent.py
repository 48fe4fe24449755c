"""The listening half of a pipecat voice agent, with a recording in place of a call. It prints who said what.

pip install '.[captions]' pipecat-ai
python examples/pipecat_agent.py talk.wav [--only Ada] [--whisper tiny]
"""

import argparse
import asyncio

import numpy as np
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames.frames import EndFrame, Frame, InputAudioRawFrame, TranscriptionFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.audio.vad_processor import VADProcessor
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.services.whisper.stt import WhisperSTTService
from pipecat.workers.runner import WorkerRunner
from pipecat_only_user import OnlyUser
from pipecat_speakers import SpeakerLabels

import streamseg


class Printer(FrameProcessor):
    """This prints what a language model would receive."""

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, TranscriptionFrame):
            print(f"{frame.user_id}: {frame.text.strip()}", flush=True)
        await self.push_frame(frame, direction)


async def play(recording: str, worker: PipelineWorker) -> None:
    async with streamseg.Source(recording, realtime=True) as source:
        async for chunk in source:
            if isinstance(chunk, np.ndarray):
                audio = (chunk.clip(-1, 1) * 32767).astype("<i2").tobytes()
                await worker.queue_frame(InputAudioRawFrame(audio, sample_rate=16000, num_channels=1))
    await worker.queue_frame(EndFrame())


async def main(recording: str, only: str | None, whisper: str) -> None:
    stt = WhisperSTTService(settings=WhisperSTTService.Settings(model=whisper), device="cpu", compute_type="int8")
    async with streamseg.Engine() as engine:
        gate = [OnlyUser(engine, only)] if only else []
        vad = VADProcessor(vad_analyzer=SileroVADAnalyzer())
        worker = PipelineWorker(Pipeline([*gate, vad, stt, SpeakerLabels(engine), Printer()]), enable_rtvi=False)
        runner = WorkerRunner()
        await runner.add_workers(worker)
        await asyncio.gather(runner.run(), play(recording, worker))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("recording")
    parser.add_argument("--only", help="hear only this enrolled person")
    parser.add_argument("--whisper", default="tiny", help="a faster-whisper model's name or folder")
    asyncio.run(main(**vars(parser.parse_args())))

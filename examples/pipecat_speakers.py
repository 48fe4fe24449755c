"""A pipecat processor that puts the speaker in the `user_id` of any recogniser's transcripts.

Place it after the recogniser: `Pipeline([transport.input(), stt, SpeakerLabels(engine), ...])`.
A pipecat transcript has no times, so it goes to whoever talked most since the last final one. That is wrong
if the recogniser is so slow that the next person has talked for longer by then. pipecat_agent.py runs it.
"""

import asyncio
import uuid

from pipecat.frames.frames import Frame, InputAudioRawFrame, InterimTranscriptionFrame, TranscriptionFrame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor, FrameProcessorSetup

import streamseg

HOP_S = 0.25


class SpeakerLabels(FrameProcessor):
    """The label is an enrolled person's name, or else an id such as S1. One engine serves any number of these."""

    def __init__(self, engine: streamseg.Engine) -> None:
        super().__init__()
        self._engine, self._timeline = engine, streamseg.Timeline()
        self._processed_s = self._labelled_s = 0.0
        self._label = ""

    async def setup(self, setup: FrameProcessorSetup) -> None:
        await super().setup(setup)
        audio = streamseg.AudioFormat(rate=setup.audio_in_sample_rate)
        self._stream = self._engine.open(uuid.uuid4().hex, format=audio, hop=HOP_S)
        self._stream.on_event = self._see
        self._stream.events.close()

    async def cleanup(self) -> None:
        self._stream.end()
        await super().cleanup()

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame):
            await self._stream.write(frame.audio)
        elif isinstance(frame, TranscriptionFrame | InterimTranscriptionFrame):
            now_s = self._stream.received
            while self._processed_s < now_s - 2 * HOP_S and not self._stream.ended:  # The device is behind.
                await asyncio.sleep(0.02)
            who = self._timeline.who(self._labelled_s, now_s)
            self._label = who.name or who.speaker or self._label  # Several transcripts may come at once.
            frame.user_id = self._label
            if isinstance(frame, TranscriptionFrame):
                self._labelled_s = now_s
        await self.push_frame(frame, direction)

    def _see(self, event: streamseg.Event) -> None:
        self._timeline.add(event)
        if isinstance(event, streamseg.Frames):
            self._processed_s = event.end

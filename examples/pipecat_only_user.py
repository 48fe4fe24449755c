"""A pipecat processor that lets a voice agent hear one person, and silence in place of everyone else.

Use `Pipeline([transport.input(), OnlyUser(engine, "Ada"), stt, ...])` after `streamseg enroll Ada mic`. Or give it a
`sample` of the caller, which is not stored. pipecat_agent.py runs it.

A stream says where each utterance begins and ends, and `identify` says whose it is. Audio is held until then, which is
at most 1 s after the utterance's end or 1.5 s after its start. A longer utterance is decided in segments.
"""

import uuid
from typing import Any

import numpy as np
from pipecat.frames.frames import EndFrame, Frame, InputAudioRawFrame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor, FrameProcessorSetup

import streamseg

MARGIN_S = 0.15  # An utterance includes this much on both sides, which also bridges short pauses.
SEGMENT_S = 1.15
LATENCY_S = 0.5
SURE = 0.75  # The gate opens at this probability, and closes when a stranger is as likely, or at a pause.


class OnlyUser(FrameProcessor):
    """Whoever talks at the same time as the user is heard too. So is a recording of the user."""

    def __init__(self, engine: streamseg.Engine, user: str, sample: Any = None) -> None:
        super().__init__()
        self._engine, self._user, self._sample, self._timeline = engine, user, sample, streamseg.Timeline()
        self._held: list[tuple[float, InputAudioRawFrame]] = []
        self._is_open = False

    async def setup(self, setup: FrameProcessorSetup) -> None:
        await super().setup(setup)
        self._rate, self._known = setup.audio_in_sample_rate, None
        if self._sample is not None:
            rate = self._rate if isinstance(self._sample, np.ndarray) else None
            self._known = {self._user: await self._engine.embed(self._sample, rate=rate)}
        audio = streamseg.AudioFormat(rate=self._rate)
        self._stream = self._engine.open(uuid.uuid4().hex, format=audio, hop=0.25, latency=LATENCY_S)
        self._releasing = self.create_task(self._release())

    async def cleanup(self) -> None:
        self._stream.end()
        await self.cancel_task(self._releasing)
        await super().cleanup()

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame):
            self._held.append((self._stream.received, frame))
            await self._stream.write(frame.audio)
            return
        if isinstance(frame, EndFrame):
            self._stream.end()
            await self._releasing
        await self.push_frame(frame, direction)

    async def _release(self) -> None:
        async for event in self._stream:
            self._timeline.add(event)
            while count := self._next_segment():
                frames = [frame for _, frame in self._held[:count]]
                self._is_open = bool(self._speaker(self._held[0][0])) and await self._is_user(frames)
                del self._held[:count]
                for frame in frames:
                    frame.audio = frame.audio if self._is_open else bytes(len(frame.audio))
                    await self.push_frame(frame)

    def _next_segment(self) -> int:
        """Count the held frames that can be decided together: a silent one, or up to `SEGMENT_S` of one speaker."""
        if not self._held or not self._is_final(first := self._held[0][0]):
            return 0
        if not (speaker := self._speaker(first)):
            return 1
        for count, (start, _) in enumerate(self._held):
            if start > self._timeline.decided + LATENCY_S:
                return 0
            if start - first >= SEGMENT_S or (self._is_final(start) and self._speaker(start) != speaker):
                return count
        return len(self._held) if self._timeline.ended else 0

    def _is_final(self, start: float) -> bool:
        return self._timeline.ended or start + MARGIN_S <= self._timeline.decided

    def _speaker(self, start: float) -> str | None:
        who = self._timeline.who(start - MARGIN_S, start + MARGIN_S)
        return who.speaker if who.talk_time else None

    async def _is_user(self, frames: list[InputAudioRawFrame]) -> bool:
        audio = np.frombuffer(b"".join(frame.audio for frame in frames), np.int16)
        identity = await self._engine.identify(audio, rate=self._rate, known=self._known)
        if not identity.candidates:  # It is too short to tell.
            return self._is_open
        return dict(identity.candidates).get(self._user, 0.0) >= (1 - SURE if self._is_open else SURE)

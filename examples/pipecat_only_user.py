"""A pipecat processor that lets a voice agent hear one enrolled person, and silence in place of everyone else.

Run `streamseg enroll Ada mic`, then use `Pipeline([transport.input(), OnlyUser(engine, "Ada"), stt, ...])`.
Recognising a voice takes a few seconds of speech, so until then audio is held and not dropped: the first words come
late, but whole. From then on audio is delayed by the engine's `latency` and `MARGIN_S`. pipecat_agent.py runs it.
"""

import uuid
from collections import deque

from pipecat.frames.frames import EndFrame, Frame, InputAudioRawFrame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor, FrameProcessorSetup

import streamseg

MARGIN_S = 0.25  # heard on both sides of the user's speech
LONGEST_HOLD_S = 20.0


class OnlyUser(FrameProcessor):
    """Whoever talks at the same time as the user is heard too. So is a recording of the user."""

    def __init__(self, engine: streamseg.Engine, user: str) -> None:
        super().__init__()
        self._engine, self._user, self._timeline = engine, user, streamseg.Timeline()
        self._held: deque[tuple[float, InputAudioRawFrame]] = deque()

    async def setup(self, setup: FrameProcessorSetup) -> None:
        await super().setup(setup)
        audio = streamseg.AudioFormat(rate=setup.audio_in_sample_rate)
        self._stream = self._engine.open(uuid.uuid4().hex, format=audio)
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
        timeline, recognised = self._timeline, False
        async for event in self._stream:
            timeline.add(event)
            recognised |= isinstance(event, streamseg.SpeakerNamed) and event.name == self._user
            while self._held:
                start, frame = self._held[0]
                who = timeline.who(start - MARGIN_S, start + frame.num_frames / frame.sample_rate + MARGIN_S)
                may_be_user = who.speaker and not recognised and timeline.decided - start < LONGEST_HOLD_S
                if not timeline.ended and (who.status == "undecided" or may_be_user):
                    break
                if self._user not in map(timeline.name, who.talk_time):
                    frame.audio = bytes(len(frame.audio))
                await self.push_frame(self._held.popleft()[1])

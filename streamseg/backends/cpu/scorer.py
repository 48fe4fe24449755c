"""Takes windows through segmentation, each as its plan says.

A whole window and the partial ones that go on from it are a chain. Chains do not depend on each other, so threads share
them out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from streamseg.backends.base import Window
from streamseg.backends.cpu import shortcuts
from streamseg.backends.cpu.lstm import OPEN_FRAMES
from streamseg.backends.cpu.rings import Rings
from streamseg.backends.cpu.segmentation import Segmentation, State
from streamseg.backends.cpu.shortcuts import Plan
from streamseg.backends.cpu.sinc import Filtered, Level, Sinc
from streamseg.backends.cpu.workers import Workers
from streamseg.models.weights import POWERSET, SegmentationWeights
from streamseg.timebase import FRAME_SAMPLES, WINDOW_FRAMES, WINDOW_SAMPLES, Floats

GROUP_WINDOWS = 6
"""A thread takes up to so many whole windows in a row, each of which reuses the Sinc output of the one before."""
REMEMBERED_RINGS = 32
"""How many rings keep their last whole window's Sinc output, at 4 MB each. The others compute it afresh."""
WARM_UP_SAMPLES = 2000
"""A new network is run on so much silence, which compiles or loads its loops before any stream has to wait for that."""
_NOBODY = np.array([-np.inf if speakers else 0 for speakers in POWERSET], np.float32)


@dataclass
class _Chain:
    state: State
    due: list[tuple[int, Plan, Floats]] = field(default_factory=list)
    """What is still to compute: the row of the output, the plan, and the audio of the new frames."""


class Scorer:
    """Windows to `[windows, frames, classes]` log-probabilities."""

    def __init__(self, weights: SegmentationWeights, rings: Rings, workers: Workers, *, shortcuts: bool) -> None:
        self._rings, self._workers, self._shortcuts = rings, workers, shortcuts
        self._sinc, self._network = Sinc(weights), Segmentation(weights)
        # These four are by ring, for its last window.
        self._plans: dict[int, Plan] = {}
        self._chains: dict[int, _Chain] = {}
        self._outputs: dict[int, Floats] = {}
        self._filtered: dict[int, Filtered] = {}
        self._score_silence(WARM_UP_SAMPLES)

    def __call__(self, windows: Sequence[Window]) -> Floats:
        output = np.empty((len(windows), WINDOW_FRAMES, len(POWERSET)), np.float32)
        plans, chains = self._plan(windows)
        for wholes in self._workers.share(lambda part: self._run(chains[part], output), len(chains), GROUP_WINDOWS):
            for ring, filtered in wholes.items():
                if ring in self._filtered or len(self._filtered) < REMEMBERED_RINGS:
                    self._filtered[ring] = filtered
        for plan, frames in zip(plans, output, strict=True):
            if plan.whole and not plan.anchor:
                frames[:] = self._silence
            elif not plan.whole:
                moved, fresh = plan.moved_frames, plan.moved_frames + (OPEN_FRAMES if plan.anchor else 0)
                frames[:-fresh] = self._outputs[plan.window.ring][moved : moved + WINDOW_FRAMES - fresh]
                if not plan.anchor:
                    frames[-fresh:] = _NOBODY
            self._outputs[plan.window.ring] = frames.copy()
        return output

    def forget(self, ring: int) -> None:
        for kept in self._plans, self._chains, self._outputs, self._filtered:
            kept.pop(ring, None)

    def clear(self) -> None:
        for ring in list(self._plans):
            self.forget(ring)

    @cached_property
    def _silence(self) -> Floats:
        return self._score_silence(WINDOW_SAMPLES)

    def _score_silence(self, samples: int) -> Floats:
        audio = np.zeros(samples, np.float32)
        pooled = self._sinc.pooled(self._sinc.filter(audio, samples), Level.of(audio))
        return self._network.advance(self._network.start(), pooled)

    def _plan(self, windows: Sequence[Window]) -> tuple[list[Plan], list[_Chain]]:
        plans, chains = [], []
        for row, window in enumerate(windows):
            audio, last = self._rings.window(window), self._plans.get(window.ring)
            plan = shortcuts.follow(last, window, audio) if last and self._shortcuts else shortcuts.whole(window, audio)
            plans.append(plan)
            self._plans[window.ring] = plan
            if plan.whole:
                self._chains[window.ring] = _Chain(self._network.start())
            if plan.anchor:
                if not (chain := self._chains[window.ring]).due:
                    chains.append(chain)
                skipped = 0 if plan.whole else WINDOW_FRAMES - plan.moved_frames
                chain.due.append((row, plan, audio[skipped * FRAME_SAMPLES :]))
        return plans, chains

    def _run(self, chains: Sequence[_Chain], output: Floats) -> dict[int, Filtered]:
        """Fill in the frames that are computed. Returns the Sinc output of each ring's last whole window."""
        wholes: dict[int, Filtered] = {}
        for chain in chains:
            while chain.due:
                row, plan, audio = chain.due.pop(0)
                assert plan.anchor
                (ring, _, end), (_, level) = plan.window, plan.anchor
                if plan.whole:
                    filtered = wholes[ring] = self._sinc.filter(
                        audio, end, wholes.get(ring) or self._filtered.get(ring)
                    )
                else:
                    filtered = self._sinc.filter(audio, end)
                frames = self._network.advance(chain.state, self._sinc.pooled(filtered, level))
                output[row, -len(frames) :] = frames
        return wholes

"""Takes windows through segmentation, each as its plan says.

A whole window and the partial ones that go on from it are a chain. Chains do not depend on each other, so threads share
them out, and several go through the LSTM side by side.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from streamseg.backends.base import Window
from streamseg.backends.cpu import shortcuts
from streamseg.backends.cpu.rings import Rings
from streamseg.backends.cpu.segmentation import OPEN_FRAMES, Convolutions, recurrence
from streamseg.backends.cpu.shortcuts import Plan
from streamseg.backends.cpu.sinc import Filtered, Level, Sinc
from streamseg.backends.cpu.workers import Workers
from streamseg.models.weights import POWERSET, Affine, SegmentationWeights
from streamseg.timebase import FRAME_SAMPLES, WINDOW_FRAMES, WINDOW_SAMPLES, Floats

GROUP_WINDOWS = 6
"""How many windows go through the LSTM together."""
REMEMBERED_RINGS = 32
"""How many rings keep their last whole window's Sinc output, at 4 MB each. The others compute it afresh."""
_NOBODY = np.array([-np.inf if speakers else 0 for speakers in POWERSET], np.float32)


@dataclass
class _Chain:
    """What is still to compute, as (row of the output, plan, audio), and what the last of it left."""

    states: Floats
    due: list[tuple[int, Plan, Floats]] = field(default_factory=list)
    norms: Sequence[Affine] = ()
    filtered: Filtered | None = None


class Scorer:
    """Windows to `[windows, frames, classes]` log-probabilities."""

    def __init__(self, weights: SegmentationWeights, rings: Rings, workers: Workers, *, shortcuts: bool) -> None:
        self._rings, self._workers, self._shortcuts = rings, workers, shortcuts
        self._sinc, self._convolutions, self._recurrence = Sinc(weights), Convolutions(weights), recurrence(weights)
        self._first_states = np.zeros((2 * len(weights.lstm), weights.lstm[0].recurrent.shape[2]), np.float32)
        self._plans: dict[int, Plan] = {}  # these four by ring, for its last window
        self._chains: dict[int, _Chain] = {}
        self._outputs: dict[int, Floats] = {}
        self._filtered: dict[int, Filtered] = {}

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
        audio, output = np.zeros(WINDOW_SAMPLES, np.float32), np.empty((1, WINDOW_FRAMES, len(POWERSET)), np.float32)
        plan = Plan(Window(-1, 0, WINDOW_SAMPLES), True, 0, (WINDOW_SAMPLES, Level.of(audio)))
        self._run([_Chain(self._first_states, [(0, plan, audio)])], output)
        frames: Floats = output[0]
        return frames

    def _plan(self, windows: Sequence[Window]) -> tuple[list[Plan], list[_Chain]]:
        plans, chains = [], []
        for row, window in enumerate(windows):
            audio, last = self._rings.window(window), self._plans.get(window.ring)
            plan = shortcuts.follow(last, window, audio) if last and self._shortcuts else shortcuts.whole(window, audio)
            plans.append(plan)
            self._plans[window.ring] = plan
            if plan.whole:
                self._chains[window.ring] = _Chain(self._first_states)
            if plan.anchor:
                if not (chain := self._chains[window.ring]).due:
                    chains.append(chain)
                skipped = 0 if plan.whole else WINDOW_FRAMES - OPEN_FRAMES - plan.moved_frames
                chain.due.append((row, plan, audio[skipped * FRAME_SAMPLES :]))
        return plans, chains

    def _run(self, chains: Sequence[_Chain], output: Floats) -> dict[int, Filtered]:
        """Fill in the frames that are computed. Returns the Sinc output of each ring's last whole window."""
        wholes: dict[int, Filtered] = {}
        while chains := [chain for chain in chains if chain.due]:
            by_length = defaultdict(list)
            for chain in chains:
                row, plan, audio = chain.due.pop(0)
                assert plan.anchor
                ring, (_, level) = plan.window.ring, plan.anchor
                earlier = chain.filtered or wholes.get(ring) or self._filtered.get(ring)
                filtered = self._sinc.filter(audio, plan.window.end, earlier)
                features, chain.norms = self._convolutions(self._sinc.pooled(filtered, level), chain.norms)
                if plan.whole:
                    wholes[ring] = filtered
                else:
                    chain.filtered = filtered
                by_length[len(features)].append((chain, row, features))
            for length, group in by_length.items():
                members, rows, inputs = zip(*group, strict=True)
                states = np.stack([chain.states for chain in members], axis=1)
                frames, states = self._recurrence.outputs(features=np.stack(inputs, axis=1), states=states)
                output[list(rows), -length:] = frames.reshape(length, len(rows), -1).swapaxes(0, 1)
                for index, chain in enumerate(members):
                    chain.states = states[:, index]
        return wholes

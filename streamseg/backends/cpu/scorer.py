"""Takes windows through segmentation, each as its plan says.

A chain is a whole window and the partial ones that continue from it. Chains do not depend on each other, so threads
share them out.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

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

REMEMBERED_RINGS = 32
"""This many rings keep their last whole window's Sinc output, at 4 MB each. The others compute it afresh."""
WARM_UP_SAMPLES = 2000
"""A new network is run on so much silence, which compiles or loads its loops before any stream has to wait for that."""
_NOBODY = np.array([-np.inf if speakers else 0 for speakers in POWERSET], np.float32)


@dataclass
class _Chain:
    state: State
    due: list[tuple[Plan, Floats, Floats]] = field(default_factory=list)
    """Each window that is still to be computed has its plan, the audio of its new frames, and its output."""


class Scorer:
    """Turns windows into `[windows, frames, classes]` log-probabilities."""

    def __init__(self, weights: SegmentationWeights, rings: Rings, workers: Workers, *, shortcuts: bool) -> None:
        self._rings, self._workers, self._shortcuts = rings, workers, shortcuts
        self._sinc, self._network = Sinc(weights), Segmentation(weights)
        # For each ring, these hold what its last window has left.
        self._plans: dict[int, Plan] = {}
        self._chains: dict[int, _Chain] = {}
        self._outputs: dict[int, Floats] = {}
        self._filtered: dict[int, Filtered] = {}
        self._score_silence(WARM_UP_SAMPLES)

    def __call__(self, windows: Sequence[Window]) -> Floats:
        output = np.empty((len(windows), WINDOW_FRAMES, len(POWERSET)), np.float32)
        plans, chains = self._plan(windows, output)
        # A thread takes a run of a ring's chains, because each reuses the Sinc output of the one before.
        runs = [(ring, run) for ring, own in chains.items() for run in _divided(own, self._workers.threads)]
        found = self._workers.run([partial(self._compute, run, self._filtered.get(ring)) for ring, run in runs])
        for (ring, _), filtered in zip(runs, found, strict=True):
            if filtered and (ring in self._filtered or len(self._filtered) < REMEMBERED_RINGS):
                self._filtered[ring] = filtered
        for plan, frames in zip(plans, output, strict=True):
            self._complete(plan, frames)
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

    def _plan(self, windows: Sequence[Window], output: Floats) -> tuple[list[Plan], dict[int, list[_Chain]]]:
        """Return a plan for each window, and for each ring the chains that have work due."""
        plans, chains = [], dict[int, list[_Chain]]()
        for window, frames in zip(windows, output, strict=True):
            audio, last = self._rings.window(window), self._plans.get(window.ring)
            plan = shortcuts.follow(last, window, audio) if last and self._shortcuts else shortcuts.whole(window, audio)
            plans.append(plan)
            self._plans[window.ring] = plan
            if plan.whole:
                self._chains[window.ring] = _Chain(self._network.start())
            if plan.anchor:
                if not (chain := self._chains[window.ring]).due:
                    chains.setdefault(window.ring, []).append(chain)
                skipped = 0 if plan.whole else WINDOW_FRAMES - plan.moved_frames
                chain.due.append((plan, audio[skipped * FRAME_SAMPLES :], frames))
        return plans, chains

    def _compute(self, chains: Sequence[_Chain], last_whole: Filtered | None) -> Filtered | None:
        """Run the network for some chains of one ring, and return the Sinc output of its last whole window."""
        for chain in chains:
            while chain.due:
                plan, audio, frames = chain.due.pop(0)
                assert plan.anchor
                filtered = self._sinc.filter(audio, plan.window.end, last_whole if plan.whole else None)
                computed = self._network.advance(chain.state, self._sinc.pooled(filtered, plan.anchor.level))
                frames[-len(computed) :] = computed
                if plan.whole:
                    last_whole = filtered
        return last_whole

    def _complete(self, plan: Plan, frames: Floats) -> None:
        """Fill in the frames of a window that the network has not computed."""
        if plan.whole and not plan.anchor:
            frames[:] = self._silence
        elif not plan.whole:
            moved, fresh = plan.moved_frames, plan.moved_frames + (OPEN_FRAMES if plan.anchor else 0)
            frames[:-fresh] = self._outputs[plan.window.ring][moved : moved + WINDOW_FRAMES - fresh]
            if not plan.anchor:
                frames[-fresh:] = _NOBODY
        self._outputs[plan.window.ring] = frames.copy()


def _divided(chains: Sequence[_Chain], most_runs: int) -> list[Sequence[_Chain]]:
    runs = min(len(chains), most_runs)
    bounds = [len(chains) * run // runs for run in range(runs + 1)]
    return [chains[start:stop] for start, stop in itertools.pairwise(bounds)]

"""Turns the network's three anonymous slots into people. Pure: no I/O and no clock. See docs/tracker.md."""

import numpy as np

from streamseg.timebase import Floats
from streamseg.tracking.clips import CLIP_FRAMES
from streamseg.tracking.deciders import ByTrack, ByVoice
from streamseg.tracking.decision import Decision, Voiceprint
from streamseg.tracking.observer import Observer, Step

__all__ = ["CLIP_FRAMES", "Step", "Tracker", "make_tracker"]


class Tracker:
    """One stream's speakers.

    A step has two halves, so that the clips of many steps and streams can be embedded in one batch. `observe` and
    `restart` never depend on `decide`, and may run any number of steps ahead of it.
    """

    def __init__(self, observer: Observer, decider: ByTrack | ByVoice) -> None:
        self._observer, self._decider = observer, decider

    def observe(self, end: int, scores: Floats, final_to: int | None = None) -> Step:
        """Take the `[3, 589]` scores of the window that ends at frame `end`, at most a hop and two frames on.

        Frames that cannot wait for another hop become final; at a cut, all those before `final_to`.
        """
        return self._observer.observe(end, scores, final_to)

    def restart(self, frame: int) -> None:
        """After a cut, go on with audio from `frame`. The people are kept."""
        self._observer.restart(frame)

    def decide(self, step: Step, embeddings: Floats) -> Decision:
        """Say who speaks in a step, given the embeddings of its clips. Steps come in the order they were observed."""
        if not step.pieces:
            return Decision(step.start, step.final, (), step.levels[:0])
        labels = self._decider.label(step, embeddings)
        speakers = list(dict.fromkeys(labels.speakers))
        activity = np.zeros((len(speakers), step.levels.shape[1]), np.float32)
        for piece, speaker in zip(step.pieces, labels.speakers, strict=True):
            frames = slice(piece.start - step.start, piece.stop - step.start)
            activity[speakers.index(speaker), frames] = step.levels[piece.track, frames]
        learned = {speaker: voice for speaker in labels.learned if (voice := self.voiceprint(speaker))}
        return Decision(step.start, step.final, speakers, activity, labels.merged, learned)

    def merge(self, speaker: str, into: str) -> None:
        """Treat two ids that decisions have shown as one person. `speaker` is not used again."""
        self._decider.merge(speaker, into)

    def voiceprint(self, speaker: str) -> Voiceprint | None:
        """None until the speaker has talked alone for half a second, and without an embedder."""
        return self._decider.voiceprint(speaker)


def make_tracker(*, hop_frames: int, latency_frames: int, max_speakers: int, embedder: str) -> Tracker:
    """A tracker that gives out at most `max_speakers` ids. Its constants suit CAM++; ResNet34 borrows them."""
    embeds = embedder != "none"
    decider = ByVoice(max_speakers) if embeds else ByTrack(max_speakers)
    return Tracker(Observer(hop_frames, latency_frames, embeds=embeds), decider)

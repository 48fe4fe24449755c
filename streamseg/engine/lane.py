"""A run's place in the pipeline, and one batch of many runs' steps. All of it happens on the pipeline's thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from streamseg.diarization.base import Decision, Hop
from streamseg.diarization.gallery import Gallery
from streamseg.engine.inbox import Finish, Step
from streamseg.engine.reviser import Reviser
from streamseg.engine.run import Run

if TYPE_CHECKING:
    from streamseg.diarization.frontend import Frontend
    from streamseg.diarization.live import LiveDiarizer
    from streamseg.diarization.pipeline import HostWork, Pipeline


@dataclass(slots=True)
class Lane:
    run: Run
    bulk: bool
    """Whether its audio comes faster than real time, as a file's does."""
    gallery: Callable[[], Gallery | None]
    reviser: Reviser | None
    state: "tuple[Frontend, LiveDiarizer] | None" = None
    """It holds the device's memory from the run's first hop to its last."""


class Outcome(NamedTuple):
    """A decision for each hop of a batch, and how many windows and clips went through the networks for them."""

    decisions: list[Decision]
    windows: int
    clips: int


def decide(
    pipeline: "Pipeline", plan: Sequence[tuple[Lane, Sequence[Step], Gallery | None]], host_work: "HostWork"
) -> Outcome:
    observed, decided, outcome = [], [], Outcome([], 0, 0)
    for lane, steps, gallery in plan:
        if hops := [step for step in steps if type(step) is Hop]:
            frontend, diarizer = lane.state or _open(pipeline, lane)
            observed.append((frontend, hops))
            decided.append((diarizer, len(hops), gallery))
    if observed:
        observations = pipeline.observe(observed, host_work)
        with host_work():
            decisions = list(chain.from_iterable(pipeline.live.decide(decided, observations)))
        windows = sum([len(frontend.rings) for frontend, hops in observed for hop in hops if not hop.silent])
        outcome = Outcome(decisions, windows, len(observations.clips) if pipeline.backend.embedder else 0)
    for lane, steps, _ in plan:
        if lane.reviser:
            lane.reviser.observe(steps)
        if lane.state and steps and isinstance(steps[-1], Finish):
            (frontend, diarizer), lane.state = lane.state, None
            pipeline.close_frontend(frontend)
            pipeline.live.remove(diarizer)
    return outcome


def _open(pipeline: "Pipeline", lane: Lane) -> "tuple[Frontend, LiveDiarizer]":
    options, channels = lane.run.options, lane.run.inbox.channels
    lane.state = pipeline.open_frontend(options, channels, bulk=lane.bulk), pipeline.live.add(options, channels)
    lane.run.people = lane.state[1].roster
    return lane.state

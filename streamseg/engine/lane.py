"""A run's place in the pipeline, and one batch of many runs' steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from streamseg.diarization.base import Decision, Hop
from streamseg.diarization.gallery import Gallery
from streamseg.engine.inbox import Finish, Step
from streamseg.engine.reviser import Reviser
from streamseg.engine.run import Run

if TYPE_CHECKING:
    from streamseg.diarization.frontend import Frontend
    from streamseg.diarization.live import LiveDiarizer
    from streamseg.diarization.pipeline import Pipeline

FEW_HOPS = 4


@dataclass(slots=True)
class Lane:
    run: Run
    bulk: bool
    """This says whether the audio comes faster than real time, as a file's does."""
    gallery: Callable[[], Gallery | None]
    reviser: Reviser | None
    state: "tuple[Frontend, LiveDiarizer] | None" = None
    """It holds the device's memory from the run's first hop to its last."""


class Outcome(NamedTuple):
    """A decision for each hop of a batch, and how many windows and clips went through the networks for them."""

    decisions: list[Decision]
    windows: int
    clips: int


Plan: TypeAlias = Sequence[tuple[Lane, Sequence[Step], Gallery | None]]
"""A plan has each run of a batch, with its steps and the voices that it should know."""


def is_brief(plan: Plan) -> bool:
    """Return whether a batch has only a few hops, and needs nothing to be opened, closed or revised."""
    return sum(len(steps) * lane.run.inbox.channels for lane, steps, _ in plan[: FEW_HOPS + 1]) <= FEW_HOPS and all(
        lane.state and not lane.reviser and type(step) is Hop for lane, steps, _ in plan for step in steps
    )


def decide(pipeline: "Pipeline", plan: Plan, before_scoring: Callable[[], object] = lambda: None) -> Outcome:
    observed, decided, windows, outcome = [], [], 0, Outcome([], 0, 0)
    for lane, steps, gallery in plan:
        if hops := [step for step in steps if type(step) is Hop]:
            frontend, diarizer = lane.state or _open(pipeline, lane)
            observed.append((frontend, hops))
            decided.append((diarizer, len(hops), gallery))
            for hop in hops:
                windows += 0 if hop.silent else len(frontend.rings)
    if observed:
        observations = pipeline.observe(observed, before_scoring)
        decisions = list(chain.from_iterable(pipeline.live.decide(decided, observations)))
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

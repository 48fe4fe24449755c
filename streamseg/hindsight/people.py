"""From a recording's pieces to its people's turns and names. No I/O: it may run on any thread."""

import numpy as np

from streamseg.hindsight.base import Found, SpeakerCounts
from streamseg.hindsight.grouping import group, reliability
from streamseg.hindsight.pieces import Pieces
from streamseg.pipeline.pipeline import Pipeline
from streamseg.timebase import Floats, Indices
from streamseg.tracking.decision import Voiceprint
from streamseg.tracking.fitted import Fitted
from streamseg.voices.naming import KnownVoices

LONGEST_PAUSE = 6
"""A person's turn goes on across this many frames."""


def find_people(
    pieces: Pieces, embeddings: Floats, pipeline: Pipeline, counts: SpeakerCounts, voices: KnownVoices
) -> Found:
    """Without an embedder, the network's three tracks stand in for people."""
    size = pipeline.geometry.frame_samples
    if not embeddings.size:
        persons = np.unique(pieces["track"], return_inverse=True)[1]
        return Found(_turns(pieces, persons.clip(max=counts.most - 1), size), {})
    persons = group(pieces, Fitted.of(pipeline.embedder).vectors(embeddings), counts)
    weights = reliability(pieces) * pieces["clean"] / np.linalg.norm(embeddings, axis=1).clip(1e-9)
    speech_s = (pieces["stop"] - pieces["start"]) * pieces["clean"] * pipeline.geometry.frame_s
    matches = []
    for person in np.unique(persons[pieces["clean"]]).tolist():
        total = (weights * (persons == person)) @ embeddings
        if match := voices.match(Voiceprint(total / np.linalg.norm(total), float(speech_s[persons == person].sum()))):
            matches.append((match.score, match.name, person))
    best = {name: person for _, name, person in sorted(matches)}
    scores = {name: score for score, name, _ in sorted(matches)}
    return Found(_turns(pieces, persons, size), {person: name for name, person in best.items()}, scores)


def _turns(pieces: Pieces, persons: Indices, frame_samples: int) -> list[tuple[int, int, int]]:
    turns: list[list[int]] = []
    latest: dict[int, list[int]] = {}
    for person, start, stop in zip(persons.tolist(), pieces["start"].tolist(), pieces["stop"].tolist(), strict=True):
        if (turn := latest.get(person)) and start <= turn[2] + LONGEST_PAUSE:
            turn[2] = max(turn[2], stop)
        else:
            latest[person] = [person, start, stop]
            turns.append(latest[person])
    return [(person, start * frame_samples, stop * frame_samples) for person, start, stop in turns]

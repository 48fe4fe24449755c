"""`streamseg evaluate DIR` scores the diarizer against RTTM files."""

import argparse
import logging
from pathlib import Path

import streamseg

from ..evaluation.live_labels import LiveLabels
from ..evaluation.pairing import Pair, pair_files, scored_regions
from ..evaluation.report import Report
from ..evaluation.rttm import read_labels
from ..evaluation.scoring import Scope, Turn, score
from .options import add_engine, on_stop, trouble
from .progress import progress

log = logging.getLogger("streamseg.evaluate")

MAX_COLLAR_S = 10.0
OVERRUN_S = 1.0
"""Labels that end this long after their recording draw a warning."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")
    parser.add_argument("--offline", action="store_true", help="score `streamseg diarize`, not the live labels")
    add_labels(parser)
    add_engine(parser)


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="recordings, each with an RTTM file of the same name")
    parser.add_argument(
        "--collar", type=float, default=0.0, metavar="SECONDS", help="forgive this on each side of a true turn's edges"
    )
    parser.add_argument("--uem", type=Path, metavar="FILE", help="the stretches to score (default: UEM files in DIR)")


async def read_references(args: argparse.Namespace) -> tuple[dict[Pair, tuple[list[Turn], Scope]], dict[str, str]]:
    """Read each recording's true turns and what to score of it, and say why other files are left out."""
    if not 0 <= args.collar <= MAX_COLLAR_S:
        raise streamseg.SettingsError(
            f"--collar is {args.collar}.", f"Give 0 to {MAX_COLLAR_S:g} seconds, such as 0.25."
        )
    pairs, unpaired = await pair_files(args.folder)
    for name, reason in unpaired:
        log.warning("Leaving out %s: %s.", name, reason)
    if not pairs:
        raise streamseg.SettingsError(
            f"{args.folder} holds no recording with an RTTM file of the same name, such as a.wav and a.rttm."
        )
    regions, references = scored_regions(args.folder, pairs, args.uem), {}
    for pair in pairs:  # A broken file is found before the long work.
        turns, skipped = read_labels(pair.rttm)
        references[pair] = turns, Scope(regions.get(pair), skipped, args.collar)
        if not turns:
            log.warning("%s holds no turns, so all speech in %s counts as false alarm.", pair.rttm, pair.name)
    return references, dict(unpaired)


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    references, unpaired = await read_references(args)
    report = Report(skipped=unpaired)
    async with streamseg.Engine(settings) as engine:
        evaluation = _Evaluation(engine, report, offline=args.offline)
        with on_stop(evaluation.stop):
            await evaluation.run(references)
    report.settings = {**report.settings, **{key: value for key in ("offline", "collar") if (value := vars(args)[key])}}
    if args.json or report.scores:
        print(report.as_json() if args.json else report.as_table())
    return 0 if len(report.scores) == len(references) else 1


class _Evaluation:
    """This plays the recordings in turn and fills a report."""

    def __init__(self, engine: streamseg.Engine, report: Report, *, offline: bool) -> None:
        self._engine, self._report = engine, report
        self._label = self._diarize if offline else self._play
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True

    async def run(self, references: dict[Pair, tuple[list[Turn], Scope]]) -> None:
        for number, (pair, (reference, scope)) in enumerate(references.items(), 1):
            try:
                labels = None if self._stopped else await self._label(pair, f"{number}/{len(references)} {pair.name}")
            except streamseg.SourceError as error:
                log.error("Leaving out %s: %s", pair.name, error)
                self._report.skipped[pair.name] = str(error)
                continue
            if labels is None or self._stopped:
                self._report.skipped[pair.name] = "the evaluation was interrupted"
                continue
            labelled_s = max((turn.end for turn in reference), default=0)
            if scope.regions:
                labelled_s = min(labelled_s, max(end for _, end in scope.regions))
            if labelled_s > labels.decided_s + OVERRUN_S:
                message = "%s ends at %.1f s, but its labels go on to %.1f s. That speech counts as missed."
                log.warning(message, pair.name, labels.decided_s, labelled_s)
            self._report.scores[pair.name] = score(reference, labels.turns, labels.ids, scope)

    async def _diarize(self, pair: Pair, label: str) -> LiveLabels:
        engine, source = self._engine, streamseg.Source(pair.recording)
        warnings: list[streamseg.StreamWarning] = []

        def follow(start_s: float, _: object) -> None:
            show(start_s, source.duration)
            if self._stopped:
                raise InterruptedError

        with progress(label) as show:
            try:
                meeting = await engine.diarize(source, on_audio=follow, on_warning=warnings.append)
            except InterruptedError:
                return LiveLabels()
        for warning in warnings:
            log.warning("%s: %s", pair.name, warning.message)
        self._report.settings = {"device": engine.device, "embedder": engine.embedder}
        offset = source.offset  # Labels count from the first sample, as live ones do.
        turns = [Turn(turn.speaker, turn.start - offset, turn.end - offset) for turn in meeting.turns]
        return LiveLabels(turns, set(), meeting.duration - offset)

    async def _play(self, pair: Pair, label: str) -> LiveLabels:
        labels, source, warnings = LiveLabels(), streamseg.Source(pair.recording), []
        with progress(label) as show:
            async with self._engine.play(source) as stream:
                async for event in stream:
                    labels.add(event)
                    show(labels.decided_s, source.duration)
                    if self._stopped:
                        stream.end("interrupted")
                    if message := trouble(event):
                        warnings.append(message)
                    elif isinstance(event, streamseg.StreamStarted):
                        used = {"device": event.device, "hop": event.hop, "latency": event.latency}
                        self._report.settings = {**used, "embedder": self._engine.embedder}
        for message in warnings:  # Printed earlier, they would tear the bar.
            log.warning("%s: %s", pair.name, message)
        return labels

"""`streamseg evaluate DIR`."""

import argparse
import logging
from pathlib import Path

import streamseg

from ..evaluation.folder import Pair, pair_files
from ..evaluation.heard import Heard
from ..evaluation.report import Report
from ..evaluation.rttm import read_rttm
from ..evaluation.scoring import Turn, score
from .options import add_engine, on_stop
from .progress import progress

log = logging.getLogger("streamseg.evaluate")

OVERRUN_S = 1.0
"""Labels that end this long after their recording draw a warning."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="recordings, each with an RTTM file of the same name")
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")
    add_engine(parser)


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    pairs, unpaired = pair_files(args.folder)
    for name, reason in unpaired:
        log.warning("Leaving out %s: %s.", name, reason)
    if not pairs:
        raise streamseg.SettingsError(
            f"{args.folder} holds no recording with an RTTM file of the same name, such as a.wav and a.rttm."
        )
    references = {pair: read_rttm(pair.rttm) for pair in pairs}  # a broken one is found before the long work
    for pair in pairs:
        if not references[pair]:
            log.warning("%s holds no turns, so all speech in %s counts as false alarm.", pair.rttm, pair.name)

    report = Report(skipped=dict(unpaired))
    async with streamseg.Engine(settings) as engine:
        evaluation = _Evaluation(engine, report)
        with on_stop(evaluation.stop):
            await evaluation.run(references)
    if args.json or report.scores:
        print(report.as_json() if args.json else report.as_table())
    return 0 if len(report.scores) == len(pairs) else 1


class _Evaluation:
    """Plays the recordings in turn and fills a report."""

    def __init__(self, engine: streamseg.Engine, report: Report) -> None:
        self._engine, self._report = engine, report
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True

    async def run(self, references: dict[Pair, list[Turn]]) -> None:
        for number, (pair, reference) in enumerate(references.items(), 1):
            try:
                heard = None if self._stopped else await self._hear(pair, f"{number}/{len(references)} {pair.name}")
            except streamseg.SourceError as error:
                log.error("Leaving out %s: %s", pair.name, error)
                self._report.skipped[pair.name] = str(error)
                continue
            if heard is None or self._stopped:
                self._report.skipped[pair.name] = "the evaluation was interrupted"
                continue
            labelled_s = max((turn.end for turn in reference), default=0)
            if labelled_s > heard.decided_s + OVERRUN_S:
                message = "%s ends at %.1f s, but its labels go on to %.1f s. That speech counts as missed."
                log.warning(message, pair.name, heard.decided_s, labelled_s)
            self._report.scores[pair.name] = score(reference, heard.turns, heard.ids)

    async def _hear(self, pair: Pair, label: str) -> Heard:
        heard, source, warnings = Heard(), streamseg.Source(pair.recording), []
        with progress(label) as show:
            async with self._engine.play(source) as stream:
                async for event in stream:
                    heard.add(event)
                    show(heard.decided_s, source.duration)
                    if self._stopped:
                        stream.end("interrupted")
                    if isinstance(event, streamseg.StreamWarning):
                        warnings.append(event.message)
                    elif isinstance(event, streamseg.StreamStarted):
                        used = {"device": event.device, "hop": event.hop, "latency": event.latency}
                        self._report.settings = {**used, "embedder": self._engine.embedder}
        for message in warnings:  # only now, or they would tear the bar
            log.warning("%s: %s", pair.name, message)
        return heard

"""`streamseg tune DIR --output FILE`."""

import argparse
import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import streamseg

from ..evaluation.cross_validation import choose
from ..evaluation.scoring import Turn, score
from .evaluate import add_labels, read_references
from .options import add_settings, trouble
from .targets import add_overwrite, check_targets, json_target

log = logging.getLogger("streamseg.tune")

RATE = 16_000
MAX_RECORDING_S = 4 * 3600
"""Each recording is held in memory while the networks process it."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labels(parser)
    parser.add_argument("--output", required=True, metavar="FILE", help="the JSON file for --calibration")
    add_overwrite(parser)
    keys = "device", "hop", "latency", "embedder", "speakers", "max_speakers", "calibration", "models", "threads"
    add_settings(parser, *keys, title="engine")


async def run(args: argparse.Namespace, settings: streamseg.Settings) -> int:
    references, _ = await read_references(args)
    target = json_target("--output", args.output)
    inputs = [args.uem, *(path for pair in references for path in (pair.recording, pair.rttm))]
    check_targets("--output", [target], inputs, settings, overwrite=args.overwrite)

    added = []
    with streamseg.Tuner(settings) as tuner:
        for number, (pair, reference) in enumerate(references.items(), 1):
            log.info("Processing %s (%d of %d).", pair.name, number, len(references))
            try:
                tuner.add(await _read(pair.recording))
                added.append(reference)
            except streamseg.SourceError as error:
                log.error("Leaving out %s: %s", pair.name, error)
        if not added:
            return 1
        log.info("Trying other thresholds.")
        texts, scores = [], []
        for text, found in tuner.trials():
            texts.append(text)
            pairs = zip(added, found, strict=True)
            scores.append([score(truth, list(map(Turn._make, turns)), scope=scope) for (truth, scope), turns in pairs])

    choice = choose(scores)
    print(f"DER before: {choice.before.der:.1f}%")
    print(f"DER after:  {choice.after.der:.1f}%, each recording scored with thresholds chosen on the others")
    if choice.doubt and target.is_file() and target.stat().st_size:
        outcome = f"{target} was left as it is."
    else:
        streamseg.write_file(target, texts[choice.trial].encode(), overwrite=args.overwrite)
        outcome = f"{target} holds the thresholds as they were."
    print(streamseg.printable(f"{choice.doubt} {outcome}" if choice.doubt else f"Use --calibration {target}"))
    return 0 if len(added) == len(references) else 1


async def _read(path: Path) -> NDArray[np.float32]:
    chunks, samples = [np.zeros(0, np.float32)], 0
    async with streamseg.Source(path) as source:
        async for item in source:
            if isinstance(item, streamseg.Notice):
                log.warning("%s: %s", path, item.message)
                continue
            if isinstance(item, streamseg.Loss):
                gap = streamseg.Gap(start=samples / RATE, end=(samples + item.samples) / RATE, reason=item.reason)
                log.warning("%s: %s", path, trouble(gap))
                item = np.zeros(min(item.samples, MAX_RECORDING_S * RATE + 1), np.float32)
            chunks.append(item)
            samples += len(chunks[-1])
            if samples > MAX_RECORDING_S * RATE:
                raise streamseg.SourceError(f"It is longer than {MAX_RECORDING_S // 3600} hours.", "Cut it into parts.")
    return np.concatenate(chunks)

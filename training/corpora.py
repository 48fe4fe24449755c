"""The public corpora, packed once into a few Opus files that are quick to copy and to read.

    python -m training.corpora CORPORA

CORPORA holds a clone of each repository that README.md lists. The packed files go into CORPORA/packed, and are all that
the other commands read.
"""

import argparse
import csv
import json
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

RATE = 16_000
SHARDS = 16
BLOCK = 160
LEAST_SAMPLES = RATE
ADULT_YEARS = 16
TALKATIVE_CLIPS = 8
BITS_PER_SECOND = 40_000


class Utterance(NamedTuple):
    speaker: str
    audio: np.ndarray
    child: bool
    held_out: bool
    """The embedder never hears this speaker, who can therefore test it and speak in simulated conversations."""


def speech(corpora):
    """Every utterance, without its silences."""
    folder = pack(corpora)
    with ThreadPoolExecutor() as pool:
        shards = pool.map(lambda shard: _read(folder / f"speech-{shard}"), range(SHARDS))
        return [Utterance(audio=audio, **about) for shard in shards for about, audio in shard]


def noises(corpora):
    """ESC-10 as one array."""
    return np.concatenate([audio for _, audio in _read(pack(corpora) / "noises")])


def turn_taking(corpora):
    """For `meetings` and `broadcasts`, each one's list of (speaker, start, end)."""
    return json.loads((pack(corpora) / "turns.json").read_text())


def pack(corpora):
    folder = Path(corpora, "packed")
    if not (folder / "turns.json").exists():
        files = _speech_files(Path(corpora))
        folder.mkdir(exist_ok=True)
        for shard in range(SHARDS):
            clips = [(about, _without_silence(_decode(path))) for path, about in files[shard::SHARDS]]
            _write(folder / f"speech-{shard}", [clip for clip in clips if len(clip[1]) >= LEAST_SAMPLES])
        sounds = [_without_silence(_decode(path)) for path in sorted(Path(corpora, "ESC-10").glob("*/*.ogg"))]
        _write(folder / "noises", [({}, sound) for sound in sounds])
        places = {"meetings": "AMI-diarization-setup/only_words/rttms/train", "broadcasts": "voxconverse/dev"}
        turns = {kind: list(map(_turns, sorted(Path(corpora, at).glob("*.rttm")))) for kind, at in places.items()}
        (folder / "turns.json").write_text(json.dumps(turns))
    return folder


def _speech_files(corpora):
    found = []  # path, speaker, child
    for table in sorted(corpora.glob("rsample-100-cv-corpus-*/*/validated.tsv")):
        with table.open(encoding="utf-8") as lines:
            rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
            found += [(table.parent / "clips" / row["path"], row["client_id"][:12], False) for row in rows]
    for table in sorted(corpora.glob("speechocean762/*/spk2age")):
        for speaker, age in map(str.split, table.read_text().splitlines()):
            paths = sorted(corpora.glob(f"speechocean762/WAVE/SPEAKER{speaker}/*.WAV"))
            found += [(path, speaker, int(age) < ADULT_YEARS) for path in paths]
    found = [row for row in found if row[0].exists()]
    if not found:
        raise SystemExit(f"{corpora} holds no speech. Clone the repositories of training/README.md into it.")
    clips = Counter(speaker for _, speaker, _ in found)

    def held_out(speaker, child):
        return not child and clips[speaker] >= TALKATIVE_CLIPS and zlib.crc32(speaker.encode()) % 2 == 0

    return [(path, {"speaker": who, "child": child, "held_out": held_out(who, child)}) for path, who, child in found]


def _decode(path):
    import soxr

    audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(audio.mean(axis=1), rate, RATE)


def _without_silence(audio):
    """What lies within 0.06 s of a sound that stands out from the clip's noise, at a level of -26 dBFS."""
    blocks = audio[: len(audio) // BLOCK * BLOCK].reshape(-1, BLOCK)
    levels = 10 * np.log10(blocks.var(axis=1) + 1e-10)
    noise, peak = np.percentile(levels, [5, 97])
    loud = levels > min(max(peak - 30, noise + 10), peak - 12)
    lasting = np.convolve(loud, np.ones(7), "same") >= 4  # not the click of a button
    kept = blocks[np.convolve(lasting, np.ones(13), "same") > 0].ravel()
    return (0.05 * kept / kept.std()).clip(-1, 1) if kept.any() else kept


def _turns(rttm):
    rows = map(str.split, rttm.read_text().splitlines())
    return [(row[7], float(row[3]), round(float(row[3]) + float(row[4]), 2)) for row in rows]


def _write(stem, clips):
    import av

    with av.open(str(stem.with_suffix(".opus")), "w") as file:
        options = {"application": "lowdelay", "compression_level": "3", "b": str(BITS_PER_SECOND)}
        stream = file.add_stream("libopus", RATE, options, layout="mono", format="flt")
        frame = av.AudioFrame.from_ndarray(np.concatenate([audio for _, audio in clips])[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        file.mux(stream.encode(frame) + stream.encode())
    stem.with_suffix(".json").write_text(json.dumps([(about, len(audio)) for about, audio in clips]))


def _read(stem):
    abouts, lengths = zip(*json.loads(stem.with_suffix(".json").read_text()), strict=True)
    audio, rate = soundfile.read(stem.with_suffix(".opus"), dtype="float32")
    assert rate == RATE
    return list(zip(abouts, np.split(audio, np.cumsum(lengths))[:-1], strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    print(pack(parser.parse_args().corpora))

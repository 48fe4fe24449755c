"""The public corpora, packed once into a few Opus files that are quick to copy and to read.

    python -m training.corpora CORPORA

CORPORA holds a clone of each repository that README.md lists. The packed files go into CORPORA/packed, and are all that
the other commands read.
"""

import argparse
import csv
import json
import zlib
from collections import defaultdict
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
MOST_CLIPS = 60
BITS_PER_SECOND = 40_000
RESPONSE_SAMPLES = 9600


class Utterance(NamedTuple):
    corpus: str
    speaker: str
    audio: np.ndarray
    child: bool
    held_out: bool
    """The built-in embedder is not trained on this speaker, who can therefore test it and train its diarizer."""


def speech(corpora, shards=SHARDS):
    """Return every utterance, without its silences. Fewer `shards` give an even part of them."""
    folder = pack(corpora)
    with ThreadPoolExecutor() as pool:
        shards = pool.map(lambda shard: _read(folder / f"speech-{shard}"), range(shards))
        return [Utterance(audio=audio, **about) for shard in shards for about, audio in shard]


def voiceprints(corpora):
    """The built-in embedder's unit vector for the first seconds of each utterance, in the order of `speech`."""
    path = pack(corpora) / "voiceprints.npy"
    if not path.exists():
        from streamseg.backends.cpu.resnet import ResNet
        from streamseg.models.load import load_embedder

        embed = ResNet(load_embedder("builtin", None))
        with ThreadPoolExecutor() as pool:
            found = np.stack(list(pool.map(lambda each: embed(np.resize(each.audio, 2 * RATE)), speech(corpora))))
        np.save(path, (found / np.linalg.norm(found, axis=1, keepdims=True)).astype(np.float16))
    return np.load(path).astype(np.float32)


def noises(corpora):
    """Return ESC-10 as one array."""
    return np.concatenate([audio for _, audio in _read(pack(corpora) / "noises")])


def rooms(corpora):
    """Return each measured room's impulse responses as `[positions, RESPONSE_SAMPLES]`."""
    return list(np.load(pack(corpora) / "rooms.npz").values())


def turn_taking(corpora):
    """Return the turns of each of the `meetings` and `broadcasts`, as lists of (speaker, start, end)."""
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
        np.savez(folder / "rooms.npz", **_rooms(Path(corpora)))
        places = {"meetings": "AMI-diarization-setup/only_words/rttms/train", "broadcasts": "voxconverse/dev"}
        turns = {kind: list(map(_turns, sorted(Path(corpora, at).glob("*.rttm")))) for kind, at in places.items()}
        (folder / "turns.json").write_text(json.dumps(turns))
    return folder


def _speech_files(corpora):
    """The path of each utterance, with the fields of its `Utterance`."""
    speakers = defaultdict(list)  # the paths, by corpus, speaker and whether that is a child
    tables = {"common-voice": "rsample-100-cv-corpus-*/*/validated.tsv", "english": "whisper/dataset/*validated.tsv"}
    for corpus, pattern in tables.items():
        for table in sorted(corpora.glob(pattern)):
            with table.open(encoding="utf-8") as lines:
                for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
                    speakers[corpus, row["client_id"][:12], False].append(table.parent / "clips" / row["path"])
    for table in sorted(corpora.glob("speechocean762/*/spk2age")):
        for speaker, age in map(str.split, table.read_text().splitlines()):
            paths = corpora.glob(f"speechocean762/WAVE/SPEAKER{speaker}/*.WAV")
            speakers["speechocean", speaker, int(age) < ADULT_YEARS] += paths
    for path in corpora.glob("an4/wav/*/*/*.wav"):
        speakers["an4", path.parent.name, False].append(path)

    found = []
    for (corpus, speaker, child), paths in sorted(speakers.items()):
        paths = sorted({path for path in paths if path.exists()})
        by_lot = not child and len(paths) >= TALKATIVE_CLIPS and zlib.crc32(speaker.encode()) % 2 == 0
        about = {
            "corpus": corpus,
            "speaker": speaker,
            "child": child,
            "held_out": by_lot or corpus in ("english", "an4"),
        }
        found += [(path, about) for path in paths[: MOST_CLIPS if about["held_out"] else None]]
    if not found:
        raise SystemExit(f"{corpora} holds no speech. Clone the repositories of training/README.md into it.")
    return found


def _rooms(corpora):
    """Each response starts at its direct sound and has unit energy."""
    import scipy.io
    import soxr

    found = defaultdict(list)
    for path in sorted(corpora.glob("creating_sofa_air/data/*.mat")):
        measured = scipy.io.loadmat(path, simplify_cells=True)
        response = soxr.resample(measured["h_air"].astype(np.float32), measured["air_info"]["fs"], RATE)
        start = max(np.argmax(abs(response) > abs(response).max() / 2) - 16, 0)
        response = np.pad(response, (0, RESPONSE_SAMPLES))[start : start + RESPONSE_SAMPLES]
        room = "_".join(path.stem.split("_")[1:3])
        found[room].append((response / np.linalg.norm(response)).astype(np.float16))
    return found


def _decode(path):
    import soxr

    audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(audio.mean(axis=1), rate, RATE)


def _without_silence(audio):
    """Keep what lies within 0.06 s of a sound that stands out from the clip's noise, and bring it to -26 dBFS."""
    blocks = audio[: len(audio) // BLOCK * BLOCK].reshape(-1, BLOCK)
    levels = 10 * np.log10(blocks.var(axis=1) + 1e-10)
    noise, peak = np.percentile(levels, [5, 97])
    loud = levels > min(max(peak - 30, noise + 10), peak - 12)
    lasting = np.convolve(loud, np.ones(7), "same") >= 4  # This leaves out the click of a button.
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

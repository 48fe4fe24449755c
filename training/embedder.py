"""Distils the built-in embedder from CAM++. It needs PyTorch and, to finish in minutes, a GPU.

    python -m training.embedder CORPORA campplus_cn_en_common.pt builtin.safetensors [--minutes 6]

Training goes in rounds. In each, utterances are turned into those of new people, by a change of speed and of formants.
The teacher gets each whole and clean. From a degraded segment, the student must give the teacher's voiceprint, and
also the teacher's frames before pooling, which say far more about what the teacher computes.
"""

import argparse
import math
import time

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from reference import nets
from training import corpora, effects
from training.effects import chance, uniform
from training.muon import Muon
from training.student import Student

WHOLE_SAMPLES = 48_000
TEACHER_SAMPLES = 320
CLIP_SAMPLES = 72 * 270
"""A clip is as the diarizer cuts it: 1.2 s, in which a shorter segment is repeated."""
SHORTEST_SAMPLES = 12 * 270
LEAD_SAMPLES = 3520
"""This much sound reverberates in the room before a segment begins."""
VOICES_PER_ROUND = 8192
STEPS_PER_ROUND = 100
BATCH = 768
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.1
SHARPNESS = 20


class Speech:
    """Utterances on the device, end to end."""

    def __init__(self, utterances, device):
        self.audio = torch.from_numpy(np.concatenate([each.audio for each in utterances])).to(device)
        self.lengths = torch.tensor([len(each.audio) for each in utterances], device=device)
        self.starts = self.lengths.cumsum(0) - self.lengths
        speakers = np.unique([each.speaker for each in utterances], return_inverse=True)[1]
        self.speakers = torch.tensor(speakers, device=device)
        self.children = torch.tensor([each.child for each in utterances], device=device)

    def looped(self, rows, samples):
        """These utterances from a random point on, repeated to a length."""
        places = uniform(rows, 0, 1e6).long() + torch.arange(samples, device=rows.device)
        return self.audio[self.starts[rows, None] + places % self.lengths[rows, None]]


class Teacher:
    def __init__(self, checkpoint, device):
        self._weights = {name: value.to(device) for name, value in nets.read_checkpoint(checkpoint).items()}
        mean, variance = (
            self._weights[f"xvector.dense.nonlinear.batchnorm.running_{name}"] for name in ("mean", "var")
        )
        scale = (variance + 1e-5).rsqrt()
        self._dense, self._bias = self._weights["xvector.dense.linear.weight"][..., 0] * scale[:, None], -mean * scale
        self.importance = self._dense.view(-1, 2, 512).norm(dim=(0, 1))
        """This says how much each channel of the teacher's frames moves the voiceprint."""

    @torch.no_grad()
    def frames(self, audio):
        """Return `[clips, frames, 512]`, one frame for every `TEACHER_SAMPLES`."""
        features = nets.fbank(audio, "povey")
        with torch.autocast("cuda", torch.float16, enabled=audio.is_cuda):
            frames = nets.campplus_frames(self._weights, features - features.mean(1, keepdim=True))
        return frames.mT.contiguous().nan_to_num(0, 0, 0)

    def pool(self, frames):
        deviation, mean = torch.std_mean(frames.float(), 1)
        return F.normalize(F.linear(torch.cat([mean, deviation], 1), self._dense, self._bias))

    def embed(self, audio):
        return self.pool(self.frames(audio))


def new_voices(speech, teacher, count):
    """Return utterances in changed voices, the teacher's frames of each, and its voiceprints."""
    rows = torch.multinomial(speech.speakers.bincount()[speech.speakers] ** -0.6, count, replacement=True)
    draws = torch.randn(count, 8, device=rows.device).clamp(-2.2, 2.2)
    speeds = (0.1 * draws[:, :1] - 0.13 * speech.children[rows, None]).exp()
    bends = F.interpolate(draws[:, None, 2:], 257, mode="linear", align_corners=True)[:, 0]
    formants = (0.05 * draws[:, 1:2] + 0.03 * bends).exp() * speeds**-0.3
    voices = [
        effects.with_formants(effects.at_speed(speech.looped(part, 65_536), speed, WHOLE_SAMPLES), formant)
        for part, speed, formant in zip(rows.split(1024), speeds.split(1024), formants.split(1024), strict=True)
    ]
    frames = torch.cat([teacher.frames(part) for part in voices])
    return torch.cat(voices), frames, teacher.pool(frames)


def training_batch(voices, frames, prints, teacher, noises, count):
    """Return degraded segments as log-mel, with the voiceprint and the frames that each should give.

    Some hold a second talker, who is then in the voiceprint too.
    """
    device, length = voices.device, LEAD_SAMPLES + CLIP_SAMPLES
    rows = torch.randint(len(voices), (count,), device=device)
    starts = TEACHER_SAMPLES * torch.randint((WHOLE_SAMPLES - length) // TEACHER_SAMPLES, (count,), device=device)
    clean = voices.unfold(1, length, 1)[rows, starts]
    second = 10 ** (uniform(clean, -18, 0) / 20) * chance(clean, 0.08)
    audio = clean + second * clean.roll(1, 0)
    degraded = audio[: count * 3 // 5]  # The others stay as they are.
    degraded = effects.through_channel(degraded, effects.room_responses(degraded, 0.4), noises, chance(degraded, 0.35))
    audio = torch.cat([degraded, 20 * audio[len(degraded) :]])
    lengths = torch.where(chance(audio, 0.7), CLIP_SAMPLES, uniform(audio, SHORTEST_SAMPLES, CLIP_SAMPLES).long())
    places = LEAD_SAMPLES + torch.arange(CLIP_SAMPLES, device=device) % lengths
    features = nets.fbank((audio.gather(1, places) * 10 ** (uniform(audio, -46, -14) / 20)).clamp(-1, 1), "povey")
    # Noise suppression and codecs deepen what is quiet.
    quiet = features.mean(1, keepdim=True) + uniform(audio, -2.5, 0)[..., None]
    features = features - (quiet - features).relu() * (uniform(audio, 0, 1.2) * chance(audio, 0.2))[..., None]

    covered = frames[rows[:, None], (starts[:, None] + places[:, ::TEACHER_SAMPLES][:, :60]) // TEACHER_SAMPLES]
    wanted = F.normalize(prints[rows] + 0.5 * teacher.pool(covered))
    coarse = F.avg_pool1d(covered.float().mT, 4, 4, 2, count_include_pad=False)[..., :15].mT
    coarse = (coarse - coarse.mean((0, 1))) * teacher.importance
    return features.clamp(min=math.log(2.0**-23)), F.normalize(wanted + second * wanted.roll(1, 0)), coarse


def train(speech, noises, teacher, seconds, batch=BATCH, count=VOICES_PER_ROUND):
    student = Student().to(noises.device)
    forward = torch.compile(student, disable=not noises.is_cuda)
    muon = Muon([each for each in student.blocks.parameters() if each.ndim > 1], WEIGHT_DECAY)
    others = [each for name, each in student.named_parameters() if each.ndim == 1 or not name.startswith("blocks")]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY / 4)
    began, steps = time.monotonic(), 0
    while (done := (time.monotonic() - began) / seconds) < 1:
        if steps % STEPS_PER_ROUND == 0:
            voices, frames, prints = new_voices(speech, teacher, count)
        features, wanted, wanted_frames = training_batch(voices, frames, prints, teacher, noises, batch)
        found, found_frames = forward(features)
        found = F.normalize(found)
        nearness = (found * wanted).sum(1).mean()
        frame_nearness = F.cosine_similarity(found_frames, wanted_frames, 2).mean()
        ranking = F.cross_entropy(SHARPNESS * found @ prints.T, (SHARPNESS * wanted @ prints.T).softmax(1))
        student.zero_grad()
        (0.1 * ranking - nearness - frame_nearness).backward()
        rate = LEARNING_RATE * min(steps / 100, 1, (1 - done) / 0.8)
        adam.param_groups[0]["lr"] = rate / 2
        adam.step()
        muon.step(rate)
        steps += 1
        if steps == 1:  # The first step has compiled the network.
            began = time.monotonic()
        if steps % 1000 == 0:
            print(
                f"{done:.0%}: cosine {nearness:.3f}, of frames {frame_nearness:.3f}, ranking {ranking:.2f}", flush=True
            )
    print(f"{steps} steps of {batch} clips")
    return student.eval()


@torch.no_grad()
def report(speech, noises, embedders):
    """Report equal error rates between 1.2 s clips of different utterances, by speakers held out of training."""
    audio = speech.looped(torch.arange(len(speech.speakers), device=noises.device), LEAD_SAMPLES + CLIP_SAMPLES)
    dry, wet = effects.room_responses(audio, 0), effects.room_responses(audio, 1)
    channels = {
        "clean": 20 * audio,
        "telephone": effects.through_channel(audio, dry, noises, chance(audio, 1)),
        "room": effects.through_channel(audio, wet, noises, chance(audio, 0)),
    }
    first, second = torch.triu_indices(len(audio), len(audio), 1, device=audio.device)
    same = speech.speakers[first] == speech.speakers[second]
    print(f"{len(audio)} utterances of {speech.speakers.max() + 1} speakers who were held out")
    for name, embed in embedders.items():
        for channel, clips in channels.items():
            found = F.normalize(embed(0.05 * clips[:, LEAD_SAMPLES:]))
            ranked = same[(found @ found.T)[first, second].argsort()]
            missed, mistaken = ranked.cumsum(0) / same.sum(), 1 - (~ranked).cumsum(0) / (~same).sum()
            print(f"{name}, {channel}: equal error rate {missed[(missed - mistaken).abs().argmin()]:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora")
    parser.add_argument("teacher")
    parser.add_argument("output")
    parser.add_argument("--minutes", type=float, default=6)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    teacher = Teacher(arguments.teacher, device)
    utterances = corpora.speech(arguments.corpora)
    noises = torch.from_numpy(corpora.noises(arguments.corpora)).to(device)
    speech = Speech([each for each in utterances if not each.held_out], device)
    print(f"{len(speech.audio) / corpora.RATE / 3600:.1f} hours of {speech.speakers.max() + 1} speakers", flush=True)
    student = train(speech, noises, teacher, 60 * arguments.minutes)
    save_file(student.folded(), arguments.output)
    held_out = Speech([each for each in utterances if each.held_out], device)
    report(held_out, noises, {"CAM++": teacher.embed, "built-in": student.embed})


if __name__ == "__main__":
    main()

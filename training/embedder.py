"""Teaches the built-in embedder from CAM++. Needs PyTorch and, to finish in minutes, a GPU.

    python -m training.embedder CORPORA campplus_cn_en_common.pt builtin.safetensors [--minutes 6]

Training goes in rounds. In each, every speaker is turned into someone new, by a change of speed and of formants. The
teacher hears their clean utterances whole. The student must give that voiceprint from a short, spoiled piece.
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
from training.student import Student

WHOLE_SAMPLES = 56_000
CLIP_SAMPLES = 72 * 270
"""As the tracker cuts them: 1.2 s, in which a shorter piece is repeated."""
SHORTEST_SAMPLES = 12 * 270
LEAD_SAMPLES = 3600
"""Heard by the room before a piece begins."""
VOICES_PER_ROUND = 8192
STEPS_PER_ROUND = 160
BATCH = 1024
LEARNING_RATE = 4e-3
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


@torch.no_grad()
def teach(teacher, audio):
    features = nets.fbank(audio, "povey")
    with torch.autocast("cuda", torch.float16, enabled=audio.is_cuda):
        frames = nets.campplus_frames(teacher, features - features.mean(1, keepdim=True)).float()
    dense = "xvector.dense."
    output = torch.cat([frames.mean(-1), frames.std(-1)], 1) @ teacher[dense + "linear.weight"][..., 0].T
    mean, variance = (teacher[f"{dense}nonlinear.batchnorm.running_{name}"] for name in ("mean", "var"))
    return F.normalize((output - mean) / (variance + 1e-5).sqrt()).nan_to_num()


def new_voices(speech, teacher, count):
    """Utterances in changed voices, and the voiceprint that each should give."""
    rows = torch.multinomial(speech.speakers.bincount()[speech.speakers] ** -0.6, count, replacement=True)
    speakers = speech.speakers[rows]
    draws = torch.randn(len(speech.speakers), 2, device=rows.device).clamp(-2.2, 2.2)[speakers]
    speeds = (0.08 * draws[:, :1] - 0.15 * speech.children[rows, None]).exp()
    formants = (0.045 * draws[:, 1:]).exp()
    voices = [
        effects.with_formants(effects.at_speed(speech.looped(part, 73_728), speed, WHOLE_SAMPLES), formant)
        for part, speed, formant in zip(rows.split(512), speeds.split(512), formants.split(512), strict=True)
    ]
    heard = torch.cat([teach(teacher, part) for part in voices])
    # A speaker's other utterances say what in a voiceprint is the voice, and not the words.
    together = heard.new_zeros(len(speech.speakers), heard.shape[1]).index_add_(0, speakers, heard)
    return torch.cat(voices), F.normalize(heard + 2 * F.normalize(together[speakers]))


def spoil(audio, noises, telephone):
    """A piece of each clip, through a channel, at some level."""
    audio = effects.through_channel(audio, effects.room_responses(audio, 0.35), noises, telephone)
    lengths = torch.where(chance(audio, 0.6), CLIP_SAMPLES, uniform(audio, SHORTEST_SAMPLES, CLIP_SAMPLES).long())
    pieces = audio.gather(1, LEAD_SAMPLES + torch.arange(CLIP_SAMPLES, device=audio.device) % lengths)
    return (pieces * 10 ** (uniform(audio, -48, -14) / 20)).clamp(-1, 1)


def lesson(voices, targets, noises, count):
    """Log-mel clips and their voiceprints. Some hold a second talker, who is then in the voiceprint too."""
    rows = torch.randint(len(voices), (count,), device=voices.device)
    length = LEAD_SAMPLES + CLIP_SAMPLES
    starts = torch.randint(WHOLE_SAMPLES - length, (count,), device=voices.device)
    audio = voices.unfold(1, length, 1)[rows, starts]
    second = 10 ** (uniform(audio, -18, 0) / 20) * chance(audio, 0.1)
    features = nets.fbank(spoil(audio + second * audio.roll(1, 0), noises, chance(audio, 0.25)), "povey")
    # Noise suppression and codecs deepen what is quiet.
    quiet = features.mean(1, keepdim=True) + uniform(audio, -2.5, 0)[..., None]
    features = features - (quiet - features).relu() * (uniform(audio, 0, 1.2) * chance(audio, 0.25))[..., None]
    wanted = F.normalize(targets[rows] + second * targets[rows.roll(1)])
    return features.clamp(min=math.log(2.0**-23)), wanted


def train(speech, noises, teacher, seconds, batch=BATCH, count=VOICES_PER_ROUND):
    student = Student().to(noises.device)
    matrices = [each for each in student.parameters() if each.ndim > 1]
    others = [each for each in student.parameters() if each.ndim == 1]
    groups = [{"params": matrices, "weight_decay": 0.08}, {"params": others, "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98))
    began, steps = time.monotonic(), 0
    while (done := (time.monotonic() - began) / seconds) < 1:
        if steps % STEPS_PER_ROUND == 0:
            voices, targets = new_voices(speech, teacher, count)
        for group in optimiser.param_groups:
            group["lr"] = LEARNING_RATE * min(steps / 200, 1, (1 - done) / 0.8)
        features, wanted = lesson(voices, targets, noises, batch)
        found = F.normalize(student(features))
        nearness = (found * wanted).sum(1).mean()
        ranking = F.cross_entropy(SHARPNESS * found @ targets.T, (SHARPNESS * wanted @ targets.T).softmax(1))
        optimiser.zero_grad()
        (1 - nearness + 0.1 * ranking).backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 1)
        optimiser.step()
        steps += 1
        if steps % 1000 == 0:
            print(f"{done:.0%}: step {steps}, cosine {nearness:.3f}, ranking {ranking:.2f}", flush=True)
    print(f"{steps} steps of {batch} clips")
    return student.eval()


@torch.no_grad()
def report(speech, noises, embedders):
    """Equal error rates between 1.2 s clips of different utterances, by speakers whom the student has never heard."""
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
    teacher = {name: value.to(device) for name, value in nets.read_checkpoint(arguments.teacher).items()}
    utterances = corpora.speech(arguments.corpora)
    noises = torch.from_numpy(corpora.noises(arguments.corpora)).to(device)
    speech = Speech([each for each in utterances if not each.held_out], device)
    print(f"{len(speech.audio) / corpora.RATE / 3600:.1f} hours of {speech.speakers.max() + 1} speakers", flush=True)
    student = train(speech, noises, teacher, 60 * arguments.minutes)
    save_file(student.folded(), arguments.output)
    held_out = Speech([each for each in utterances if each.held_out], device)
    report(held_out, noises, {"CAM++": lambda audio: teach(teacher, audio), "built-in": student.embed})


if __name__ == "__main__":
    main()

"""The built-in embedder as it is trained, and its weights as they ship."""

import torch
from torch import nn

from reference import nets

STAGES = ((32, 1), (64, 3), (128, 3))  # channels, blocks
POOLED = 2 * 128 * 10


def _conv(inputs, outputs, side=3, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first, self.second = _conv(inputs, outputs, 3, stride), _conv(outputs, outputs)
        self.shortcut = _conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        nn.init.constant_(self.second[1].weight, 0.3)

    def forward(self, x):
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


class Student(nn.Module):
    """Log-mel `[clips, frames, 80]` to `[clips, 192]`. Each stage begins by halving time and frequency.

    For training it also gives `[clips, frames / 8, 512]`, its guess at the teacher's frames before pooling.
    """

    def __init__(self):
        super().__init__()
        self.stem, self.blocks, inputs = _conv(1, 32), nn.Sequential(), 32
        for outputs, count in STAGES:
            for index in range(count):
                self.blocks.append(_Block(inputs, outputs, 1 if index else 2))
                inputs = outputs
        # A large epsilon, or a channel that hardly varies would magnify the rounding of FP16.
        self.output = nn.Sequential(nn.BatchNorm1d(POOLED, eps=1e-2), nn.Linear(POOLED, 192))
        self.frames = nn.Linear(POOLED // 2, 512)
        self.to(memory_format=torch.channels_last)

    def forward(self, features):
        x = (features - features.mean(1, keepdim=True)).transpose(1, 2)[:, None]
        with torch.autocast("cuda", torch.bfloat16, enabled=x.is_cuda):
            x = self.blocks(self.stem(x.contiguous(memory_format=torch.channels_last)).relu_())
        x = x.float().flatten(1, 2)
        variance, mean = torch.var_mean(x, -1)
        return self.output(torch.cat([mean, variance.clamp(min=1e-10).sqrt()], 1)), self.frames(x.mT)

    def embed(self, audio):
        return self(nets.fbank(audio, "povey"))[0]

    @torch.no_grad()
    def folded(self):
        """The tensors of the file: batch norms folded in, and weights in FP16, which is what the GPU computes with."""
        tensors = {}
        for name, module in self.named_modules():
            if name == "output":
                (scale, shift), dense = _affine(module[0]), module[1]
                weight, bias = dense.weight * scale, dense.bias + dense.weight @ shift
            elif isinstance(module, nn.Sequential) and isinstance(module[0], nn.Conv2d):
                scale, bias = _affine(module[1])
                weight = module[0].weight * scale[:, None, None, None]
            else:
                continue
            tensors[f"{name}.weight"], tensors[f"{name}.bias"] = weight.half().contiguous().cpu(), bias.cpu()
        return tensors


def _affine(norm):
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - norm.running_mean * scale

"""The built-in embedder in plain PyTorch, on the tensors of its file."""

import torch.nn.functional as F

from reference.nets import fbank, weighted_stats

BLOCKS = 7


def builtin(w, audio, weights):
    """[batch, samples] and [batch, masks, frames] -> [batch, masks, 192]."""

    def conv(x, name, stride=1):
        kernel = w[f"{name}.weight"].to(x.dtype)
        return F.conv2d(x, kernel, w[f"{name}.bias"], stride, kernel.shape[-1] // 2)

    features = fbank(audio, "povey")
    x = conv((features - features.mean(1, keepdim=True)).transpose(1, 2)[:, None], "stem").relu()
    for block in (f"blocks.{index}" for index in range(BLOCKS)):
        halves = f"{block}.shortcut.weight" in w
        skip = conv(x, f"{block}.shortcut", 2) if halves else x
        x = (conv(conv(x, f"{block}.first", 2 if halves else 1).relu(), f"{block}.second") + skip).relu()
    return F.linear(weighted_stats(x.flatten(1, 2), weights), w["output.weight"].to(x.dtype), w["output.bias"])

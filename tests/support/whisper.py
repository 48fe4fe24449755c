"""OpenAI's Whisper (MIT licence) for tests and benchmarks, kept in the checkout."""

from streamseg import Models
from tests.support import ROOT

CACHE = ROOT / ".cache"


def fetch(size="tiny"):
    """The folder of `openai/whisper-SIZE`, which `--asr-model` takes. The first use downloads and converts it."""
    return Models(CACHE / "whisper").download(f"openai/whisper-{size}")

"""The public way to see where the models are, and to fetch them ahead of time."""

import contextlib
import os
from pathlib import Path

from streamseg.models.catalogue import MissingModelError, cache_folder


class Models:
    """The models in `folder` or, with none, in the cache.

    A name is one of `NAMES`, or a Whisper model as `--asr-model` takes it. Both methods block.
    """

    NAMES = ("segmentation", "campplus", "builtin", "resnet34")

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._folder = Path(os.path.expanduser(folder)) if folder else None

    def find(self, name: str) -> Path | None:
        """Return where the model is, or None if it is not here.

        This uses no network. Raises `ModelError` if it is damaged.
        """
        if name not in self.NAMES:
            from streamseg.models.whisper import find_whisper

            return find_whisper(name, self._folder)
        from streamseg.models.load import check_model

        with contextlib.suppress(MissingModelError):
            return check_model(name, self._folder)
        return None

    def download(self, name: str) -> Path:
        """Return where the model is, after fetching it if it was not here. Raises `ModelError`."""
        from streamseg.models.download import download
        from streamseg.models.whisper import download_whisper

        found = self.find(name)
        if name in self.NAMES:
            return found or download(name, self._folder or cache_folder())
        return found or download_whisper(name, self._folder)

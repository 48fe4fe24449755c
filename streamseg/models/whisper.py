"""Find or fetch a Whisper model in the form that faster-whisper loads."""

import logging
import os
import shutil
from pathlib import Path
from types import ModuleType

from streamseg.errors import ModelError, SettingsError
from streamseg.models import hub
from streamseg.models.catalogue import HUGGING_FACE, cache_folder, hub_address
from streamseg.text import printable, redact

log = logging.getLogger(__name__)

_ALIASES = {"large": "large-v3", "large-v1": "large", "turbo": "large-v3-turbo"}
"""OpenAI's repositories spell these short names of faster-whisper differently."""


def find_whisper(name: str, folder: Path | None) -> Path | None:
    """Return where a short name, a repository or a folder is, if it is on this machine.

    `folder` is that of `--models`.
    """
    faster_whisper, path = _faster_whisper(), Path(os.path.expanduser(name))
    if name and os.path.isdir(path):
        if not _is_converted(path):
            raise ModelError(
                f"{name} is not a faster-whisper model: it has no model.bin.",
                "Convert a Transformers model with ct2-transformers-converter, or give a name such as base.",
            )
        return path
    is_repository = name.count("/") == 1 and name[0].isalnum() and not os.path.exists(path.parent)
    if name not in faster_whisper.available_models() and not is_repository:
        raise SettingsError(
            f"There is no speech model or folder {name!r}.",
            "Give --asr-model a name such as tiny, base or "
            "openai/whisper-small, or the folder of a faster-whisper model.",
        )
    places = [_place(name, root) for root in (folder, cache_folder()) if root]
    return next(filter(_is_converted, places), None) or _from_faster_whisper(name, local_files_only=True)


def download_whisper(name: str, folder: Path | None) -> Path:
    """Fetch a ready-made model if there is one, else convert the original into `folder` or the cache."""
    place, original = _place(name, folder or cache_folder()), _original(name)
    try:
        hub.probe(HUGGING_FACE, f"{original}/resolve/main/config.json", hub.ANSWER_S, any_answer=name != original)
        place.parent.mkdir(parents=True, exist_ok=True)
        with hub.turn_to_download(place.name, place.parent), hub.client(HUGGING_FACE):
            if found := find_whisper(name, folder):
                return found
            log.info("Downloading the speech model %s, this once.", name)
            return _from_faster_whisper(name, folder and place) or _convert(original, place)
    except (hub.HubError, OSError) as error:
        raise ModelError(
            f"The speech model {name} cannot be downloaded: {printable(redact(str(error)))}.",
            "Check the name and the network, or give --asr-model the folder of a faster-whisper model.",
        ) from error


def _faster_whisper() -> ModuleType:
    try:
        import faster_whisper
    except ImportError as error:
        raise SettingsError(
            f"Transcribing needs faster-whisper ({error}). In the streamseg folder, run pip install "
            "'.[captions]'. Or give another recogniser's words with --words FILE."
        ) from None
    module: ModuleType = faster_whisper
    return module


def _original(name: str) -> str:
    """The repository in Transformers' form that a name stands for."""
    if "/" in name:
        return name
    return f"distil-whisper/{name}" if name.startswith("distil-") else f"openai/whisper-{_ALIASES.get(name, name)}"


def _place(name: str, root: Path) -> Path:
    return root / _original(name).replace("/", "--")


def _is_converted(folder: Path) -> bool:
    return os.path.isfile(folder / "model.bin")


def _from_faster_whisper(name: str, copy: Path | None = None, *, local_files_only: bool = False) -> Path | None:
    """A model that was published in CTranslate2's form. These stay in Hugging Face's own cache."""
    try:
        found = Path(_faster_whisper().download_model(name, local_files_only=local_files_only))
    except Exception as error:  # The hub's client passes on the errors of its HTTP library.
        if "/" in name and not local_files_only:
            raise  # There is no other repository to try.
        log.debug("There is no ready-made %s: %s", name, redact(str(error)))
        return None
    if not _is_converted(found):
        return None
    return found if copy is None else Path(shutil.copytree(found, _partial(copy), dirs_exist_ok=True)).rename(copy)


def _partial(place: Path) -> Path:
    return place.with_name(place.name + ".partial")  # The lock makes this name ours.


def _convert(repository: str, place: Path) -> Path:
    from huggingface_hub import hf_hub_download

    from streamseg.models.whisper_conversion import FILES, convert

    scratch = _partial(place)  # It outlives a failed download, so that the next try need not start over.
    for file in FILES:
        try:
            with hub.client(HUGGING_FACE):
                hf_hub_download(repository, file, local_dir=scratch, endpoint=hub_address(HUGGING_FACE))
        except hub.HubError as error:
            raise hub.HubError(f"{error} for {file} of {repository}") from error
    try:
        convert(scratch, scratch / "converted")
        shutil.rmtree(place, ignore_errors=True)
        return (scratch / "converted").rename(place)
    except OSError as error:
        raise hub.HubError(f"converting {repository} failed ({error})") from error
    except Exception as error:  # Any part of a stranger's repository may be missing or misshapen.
        raise hub.HubError(f"{repository} is not a Whisper model that can be converted ({error!r:.200})") from error
    finally:
        shutil.rmtree(scratch)

"""Which embedder `auto` stands for: the one that made the stored voices, else CAM++, else the built-in one."""

import contextlib
import logging

from msgspec.structs import replace

from streamseg.errors import VoiceError
from streamseg.settings import Settings, models_folder
from streamseg.voices.file import VoiceFile

log = logging.getLogger(__name__)

BUILTIN = "the built-in embedder, which confuses speakers more than CAM++"
BACK_TO_CAMPPLUS = "For CAM++, run `streamseg models download campplus`, remove the voices and enrol them again."
_TITLES = {"campplus": "CAM++", "resnet34": "ResNet34"}


def wanted_embedders(settings: Settings) -> list[str]:
    """The embedders that would do, the best first. The first that can be had is used."""
    if settings.embedder != "auto":
        return [settings.embedder]
    wanted = ["campplus", "builtin"]
    with contextlib.suppress(VoiceError):  # Opening the store reports that.
        if (model := VoiceFile(settings.voices).model()) and model.embedder in (*wanted, "resnet34"):
            wanted.insert(0, model.embedder)
    return list(dict.fromkeys(wanted[: wanted.index("builtin") + 1]))


def settle_embedder(settings: Settings) -> Settings:
    """Return `settings` with `auto` replaced by an embedder that is here, after a download if need be.

    An engine does this itself. Call it first to give several processes the same embedder.
    """
    if settings.embedder != "auto":
        return settings
    from streamseg.models.catalogue import MissingModelError, file_names
    from streamseg.models.load import obtain

    obtain("segmentation", models_folder(settings))  # Nothing runs without it, so its error should stand alone.
    notice = f"The known voices were made with it. {BACK_TO_CAMPPLUS}"
    for embedder in wanted_embedders(settings):
        if embedder == "builtin":
            log.warning("Using %s. %s", BUILTIN, notice)
            break
        try:
            obtain(embedder, models_folder(settings))
            break
        except MissingModelError as error:
            notice = (
                f"{_TITLES[embedder]} cannot be had ({error.cause}). To get it, run `streamseg models download "
                f"{embedder}` where its hub answers, or put {file_names(embedder)} in the folder of --models."
            )
    return replace(settings, embedder=embedder, optional_voices=True)

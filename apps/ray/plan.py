"""Turns the application's arguments into the settings of a replica and the options of the deployment."""

import shutil
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from streamseg import Settings, SettingsError, load_settings

from ..server.admission.job_queue import MAX_WAITING
from .replica import HEALTH_PERIOD_S

ENDING_S = 45.0
"""A replica has this long after `drain_timeout` to end its streams and flush before Ray kills it."""
DOWNSCALE_DELAY_S = 300
_HTTP_REQUESTS = 2 * MAX_WAITING + 32
"""This covers the uploads and the conversions that may wait, and some that run."""
_NOT_ON_RAY = {
    "sources": "every replica would open each of them. Run them in a `streamseg serve` on the same broker",
    "audiosocket_port": "Ray's proxy carries no plain TCP. Take those calls in a `streamseg serve` on the same broker",
    "workers": "a replica is one process. Give each a share of the card with gpus",
    "tls_cert": "Ray's proxy owns the socket. Set ssl_certfile and ssl_keyfile in its http_options",
}


class Scaling(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """These arguments are not settings. `gpus` and `cpus` are one replica's; times are in seconds."""

    config: str | None = None
    gpus: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    cpus: Annotated[float, msgspec.Meta(ge=0, le=256)] = 1
    min_replicas: Annotated[int, msgspec.Meta(ge=1)] = 1
    max_replicas: Annotated[int, msgspec.Meta(ge=1)] = 8
    target_streams: Annotated[int, msgspec.Meta(ge=1)] | None = None
    drain_timeout: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 300


def plan(args: Mapping[str, Any]) -> tuple[Settings, Scaling]:
    """Split `args`, which beat the environment and the config file, and choose the device. Raises `SettingsError`."""
    own = {key: value for key, value in args.items() if key in Scaling.__struct_fields__}
    try:
        scaling = msgspec.convert(own, Scaling, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"An argument of the Ray application is not usable: {error}.") from None
    if scaling.min_replicas > scaling.max_replicas:
        raise SettingsError(f"min_replicas is above max_replicas ({scaling.max_replicas}).", "Raise max_replicas.")
    settings = load_settings(scaling.config, **{key: value for key, value in args.items() if key not in own})
    for key, reason in _NOT_ON_RAY.items():
        if getattr(settings, key) != getattr(Settings(), key):
            raise SettingsError(f"{key} cannot be used on Ray: {reason}.")
    gpus = _gpus(settings.device, scaling.gpus)
    threads = settings.threads or max(1, int(scaling.cpus))
    target = scaling.target_streams or max(1, round(100 * gpus if gpus else 2 * scaling.cpus))
    return (
        msgspec.structs.replace(settings, device="cuda" if gpus else "cpu", threads=threads),
        msgspec.structs.replace(scaling, gpus=gpus, target_streams=min(target, settings.max_streams)),
    )


def _gpus(device: str, asked: float | None) -> float:
    if device.startswith("cuda:"):
        raise SettingsError(f"device is {device}, but Ray gives each replica its card.", "Set device to cuda.")
    if asked is None:
        return float(device == "cuda" or (device == "auto" and shutil.which("nvidia-smi") is not None))
    if device == ("cpu" if asked else "cuda"):
        raise SettingsError(f"gpus is {asked:g}, but device is {device}.", "Leave one of them out.")
    return asked


def deployment_options(settings: Settings, scaling: Scaling) -> dict[str, Any]:
    """Return the options of `serve.deployment`. Ray scales by ongoing requests, and an open stream is one."""
    return {
        "ray_actor_options": {"num_gpus": scaling.gpus, "num_cpus": scaling.cpus},
        "autoscaling_config": {
            "min_replicas": scaling.min_replicas,
            "max_replicas": scaling.max_replicas,
            "target_ongoing_requests": scaling.target_streams,
            "upscale_delay_s": 5,
            "downscale_delay_s": DOWNSCALE_DELAY_S,
        },
        # This is above the server's own limits, which refuse with a reason where Ray would keep a client waiting.
        "max_ongoing_requests": settings.max_streams + settings.max_subscribers + _HTTP_REQUESTS,
        "graceful_shutdown_timeout_s": scaling.drain_timeout + ENDING_S,
        "health_check_period_s": HEALTH_PERIOD_S,
    }

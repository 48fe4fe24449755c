"""The application builder for `serve run` and for Serve's config files."""

from typing import Any

from starlette.applications import Starlette

from streamseg import Settings, SettingsError

from .plan import deployment_options, plan
from .replica import DeploymentStatus, Replica

try:
    from ray import serve
    from ray.exceptions import RayError
except ImportError:
    raise SettingsError("Ray Serve is not installed.", "In the streamseg folder, run: pip install '.[ray]'") from None


class Server:
    """Ray constructs this in each replica's process."""

    def __init__(self, settings: Settings, drain_timeout_s: float) -> None:
        self._context = serve.get_replica_context()
        self._replica = Replica(settings, self._context.replica_id.unique_id, drain_timeout_s, self._status)

    def __serve_build_asgi_app__(self) -> Starlette:
        return self._replica.app

    async def check_health(self) -> None:
        self._replica.check_health()

    def _status(self) -> DeploymentStatus:
        try:
            application = serve.status().applications.get(self._context.app_name)
        except RayError:
            return DeploymentStatus.STEADY
        if application is None:  # No controller answers.
            return DeploymentStatus.STEADY
        if (deployment := application.deployments.get(self._context.deployment)) is None:
            return DeploymentStatus.DELETED
        return DeploymentStatus.SOME_STOPPING if "STOPPING" in deployment.replica_states else DeploymentStatus.STEADY


def build(args: dict[str, Any]) -> serve.Application:
    """`args` holds any of the settings and of `Scaling`'s keys. They are read once, here, for all replicas."""
    settings, scaling = plan(args)
    deployment = serve.deployment(serve.ingress()(Server), name="streamseg", **deployment_options(settings, scaling))
    application: serve.Application = deployment.bind(settings, scaling.drain_timeout)
    return application

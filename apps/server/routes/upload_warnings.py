"""What was amiss with an upload that was still answered. It goes to the log and into the reply's headers."""

import logging

from starlette.requests import Request

from streamseg import StreamWarning, printable

from ..streams.connection import peer_of

logger = logging.getLogger("streamseg.server")


class UploadWarnings:
    """Each warning code is reported once, so that a file with a thousand faults cannot flood the log."""

    def __init__(self, peer: str) -> None:
        self.codes: list[str] = []
        self._peer = peer

    def add(self, warning: StreamWarning) -> None:
        if warning.code not in self.codes:
            self.codes.append(warning.code)
            message = printable(warning.message)
            logger.warning("Upload from %s (%s): %s", printable(self._peer), warning.code, message)


def warnings_of(request: Request) -> UploadWarnings:
    warnings: UploadWarnings = request.scope.setdefault("streamseg.warnings", UploadWarnings(peer_of(request.scope)))
    return warnings

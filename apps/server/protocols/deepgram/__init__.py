"""Deepgram's protocol, on `/v1/listen`: a WebSocket for live audio, and a POST for a file."""

from .errors import error_response, refuse_socket
from .live import answer_deepgram, refuse_flux
from .prerecorded import listen

__all__ = ["answer_deepgram", "error_response", "listen", "refuse_flux", "refuse_socket"]

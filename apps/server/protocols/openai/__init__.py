"""OpenAI's protocol, on `POST /v1/audio/transcriptions`."""

from .replies import error_response
from .transcriptions import transcriptions

__all__ = ["error_response", "transcriptions"]

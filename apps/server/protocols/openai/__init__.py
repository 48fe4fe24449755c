"""OpenAI's protocol, on `POST /v1/audio/transcriptions` and `GET /v1/models`."""

from .models import list_models
from .replies import error_response
from .transcriptions import transcriptions

__all__ = ["error_response", "list_models", "transcriptions"]

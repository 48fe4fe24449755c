"""An uploaded recording's speakers, and its words from the server's transcriber."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamseg import Hints, Meeting, ModelError, NoRoomError, RecognisedWord, RecogniserError, Source, StreamWarning

from ..admission.refusal import Refusal
from ..service import Service

MAX_UPLOAD_S = 4 * 3600.0
"""An upload may hold this much audio."""


def check_length(source: Source, read_s: float) -> None:
    if max(read_s, source.duration or 0) > MAX_UPLOAD_S:
        raise Refusal("size", f"The recording is over {MAX_UPLOAD_S / 3600:g} hours long.", "Send it in parts.")


async def transcribe(
    service: Service,
    source: Source,
    hints: Hints,
    on_words: Callable[[list[RecognisedWord]], None] | None,
    on_warning: Callable[[StreamWarning], None],
    *,
    on_audio: Callable[[float, np.ndarray], None] | None = None,
    **options: Any,
) -> Meeting:
    """The meeting with its words, which `on_words` gets as they come. `options` are those of `Transcriber.diarize`."""

    def see_audio(start_s: float, samples: np.ndarray) -> None:
        check_length(source, start_s)
        if on_audio:
            on_audio(start_s, samples)

    try:
        return await service.recognition.transcriber.diarize(
            service.engine, source, hints, on_audio=see_audio, on_words=on_words, on_warning=on_warning, **options
        )
    except NoRoomError as error:
        raise Refusal.of("full", error, "Try again later.") from None
    except (ModelError, RecogniserError) as error:
        raise Refusal.of("recogniser", error) from None

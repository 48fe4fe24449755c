"""Which embedder a run uses."""

from streamseg.settings import Settings


def choose_embedder(settings: Settings) -> str:
    """The name of the embedder that `settings` lead to."""
    return settings.embedder

"""Kept until the MQTT sink stops calling it."""


async def let_abandoned_streams_end() -> None:
    """Nothing to wait for: an abandoned stream counts as ended at once."""

"""Run Home Assistant's own MQTT integration against a broker on this machine, and print each change of its entities.

    python3.13 -m venv ha && ha/bin/pip install homeassistant==2024.12.5 paho-mqtt==1.6.1
    ha/bin/python scripts/home_assistant.py PORT

Use it after changing the discovery messages. Home Assistant logs whatever its schemas or its templates refuse.
"""

import asyncio
import logging
import sys
import tempfile
from pathlib import Path

from homeassistant import bootstrap, config_entries, core, loader


async def main(port, folder):
    Path(folder, "configuration.yaml").touch()
    hass = core.HomeAssistant(folder)
    loader.async_setup(hass)
    hass.config.skip_pip, hass.config_entries = True, config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.config.components.update({"http", "file_upload"})  # MQTT depends on these, but no web server is wanted.
    hass.bus.async_listen("state_changed", show)
    await hass.async_start()
    entry = {"domain": "mqtt", "title": "", "source": "user", "version": 1, "minor_version": 1, "unique_id": None}
    data = {"broker": "127.0.0.1", "port": port}
    await hass.config_entries.async_add(config_entries.ConfigEntry(data=data, options={}, discovery_keys={}, **entry))
    await asyncio.Event().wait()


@core.callback
def show(event):
    state = event.data["new_state"]
    print(event.data["entity_id"], state.state if state else "(removed)", flush=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(int(sys.argv[1]), scratch))

"""From the audio of many streams to who speaks in them. Synchronous, with no I/O and no clock."""

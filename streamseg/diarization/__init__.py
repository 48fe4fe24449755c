"""Finds who speaks in the audio of many streams. It is synchronous, and has no I/O and no clock.

docs/contributing/diarizer.md explains the method, and `pipeline.py` is the place to start reading.
"""

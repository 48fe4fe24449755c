"""PortAudio, as a program of its own: `capture.py` lists the microphones, `capture.py NAME CHANNEL` records one.

PortAudio fixes its list of devices when it starts, restarting it closes every stream in the process, and its calls can
hang when a device vanishes. A process per microphone sees today's devices, and can be killed.

`capture.py --system` records what the computer plays, through the PulseAudio library, which PipeWire serves too.

It writes a line of JSON, then blocks of float32, each after a BLOCK header. It imports nothing of streamseg.
"""

import ctypes
import json
import os
import queue
import re
import struct
import sys
import time
from typing import Any

BLOCK = struct.Struct("<II")
"""These are the samples that were lost before this block, and its size in bytes."""
_BLOCK_S = 0.02
_QUEUE_BLOCKS = 100
_VIRTUAL_CHANNELS = 32  # Sound servers offer this many or more, whatever the device behind them has.
_CARD_NUMBER = re.compile(r" \(hw:\d+,\d+\)$")  # The number may change when a device is plugged in again.
_LOOPBACKS = {
    "darwin": "On macOS, install the loopback device BlackHole, play through it, and give mic:BlackHole.",
    "win32": "On Windows, install the loopback device VB-CABLE, play through it, and give mic:CABLE.",
}


def choose(wanted: str, microphones: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the default for no name; else the one with that name, or the only one that has it in its name."""
    if not microphones:
        raise LookupError("there is no microphone")
    if not wanted:
        return next((mic for mic in microphones if mic["default"]), microphones[0])
    exact = [mic for mic in microphones if mic["name"].casefold() == wanted.casefold()]
    part = _CARD_NUMBER.sub("", wanted).casefold()
    found = exact[:1] or [mic for mic in microphones if part in mic["name"].casefold()]
    if len(found) != 1:
        names = ", ".join(repr(mic["name"]) for mic in found or microphones)
        raise LookupError(f"the name fits several: {names}" if found else f"none has that name; there are {names}")
    return found[0]


def _microphones(sounddevice: Any) -> list[dict[str, Any]]:
    return [
        {
            "index": device["index"],
            "name": device["name"],
            "rate": round(device["default_samplerate"]),
            "channels": device["max_input_channels"],
            "default": device["index"] == sounddevice.default.device[0],
        }
        for device in sounddevice.query_devices()
        if device["max_input_channels"] > 0
    ]


def _say(message: object) -> None:
    sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
    sys.stdout.buffer.flush()


def _record(sounddevice: Any, mic: dict[str, Any], channel: int) -> None:
    if mic["channels"] >= _VIRTUAL_CHANNELS:
        mic["channels"] = min(max(2, channel), mic["channels"])
    blocks: queue.Queue[bytes] = queue.Queue(_QUEUE_BLOCKS)
    lost, called_at, parent = 0, 0.0, os.getppid()

    def on_audio(data: Any, frames: int, _time: Any, status: Any) -> None:
        nonlocal lost, called_at
        now = time.monotonic()
        if status.input_overflow and called_at:
            lost += max(0, round((now - called_at) * mic["rate"]) - frames)
        called_at = now
        try:
            blocks.put_nowait(BLOCK.pack(min(lost, 0xFFFFFFFF), len(data)) + bytes(data))
            lost = 0
        except queue.Full:
            lost += frames

    stream = sounddevice.RawInputStream(
        mic["rate"], round(mic["rate"] * _BLOCK_S), mic["index"], mic["channels"], "float32", 0.1, callback=on_audio
    )
    stream.start()
    _say(mic)
    while os.getppid() == parent:
        try:
            sys.stdout.buffer.write(blocks.get(timeout=0.1))
            sys.stdout.buffer.flush()
        except queue.Empty:
            if not stream.active:
                return


def _record_system() -> None:
    try:
        pulse = ctypes.CDLL("libpulse-simple.so.0")
    except OSError:
        remedy = _LOOPBACKS.get(sys.platform, "Install it: apt install libpulse0.")
        return _say({"error": "it takes the library of PulseAudio or PipeWire", "remedy": remedy})
    rate, channels, float32le, record, unset = 48_000, 2, 5, 2, 0xFFFFFFFF
    block, code = ctypes.create_string_buffer(round(rate * _BLOCK_S) * channels * 4), ctypes.c_int()
    format = struct.pack("iIBxxx", float32le, rate, channels)
    # By default PulseAudio hands over 2 s at a time.
    buffering = struct.pack("5I", unset, unset, unset, unset, len(block))
    pulse.pa_simple_new.restype, pulse.pa_strerror.restype = ctypes.c_void_p, ctypes.c_char_p
    stream = pulse.pa_simple_new(
        None, b"streamseg", record, b"@DEFAULT_MONITOR@", b"system", format, None, buffering, ctypes.byref(code)
    )
    if not stream:
        remedy = "It takes PulseAudio, or PipeWire with pipewire-pulse, running for this user."
        return _say({"error": pulse.pa_strerror(code).decode(), "remedy": remedy})
    _say({"name": "the computer's output", "rate": rate, "channels": channels})
    while pulse.pa_simple_read(ctypes.c_void_p(stream), block, ctypes.c_size_t(len(block)), None) == 0:
        sys.stdout.buffer.write(BLOCK.pack(0, len(block)) + block.raw)
        sys.stdout.buffer.flush()
    return None


def main(arguments: list[str]) -> None:
    if arguments == ["--system"]:
        return _record_system()
    try:
        import sounddevice
    except OSError:
        return _say({"error": "PortAudio is not installed", "remedy": "Install it: apt install libportaudio2."})
    except Exception as error:  # The module starts PortAudio as it is imported.
        return _say({"error": str(error)})
    try:
        if not arguments:
            return _say({"microphones": _microphones(sounddevice)})
        return _record(sounddevice, choose(arguments[0], _microphones(sounddevice)), int(arguments[1]))
    except (LookupError, sounddevice.PortAudioError) as error:
        return _say({"error": str(error)})


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    finally:
        os._exit(0)  # Closing PortAudio can hang.

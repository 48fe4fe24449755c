"""A meeting file in another format. A large one is converted by a child process.

A thread could not be stopped when its client leaves, and would take the interpreter from the streams meanwhile.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from typing import IO

from streamseg import Meeting, SettingsError

from ..admission.job_queue import JobQueue
from ..admission.refusal import Refusal

THREAD_BYTES = 32 << 10
"""A meeting up to this size is converted in a thread, because that takes less time than starting a process."""
BYTES_PER_S = 1 << 20
"""Meetings are converted at about this speed. The estimate only orders the queue."""
MAX_CONVERSION_S = 120.0
MAX_RESULT_BYTES = 256 << 20
_POLL_S = 0.02
_BAD_MEETING = 2
_CHILD = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
_REMEDY = "Use `streamseg export` on the meeting file."


async def convert(queue: JobQueue, file: IO[bytes], format: str, title: str) -> bytes:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    async with queue.turn(size / BYTES_PER_S):
        try:
            if size <= THREAD_BYTES:
                return await asyncio.to_thread(_converted, file.read(), format, title)
            return await _in_child(file, format, title)
        except SettingsError as error:
            raise Refusal("meeting", str(error)) from None


def _converted(data: bytes, format: str, title: str) -> bytes:
    return Meeting.from_json(data, "The upload").render(format, title)


async def _in_child(file: IO[bytes], format: str, title: str) -> bytes:
    with tempfile.TemporaryFile() as result:
        command = [*_CHILD, json.dumps([format, title])]
        child = subprocess.Popen(command, stdin=file, stdout=result, stderr=subprocess.DEVNULL)
        try:
            async with asyncio.timeout(MAX_CONVERSION_S):
                while child.poll() is None:
                    await asyncio.sleep(_POLL_S)
        except TimeoutError:
            raise Refusal("size", f"The meeting takes over {MAX_CONVERSION_S:g} s to convert.", _REMEDY) from None
        finally:
            child.kill()
            await asyncio.to_thread(child.wait)
        if child.returncode not in (0, _BAD_MEETING):
            raise Refusal("conversion", f"The conversion ended with status {child.returncode}.", _REMEDY)
        if result.seek(0, os.SEEK_END) > MAX_RESULT_BYTES:
            raise Refusal("size", f"The meeting is over {MAX_RESULT_BYTES >> 20} MiB as {format}.", _REMEDY)
        result.seek(0)
        data = await asyncio.to_thread(result.read)
    if child.returncode:
        raise SettingsError(data.decode())
    return data


def main() -> None:
    """The child. The meeting comes on stdin, and the result, or what is wrong with the meeting, goes to stdout."""
    if sys.platform != "win32":
        os.nice(10)
    try:
        sys.stdout.buffer.write(_converted(sys.stdin.buffer.read(), *json.loads(sys.argv[1])))
    except SettingsError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_BAD_MEETING)

"""Imported before all else: the command line cannot catch a Ctrl-C until this package and NumPy have loaded.

So until its `main` takes over, Ctrl-C just exits. Any other program that imports the package is left alone.
"""

import os
import signal
import sys

_is_command = (
    os.path.basename(sys.argv[0] if sys.argv else "") == "streamseg" or "streamseg.apps.cli" in sys.orig_argv[:3]
)
if _is_command and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))

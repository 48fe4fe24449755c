"""What the command line needs before this package and NumPy load. Any other program that imports it is left alone.

Until `main` takes over, Ctrl-C just exits. NumPy's BLAS threads sleep as soon as they are idle: they would otherwise
spin for a tenth of a second after each large product, such as those of `--revise`.
"""

import atexit
import gc
import os
import signal
import sys

_is_command = (
    os.path.basename(sys.argv[0] if sys.argv else "") == "streamseg" or "streamseg.apps.cli" in sys.orig_argv[:3]
)
if _is_command:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # They wait for 2 to this power of cycles.
    # Numba and the other imports leave many lasting objects. Searching them for cycles slows the start and the exit.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))

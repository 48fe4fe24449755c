"""The networks on a CPU. The diarizer's runs on ONNX Runtime, and the others are vector loops that Numba compiles."""

import os

# ONNX Runtime's official builds report usage to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

// The shapes of conv2d.cuh in the built-in embedder: channels, bands; taps and strides, each in time and bands; shortcut.
#include "conv2d.cuh"

CONV(32, 80, 3, 3, 2, 2, 1)
CONV(32, 40, 3, 3, 1, 1, 0)
CONV(32, 40, 3, 3, 2, 2, 1)
CONV(64, 20, 3, 3, 1, 1, 0)
CONV(64, 20, 3, 3, 2, 2, 1)
CONV(128, 10, 3, 3, 1, 1, 0)

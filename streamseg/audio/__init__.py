"""Work on samples: PCM, mixing and resampling. Nothing here does I/O."""

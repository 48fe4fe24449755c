"""A meeting in every format that `diarize`, `export` and the server give."""

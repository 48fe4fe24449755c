"""Audio from this machine: files, pipes, arrays and microphones."""

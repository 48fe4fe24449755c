"""The networks in plain PyTorch, and the goldens that they write. Tests read the goldens and need no PyTorch."""

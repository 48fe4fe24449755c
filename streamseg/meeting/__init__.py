"""A finished meeting: what it holds, its file, its picture, and how a live stream becomes one."""

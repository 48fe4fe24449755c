"""The HTTP routes, and the work on an upload."""

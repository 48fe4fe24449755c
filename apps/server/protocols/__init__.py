"""The protocols that clients speak. Each is a codec behind the one connection loop."""

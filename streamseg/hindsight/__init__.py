"""The second pass: who spoke when, given the whole recording."""

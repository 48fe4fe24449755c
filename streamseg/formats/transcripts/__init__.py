"""Timed words from the files that other recognisers write."""

"""The archive: every meeting, with its edits and its sound, in one SQLite file that all workers share."""

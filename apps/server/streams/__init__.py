"""The server's live streams, with their producers and subscribers."""

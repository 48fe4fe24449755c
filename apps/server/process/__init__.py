"""The server's processes: listening, starting, stopping, and talking among workers."""

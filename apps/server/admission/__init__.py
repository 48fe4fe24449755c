"""Who may use the server, and how much work it takes on."""

"""What made the weights and fitted numbers that ship. It is not installed."""

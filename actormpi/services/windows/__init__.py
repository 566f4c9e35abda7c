"""One-sided windows: their memory, epochs and ordering policy."""

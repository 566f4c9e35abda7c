"""Move frames between processes, and drive all progress from the event loop."""

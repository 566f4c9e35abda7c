"""What each actor offers beyond sends: collectives, buffered-send pools and windows."""

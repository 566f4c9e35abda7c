"""Collective algorithms, written once as coroutines against the actor."""

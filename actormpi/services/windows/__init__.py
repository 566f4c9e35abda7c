"""One-sided access to the memory of other ranks.

A rank's side of a window is a `state.WindowState`. It has a queue of operations for each target:
a `targets.DirectTarget` where the target's memory is mapped here, else a `remote.RemoteTarget`,
whose messages a `server.Server` at the target carries out. Both end in `region.Region`, except
that a plain copy may go straight to the window's address, by CMA or as a message's body.
"""

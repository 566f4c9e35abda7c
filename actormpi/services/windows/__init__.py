"""One-sided access to the memory of other ranks.

A rank's side of a window is a `member.WindowState`. It reaches each target through a lane:
`lanes.DirectTarget` where the target's memory is mapped here, else `remote.RemoteTarget`,
whose messages a `server.Server` at the target carries out. Both end in `region.Region`,
the only code that touches window memory.
"""

"""Start ranks as processes, and supervise them.

A `Supervisor` starts one `HostAgent` on each host. The agent imports the library once,
forks the host's processes and relays what they print and report.
"""

from .launching import launch

__all__ = ["launch"]

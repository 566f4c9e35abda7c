"""Start ranks as processes, and watch over them.

A `Supervisor` starts one `keeper` on each host. The keeper imports the library once,
forks the host's processes and relays what they print and report.
"""

from .calling import launch

__all__ = ["launch"]

"""Tell from the remote host whether the ssh connection to the launcher has been cut.

sshd notices a cut only at TCP's timeout, a quarter of an hour later. Silence from the launcher
would prove nothing, since it may be suspended or held up by the reader of its output. Its kernel
still acknowledges our packets then, so we look at what our kernel says of the connection.
"""

import time
from contextlib import suppress

SAMPLE_SECONDS = 2.0
_UNACKNOWLEDGED_SAMPLES = 5


def wait_until_cut(ssh_connection: list[str]) -> None:
    """Return once packets have long gone unacknowledged. Takes the words of `$SSH_CONNECTION`."""
    _, client_port, _, server_port = ssh_connection
    # Counting samples, not seconds, leaves out any time for which this process is stopped.
    samples = 0
    while samples < _UNACKNOWLEDGED_SAMPLES:
        time.sleep(SAMPLE_SECONDS)
        samples = samples + 1 if _is_retrying(int(server_port), int(client_port)) else 0


def _is_retrying(local_port: int, remote_port: int) -> bool:
    """Return whether TCP is retransmitting or probing. An acknowledgement resets both counts."""
    retrying = []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table) as rows:
            for row in rows:
                _, local, remote, _, _, _, retransmits, _, probes, *_ = row.split()
                if local.endswith(f":{local_port:04X}") and remote.endswith(f":{remote_port:04X}"):
                    retrying.append(int(retransmits, 16) > 0 or int(probes) > 0)
    # Another client may use the same port, and its troubles are not ours.
    return bool(retrying) and all(retrying)

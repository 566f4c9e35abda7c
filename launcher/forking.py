"""Fork the processes of one host from a host agent that has imported the library.

Invariant: a child holds no descriptor of the agent's or of a sibling's, leads a process
group of its own, and dies with the agent.
"""

import atexit
import ctypes
import gc
import os
import resource
import signal
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from actormpi.compat import activation
from actormpi.runtime.inspect_socket import InspectServer, address
from actormpi.runtime.supervision import LAUNCHER
from actormpi.transport.cores import cpu_quota, usable_cores
from actormpi.transport.environment import NETWORK_TRANSPORTS

from .job import Kind
from .program import preload

_PR_SET_PDEATHSIG = 1
_PR_SET_PTRACER = 0x59616D61
_SIBLINGS = {"core": "thread_siblings_list", "socket": "core_siblings_list"}


@dataclass
class Plan:
    """What the supervisor asks of one host."""

    name: str
    kind: Kind
    argv: list[str]
    # Each process's first rank, if known, and its number of ranks.
    processes: list[tuple[int | None, int]]
    environment: dict[str, str]
    bind_to: str
    call: int | None
    # The descriptor of the job's input, or -1 if the supervisor sends it; and who reads it.
    stdin: int | None
    stdin_process: int | None
    grace: float
    remote: bool


@dataclass(eq=False)
class Child:
    """A process that the host agent has forked."""

    index: int
    pid: int
    outputs: dict[int, int]
    listener: socket.socket
    running: bool = True
    # The signals that we have sent to stop it.
    signals: tuple[int, ...] = ()

    def send_signal(self, number: int) -> None:
        """Signal the process and what it has started. It is not reaped, so the id is still its."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


def fork_children(plan: Plan, stdin: int | None, private: list[int]) -> list[Child] | None:
    """Return the children in the agent, and `None` in each child, which closes `private`."""
    _prepare(plan)
    prctl, agent = ctypes.CDLL(None).prctl, os.getpid()
    places = cpu_groups(plan.bind_to)
    children: list[Child] = []
    for index, (first, count) in enumerate(plan.processes):
        name = address("agent", plan.name, agent, index)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        listener.bind(name)
        listener.listen()
        pipes = {1: os.pipe(), 2: os.pipe()}
        pid = os.fork()
        # Both sides set the group, so that it exists whichever runs first.
        with suppress(PermissionError):
            os.setpgid(pid, pid)
        children.append(Child(index, pid, {n: pipe[0] for n, pipe in pipes.items()}, listener))
        for number, (_, writing) in pipes.items():
            if pid == 0:
                os.dup2(writing, number)
            os.close(writing)
        if pid == 0:
            prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() != agent:
                os._exit(1)
            # Where Yama restricts it, this lets the job's other ranks copy large messages directly.
            prctl(_PR_SET_PTRACER, ctypes.c_ulong(agent))
            if index == plan.stdin_process and stdin is not None:
                os.dup2(stdin, 0)
            _close_inherited(children, private)
            if places:
                os.sched_setaffinity(0, places[index % len(places)])
            os.environ.update({LAUNCHER: name[1:], "ACTORMPI_RANKS_PER_PROCESS": str(count)})
            os.environ["ACTORMPI_RANK"] = "auto" if first is None else str(first)
            if plan.kind != "command":
                InspectServer(plan.name, first, count)
            activation.prepare_rank(index, len(plan.processes), command=plan.kind == "command")
            return None
    return children


def _prepare(plan: Plan) -> None:
    """Set up all that the children share, then import."""
    os.environ.update(plan.environment)
    # OpenBLAS and MKL follow this too, unless their own variables are set.
    share = int(min(len(usable_cores()), cpu_quota()) / len(plan.processes))
    os.environ.setdefault("OMP_NUM_THREADS", str(1 if plan.bind_to == "core" else max(1, share)))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A shell starts background jobs with SIGINT ignored, but that is how ranks are stopped.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A scheduler signals every process of a job, and the agent must outlive its ranks.
    # A child unblocks signals once its program runs.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.disable()
    preload(plan.kind, plan.remote or os.environ.get("ACTORMPI_TRANSPORT") in NETWORK_TRANSPORTS)
    # A collection in a child would otherwise write to, and so copy, every shared page.
    gc.freeze()
    gc.enable()
    # Frozen objects, such as the caches of `typing`, come to refer to the program's globals. The
    # shutdown must collect them, or files that the program left open are never flushed.
    atexit.register(gc.unfreeze)


def _close_inherited(children: list[Child], private: list[int]) -> None:
    for child in children:
        child.listener.close()
        private = [*private, *child.outputs.values()]
    for descriptor in private:
        os.close(descriptor)


def cpu_groups(level: str) -> list[set[int]]:
    """Return the CPUs that we may use, grouped by core or socket; no groups for "none"."""
    groups: dict[str, set[int]] = {}
    if level != "none":
        for cpu in sorted(usable_cores()):
            siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/{_SIBLINGS[level]}")
            groups.setdefault(siblings.read_text(), set()).add(cpu)
    return list(groups.values())

"""What to run and where: the description that the command line and `launch` both fill in."""

import os
import sys
from dataclasses import dataclass, field
from typing import Literal

# What a process runs: a script, a module, any command, or a pickled call in a descriptor.
Kind = Literal["script", "module", "command", "call"]
GRACE_SECONDS = 30.0


@dataclass
class Job:
    """The part of a job that one launcher starts. That is all of it, unless it has `--nnodes`."""

    kind: Kind
    argv: list[str]
    size: int
    placement: dict[str, range]
    ranks_per_process: int = 1
    # False if the bootstrap numbers the ranks: `placement` then only counts them.
    numbered: bool = True
    coordinator: str | None = None
    exports: dict[str, str] = field(default_factory=dict)
    directory: str = field(default_factory=os.getcwd)
    survive: bool = False
    bind_to: str = "none"
    timeout: float | None = None
    # Seconds between the signal that asks the ranks to stop, and SIGKILL.
    grace: float = GRACE_SECONDS
    # The rank that reads the launcher's standard input, as `placement` counts.
    stdin: int | None = None
    call: int | None = None
    ssh: list[str] = field(default_factory=lambda: ["ssh"])
    python: str = sys.executable


def new_secret() -> dict[str, str]:
    """Return the variables that give a job a secret of its own."""
    return {"ACTORMPI_SECRET": os.urandom(32).hex(), "ACTORMPI_SECRET_FILE": ""}
